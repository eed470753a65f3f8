"""Choosing the device for concrete work, and moving a model there."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from jaxboost._backend.compiled import eagerly
from jaxboost._backend.tuning import default_device, device_of, is_committed
from jaxboost._core import PyTree

T = TypeVar("T")
P = ParamSpec("P")


def x64_is_on() -> bool:
    return jax.config.jax_enable_x64  # type: ignore[attr-defined]


def _device_for(data: Any, model_leaf: Any) -> Any:
    """The device that concrete `data`, or else the model, is committed to. None means the default device.

    An uncommitted model stays where it was fitted, unless the caller has chosen a default device.
    """
    for leaf in (*jax.tree.leaves(data), model_leaf):
        if isinstance(leaf, jax.Array) and leaf.committed:
            return device_of(leaf)
    home = device_of(model_leaf)
    chosen = jax.config.jax_default_device is not None  # type: ignore[attr-defined]
    return None if chosen or home is None or home == default_device() else home


def running_on(device: Any) -> contextlib.AbstractContextManager[Any]:
    """`jax.default_device(device)`, unless that would change nothing but make JAX compile again."""
    same = device is None or device == default_device()
    return contextlib.nullcontext() if same else jax.default_device(device)


@contextlib.contextmanager
def beside(data: Any, model_leaf: Any) -> Iterator[Any]:
    """Work at once, even inside a trace, on the device of concrete `data` or else of a model. Gives it."""
    device = _device_for(data, model_leaf)
    with eagerly(), running_on(device):
        yield device


def beside_data(function: Callable[P, T]) -> Callable[P, T]:
    """Make `function` run on the device of its first argument, `X` or `data`, if that is on one."""

    @functools.wraps(function)
    def placed(*args: P.args, **kwargs: P.kwargs) -> T:
        X = args[0] if args else kwargs.get("X", kwargs.get("data"))
        with running_on(device_of(X) if isinstance(X, jax.Array | PyTree) else None):
            return function(*args, **kwargs)

    return placed


def is_host_work(tree: Any) -> bool:
    """Whether the default device is a CPU, and no concrete leaf is on another device."""
    device = default_device()
    arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    return device.platform == "cpu" and all(array.devices() == {device} for array in arrays)


def on_default_device(tree: T) -> T:
    """Concrete leaves as uncommitted arrays, which go with data on any devices. Sharded ones stay."""
    here = {default_device()}

    def released(leaf: Any) -> Any:
        moves = isinstance(leaf, jax.Array) and (leaf.committed or leaf.devices() != here)
        return np.asarray(leaf) if moves and leaf.is_fully_replicated else leaf

    return jax.device_put(jax.tree.map(released, tree))


def placed_like(tree: T, like: jax.Array) -> T:
    """Concrete leaves on the device of `like`, and committed to it if `like` is."""
    device = device_of(like)
    with eagerly(), running_on(device):
        return jax.device_put(tree, device if like.committed else None)


def committed_like(converted: T, original: Any) -> T:
    """What the host made of `original`, back on that array's device if it was committed to one."""
    left = isinstance(original, jax.Array) and is_committed(original) and not is_committed(converted)
    return placed_like(converted, original) if left else converted


def owned(tree: T) -> T:
    """`tree` with its NumPy leaves copied, so that nobody else can change them."""
    return jax.tree.map(lambda leaf: np.array(leaf) if isinstance(leaf, np.ndarray) else leaf, tree)
