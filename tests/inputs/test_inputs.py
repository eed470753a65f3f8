"""X as people hold it gives the same model as a clean array, or else a clear error.

Every table has the same shape, so that the fits share compiled code.
"""

import dataclasses
import datetime
import decimal
import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved import specimens
from saved.specimens import sample
from scipy import sparse

import jaxboost as jb
from jaxboost._inputs import columns, tables
from jaxboost._inputs.schema import infer
from jaxboost.sklearn import AdaBoostClassifier
from jaxboost.sources import Sparse


class NoPolars:
    """Stands in for polars where it is not installed, and skips any test that uses it."""

    def __getattr__(self, name):
        if name.startswith("_"):  # pytest looks for fixtures and names
            raise AttributeError(name)
        pytest.skip("polars is not installed")


try:
    import polars as pl
except ImportError:
    pl = NoPolars()

ROWS, ROUNDS, NAMES = 96, 12, ["a", "b", "c"]
RNG = np.random.default_rng(0)
CLEAN = RNG.integers(0, 12, (ROWS, 3)).astype(np.float32)
Y = (CLEAN.sum(1) + RNG.normal(0, 2, ROWS) > 16).astype(int)
GAPS = RNG.random(CLEAN.shape) < 0.15
GAPPY = np.where(GAPS, np.nan, CLEAN)
CODES = CLEAN[:, 0].astype(int) % 6
COLOURS = np.array(["blue", "cyan", "green", "pink", "red", "white"], object)
IS_WARM = np.isin(CODES, [0, 3, 4]).astype(int)
STEPS = RNG.permutation(ROWS)
IS_LATE = (STEPS >= 41).astype(int)


@pytest.fixture(params=["fit", "estimator"])
def train(request):
    """Fit through one of the two interfaces."""
    if request.param == "fit":
        return lambda X, y, categorical=None: jb.fit(
            jb.prepare(X, categorical=categorical) if categorical else X, y, ROUNDS
        )
    return lambda X, y, categorical=None: AdaBoostClassifier(
        n_estimators=ROUNDS, categorical_features=categorical
    ).fit(X, y)


def read_only(X):
    X = X.copy()
    X.setflags(write=False)
    return X


def frame_with(column, library=pd):
    """A frame whose only useful column is the first."""
    return library.DataFrame({"a": column, "b": np.zeros(ROWS), "c": np.ones(ROWS)})


def array_with(column):
    return np.column_stack([column, np.zeros((ROWS, 2), column.dtype)])


def with_none(values):
    return np.where(GAPS, None, values.astype(object))


FORMS = {
    "list": CLEAN.tolist,
    "tuples": lambda: tuple(map(tuple, CLEAN.astype(int).tolist())),
    "float64": lambda: CLEAN.astype(np.float64),
    "float16": lambda: CLEAN.astype(np.float16),
    "longdouble": lambda: CLEAN.astype(np.longdouble),
    "bfloat16": lambda: CLEAN.astype(jnp.bfloat16),
    "uint8": lambda: CLEAN.astype(np.uint8),
    "uint64": lambda: CLEAN.astype(np.uint64),
    "big-endian": lambda: CLEAN.astype(">f8"),
    "object": lambda: CLEAN.astype(object),
    "numerals": lambda: CLEAN.astype(str),
    "fortran": lambda: np.asfortranarray(CLEAN),
    "strided": lambda: np.repeat(CLEAN[::-1], 2, axis=1)[::-1, ::2],
    "read-only": lambda: read_only(CLEAN),
    "jax": lambda: jnp.asarray(CLEAN),
    "csr": lambda: sparse.csr_matrix(CLEAN),
    "coo": lambda: sparse.coo_array(CLEAN.astype(int)),
    "pandas": lambda: pd.DataFrame(CLEAN, columns=NAMES, index=STEPS),
    "pandas unnamed": lambda: pd.DataFrame(CLEAN),
    "pandas mixed": lambda: pd.DataFrame(CLEAN, columns=NAMES).astype({"a": "uint8", "b": "int64"}),
    "pandas sparse": lambda: pd.DataFrame(CLEAN, columns=NAMES).astype(pd.SparseDtype(float, 0)),
    "pandas decimal": lambda: pd.DataFrame(CLEAN.astype(float), columns=NAMES).map(decimal.Decimal),
    "polars": lambda: pl.DataFrame(CLEAN, schema=NAMES),
    "polars mixed": lambda: pl.DataFrame(CLEAN, schema=NAMES).cast({"a": pl.UInt64, "b": pl.Int64}),
    "polars Int128": lambda: pl.DataFrame(CLEAN, schema=NAMES).cast(pl.Int128),
    "polars decimal": lambda: pl.DataFrame(CLEAN, schema=NAMES).cast({"a": pl.Decimal(6, 2)}),
}

