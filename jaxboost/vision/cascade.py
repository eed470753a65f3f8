"""The attentional cascade of Viola and Jones (2001): boosted stages, each of which may reject a window."""

import functools
import math
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from jaxboost._backend.compiled import require_unforked
from jaxboost._backend.tuning import default_device
from jaxboost._core.pytree import PyTree, static
from jaxboost._core.status import require, require_count
from jaxboost.vision import detect, integral, opencv, scan
from jaxboost.vision.images import grey_image, grey_images, grey_patches, is_one_image

_PATCH_PIXELS_AT_ONCE = 1 << 21
_DTYPES = {
    "stage_thresholds": np.float32,
    "rects": np.int32,
    "tilted": np.bool_,
    "thresholds": np.float32,
    "children": np.int32,
    "votes": np.float32,
}


class Cascade(PyTree):
    """A detector: stages of trees over Haar features. Get one from `train_cascade` or `from_opencv`.

    A window passes a stage if the votes of its trees add up to the stage's threshold, and is a hit
    if it passes them all. `len(cascade)` is the number of stages. A cascade keeps read-only copies of
    its arrays; `replace` gives one with others.

    Attributes:
        stage_thresholds: `[stages]`.
        rects: Each node's feature, `[trees, nodes, 3, 5]`: x, y, width, height and weight.
        tilted: `[trees, nodes]`: whether the rectangles are turned by 45 degrees.
        thresholds: `[trees, nodes]`. A value strictly below goes left, as in OpenCV.
        children: `[trees, nodes, 2]`: the later node to the left and to the right, or 0 for a leaf.
        votes: `[trees, nodes, 2]`: the tree's vote, where the child is a leaf.
        window: `(height, width)` in pixels.
        stage_sizes: How many trees each stage has.
    """

    stage_thresholds: np.ndarray
    rects: np.ndarray
    tilted: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    votes: np.ndarray
    window: tuple[int, int] = static()
    stage_sizes: tuple[int, ...] = static()

    def __post_init__(self) -> None:
        for name in _DTYPES:
            if isinstance(values := getattr(self, name), np.ndarray):
                vars(self)[name] = np.array(values)
                vars(self)[name].flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        """The fields, on the host. Unpickling a JAX array starts a back end, which cannot be forked."""
        arrays = {name: np.asarray(getattr(self, name)) for name in _DTYPES}
        return arrays | {"window": self.window, "stage_sizes": self.stage_sizes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in (*_DTYPES, "window", "stage_sizes")})
        self.__post_init__()

    def __len__(self) -> int:
        return len(self.stage_sizes)

    def __repr__(self) -> str:
        height, width = self.window
        return f"Cascade({len(self)} stages, {sum(self.stage_sizes):,} trees, {height} x {width} window)"

    def detect(
        self,
        images: Any,
        scale_factor: float = 1.1,
        min_neighbors: int = 3,
        *,
        min_size: int | tuple[int, int] | None = None,
        max_size: int | tuple[int, int] | None = None,
        return_scores: bool = False,
    ) -> Any:
        """Find objects of every size, as `cv2.CascadeClassifier.detectMultiScale` does.

        Args:
            images: One image: `[height, width]`, RGB(A) `[height, width, 3 or 4]`, or a Pillow image of
                any mode, which is turned upright by its EXIF tag. Or a batch, as a list or along a first
                axis. An array's values run from 0 to 255, or from 0 to 1 for floats.
            scale_factor: The ratio between successive sizes of window.
            min_neighbors: A box needs more than this many similar hits. At 0, every hit is returned.
            min_size: The smallest box to look for: one number, or `(width, height)`.
            max_size: The largest; there is no limit if either side is 0. If no scale lies between the
                two, the nearest to `min_size` is used.
            return_scores: Also give each box a score. Its whole part is the number of hits merged into
                the box, and its fraction grows with their best margin in the last stage.

        Returns:
            For one image, int32 boxes `[n, 4]` (x, y, width, height), best first, or `(boxes, scores)`.
            For a batch, a list of those.
        """
        if not detect.MIN_SCALE_FACTOR <= scale_factor <= 100:
            raise ValueError(
                f"scale_factor must be from {detect.MIN_SCALE_FACTOR} to 100, not {scale_factor}."
            )
        require_count("min_neighbors", min_neighbors, 0)
        smallest, largest = _size_limit(min_size, "min_size"), _size_limit(max_size, "max_size")
        largest = (math.inf, math.inf) if 0 in largest else largest
        if np.greater(smallest, largest).any():
            raise ValueError(f"min_size {min_size} is larger than max_size {max_size}.")
        if len(self) == 0:
            raise ValueError("This cascade has no stages, so it would accept every window.")
        require_unforked()
        single = is_one_image(images)
        greys = [grey_image(images, "image")] if single else grey_images(images, "images")
        search = detect.Search(self.window, float(scale_factor), smallest, largest)
        found = detect.detect(self, greys, search, min_neighbors)
        results = [(boxes, scores) if return_scores else boxes for boxes, scores in found]
        return results[0] if single else results

    def accepts(self, patches: Any) -> np.ndarray:
        """Whether each of `[patches, height, width]`, the size of the window, is a hit."""
        require_unforked()
        patches = grey_patches(patches, "patches", self.window)
        count = scan.STRIP * (_PATCH_PIXELS_AT_ONCE // math.prod(self.window) // scan.STRIP)
        verdicts = np.zeros(len(patches), bool)
        for first in range(0, len(patches), count):
            some = patches[first : first + count]
            # The padding is flat, and so is never accepted.
            windows = scan.patch_windows(
                np.pad(some, ((0, count - len(some)), (0, 0), (0, 0))), self.has_tilted
            )
            verdicts[first + scan.accepted(scan.run_stages(self.program, windows, 0, len(self)))] = True
        return verdicts

    def truncate(self, stages: int) -> Self:
        """The first `stages` stages: a detector that finds more objects, and more that are not there."""
        require_count("stages", stages, 0, len(self))
        trees = sum(self.stage_sizes[:stages])
        kept = {
            name: getattr(self, name)[: stages if name == "stage_thresholds" else trees] for name in _DTYPES
        }
        return self.replace(**kept, stage_sizes=self.stage_sizes[:stages])

    @classmethod
    def empty(cls, window: tuple[int, int]) -> Self:
        """The cascade of no stages, which accepts every window that is not flat."""
        shapes = _shapes(stages=0, trees=0, nodes=1)
        return cls(
            **{name: np.zeros(shapes[name], _DTYPES[name]) for name in _DTYPES}, window=window, stage_sizes=()
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The stages of several cascades of one window, one after another."""
        require(len({part.window for part in parts}) == 1, "Only cascades of one window size can be joined.")
        nodes = max(part.tilted.shape[1] for part in parts)

        def padded(values: np.ndarray) -> np.ndarray:
            return np.pad(
                values, [(0, nodes - size if axis == 1 else 0) for axis, size in enumerate(values.shape)]
            )

        arrays = {name: np.concatenate([padded(getattr(part, name)) for part in parts]) for name in _DTYPES}
        sizes = tuple(size for part in parts for size in part.stage_sizes)
        return cls(**arrays, window=parts[0].window, stage_sizes=sizes)

    def to_opencv(self, path: str | os.PathLike) -> None:
        """Write an XML file that `cv2.CascadeClassifier` loads. The file is replaced atomically."""
        opencv.write(self._checked(), path)

    @classmethod
    def from_opencv(cls, path: str | os.PathLike) -> Self:
        """Read a Haar cascade in the XML format of `opencv_traincascade`.

        Raises:
            ValueError: The file is damaged, too large, of LBP or HOG features, or in the old format.
        """
        try:
            return cls(**opencv.read(path))._checked()
        except ValueError as error:
            raise ValueError(f"Cannot read {os.fspath(path)} as an OpenCV cascade: {error}") from error

    @functools.cached_property
    def has_tilted(self) -> bool:
        """Whether scanning needs the tilted integral image."""
        return bool(np.any(self.tilted))

    @property
    def program(self) -> scan.Program:
        """This cascade on the default device, laid out for scanning there."""
        programs, device = vars(self).setdefault("_programs", {}), default_device()
        if device not in programs:
            programs[device] = scan.lay_out(self._checked())
        return programs[device]

    def _checked(self) -> Self:
        """A copy in NumPy arrays, or `ValueError`. The scan does not check its own reads."""
        integral.check_window(self.window)
        own = self.replace(
            **{name: np.asarray(getattr(self, name), dtype) for name, dtype in _DTYPES.items()}
        )
        nodes = own.tilted.shape[-1] if own.tilted.ndim else 0
        require_count("The number of splits in a tree", nodes, 1, opencv.MAX_NODES)
        shapes = {name: getattr(own, name).shape for name in _DTYPES}
        consistent = shapes == _shapes(len(own), sum(own.stage_sizes), nodes)
        require(
            consistent and min(own.stage_sizes, default=1) > 0,
            "The cascade's arrays do not match its stage_sizes.",
        )

        def check_trees(holds: np.ndarray, fault: str) -> None:
            if not holds.all():
                tree = np.argwhere(~holds)[0, 0]
                stage = int(np.searchsorted(np.cumsum(own.stage_sizes), tree, side="right"))
                raise ValueError(f"Tree {tree - sum(own.stage_sizes[:stage])} of stage {stage} has {fault}.")

        rects = own.rects.astype(np.int64)
        y, x, _ = integral.corner_terms(rects, own.tilted)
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


def _shapes(stages: int, trees: int, nodes: int) -> dict[str, tuple[int, ...]]:
    splits = trees, nodes
    return dict(
        zip(_DTYPES, [(stages,), (*splits, 3, 5), splits, splits, (*splits, 2), (*splits, 2)], strict=True)
    )


def _size_limit(size: int | tuple[int, int] | None, name: str) -> tuple[float, float]:
    """A limit given as OpenCV's `(width, height)`, as `(height, width)`. Zero stands for none."""
    if size is None:
        return 0, 0
    if np.shape(size) not in ((), (2,)) or not np.greater_equal(size, 0).all():
        raise ValueError(f"{name} must be a number of pixels or (width, height), not {size!r}.")
    width, height = np.broadcast_to(size, 2).tolist()
    return height, width
