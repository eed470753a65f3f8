"""Saving and loading: one versioned file of arrays and JSON, which can hold no code."""

import os
from typing import Any

from jaxboost._core.status import require
from jaxboost.storage import container, pickles, registry, values


def save(obj: Any, path: str | os.PathLike[str], *, note: str | None = None) -> None:
    """Write a model, a batch of models, a fitted estimator or a cascade to one file.

    The file is replaced atomically, so a failed save leaves an earlier one as it was.

    Args:
        obj: what to save.
        path: the file, under exactly this name.
        note: any text to keep with it; see `load_with_note`.

    Raises:
        ValueError: `obj` holds something that cannot be saved, such as a learner of your own.
    """
    require(
        registry.is_whole(obj),
        f"save(obj, path) takes a model, a fitted jaxboost estimator or a cascade; got {type(obj).__name__}.",
    )
    require(note is None or isinstance(note, str), f"note must be text; got {type(note).__name__}.")
    content, arrays = values.encode(obj)
    container.write(path, {"note": note, "content": content}, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, in this or any earlier release. Nothing in the file is run.

    The arrays are NumPy's. JAX is not started, so the process can fork afterwards.

    Raises:
        ValueError: the file is truncated, damaged, of another kind, or from a newer release.
    """
    return load_with_note(path)[0]


def load_with_note(path: str | os.PathLike[str]) -> tuple[Any, str | None]:
    """`load(path)`, and the note that was saved with it."""
    path = os.fspath(path)
    try:
        header, arrays = container.read(path)
        obj, note = values.decode(header["content"], arrays), header["note"]
        require(registry.is_whole(obj), "It holds no model, estimator or cascade.")
        require(note is None or isinstance(note, str), "Its note is not text.")
    except ValueError as error:
        raise ValueError(f"Cannot load {path}. {error}") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError) as error:  # a value of the wrong type
        raise ValueError(f"Cannot load {path}. Its header is inconsistent: {error!r:.200}") from error
    return obj, note


def load_pickle(path: str | os.PathLike[str]) -> Any:
    """`pickle.load` for a file from release 0.1.0, whose pickles name modules and hold JAX arrays.

    The built-in classes are found wherever they are now, and JAX is not started. Like any pickle, the
    file can run code, so open only one that you trust.

    Raises:
        ValueError: it holds a model that was fitted in 64 bits, and x64 is off.
    """
    with open(path, "rb") as file:
        return pickles.Unpickler(file).load()


def new_instance(name: str) -> Any:
    """An empty instance of a built-in class. Pickles refer to this function, so it must never move."""
    return object.__new__(registry.class_named(name))


def require_storable(*settings: Any) -> None:
    """Raise the `ValueError` that saving a model with these rules, learners or samplers would."""
    for setting in settings:
        if setting is not None:
            registry.name_of(setting)
