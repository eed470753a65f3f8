"""Haar features (Viola and Jones, 2001) as a source of columns for `jaxboost.fit`."""

import functools
import hashlib
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend import jit, require_memory, require_unforked
from jaxboost._backend.arrays import fold_tiles
from jaxboost._core import PyTree, is_traced, require_count, static
from jaxboost.sources import Source
from jaxboost.vision.images import grey_patches
from jaxboost.vision.integral import check_window, corner_terms, patch_pixels, upright_integral, window_scales

MAX_FEATURES = 10_000_000

_PIXELS_AT_ONCE = 1 << 21

# Each type is a grid of equal cells. It counts the whole grid -1 times and some cells +2 times,
# which is those cells minus the others. Rectangles are (x, y, width, height, weight), in cells.
_UNUSED = (0, 0, 0, 0, 0)
_TYPES = np.array(
    [
        [(0, 0, 2, 1, -1), (1, 0, 1, 1, 2), _UNUSED],  # right minus left
        [(0, 0, 1, 2, -1), (0, 1, 1, 1, 2), _UNUSED],  # bottom minus top
        [(0, 0, 3, 1, -1), (1, 0, 1, 1, 2), _UNUSED],  # middle column minus its sides
        [(0, 0, 1, 3, -1), (0, 1, 1, 1, 2), _UNUSED],  # middle row minus its sides
        [(0, 0, 2, 2, -1), (0, 0, 1, 1, 2), (1, 1, 1, 1, 2)],  # one diagonal minus the other
    ],
    np.int32,
)


class HaarBank(PyTree, pickled_as="HaarBank"):
    """A numbered set of Haar features of one window. Make one with `haar_bank`.

    A feature's value is the weighted sum of its rectangles' pixel sums, divided by the area times
    the standard deviation of the window less a one-pixel border; it is 0 if that is flat.

    Attributes:
        rects: `[features, 3, 5]`: x, y, width, height and weight. Unused rectangles have weight 0.
        window: `(height, width)`.
        digest: A hash of `rects`, which tells banks of the same length apart.

    Example:
        >>> from jaxboost import vision
        >>> bank = vision.haar_bank((3, 4))
        >>> bank.mask(1).tolist()  # right minus left
        [[-1, -1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0]]
        >>> bank.on(np.zeros((5, 3, 4), np.uint8)).shape == (5, len(bank))
        True
    """

    rects: np.ndarray
    window: tuple[int, int] = static()
    digest: str = static()

    def __len__(self) -> int:
        return len(self.rects)

    def __repr__(self) -> str:
        return f"HaarBank({len(self):,} features of a {self.window[0]} x {self.window[1]} window)"

    def on(self, patches: Any) -> "HaarSource":
        """The `[patches, features]` table of values, computed only as it is read.

        `patches` is `[patches, height, width]`, colour with a last axis of 3, or a list of arrays or
        Pillow images. Floats are rounded to 8 bits. Under a trace, only grey uint8 is accepted.
        """
        device = None
        if not is_traced(patches):
            if isinstance(patches, jax.Array) and patches.committed and len(patches.devices()) == 1:
                device = patches.device
            patches = grey_patches(patches, "patches", self.window)
            require_memory(
                source_bytes(self, len(patches)),
                f"Integrating {len(patches):,} patches",
                "Use fewer or smaller patches.",
            )
        elif patches.dtype != np.uint8 or patches.shape[1:] != self.window:
            raise ValueError(f"Traced patches must be uint8 of size {self.window}, not {patches}.")
        # Both are copies, because a CPU uses an aligned NumPy array in place.
        bank, patches = jax.device_put((self.replace(rects=self.rects.copy()), patches), device)
        return HaarSource(bank, *_integrate(patches))

    def mask(self, feature: int) -> np.ndarray:
        """The weight that a feature gives each pixel, `[height, width]`, for drawing it."""
        mask = np.zeros(self.window, np.int32)
        for x, y, width, height, weight in np.asarray(self.rects[int(feature)]):
            mask[y : y + height, x : x + width] += weight
        return mask


class HaarSource(Source, pickled_as="HaarSource"):
    """The features of a bank on some patches.

    Attributes:
        table: The patches' integral images, `[height + 1, width + 1, patches]`.
        scales: Each patch's normalising factor, `[patches]`.
    """

    bank: HaarBank
    table: Array
    scales: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.scales), len(self.bank)

    @property
    def identity(self) -> str:
        height, width = self.bank.window
        return f"Haar bank {self.bank.digest} of a {height} x {width} window"

    # Both readers add in integers and round in a single product, so they give the same bits.
    def columns(self, features: Array) -> Array:
        terms = self._terms(features)
        sums = functools.reduce(jnp.add, (weight[:, None] * self.table[y, x] for y, x, weight in terms))
        return sums.astype(jnp.float32) * self.scales[None, :]

    def cells(self, features: Array) -> Array:
        rows, terms = jnp.arange(len(self.scales)), self._terms(features)
        sums = functools.reduce(jnp.add, (weight * self.table[y, x, rows] for y, x, weight in terms))
        return sums.astype(jnp.float32) * self.scales

    def _terms(self, features: Array) -> list[tuple[Array, ...]]:
        # Term by term, the reads fuse into one pass with no [features, terms, patches] array.
        y, x, weight = corner_terms(jnp.asarray(self.bank.rects)[features])
        return list(zip(y.T, x.T, weight.T, strict=True))


