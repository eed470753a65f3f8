"""Choosing the device for a concrete prediction, and moving a model there."""

import contextlib
from typing import Any, TypeVar

import jax
import numpy as np

from jaxboost.search.plan import default_device

T = TypeVar("T")


def only_device(array: Any) -> Any:
    """The device of a concrete JAX array, or None if it is spread over several or is no such array."""
    if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
        return None
    devices = array.devices()
    return next(iter(devices)) if len(devices) == 1 else None


def device_for(data: Any, model_leaf: Any) -> Any:
    """The device that concrete `data`, or else the model, is committed to. None means the default device.

    An uncommitted model stays where it was fitted, unless the caller has chosen a default device.
    """
    for leaf in (*jax.tree.leaves(data), model_leaf):
        if isinstance(leaf, jax.Array) and leaf.committed:
            return only_device(leaf)
    home = only_device(model_leaf)
    chosen = jax.config.jax_default_device is not None  # type: ignore[attr-defined]
    return None if chosen or home is None or home == default_device() else home


def running_on(device: Any) -> contextlib.AbstractContextManager[Any]:
    """`jax.default_device(device)`, unless that would change nothing but make JAX compile again."""
    same = device is None or device == default_device()
    return contextlib.nullcontext() if same else jax.default_device(device)


def on_default_device(tree: T) -> T:
    """Concrete leaves as uncommitted arrays, which go with data on any devices. Sharded ones stay."""
    here = {default_device()}

    def released(leaf: Any) -> Any:
        moves = isinstance(leaf, jax.Array) and (leaf.committed or leaf.devices() != here)
        return np.asarray(leaf) if moves and leaf.is_fully_replicated else leaf

    return jax.device_put(jax.tree.map(released, tree))


def placed_like(tree: T, like: jax.Array) -> T:
    """Concrete leaves on the device of `like`, and committed to it if `like` is."""
    device = only_device(like)
    with running_on(device):
        return jax.device_put(tree, device if like.committed else None)
