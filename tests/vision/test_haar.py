import jax
import jax.numpy as jnp
import naive_vision
import numpy as np
import pytest

from jaxboost import vision
from jaxboost.sources import aligned_empty
from jaxboost.vision import haar


def dense(bank, patches):
    return np.asarray(jax.jit(lambda source: source.columns(jnp.arange(len(bank))))(bank.on(patches))).T


@pytest.mark.parametrize(("side", "count"), [(24, 162_336), (19, 63_960)])
def test_the_classic_counts(side, count):
    assert len(vision.haar_bank((side, side))) == count


def test_values_equal_direct_pixel_sums(rng):
    bank = vision.haar_bank((24, 24), max_features=200)
    patches = rng.integers(0, 256, (5, 24, 24), np.uint8)
    patches[1] = 255 - patches[1] // 128  # Bright and nearly flat: its variance cancels in float32.
    patches[2] = patches[2] // 128 * 255  # The largest variance there is.
    patches[3] = 77
    expected = [[naive_vision.feature_value(patch, rects) for rects in bank.rects] for patch in patches]
    np.testing.assert_allclose(dense(bank, patches), expected, rtol=1e-6)


def test_the_largest_window_does_not_overflow(rng):
    bank = vision.haar_bank((256, 256), max_features=20)
    patches = np.where(rng.random((2, 256, 256)) < [[[0.5]], [[0.999]]], 255, 0).astype(np.uint8)
    expected = [[naive_vision.feature_value(patch, rects) for rects in bank.rects] for patch in patches]
    np.testing.assert_allclose(dense(bank, patches), expected, rtol=1e-6)


def test_features_and_values_agree_with_scikit_image(rng):
    feature = pytest.importorskip("skimage.feature")
    patch = rng.integers(0, 256, (6, 9), np.uint8)
    table = patch.astype(np.int64).cumsum(0).cumsum(1)
    values = feature.haar_like_feature(table, 0, 0, 9, 6)
    theirs = {}
    for value, cells, kind in zip(values, *feature.haar_like_feature_coord(9, 6), strict=True):
        mask = np.zeros((6, 9), np.int32)
        for index, ((top, left), (bottom, right)) in enumerate(cells):
            mask[top : bottom + 1, left : right + 1] = 1 if index % 2 else -1
        sign = -1 if kind == "type-4" else 1  # OpenCV counts the other diagonal as positive.
        theirs[(sign * mask).tobytes()] = sign * value

    bank = vision.haar_bank((6, 9))
    masks = [bank.mask(index).tobytes() for index in range(len(bank))]
    assert sorted(masks) == sorted(theirs)
    norm = patch[1:-1, 1:-1].size * patch[1:-1, 1:-1].std()
    np.testing.assert_allclose(
        dense(bank, patch[None])[0] * norm, [theirs[mask] for mask in masks], rtol=1e-6
    )


def test_cells_and_columns_give_the_same_bits_inside_jit_too(rng):
    bank = vision.haar_bank((6, 9))
    patches = rng.integers(0, 256, (50, 6, 9), np.uint8)
    features = rng.integers(0, len(bank), 50)
    cells = jax.jit(lambda patches: bank.on(patches).cells(features))(patches)
    np.testing.assert_array_equal(cells, dense(bank, patches)[np.arange(50), features])


def test_blocks_of_patches_give_the_same_bits(rng, monkeypatch):
    patches = rng.integers(0, 256, (50, 6, 9), np.uint8)
    whole = vision.haar_bank((6, 9)).on(patches)
    monkeypatch.setattr(haar, "_PIXELS_AT_ONCE", 16 * 6 * 9)
    table, scales = jax.jit(lambda patches: haar._integrate.__wrapped__(patches))(patches)
    np.testing.assert_array_equal(table, whole.table)
    np.testing.assert_array_equal(scales, whole.scales)


def test_a_source_shares_nothing_with_the_caller(rng):
    bank, original = vision.haar_bank((6, 9)), rng.integers(0, 256, (50, 6, 9), np.uint8)
    patches, rects = (aligned_empty(array.shape, array.dtype) for array in (original, bank.rects))
    patches[:], rects[:] = original, bank.rects
    source = bank.replace(rects=rects).on(patches)
    patches[:], rects[:] = 0, 0
    jax.tree.map(np.testing.assert_array_equal, source, bank.on(original))


def test_too_many_patches_are_refused_before_they_are_integrated(monkeypatch):
    monkeypatch.setattr("jaxboost._backend.memory.memory_size", lambda: 10**8)
    with pytest.raises(MemoryError, match="500,000 patches"):
        vision.haar_bank((6, 9)).on(np.zeros((500_000, 6, 9), np.uint8))


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("seed", [0, 7, -1, 2**31 + 5, 2**40 + 3, np.int64(9)])
def test_a_seed_chooses_as_its_key_does(seed, x64):
    with jax.enable_x64(x64):
        banks = [vision.haar_bank((6, 9), max_features=40, key=key) for key in (seed, jax.random.key(seed))]
    assert banks[0].digest == banks[1].digest


def test_thinned_banks_are_subsets_with_identities_of_their_own():
    def features(bank):
        return {rects.tobytes() for rects in bank.rects}

    whole = vision.haar_bank((6, 9))
    strided = vision.haar_bank((6, 9), stride=2)
    first, again, other = (
        vision.haar_bank((6, 9), max_features=40, key=jax.random.key(n)) for n in (1, 1, 2)
    )
    assert features(strided) < features(whole)
    assert not (strided.rects[:, 0, :2] % 2).any()
    assert features(first) < features(whole)
    assert len(features(first)) == 40
    patches = np.zeros((1, 6, 9), np.uint8)
    assert first.on(patches).identity == again.on(patches).identity != other.on(patches).identity


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: vision.haar_bank((2, 24)), "from 3 to 256"),
        (lambda: vision.haar_bank(24), "height, width"),
        (lambda: vision.haar_bank((24, 24), stride=0), "stride"),
        (lambda: vision.haar_bank((24, 24), max_features=0), "max_features"),
        (lambda: vision.haar_bank((200, 200)), "larger stride"),
        (lambda: vision.haar_bank((6, 9)).on(np.zeros((2, 9, 6))), "resize"),
        (lambda: vision.haar_bank((6, 9)).on(np.zeros((6, 9))), "patches, height, width"),
        (lambda: vision.haar_bank((6, 9)).on([np.zeros((6, 9)), np.zeros((7, 9))]), "different shapes"),
        (lambda: jax.jit(vision.haar_bank((6, 9)).on)(np.zeros((2, 6, 9))), "uint8"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
