"""Benchmarks other than a single fit.

Each takes the libraries to compare, and yields `(figure, subject, value, unit)`. In the manual's table
of a study, the figure names the row and the subject names the column.
"""

import dataclasses
import itertools

import equal_error
import fits
import jax
import numpy as np
from fits import in_new_process, timed
from workloads import WORKLOADS, Workload, spheres, tabular_file

import jaxboost as jb


def _first_call(name, depth, through_estimator):
    """The seconds for 200 rounds and for the held-out rows' labels and probabilities, after the imports."""
    from jaxboost.sklearn import AdaBoostClassifier

    X, y, X_test, _ = WORKLOADS[name].load()

    def fit_and_predict():
        if through_estimator:
            model = AdaBoostClassifier(jb.Tree(depth), n_estimators=200).fit(X, y)
        else:
            model = jb.fit(X, y, 200, learner=jb.Tree(depth), progress=False)
        return model.predict(X_test), model.predict_proba(X_test)

    return timed(fit_and_predict)[0]


def first(libraries):
    """the first fit and prediction in a new process (200 rounds), then a second fit and a grid search"""
    from sklearn.model_selection import GridSearchCV

    from jaxboost.sklearn import AdaBoostClassifier

    has_spambase = tabular_file("spambase").exists()
    for name, depth in itertools.product(["small", *["spambase"] * has_spambase], (1, 3, 6, 12)):
        figure = f"first fit and prediction: {name}, " + ("stumps" if depth == 1 else f"depth {depth}")
        for subject, through_estimator in (("jaxboost", False), ("jaxboost.sklearn", True)):
            yield figure, subject, in_new_process(_first_call, name, depth, through_estimator), "s"
    X, y, *_ = WORKLOADS["small"].load()
    jb.fit(X, y, 200)
    yield "the second fit", "jaxboost", timed(lambda: jb.fit(X, y, 200))[0], "s"
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    grid = {"n_estimators": [20, 50, 200], "learning_rate": [0.1, 0.5, 1]}
    seconds = timed(lambda: GridSearchCV(AdaBoostClassifier(), grid).fit(X, y))[0]
    yield "a grid search of 46 fits", "jaxboost", seconds, "s"
    yield "its compilations", "jaxboost", sum("backend_compile" in event for event in events), ""


def rules(libraries):
    """the time of a round as a multiple of Discrete's, for each two-class rule and each learner"""
    settings = [
        (type(rule).__name__, {"rule": rule})
        for rule in (jb.Discrete(), jb.Real(), jb.Gentle(), jb.Logit(), jb.Mada(), jb.MH())
    ]
    learners = [
        (type(learner).__name__, {"learner": learner, "rule": jb.Gentle()})
        for learner in (jb.Logistic(), jb.NaiveBayes(), jb.LinearSVM(), jb.MLP())
    ]
    for name, rounds, extra in [("small", 200, learners), ("wide", 40, []), ("tall-binned", 40, [])]:
        X, y, *_ = WORKLOADS[name].load()
        data, times = jb.prepare(X, max_bins=WORKLOADS[name].max_bins), {}
        for label, options in settings + extra:
            jb.fit(data, y, 1, **options)
            seconds, model = timed(lambda: jb.fit(data, y, rounds, progress=False, **options))
            times[label] = seconds / int(model.rounds_used)
        discrete = times.pop("Discrete")
        yield "Discrete's round", name, discrete * 1e3, "ms"
        for label, seconds in times.items():
            yield label, name, seconds / discrete, "x"


def predict(libraries):
    """predicting 100,000 x 30 rows from NumPy, and one row through the estimators"""
    from sklearn.ensemble import AdaBoostClassifier as Peer

    from jaxboost.sklearn import AdaBoostClassifier

    (X, y, *_), rows = spheres(2000, 30), spheres(100_000, 30)[2]
    works = {"1,000 stumps": Workload(None, rounds=1000), "200 trees of depth 3": Workload(None, depth=3)}
    for trees, work in works.items():
        figure = f"100,000 rows, {trees}"
        for library in libraries:
            prepare, fit, apply = fits.LIBRARIES[library](X, y, work)
            model = fit(prepare(), work.rounds)
            call = lambda: apply(model, rows)
            cold = timed(call)[0]
            yield figure, library, 1e3 * (cold if cold > 2 else timed(call, 5)[0]), "ms"
            if library == "jaxboost":
                yield figure, "jaxboost, first call", 1e3 * cold, "ms"
    for rounds in (50, 1000):
        for library, kind in (("jaxboost", AdaBoostClassifier), ("sklearn", Peer)):
            model = kind(n_estimators=rounds).fit(X[:400], y[:400])
            seconds = timed(lambda: model.predict(rows[:1]), 21)[0]
            yield f"one row, {rounds:,} stumps", library, 1e3 * seconds, "ms"


