"""The first use of a Mosaic kernel in a process: a small trial against the portable code.

Mosaic's interface is experimental. A kernel is used with any version of JAX on which it passes.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxboost._backend.compiled import eagerly
from jaxboost._backend.tuning import Tuning, tuning_for


@functools.cache
def passes(trial: Callable[[Tuning], Any]) -> bool:
    """Whether `trial(tuning)` gives the same with the kernels as without, on a card that can run them."""
    try:
        card = next(device for device in jax.local_devices(backend="cuda") if tuning_for(device).mosaic)
        with eagerly(), jax.default_device(card), jax.enable_x64(False):
            found, expected = (trial(tuning) for tuning in (tuning_for(card), tuning_for(card).portable()))
            np.testing.assert_allclose(found, expected, rtol=1e-5 * (expected.dtype.kind == "f"))
    except Exception as error:  # whatever went wrong, the portable code gives the same model
        cause = f"{type(error).__name__}: {str(error).strip():.200}"
        message = f"A GPU kernel does not work with JAX {jax.__version__}, so fits will be slower. {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return False
    return True
