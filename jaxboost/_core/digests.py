"""The fingerprint by which a checkpoint is matched to its job."""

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
