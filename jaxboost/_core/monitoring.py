"""What a long job needs: a progress bar, and the fingerprint that matches a checkpoint to it."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np


def fingerprint(description: str, arrays: Iterable[Any]) -> str:
    """The SHA-256, in hexadecimal, of a text followed by the arrays' bytes in row-major order."""
    digest = hashlib.sha256(description.encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def open_bar(wanted: bool | None, **options: Any) -> Any:
    """A tqdm bar with these options. If `wanted` is None, it shows in a terminal or notebook, not a log."""
    from tqdm.auto import tqdm  # slow to import, and most fits end before they need it

    return tqdm(disable=None if wanted is None else not wanted, **options)
