"""One round of boosting, and the only loop over rounds."""

import functools
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxboost._backend.compiled import jit, require_unforked
from jaxboost._backend.memory import fits_in_memory, require_memory
from jaxboost._backend.placement import beside_data, running_on
from jaxboost._backend.tuning import device_of
from jaxboost._boost.state import State
from jaxboost._core.pytree import is_traced, size_in_bytes
from jaxboost._core.status import Status, first_status, require
from jaxboost._core.targets import Kind, encode
from jaxboost._inputs.labels import find_classes, read_weights, read_y, require_known, require_resolved
from jaxboost._model.model import Model
from jaxboost._model.records import Info, on_host
from jaxboost._search.data import Data
from jaxboost._search.features import Features
from jaxboost.learners import Learner, Tree
from jaxboost.rules import Discrete, Rule
from jaxboost.rules.base import NEGLIGIBLE
from jaxboost.samplers import Sampler
from jaxboost.sources import pad_rows

_MAX_LOG_LOSS = 80.0
_MAX_ALPHA_SUM = 1e25
_GENEROUS_BYTES = 512  # more than a round takes for one row or bin, and one class
_LIVE_STATES = 4  # the first, the last chunk's, and a round's input and output


@beside_data
def init(
    data: Any,
    y: Any,
    *,
    rule: Rule | None = None,
    learner: Learner | None = None,
    sampler: Sampler | None = None,
    weights: Any = None,
    key: Any = None,
    num_classes: int | None = None,
    resume: Model | None = None,
) -> State:
    """The state before the first round, or after the last of `resume`. The arguments are those of `fit`."""
    rule, learner, sampler = settings_of(rule, learner, sampler, resume)
    data = learner.prepare(data)
    start, weights = starter(data, y, weights, rule, learner, sampler, key, num_classes, resume)
    return start(weights, data.features).replace(rows=data.rows, schema=data.schema)


def starter(
    data: Data,
    y: Any,
    weights: Any,
    rule: Rule,
    learner: Learner,
    sampler: Sampler | None,
    key: Any,
    num_classes: int | None,
    resume: Model | None,
) -> tuple[Partial, Any]:
    """Check the input. Gives the function from weights and data to a first state, and the padded weights."""
    regression = "regression" in rule.kinds
    given, y, weights = y, read_y(y, data.rows, regression), read_weights(weights, data.rows)
    if regression:
        require_resolved(given)
    kind: Kind = "multilabel" if y.ndim == 2 else rule.kinds[0]
    if kind not in rule.kinds:
        raise ValueError(
            f"y has shape {y.shape}, which means multi-label data. Pass rule=jb.MH(), or a 1-D y."
        )
    if resume is None:
        classes = np.zeros(0, np.float32) if kind == "regression" else find_classes(y, num_classes)
    else:
        classes = resume.labels.classes
        resume.schema.check_same(data)
        more_categories = data.schema.categories > resume.schema.categories
        require(not more_categories, "X has categories that the resumed model lacks. Pass X unprepared.")
        resume.labels.check_shape(y)
        require_known(y, classes)
    in_range = rule.check() & learner.check() & (sampler is None or sampler.check())

    padded = data.source.shape[0]
    settings = rule.as_arrays(), learner.as_arrays(), sampler and sampler.as_arrays()
    key = _key_data(0 if key is None else key) if resume is None or key is not None else resume.key
    # From the host, since they may be on another device than the data.
    key, earlier = on_host(key), None if resume is None else on_host(resume.anonymous())
    start = Partial(_STARTS[kind], pad_rows(y, padded), classes, *settings, key, in_range, earlier)
    weights = pad_rows(weights, padded, "constant")
    if not is_traced(start, weights, data) and data.features.device is not None:
        _require_round_memory(start, weights, data.features, y.shape[1] if y.ndim == 2 else len(classes))
    return start, weights


