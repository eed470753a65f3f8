"""How a file holds a model, and whether its parts fit together."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxboost._core import Status, check_settings, is_traced, is_usable, require
from jaxboost._core.names import Codec, Fields, fields_of, register
from jaxboost._format.values import name_of
from jaxboost._inputs.saving import check_schema
from jaxboost._model.fitted import require_held, require_unrounded, stored_rounds
from jaxboost._model.model import Model
from jaxboost._model.records import History, on_host
from jaxboost.learners import Learner
from jaxboost.learners.saving import check_hypotheses, hypothesis_shapes, shaped, stacked
from jaxboost.rules import Rule
from jaxboost.samplers import Sampler

_FLOATS = (np.float32, np.float64)


def require_storable(*settings: Any) -> None:
    """Raise the `ValueError` that saving a model with these rules, learners or samplers would."""
    for setting in filter(None, settings):
        name_of(setting)


def _model_fields(model: Model) -> Fields:
    require(not is_traced(model), "A traced model cannot be saved. Return it from jit or vmap first.")
    require_unrounded(model)
    fields = fields_of(model)
    del fields["_x64"]  # the arrays say so
    require_storable(model.rule, model.learner, model.sampler)
    check_model(model)  # now, while the caller still holds what could not be loaded
    return fields


def _build_model(cls: type, fields: Fields) -> Model:
    model = cls(**fields)
    leaves = jax.tree.leaves(model)
    require(
        all(isinstance(leaf, np.ndarray | np.generic | int | float) for leaf in leaves),
        "The model holds something other than numbers in place of an array.",
    )
    check_model(model)
    for dtype in {leaf.dtype for leaf in leaves if hasattr(leaf, "dtype")}:
        require_held(dtype)
    return jax.tree.map(np.asarray, model)  # on the host, so that the process can still fork


register("Model", Model, Codec(_model_fields, _build_model, is_root=True))


def check_model(model: Model) -> None:
    """Raise `ValueError` unless every method of this concrete model, or batch, is safe to call."""
    require(
        isinstance(model.rule, Rule)
        and isinstance(model.learner, Learner)
        and isinstance(model.sampler, Sampler | None)
        and model.labels.kind in model.rule.kinds,
        "The model's rule, learner, sampler and labels do not belong together.",
    )
    check_schema(model.schema)
    model = on_host(model)
    _check_shapes(model)
    require(np.isin(model.status_code, list(Status)), "The model has an unknown status.")
    used = np.asarray(model.rounds_used)
    require(
        (used >= 0) & (used <= stored_rounds(model)) & (stored_rounds(model) <= model.rounds),
        "The model has used more rounds than it holds.",
    )
    deciding = check_hypotheses(model.learner, model.hypotheses, model.schema.width)

    # A fit on bad input, or a round that was dropped, may hold anything.
    usable = is_usable(model.status_code)
    counted = (model.ensemble.alpha != 0) & np.expand_dims(usable, -1)
    for leaf in jax.tree.leaves((model.ensemble.alpha, deciding)):
        require(np.isfinite(leaf[counted]), "A round of the model holds NaN or an infinite value.")
    for setting in filter(None, (model.rule, model.learner, model.sampler) if usable.any() else ()):
        check_settings(jax.tree.map(lambda leaf: leaf[usable].min(), setting))
        check_settings(jax.tree.map(lambda leaf: leaf[usable].max(), setting))


def _check_shapes(model: Model) -> None:
    """Compare every array with that of a model of the same sizes."""
    labels, batch = model.labels, model.batch_shape
    count, outputs = labels.classes.shape[-1], labels.outputs
    consistent = {
        "classes": count > 0 and outputs == max(count, 2),
        "multilabel": count == 2 and outputs > 0,
        "regression": count == 0 and outputs == 1,
    }
    require(consistent[labels.kind], "The model's classes do not match its outputs.")
    require(isinstance(labels.own_link, bool), "The model's link is unknown.")
    require(labels.classes.dtype.kind in "biuf", "The model's classes are not numbers.")

    # One number a round for each record. Only those with a default of None may be absent.
    required = [field.name for field in dataclasses.fields(History) if field.default is not None]
    held = [name for name, record in fields_of(model.history).items() if record is not None]
    records = History(**dict.fromkeys(required + held, shaped()))
    per_class = (outputs,) if model.rule.per_class and not labels.binary else ()
    classes = None if model.rule.least_squares else 2 if per_class else outputs
    hypothesis = hypothesis_shapes(model.learner, model.hypotheses, model.schema.width, classes, per_class)
    settings = {name: getattr(model, name) for name in ("rule", "learner", "sampler")}
    expected = model.replace(
        hypotheses=stacked((stored_rounds(model),), hypothesis),
        history=stacked((model.rounds,), records),
        rounds_used=shaped(dtype=np.int32),
        status_code=shaped(dtype=np.int32),
        labels=labels.replace(
            classes=shaped(count, dtype=labels.classes.dtype), present=shaped(outputs, dtype=bool)
        ),
        key=shaped(2, dtype=np.uint32),
        **jax.tree.map(
            lambda leaf: shaped(dtype=leaf.dtype if leaf.dtype.kind in "iuf" else float), settings
        ),
    )
    structure: Any = jax.tree.structure(model)
    require(
        structure == jax.tree.structure(expected),
        f"The model's parts are not those of {type(model.rule).__name__} on {type(model.learner).__name__}.",
    )
    likes = jax.tree.leaves(stacked(batch, expected))
    for (path, leaf), like in zip(jax.tree.leaves_with_path(model), likes, strict=True):
        # Either precision will do, but compiled loops carry integers of one width.
        dtypes = _FLOATS if like.dtype in _FLOATS else (like.dtype,)
        require(
            leaf.shape == like.shape and leaf.dtype in dtypes,
            f"model{jax.tree_util.keystr(path)} is {leaf.dtype}{list(leaf.shape)}, "
            f"where the rest of the model calls for {like.dtype}{list(like.shape)}.",
        )
