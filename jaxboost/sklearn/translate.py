"""scikit-learn's parameters as jaxboost's settings. What has no equivalent is refused by name."""

import math
import numbers
from typing import Any

from sklearn import tree

from jaxboost._core import require, require_count
from jaxboost.learners import Learner, Tree
from jaxboost.rules import Rule
from jaxboost.samplers import Bootstrap, Sampler

_CRITERIA = {"gini": "gini", "entropy": "entropy", "log_loss": "entropy"}
_SQUARED_ERRORS = {"squared_error": None, "friedman_mse": None}

# A tree's random_state is replaced by the ensemble's, as in scikit-learn.
_TRANSLATED = {
    "criterion",
    "max_depth",
    "max_features",
    "min_samples_leaf",
    "min_samples_split",
    "min_weight_fraction_leaf",
    "random_state",
}
_MOVED_TO_THE_ENSEMBLE = {"class_weight", "categorical_features"}

_NEAREST_LEARNERS = {
    "sklearn.linear_model": "jaxboost.Logistic()",
    "sklearn.discriminant_analysis": "jaxboost.Logistic()",
    "sklearn.naive_bayes": "jaxboost.NaiveBayes()",
    "sklearn.svm": "jaxboost.LinearSVM()",
    "sklearn.neural_network": "jaxboost.MLP()",
}


def learner_of(estimator: Any, rule: Rule, rows: int, features: int) -> Learner:
    """The weak learner that `estimator` describes, for `[rows, features]` data."""
    if isinstance(estimator, Learner):
        return estimator
    if isinstance(estimator, type):
        raise ValueError(f"estimator must be an instance, such as {estimator.__name__}(), and not a class.")
    kind = type(estimator)
    if kind in (tree.DecisionTreeRegressor, tree.ExtraTreeRegressor):
        require(rule.least_squares, f"estimator must be a DecisionTreeClassifier; got {estimator!r}.")
        defaults, criteria = tree.DecisionTreeRegressor().get_params(), dict[str, str | None](_SQUARED_ERRORS)
    elif kind in (tree.DecisionTreeClassifier, tree.ExtraTreeClassifier):
        require("classes" in rule.kinds, f"estimator must be a DecisionTreeRegressor; got {estimator!r}.")
        defaults, criteria = tree.DecisionTreeClassifier().get_params(), dict(_CRITERIA)
    else:
        nearest = _NEAREST_LEARNERS.get(".".join(kind.__module__.split(".")[:2]), "jaxboost.Tree(depth=3)")
        raise ValueError(
            f"estimator={kind.__name__} cannot run inside the compiled loop. The nearest jaxboost learner is "
            f"{nearest}. scikit-learn's decision trees and subclasses of jaxboost.Learner also work."
        )

    for name, value in estimator.get_params().items():
        if name not in _TRANSLATED and not (
            isinstance(value, str | numbers.Real | None) and value == defaults[name]
        ):
            cure = "Set it on the ensemble." if name in _MOVED_TO_THE_ENSEMBLE else "Leave it at its default."
            raise ValueError(f"The tree option {name}={value!r} is not supported. {cure}")
    require(
        estimator.criterion in criteria,
        f"The tree option criterion={estimator.criterion!r} is not supported. Use one of {list(criteria)}.",
    )
    if estimator.max_depth is not None:
        require_count("max_depth", estimator.max_depth, 1)
    leaf_rows = _count("min_samples_leaf", estimator.min_samples_leaf, rows)
    require(
        _count("min_samples_split", estimator.min_samples_split, rows) <= 2 * leaf_rows,
        f"The tree option min_samples_split={estimator.min_samples_split!r} is not supported above twice "
        "min_samples_leaf. Set min_samples_leaf instead.",
    )
    criterion = criteria[estimator.criterion]
    return Tree(
        depth=estimator.max_depth,
        criterion=None if criterion == rule.criterion else criterion,
        min_leaf_rows=leaf_rows,
        min_leaf_weight=leaf_weight_of(estimator.min_weight_fraction_leaf),
        feature_fraction=_feature_fraction(estimator.max_features, features),
    )


def _count(name: str, value: Any, rows: int) -> int:
    """A number of rows, given as such or as a share."""
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral) and 0 < float(value) <= 1:
        return math.ceil(float(value) * rows)
    require_count(name, value, 1)
    return int(value)


def _feature_fraction(max_features: Any, features: int) -> float:
    if max_features is None:
        return 1.0
    if max_features in ("sqrt", "log2"):
        return max(1, int((math.sqrt if max_features == "sqrt" else math.log2)(features))) / features
    if isinstance(max_features, float) and 0 < max_features <= 1:
        return max_features
    require_count("max_features", max_features, 1)
    return min(max_features / features, 1.0)


def leaf_weight_of(fraction: Any) -> float:
    """A checked `min_weight_fraction_leaf`."""
    require(
        isinstance(fraction, numbers.Real) and 0 <= float(fraction) <= 0.5,
        f"min_weight_fraction_leaf must be from 0 to 0.5; got {fraction!r}.",
    )
    return float(fraction)


def sampler_of(sampler: Any) -> Sampler | None:
    """The sampler that the parameter of that name describes."""
    if sampler is None or isinstance(sampler, Sampler):
        return sampler
    require(
        sampler == "bootstrap", f'sampler must be None, "bootstrap" or a jaxboost.Sampler; got {sampler!r}.'
    )
    return Bootstrap()


def rate_of(learning_rate: Any) -> float:
    """A checked learning rate as a float, so that `1` and `0.5` share compiled code."""
    require(
        isinstance(learning_rate, numbers.Real) and 0 < float(learning_rate) < math.inf,
        f"learning_rate must be a number above 0; got {learning_rate!r}.",
    )
    return float(learning_rate)