def _require_round_memory(start: Partial, weights: Any, data: Features, outputs: int) -> None:
    """Refuse a fit whose rounds cannot run. If there is little to spare, ask the compiler what they take."""
    rows, features = data.source.shape
    indexes = data.indexes
    bins = sum(getattr(index, "size", 0) for index in indexes)
    items = rows + bins if indexes else rows + rows * features // 8
    if fits_in_memory(_GENEROUS_BYTES * max(outputs, 1) * items):
        return
    state = jax.eval_shape(start, weights, data)
    scratch = _round.lower(state, data).compile().memory_analysis().temp_size_in_bytes  # type: ignore[union-attr]
    require_memory(
        _LIVE_STATES * size_in_bytes(state) + scratch,
        f"A round of {type(state.learner).__name__} on {rows:,} rows x {max(outputs, 1):,} outputs",
        "Use fewer rows, classes or categories, or a smaller learner.",
    )


def settings_of(
    rule: Any, learner: Any, sampler: Any, resume: Model | None
) -> tuple[Rule, Learner, Sampler | None]:
    """The rule, learner and sampler of a fit: those given, else those of `resume`, else the defaults."""
    require_unforked()
    for name, value, base, example in [
        ("rule", rule, Rule, "jb.Gentle()"),
        ("learner", learner, Learner, "jb.Tree(depth=3)"),
        ("sampler", sampler, Sampler, "jb.Subsample(0.5)"),
        ("resume", resume, Model, "the result of jb.fit"),
    ]:
        if value is not None and not isinstance(value, base):
            raise ValueError(
                f"{name} must be an instance of jb.{base.__name__}, such as {example}; got {value!r}."
            )
    if resume is None:
        return rule or Discrete(), learner or Tree(), sampler
    resume.require_usable()
    require(not resume.batch_shape, "resume is a batch of models. Pick one, or resume inside jax.vmap.")
    for given, kept in [(rule, resume.rule), (learner, resume.learner)]:
        # The earlier hypotheses vote through these settings, and would change with them.
        same = given is None or len({jax.tree.structure(given), jax.tree.structure(kept)}) == 1
        if given is not None and same and not is_traced(given, kept):
            given = (
                given.replace(learning_rate=resume.rule.learning_rate) if isinstance(given, Rule) else given
            )
            same = all(
                np.allclose(a, b, rtol=1e-6, atol=0)
                for a, b in zip(*map(jax.tree.leaves, (given, kept)), strict=True)
            )
        if not same:
            raise ValueError(
                f"A resumed fit keeps its rule and learner, but for the learning rate. "
                f"It has {kept!r}, not {given!r}."
            )
    return rule or resume.rule, learner or resume.learner, sampler or resume.sampler


def _key_data(key: Any) -> Any:
    if isinstance(key, int | np.integer):
        return np.array(divmod(int(key) % 2**64, 2**32), np.uint32)
    dtype, shape = getattr(key, "dtype", np.dtype(object)), np.shape(key)
    if shape == () and jnp.issubdtype(dtype, jnp.integer):
        key = jax.random.key(key)
    if shape == () and jnp.issubdtype(getattr(key, "dtype", float), jax.dtypes.prng_key):
        words = jax.random.key_data(key)
        return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)
    require(
        shape == (2,) and dtype == np.uint32, "key must be one JAX key or integer. For a batch, use jax.vmap."
    )
    return key


def _start(
    kind: Kind,
    y: Array,
    classes: Array,
    rule: Rule,
    learner: Learner,
    sampler: Sampler | None,
    key: Array,
    in_range: Array,
    earlier: Model | None,
    weights: Array,
    data: Features,
) -> State:
    targets, status = encode(y, weights, classes, kind)
    status = first_status({Status.BAD_FEATURES: ~data.valid, Status.BAD_SETTING: ~in_range}, status)
    if earlier is None:
        rule_state, rounds, error = rule.start(targets), jnp.int32(0), jnp.zeros((), float)
    else:
        # The earlier hypotheses voted among the earlier classes, and must go on doing so.
        same_classes = (targets.labels.present <= earlier.labels.present).all()
        targets = targets.replace(labels=earlier.labels)
        rule_state, rounds = earlier.replay(data.source, targets, earlier.rounds_used), earlier.rounds_used
        error = jnp.where(jnp.arange(earlier.rounds) == rounds - 1, earlier.history.error, 0).sum()
        status = jnp.where(same_classes, status, int(Status.BAD_LABELS))
        status = jnp.where(status == int(Status.COMPLETED), earlier.status_on_resuming(), status)
    distribution = rule.distribution(rule_state, targets)
    settings = rule, learner, sampler, key
    return State(rule_state, distribution, rounds, status, error, targets, *settings, len(y), None)