GAPPY_FORMS = {
    "None in a list": lambda: with_none(CLEAN).tolist(),
    "NA in objects": lambda: np.where(GAPS, np.array(pd.NA), CLEAN.astype(object)),
    "masked": lambda: np.ma.array(CLEAN, mask=GAPS),
    "masked integers": lambda: np.ma.array(CLEAN.astype(int), mask=GAPS),
    "csc": lambda: sparse.csc_array(GAPPY),
    "pandas nullable": lambda: pd.DataFrame(GAPPY, columns=NAMES).astype(
        {"a": "Int64", "b": "Float32", "c": "UInt8"}
    ),
    "polars null": lambda: pl.DataFrame(GAPPY, schema=NAMES).fill_nan(None).cast({"a": pl.Int32}),
    "polars NaN": lambda: pl.DataFrame(GAPPY, schema=NAMES).cast({"a": pl.Float64}),
}


def assert_same_fit(train, X, clean, y=Y, categorical=None):
    expected = train(clean, y, categorical).decision_function(clean)
    assert len(np.unique(expected)) > 1
    assert_array_equal(train(X, y).decision_function(X), expected)


@pytest.mark.parametrize("form", FORMS)
def test_any_container_gives_the_clean_model(train, form):
    assert_same_fit(train, FORMS[form](), CLEAN)


@pytest.mark.parametrize("form", GAPPY_FORMS)
def test_any_mark_of_a_missing_value_is_nan(train, form):
    assert_same_fit(train, GAPPY_FORMS[form](), GAPPY)


def test_arrow(train):
    pa = pytest.importorskip("pyarrow")
    frame = pd.DataFrame(GAPPY, columns=NAMES).astype({"a": "Int64"})
    table = pa.Table.from_pandas(frame)
    assert_same_fit(train, table, GAPPY)
    assert_same_fit(train, frame.convert_dtypes(dtype_backend="pyarrow"), GAPPY)
    with pytest.raises(ValueError, match="same order"):
        train(table, Y).predict(table.select([1, 0, 2]))


def test_memory_map(train, tmp_path):
    np.save(tmp_path / "X.npy", CLEAN)
    assert_same_fit(train, np.load(tmp_path / "X.npy", mmap_mode="r"), CLEAN)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, lambda X: pl.DataFrame(X), sparse.csr_array])
def test_booleans(train, wrap):
    assert_same_fit(train, wrap(CLEAN > 5), (CLEAN > 5).astype(np.float32))


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [lambda X: pd.DataFrame(X).astype("boolean"), lambda X: pl.DataFrame(X).fill_nan(None).cast(pl.Boolean)],
)
def test_nullable_booleans(train, wrap):
    clean = np.where(GAPS, np.nan, CLEAN > 5)
    assert_same_fit(train, wrap(clean), clean)


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize(
    "wrap", [list, pd.Series, lambda y: pl.Series(y), pd.DataFrame, lambda y: y[:, None]]
)
def test_any_container_of_labels(train, wrap):
    assert_array_equal(
        train(CLEAN, wrap(Y)).decision_function(CLEAN), train(CLEAN, Y).decision_function(CLEAN)
    )


def test_input_is_left_as_it_was(train):
    X = array_with(1.7e9 + STEPS)
    train(X, IS_LATE).predict(X)
    assert_array_equal(X, array_with(1.7e9 + STEPS))


def test_large_sparse_input_stays_sparse(monkeypatch):
    monkeypatch.setattr(tables, "_MAX_DENSIFIED_CELLS", 0)
    dense = np.column_stack([np.where(STEPS < 9, 0, 1.7e9 + STEPS), GAPPY[:, 1], CODES])
    whole = sparse.coo_array(dense)
    halves = sparse.coo_array((np.tile(whole.data / 2, 2), tuple(np.tile(whole.coords, 2))), whole.shape)
    found, expected = infer(halves, [2]), infer(dense, [2])
    assert isinstance(found.source, Sparse)
    assert found.schema == expected.schema
    assert_array_equal(found.source.dense(), expected.source.dense())
    assert halves.nnz == 2 * whole.nnz


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_only_sparse_columns_that_lose_precision_are_read_one_by_one(dtype, monkeypatch):
    X = sparse.lil_array(sparse.eye_array(1000, dtype=dtype) * 10**9)
    X[8, 7] = 10**9 + 1
    read, read_column = set(), columns.read_column
    monkeypatch.setattr(columns, "read_column", lambda X, j, names: read.add(j) or read_column(X, j, names))
    assert {j for j, _ in infer(X).schema.conversions} == read == {7}


