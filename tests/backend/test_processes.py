"""A model and its process: forks, devices, the caller's memory, and the compiled programs that are kept."""

import functools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from saved import specimens
from saved.specimens import sample

from jaxboost._backend import compiled
from jaxboost._backend.threads import in_threads
from jaxboost._model.dispatch import host_stages
from jaxboost._model.fitted import read_source
from jaxboost.sources import aligned_empty

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs fork and /proc")

PRELUDE = """
import copy, os, pickle, signal, traceback
import jax, numpy as np

def in_child(work):
    if os.fork() == 0:
        signal.alarm(100)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.wait()[1] == 0

def refuses(work):
    try:
        work()
    except RuntimeError as error:
        return "forked" in str(error)
"""
IMPORTS = "import jaxboost as jb\nfrom saved import specimens\nfrom saved.specimens import X, sample, two\n"


def run(code, *arguments, imports=IMPORTS, **environment):
    here = Path(__file__).parents[1]
    paths = os.pathsep.join([str(here), str(here.parent)])
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + imports + textwrap.dedent(code), *arguments],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": paths} | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr


@on_linux
@pytest.mark.slow
def test_what_was_loaded_before_a_fork_predicts_after_it():
    run("""
        import json, pathlib, jaxboost.export, jaxboost.plot, jaxboost.sklearn
        saved = pathlib.Path(specimens.__file__).parent
        loaded = [(name, sample(name)) for name in specimens.MAKERS if name != "x64"]
        loaded += [(name, copy.deepcopy(pickle.loads(pickle.dumps(obj)))) for name, obj in loaded]
        for name in ("frame", "batch", "classifier"):
            loaded.append((name, jb.storage.load_pickle(saved / "pickles" / f"{name}.pickle")))
        repr(loaded), sample("batch")[0].truncate(2)
        assert not jax._src.xla_bridge.backends_are_initialized()

        def predict():
            for name, obj in loaded:
                expected = json.loads((saved / "v1" / f"{name}.json").read_text())
                for method, found in specimens.predictions(name, obj).items():
                    assert found == expected[method] or np.allclose(found, expected[method], 0, 1e-5)
        in_child(predict)
    """)


@on_linux
@pytest.mark.slow
def test_a_child_forked_after_jax_started_is_refused():
    run("""
        from jaxboost.sklearn import AdaBoostClassifier
        model, batch, data = jb.fit(X, two, 4), sample("batch"), jb.prepare(X)
        state, estimator, many = jb.init(data, two), sample("regressor"), np.tile(X, (20_000, 1))
        uses = [
            lambda: model.predict(many),
            lambda: model.staged_error(X, two),
            lambda: model.contributions(X),
            lambda: model.feature_importances(),
            lambda: model.truncate(2),
            lambda: batch.predict(many),
            lambda: estimator.predict(many),
            lambda: jb.prepare(many),
            lambda: jb.fit(many, many[:, 0] > 0),
            lambda: jb.fit(many, many[:, 0] > 0, learner=jb.NaiveBayes()),
            lambda: AdaBoostClassifier().fit(X, two),
            lambda: jb.init(data, two),
            lambda: jb.step(state, data),
            lambda: state.weights,
            lambda: jb.cross_validate(data, two, [(np.arange(30), np.arange(30, 60))]),
            lambda: jax.vmap(lambda weights: jb.fit(data, two, weights=weights))(np.ones((2, len(two)))),
            lambda: sample("cascade").detect(np.zeros((600, 600), np.uint8)),
            lambda: sample("cascade").accepts(specimens.patches),
            lambda: jb.vision.haar_bank((6, 6), max_features=10).on(np.zeros((2, 6, 6), np.uint8)),
            lambda: jb.vision.train_cascade(specimens.patches, [np.zeros((600, 600), np.uint8)]),
        ]

        def use_all():
            for i, use in enumerate(uses):
                assert refuses(use), i
            assert len(jb.vision.haar_bank((6, 6), max_features=10)) == 10  # needs only NumPy
            in_child(lambda: os._exit(not refuses(uses[0])))
        in_child(use_all)
        assert model.predict(X).shape == two.shape
    """)


@on_linux
@pytest.mark.slow
def test_a_child_that_imports_us_only_after_the_fork_is_refused():
    code = """
        jax.numpy.ones(3).block_until_ready()
        in_child(lambda: os._exit(not refuses(lambda: __import__("jaxboost").fit([[0], [1]], [0, 1]))))
        __import__("jaxboost").prepare([[0], [1]])
    """
    run(code, imports="")


@on_linux
@pytest.mark.slow
def test_the_next_save_clears_up_after_a_killed_one(tmp_path):
    code = """
        folder, model = __import__("sys").argv[1], sample("real")
        if os.fork() == 0:
            os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
            jb.save(model, folder + "/first")
        assert os.wait()[1] == signal.SIGKILL
        jb.save(model, folder + "/second")
        assert os.listdir(folder) == ["second"]
    """
    run(code, str(tmp_path))


