"""`fit`: the round loop run whole under a trace, or a chunk at a time on concrete input."""

import math
import os
import time
import warnings
from typing import Any

import jax
import numpy as np

from jaxboost._backend.placement import beside_data
from jaxboost._boost.metrics import Choice
from jaxboost._boost.monitor import Checkpoint, ProgressBar
from jaxboost._boost.round import init, round_shapes, run_rounds, settings_of
from jaxboost._boost.state import State
from jaxboost._boost.stopping import HostMetric, Validation
from jaxboost._core.pytree import array_module, is_traced, size_in_bytes
from jaxboost._core.status import Status, require, require_count
from jaxboost._model.model import Model
from jaxboost._model.progress import has_few_votes
from jaxboost._model.records import Info, join, stopped_at, take_rounds
from jaxboost._search.data import Data
from jaxboost.learners import Learner, Nodes
from jaxboost.rules import Rule
from jaxboost.samplers import Sampler

MAX_ROUNDS = 10_000_000

_CHUNK_BYTES = 2**24
_CHUNK_SECONDS = 0.5
_MIN_TRIMMED_NODES = 256


@beside_data
def fit(
    X: Any,
    y: Any,
    rounds: int = 50,
    *,
    rule: Rule | None = None,
    learner: Learner | None = None,
    weights: Any = None,
    sampler: Sampler | None = None,
    key: Any = None,
    num_classes: int | None = None,
    validation: tuple[Any, ...] | None = None,
    patience: int | None = None,
    metric: Choice | HostMetric = None,
    resume: Model | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Model:
    """Boost a weak learner. This works on its own and inside `jit`, `vmap`, `scan` and `grad`.

    Args:
        X: `[rows, features]` in any form that `prepare` takes, or its result.
        y: `[rows]` whole numbers or booleans; real targets for `R2`; or `[rows, labels]` of 0 and 1
            for multi-label data.
        rounds: the most rounds to run. `model.status` says why a fit ended sooner.
        rule: the boosting algorithm, by default `Discrete()`.
        learner: the weak learner, by default `Tree(depth=1)`.
        weights: `[rows]` sample weights. A row of weight zero is absent.
        sampler: chooses the rows that each weak learner sees, by default all.
        key: a JAX key or an integer seed, by default 0, for ties, samplers and random learners.
        num_classes: the size of the class axis. It is read from concrete labels, and is 2 by
            default for traced ones.
        validation: `(X, y)` or `(X, y, weights)`. The model keeps the rounds up to the one with the
            best `metric`.
        patience: stop once this many rounds have not improved it.
        metric: "log_loss", "error" (1 - R^2 for regression), "auc", or a JAX function of
            `(y, scores, weights)` that gives a loss, so lower is better. Its `y` holds positions in
            `classes` or targets, its scores are `decision_function`'s, and its weights sum to 1.
            The default is the log loss at the best temperature, or "error" for regression.
        resume: a model to add `rounds` more rounds to, as if it had never stopped. Its rule,
            learner, sampler, key and bins are the defaults. Give any `weights` again.
        progress: whether a fit of over a second shows a bar; by default in a terminal or notebook.
        checkpoint: a file in which the fit is saved every 30 seconds, on Ctrl-C and at the end.
            The same call later carries on from there.

    Raises:
        ValueError: for bad concrete input. Bad traced input sets `model.status` instead.
    """
    require_count("rounds", rounds, 1, MAX_ROUNDS)
    rule, learner, sampler = settings_of(rule, learner, sampler, resume)
    if resume is not None and not is_traced(resume) and resume.status == Status.EARLY_STOPPED:
        resume = resume.truncate(int(resume.rounds_used))  # the new rounds follow the best one
    data = learner.prepare(X if resume is None or isinstance(X, Data) else resume.encode(X))
    options = {"rule": rule, "learner": learner, "sampler": sampler, "weights": weights, "key": key}
    state = init(data, y, num_classes=num_classes, resume=resume, **options)
    judge = Validation.of(validation, patience, metric, state)
    total = rounds + (0 if resume is None else resume.rounds)

    if is_traced(state, data, validation):
        require(
            checkpoint is None, "checkpoint= writes a file, so it cannot be used inside jit, vmap or grad."
        )
        after, infos = run_rounds(state.anonymous(), data.features.owned(), rounds)
        model = _assemble(after.replace(schema=state.schema), resume, [infos], total)
        return model if judge is None else judge.keep_best(model)

    require(
        resume is None or state.status != Status.BAD_LABELS,
        "y holds a class that had no weight in the resumed fit.",
    )
    last_round = int(state.rounds_used) + rounds
    store = None if checkpoint is None else Checkpoint.of(checkpoint, state, data)
    if store is not None and (saved := store.load()) is not None:
        resume = saved.truncate(min(saved.rounds, last_round))
        state = init(data, y, resume=resume, **options)
    run = _Run(state, data, resume)
    with ProgressBar(last_round, progress) as bar:
        try:
            while run.done < last_round and run.state.status == Status.COMPLETED:
                run.advance(min(last_round, last_round if judge is None else judge.next_check))
                bar.show(run.done, run.parts[-1])
                if judge is not None and run.done >= judge.next_check and judge.has_run_out(run.model()):
                    break
                if store is not None and store.is_due():
                    store.save(run.model())
        finally:
            if store is not None and run.parts:
                store.save(run.model())
    model = run.model(total)
    model = model if judge is None else judge.keep_best(model)
    if model.status == Status.DIVERGED or (
        model.status == Status.NO_EDGE and has_few_votes(model.history.alpha, model.rounds_used)
    ):
        warnings.warn(
            f"The fit ended with {model.status.name}. {model.status.advice}", RuntimeWarning, stacklevel=3
        )
    return model


class _Run:
    """A concrete fit. Calling the compiled scan a chunk at a time lets Python watch, stop and save it."""

    def __init__(self, start: State, data: Data, earlier: Model | None) -> None:
        self._schema, self._data, self._earlier = start.schema, data.features, earlier
        # Replaced whole, so that Ctrl-C cannot catch the state and the records out of step.
        self._reached: tuple[State, list[Info]] = start.anonymous(), []
        size = size_in_bytes(round_shapes(self.state, self._data))
        self._length = max(1, min(data.features.tuning.chunk_rounds, _CHUNK_BYTES // size))
        self._count = _CHUNK_SECONDS * data.features.tuning.cells_a_second / math.prod(data.shape)

    @property
    def state(self) -> State:
        return self._reached[0]

    @property
    def parts(self) -> list[Info]:
        return self._reached[1]

    @property
    def done(self) -> int:
        return int(self.state.rounds_used)

    def advance(self, limit: int) -> None:
        """Run about half a second of rounds, and none past round `limit`."""
        began, count = time.perf_counter(), max(1, min(int(self._count), self._length, limit - self.done))
        state, infos = run_rounds(self.state, self._data, self._length, np.int32(count))
        self._reached = state, [*self.parts, _trimmed(take_rounds(infos, slice(count)))]
        # The first chunk's time includes compiling. Hosts must agree on the count, so they cannot time it.
        if len(self.parts) > 1 and jax.process_count() == 1:
            self._count = count * _CHUNK_SECONDS / (time.perf_counter() - began)

    def model(self, rounds: int | None = None) -> Model:
        """The model so far, with `rounds` records if that is given."""
        state = self.state.replace(schema=self._schema)
        return _assemble(state, self._earlier, self.parts, rounds or max(self.done, 1))


def _trimmed(infos: Info) -> Info:
    """Drop the unused nodes of deep trees, which are usually most of them."""
    nodes = infos.hypothesis
    if not isinstance(nodes, Nodes) or nodes.child.shape[1] <= _MIN_TRIMMED_NODES:
        return infos
    size = max(1 << int(nodes.child.max() + 1).bit_length(), _MIN_TRIMMED_NODES)
    return infos.replace(hypothesis=jax.tree.map(lambda field: field[:, :size].copy(), nodes))


def _assemble(state: State, earlier: Model | None, parts: list[Info], rounds: int) -> Model:
    """The model with `rounds` records: the rounds that `earlier` used, and then `parts`."""
    infos = join(parts if earlier is None else [earlier.infos, *parts])
    if earlier is not None:
        xp = array_module(state, earlier)
        used, index = xp.asarray(earlier.rounds_used), xp.arange(len(infos.alpha))
        index = xp.where(index < used, index, index - used + earlier.stored_rounds)
        infos = take_rounds(infos, xp.minimum(index, len(infos.alpha) - 1))
    model = Model.from_steps(state, infos)
    if model.rounds == rounds:
        return model
    return model.with_rounds(
        stopped_at(infos, model.rounds_used, rounds), model.rounds_used, model.status_code
    )
