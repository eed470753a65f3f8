"""Early stopping. It depends only on the validation curve, so it is the same with and without a trace."""

import dataclasses
from typing import Any

import numpy as np

from jaxboost.inputs.labels import read_weights, read_y, require_known
from jaxboost.inputs.schema import Encoded
from jaxboost.model import Model
from jaxboost.pytree import array_module, is_traced
from jaxboost.records import on_host, stopped_at
from jaxboost.state import State
from jaxboost.status import Status, is_usable, require, require_count


@dataclasses.dataclass
class Validation:
    """Held-out rows, and when a concrete fit should next look at them."""

    rows: tuple[Encoded, Any, Any]
    patience: int
    next_check: int

    @classmethod
    def of(cls, validation: Any, patience: int | None, state: State) -> "Validation | None":
        """Check the arguments of `fit` now, before any time is spent."""
        if validation is None:
            require(patience is None, "patience needs validation=(X, y).")
            return None
        require(
            isinstance(validation, tuple | list) and len(validation) in (2, 3), "validation must be (X, y)."
        )
        if patience is not None:
            require_count("patience", patience, 1)
        assert state.schema is not None
        labels = state.truth.labels
        try:
            source = state.schema.read(validation[0])
            require(source.shape[0] > 0, "X has no rows.")
            y = read_y(validation[1], source.shape[0], labels.kind == "regression")
            labels.check_shape(y)
            require_known(y, labels.classes)
            weights = read_weights(validation[2] if len(validation) == 3 else None, len(y))
        except ValueError as error:
            raise ValueError(f"In validation: {error}") from None
        patience = patience or 2**30
        return cls((Encoded(source, state.schema), y, weights), patience, patience + 1)

    def has_run_out(self, model: Model) -> bool:
        """Whether the patience has run out. Each check scores all rounds, so checks grow further apart."""
        best, tried, _ = self._judge(model)
        self.next_check = max(int(best) + self.patience, model.rounds * 5 // 4)
        return bool(tried - best >= self.patience)

    def keep_best(self, model: Model) -> Model:
        """The model as if it had stopped after its best round."""
        best, tried, errors = self._judge(model)
        xp = array_module(best, model)
        used, status = on_host((model.rounds_used, model.status_code))
        kept = xp.minimum(best, used).astype(np.int32)
        status = xp.where((kept < used) & is_usable(status), np.int32(Status.EARLY_STOPPED), status)
        status = xp.where(xp.isnan(errors).any() & is_usable(status), np.int32(Status.BAD_LABELS), status)
        errors = errors[xp.minimum(xp.arange(model.rounds), tried - 1)]
        return model.with_rounds(stopped_at(model.infos, kept, model.rounds), kept, status, errors)

    def _judge(self, model: Model) -> tuple[Any, Any, Any]:
        """The best round and the last one tried, counted from 1, and the error after each."""
        rounds = model.rounds
        if not is_traced(model):  # only the rounds that were run, in one of a few lengths that share code
            length = max(1 << (int(model.rounds_used) - 1).bit_length(), 64)
            model = model.with_rounds(
                stopped_at(model.infos, model.rounds_used, length), model.rounds_used, model.status_code
            )
        errors = on_host(model.staged_error(*self.rows))
        errors = errors[np.minimum(np.arange(rounds), len(errors) - 1)]
        xp = array_module(errors)
        # The same wrong rows can add up to sums that differ in the last bit.
        record = xp.concatenate(
            [xp.ones(1, bool), errors[1:] < xp.minimum.accumulate(errors)[:-1] * (1 - 1e-6)]
        )
        index = xp.arange(rounds)
        best = xp.maximum.accumulate(xp.where(record, index, 0))
        last = xp.where(index - best >= self.patience, index, rounds - 1).min()
        return best[last] + 1, last + 1, errors
