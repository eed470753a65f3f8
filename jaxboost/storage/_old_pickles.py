"""Reading the pickles of release 0.1.0, which name each class by its module and hold JAX arrays."""

import os
import pickle
from typing import Any

import numpy as np

from jaxboost._core.names import CLASSES, ON_DEMAND, class_named
from jaxboost._model.fitted import require_held

# That release's modules for what a model or cascade cached when it predicted.
_CACHES = {f"jaxboost.{name}" for name in ("ensemble", "forest", "scoring", "search.plan", "vision.scan")}


def load_pickle(path: str | os.PathLike[str]) -> Any:
    """Read a file from `pickle.dump` or `joblib.dump`, also one of release 0.1.0.

    That release's pickles name modules that no longer exist, so `pickle.load` cannot open them. Here the
    built-in classes are found wherever they are now, and JAX is not started. Like any pickle, the file
    can run code, so open only one that you trust.

    Raises:
        ValueError: it is from release 0.1.0 and holds a model that was fitted in 64 bits, and x64 is off.

    Example:
        >>> import pathlib, pickle, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "learner.pickle")
        ...     _ = path.write_bytes(pickle.dumps(jb.Tree(depth=3)))
        ...     jb.storage.load_pickle(path).depth
        3
    """
    with open(path, "rb") as file:
        try:
            from joblib import numpy_pickle, numpy_pickle_utils
        except ImportError:
            return _with_our_classes(pickle.Unpickler)(file).load()
        # joblib reads plain pickles too. Its `load` takes no unpickler, so these are the steps of it.
        compressor = numpy_pickle_utils._COMPRESSORS.get(numpy_pickle_utils._detect_compressor(file))
        with compressor.decompressor_file(file) if compressor else file as content:
            return _with_our_classes(numpy_pickle.NumpyUnpickler)("", content, None).load()


def _with_our_classes(base: Any) -> Any:
    class Unpickler(base):
        def find_class(self, module: str, name: str) -> Any:
            package = module.partition(".")[0]
            if (package, name) == ("jax", "_reconstruct_array"):
                return _read_array
            if module in _CACHES:
                return _Cache
            # The names of the file format are those that the classes had in that release.
            is_named = package == "jaxboost" and name in CLASSES | ON_DEMAND
            return class_named(name) if is_named else super().find_class(module, name)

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