@pytest.mark.slow
def test_large_sparse_input_gives_the_dense_model(train):
    X = sparse.random_array((3000, 100), density=0.05, format="csr", rng=0)
    y = X[:, :10].sum(1) > 0.2
    assert_allclose(
        train(X, y).decision_function(X), train(X.toarray(), y).decision_function(X.toarray()), atol=1e-5
    )


# Categories

TEXT = np.where(GAPS[:, 0], None, COLOURS[CODES])
CODED = array_with(np.where(GAPS[:, 0], np.nan, CODES))
CATEGORY_FORMS = {
    "object": lambda: frame_with(pd.Series(TEXT, dtype=object)),
    "string": lambda: frame_with(pd.Series(TEXT, dtype="string")),
    "bytes": lambda: frame_with(pd.Series(TEXT).str.encode("ascii")),
    "category": lambda: frame_with(pd.Categorical(TEXT, categories=["unused", *COLOURS[::-1]])),
    "category of numbers": lambda: frame_with(pd.Categorical(CODED[:, 0] * 1e6 - 7)),
    "intervals": lambda: frame_with(pd.cut(CODED[:, 0] + 0.5, range(7))),
    "polars string": lambda: frame_with(pl.Series(TEXT.tolist()), pl),
    "polars categorical": lambda: frame_with(pl.Series(TEXT.tolist(), dtype=pl.Categorical), pl),
    "polars enum": lambda: frame_with(pl.Series(TEXT.tolist(), dtype=pl.Enum(list(COLOURS[::-1]))), pl),
}


@pytest.mark.parametrize("form", CATEGORY_FORMS)
def test_text_and_category_columns_are_categorical(train, form):
    assert_same_fit(train, CATEGORY_FORMS[form](), CODED, IS_WARM, categorical=[0])


@pytest.mark.parametrize("chosen", [[0], [-3], ["a"], "a", [True, False, False]])
def test_ways_to_declare_a_category(chosen):
    assert infer(frame_with(CODES), chosen).schema.categorical == (0,)


@pytest.mark.parametrize(
    ("wrap", "values", "unseen"),
    [
        (frame_with, COLOURS[CODES], ["mauve", "", "reds"]),
        (array_with, CODES * 1.0, [6, 31, 500, -1, 0.5]),
        (array_with, np.where(CODES == 2, 1.0, CODES), [2]),
        (array_with, CODES * 1e6, [1, 7e6]),
    ],
)
@pytest.mark.parametrize("missing_label", [0, 1])
def test_an_unseen_category_counts_as_missing(train, wrap, values, unseen, missing_label):
    y = np.where(GAPS[:, 0], missing_label, IS_WARM)
    model = train(wrap(np.where(GAPS[:, 0], np.nan, values)), y, [0])
    assert_array_equal(model.predict(wrap(np.resize(np.array(unseen, values.dtype), ROWS))), missing_label)


@pytest.mark.parametrize(
    "form",
    [
        lambda: frame_with(pd.Categorical(COLOURS[CODES], categories=COLOURS[::-1])),
        lambda: frame_with(COLOURS[CODES].tolist(), pl),
    ],
)
def test_categories_are_matched_by_value_and_not_by_code(train, form):
    model, frame = train(frame_with(pd.Categorical(COLOURS[CODES])), IS_WARM), form()
    assert_array_equal(model.predict(frame), IS_WARM)
    assert_array_equal(model.predict(frame[5:6]), IS_WARM[5:6])


def test_one_numeric_row_of_a_mixed_column(train):
    frame = frame_with(np.array([0, 1, 2, 3, "4+", "none"], object)[CODES])
    assert_array_equal(train(frame, IS_WARM).predict(frame[CODES == 3]), 1)


def test_codes_in_place_of_text_are_refused(train):
    with pytest.raises(ValueError, match="'a' of X held text in training, but holds numbers"):
        train(frame_with(COLOURS[CODES]), IS_WARM).predict(frame_with(CODES))


def one_column(values):
    return pd.DataFrame({"a": values})


def read_as(trained, given):
    """The values that a model of one column takes `given` for, as positions among the sorted levels."""
    return infer(one_column(trained)).schema.read(one_column(given)).values[:, 0]


