"""The compiled functions behind a model's methods. Each takes an ensemble and whether it is usable."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxboost._backend.compiled import eagerly, jit
from jaxboost._backend.placement import device_for, on_default_device, running_on
from jaxboost._backend.tuning import default_device
from jaxboost._core.status import is_usable
from jaxboost._core.targets import Targets, encode
from jaxboost._model.ensemble import Ensemble, by_columns
from jaxboost._model.median import median_rounds
from jaxboost._model.packed import Forest
from jaxboost._model.records import on_host, take_rounds
from jaxboost.learners import Tree
from jaxboost.rules.base import RuleState
from jaxboost.sources import Matrix, Source, with_rounded_rows

Finish = Callable[[Ensemble, Array], Array]
"""Turns scores into a result, row by row."""

_CHUNK = 64


@functools.partial(jit, static_argnums=0)
def for_each_model(
    function: Callable[..., Array], ensemble: Ensemble, status: Array, *arguments: Any
) -> Array:
    """`function(ensemble, *arguments)` over any batch axes, with the results of bad fits marked."""

    def one(ensemble: Ensemble, status: Array) -> Array:
        return _marked(is_usable(status), function(ensemble, *arguments))

    for _ in status.shape:
        one = jax.vmap(one)
    return one(ensemble, status)


def _marked(good: Array, result: Array) -> Array:
    """`result`, or else a value that cannot be mistaken for one."""
    if result.dtype == bool:
        return result
    if jnp.issubdtype(result.dtype, jnp.floating):
        return jnp.where(good, result, jnp.nan)
    info = jnp.iinfo(result.dtype)
    return jnp.where(good, result, np.array(info.min or info.max, result.dtype))


def current_setting() -> tuple[Any, bool]:
    """The default device and whether x64 is on. What is laid out under one setting serves only that."""
    return default_device(), jax.config.jax_enable_x64  # type: ignore[attr-defined]


class Scorer:
    """Scores concrete rows with one concrete model, in programs that serve any number of rounds."""

    def __init__(self, ensemble: Ensemble, used: int, width: int) -> None:
        self._ensemble, self._used, self._width = ensemble, used, width
        self._setting = current_setting()
        self._others: dict[Any, Scorer] = {}

    def map_scores(self, finish: Finish, source: Source) -> Array | np.ndarray:
        """`finish` of the scores, on the host or on the device, whichever needs no copy."""
        with self._beside(source) as scorer:
            return scorer._map_scores(finish, source)

    def stages(self, source: Source) -> Iterator[np.ndarray]:
        """A classifier's scores after each round that it used. One chunk of rounds is in memory at a time."""
        rows = source.shape[0]
        with self._beside(source) as scorer:
            # A copy, since the caller runs between the chunks and may change X.
            started, chunks = scorer._start(owned(source)), scorer._chunks
            source, scores = jax.device_put(started, device_for(started, chunks[0].alpha))

        def each(scores: Array) -> Iterator[np.ndarray]:
            for i, chunk in enumerate(chunks):
                scores, stages = _running_scores(chunk, scores, source)
                yield from np.asarray(stages)[: self._used - i * _CHUNK, :rows]

        return each(scores)

    @contextlib.contextmanager
    def _beside(self, source: Source) -> Iterator["Scorer"]:
        """Make the device for `source` the default, and give the scorer whose arrays are on it."""
        with eagerly(), running_on(device_for(source, self._ensemble.alpha)):
            setting = current_setting()
            if setting != self._setting and setting not in self._others:
                self._others[setting] = Scorer(self._ensemble, self._used, self._width)
            yield self._others.get(setting, self)

    def _map_scores(self, finish: Finish, source: Source) -> Array | np.ndarray:
        def finish_rows(scores: Any) -> Any:
            return scores if finish is as_they_are else _finish(finish, self._finisher, scores)

        rows = source.shape[0]
        if type(self._ensemble.learner) is Tree and self._used and rows and _is_matrix_on_cpu(source):
            return self._forest.map_scores(finish_rows, np.asarray(source.host_view()))
        source, scores = self._start(source)
        for chunk in self._chunks:
            scores = _add_scores(chunk, scores, source)
        result = jax.block_until_ready(finish_rows(scores))  # it may be reading the caller's X in place
        return result if len(result) == rows else np.asarray(result)[:rows]

    def _start(self, source: Source) -> tuple[Source, Any]:
        """The source, padded and placed for reading once for each chunk, and its scores before any round."""
        rows, features = source.shape
        source = with_rounded_rows(source)
        if len(self._chunks) > 1 and isinstance(source, Matrix):
            reread = isinstance(self._ensemble.learner, Tree) and len(self._chunks) * _CHUNK >= features
            source = by_columns(source) if reread and rows > 256 else jax.device_put(source)
        return source, np.zeros((source.shape[0], *self._ensemble.labels.score_shape), jnp.result_type(float))

    @functools.cached_property
    def _finisher(self) -> Ensemble:
        return on_default_device(self._ensemble.replace(hypotheses=None, alpha=None))

    @functools.cached_property
    def _forest(self) -> Forest:
        return Forest(on_host(self._ensemble), self._used, self._width)

    @functools.cached_property
    def _chunks(self) -> list[Ensemble]:
        """The ensemble in chunks of one size."""
        ensemble, used = self._finisher, self._used
        size = median_rounds(used) if ensemble.labels.kind == "regression" else _CHUNK
        rounds = on_host((self._ensemble.hypotheses, self._ensemble.alpha))
        if not len(self._ensemble.alpha):
            rounds = jax.tree.map(lambda x: np.zeros((1, *x.shape[1:]), x.dtype), rounds)
        chunks = []
        for start in range(0, max(used, 1), size):
            index = np.arange(start, start + size)
            part, weights = take_rounds(rounds, np.minimum(index, max(used - 1, 0)))
            chunks.append(ensemble.replace(hypotheses=part, alpha=np.where(index < used, weights, 0)))
        return jax.device_put(chunks)


