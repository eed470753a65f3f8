import numpy as np
import pytest
from naive_vision import random_cascade
from numpy.lib.stride_tricks import sliding_window_view

from jaxboost.vision import mining


def every_window(cv2, image, window):
    for view in [np.rot90(side, turns) for side in (image, image.T) for turns in range(4)]:
        size = np.array(view.shape, float)
        while (size >= window).all():
            level = cv2.resize(view, np.rint(size[::-1]).astype(int), interpolation=cv2.INTER_LINEAR_EXACT)
            yield sliding_window_view(level, window).reshape(-1, *window)
            size /= 1.1


def as_bytes(patches):
    return sorted(patch.tobytes() for patch in patches)


def test_exhaustive_mining_finds_each_false_alarm_at_every_scale_and_orientation_once(cv2, rng):
    images = [rng.integers(0, 256, shape, np.uint8) for shape in [(41, 57), (10, 10), (35, 28)]]
    cascade = random_cascade(rng)
    windows = np.concatenate([level for image in images for level in every_window(cv2, image, (24, 24))])
    expected = windows[cascade.accepts(windows)]
    mined = mining.Backgrounds(images, (24, 24)).mine(cascade, 10**9, rng)
    assert len(expected) > 1000
    assert as_bytes(mined.patches) == as_bytes(expected)
    assert mined.false_alarm_rate == len(expected) / len(windows)


@pytest.mark.parametrize("pixels_at_once", [20_000, 10**7])
def test_a_sample_is_the_size_asked_for_without_repeats(rng, monkeypatch, pixels_at_once):
    monkeypatch.setattr(mining, "_PIXELS_AT_ONCE", pixels_at_once)
    cascade = random_cascade(rng)
    backgrounds = mining.Backgrounds([rng.integers(0, 256, (70, 60), np.uint8)], (24, 24))
    first, again, other = (
        backgrounds.mine(cascade, 3000, np.random.default_rng(n)).patches for n in (1, 1, 2)
    )
    assert len(set(as_bytes(first))) == 3000
    assert cascade.accepts(first).all()
    assert as_bytes(first) == as_bytes(again) != as_bytes(other)


def test_tiles_of_a_large_image_are_its_own_pixels_and_cover_it(rng):
    image = np.arange(1100 * 700).reshape(1100, 700)
    tiles = mining._tiles(mining._orientations(np.array([image.shape])), (24, 24))
    assert max(tiles.height.max(), tiles.width.max()) <= 512
    seen = np.zeros(image.size, int)
    for origin, y_stride, x_stride, height, width, *_ in zip(
        *tiles.take(tiles.height == tiles.source_height), strict=True
    ):
        seen[origin + np.arange(height)[:, None] * y_stride + np.arange(width) * x_stride] += 1
    assert (seen.reshape(image.shape)[2:-2] == 8).all()
