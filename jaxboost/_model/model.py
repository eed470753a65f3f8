"""The fitted ensemble and its predictions."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxboost import explain
from jaxboost._backend.compiled import eagerly, require_unforked
from jaxboost._backend.placement import device_for, on_default_device, placed_like, running_on
from jaxboost._backend.tuning import device_of
from jaxboost._boost.state import State
from jaxboost._core.pytree import PyTree, array_module, is_traced, static
from jaxboost._core.status import Status, is_usable, require, require_count
from jaxboost._core.targets import Labels, Targets
from jaxboost._inputs.labels import read_weights, read_y, require_known
from jaxboost._inputs.schema import Encoded, Schema
from jaxboost._model import predictions
from jaxboost._model.ensemble import Ensemble
from jaxboost._model.progress import Progress
from jaxboost._model.records import History, Info, on_host, stopped_at, take_rounds
from jaxboost.learners import Learner
from jaxboost.rules.base import Rule, RuleState
from jaxboost.samplers import Sampler
from jaxboost.sources import Matrix, Source


class Model(Progress, PyTree):
    """A fitted ensemble: a plain pytree.

    `jax.vmap` of `fit` gives a batch of models. `models[i]` is one of them, and every prediction
    method of the batch gives its results with the batch's axes first.

    If traced input was bad, `status` says so, scores are NaN, and `predict` gives NaN or the least
    integer (the greatest, if unsigned). Such a model raises when it is used outside a trace.

    A prediction runs on the device that `X`, or else the model, is committed to. A model that was loaded
    or unpickled holds NumPy arrays, and copies them to a device when it first predicts there.

    Attributes:
        hypotheses: the weak hypotheses, stacked on a leading `[rounds]` axis; `Nodes` for trees. After a
            stop the last one repeats, unless that would take over 64 MiB: then the axis ends there.
        history: the error, alpha, training error and bound of each round.
        rounds_used: the number of rounds before the fit ended.
    """

    hypotheses: Any
    history: History
    rounds_used: Array
    status_code: Array
    labels: Labels
    rule: Rule
    learner: Learner
    sampler: Sampler | None
    key: Array
    schema: Schema = static()
    # Whether it was fitted in 64 bits. Static, since JAX rounds the leaves silently when x64 is off.
    _x64: bool = static(default=False)

    def __post_init__(self) -> None:
        dtype = getattr(getattr(self.history, "alpha", None), "dtype", "")
        if _x64_is_on() and dtype == "float64":
            vars(self)["_x64"] = True

    @classmethod
    def from_steps(cls, state: State, infos: Info) -> "Model":
        """The model of a hand-written loop, from its last state and all infos since `init`, stacked.

        For a batch, map this over the run axis: `jax.vmap(jb.Model.from_steps, (0, 1))` after a scan.
        """
        require(
            not state.status_code.ndim, "The state is a batch. Use jax.vmap, with the run axis of the infos."
        )
        xp, rounds = array_module(state, infos), len(infos.alpha)
        used, status = on_host((state.rounds_used, state.status_code))
        whole = require(used <= rounds, f"The state has run more rounds than the {rounds} in infos.")
        infos = stopped_at(infos, used, rounds)
        idle = (status == int(Status.COMPLETED)) & state.is_mostly_idle(infos.alpha, used)
        status = xp.where(idle, np.int32(Status.NO_EDGE), status)
        status = xp.where(whole, status, np.int32(Status.BAD_SETTING))
        history = History(infos.error, infos.alpha, infos.train_error, infos.bound)
        labels, rule, learner, sampler, key = on_host(
            (state.targets.labels, state.rule, state.learner, state.sampler, state.key)
        )
        return _placed(
            cls(
                infos.hypothesis,
                history,
                used,
                status,
                labels,
                rule,
                learner,
                sampler,
                key,
                state.schema or Schema(0),
            ),
            state.status_code,
        )

    @property
    def classes(self) -> Array:
        """The labels, in the order of the class axis."""
        return self.labels.classes

    @property
    def rounds(self) -> int:
        """The length of the round axis: the number of rounds that were asked for."""
        return self.history.alpha.shape[-1]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The axes that `jax.vmap` added; empty for one model."""
        return self.status_code.shape

    def __getitem__(self, index: Any) -> Self:
        if len(index if isinstance(index, tuple) else (index,)) > len(self.batch_shape):
            raise IndexError("Only the axes of a batch can be indexed. For the first rounds, use truncate.")
        return _placed(take_rounds(self, index), self.status_code)

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("Only a batch of models has a length. See rounds and rounds_used.")
        return self.batch_shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def decision_function(self, X: Any) -> Array:
        """The sum of alpha times the votes: `[rows]` for two classes, else `[rows, classes]`.

        A two-class score estimates half the log-odds (for `Mada`, all of it). Scores of more classes
        sum to zero. For regression this is the prediction.
        """
        return self.map_scores(predictions.as_they_are, X)

    def predict(self, X: Any) -> Array:
        """`[rows]` labels as given in `y`, `[rows, labels]` for multi-label data, or regression targets.

        Under a trace, boolean labels come as int8, which has room for the mark of a bad fit.
        """
        return self.map_scores(self._labelling, X)

    @property
    def _labelling(self) -> predictions.Finish:
        widen = is_traced(self.status_code) and self.classes.dtype == bool
        return predictions.small_integer_labels if widen else predictions.labels

    def predict_proba(self, X: Any) -> Array:
        """`[rows, classes]` probabilities, by the rule's link; for multi-label data, each label's own."""
        self._require_classifier("predict_proba")
        return self.map_scores(predictions.probabilities, X)

    def staged_decision_function(self, X: Any) -> Array:
        """`decision_function` after each round: `[rounds, rows, ...]`."""
        return self._staged(predictions.staged(predictions.as_they_are), self.read(X))

    def staged_predict(self, X: Any) -> Array:
        """`predict` after each round: `[rounds, rows, ...]`."""
        return self._staged(predictions.staged(self._labelling), self.read(X))

    def staged_error(self, X: Any, y: Any, weights: Any = None) -> Array:
        """`[rounds]`: the weighted share of wrong predictions after each round, or 1 - R^2 for regression."""
        return self._staged(predictions.staged_error, *self._read_rows(X, y, weights))

    def margins(self, X: Any, y: Any) -> Array:
        """`[rows]`: the true class's lead over the best other, as a share of the most it could be.

        It lies in [-1, 1], and is positive where the model is right (Schapire, Freund, Bartlett and
        Lee, 1998). Multi-label data has one for each label.
        """
        self._require_classifier("margins")
        return self.apply(predictions.margins, *self._read_rows(X, y, None))

    def weights_at(self, X: Any, y: Any, t: Any, weights: Any = None) -> Array:
        """`[rows]`: the training distribution after `t` rounds. Give the fit's sample `weights` again."""
        if not is_traced(t):
            require_count("t", t, 0, self.rounds)
        return self.apply(predictions.weights_at, *self._read_rows(X, y, weights), t)

    def suspects(self, X: Any, y: Any) -> Array:
        """`[rows]` row numbers of the training data, from the most likely to be mislabelled to the least.

        Rows are ranked by their margin averaged over the rounds. Late rounds can learn a wrong
        label, but only after the early ones have voted against it.
        """
        self._require_classifier("suspects")
        return self.apply(predictions.suspects, *self._read_rows(X, y, None))

    def contributions(self, X: Any) -> Array:
        """Exact Shapley values of the scores: `[rows, features + 1, ...]`, with the base value last.

        They are relative to the weighted training rows. See `jaxboost.explain.contributions`.
        """
        source = self.read(X)
        return self._run(lambda: explain.contributions(self, source), source)

    def feature_importances(self) -> Array:
        """`[features]`: the alpha-weighted mean of each tree's shares of its gain."""
        return explain.feature_importances(self)

    def describe(self, rounds: int | None = None) -> str:
        """A listing of the first `rounds` trees, by default all, with the features' names."""
        return explain.describe(self, rounds)

    def __repr__(self) -> str:
        return explain.summary(self)

    def truncate(self, t: int) -> Self:
        """The model after its first `t` rounds."""
        require_count("t", t, 0, self.rounds)
        xp, first = array_module(self), (slice(None),) * len(self.batch_shape) + (slice(t),)
        hypotheses, history = take_rounds((self.hypotheses, self.history), first)
        used, status = xp.asarray(self.rounds_used), xp.asarray(self.status_code)
        status = xp.where((t < used) & is_usable(status), np.int32(Status.COMPLETED), status)
        cut = self.replace(
            hypotheses=hypotheses,
            history=history,
            rounds_used=xp.minimum(used, np.int32(t)),
            status_code=status,
        )
        return _placed(cut, self.status_code)

    def encode(self, X: Any) -> Encoded:
        """`X` converted on the host, so that a frame, or columns beyond float32, can pass into `jit`."""
        self.require_precision()
        return Encoded(predictions.owned(self._convert(X)), self.schema)

    # The methods below are for the rest of the library.

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble(
            self.hypotheses, self._with_hypotheses(self.history.alpha), self.rule, self.learner, self.labels
        )

    @property
    def stored_rounds(self) -> int:
        """The number of rounds whose hypotheses are held: at least `rounds_used`, and usually `rounds`."""
        leaves = jax.tree.leaves(self.hypotheses)
        return leaves[0].shape[len(self.batch_shape)] if leaves else self.rounds

    def _with_hypotheses(self, record: Array) -> Array:
        """A record of the history, for the rounds whose hypotheses are held."""
        stored = self.stored_rounds
        return record if stored == self.rounds else on_host(record)[..., :stored]

    def _staged(self, function: Callable[..., Array], *arguments: Any) -> Array:
        """`apply` for a function with a result for each hypothesis. The last stands for later rounds."""
        stages = self.apply(function, *arguments)
        if self.stored_rounds == self.rounds:
            return stages
        whole = on_host(stages).take(np.arange(self.rounds), len(self.batch_shape), mode="clip")
        return whole if is_traced(whole) else placed_like(whole, stages)

    @property
    def infos(self) -> Info:
        history = self.history
        records = history.error, history.alpha, history.train_error, history.bound
        return Info(*jax.tree.map(self._with_hypotheses, records), self.hypotheses)  # type: ignore[call-arg]

    def anonymous(self) -> Self:
        """The model without what compiled code need not know; see `Data.anonymous`."""
        return self.replace(schema=Schema(0))

    def with_rounds(self, infos: Info, used: Any, status: Any, **curves: Any) -> Self:
        """The same model with other records. `curves` are the validation fields of `History`."""
        history = History(infos.error, infos.alpha, infos.train_error, infos.bound, **curves)
        model = self.replace(
            hypotheses=infos.hypothesis, history=history, rounds_used=used, status_code=status
        )
        return _placed(model, self.status_code)

    def replay(self, source: Source, targets: Targets, t: Any) -> RuleState:
        """The rule_state after `t` rounds."""
        return predictions.replay(self.ensemble, source, targets, t)

    def status_on_resuming(self) -> Array:
        """The status that a longer fit would have had here."""
        temporary = self.status_code == int(Status.EARLY_STOPPED)
        idle = self.is_mostly_idle(self.history.alpha, self.rounds_used)
        temporary |= (self.status_code == int(Status.NO_EDGE)) & idle
        return jnp.where(temporary, int(Status.COMPLETED), self.status_code)

    def require_usable(self) -> None:
        """Raise if the model is known to come from bad input, or cannot run in this process."""
        require_unforked()
        self.require_precision()
        if not is_traced(self.status_code):
            worst = Status(int(np.asarray(self.status_code).max(initial=0)))
            require(is_usable(worst), f"This model was fitted on bad input ({worst.name}). {worst.advice}")

    def require_precision(self) -> None:
        """Raise if a model that was fitted in 64 bits would be rounded, or has been."""
        if self._x64:
            require_held(np.float64)
            self.require_unrounded()

    def require_unrounded(self) -> None:
        """Raise if a model that was fitted in 64 bits has lost them."""
        require(
            not self._x64 or self.history.alpha.dtype == np.float64,
            "The model was fitted in 64 bits and has been rounded to 32, as JAX does while x64 is off. "
            "Use the original, with jax_enable_x64 on.",
        )

    def map_scores(self, finish: predictions.Finish, X: Any) -> Array:
        """`finish` of the scores of `X`."""
        source = self.read(X)
        if is_traced(self, source) or self.batch_shape:
            return self.apply(predictions.finished(finish), source)
        device = device_for(source, self.status_code)
        with eagerly():
            return jax.device_put(self.scorer.map_scores(finish, source), device)

    @functools.cached_property
    def scorer(self) -> predictions.Scorer:
        return predictions.Scorer(self.ensemble, int(self.rounds_used), self.schema.width)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The arrays may be maps of a file, and an older pickle holds what its conversions had cached.
        super().__setstate__(predictions.owned(state))
        conversions = tuple((j, copy.copy(conversion)) for j, conversion in self.schema.conversions)
        vars(self)["schema"] = dataclasses.replace(self.schema, conversions=conversions)
        self.__post_init__()

    def __copy__(self) -> Self:
        return self.replace()

    def __deepcopy__(self, memo: Any) -> Self:
        # Through the host, since JAX's own copy compiles for each shape, and rounds while x64 is off.
        return (
            self.replace() if is_traced(self) else _placed(predictions.owned(on_host(self)), self.status_code)
        )

    def _require_classifier(self, method: str) -> None:
        require(
            self.labels.kind != "regression", f"{method} needs a classifier, and this is a regression model."
        )

    def read(self, X: Any) -> Source:
        """`X`, checked and converted, for a model that is usable."""
        self.require_usable()
        source = self._convert(X)
        return _in_float32(source) if _x64_is_on() and self.history.alpha.dtype == np.float32 else source

    def _convert(self, X: Any) -> Source:
        """`X` under the model's schema. A conversion on the host does not change its device."""
        source, device = self.schema.read(X), device_of(X) if isinstance(X, Array) else None
        return source if device is None or not X.committed else _returned(source, device)

    def _read_rows(self, X: Any, y: Any, weights: Any) -> tuple[Source, Any, Any]:
        source = self.read(X)
        y = read_y(y, source.shape[0], self.labels.kind == "regression")
        self.labels.check_shape(y)
        require_known(y, self.classes)
        return source, y, read_weights(weights, source.shape[0])

    def apply(self, function: Callable[..., Array], *arguments: Any) -> Array:
        """Compile and call `function(ensemble, *arguments)` for this model, or each of a batch."""
        self.require_precision()
        if is_traced(self, arguments):
            return predictions.for_each_model(function, self.ensemble, self.status_code, *arguments)
        return self._run(
            lambda: predictions.for_each_model(function, *self._on_device(), *arguments), arguments
        )

    def _run(self, work: Callable[[], Array], data: Any) -> Array:
        """`work()` on the device for `data`. It has ended on return, as it may read `data` in place."""
        if is_traced(self, data):
            return work()
        device = device_for(data, self.status_code)
        with eagerly(), running_on(device):
            result = work()
            return jax.block_until_ready(result if device is None else jax.device_put(result, device))

    def _on_device(self) -> tuple[Ensemble, Array]:
        """The ensemble and the status on the default device, to which they are copied once."""
        setting = predictions.current_setting()
        if setting not in self._copies:
            self._copies[setting] = on_default_device((self.ensemble, self.status_code))
        return self._copies[setting]

    @functools.cached_property
    def _copies(self) -> dict[Any, tuple[Ensemble, Array]]:
        return {}


