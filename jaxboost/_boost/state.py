"""What one round hands to the next."""

import functools
from typing import Self

from jax import Array

from jaxboost._backend.compiled import jit
from jaxboost._core.pytree import PyTree, static
from jaxboost._core.targets import Targets
from jaxboost._inputs.schema import Schema
from jaxboost._model.progress import Progress
from jaxboost.learners import Learner
from jaxboost.rules.base import Distribution, Rule, RuleState
from jaxboost.samplers import Sampler


class State(Progress, PyTree):
    """A fit in progress. The features are no part of it, so a batch of states shares them."""

    rule_state: RuleState
    distribution: Distribution
    rounds_used: Array
    status_code: Array  # COMPLETED for as long as the fit can go on
    last_error: Array
    targets: Targets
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
        return self.replace(rows=self.targets.weights.shape[-1], schema=None)


@functools.partial(jit, static_argnums=(1, 2))
def _row_weights(weights: Array, batch_axes: int, rows: int) -> Array:
    return (weights.sum(-1) if weights.ndim > batch_axes + 1 else weights)[..., :rows]
