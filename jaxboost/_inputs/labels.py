"""Reading and checking labels and sample weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._core import LEAST_WEIGHT, is_traced, require, require_count
from jaxboost._inputs.columns import is_missing

MAX_CLASSES = 4096

_ANY_LABELS = "jaxboost.sklearn.AdaBoostClassifier takes labels of any type."


def read_y(y: Any, rows: int, regression: bool) -> Any:
    """`y` as a checked `[rows]` array, or `[rows, labels]` for multi-label data."""
    require(y is not None, "y is None, but a label is needed for each row.")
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
        cure = "Convert them." if regression else _ANY_LABELS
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
