"""What a fit in progress and a fitted model both tell about themselves."""

from typing import Any

from jax import Array

from jaxboost._core.pytree import is_traced
from jaxboost._core.status import Status
from jaxboost.rules.base import NEGLIGIBLE


def has_few_votes(alpha: Any, used: Any) -> Any:
    """Whether fewer than a quarter of the `used` rounds got a vote, or none did.

    Guessing would get one in half of them, so a long fit that has merely converged has more.
    """
    votes = (alpha > 0).sum()
    return (4 * votes < used) | (votes == 0)


class Progress:
    """The `status` property of a state and of a model."""

    status_code: Array

    @property
    def status(self) -> Any:
        """Why the fit ended: a `Status`, or an array of their codes if it is traced or a batch."""
        code = self.status_code
        return code if is_traced(code) or code.ndim else Status(int(code))


def is_random(fit: Any) -> bool:
    """Whether the rounds of a state or a model depend on its key."""
    return fit.sampler is not None or fit.learner.is_random


def is_mostly_idle(fit: Any, alpha: Any, used: Any) -> Any:
    """Whether a random fit got almost no votes in its `used` rounds. More rounds may bring some."""
    return (has_few_votes(alpha, used) | (alpha.sum() <= NEGLIGIBLE)) & is_random(fit)
