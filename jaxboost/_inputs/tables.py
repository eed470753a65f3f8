"""The many containers of X, reduced to four: a source, a frame, an array or a SciPy CSC matrix."""

import functools
import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxboost._backend import eagerly, jit
from jaxboost._inputs import columns
from jaxboost._inputs.names import Names
from jaxboost.sources import Source

_MAX_DENSIFIED_CELLS = 2**18
_EXACT_IN_FLOAT64 = 2.0**53 - 1


def as_table(X: Any) -> Any:
    """`X` as a checked 2-D table. An ordinary array is not copied. A new type of input gets its case here."""
    if isinstance(X, Source) or columns.is_frame(X):
        return X
    if hasattr(X, "collect"):
        raise ValueError("X is a lazy frame. Pass X.collect().")
    if hasattr(X, "column_names") and hasattr(X, "to_pandas"):  # Arrow, whose names NumPy would drop
        return X.to_pandas(integer_object_nulls=True)
    if not isinstance(X, jax.Array) and not columns.is_sparse(X):
        X = _as_array(X)
    if X.ndim != 2:
        raise ValueError(
            f"X must be 2-D, [rows, features]; got shape {X.shape}. Reshape your data with X.reshape(-1, 1) "
            "for one feature, or X.reshape(1, -1) for one row."
        )
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported: pass the real and imaginary parts of X as columns.")
    if not X.dtype.isnative or X.dtype == np.longdouble:
        X = X.astype(np.float64 if X.dtype == np.longdouble else X.dtype.newbyteorder("="))
    if not columns.is_sparse(X):
        return X
    if math.prod(X.shape) <= _MAX_DENSIFIED_CELLS:  # each count of stored cells would be compiled anew
        return X.toarray()
    if X.format == "csc" and X.has_canonical_format:
        return X
    X = X.tocsc(copy=True)
    X.sum_duplicates()
    return X


def _as_array(X: Any) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray):
        filler = np.nan if X.dtype.kind == "f" else np.array(None)
        return np.where(np.ma.getmaskarray(X), filler, X.data)
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"X must be a table whose rows have equal length ({error})") from None
    # In a list, one piece of text would turn every number into text, and one float would round every id.
    if isinstance(X, list | tuple) and (array.dtype.kind in "SU" or _may_be_rounded(array)):
        return np.asarray(X, object)
    return array


def _may_be_rounded(array: np.ndarray) -> bool:
    return array.dtype == np.float64 and exceeds(array, -_EXACT_IN_FLOAT64, _EXACT_IN_FLOAT64)


def unwrapped(X: Any) -> Any:
    """A frame of plain numbers as one array, which is far quicker to read, if that loses nothing."""
    if not columns.is_frame(X):
        return X
    dtypes = set(X.dtypes.tolist() if columns.is_pandas(X) else X.dtypes)
    if columns.is_pandas(X):
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return X
        array = X.to_numpy(None if len(dtypes) == 1 else np.float64)
    elif all(dtype.is_float() or dtype.is_integer() for dtype in dtypes):
        one_type = len(dtypes) == 1 and not columns.is_wide_integer(*dtypes)
        array = (X if one_type else X.cast(float)).to_numpy()
    else:
        return X
    return X if _may_be_rounded(array) else as_table(array)


def holds_numbers(X: Any) -> bool:
    """Whether a table is a dense or sparse array of a numeric type."""
    return not columns.is_frame(X) and (X.dtype.kind in "biuf" or X.dtype == jnp.bfloat16)


def column_ranges(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest value of each column of a NumPy or SciPy matrix, leaving NaN aside."""
    if not columns.is_sparse(X):
        return np.fmin.reduce(X), np.fmax.reduce(X)
    with warnings.catch_warnings(action="ignore"):  # about columns that are all NaN
        return X.nanmin(axis=0).toarray().ravel(), X.nanmax(axis=0).toarray().ravel()


def exceeds(X: Any, low: float, high: float) -> bool:
    """Whether an array or sparse matrix holds a number outside a range. A JAX array stays where it is."""
    values = X.data if columns.is_sparse(X) else X
    if not values.size:
        return False
    if isinstance(values, jax.Array):
        with eagerly():
            return bool(_exceeds_on_device(values, low, high))
    # A comparison of every value would make an array as large as X.
    return float(np.fmin.reduce(values, None)) < low or float(np.fmax.reduce(values, None)) > high


@jit
def _exceeds_on_device(values: jax.Array, low: float, high: float) -> jax.Array:
    values = values.astype(float)
    return ((values < low) | (values > high)).any()


def needs_clipping(X: Any, names: Names) -> bool:
    """Whether a numeric array or sparse matrix is beyond the working precision. Raises if it is infinite."""
    if X.dtype.kind in "biu" or not exceeds(X, *present_range(jnp.result_type(float))):
        return False
    largest = float(jnp.finfo(X.dtype).max)
    if exceeds(X, -largest, largest):
        extremes = np.stack(column_ranges(X if columns.is_sparse(X) else np.asarray(X))).astype(float)
        j = int(np.isinf(extremes).any(0).argmax())
        columns.require_finite(extremes[:, j], columns.column_name(j, names))
    return True


@functools.cache
def present_range(dtype: np.dtype) -> tuple[float, float]:
    """The values that trees in `dtype` tell from missing ones, which they put beyond either end."""
    largest = np.finfo(dtype).max
    return float(np.nextafter(-largest, dtype.type(0))), float(largest)


def clipped(X: Any) -> Any:
    """A copy of a float array or sparse matrix within the `present_range` of the working precision."""
    dtype = jnp.result_type(float)
    if isinstance(X, jax.Array):
        return jnp.clip(X.astype(dtype), *present_range(dtype))
    with np.errstate(over="ignore", invalid="ignore"):
        X = X.astype(dtype)
        values = X.data if columns.is_sparse(X) else X
        np.clip(values, *present_range(dtype), out=values)
    return X
