"""What one round hands to the next."""

import functools
from typing import Any, Self

from jax import Array

from jaxboost.compiled import jit
from jaxboost.inputs.labels import Truth
from jaxboost.inputs.schema import Schema
from jaxboost.learners import Learner
from jaxboost.pytree import PyTree, is_traced, static
from jaxboost.rules.base import NEGLIGIBLE, Distribution, Rule, Tally
from jaxboost.sampling import Sampler
from jaxboost.status import Status


def has_few_votes(alpha: Any, used: Any) -> Any:
    """Whether fewer than a quarter of the `used` rounds got a vote, or none did.

    Guessing would get one in half of them, so a long fit that has merely converged has more.
    """
    votes = (alpha > 0).sum()
    return (4 * votes < used) | (votes == 0)


class Progress:
    """The properties that a state and a model share."""

    status_code: Array
    learner: Learner
    sampler: Sampler | None

    @property
    def status(self) -> Any:
        """Why the fit ended: a `Status`, or an array of their codes if it is traced or a batch."""
        code = self.status_code
        return code if is_traced(code) or code.ndim else Status(int(code))

    @property
    def is_random(self) -> bool:
        """Whether the rounds depend on the key."""
        return self.sampler is not None or self.learner.is_random

    def is_mostly_idle(self, alpha: Any, used: Any) -> Any:
        """Whether a random fit has had almost no luck in its `used` rounds. More rounds may bring some."""
        return (has_few_votes(alpha, used) | (alpha.sum() <= NEGLIGIBLE)) & self.is_random


class State(Progress, PyTree):
    """A fit in progress. The features are no part of it, so a batch of states shares them."""

    tally: Tally
    distribution: Distribution
    rounds_used: Array
    status_code: Array  # COMPLETED for as long as the fit can go on
    last_error: Array
    truth: Truth
    rule: Rule
    learner: Learner
    sampler: Sampler | None
    key: Array  # the key's data; a round's key is `fold_in(key, round)`
    rows: int = static()  # without the padding
    schema: Schema | None = static()

    @property
    def weights(self) -> Array:
        """`[rows]`: the current distribution, summing to 1."""
        return _row_weights(self.distribution.weights, self.status_code.ndim, self.rows)

    def anonymous(self) -> Self:
        """The state without what compiled code need not know; see `Data.anonymous`."""
        return self.replace(rows=self.truth.weights.shape[-1], schema=None)


@functools.partial(jit, static_argnums=(1, 2))
def _row_weights(weights: Array, batch_axes: int, rows: int) -> Array:
    return (weights.sum(-1) if weights.ndim > batch_axes + 1 else weights)[..., :rows]
