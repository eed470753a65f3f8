"""Writing a model, estimator or cascade to a file, and reading it back. `jaxboost.storage` has the manual."""

import os
from typing import Any

from jaxboost._core.names import CODECS, Codec
from jaxboost._core.status import require
from jaxboost._format import container, values


def save(obj: Any, path: str | os.PathLike[str], note: str | None = None) -> None:
    """Write `obj` and a note to `path`, atomically."""
    require(
        _is_root(obj),
        f"save(obj, path) takes a model, a fitted jaxboost estimator or a cascade; got {type(obj).__name__}.",
    )
    require(note is None or isinstance(note, str), f"note must be text; got {type(note).__name__}.")
    content, arrays = values.encode(obj)
    container.write(path, {"note": note, "content": content}, arrays)


def load_with_note(path: str | os.PathLike[str]) -> tuple[Any, str | None]:
    """The checked content of a file, and its note."""
    path = os.fspath(path)
    try:
        header, arrays = container.read(path)
        obj, note = values.decode(header["content"], arrays), header["note"]
        require(_is_root(obj), "It holds no model, estimator or cascade.")
        require(note is None or isinstance(note, str), "Its note is not text.")
    except ValueError as error:
        raise ValueError(f"Cannot load {path}. {error}") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError) as error:  # a value of the wrong type
        raise ValueError(f"Cannot load {path}. Its header is inconsistent: {error!r:.200}") from error
    return obj, note


def _is_root(obj: Any) -> bool:
    return CODECS.get(type(obj), Codec()).is_root
