"""The arrays that hold a cascade, which the scan and the XML writer read, and their validation."""

from typing import Any, TypeVar

import numpy as np

from jaxboost._core import PyTree, require, require_count, static
from jaxboost.vision.integral import check_window, corner_terms

MAX_NODES = 15
DTYPES = {
    "stage_thresholds": np.float32,
    "rects": np.int32,
    "tilted": np.bool_,
    "thresholds": np.float32,
    "children": np.int32,
    "votes": np.float32,
}


class CascadeArrays(PyTree):
    """The fields of a cascade, as read-only copies. `Cascade` describes them, and adds the methods."""

    stage_thresholds: np.ndarray
    rects: np.ndarray
    tilted: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    votes: np.ndarray
    window: tuple[int, int] = static()
    stage_sizes: tuple[int, ...] = static()

    def __post_init__(self) -> None:
        for name in DTYPES:
            if isinstance(values := getattr(self, name), np.ndarray):
                vars(self)[name] = np.array(values)
                vars(self)[name].flags.writeable = False

    def __len__(self) -> int:
        return len(self.stage_sizes)


AnyCascade = TypeVar("AnyCascade", bound=CascadeArrays)


def zero_arrays(stages: int, trees: int, nodes: int) -> dict[str, Any]:
    """Each array of a cascade of this size, filled with zeros, by the name of its field."""
    return {name: np.zeros(shape, DTYPES[name]) for name, shape in _shapes(stages, trees, nodes).items()}


def _shapes(stages: int, trees: int, nodes: int) -> dict[str, tuple[int, ...]]:
    splits, sides = (trees, nodes), (trees, nodes, 2)
    return dict(zip(DTYPES, [(stages,), (*splits, 3, 5), splits, splits, sides, sides], strict=True))


def validated(cascade: AnyCascade) -> AnyCascade:
    """A copy in NumPy arrays of the right types, or `ValueError`. The scan does not check its own reads."""
    check_window(cascade.window)
    arrays: dict[str, np.ndarray] = {
        name: np.asarray(getattr(cascade, name), dtype) for name, dtype in DTYPES.items()
    }
    own = cascade.replace(**arrays)
    nodes = own.tilted.shape[-1] if own.tilted.ndim else 0
    require_count("The number of splits in a tree", nodes, 1, MAX_NODES)
    shapes = {name: values.shape for name, values in arrays.items()}
    fits = shapes == _shapes(len(own), sum(own.stage_sizes), nodes) and min(own.stage_sizes, default=1) > 0
    require(fits, "The cascade's arrays do not match its stage_sizes.")

    def check_trees(holds: np.ndarray, fault: str) -> None:
        if not holds.all():
            tree = np.argwhere(~holds)[0, 0]
            stage = int(np.searchsorted(np.cumsum(own.stage_sizes), tree, side="right"))
            raise ValueError(f"Tree {tree - sum(own.stage_sizes[:stage])} of stage {stage} has {fault}.")

    rects = own.rects.astype(np.int64)
    y, x, _ = corner_terms(rects, own.tilted)
    height, width = own.window
    check_trees((y >= 0) & (y <= height) & (x >= 0) & (x <= width), "a rectangle outside the window")
    check_trees(rects[..., 2:4] >= 0, "a rectangle of negative size")
    pixels = np.abs(rects[..., 2:].prod(axis=-1)).sum(axis=-1) * (1 + own.tilted)
    check_trees(255 * pixels < 2**31, "rectangle weights so large that sums overflow")
    check_trees(np.isfinite(own.thresholds), "a threshold that is not finite")
    check_trees(np.abs(own.votes) < 1e30, "a vote that is not finite")
    later = (np.arange(nodes)[:, None] < own.children) & (own.children < nodes)
    check_trees((own.children == 0) | later, "a child that is not one of its later nodes")
    require(np.abs(own.stage_thresholds) < 1e30, "A stage threshold is not finite.")
    return own
