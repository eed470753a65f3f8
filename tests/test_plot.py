"""Each plot draws the model's own numbers, and the user's own text."""

import io

import numpy as np
import pytest
from saved import specimens
from saved.specimens import X, sample

import jaxboost as jb
from jaxboost import plot, vision

Figure = pytest.importorskip("matplotlib.figure").Figure
pd = pytest.importorskip("pandas")

Y = 2 * specimens.two - 1
NAMES = [r"$\notacommand{$", "_cost in $ or US$"]


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), format="png")  # text is parsed only when it is drawn


@pytest.fixture(scope="module")
def named():
    """A frame with awkward text, and stumps fitted on it."""
    frame = pd.DataFrame(
        {NAMES[0]: 1.7e9 + np.round(10 * X[:, 0]), NAMES[1]: np.resize([*NAMES, "c"], len(X))}
    )
    frame.iloc[::7, 0] = np.nan
    y = (X[:, 0] + X[:, 2] / 2 + (frame[NAMES[1]] == NAMES[0]) > 0.3).to_numpy()
    return frame, jb.fit(frame, y, 20)


def curves(ax):
    return {line.get_label(): line.get_xydata().T for line in ax.lines}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_learning_curves(ax):
    model = sample("real")
    assert plot.learning_curves(model, X[:20], -Y[:20], ax=ax) is ax
    assert legend(ax) == ["training", "test", "bound on training"]
    expected = model.history.train_error, model.staged_error(X[:20], -Y[:20]), model.history.bound
    for (rounds, drawn), values in zip(curves(ax).values(), expected, strict=True):
        assert rounds.tolist() == [1, 2, 3, 4]
        np.testing.assert_array_equal(drawn, values)


def test_learning_curves_show_validation_and_no_bound_for_regression(ax):
    assert "validation" in legend(plot.learning_curves(sample("frame"), ax=Figure().subplots()))
    assert legend(plot.learning_curves(sample("r2_linear"), ax=ax)) == ["training, of the weighted mean"]


def test_margins(ax):
    model = sample("real")
    plot.margins(model, X, Y, rounds=[2, 4], ax=ax)
    for t in (2, 4):
        values, shares = curves(ax)[f"{t} rounds"]
        np.testing.assert_allclose(values[1:-1], np.sort(model.truncate(t).margins(X, Y)), atol=1e-6)
        assert shares[values <= 0][-1] == pytest.approx(model.history.train_error[t - 1])


def test_weights_name_the_heaviest_rows_and_leave_out_absent_ones(ax):
    model, weights = sample("real"), np.arange(len(X)) >= 4
    plot.weights(model, X, Y, weights, top=1, ax=ax)
    table = np.stack([model.weights_at(X, Y, t, weights) for t in range(5)]) * weights.sum()
    heaviest = table.mean(0).argmax()
    np.testing.assert_allclose(curves(ax)[f"row {heaviest}"][1], table[:, heaviest], 1e-6)
    np.testing.assert_allclose(curves(ax)["median"][1], np.median(table[:, 4:], axis=1), 1e-6)


def test_a_step_function_is_the_features_shapley_value_in_its_own_units(named, ax):
    frame, model = named
    plot.step_function(model, NAMES[0], ax=ax)
    (edges, heights), x = curves(ax)["class True"], frame[NAMES[0]].to_numpy()
    assert len(edges) > 3
    drawn = np.where(np.isnan(x), curves(ax)["if missing"][1][0], heights[np.searchsorted(edges[1:-1], x)])
    np.testing.assert_allclose(drawn, model.contributions(frame)[:, 0], atol=1e-5)
    assert (ax.get_xlabel(), ax.xaxis.label.get_parse_math()) == (NAMES[0], False)


def test_categories_are_bars_of_their_shapley_values(named, ax):
    frame, model = named
    plot.step_function(model, 1, ax=ax)
    bars = {
        label.get_text(): bar.get_height()
        for label, bar in zip(ax.get_xticklabels(), ax.patches, strict=True)
    }
    assert NAMES[0] in bars
    drawn = [bars.get(level, bars["(others)"]) for level in frame[NAMES[1]]]
    np.testing.assert_allclose(drawn, model.contributions(frame)[:, 1], atol=1e-5)


def test_step_functions_of_several_outputs_and_of_an_unused_feature(ax):
    model = sample("multilabel")
    assert legend(plot.step_function(model, 0, ax=ax)) == ["label 0", "label 1", "label 2", "if missing"]
    unused = plot.step_function(model.replace(schema=type(model.schema)(4)), 3, ax=Figure().subplots())
    assert not any(line.get_ydata()[0] for line in unused.lines)


def test_importances(named, ax):
    model = named[1]
    plot.importances(model, ax=ax)
    bars = {
        label.get_text(): bar.get_width() for label, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)
    }
    assert bars == dict(zip(NAMES, model.feature_importances().tolist(), strict=True))
    assert list(bars.values()) == sorted(bars.values())


def test_haar_features(ax):
    model, bank = sample("haar"), vision.haar_bank((6, 6))
    plot.haar_features(model, bank, top=2, ax=ax)
    assert len(ax.images) == 2
    best = np.argmax(np.asarray(model.feature_importances()))
    np.testing.assert_array_equal(np.sign(ax.images[0].get_array() - 128), np.sign(bank.mask(best)))
    with pytest.raises(ValueError, match="Haar bank"):
        plot.haar_features(model, vision.haar_bank((6, 6), stride=2), ax=ax)


@pytest.mark.parametrize("image", [np.zeros((20, 30)), np.full((20, 30, 3), 200, np.uint8)])
def test_boxes_enclose_their_pixels(image, ax):
    plot.boxes(image, [[2, 3, 10, 5]], [4.25], ax=ax)
    assert ax.patches[0].get_bbox().extents.tolist() == [1.5, 2.5, 11.5, 7.5]
    assert ax.texts[0].get_text() == "4.25"
    assert not plot.boxes(image, [], ax=Figure().subplots()).patches


def test_pillow_images_are_drawn_upright_in_their_own_colours(ax):
    pil = pytest.importorskip("PIL.Image")
    pixels = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8)
    image = pil.fromarray(np.rot90(pixels)).convert("CMYK")
    image.getexif()[0x0112] = 6
    plot.boxes(image, [], ax=ax)
    np.testing.assert_array_equal(ax.images[0].get_array(), pixels)
    found, expected = (
        plot.haar_features(sample("haar"), vision.haar_bank((6, 6)), patch, top=1, ax=Figure().subplots())
        for patch in (image, pixels)
    )
    np.testing.assert_array_equal(found.images[0].get_array(), expected.images[0].get_array())


def test_without_axes_a_figure_is_made():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    ax = plot.learning_curves(sample("real"))
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


def test_refusals_name_the_cause(ax):
    for call, cause in [
        (lambda: plot.learning_curves(sample("batch"), ax=ax), "batch"),
        (lambda: plot.learning_curves(sample("classifier"), ax=ax), "model_"),
        (lambda: plot.learning_curves(sample("real"), X, ax=ax), "y_test"),
        (lambda: plot.margins(sample("r2_linear"), X, Y, ax=ax), "classifier"),
        (lambda: plot.step_function(sample("frame"), 0, ax=ax), "stumps"),
        (lambda: plot.step_function(sample("real"), "age", ax=ax), "'age'"),
        (lambda: plot.importances(sample("logit_mlp"), ax=ax), "MLP"),
        (lambda: plot.boxes(np.zeros((9, 9)), [1, 2, 3], ax=ax), r"\[n, 4\]"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