def folds(libraries):
    """50 folds x 300 stumps of breast cancer"""
    from joblib.externals.loky import get_reusable_executor
    from sklearn.datasets import load_breast_cancer
    from sklearn.ensemble import AdaBoostClassifier
    from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

    X, y = load_breast_cancer(return_X_y=True)
    pairs = list(RepeatedStratifiedKFold(n_splits=5, n_repeats=10, random_state=0).split(X, y))
    (cold, _), (warm, scores) = (timed(lambda: jb.cross_validate(X, y, pairs, 300), n) for n in (1, 5))
    yield "time", "jaxboost", warm, "s"
    yield "time", "jaxboost, first call", cold, "s"
    yield "accuracy", "jaxboost", 100 * float(np.asarray(scores)[:, -1].mean()), "%"
    if "sklearn" in libraries:
        peer, scores = timed(
            lambda: cross_val_score(AdaBoostClassifier(n_estimators=300), X, y, cv=pairs, n_jobs=2)
        )
        yield "time", "sklearn, 2 jobs", peer, "s"
        yield "accuracy", "sklearn, 2 jobs", 100 * scores.mean(), "%"
        get_reusable_executor().shutdown()  # or its idle workers keep this process alive


def seeds(libraries):
    """100 bootstrapped stumps for each of many keys, as one batch and as a loop of compiled fits"""
    for runs, (X, y, *_) in [(256, WORKLOADS["small"].load()), (1024, spheres(512, 32))]:
        data, keys = jb.prepare(X), jax.random.split(jax.random.key(0), runs)
        fit = lambda data, key: jb.fit(data, y, 100, sampler=jb.Bootstrap(), key=key)
        single, batched, each = jax.jit(fit), jax.jit(jax.vmap(fit, (None, 0))), list(keys[:64])
        cold = timed(lambda: batched(data, keys))[0]
        single(data, each[0])
        together = timed(lambda: batched(data, keys), 3)[0]
        looped = timed(lambda: [single(data, key) for key in each], 3)[0] * runs / len(each)
        figure = f"{runs:,} runs of {X.shape[0]} x {X.shape[1]}"
        yield figure, "a round, together", together * 10, "ms"
        yield figure, "a round, in a loop", looped * 10, "ms"
        yield figure, "first call, together", cold, "s"


def _cost(rows, features, rounds):
    WORKLOADS["scaled"] = dataclasses.replace(
        WORKLOADS["wide"], load=lambda: spheres(rows, features), rounds=rounds
    )
    return fits.measure("scaled", "jaxboost", None)


def scaling(libraries):
    """the whole fit's time and peak memory, from 6,000 x 500 and 100 rounds, at ten times each size"""
    base = in_new_process(_cost, 6000, 500, 100)
    yield "6,000 x 500, 100 rounds", "time", base.whole, "s"
    yield "6,000 x 500, 100 rounds", "memory", base.memory / 1e6, "MB"
    for name, sizes in {
        "rows": (60_000, 500, 100),
        "features": (6000, 5000, 100),
        "rounds": (6000, 500, 1000),
    }.items():
        cost = in_new_process(_cost, *sizes)
        yield f"ten times the {name}", "time", cost.whole / base.whole, "x"
        yield f"ten times the {name}", "memory", cost.memory / base.memory, "x"


def trees(libraries):
    """the time of an exact tree, as a multiple of one of depth 3 on all rows and features"""
    settings = {
        "depth 12": {"learner": jb.Tree(12)},
        "a tenth of the features": {"learner": jb.Tree(3, feature_fraction=0.1)},
        "a tenth of the rows": {"learner": jb.Tree(3), "sampler": jb.Subsample(0.1)},
    }
    for name in ("adult", "haar"):
        try:
            X, y, *_ = equal_error.DATA[name]()
        except FileNotFoundError:
            continue
        data, times = jb.prepare(X), {}
        for label, options in {"depth 3": {"learner": jb.Tree(3)}, **settings}.items():
            jb.fit(data, y, 1, **options)
            seconds, model = timed(lambda: jb.fit(data, y, 30, progress=False, **options))
            times[label] = seconds / int(model.rounds_used)
        yield "depth 3", name, times["depth 3"] * 1e3, "ms"
        yield from ((label, name, times[label] / times["depth 3"], "x") for label in settings)


def to_equal_error(libraries):
    """the time to the test error of LightGBM's defaults"""
    if "lightgbm" in libraries:
        yield from equal_error.figures(equal_error.CHOSEN)


_STUDIES = to_equal_error, first, trees, rules, predict, folds, seeds, scaling
ALL = {study.__name__.replace("_", "-"): study for study in _STUDIES}


def figures(name, libraries):
    """All that a study yields, as a list, which can pass between processes."""
    return list(ALL[name](libraries))