_STARTS = {kind: jit(functools.partial(_start, kind)) for kind in get_args(Kind)}


def step(state: State, data: Any) -> tuple[State, Info]:
    """One round. Once the fit has stopped, the state stays as it is and `info.alpha` is 0.

    Args:
        state: from `init` or an earlier `step`.
        data: the features that `init` was given. Pass them prepared, or they are sorted on every call.
    """
    with running_on(device_of(state)):
        data = state.learner.prepare(data)
        if data.rows != state.rows or data.source.shape[0] != len(state.targets.y):
            raise ValueError("step needs the same data that init was given, prepared in the same way.")
        after, info = _round(state.anonymous(), data.features.owned())
    return after.replace(rows=state.rows, schema=state.schema), info


@jit
def _round(state: State, data: Features) -> tuple[State, Info]:
    return data.run(functools.partial(_boost_once, data=data), state)


def _boost_once(state: State, data: Features) -> tuple[State, Info]:
    rule, targets = state.rule, state.targets
    key = jax.random.fold_in(jax.random.wrap_key_data(state.key, impl="threefry2x32"), state.rounds_used)
    sample_key, learner_key = jax.random.split(key)

    task = rule.task(state.rule_state, state.distribution.weights, targets)
    if state.sampler is not None:
        task = state.sampler.sample(task, targets, sample_key)
    vote = functools.partial(rule.vote, labels=targets.labels)
    hypothesis, votes = state.learner.train(data, task, learner_key, vote)
    verdict = rule.weigh(votes, state.rule_state, state.distribution, targets)

    # A round that does not count has alpha 0, which freezes the state with no copy of it.
    running = state.status_code == int(Status.COMPLETED)
    sound = jnp.isfinite(jnp.abs(votes).max()) & (state.rule_state.alpha_sum + verdict.alpha < _MAX_ALPHA_SUM)
    alpha = jnp.where(running & sound, verdict.alpha, 0)
    rule_state = rule.update(state.rule_state, alpha, jnp.where(sound, votes, 0), targets)
    distribution = rule.distribution(rule_state, targets)

    # A random learner may only have been unlucky.
    spent = (state.last_error > rule.spent_error) & (rule_state.alpha_sum > NEGLIGIBLE)
    hopeless = verdict.useless & (spent | (not state.is_random))
    diverged = ~sound | (rule.log_loss(rule_state, distribution, targets) > _MAX_LOG_LOSS)
    stops = {Status.PERFECT: sound & verdict.perfect, Status.DIVERGED: diverged, Status.NO_EDGE: hopeless}
    status = jnp.where(running, first_status(stops), state.status_code)
    counts = running & ((alpha > 0) | (status == int(Status.COMPLETED)))
    bound = jnp.exp(jnp.minimum(rule.log_bound(rule_state, distribution, targets), _MAX_LOG_LOSS))
    after = state.replace(
        rule_state=rule_state,
        distribution=distribution,
        rounds_used=state.rounds_used + counts,
        status_code=status,
        last_error=jnp.where(counts, verdict.error, state.last_error),
    )
    info = Info(
        jnp.where(sound, verdict.error, 1), alpha, targets.error(rule_state.scores), bound, hypothesis
    )
    return after, info


def round_shapes(state: State, data: Features) -> Info:
    """The shapes of one round's record, without running it."""
    return _round.eval_shape(state, data)[1]


@functools.partial(jit, static_argnames="length")
def run_rounds(
    state: State, data: Features, length: int, count: Array | None = None, watch: Partial | None = None
) -> tuple[State, Any]:
    """Scan over `length` rounds, for an anonymous state and data.

    Args:
        count: skip the rounds past this number or past a stop, so that one program serves any number.
            That is for concrete fits only: under `vmap`, a branch would copy the data for each run.
        watch: a function of the state after each round, to be recorded in place of the round's `Info`.
    """

    def skip() -> Info:
        return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), round_shapes(state, data))

    def one(carry: State, i: Array) -> tuple[State, Any]:
        if count is None:
            after, info = _round(carry, data)
        else:
            wanted = (i < count) & (carry.status_code == int(Status.COMPLETED))
            after, info = lax.cond(wanted, lambda: _round(carry, data), lambda: (carry, skip()))
        return after, info if watch is None else watch(after)

    return lax.scan(one, state, jnp.arange(length))
