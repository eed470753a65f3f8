"""Reading the pickles of release 0.1.0, which name each class by its module and hold JAX arrays."""

import pickle
from typing import Any, BinaryIO

import numpy as np

from jaxboost._core.names import class_named
from jaxboost._model.model import require_held

# That release's modules for what a model or cascade cached when it predicted.
_CACHES = {f"jaxboost.{name}" for name in ("ensemble", "forest", "scoring", "search.plan", "vision.scan")}


def load(file: BinaryIO) -> Any:
    """The content of an open file from `pickle.dump` or `joblib.dump`."""
    try:
        from joblib import numpy_pickle, numpy_pickle_utils
    except ImportError:
        return _with_our_classes(pickle.Unpickler)(file).load()
    # joblib reads plain pickles too. Its `load` takes no unpickler, so these are the steps of it.
    if compressor := numpy_pickle_utils._COMPRESSORS.get(numpy_pickle_utils._detect_compressor(file)):
        file = compressor.decompressor_file(file)
    with file:
        return _with_our_classes(numpy_pickle.NumpyUnpickler)("", file, None).load()


def _with_our_classes(base: Any) -> Any:
    class Unpickler(base):
        def find_class(self, module: str, name: str) -> Any:
            package = module.partition(".")[0]
            if (package, name) == ("jax", "_reconstruct_array"):
                return _read_array
            if module in _CACHES:
                return _Cache
            # The names of the file format are those that the classes had in that release.
            return (package == "jaxboost" and class_named(name)) or super().find_class(module, name)

    return Unpickler


class _Cache:
    """Stands in for a cached value, which its owner then drops."""

    def __new__(cls, *_: Any) -> "_Cache":
        return super().__new__(cls)


def _read_array(make: Any, arguments: Any, state: Any, _: Any) -> np.ndarray:
    """A pickled JAX array as a NumPy array."""
    array = make(*arguments)
    array.__setstate__(state)
    require_held(array.dtype)
    return array