def _x64_is_on() -> bool:
    return jax.config.jax_enable_x64  # type: ignore[attr-defined]


def require_held(dtype: Any) -> None:
    """Raise if JAX would round a model's array of this type."""
    require(
        jax.dtypes.canonicalize_dtype(dtype) == dtype,
        "The model was fitted in 64 bits, and rounding it would change its predictions. "
        'Call jax.config.update("jax_enable_x64", True) first.',
    )


def _returned(tree: Any, device: Any) -> Any:
    """`tree` with any NumPy leaves on `device`."""
    with eagerly():
        return jax.tree.map(lambda x: jax.device_put(x, device) if isinstance(x, np.ndarray) else x, tree)


def _in_float32(source: Source) -> Source:
    """Stored values as a 32-bit fit saw them. In 64 bits, some lie on the other side of a threshold."""
    xp, largest = array_module(source), np.finfo(np.float32).max

    def rounded(values: Any) -> Any:
        if not isinstance(source, Matrix) and getattr(values, "dtype", "") != "float64":
            return values
        if values.dtype == np.float32:
            return values
        narrow, device = (
            xp.asarray(values, float).clip(-largest, largest).astype(np.float32),
            device_of(values),
        )
        return _returned(narrow, device) if device is not None and values.committed else narrow

    return jax.tree.map(rounded, source)


def _placed(model: Any, like: Any) -> Any:
    """A model with its leaves where `like` is: on a device or on the host. JAX must not round them."""
    if is_traced(model, like):
        return model
    if not isinstance(like, jax.Array) or (model._x64 and not _x64_is_on()):
        return jax.tree.map(np.asarray, model)
    require_unforked()
    return placed_like(model, like)
