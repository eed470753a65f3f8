"""Benchmarks other than a single fit. Each takes the peers to compare with, and prints its own lines."""

import dataclasses

import fits
import jax
import numpy as np
from fits import timed
from workloads import WORKLOADS, Workload, spheres

import jaxboost as jb


def first(libraries):
    """the first fit in a new process (breast cancer, 200 stumps), then a grid search"""
    from sklearn.model_selection import GridSearchCV

    from jaxboost.sklearn import AdaBoostClassifier

    X, y, *_ = WORKLOADS["small"].load()
    cold, warm = (timed(lambda: jb.fit(X, y, 200))[0] for _ in range(2))
    print(f"- first call {cold:.2f} s, second {warm:.3f} s")
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    grid = {"n_estimators": [20, 50, 200], "learning_rate": [0.1, 0.5, 1]}
    seconds = timed(lambda: GridSearchCV(AdaBoostClassifier(), grid).fit(X, y))[0]
    print(f"- 46 fits of a grid: {seconds:.2f} s, {sum('backend_compile' in e for e in events)} compilations")


def rules(libraries):
    """milliseconds a round, and the ratio to Discrete, for each two-class rule and each learner"""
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
        print(
            f"- {name}:",
            ", ".join(f"{k} {t * 1e3:.3f} ({t / times['Discrete']:.1f}x)" for k, t in times.items()),
            flush=True,
        )


def predict(libraries):
    """milliseconds to predict 100,000 x 30 rows from NumPy, and one row through the estimators"""
    from sklearn.ensemble import AdaBoostClassifier as Peer

    from jaxboost.sklearn import AdaBoostClassifier

    (X, y, *_), rows = spheres(2000, 30), spheres(100_000, 30)[2]
    for work in (Workload(None, rounds=1000), Workload(None, depth=3)):
        times = {}
        for library in libraries:
            prepare, fit, apply = fits.LIBRARIES[library](X, y, work)
            model = fit(prepare(), work.rounds)
            call = lambda: apply(model, rows)
            cold = timed(call)[0]
            times[library] = cold if cold > 2 else timed(call, 5)[0]
        print(
            f"- {work.rounds} trees of depth {work.depth}:",
            ", ".join(f"{k} {t * 1e3:.1f}" for k, t in times.items()),
            flush=True,
        )
    for rounds in (50, 1000):
        ours, theirs = (
            kind(n_estimators=rounds).fit(X[:400], y[:400]) for kind in (AdaBoostClassifier, Peer)
        )
        own, peer = (timed(lambda: model.predict(rows[:1]), 21)[0] for model in (ours, theirs))
        print(f"- one row, {rounds} stumps: {own * 1e3:.3f}, sklearn {peer * 1e3:.1f} ({peer / own:.0f}x)")


def folds(libraries):
    """50 folds x 300 stumps of breast cancer"""
    from joblib.externals.loky import get_reusable_executor
    from sklearn.datasets import load_breast_cancer
    from sklearn.ensemble import AdaBoostClassifier
    from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

    X, y = load_breast_cancer(return_X_y=True)
    pairs = list(RepeatedStratifiedKFold(n_splits=5, n_repeats=10, random_state=0).split(X, y))
    (cold, _), (warm, scores) = (timed(lambda: jb.cross_validate(X, y, pairs, 300), n) for n in (1, 5))
    accuracies = ", ".join(f"{a:.1%}" for a in np.asarray(scores).mean(0)[[0, 49, 299]])
    print(f"- jaxboost: {warm:.3f} s compiled, {cold:.2f} s at first; after 1, 50, 300 rounds: {accuracies}")
    if "sklearn" in libraries:
        peer, scores = timed(
            lambda: cross_val_score(AdaBoostClassifier(n_estimators=300), X, y, cv=pairs, n_jobs=2)
        )
        print(
            f"- sklearn, 2 jobs: {peer:.1f} s ({peer / warm:.0f}x, {peer / cold:.1f}x); {scores.mean():.1%}"
        )
        get_reusable_executor().shutdown()  # or its idle workers keep this process alive


def seeds(libraries):
    """100 bootstrapped stumps for each of many keys, as one batch and as a loop of compiled fits"""
    for runs, (X, y, *_) in [(256, WORKLOADS["small"].load()), (1024, spheres(512, 32))]:
        data, keys = jb.prepare(X), jax.random.split(jax.random.key(0), runs)
        fit = lambda data, key: jb.fit(data, y, 100, sampler=jb.Bootstrap(), key=key)
        single, batched, each = jax.jit(fit), jax.jit(jax.vmap(fit, (None, 0))), list(keys[:64])
        cold = timed(lambda: (single(data, each[0]), batched(data, keys)))[0]
        together = timed(lambda: batched(data, keys), 3)[0]
        looped = timed(lambda: [single(data, key) for key in each], 3)[0] * runs / len(each)
        print(
            f"- {runs} runs of {X.shape[0]} x {X.shape[1]}: {together * 10:.3f} ms a round together, "
            f"{looped * 10:.2f} looped ({looped / together:.1f}x); first calls {cold:.1f} s",
            flush=True,
        )


def _cost(rows, features, rounds):
    WORKLOADS["scaled"] = dataclasses.replace(
        WORKLOADS["wide"], load=lambda: spheres(rows, features), rounds=rounds
    )
    return fits.measure("scaled", "jaxboost", None)


def scaling(libraries):
    """the whole fit's time and peak memory, from 6,000 x 500 and 100 rounds, at ten times each size"""
    from run import in_new_process

    base = in_new_process(_cost, 6000, 500, 100)
    print(f"- base: {base.whole:.2f} s, {base.memory / 1e6:.0f} MB")
    for name, sizes in {
        "rows": (60_000, 500, 100),
        "features": (6000, 5000, 100),
        "rounds": (6000, 500, 1000),
    }.items():
        cost = in_new_process(_cost, *sizes)
        print(
            f"- {name}: {cost.whole / base.whole:.1f}x the time, {cost.memory / base.memory:.1f}x the memory",
            flush=True,
        )


ALL = {study.__name__: study for study in (first, rules, predict, folds, seeds, scaling)}
