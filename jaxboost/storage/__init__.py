"""Saving and loading: one versioned file of arrays and JSON, which can hold no code."""

import os
from typing import Any

from jaxboost.status import require
from jaxboost.storage import container, registry, values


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


def require_storable(*settings: Any) -> None:
    """Raise the `ValueError` that saving a model with these rules, learners or samplers would."""
    for setting in settings:
        if setting is not None:
            registry.name_of(setting)
