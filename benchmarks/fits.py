"""One library's fit of one workload: its times, its peak memory and its accuracy."""

import dataclasses
import importlib
import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
from workloads import WORKLOADS

import jaxboost as jb


@dataclasses.dataclass
class Result:
    preparation: float
    compilation: float
    round: float
    whole: float
    rounds: int
    extrapolated: bool
    memory: int
    accuracy: float
    version: str


def accelerated():
    return jax.default_backend() != "cpu"


def describe_machine():
    """The machine's name, JAX's version, and whether JAX found an accelerator."""
    name = jax.devices()[0].device_kind
    if not accelerated() and (model := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())):
        name = model[1]
    return f"{name}, {os.cpu_count()} cores", jax.__version__, accelerated()


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(function, repeats=1):
    """The median seconds of some calls, waiting for the device, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def memory_meter():
    """A function that gives the peak bytes in use since now, beyond those in use now. Linux only."""

    def resident(field):
        return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    if accelerated():
        before = jax.devices()[0].memory_stats()["bytes_in_use"]
        return lambda: jax.devices()[0].memory_stats()["peak_bytes_in_use"] - before
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    return lambda: resident("VmHWM") - before


# Each of these gives `prepare()`, `fit(prepared, rounds)` and `predict(model, X)`.


def jaxboost(X, y, work):
    X, learner = (
        jax.device_put(X) if accelerated() and isinstance(X, np.ndarray) else X,
        jb.Tree(work.depth, min_leaf_rows=work.min_leaf_rows),
    )
    jb.fit(np.arange(4.0)[:, None], [0, 1, 0, 1], 1)  # starts JAX's compiler and runtime
    return (
        lambda: jb.prepare(X, max_bins=work.max_bins),
        lambda data, rounds: jb.fit(
            X if data is None else data, y, rounds, rule=work.rule, learner=learner, progress=False
        ),
        lambda model, X: model.predict(X),
    )


def sklearn(X, y, work):
    from sklearn.ensemble import AdaBoostClassifier
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(max_depth=work.depth, min_samples_leaf=work.min_leaf_rows)
    return (
        lambda: None,
        lambda _, rounds: AdaBoostClassifier(tree, n_estimators=rounds, random_state=0).fit(X, y),
        lambda model, X: model.predict(X),
    )


def _labels(scores):
    return scores > 0.5 if scores.ndim == 1 else scores.argmax(1)


def lightgbm(X, y, work):
    import lightgbm

    options = (
        {"objective": "multiclass", "num_class": int(y.max()) + 1} if y.max() > 1 else {"objective": "binary"}
    )
    options |= {
        "max_depth": work.depth,
        "num_leaves": min(2**work.depth, 2**12),
        "learning_rate": 0.3,
        "verbose": -1,
    }
    return (
        lambda: lightgbm.Dataset(X, y, params=options).construct(),
        lambda data, rounds: lightgbm.train(options, data, rounds),
        lambda model, X: _labels(model.predict(X)),
    )


def xgboost(X, y, work):
    import xgboost

    options = (
        {"objective": "multi:softprob", "num_class": int(y.max()) + 1}
        if y.max() > 1
        else {"objective": "binary:logistic"}
    )
    options |= {"max_depth": work.depth, "device": "cuda" if jax.default_backend() == "gpu" else "cpu"}
    return (
        lambda: xgboost.QuantileDMatrix(X, y),
        lambda data, rounds: xgboost.train(options, data, rounds),
        lambda model, X: _labels(model.inplace_predict(X)),
    )


LIBRARIES = {function.__name__: function for function in (jaxboost, sklearn, lightgbm, xgboost)}


def measure(name, library, budget):
    work = WORKLOADS[name]
    X, y, X_test, y_test = work.load()
    prepare, fit, predict = LIBRARIES[library](X, y, work)
    peak = memory_meter()
    if library == "jaxboost":
        compilation, preparation, each, model, memory = _own_times(work, prepare, fit, peak)
        trees = work.rounds
    else:
        # With K classes the gradient boosters grow K trees a round, so they run fewer rounds.
        at_once = int(y.max()) + 1 if library != "sklearn" and y.max() > 1 else 1
        preparation, each, model, rounds = _peer_times(-(-work.rounds // at_once), prepare, fit, budget)
        compilation, each, trees, memory = 0.0, each / at_once, rounds * at_once, peak()
    accuracy = float((np.asarray(predict(model, X_test)) == y_test).mean())
    whole = preparation + each * work.rounds
    version = importlib.import_module(library).__version__
    return Result(
        preparation, compilation, each, whole, trees, trees < work.rounds, memory, accuracy, version
    )


def _steady(function):
    """`timed`, repeated if it is short."""
    seconds, result = timed(function)
    return (seconds, result) if seconds > 0.5 else timed(function, 5)


def _own_times(work, prepare, fit, peak):
    def from_scratch(rounds):  # as users call it: X goes straight to `fit`, unless it is to be binned
        return fit(work.max_bins and prepare(), rounds)

    cold = timed(lambda: from_scratch(1))[0]
    once = _steady(lambda: from_scratch(1))[0]
    whole, model = _steady(lambda: from_scratch(work.rounds))
    each = (whole - once) / max(int(model.rounds_used) - 1, 1)
    return cold - once, max(once - each, 0), each, model, peak()


def _peer_times(wanted, prepare, fit, budget):
    preparation, data = timed(prepare)
    rounds, (seconds, model) = 1, timed(lambda: fit(data, 1))
    # The first rounds include setting up, so the estimate of what the budget allows is made twice.
    for most in (10, wanted):
        affordable = min(most, wanted, int(budget * rounds / seconds))
        if affordable > 1.5 * rounds:
            rounds, (seconds, model) = affordable, _steady(lambda: fit(data, affordable))
    return preparation, seconds / rounds, model, rounds