def owned(tree: Any) -> Any:
    """`tree` with its NumPy leaves copied, so that nobody else can change them."""
    return jax.tree.map(lambda leaf: np.array(leaf) if isinstance(leaf, np.ndarray) else leaf, tree)


def _is_matrix_on_cpu(source: Source) -> bool:
    """Whether a source is a matrix in the host's memory, to be scored there."""
    device = default_device()
    if device.platform != "cpu" or not isinstance(source, Matrix):
        return False
    return not isinstance(source.values, jax.Array) or source.values.devices() == {device}


_add_scores = jit(Ensemble.add_scores)


@jit
def _running_scores(chunk: Ensemble, scores: Array, source: Source) -> tuple[Array, Array]:
    return chunk.scan(lambda total, alpha, votes: (total + alpha * votes,) * 2, scores, source)


@functools.partial(jit, static_argnums=0)
def _finish(finish: Finish, ensemble: Ensemble, scores: Array) -> Array:
    return finish(ensemble, scores)


@functools.cache
def finished(finish: Finish) -> Callable[[Ensemble, Source], Array]:
    return lambda ensemble, source: finish(ensemble, ensemble.scores(source))


@functools.cache
def staged(finish: Finish) -> Callable[[Ensemble, Source], Array]:
    return lambda ensemble, source: ensemble.staged(source, functools.partial(finish, ensemble))


def as_they_are(ensemble: Ensemble, scores: Array) -> Array:
    return scores


def labels(ensemble: Ensemble, scores: Array) -> Array:
    if ensemble.labels.kind == "regression":
        return scores
    # Taken from the probabilities, so that the two agree even where rounding ties them.
    chances = probabilities(ensemble, scores)
    return ensemble.labels.classes[
        (chances > 0.5).astype(int) if ensemble.labels.kind == "multilabel" else chances.argmax(-1)
    ]


def small_integer_labels(ensemble: Ensemble, scores: Array) -> Array:
    return labels(ensemble, scores).astype(jnp.int8)


def probabilities(ensemble: Ensemble, scores: Array) -> Array:
    space = ensemble.labels
    if space.kind == "multilabel":
        return jax.nn.sigmoid(2 * scores)
    return jax.nn.softmax(ensemble.rule.logits(scores, space))[..., : len(space.classes)]


def _with_targets(function: Callable[..., Array]) -> Callable[..., Array]:
    """Let a function of `Targets` take labels and weights. Bad traced ones mark its result."""

    @functools.wraps(function)
    def wrapped(ensemble: Ensemble, source: Source, y: Array, weights: Array, *rest: Any) -> Array:
        targets, status = encode(y, weights, ensemble.labels.classes, ensemble.labels.kind)
        return _marked(
            is_usable(status), function(ensemble, source, targets.replace(labels=ensemble.labels), *rest)
        )

    return wrapped


@_with_targets
def staged_error(ensemble: Ensemble, source: Source, targets: Targets) -> Array:
    return ensemble.staged(source, targets.error)


def _staged_margins(ensemble: Ensemble, source: Source, targets: Targets) -> tuple[Array, Array]:
    """The normalised margins after the last round, and their sum over the rounds that count."""
    one_score = targets.labels.binary or targets.labels.kind == "multilabel"

    def normalised(scores: Array, reach: Array) -> Array:
        if one_score:
            lead = targets.signs * scores
        else:
            lead = targets.own(scores) - jnp.where(
                targets.signs > 0, -jnp.inf, targets.labels.by_class(scores)
            ).max(1)
        return jnp.clip(lead / jnp.where(reach > 0, reach, 1), -1, 1)

    def add(carry: tuple[Array, Array, Array], alpha: Array, votes: Array) -> tuple[Any, None]:
        scores = carry[0] + alpha * votes
        reach = carry[1] + alpha * (jnp.abs(votes) if one_score else jnp.ptp(votes, axis=1))
        return (scores, reach, carry[2] + (alpha > 0) * normalised(scores, reach)), None

    scores = ensemble.no_scores(source)
    zero = scores if one_score else scores[:, 0]
    scores, reach, total = ensemble.scan(add, (scores, zero, zero), source)[0]
    return normalised(scores, reach), total


@_with_targets
def margins(ensemble: Ensemble, source: Source, targets: Targets) -> Array:
    return _staged_margins(ensemble, source, targets)[0]


@_with_targets
def suspects(ensemble: Ensemble, source: Source, targets: Targets) -> Array:
    return jnp.argsort(_staged_margins(ensemble, source, targets)[1].reshape(len(targets.y), -1).min(1))


def replay(ensemble: Ensemble, source: Source, targets: Targets, t: Any) -> RuleState:
    """The rule_state after `t` rounds, by the same updates as in the fit."""
    rule = ensemble.rule
    ensemble = ensemble.replace(alpha=jnp.where(jnp.arange(len(ensemble.alpha)) < t, ensemble.alpha, 0))
    update = lambda rule_state, alpha, votes: (rule.update(rule_state, alpha, votes, targets), None)  # noqa: E731
    return ensemble.scan(update, rule.start(targets), source, centred=False)[0]


@_with_targets
def weights_at(ensemble: Ensemble, source: Source, targets: Targets, t: Any) -> Array:
    weights = ensemble.rule.distribution(replay(ensemble, source, targets, t), targets).weights
    return weights.reshape(len(weights), -1).sum(1)
