"""Frozen dataclasses that JAX can trace through."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax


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
        jax.tree_util.register_dataclass(cls)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap`, `scan` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
