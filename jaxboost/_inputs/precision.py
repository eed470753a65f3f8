"""Finding the columns that would lose precision in the working type, and choosing their conversions."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxboost._backend import ceil_div
from jaxboost._inputs.columns import is_sparse
from jaxboost._inputs.conversions import NEARLY_DENORMAL, Shift
from jaxboost._inputs.names import Names
from jaxboost._inputs.tables import column_ranges, exceeds, holds_numbers, needs_clipping

_SAMPLED_ROWS = 64


def on_host_if_inexact(X: Any) -> Any:
    """A JAX array of whole numbers that the working precision may merge as a NumPy array; else `X`."""
    if not isinstance(X, jax.Array) or X.dtype.kind not in "iu":
        return X
    exact = 2 / float(np.finfo(jnp.result_type(float)).eps) - 1
    if not exceeds(X, -exact, exact):
        return X
    if not X.is_fully_addressable:
        raise ValueError(
            "X lies on several hosts, and holds whole numbers too large for its floating type to keep apart. "
            "Subtract an origin from them, or convert X to floats."
        )
    return np.asarray(X)


def screen(X: Any, names: Names) -> tuple[Iterable[int], bool]:
    """The columns that might need a conversion, and `needs_clipping`, from one look at the values."""
    if not holds_numbers(X):
        return range(X.shape[1]), False
    if isinstance(X, jax.Array) or X.dtype.itemsize <= 2:
        return (), needs_clipping(X, names)
    dtype, (low, high) = jnp.result_type(float), column_ranges(X)
    beyond = needs_clipping(np.stack([low, high]), names)
    suspect = _range_might_lose_precision(low, high, X.shape[0], dtype)
    if is_sparse(X):  # which may have too many columns to look at one by one
        return _inexact_columns(X, np.flatnonzero(suspect), dtype).tolist(), beyond
    return np.flatnonzero(suspect | _sample_loses_precision(X, dtype)).tolist(), beyond


def _range_might_lose_precision(low: np.ndarray, high: np.ndarray, rows: int, dtype: np.dtype) -> np.ndarray:
    """`[features]`: a quick screen, from each column's range, for values that `dtype` may merge."""
    size = np.maximum(np.abs(low.astype(float)), np.abs(high.astype(float)))
    minute = (size > 0) & (size < NEARLY_DENORMAL)
    if low.dtype.kind == "f" and low.dtype.itemsize <= dtype.itemsize:  # only denormals can be lost
        return minute
    spacing = size * float(np.finfo(dtype).eps)
    crowded = (low < high) & (high / 2 - low / 2 < spacing * 4 * min(rows, 2**18))
    return minute | (spacing > 1) | (crowded & (low.dtype.kind == "f"))


def _sample_loses_precision(X: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`[features]`: whether `dtype` merges any of a few rows. One outlier can hide that from the range."""
    if X.dtype.kind != "f" or X.dtype.itemsize <= dtype.itemsize:
        return np.zeros(X.shape[1], bool)
    sample = np.sort(X[:: ceil_div(len(X), _SAMPLED_ROWS)].T)
    with np.errstate(over="ignore"):
        rounded = sample.astype(dtype)
    return ((rounded[:, 1:] == rounded[:, :-1]) & (sample[:, 1:] != sample[:, :-1])).any(1)


def _inexact_columns(X: Any, features: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Those of `features` of a CSC matrix with a value that `dtype` merges with another, or cannot hold."""
    part, info = X[:, features], np.finfo(dtype)
    feature = np.repeat(features, np.diff(part.indptr))
    values = part.data[np.lexsort((part.data, feature))]
    with np.errstate(over="ignore"):
        size, rounded = np.abs(values.astype(float)), values.astype(float).astype(dtype)
    lost = (size > float(info.max)) | ((size > 0) & (size < 4 * float(info.tiny)))
    lost[1:] |= (feature[1:] == feature[:-1]) & (rounded[1:] == rounded[:-1]) & (values[1:] != values[:-1])
    return np.unique(feature[lost])


def shift_for(values: np.ndarray, dtype: np.dtype) -> Shift | None:
    """The simplest conversion that lets `dtype` tell a column's values apart, or None if it can already.

    Whole numbers, such as timestamps and identifiers, must all stay apart. Measurements may lose
    a few neighbours to rounding, as any long column does.
    """
    distinct, info = np.unique(values), np.finfo(dtype)
    if not len(distinct):
        return None

    def lost(converted: np.ndarray) -> float:
        if float(np.abs(converted).max()) > float(info.max):
            return 1.0
        rounded = np.where(np.abs(converted) < float(info.tiny), 0, converted).astype(dtype)
        return float((rounded[1:] == rounded[:-1]).sum()) / max(len(distinct) - 1, 1)

    # Every very large float is a whole number, but none of them counts anything.
    sizes = np.abs(distinct.astype(float))
    whole = distinct.dtype.kind != "f" or bool(sizes.max() <= 2**64 and (sizes == np.round(sizes)).all())
    allowed, before = 0 if whole else 0.1, lost(distinct.astype(float))
    underflows = sizes.max() < NEARLY_DENORMAL and ((sizes > 0) & (sizes < 4 * float(info.tiny))).any()
    if underflows or sizes.max() > float(info.max):
        # With no origin, values round as they would at an ordinary scale, and give the same trees.
        scaling = Shift(0, _inverse_power_of_two(sizes.max()))
        if lost(scaling.forward(distinct)) <= allowed:
            return scaling
    if before <= allowed:
        return None
    origin = distinct[len(distinct) // 2].item()
    origin = int(origin) if whole and abs(origin) < 2**63 else origin
    reach = float(np.abs(Shift(origin, 0.25).forward(distinct)).max())
    scale = 1.0 if 1e-9 < reach < 1e18 else _inverse_power_of_two(reach)
    shifted = Shift(origin, scale).forward(distinct)
    if lost(shifted) <= (0 if whole else before / 10):
        return Shift(origin, scale)
    if not whole and before < 0.5:
        return None
    if distinct.dtype.kind == "f":  # already exact in float64, which an origin could spoil
        return Shift(0, 1.0, tuple(distinct.astype(float).tolist()))
    return Shift(origin, scale, tuple(np.unique(shifted).tolist()))


def _inverse_power_of_two(size: float) -> float:
    """The power of two that scales `size` to just under 1."""
    return math.ldexp(1, min(-math.frexp(size)[1], 1000))
