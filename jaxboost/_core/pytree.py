"""Frozen dataclasses that JAX can trace through."""

import dataclasses
import functools
from typing import Any, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np


def static(**options: Any) -> Any:
    """Declare a field that is part of the compiled program, such as a size, and not a leaf."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class PyTree:
    """Base class whose subclasses are frozen dataclasses, registered as pytrees.

    Every field is a leaf, to be mapped over or differentiated, unless declared with `static`.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)
        _register(cls)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def __reduce_ex__(self, protocol: Any) -> Any:
        from jaxboost.storage import pickles

        return pickles.reduce(self, protocol)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(without_caches(type(self), state))


def without_caches(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """An instance's attributes, without the values of its cached properties."""
    cached = functools.cached_property
    return {name: value for name, value in state.items() if not isinstance(getattr(cls, name, None), cached)}


def _register(cls: Any) -> None:
    """Like `jax.tree_util.register_dataclass`, but the structure includes the class.

    JAX finds two dataclasses with equally many leaves equal in structure, so its caches could
    serve one rule with the code of another.
    """
    statics = [field.name for field in dataclasses.fields(cls) if field.metadata.get("static")]
    leaves = [field.name for field in dataclasses.fields(cls) if field.name not in statics]
    keys = [jax.tree_util.GetAttrKey(name) for name in leaves]

    def flatten(tree: Any) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(tree, name) for name in leaves], (cls, *[getattr(tree, name) for name in statics])

    def flatten_with_keys(tree: Any) -> tuple[Any, tuple[Any, ...]]:
        children, structure = flatten(tree)
        return list(zip(keys, children, strict=True)), structure

    def unflatten(structure: tuple[Any, ...], children: Any) -> Any:
        tree = object.__new__(cls)  # with no checks, as the leaves may be placeholders
        vars(tree).update(zip([*statics, *leaves], [*structure[1:], *children], strict=True))
        return tree

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap`, `scan` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def array_module(*trees: Any) -> Any:
    """`jax.numpy` for traced values, else NumPy, which has nothing to compile for each new shape."""
    return jnp if is_traced(*trees) else np


def size_in_bytes(tree: Any) -> int:
    """The memory that the leaves take, or would take if they are only shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
