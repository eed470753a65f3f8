"""Images as people hold them, turned into the 8-bit grey that everything else reads."""

from collections.abc import Iterable
from typing import Any

import numpy as np

MAX_IMAGE_SIDE = 16_384
_CHANNEL_COUNTS = (1, 3, 4)
# ITU-R BT.601 luma in 15-bit fixed point: the same grey levels as `cv2.cvtColor`.
_LUMA = np.array([9798, 19235, 3735], np.int32)


def is_one_image(images: Any) -> bool:
    """Whether this is `[height, width]` or `[height, width, 1, 3 or 4]`, and not a batch of them."""
    if isinstance(images, list | tuple):
        return len(images) > 0 and np.ndim(images[0]) < 2
    shape = np.shape(images)
    return len(shape) < 3 or (len(shape) == 3 and shape[-1] in _CHANNEL_COUNTS)


def grey_image(image: Any, name: str) -> np.ndarray:
    """One grey, RGB or RGBA image as uint8 `[height, width]`. Errors call it `name`."""
    pixels = _grey(np.asarray(image), 2, name)
    if max(pixels.shape) > MAX_IMAGE_SIDE:
        raise ValueError(f"{name} has shape {pixels.shape}; shrink it to {MAX_IMAGE_SIDE} pixels a side.")
    return pixels


def grey_images(images: Iterable[Any], name: str) -> list[np.ndarray]:
    """`grey_image` of each of several images."""
    if hasattr(images, "shape") and is_one_image(images):
        raise ValueError(f"{name} must be a list of images, not one array of shape {images.shape}.")
    return [grey_image(image, f"{name}[{index}]") for index, image in enumerate(images)]


def grey_patches(patches: Any, name: str, window: tuple[int, int] | None = None) -> np.ndarray:
    """Images of one size, which must be `window` if given, as uint8 `[patches, height, width]`."""
    if isinstance(patches, list | tuple) and len(shapes := {np.shape(patch) for patch in patches}) > 1:
        raise ValueError(f"{name} have different shapes, such as {sorted(shapes)[:2]}; resize them to one.")
    pixels = _grey(np.asarray(patches), 3, name)
    if window is not None and pixels.shape[1:] != window:
        raise ValueError(f"{name} are {pixels.shape[1:]} pixels but the window is {window}; resize them.")
    return pixels


def _grey(pixels: np.ndarray, ndim: int, name: str) -> np.ndarray:
    has_channels = pixels.ndim == ndim + 1 and pixels.shape[-1] in _CHANNEL_COUNTS
    if pixels.dtype.kind not in "buif":
        raise ValueError(f"{name} must be an array of pixels, not {pixels.dtype}; decode files first.")
    if pixels.ndim != ndim and not has_channels:
        axes = "height, width" if ndim == 2 else "patches, height, width"
        raise ValueError(f"{name} must have shape [{axes}] or [{axes}, 3], not {pixels.shape}.")
    if not has_channels:
        return _eight_bit(pixels, name)
    if pixels.shape[-1] == 1:
        return _eight_bit(pixels[..., 0], name)
    return ((_eight_bit(pixels[..., :3], name) @ _LUMA + (1 << 14)) >> 15).astype(np.uint8)


def _eight_bit(pixels: np.ndarray, name: str) -> np.ndarray:
    if pixels.dtype == np.uint8 or pixels.size == 0:
        return pixels.astype(np.uint8, copy=False)
    low, high = float(pixels.min()), float(pixels.max())
    # On a scale of 0 to 255 an image that stays below 2 would be blank, so it must mean 0 to 1.
    scale = 255 if pixels.dtype.kind in "bf" and high < 2 else 1
    overshoot = 64 if pixels.dtype.kind == "f" else 0  # Cubic resampling rings past black and white.
    if not -overshoot <= low * scale <= high * scale <= 255 + overshoot:
        raise ValueError(
            f"{name} must hold finite values from 0 to 255, or floats from 0 to 1, "
            f"not from {low:g} to {high:g}; rescale it."
        )
    return np.rint(pixels.astype(np.float32) * scale).clip(0, 255).astype(np.uint8)
