"""Labels and sample weights: how they are read, and how scores relate to them."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost.inputs.columns import is_missing
from jaxboost.pytree import PyTree, is_traced, static
from jaxboost.status import Status, first_status, require, require_count

Kind = Literal["classes", "multilabel", "regression"]

MAX_CLASSES = 4096
LEAST_WEIGHT = 1e-30
"""The least share of the weight that a row can have without being absent."""


class Labels(PyTree):
    """What a model predicts. Scores are `[rows]` for two classes or regression, else `[rows, outputs]`."""

    classes: Array  # ascending; for multi-label data, the values that mean no and yes
    present: Array  # [outputs]: whether each class had a row of positive weight
    kind: Kind = static()
    # False in files of format 1, where every rule's probabilities are a softmax of its scaled scores.
    own_link: bool = static(default=False)

    @property
    def outputs(self) -> int:
        return self.present.shape[-1]

    @property
    def binary(self) -> bool:
        return self.kind == "classes" and self.outputs == 2

    @property
    def score_shape(self) -> tuple[int, ...]:
        """The shape of one row's score."""
        return () if self.binary or self.kind == "regression" else (self.outputs,)

    @property
    def count(self) -> Array:
        """K of the papers: the number of classes that are present, and at least 2."""
        return jnp.maximum(self.present.sum(), 2).astype(float)

    def check_shape(self, y: Any) -> None:
        """Raise unless `y` has one column for each label of multi-label data, and otherwise is 1-D."""
        expected = (self.outputs,) if self.kind == "multilabel" else ()
        require(
            y.shape[1:] == expected, f"y has shape {y.shape}, but this model needs {(len(y), *expected)}."
        )

    def centre(self, by_class: Array) -> Array:
        """Shift `[..., classes]` values to sum to zero over the present classes. The others get zero."""
        present = jnp.broadcast_to(self.present, by_class.shape)
        mean = jnp.where(present, by_class, 0).sum(-1, keepdims=True) / self.count
        return jnp.where(present, by_class - mean, 0)

    def as_scores(self, by_class: Array) -> Array:
        """`[..., classes]` values that sum to zero, in the shape of scores."""
        return by_class[..., 1] if self.binary else by_class

    def by_class(self, scores: Array) -> Array:
        """Scores as `[..., classes]`, with -inf for the classes that are absent."""
        scores = jnp.stack([-scores, scores], axis=-1) if self.binary else scores
        return jnp.where(jnp.broadcast_to(self.present, scores.shape), scores, -jnp.inf)

    def decide(self, scores: Array) -> Array:
        """The position in `classes` of each prediction. A tie goes to the first class."""
        if self.kind == "multilabel":
            return (scores > 0).astype(jnp.int32)
        if self.binary:
            return (((scores > 0) & self.present[1]) | ~self.present[0]).astype(jnp.int32)
        return first_highest(self.by_class(scores))


def first_highest(values: Array, slack: float = 0) -> Array:
    """The first place on the last axis within `slack` of the highest. If any is NaN, one past the last.

    On a CPU, these two passes in floating point are vectorised, which `argmax` is not.
    """
    places = lax.broadcasted_iota(jnp.float32, values.shape, values.ndim - 1)
    tied = values >= values.max(-1, keepdims=True) - slack
    return jnp.where(tied, places, values.shape[-1]).min(-1).astype(jnp.int32)


