"""Merging the many overlapping windows that fire on one object, as `cv2.groupRectangles` does."""

from collections.abc import Iterator

import numpy as np

_TOLERANCE = 0.2
_PAIRS_AT_ONCE = 1 << 20


def group_boxes(
    boxes: np.ndarray, scores: np.ndarray, min_neighbors: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Replace each cluster of more than `min_neighbors` similar boxes by its mean.

    Boxes are similar if no edge differs by more than a fifth of their size, and clusters are the
    connected components of that relation. A cluster inside a stronger one is dropped.

    Args:
        boxes: `[n, 4]` integers: x, y, width, height.
        scores: `[n]`.
        min_neighbors: At 0 every box is its own cluster.

    Returns:
        The clusters' boxes, their numbers of members, and their best members' scores.
    """
    if min_neighbors == 0 or len(boxes) == 0:
        return boxes, np.ones(len(boxes), int), scores
    by_x = np.argsort(boxes[:, 0], kind="stable")
    boxes, scores = boxes[by_x], scores[by_x]
    roots = _connected_components(boxes)
    by_root = np.argsort(roots, kind="stable")
    _, starts, counts = np.unique(roots[by_root], return_index=True, return_counts=True)
    totals = np.add.reduceat(boxes[by_root], starts).astype(np.float32)
    # OpenCV multiplies by a float32 reciprocal, which decides how exact halves round.
    means = np.rint(totals * (1 / counts.astype(np.float32))[:, None]).astype(boxes.dtype)
    best = np.maximum.reduceat(scores[by_root], starts)

    kept = np.flatnonzero(counts > min_neighbors)
    kept = kept[np.argsort(means[kept, 0], kind="stable")]
    kept = kept[~_inside_stronger(means[kept], counts[kept])]
    return means[kept], counts[kept], best[kept]


def _connected_components(boxes: np.ndarray) -> np.ndarray:
    """For boxes sorted by x, the first member of each one's cluster."""
    x, y, width, height = np.ascontiguousarray(boxes.T)
    edges = x, y, x + width, y + height
    reach = _TOLERANCE * (width + height) * 0.5
    roots = np.arange(len(boxes))
    for a, b in _pairs(roots + 1, np.searchsorted(x, x + reach, side="right")):
        near = np.flatnonzero(np.abs(y[a] - y[b]) <= reach[a])  # A cheap test that most pairs fail.
        a, b = a[near], b[near]
        limit = _TOLERANCE * (np.minimum(width[a], width[b]) + np.minimum(height[a], height[b])) * 0.5
        similar = np.maximum.reduce([np.abs(edge[a] - edge[b]) for edge in edges]) <= limit
        a, b = a[similar], b[similar]
        while (apart := roots[a] != roots[b]).any():
            a, b = roots[a[apart]], roots[b[apart]]
            np.minimum.at(roots, np.maximum(a, b), np.minimum(a, b))
            while not np.array_equal(jumped := roots[roots], roots):
                roots = jumped
    return roots


def _inside_stronger(boxes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For clusters sorted by x, whether each gives way to one around it."""
    near, far = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    slack = np.rint(_TOLERANCE * boxes[:, 2:])
    low, high = near - slack, far + slack
    dropped = np.zeros(len(boxes), bool)
    for outer, inner in _pairs(
        np.searchsorted(near[:, 0], low[:, 0]), np.searchsorted(near[:, 0], high[:, 0])
    ):
        inside = ((near[inner] >= low[outer]) & (far[inner] <= high[outer])).all(axis=1) & (inner != outer)
        weaker = (counts[outer] > np.maximum(3, counts[inner])) | (counts[inner] < 3)
        dropped[inner[inside & weaker]] = True
    return dropped


def _pairs(starts: np.ndarray, stops: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Every `(i, j)` with `starts[i] <= j < stops[i]`, in batches that bound the memory."""
    lengths = stops - starts
    batch = max(1, _PAIRS_AT_ONCE // lengths.max(initial=1))
    for first in range(0, len(starts), batch):
        some = lengths[first : first + batch]
        i = np.repeat(np.arange(first, first + len(some)), some)
        yield i, stops[i] + np.arange(len(i)) - np.repeat(some.cumsum(), some)