@pytest.mark.parametrize(
    ("trained", "given", "codes"),
    [
        (["free", "pro plus"], ["FREE", " free\t", "Pro\N{NO-BREAK SPACE} Plus", "team"], [0, 0, 1, np.nan]),
        ([" Free", " Pro"], ["pro", "Free"], [1, 0]),
        (["caf\xe9", "tea"], ["cafe\u0301", "\uff54ea"], [0, 1]),
        (["1", "2", "4+"], [2.0, np.nan, 1.0], [1, np.nan, 0]),
        (["1", "2", "4+"], ["2.0", "4+", "3"], [1, 2, np.nan]),
        (["1.0", "2.50", "4+"], [2.5, 1], [1, 0]),
        (["01", "02", "none"], [2], [1]),
        (["1", "01", "1.1", "1.10"], ["01", "1", "1.1", "1.10", "1.0"], [0, 1, 2, 3, 1]),
        (pd.Categorical([1, 2]), ["2", "1.0"], [1, 0]),
        (pd.Categorical([1.0, 2.0]), ["2", " 1"], [1, 0]),
        (["FALSE", "TRUE", "unknown"], [True, False], [1, 0]),
        (["false", "true", "unknown"], [True, None], [1, np.nan]),
        (["False", "True", "unknown"], [1.0, 0.0], [1, 0]),
        (pd.Categorical([False, True]), ["true", "FALSE"], [1, 0]),
        (pd.Categorical(["A", "a", "b"]), ["a", "A ", "B"], [1, 0, 2]),
    ],
)
def test_a_category_is_found_in_another_spelling(trained, given, codes):
    assert_array_equal(read_as(trained, given), codes)


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (["pro", "Pro"], [], "holds both 'pro' and 'Pro'"),
        ([True, "1", "unknown"], [], "holds both 'True' and '1'"),
        (pd.Categorical(["mW", "MW"]), ["mw"], r"holds 'mw', which could be any of .*\['MW', 'mW'\]"),
        (["1.10", "1.100"], [1.1], "holds 1.1, which could be any of"),
        (["no", "yes"], [True], "held text in training, but holds numbers now, such as True"),
        (pd.Categorical([1, 2]), ["one"], "held numbers in training, but holds text now, such as 'one'"),
    ],
)
def test_a_spelling_that_is_in_doubt_is_refused(trained, given, message):
    with pytest.raises(ValueError, match=f"'a' of X {message}"):
        read_as(trained, given)


def test_spaces_and_decimal_points_in_training_give_the_clean_model(train):
    messy = np.array([[0, 1, 2, 3, "4+", "none"], [0.0, "1.0", " 2", "3.00", "4+ ", " none"]], object)
    assert_same_fit(train, frame_with(messy[STEPS % 2, CODES]), array_with(CODES * 1.0), IS_WARM, [0])


