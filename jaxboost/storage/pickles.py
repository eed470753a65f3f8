"""Pickles that name the built-in classes as saved files do, and that hold their arrays as NumPy's."""

import copyreg
import pickle
from typing import Any

import jax
import numpy as np

from jaxboost import storage
from jaxboost._core.pytree import PyTree, is_traced, without_caches
from jaxboost._core.settings import Settings
from jaxboost._inputs.conversions import Categories, Shift
from jaxboost._inputs.schema import Schema
from jaxboost._model.model import Model, require_held
from jaxboost.storage import registry


def reduce(value: Any, protocol: Any = 2) -> Any:
    """`__reduce_ex__` for the library's classes. A user's subclass is named by its own module, as usual."""
    usual: Any = object.__reduce_ex__(value, max(protocol, 2))
    make, arguments, state, *rest = usual
    is_built_in = registry.is_built_in(value)
    if is_built_in:
        make, arguments = storage.new_instance, (type(value).__name__,)
    if isinstance(state, dict):
        state = without_caches(type(value), state)
        # Unpickling a JAX array starts the back end, and rounds 64 bits to 32 unless x64 is on.
        if isinstance(value, Model | Settings) or (is_built_in and isinstance(value, PyTree)):
            state = jax.tree.map(_as_numpy, state)
    return make, arguments, state, *rest


def _as_numpy(leaf: Any) -> Any:
    concrete = isinstance(leaf, jax.Array) and not is_traced(leaf)
    return (
        np.asarray(leaf) if concrete and not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf
    )


for _plain in (Schema, Categories, Shift):
    copyreg.pickle(_plain, reduce)


class Unpickler(pickle.Unpickler):
    """Finds the built-in classes by name, whatever their module was, and reads JAX arrays as NumPy's."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if (package, name) == ("jax", "_reconstruct_array"):
            return _read_array
        if module == "jaxboost.vision.scan":
            return _Cache
        if package == "jaxboost" and registry.has_name(name):
            return registry.class_named(name)
        return super().find_class(module, name)


class _Cache:
    """Stands in for the layout that a cascade of release 0.1.0 kept after a scan. It is dropped."""

    def __new__(cls, *_: Any) -> "_Cache":
        return super().__new__(cls)


def _read_array(make: Any, arguments: Any, state: Any, _: Any) -> np.ndarray:
    array = make(*arguments)
    array.__setstate__(state)
    require_held(array.dtype)
    return array
