"""Whether the parts of a model fit together. Compiled code does not check its own reads."""

import dataclasses
import itertools
import math
from typing import Any

import jax
import numpy as np
from jax import ShapeDtypeStruct

from jaxboost._core.status import Status, is_usable, require
from jaxboost._inputs.columns import TIME_KINDS
from jaxboost._inputs.conversions import Categories, Shift
from jaxboost._inputs.schema import Schema
from jaxboost._model.model import Model
from jaxboost._model.records import History, on_host
from jaxboost.learners import Learner, NaiveBayes, Nodes, Tree
from jaxboost.learners.bayes import Gaussians
from jaxboost.learners.network import Network, NetworkLearner
from jaxboost.learners.scaling import Scaling
from jaxboost.rules import R2, Logit, Rule
from jaxboost.samplers import Sampler


def check_model(model: Model) -> None:
    """Raise `ValueError` unless every method of this concrete model, or batch, is safe to call."""
    require(
        isinstance(model.rule, Rule)
        and isinstance(model.learner, Learner)
        and isinstance(model.sampler, Sampler | None)
        and model.labels.kind in model.rule.kinds,
        "The model's rule, learner, sampler and labels do not belong together.",
    )
    _check_schema(model.schema)
    model = on_host(model)
    _check_shapes(model)
    require(np.isin(model.status_code, list(Status)), "The model has an unknown status.")
    used = np.asarray(model.rounds_used)
    require(
        (used >= 0) & (used <= model.stored_rounds) & (model.stored_rounds <= model.rounds),
        "The model has used more rounds than it holds.",
    )
    deciding = model.hypotheses
    if isinstance(deciding, Nodes):
        _check_trees(deciding, model.schema.width, model.learner.depth)  # type: ignore[attr-defined]
        deciding = deciding.threshold, deciding.value, deciding.leaf_weight, deciding.cover

    # A fit on bad input, or a round that was dropped, may hold anything.
    usable = is_usable(model.status_code)
    counted = (model.ensemble.alpha != 0) & np.expand_dims(usable, -1)
    for leaf in jax.tree.leaves((model.ensemble.alpha, deciding)):
        require(np.isfinite(leaf[counted]), "A round of the model holds NaN or an infinite value.")
    for setting in filter(None, (model.rule, model.learner, model.sampler) if usable.any() else ()):
        jax.tree.map(lambda leaf: leaf[usable].min(), setting).check()
        jax.tree.map(lambda leaf: leaf[usable].max(), setting).check()


def is_tuple_of(values: Any, *kinds: Any) -> bool:
    return isinstance(values, tuple) and all(isinstance(value, kinds) for value in values)


def _check_schema(schema: Schema) -> None:
    require(
        isinstance(schema, Schema)
        and is_tuple_of((schema.width, schema.categories), int, np.integer)
        and bool(0 < schema.width < 2**31)
        and isinstance(schema.identity, str)
        and (schema.names is None or (is_tuple_of(schema.names, str) and len(schema.names) == schema.width))
        and is_tuple_of(schema.categorical, int)
        and is_tuple_of(schema.dates, int)
        and is_tuple_of(schema.conversions, tuple)
        and (schema.times is None or is_tuple_of(schema.times, tuple))
        and all(kind in TIME_KINDS for _, kind in schema.times or ()),
        "The model's description of its columns is inconsistent.",
    )
    for j in (*schema.categorical, *dict(schema.conversions), *dict(schema.times or ())):
        require(isinstance(j, int) and 0 <= j < schema.width, "The model converts a column that it lacks.")
    categorical = set(schema.categorical)
    for j, conversion in schema.conversions:
        if j in categorical:
            valid = isinstance(conversion, Categories) and _is_coding(conversion)
        else:
            valid = isinstance(conversion, Shift) and _is_increasing(conversion)
        require(valid, f"The model's conversion of column {schema.name(j)} is inconsistent.")


def _is_coding(categories: Categories) -> bool:
    levels, aliases = categories.levels, categories.aliases
    if is_tuple_of(levels, int, float):
        return aliases in (None, ())
    return is_tuple_of(levels, str) and (
        aliases is None
        or (
            is_tuple_of(aliases, tuple)
            and all(isinstance(alias, str) and code in range(len(levels)) for alias, code in aliases)
        )
    )