def test_every_spelling_and_kind_survives_a_file_and_a_pickle(tmp_path):
    frame = frame_with(np.where(STEPS < 9, COLOURS[CODES] + " ", COLOURS[CODES])).assign(
        b=pd.Timedelta(1, "s")
    )
    model = jb.fit(frame, IS_WARM, ROUNDS)
    jb.save(model, tmp_path / "model")
    for copy in (jb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert dataclasses.astuple(copy.schema) == dataclasses.astuple(model.schema)
        assert_array_equal(copy.predict(frame.assign(a=frame.a.str.upper())), IS_WARM)


def test_a_model_of_the_first_file_format_reads_its_columns_as_it_did():
    schema, frame = sample("frame").schema, specimens.frame.assign(colour="RED")
    expected = schema.read(frame.assign(colour=None)).values
    assert_array_equal(schema.read(frame.assign(time=frame.time.astype("M8[us]"))).values, expected)


# Text that cannot generalise

AMOUNTS = np.random.default_rng(1).uniform(0, 15_000, 600)
DAYS = pd.Timestamp("2001-01-01") + pd.to_timedelta(AMOUNTS.round(), "D")
QUANTITIES = {
    **{
        form: ([form.format(amount) for amount in AMOUNTS], "numbers")
        for form in [
            *("${:,.2f}", "({:,.0f})", "-\xa3{:.0f}", "USD {:,.2f}", "R$ {:.2f}", "{:,.2f} \u20ac", "{:.3e}"),
            *(
                "{:.1f}%",
                "{:.0f} kg",
                "{:.0f}GB",
                "{:.1f} km/h",
                "{:.0f} sq ft",
                "{0:.0f}h {0:.0f}m",
                "{:.0f}",
            ),
        ]
    },
    "decimal comma": (
        [f"{amount:_.2f}".replace(".", ",").replace("_", ".") for amount in AMOUNTS],
        "numbers",
    ),
    "durations": ([str(pd.Timedelta(int(amount), "m")) for amount in AMOUNTS], "numbers"),
    "clock": ([f"{int(amount) % 24}:{int(amount) % 60:02}" for amount in AMOUNTS], "numbers"),
    **{
        form: (DAYS.strftime(form).tolist(), "dates")
        for form in ["%F", "%FT%T+02:00", "%Y-%m", "%d.%m.%Y", "%m/%d/%y %H:%M", "%d-%b-%y", "%B %d, %Y"]
    },
}


@pytest.mark.parametrize("form", QUANTITIES)
def test_numbers_and_dates_as_text_are_refused(form):
    values, noun = QUANTITIES[form]
    for column in (
        values,
        values[:8],
        values[:20] * 3,
        values[:50] * 20,
        [*values[:40], "n/a", "-", None] * 3,
    ):
        with pytest.raises(ValueError, match=f"'a' of X holds {noun} as text.*Convert it to {noun}"):
            infer(one_column(column))


def words(numbers):
    return ["".join(chr(97 + int(digit)) for digit in str(number)) for number in numbers]


@pytest.mark.parametrize(
    "values",
    [
        [f"u{i}" for i in range(10)],
        [f"u{i}" for i in range(300)] * 2,
        [f"u{i}" for i in range(50)] + [None] * 500,
        words(range(20)),
        words([*range(300), *[0, 1] * 100]),
    ],
)
def test_identifiers_are_refused_unless_declared(values):
    with pytest.raises(ValueError, match=r"'a' of X holds \d+ different texts.*Drop it"):
        infer(one_column(values))
    assert infer(one_column(values), ["a"]).schema.categorical == (0,)
    assert infer(one_column(pd.Categorical(values))).schema.categorical == (0,)


HONEST = {
    "one row each": ["red", "green", "blue", "pink", "white", "cyan"],
    "a small table": words(np.random.default_rng(0).integers(0, 50, 30)),
    "many levels": [f"store {i}" for i in np.random.default_rng(0).integers(0, 1000, 1500)],
    "a long tail": words(np.random.default_rng(0).zipf(1.2, 2000)),
    "diagnoses": [f"{letter}{i}.{i % 3}" for letter in "AEK" for i in range(30)] * 5,
    "seats": [f"{row}{letter}" for row in range(30) for letter in "ABCDEF"] * 5,
    "bands": [f"{age}-{age + 1}" for age in range(0, 90, 2)] * 5,
    "versions": [f"1.{i}.{j}" for i in range(8) for j in range(8)] * 5,
    "price tiers": ["$4.99", "$9.99", "$19.99", "$49.99", "$99.99"] * 3,
    "tenure": ["< 1 year", *(f"{i} years" for i in range(1, 10)), "10+ years"] * 3,
    "numbered": [f"#{i}" for i in range(50)] * 5,
    "rooms": ["1", "2", "3", "4+"],
    "hours": [f"{hour:02}:00" for hour in range(24)] * 5,
}


@pytest.mark.parametrize("form", HONEST)
def test_categories_that_recur_are_accepted(form):
    assert dict(infer(one_column(HONEST[form])).schema.conversions)[0].levels == tuple(
        sorted({*HONEST[form]})
    )


# Precision

SECONDS = np.datetime64("2024-01-01T00:00:00") + STEPS.astype("m8[s]")
FINE_COLUMNS = {
    "timestamps": lambda: array_with(1.7e9 + STEPS),
    "fractions of a second": lambda: array_with(1.7e9 + STEPS / 1000),
    "timestamps and a zero": lambda: array_with(np.where(STEPS == 0, 0, 1.7e9 + STEPS)),
    "two distant clusters": lambda: array_with(np.where(STEPS < 20, -1e15, 1e15) + STEPS),
    "crowded, with an outlier": lambda: array_with(np.where(STEPS == 0, 0, 1 + STEPS * 1e-12)),
    "minute, with an outlier": lambda: array_with(np.where(STEPS == 0, -1, STEPS * 1e-300)),
    "every magnitude": lambda: array_with(np.logspace(-300, 300, ROWS)[STEPS]),
    "the whole range": lambda: array_with((STEPS / ROWS * 2 - 1) * 1.7e308),
    "float32 denormals": lambda: array_with((STEPS * 1e-42).astype(np.float32)),
    "int32 ids": lambda: array_with((2**30 + STEPS).astype(np.int32)),
    "int32 ids in jax": lambda: jnp.asarray(array_with((-(2**30) + STEPS).astype(np.int32))),
    "uint32 ids in jax": lambda: jnp.asarray(array_with((2**32 - 200 + STEPS).astype(np.uint32))),
    "Int128 ids": lambda: frame_with(2**62 + STEPS, pl).cast(pl.Int128),
    "decimal ids": lambda: frame_with([decimal.Decimal(2**62 + int(step)) for step in STEPS]),
    "times of day": lambda: frame_with([datetime.time(23, 59, 59, step) for step in STEPS]),
    "polars times of day": lambda: frame_with([datetime.time(12, *divmod(step, 60)) for step in STEPS], pl),
    "int64 ids": lambda: array_with(2**62 + STEPS),
    "negative ids": lambda: array_with(-(2**63) + STEPS),
    "uint64 ids": lambda: array_with(np.uint64(2**64 - 200) + STEPS.astype(np.uint64)),
    "ids in a list": lambda: [[2**63 + int(step), 0.5, 0.5] for step in STEPS],
    "ids in pandas": lambda: frame_with(2**62 + STEPS),
    "nullable ids": lambda: frame_with(pd.array(np.where(STEPS == 0, None, 2**62 + STEPS), "Int64")),
    "ids in polars": lambda: frame_with(2**62 + STEPS, pl),
    "datetime64": lambda: array_with(SECONDS),
    "pandas times": lambda: frame_with(np.where(STEPS == 0, np.datetime64("NaT", "s"), SECONDS)),
    "pandas durations": lambda: frame_with(pd.to_timedelta(10**9 + STEPS, "s")),
    "pandas periods": lambda: frame_with(pd.PeriodIndex(SECONDS, freq="s")),
    "polars times": lambda: frame_with(SECONDS.astype("M8[ms]"), pl),
    "polars dates": lambda: frame_with((19_000 + STEPS).astype("M8[D]"), pl),
    "date objects": lambda: frame_with([datetime.date.fromordinal(738_000 + step) for step in STEPS]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FINE_COLUMNS)
def test_values_that_float32_would_merge_stay_apart(train, form):
    X = FINE_COLUMNS[form]()
    model = train(X, IS_LATE)
    assert_array_equal(model.predict(X), IS_LATE)
    for row in np.flatnonzero(np.isin(STEPS, [40, 41])):  # the neighbours of the cut, each on its own
        assert_array_equal(model.predict(X[row : row + 1]), IS_LATE[row])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-300, 1e-45, 1e-38, 1e-10, 1e10, 1e37, 1e39, 1e300])
