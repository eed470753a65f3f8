"""Saving and loading: one versioned file of arrays and JSON, which can hold no code."""

import os
from typing import Any

from jaxboost._core.names import new_instance
from jaxboost._format import files
from jaxboost._model import saving  # noqa: F401, for it registers Model
from jaxboost.storage import _old_pickles

__all__ = ["load", "load_pickle", "load_with_note", "save"]

# The one name of this library that a pickle holds, so it must stay importable from here.
new_instance.__module__ = __name__


def save(obj: Any, path: str | os.PathLike[str], *, note: str | None = None) -> None:
    """Write a model, a batch of models, a fitted estimator or a cascade to one file.

    The file is replaced atomically, so a failed save leaves an earlier one as it was.

    Args:
        obj: what to save.
        path: the file, under exactly this name.
        note: any text to keep with it; see `load_with_note`.

    Raises:
        ValueError: `obj` holds something that cannot be saved, such as a learner of your own.

    Example:
        >>> import pathlib, tempfile
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "model.jaxboost")
        ...     jb.save(jb.fit(X, y, rounds=20), path)
        ...     path.read_bytes()[:8]
        b'JAXBOOST'
    """
    files.save(obj, path, note)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, in this or any earlier release. Nothing in the file is run.

    The arrays are NumPy's. JAX is not started, so the process can fork afterwards.

    Raises:
        ValueError: the file is truncated, damaged, of another kind, or from a newer release.

    Example:
        >>> import tempfile
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = jb.fit(X, y, rounds=20)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jb.save(model, f"{folder}/model.jaxboost")
        ...     loaded = jb.load(f"{folder}/model.jaxboost")
        >>> np.array_equal(loaded.decision_function(X), model.decision_function(X))
        True
    """
    return load_with_note(path)[0]


def load_with_note(path: str | os.PathLike[str]) -> tuple[Any, str | None]:
    """`load(path)`, and the note that was saved with it.

    Example:
        >>> import tempfile
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jb.save(jb.fit(X, y, rounds=20), f"{folder}/model.jaxboost", note="March extract")
        ...     model, note = jb.storage.load_with_note(f"{folder}/model.jaxboost")
        >>> model.rounds, note
        (20, 'March extract')
    """
    return files.load_with_note(path)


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
        return _old_pickles.load(file)