def source_bytes(bank: HaarBank, patches: int) -> int:
    """The memory that `bank.on` takes on the device: each pixel, its entry in the table, and the bank."""
    return 5 * patches * math.prod(side + 1 for side in bank.window) + bank.rects.nbytes


@jit
def _integrate(patches: Array) -> tuple[Array, Array]:
    """A source's table and scales, a block at a time: the work takes seven times the result's memory."""
    count, height, width = patches.shape
    size = min(count, _PIXELS_AT_ONCE // (height * width))

    def fill(start: Array, filled: tuple[Array, Array]) -> tuple[Array, Array]:
        pixels = patch_pixels(lax.dynamic_slice_in_dim(patches, start, size))
        table = upright_integral(pixels)
        scales = window_scales(pixels, table, (height, width), min_deviation=0)[0, 0]
        tables = lax.dynamic_update_slice_in_dim(filled[0], table, start, axis=2)
        return tables, lax.dynamic_update_slice_in_dim(filled[1], scales, start, axis=0)

    empty = jnp.zeros((height + 1, width + 1, count), jnp.int32), jnp.zeros(count, jnp.float32)
    return fold_tiles(count, size, fill, empty) if count else empty


def haar_bank(
    shape: tuple[int, int],
    *,
    stride: int = 1,
    max_features: int | None = None,
    key: Array | int | None = None,
) -> HaarBank:
    """The five classic Haar feature types at every position and size in a window.

    They are those of `opencv_traincascade -mode BASIC`: 162,336 at 24 x 24 and 63,960 at 19 x 19.
    The count grows with the square of the window's area, so thin it out for larger windows.

    Args:
        shape: The window's `(height, width)`.
        stride: Positions, and the sizes of a feature's cells, go up in steps of this many pixels.
        max_features: If there are more than this, keep a uniform random subset.
        key: A JAX key or an integer seed, by default 0, that chooses the subset.

    Example:
        >>> from jaxboost import vision
        >>> vision.haar_bank((24, 24))
        HaarBank(162,336 features of a 24 x 24 window)
        >>> len(vision.haar_bank((24, 24), max_features=600))
        600
    """
    check_window(shape)
    require_count("stride", stride, 1)
    if max_features is not None:
        require_count("max_features", max_features, 1)
    height, width = int(shape[0]), int(shape[1])
    grids = _TYPES[:, 0, 2:4].tolist()
    spans = [(_spans(width, across, stride), _spans(height, down, stride)) for across, down in grids]
    starts = np.cumsum([0] + [len(xs) * len(ys) for xs, ys in spans])
    total = int(starts[-1])
    count = min(total, max_features or total)
    if count > MAX_FEATURES:
        raise ValueError(
            f"A {height} x {width} bank would have {count:,} features and the limit is {MAX_FEATURES:,}; "
            "pass a larger stride or a smaller max_features."
        )
    chosen = np.arange(count) if count == total else np.sort(host_rng(key).choice(total, count, False))

    rects, ends = np.empty((count, 3, 5), "<i4"), np.searchsorted(chosen, starts)
    for kind, (cells, (xs, ys)) in enumerate(zip(_TYPES, spans, strict=True)):
        own = slice(ends[kind], ends[kind + 1])
        which_y, which_x = np.divmod(chosen[own] - starts[kind], len(xs))
        (x, cell_width), (y, cell_height) = xs[which_x].T, ys[which_y].T
        size = np.stack([cell_width, cell_height, cell_width, cell_height, np.ones_like(x)], axis=-1)
        np.multiply(cells, size[:, None], out=rects[own])
        rects[own, : np.count_nonzero(cells[:, 4]), :2] += np.stack([x, y], axis=-1)[:, None]
    rects.flags.writeable = False  # or the digest could go stale
    return HaarBank(rects=rects, window=(height, width), digest=hashlib.sha256(rects.data).hexdigest()[:12])


def _spans(length: int, cells: int, stride: int) -> np.ndarray:
    """Every (start, cell size) with which a row of `cells` equal cells fits in `length` pixels."""
    start, size = np.mgrid[0:length:stride, 1 : length + 1 : stride].astype(np.int32)
    return np.stack([start, size], axis=-1)[start + cells * size <= length]


def as_key(key: Array | int | None) -> Array:
    """A JAX key from a key, a seed or nothing."""
    require_unforked()
    return jax.random.key(key or 0) if key is None or isinstance(key, int | np.integer) else key


def host_rng(key: Array | int | None) -> np.random.Generator:
    """A NumPy generator, for choices made on the host, from a JAX key, a seed or nothing."""
    if key is not None and not isinstance(key, int | np.integer):
        return np.random.default_rng(np.asarray(jax.random.key_data(key)))
    # These are the words of `jax.random.key(seed)`, which would start a back end and so rule out a fork.
    high, low = divmod(int(key or 0) % 2**64, 2**32)
    return np.random.default_rng([high if jax.config.jax_enable_x64 else 0, low])  # type: ignore[attr-defined]