def test_scale_changes_nothing(train, scale):
    assert_same_fit(train, GAPPY.astype(float) * scale, GAPPY)


@pytest.mark.parametrize("exponent", [-900, -200, -124, 200, 900])
def test_a_power_of_two_changes_no_rounding(exponent):
    X = np.random.default_rng(0).normal(3, 1, (20_000, 2))  # so many that float32 merges some
    X[:, 1] = X[:, 1].round(1)
    found = infer(np.ldexp(X, exponent)).source.values
    assert_array_equal(np.frexp(found)[0], np.frexp(X.astype(np.float32))[0])


def test_a_time_is_the_same_in_any_unit_or_zone(train):
    times = pd.Series(SECONDS).dt.tz_localize("UTC")
    model, tokyo = train(frame_with(times), IS_LATE), times.dt.tz_convert("Asia/Tokyo")
    for column in (tokyo, tokyo.astype(object), times.dt.as_unit("ns")):
        assert_array_equal(model.predict(frame_with(column)), IS_LATE)


NAIVE, ZONED = "dates without a time zone", "dates with a time zone"
WHEN = pd.Series(np.datetime64("2024-01-01T00:00:00") + STEPS.astype("m8[h]"))
KINDS = {
    "naive": (NAIVE, lambda: frame_with(WHEN)),
    "date objects": (NAIVE, lambda: frame_with(WHEN.dt.date)),
    "zoned": (ZONED, lambda: frame_with(WHEN.dt.tz_localize("Asia/Tokyo"))),
    "zoned objects": (ZONED, lambda: frame_with(WHEN.dt.tz_localize("UTC").astype(object))),
    "polars zoned": (ZONED, lambda: frame_with(pl.Series(WHEN.tolist()).dt.replace_time_zone("UTC"), pl)),
    "durations": ("durations", lambda: frame_with(WHEN - WHEN.min())),
    "times of day": ("times of day", lambda: frame_with(WHEN.dt.time)),
    "numbers": ("numbers", lambda: frame_with(WHEN.astype("int64"))),
    "an array": ("numbers", lambda: array_with(STEPS * 1.0)),
}


@pytest.mark.parametrize("form", KINDS)
def test_a_column_must_keep_its_kind(form):
    kind, make = KINDS[form]
    for other, make_other in (KINDS[name] for name in KINDS if "polars" not in name):
        for (then, first), (now, second) in itertools.permutations([(kind, make()), (other, make_other())]):
            schema = infer(first).schema
            if then == now:
                schema.read(second)
                continue
            with pytest.raises(ValueError, match=f"of X held {then} in training, but holds {now} now"):
                schema.read(second)
            with pytest.raises(ValueError, match=r"in training, but|other categories or origins"):
                schema.read(infer(second))