@pytest.mark.slow
def test_a_prediction_goes_to_the_device_of_x_or_else_of_the_model():
    code = """
        from jaxboost._model import dispatch
        first, second = jax.devices()
        for name in ("real", "gentle_bayes", "batch", "frame"):
            loaded = sample(name)
            with jax.default_device(second):
                uncommitted = jax.device_put(loaded)
            committed = jax.device_put(loaded, second)
            rows = loaded.encode(specimens.frame) if name == "frame" else X
            methods = [jb.Model.predict_proba, jb.Model.staged_decision_function]
            methods += [lambda model, X: model.margins(X, 2 * two - 1)] * (name == "real")
            methods += [jb.Model.contributions] * (name in ("real", "frame"))
            for method in methods:
                expected = method(loaded, rows)
                for model, given, device in [
                    (loaded, jax.device_put(rows, second), second),
                    (committed, rows, second),
                    (committed, jax.device_put(rows, first), first),
                    (copy.deepcopy(committed).truncate(4), rows, second),
                    (uncommitted.truncate(4), rows, second),
                    (loaded, rows, first),
                ]:
                    found = method(model, given)
                    assert found.devices() == {device}, (name, method, device)
                    np.testing.assert_array_equal(found, expected)
            assert committed.truncate(2).history.alpha.devices() == {second}
        assert jax.device_put(sample("batch"), second)[0].key.devices() == {second}

        model = jax.device_put(sample("real"), second)
        mesh = jax.sharding.Mesh(np.array([first, second]), "rows")
        spread = jax.device_put(X, jax.NamedSharding(mesh, jax.P("rows")))
        np.testing.assert_array_equal(model.predict(spread), model.predict(X))
        np.testing.assert_array_equal(model.staged_predict(spread), model.staged_predict(X))
        assert model._layouts[dispatch._packed, second, False]._packs[0].roots.devices() == {second}
    """
    run(code, JAX_NUM_CPU_DEVICES="2")


def shared(values):
    """A copy that JAX's CPU back end reads in place."""
    copy = aligned_empty(values.shape, np.dtype(np.float32))
    copy[:] = values
    return copy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("gentle_bayes", "predict"),
        ("gentle_bayes", "staged_decision_function"),
        ("batch", "predict_proba"),
        ("real", "contributions"),
        ("multilabel", "decision_function"),
    ],
)
def test_a_prediction_has_ended_when_it_returns(name, method):
    X, predict = shared(np.tile(specimens.X, (2**12, 1))), getattr(sample(name), method)
    expected = np.array(predict(X))
    found = predict(X)
    X[::-1] = 0
    np.testing.assert_array_equal(found, expected)


def test_encoded_rows_and_pending_stages_do_not_share_x():
    model, X = sample("real"), shared(specimens.X)
    expected = model.decision_function(X)
    encoded, stages = model.encode(X), host_stages(model, read_source(model, X))
    X[:] = 0
    np.testing.assert_array_equal(model.decision_function(encoded), expected)
    np.testing.assert_allclose(list(stages)[-1], expected, atol=1e-6)


@pytest.fixture
def small_budget(monkeypatch):
    """A budget of a few programs, apart from those that other tests are using."""
    monkeypatch.setattr(compiled, "_copies", type(compiled._copies)())
    monkeypatch.setattr(compiled, "MAX_MAPPINGS", 100)
    monkeypatch.setattr(compiled, "count_mappings", lambda: 0)


def test_the_least_recently_used_programs_are_dropped_and_the_users_stay(small_budget):
    traced = []

    def double(x):
        traced.append(len(x))
        return 2 * x

    ours, users = compiled.jit(double), jax.jit(double)
    users(np.ones(9))
    for size in (1, 2, 1, 3, 1, 4, 1, 2):
        np.testing.assert_array_equal(ours(np.ones(size)), np.full(size, 2))
    users(np.ones(9))
    assert traced == [9, 1, 2, 3, 4, 2]
    assert ours._cache_size() == 3


def test_jit_keeps_static_arguments_lower_and_eval_shape(small_budget):
    @functools.partial(compiled.jit, static_argnames="times")
    def repeated(x, times):
        return jnp.tile(x, times)

    x = np.ones(2, np.float32)
    assert repeated.eval_shape(x, times=3).shape == (6,)
    assert "jit_repeated" in repeated.lower(x, 3).as_text()
    assert in_threads(lambda times: len(repeated(x, times)), [1, 2, 1, 2]) == [2, 4, 2, 4]


@pytest.mark.slow
def test_a_first_fit_and_prediction_trace_and_compile_each_program_once():
    run("""
        import collections
        from jaxboost.sklearn import AdaBoostClassifier
        events = collections.defaultdict(list)
        listen = lambda event, _, fun_name="", **__: events[event.rsplit("/")[-1]].append(fun_name)
        jax.monitoring.register_event_duration_secs_listener(listen)
        model, rows = jb.fit(X, two, 20), np.tile(X, (3, 1))
        model.predict(rows), model.predict_proba(rows[:30])
        AdaBoostClassifier().fit(X, two).predict_proba(rows)
        programs = ["_add_votes", "_link", "first_carry", "leaf_scores", "run_rounds"]
        assert sorted(events["backend_compile_duration"]) == [f"jit({name})" for name in programs], events
        assert events["jaxpr_trace_duration"].count("run_round") <= 1, events
    """)


@on_linux
@pytest.mark.slow
def test_memory_mappings_level_off():
    run("""
        from jaxboost._backend import compiled
        compiled.MAX_MAPPINGS, model, counts = 200, sample("real"), []
        for rows in range(1, 17):
            model.margins(X[:rows], 2 * two[:rows] - 1)
            jax.vmap(model.staged_predict)(np.stack([X] * rows))
            counts.append(compiled.count_mappings())
        assert max(counts) < counts[0] + 300, counts
    """)