def _is_increasing(shift: Shift) -> bool:
    numbers = (shift.origin, shift.scale, *shift.knots)
    finite = isinstance(shift.knots, tuple) and is_tuple_of(numbers, int, float)
    finite = finite and all(map(math.isfinite, numbers))
    return finite and shift.scale > 0 and all(a < b for a, b in itertools.pairwise(shift.knots))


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
    optional = {field.name for field in dataclasses.fields(History) if field.default is None}
    held = [
        name for name, record in vars(model.history).items() if record is not None or name not in optional
    ]
    records = History(**dict.fromkeys(held, _array()))
    settings = {name: getattr(model, name) for name in ("rule", "learner", "sampler")}
    expected = model.replace(
        hypotheses=_stacked((model.stored_rounds,), _hypothesis(model)),
        history=_stacked((model.rounds,), records),
        rounds_used=_array(dtype=np.int32),
        status_code=_array(dtype=np.int32),
        labels=labels.replace(
            classes=_array(count, dtype=labels.classes.dtype), present=_array(outputs, dtype=bool)
        ),
        key=_array(2, dtype=np.uint32),
        **jax.tree.map(
            lambda leaf: _array(dtype=leaf.dtype if leaf.dtype.kind in "iuf" else float), settings
        ),
    )
    structure: Any = jax.tree.structure(model)
    require(
        structure == jax.tree.structure(expected),
        f"The model's parts are not those of {type(model.rule).__name__} on {type(model.learner).__name__}.",
    )
    likes = jax.tree.leaves(_stacked(batch, expected))
    for (path, leaf), like in zip(jax.tree.leaves_with_path(model), likes, strict=True):
        # Either precision will do, but compiled loops carry integers of one width.
        dtypes = (np.float32, np.float64) if like.dtype == np.float32 else (like.dtype,)
        require(
            leaf.shape == like.shape and leaf.dtype in dtypes,
            f"model{jax.tree_util.keystr(path)} is {leaf.dtype}{list(leaf.shape)}, "
            f"where the rest of the model calls for {like.dtype}{list(like.shape)}.",
        )


def _hypothesis(model: Model) -> Any:
    """The shapes of one round's hypothesis."""
    labels, learner, width = model.labels, model.learner, model.schema.width
    per_class = (labels.outputs,) if model.rule.per_class and not labels.binary else ()
    classes = None if isinstance(model.rule, Logit | R2) else 2 if per_class else labels.outputs
    if isinstance(learner, Tree):
        nodes, words = model.hypotheses.categories.shape[-2:]
        require(nodes > 0, "A tree of the model has no nodes.")
        whole, real, flag = _array(dtype=np.int32), _array(), _array(dtype=bool)
        value = _array(*per_class, classes) if classes else _array(*per_class)
        bits, weight = _array(words, dtype=np.uint32), _array(*per_class) if per_class else None
        return _stacked(
            (nodes,), Nodes(whole, whole, real, flag, bits, flag, real, real, real, value, weight)
        )
    inputs = Scaling(_array(width), _array(width))
    if isinstance(learner, NaiveBayes):
        moments, levels = _array(classes or 2, width), None if classes else _array(2)
        return _stacked(per_class, Gaussians(inputs, _array(classes or 2), moments, moments, levels))
    assert isinstance(learner, NetworkLearner)
    sizes = itertools.pairwise((width, *learner.hidden_sizes(), classes or 1))
    layers = tuple((_array(before, after), _array(after)) for before, after in sizes)
    return _stacked(per_class, Network(inputs, layers, None if classes else Scaling(_array(1), _array(1))))


def _array(*shape: int, dtype: Any = np.float32) -> Any:
    return ShapeDtypeStruct(shape, dtype)


def _stacked(axes: tuple[int, ...], shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: _array(*axes, *leaf.shape, dtype=leaf.dtype), shapes)


def _check_trees(nodes: Nodes, width: int, depth: int | None) -> None:
    require((nodes.feature >= 0) & (nodes.feature < width), "A tree tests a feature that the model lacks.")
    size = nodes.child.shape[-1]
    child = np.asarray(nodes.child).reshape(-1, size)
    tree, node = np.nonzero(child)
    left = child[tree, node]
    require((node < left) & (left < size - 1), "A tree has a child that is not one of its later nodes.")
    parents = np.bincount(np.concatenate([tree * size + left, tree * size + left + 1]), minlength=child.size)
    require(parents <= 1, "A tree has a node with two parents.")
    require((parents[tree * size + node] == 1) | (node == 0), "A tree has a split that no row can reach.")
    if depth is not None:
        tree, node = np.arange(len(child)), np.zeros(len(child), int)
        for _ in range(min(depth, len(left))):
            below = child[tree, node]
            tree, below = np.tile(tree[below > 0], 2), below[below > 0]
            node = np.concatenate([below, below + 1])
        require(child[tree, node] == 0, "A tree is deeper than the model's learner allows.")