def test_dates_may_be_all_missing_but_not_text_or_traced():
    model = jb.fit(frame_with(WHEN), IS_LATE, ROUNDS)
    assert len(set(model.predict(frame_with(np.full(ROWS, np.nan))).tolist())) == 1
    with pytest.raises(ValueError, match=f"'a' of X held {NAIVE} in training, but holds text"):
        model.predict(frame_with(WHEN.astype(str)))
    with pytest.raises(ValueError, match=r"model\.encode\(X\)"):
        jax.jit(model.predict)(CLEAN)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_an_ordinary_jax_array_stays_on_its_device(dtype):
    X = jnp.asarray(CLEAN, dtype)
    assert infer(X).source.values is X


def test_ordinary_columns_are_not_converted_or_copied():
    X = np.random.default_rng(0).normal([0, 100, 1e6], [1, 1, 1e5], (50_000, 3))
    encoded = infer(X)
    assert encoded.schema.conversions == ()
    assert encoded.source.values is X


@pytest.mark.parametrize("far", [1e39, 1e300])
def test_values_beyond_float32_at_prediction(train, far):
    for column in (STEPS * 1.0, STEPS * 1e-300):
        model = train(array_with(column), IS_LATE)
        assert_array_equal(model.predict([[-far, 0, 0], [far, 0, 0]]), [0, 1])


FAR = np.array([[-1e300, 0, 0], [1e300, 0, 0], [np.finfo(np.float32).min, 0, 0], [np.nan, 0, 0]])
FAR_PATHS = {
    "array": lambda model: model.predict(FAR),
    "frame": lambda model: model.predict(pd.DataFrame(FAR).astype({1: "Int64"})),
    "sparse": lambda model: model.predict(sparse.csr_array(FAR)),
    "staged": lambda model: model.staged_predict(FAR)[-1],
    "jit": lambda model: jax.jit(jb.Model.predict)(model, FAR),
}


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")  # by jit, of its argument
@pytest.mark.parametrize("path", FAR_PATHS)
@pytest.mark.parametrize("missing_left", [False, True])
def test_a_far_value_is_not_missing(path, missing_left, monkeypatch):
    monkeypatch.setattr(tables, "_MAX_DENSIFIED_CELLS", 0)
    model = jb.fit(array_with(GAPPY[:, 0]), GAPS[:, 0].astype(int), ROUNDS)
    nodes = jax.device_get(model.hypotheses)
    if nodes.missing_left[0, 0] != missing_left:  # the same split, from the other end
        mirror = {"threshold": -nodes.threshold, "missing_left": ~nodes.missing_left}
        model = model.replace(hypotheses=nodes.replace(**mirror, value=nodes.value[..., ::-1]))
    assert_array_equal(FAR_PATHS[path](model), [0, 0, 0, 1])


def test_a_far_value_beside_a_converted_column_is_not_infinite():
    assert np.isfinite(infer(array_with(1.7e9 + STEPS)).schema.read(FAR[:2, ::-1]).values).all()


@pytest.mark.parametrize(
    ("column", "dtype"), [(1.7e9 + STEPS, "float32"), (STEPS * 1e-300, "float32"), (2**62 + STEPS, "float64")]
)
def test_input_that_has_already_lost_precision_is_refused(train, column, dtype):
    with pytest.raises(ValueError, match=f"Column 0 of X comes as {dtype}"):
        train(array_with(column), IS_LATE).predict(array_with(column).astype(dtype))


@pytest.mark.parametrize(
    ("X", "y"), [(array_with(1.7e9 + STEPS), IS_LATE), (frame_with(COLOURS[CODES]), IS_WARM)]
)
def test_converted_columns_enter_jit_through_encode(X, y):
    model = jb.fit(X, y, ROUNDS)
    assert_array_equal(jax.jit(jb.Model.predict)(model, model.encode(X)), y)
    with pytest.raises(ValueError, match=r"model\.encode\(X\)"):
        jax.jit(model.predict)(CLEAN)


def test_input_encoded_for_another_model_is_refused():
    X = array_with(1.7e9 + STEPS)
    with pytest.raises(ValueError, match="other categories or origins"):
        jb.fit(X, IS_LATE, ROUNDS).predict(jb.fit(X + 1000, IS_LATE, ROUNDS).encode(X))


