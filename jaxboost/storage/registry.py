"""The classes that a file may name, and how each is taken apart and built again.

Saved files and pickles depend on these names and on the names of the fields. A class may move,
and may gain fields that have defaults.
"""

import dataclasses
import importlib
import inspect
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxboost._core import extras
from jaxboost._core.pytree import is_traced
from jaxboost._core.status import require
from jaxboost._model.model import Model, require_held
from jaxboost.storage.checks import check_model, is_tuple_of

Fields = dict[str, Any]


def _dataclass_fields(value: Any) -> Fields:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _construct(cls: type, fields: Fields) -> Any:
    return cls(**fields)


def _model_fields(model: Model) -> Fields:
    require(not is_traced(model), "A traced model cannot be saved. Return it from jit or vmap first.")
    model.require_unrounded()
    fields = _dataclass_fields(model)
    del fields["_x64"]  # the arrays say so
    for setting in filter(None, (model.rule, model.learner, model.sampler)):
        name_of(setting)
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


def _build_cascade(cls: type, fields: Fields) -> Any:
    require(
        is_tuple_of(fields["window"], int, np.integer)
        and is_tuple_of(fields["stage_sizes"], int, np.integer),
        "The cascade's sizes are not whole numbers.",
    )
    return _validated(cls(**fields))


def _validated(cascade: Any) -> Any:
    return importlib.import_module("jaxboost.vision.arrays").validated(cascade)


def _is_fitted_attribute(name: str) -> bool:
    return name.isidentifier() and name.endswith("_") and not name.endswith("__")


def _estimator_fields(estimator: Any) -> Fields:
    fitted = {name: value for name, value in vars(estimator).items() if _is_fitted_attribute(name)}
    require(
        "model_" in fitted, f"This {type(estimator).__name__} is not fitted, so there is nothing to save."
    )
    _check_fitted(type(estimator), fitted)
    return {"params": estimator.get_params(deep=False), "fitted": fitted}


def _build_estimator(cls: type, fields: Fields) -> Any:
    _check_fitted(cls, fields["fitted"])
    estimator = cls(**fields["params"])
    vars(estimator).update(fields["fitted"])
    return estimator


def _check_fitted(cls: type, fitted: Fields) -> None:
    model, numbers = fitted["model_"], [fitted["seed_"], fitted["n_samples_fit_"]]
    if cls.__name__ == "AdaBoostRegressor":
        numbers += [fitted["target_origin_"], fitted["target_unit_"]]
        matches = model.labels.kind == "regression"
    else:
        count = {"classes": len(model.classes), "multilabel": model.labels.outputs}[model.labels.kind]
        matches = fitted["classes_"].shape == (count,)
    require(
        matches
        and not model.batch_shape
        and all(map(math.isfinite, numbers))
        and all(map(_is_fitted_attribute, fitted)),
        "The estimator's attributes do not match its model.",
    )


def _changed_params(template: Any) -> Fields:
    """Only what the user set, so that a file outlives the parameters that scikit-learn drops."""
    defaults = inspect.signature(type(template)).parameters
    params = template.get_params(deep=False)
    return {name: value for name, value in params.items() if repr(value) != repr(defaults[name].default)}


def _random_state_fields(generator: np.random.RandomState) -> Fields:
    state: Any = generator.get_state(legacy=False)
    require(state["bit_generator"] == "MT19937", "This RandomState cannot be saved. Use an integer seed.")
    return {**state["state"], "has_gauss": state["has_gauss"], "gauss": state["gauss"]}


def _build_random_state(cls: type, fields: Fields) -> Any:
    # NumPy would read past the end of the key.
    require(0 <= fields["pos"] <= len(fields["key"]) == 624, "Its RandomState is inconsistent.")
    generator = cls(0)
    generator.set_state(("MT19937", fields["key"], fields["pos"], fields["has_gauss"], fields["gauss"]))
    return generator


class _Entry(NamedTuple):
    module: str
    take_apart: Callable[[Any], Fields] = _dataclass_fields
    build: Callable[[type, Fields], Any] = _construct


_WHOLES = {
    "Model": _Entry("jaxboost._model.model", _model_fields, _build_model),
    "Cascade": _Entry(
        "jaxboost.vision.cascade", lambda it: _dataclass_fields(_validated(it)), _build_cascade
    ),
    **dict.fromkeys(
        ["AdaBoostClassifier", "AdaBoostRegressor"],
        _Entry("jaxboost.sklearn", _estimator_fields, _build_estimator),
    ),
}
_CLASSES = {
    **_WHOLES,
    **dict.fromkeys(["Discrete", "Real", "Gentle", "Logit", "Mada", "MH", "R2"], _Entry("jaxboost.rules")),
    **dict.fromkeys(["Tree", "Logistic", "NaiveBayes", "LinearSVM", "MLP"], _Entry("jaxboost.learners")),
    **dict.fromkeys(["Bootstrap", "Subsample", "Undersample"], _Entry("jaxboost.samplers")),
    "Nodes": _Entry("jaxboost.learners"),
    "Network": _Entry("jaxboost.learners.network"),
    "Gaussians": _Entry("jaxboost.learners.bayes"),
    "Scaling": _Entry("jaxboost.learners.scaling"),
    "History": _Entry("jaxboost._model.records"),
    "Labels": _Entry("jaxboost._core.targets"),
    "Schema": _Entry("jaxboost._inputs.schema"),
    **dict.fromkeys(["Categories", "Shift"], _Entry("jaxboost._inputs.conversions")),
    "RandomState": _Entry("numpy.random", _random_state_fields, _build_random_state),
    **dict.fromkeys(
        ["DecisionTreeClassifier", "DecisionTreeRegressor", "ExtraTreeClassifier", "ExtraTreeRegressor"],
        _Entry("sklearn.tree", _changed_params),
    ),
}


def _is_named(value: Any, entries: dict[str, _Entry]) -> bool:
    """Whether `value` is of exactly one of these classes. A subclass would come back as its parent."""
    cls = type(value)
    entry = entries.get(cls.__name__)
    return entry is not None and getattr(sys.modules.get(entry.module), cls.__name__, None) is cls


def is_whole(value: Any) -> bool:
    """Whether `value` is something that a file can hold at its top."""
    return _is_named(value, _WHOLES)


def is_built_in(value: Any) -> bool:
    """Whether the class of `value` has a name here."""
    return _is_named(value, _CLASSES)


def has_name(name: str) -> bool:
    return name in _CLASSES


def name_of(value: Any) -> str:
    """The name in a file of the class of `value`, or `ValueError` if it has none."""
    cls = type(value)
    require(
        is_built_in(value),
        f"{cls.__name__} (from {cls.__module__}) cannot be saved: a file holds no code, so it can name "
        "only the built-in rules, learners and samplers, and plain values. Use pickle for your own classes.",
    )
    return cls.__name__


def take_apart(value: Any) -> tuple[str, Fields]:
    """The name of the class of `value`, and the fields from which `build` makes it again."""
    name = name_of(value)
    return name, _CLASSES[name].take_apart(value)


def class_named(name: str) -> type:
    """The class that a file or a pickle calls `name`."""
    require(has_name(name), f"It names the unknown class {name!r:.60}. It may be from a newer release.")
    module = _CLASSES[name].module
    if "sklearn" in module:
        extras.require("sklearn", "sklearn")
    return getattr(importlib.import_module(module), name)


def build(name: str, fields: Fields) -> Any:
    """A checked instance of the class that a file calls `name`."""
    cls = class_named(name)
    return _CLASSES[name].build(cls, fields)
