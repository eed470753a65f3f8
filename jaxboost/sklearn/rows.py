"""The training rows of an estimator: their weights, their order, and those held out for validation."""

from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array

from jaxboost.inputs.schema import Encoded
from jaxboost.sources import Matrix
from jaxboost.status import require

MAX_MERGED_CELLS = 2**16


def read_sample_weight(sample_weight: Any, rows: int) -> np.ndarray:
    """`[rows]` checked float64 weights. As in scikit-learn, one number stands for every row."""
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(rows, 1.0 if sample_weight is None else sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    require(weights.shape == (rows,), f"sample_weight has shape {weights.shape}, but must be ({rows},).")
    require(weights >= 0, "Negative values in sample_weight. Give a row weight 0 to leave it out.")
    require(weights.any(), "sample_weight is all zero. At least one row needs a weight above zero.")
    return weights


def held_out(weights: np.ndarray, fraction: Any, strata: np.ndarray | None, seed: int) -> np.ndarray:
    """`[rows]`: a random mask over a `fraction` of the rows that have weight."""
    require(
        isinstance(fraction, float) and 0 < fraction < 1,
        f"validation_fraction must be between 0 and 1; got {fraction!r}.",
    )
    rows = np.flatnonzero(weights)
    stratify = None if strata is None else strata[rows]
    chosen = train_test_split(rows, test_size=fraction, stratify=stratify, random_state=seed)[1]
    return np.isin(np.arange(len(weights)), chosen)


def merged(X: Encoded, y: np.ndarray, weights: np.ndarray) -> tuple[Encoded, np.ndarray, np.ndarray]:
    """A small table's distinct rows in a fixed order, each with the sum of its copies' weights.

    Float32 sums depend on the order of their terms, and in a small table that rounding often breaks
    ties. After this, shuffled, repeated and weighted rows give the same model to the last bit.
    A large table is left as it is, since sorting its rows would copy it.
    """
    present = weights > 0
    if (
        not isinstance(X.source, Matrix)
        or X.shape[0] * X.shape[1] > MAX_MERGED_CELLS
        or len(np.unique(y[present])) < len(np.unique(y))  # the class axis must keep its size
    ):
        return X, y, weights
    values, y = X.source.host_view()[present], y[present]
    cells = np.ascontiguousarray(np.column_stack([values.astype(float), y]))
    whole_rows = cells.view(np.dtype((np.void, cells.itemsize * cells.shape[1])))[:, 0]
    _, first, copy_of = np.unique(whole_rows, return_index=True, return_inverse=True)
    return X.replace(source=Matrix(values[first])), y[first], np.bincount(copy_of, weights[present])