class Truth(PyTree):
    """Labelled rows."""

    y: Array  # positions in `labels.classes`, or regression targets
    weights: Array  # [rows], summing to 1; zero for a row that is absent
    log_weights: Array  # their logarithms, with no gradient
    labels: Labels

    @classmethod
    def of(cls, y: Array, weights: Array, labels: Labels) -> "Truth":
        scaled = weights / lax.stop_gradient(weights.max())
        scaled += jnp.where((weights > 0) & (scaled < LEAST_WEIGHT), LEAST_WEIGHT, 0)
        scaled /= scaled.sum()
        return cls(y, scaled, jnp.log(lax.stop_gradient(scaled)), labels)

    @property
    def signs(self) -> Array:
        """+1 where a score should be positive and -1 where it should not, in the shape of scores."""
        own = self.y == 1
        if self.labels.kind == "classes" and not self.labels.binary:
            own = self.y[:, None] == jnp.arange(self.labels.outputs)[None]
        return jnp.where(own, 1.0, -1.0).astype(float)

    def own(self, scores: Array) -> Array:
        """Each row's score for its own class."""
        if self.labels.binary:
            return self.signs * scores
        return jnp.take_along_axis(scores, self.y[:, None], axis=1, mode="clip")[:, 0]

    def error(self, scores: Array) -> Array:
        """The weighted share of wrong predictions, or 1 - R^2 for regression."""
        if self.labels.kind != "regression":
            wrong = (self.labels.decide(scores) != self.y).astype(float)
            return (self.weights * (wrong if wrong.ndim == 1 else wrong.mean(1))).sum()
        spread, residual = (
            jnp.where(self.weights > 0, self.y - x, 0) for x in ((self.weights * self.y).sum(), scores)
        )
        unit = jnp.maximum(jnp.abs(spread).max(), jnp.abs(residual).max())  # squares could overflow
        unit = lax.stop_gradient(jnp.where(unit > 0, unit, 1))
        variance, squared = ((self.weights * (x / unit) ** 2).sum() for x in (spread, residual))
        return jnp.where(variance > 0, squared / jnp.where(variance > 0, variance, 1), squared > 0)


def read_y(y: Any, rows: int, regression: bool) -> Any:
    """`y` as a checked `[rows]` array, or `[rows, labels]` for multi-label data."""
    if y is None:
        raise ValueError("y is None, but a label is needed for each row.")
    y = y.toarray() if hasattr(y, "toarray") else y
    y = y if is_traced(y) else np.asarray(y)
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.ndim not in ((1,) if regression else (1, 2)) or len(y) != rows or not all(y.shape[1:]):
        raise ValueError(f"y has shape {y.shape}, but X has {rows} rows, so it must be ({rows},).")
    if is_traced(y):
        return y
    require(~is_missing(y), "y holds NaN or a missing value. Drop those rows, or label them.")
    y = np.array(y.tolist()) if y.dtype == object else y
    if y.dtype.kind not in "biuf":
        cure = (
            "Convert them." if regression else "jaxboost.sklearn.AdaBoostClassifier takes labels of any type."
        )
        raise ValueError(f"y must hold numbers or booleans; got {y.dtype}. {cure}")
    require(
        np.abs(y.astype(float)) <= np.finfo(jnp.result_type(float)).max / 4,
        "y holds an infinite or huge value.",
    )
    if regression:
        return y.astype(jnp.result_type(float))
    require(y % 1 == 0, "y holds continuous values, which are no classes. For regression pass rule=jb.R2().")
    narrow = y.astype(jax.dtypes.canonicalize_dtype(y.dtype))
    require(narrow == y, f"y holds labels too large for {narrow.dtype}. Number the classes from 0.")
    return narrow


