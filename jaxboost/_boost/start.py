"""From a user's labels and weights, and any model to resume, to the state before the first new round."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend import fits_in_memory, jit, require_memory
from jaxboost._boost.config import Config
from jaxboost._boost.round import run_round
from jaxboost._boost.state import Carry, State
from jaxboost._core.pytree import PyTree, array_module, is_traced, size_in_bytes, static
from jaxboost._core.status import Status, first_status, require
from jaxboost._core.targets import Kind, Targets, encode
from jaxboost._inputs.labels import find_classes, read_weights, read_y, require_known, require_resolved
from jaxboost._model import predictions
from jaxboost._model.ensemble import Ensemble
from jaxboost._model.model import Model
from jaxboost._model.records import is_mostly_idle, on_host
from jaxboost._search.by_node.carried import ScaledWeights
from jaxboost._search.features import Data, Features
from jaxboost.learners.base import first_state, next_state
from jaxboost.sources import pad_rows

_GENEROUS_BYTES = 512  # more than a round takes for one row or bin, and one class
_KEPT_SUMS_BYTES = 8  # more than the histograms that trees keep take for one cell
_LIVE_CARRIES = 4  # the first, the last chunk's, and a round's input and output


class Resumed(PyTree):
    """What a fit takes over from the model that it continues."""

    ensemble: Ensemble
    rounds_used: Array
    status_code: Array  # the one that a longer fit would have had after these rounds
    last_error: Array

    @classmethod
    def of(cls, model: Model) -> "Resumed":
        model = on_host(model)  # it may be on another device than the data
        xp, history, used, status = array_module(model), model.history, model.rounds_used, model.status_code
        unlucky = (status == int(Status.NO_EDGE)) & is_mostly_idle(model, history.alpha, used)
        status = xp.where(unlucky | (status == int(Status.EARLY_STOPPED)), np.int32(Status.COMPLETED), status)
        error = xp.where(xp.arange(model.rounds) == used - 1, history.error, 0).sum()
        return cls(model.ensemble, used, status, error)


class Start(PyTree):
    """The checked arguments of a fit. `y` and `weights` are padded to the rows of the prepared data."""

    config: Config
    y: Array
    weights: Array
    classes: Any
    resumed: Resumed | None
    kind: Kind = static()

    @classmethod
    def of(
        cls, config: Config, data: Data, y: Any, weights: Any, *, num_classes: Any, resume: Model | None
    ) -> "Start":
        regression = "regression" in config.rule.kinds
        given, y, weights = y, read_y(y, data.rows, regression), read_weights(weights, data.rows)
        if regression:
            require_resolved(given)
        kind: Kind = "multilabel" if y.ndim == 2 else config.rule.kinds[0]
        message = f"y has shape {y.shape}, which means multi-label data. Pass rule=jb.MH(), or a 1-D y."
        require(kind in config.rule.kinds, message)
        if resume is None:
            classes, resumed = np.zeros(0, np.float32) if regression else find_classes(y, num_classes), None
        else:
            classes, resumed = on_host(resume.labels.classes), Resumed.of(resume)
            resume.schema.check_same(data)
            more_categories = data.schema.categories > resume.schema.categories
            require(not more_categories, "X has categories that the resumed model lacks. Pass X unprepared.")
            resume.labels.check_shape(y)
            require_known(y, classes)
        y, weights = pad_rows(y, data.source.shape[0]), pad_rows(weights, data.source.shape[0], "constant")
        start = cls(config, y, weights, classes, resumed, kind)
        if not is_traced(start, data) and data.features.device is not None:
            _require_round_memory(start, data.features)
        return start

    def state(self, data: Data) -> State:
        return State(first_carry(self, data.features), data.schema, data.rows)


@jit
def first_carry(start: Start, features: Features) -> Carry:
    """The carry of an empty ensemble, or that of a resumed one, rebuilt by replaying its rounds."""
    config, resumed, rule = start.config, start.resumed, start.config.rule
    targets, status = encode(start.y, start.weights, start.classes, start.kind)
    bad = {Status.BAD_FEATURES: ~features.valid, Status.BAD_SETTING: ~config.in_range}
    status = first_status(bad, status)
    if resumed is None:
        rule_state, rounds, error = rule.start(targets), jnp.int32(0), jnp.zeros((), float)
    else:
        # The earlier hypotheses voted among the earlier classes, and must go on doing so.
        ensemble, rounds, error = resumed.ensemble, resumed.rounds_used, resumed.last_error
        new_class = (targets.labels.present > ensemble.labels.present).any()
        status = jnp.where(status == int(Status.COMPLETED), resumed.status_code, status)
        status = first_status({Status.BAD_LABELS: new_class}, status)
        targets = targets.replace(labels=ensemble.labels)
        rule_state = predictions.replay(ensemble, features.source, targets, rounds)
    distribution = rule.distribution(rule_state, targets)
    task = rule.task(rule_state, distribution.weights, targets)
    learner_state = first_state(config.learner, features.source.shape[1], task)
    if resumed is not None and learner_state is not None:
        replay = lambda state, past: (next_state(config.learner, state, task, *past), None)  # noqa: E731
        learner_state = lax.scan(replay, learner_state, (ensemble.hypotheses, ensemble.alpha))[0]
    root = None if config.sampler else config.learner.carried_root(features, task)
    if resumed is not None and root is not None:
        root = root.replace(weights=_replayed(root.weights, resumed, features, targets))
    return Carry(config, targets, rule_state, learner_state, root, distribution, rounds, status, error)


def _replayed(
    weights: ScaledWeights, resumed: Resumed, features: Features, targets: Targets
) -> ScaledWeights:
    """The scaled weights that the last of the earlier rounds was trained on."""
    ensemble, rule = resumed.ensemble, resumed.ensemble.rule

    def replay(state: Any, alpha: Array, votes: Array) -> tuple[Any, None]:
        number, rule_state, weights = state
        task = rule.task(rule_state, rule.distribution(rule_state, targets).weights, targets)
        weights = weights.following(task, number < resumed.rounds_used)
        return (number + 1, rule.update(rule_state, alpha, votes, targets), weights), None

    return ensemble.scan(replay, (0, rule.start(targets), weights), features.source, centred=False)[0][2]


def _require_round_memory(start: Start, features: Features) -> None:
    """Refuse a fit whose rounds cannot run. If there is little to spare, ask the compiler what they take."""
    rows, width = features.source.shape
    outputs = max(start.y.shape[1] if start.y.ndim == 2 else len(start.classes), 1)
    bins = sum(getattr(index, "size", 0) for index in features.indexes)
    items = rows + bins if features.indexes else rows + rows * width // 8
    kept = _KEPT_SUMS_BYTES * rows * width if features.indexes and features.searches_by_node(2) else 0
    if fits_in_memory(_GENEROUS_BYTES * outputs * items + kept):
        return
    carry = first_carry.eval_shape(start, features)
    analysis: Any = run_round.lower(carry, features).compile().memory_analysis()
    require_memory(
        _LIVE_CARRIES * size_in_bytes(carry) + analysis.temp_size_in_bytes,
        f"A round of {type(start.config.learner).__name__} on {rows:,} rows x {outputs:,} outputs",
        "Use fewer rows, classes or categories, or a smaller learner.",
    )
