"""Saving and loading: one versioned file of arrays and JSON, which can hold no code."""

from jaxboost._core.names import new_instance
from jaxboost._format.files import load, load_with_note, save
from jaxboost._model import saving  # noqa: F401, for it registers Model
from jaxboost.storage._old_pickles import load_pickle

__all__ = ["load", "load_pickle", "load_with_note", "save"]

# The one name of this library that a pickle holds, so it must stay importable from here.
new_instance.__module__ = __name__