# Errors


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["b", "a", "c"], "same order as they were in fit.\n- b is where a was"),
        (["a", "b", "z"], "unseen at fit time:\n- z\n.*yet now missing:\n- c"),
        (["a", "b"], "yet now missing:\n- c"),
    ],
)
def test_other_columns_are_refused_by_name(train, library, names, message):
    model = train(pd.DataFrame(CLEAN, columns=NAMES), Y)
    with pytest.raises(ValueError, match=message):
        model.predict(library.DataFrame(dict(zip(names, CLEAN.T, strict=False))))


def test_reordered_numbered_columns_are_refused(train):
    frame = pd.DataFrame(CLEAN)
    for first, second in [(frame, frame[[2, 1, 0]]), (frame[[2, 1, 0]], frame)]:
        with pytest.raises(ValueError, match="same order"):
            train(first, Y).predict(second)


INFINITE = np.where(np.arange(3) == 1, np.where(GAPS, -np.inf, np.nan), CLEAN)
BAD_TABLES = {
    "1-D": (CLEAN[:, 0], "must be 2-D.*Reshape"),
    "series": (pd.Series(CLEAN[:, 0]), "must be 2-D"),
    "3-D": (CLEAN[..., None], "must be 2-D"),
    "None": (None, "must be 2-D"),
    "ragged": ([[1, 2, 3], [4, 5]], "rows have equal length"),
    "lazy": (lambda: pl.LazyFrame(CLEAN), r"X\.collect\(\)"),
    "complex": (CLEAN * 1j, "Complex data"),
    "complex column": (frame_with(STEPS * 1j), "Complex data"),
    "words": (array_with(COLOURS[CODES]), "Column 0 of X is not numeric"),
    "inf": (INFINITE, "Column 1 of X holds an infinite"),
    "inf in float16": (INFINITE.astype(np.float16), "Column 1 of X holds an infinite"),
    "inf in jax": (jnp.asarray(INFINITE), "Column 1 of X holds an infinite"),
    "inf in objects": (INFINITE.astype(object), "Column 1 of X holds an infinite"),
    "inf in sparse": (sparse.csr_array(INFINITE), "Column 1 of X holds an infinite"),
    "inf in pandas": (pd.DataFrame(INFINITE, columns=NAMES), "Column 'b' of X holds an infinite"),
    "inf in polars": (
        lambda: pl.DataFrame(INFINITE.astype(np.float32), schema=NAMES),
        "Column 'b' of X holds an infinite",
    ),
}


@pytest.mark.parametrize("form", BAD_TABLES)
def test_bad_tables_are_refused_in_training_and_prediction(train, form):
    X, message = BAD_TABLES[form]
    X = X() if callable(X) else X
    with pytest.raises(ValueError, match=message):
        train(X, Y)
    with pytest.raises(ValueError, match=message):
        train(CLEAN, Y).predict(X)


@pytest.mark.parametrize(
    ("X", "categorical", "message"),
    [
        (CLEAN[:0], None, "0 sample"),
        (CLEAN[:, :0], None, "0 feature"),
        (pd.DataFrame(), None, "X is empty"),
        (CLEAN, [3], "3 is none of the 3 columns"),
        (CLEAN, ["a"], "'a' is none of the 3 columns"),
        (CLEAN, [True], "True is none of the 3 columns"),
        (
            frame_with([*map(str, STEPS[1:]), "?"]),
            None,
            r"'a' of X holds numbers as text, apart from \['\?'\]",
        ),
        (pd.DataFrame({"id": [f"u{i}" for i in range(70_000)]}), [0], "'id' of X has 70,000 categories"),
        (pd.DataFrame(CLEAN, columns=["a", "b", "a"]), None, "more than one column named 'a'"),
        (frame_with([2**70 + int(step) for step in STEPS]), None, "'a' of X .* 64 bits cannot keep apart"),
        (
            one_column([datetime.time(1, tzinfo=datetime.UTC)]),
            None,
            "'a' of X holds times of day with a zone",
        ),
        (one_column([WHEN[0], WHEN[0].tz_localize("UTC")]), None, "'a' of X mixes dates with and without"),
    ],
)
def test_bad_training_tables(train, X, categorical, message):
    with pytest.raises(ValueError, match=message):
        train(X, Y, categorical)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_column_of_lists_is_refused(train, library):
    with pytest.raises((TypeError, ValueError), match="Column 'a' of X"):
        train(frame_with([[1, 2]] * ROWS, library), Y)


def test_another_number_of_features_is_refused(train):
    with pytest.raises(ValueError, match=r"X has 2 features, but .* expecting 3"):
        train(CLEAN, Y).predict(CLEAN[:, :2])


def test_no_rows_at_prediction(train):
    assert train(CLEAN, Y).predict(CLEAN[:0]).shape == (0,)