def require_resolved(y: Any) -> None:
    """Raise if concrete regression targets differ by too little for the working precision."""
    if is_traced(y):
        return
    y, info = np.unique(np.asarray(y, np.float64)), np.finfo(jnp.result_type(float))
    ordinary = y[len(y) // 8 : len(y) - len(y) // 8]  # a few far targets must not hide the rest
    exact = bool((ordinary.astype(info.dtype) == ordinary).all())
    y = y if exact else ordinary
    spread, least = np.ptp(y), max(16 * float(info.eps) * np.abs(y).max(), float(info.tiny) / float(info.eps))
    require(
        not 0 < spread < least,
        f"y varies by only {spread:.3g}, which {info.dtype} cannot resolve at its size. Centre and scale it, "
        "or use jaxboost.sklearn.AdaBoostRegressor, which does so itself.",
    )


def read_weights(weights: Any, rows: int) -> Any:
    """Sample weights as a checked `[rows]` array."""
    if weights is None:
        return np.ones(rows, jnp.result_type(float))
    weights = weights.astype(float) if is_traced(weights) else np.asarray(weights, np.float64)
    weights = weights[:, 0] if weights.shape == (rows, 1) else weights
    if weights.shape != (rows,):
        raise ValueError(
            f"weights has shape {weights.shape}, but X has {rows} rows, so it must be ({rows},)."
        )
    if is_traced(weights):
        return weights
    require(
        np.isfinite(weights), "weights holds NaN or an infinite value. Give a row weight 0 to leave it out."
    )
    require(weights >= 0, "weights holds a negative value. Give a row weight 0 to leave it out.")
    require(weights.max() > 0, "weights are all zero. At least one row needs a weight above zero.")
    # A power of two changes no digit, and brings any scale into float32's range.
    scaled = np.ldexp(weights, -np.frexp(weights.max())[1])
    return np.where(weights > 0, np.maximum(scaled, LEAST_WEIGHT / 4), 0).astype(jnp.result_type(float))


def find_classes(y: Any, num_classes: int | None) -> Any:
    """The ascending class values. Labels that fit in `range(num_classes)` are their own positions."""
    if num_classes is not None:
        require_count("num_classes", num_classes, 2, MAX_CLASSES)
    count = 2 if y.ndim == 2 else num_classes
    if is_traced(y):
        return _traced_classes(y, count or 2)
    found = np.unique(y)
    if count is not None and found[0] >= 0 and found[-1] < count:
        return np.arange(count).astype(y.dtype)
    if y.ndim == 2 and len(found) != 2:
        raise ValueError(f"A 2-D y is multi-label data, and must hold 0 or 1; it holds {found[:5].tolist()}.")
    require(count in (None, len(found)), f"y holds {len(found)} classes, but num_classes is {count}.")
    require(
        len(found) <= MAX_CLASSES, f"y holds over {MAX_CLASSES} classes. For regression pass rule=jb.R2()."
    )
    return found


def _traced_classes(y: Array, count: int) -> Array:
    if y.dtype == bool:
        return jnp.arange(count).astype(bool)
    y = lax.stop_gradient(y)

    def next_larger(value: Array, _: None) -> tuple[Array, Array]:
        return jnp.where(y > value, y, y.max()).min(), value

    ascending = lax.scan(next_larger, y.min(), length=count)[1]
    return jnp.where(((y >= 0) & (y < count)).all(), jnp.arange(count).astype(y.dtype), ascending)


def require_known(y: Any, classes: Any) -> None:
    """Raise if concrete labels are not all among concrete `classes`."""
    if classes.size and not is_traced(y, classes):
        unknown = np.setdiff1d(y, np.asarray(classes))
        require(not len(unknown), f"y holds {unknown[:5].tolist()}, but the model's classes are {classes}.")


def encode(y: Array, weights: Array, classes: Array, kind: Kind) -> tuple[Truth, Array]:
    """Rows as `Truth`, and the status that their values call for."""
    if kind == "regression":
        codes, present = y.astype(float), jnp.ones(1, bool)
        known = jnp.isfinite(codes).all()
    else:
        method = "compare_all" if len(classes) <= 32 else "scan"
        codes = jnp.searchsorted(
            classes.astype(float if y.dtype == bool else classes.dtype), y, method=method
        )
        codes = jnp.minimum(codes, len(classes) - 1).astype(jnp.int32)
        known = ((classes[codes] == y) & (y % 1 == 0)).all()
        if kind == "multilabel":
            present = jnp.ones(y.shape[1], bool)
        else:
            present = jnp.zeros(max(len(classes), 2), bool).at[codes].max(weights > 0)
    weighable = ((weights >= 0) & jnp.isfinite(weights)).all() & (weights > 0).any()
    status = first_status({Status.BAD_LABELS: ~known, Status.BAD_WEIGHTS: ~weighable})
    # Harmless stand-ins keep NaN out of the search, and out of the other runs of a batch.
    labels = Labels(classes, present, kind, own_link=True)
    return Truth.of(jnp.where(known, codes, 0), jnp.where(weighable, weights, 1), labels), status
