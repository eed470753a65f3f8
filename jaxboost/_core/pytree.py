"""Frozen dataclasses that JAX can trace through."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jaxboost._core.names import CODECS, Fields, Record, fields_of


def static(**options: Any) -> Any:
    """Declare a field that is part of the compiled program, such as a size, and not a leaf.

    Example:
        >>> class Forest(jb.Learner):
        ...     trees: int = jb.static(default=10)
        ...     shrinkage: float = 0.5
        >>> jax.tree.leaves(Forest())
        [0.5]
    """
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class PyTree(Record):
    """Base class whose subclasses are frozen dataclasses, registered as pytrees.

    Every field is a leaf, to be mapped over or differentiated, unless declared with `static`.
    """

    def __init_subclass__(cls, **names: str) -> None:
        super().__init_subclass__(**names)
        dataclasses.dataclass(frozen=True)(cls)
        _register(cls)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def __getstate__(self) -> Fields:
        # Unpickling a JAX array starts the back end, and rounds 64 bits to 32 unless x64 is on. So only
        # the working values of a fit, such as its state and data, are pickled as they lie on the device.
        is_working_value = type(self).__module__.startswith("jaxboost.") and type(self) not in CODECS
        return fields_of(self) if is_working_value else jax.tree.map(_as_numpy, fields_of(self))


def _as_numpy(leaf: Any) -> Any:
    is_concrete = isinstance(leaf, jax.Array) and not is_traced(leaf)
    return np.asarray(leaf) if is_concrete and not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf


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
