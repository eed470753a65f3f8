"""Class probabilities from one-vs-rest scores."""

from typing import Any

import jax.numpy as jnp
import numpy as np

_NEWTON_STEPS = 4
_LEAST_SLOPE = 1e-4


def one_vs_rest_logits(scores: Any) -> Any:
    """Logits from `[..., classes]` half log-odds of each class against the rest, as NumPy or JAX arrays.

    A model keeps such scores only up to a shift. This finds the one at which their sigmoids sum to 1.
    A softmax of the scores themselves would normalise the odds, and so understate the rarer classes.
    """
    xp: Any = np if isinstance(scores, np.ndarray) else jnp
    present = scores > -xp.inf
    odds = xp.maximum(2 * (scores - scores.max(-1, keepdims=True)), xp.finfo(scores.dtype).min / 4)
    leads = xp.arange(odds.shape[-1]).reshape(*[1] * (odds.ndim - 1), -1) == odds.argmax(-1, keepdims=True)
    odds -= xp.where(leads, -xp.inf, odds).max(-1, keepdims=True) / 2  # exact for two classes
    for _ in range(_NEWTON_STEPS):  # on the logarithm of the sum, which is nearly linear in the shift
        chances = xp.where(present, 1 / (1 + xp.exp(xp.minimum(-odds, 40))), 0)
        total, slope = chances.sum(-1, keepdims=True), (chances * (1 - chances)).sum(-1, keepdims=True)
        odds -= total * xp.log(total) / xp.maximum(slope, _LEAST_SLOPE)
    return xp.where(present, -xp.logaddexp(0, -odds), -xp.inf)
