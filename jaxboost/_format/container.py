"""The bytes of a saved file: a preamble, a JSON header, raw arrays and a checksum."""

import hashlib
import json
import math
import os
import re
import struct
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxboost._core import require
from jaxboost._format.atomic import write_atomically

VERSION = 2
MAGIC = b"JAXBOOST"
MAX_HEADER_BYTES = 2**28
MAX_AXES = 32

# The magic, the version, and the sizes in bytes of the header and of all the arrays.
_PREAMBLE = struct.Struct("<8sIQQ")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DTYPES = re.compile(r"\|b1|\|[iu]1|<[iuf][248]|(<U|\|S)[1-9]\d{0,6}|<[mM]8(\[\d{0,9}[A-Za-z]{1,2}\])?")


def write(path: str | os.PathLike[str], header: dict[str, Any], arrays: Sequence[np.ndarray]) -> None:
    """Write a header and arrays to `path`, atomically."""
    arrays = [array.astype(array.dtype.newbyteorder("<"), copy=False) for array in arrays]
    for array in arrays:
        require(bool(_DTYPES.fullmatch(array.dtype.str)), f"An array of {array.dtype} cannot be saved.")
    table = [{"dtype": array.dtype.str, "shape": array.shape} for array in arrays]
    text = json.dumps({**header, "arrays": table}, allow_nan=False, separators=(",", ":")).encode()
    _require_small(len(text))
    preamble = _PREAMBLE.pack(MAGIC, VERSION, len(text), sum(array.nbytes for array in arrays))
    parts = [preamble, text, *(array.tobytes() for array in arrays)]
    write_atomically(path, [*parts, _checksum(parts)])


def read(path: str) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The header and the arrays. Every declared size is first checked against the file's own."""
    with open(path, "rb") as file:
        preamble = file.read(_PREAMBLE.size)
        header_bytes, array_bytes = _read_preamble(preamble, os.fstat(file.fileno()).st_size)
        text, data, checksum = file.read(header_bytes), file.read(array_bytes), file.read()
    require(_checksum([preamble, text, data]) == checksum, "It is damaged: its checksum does not match.")
    try:
        header = json.loads(text)
    except RecursionError:
        raise ValueError("Its header is nested too deeply.") from None
    return header, _split(data, header.pop("arrays"))


def _read_preamble(preamble: bytes, file_bytes: int) -> tuple[int, int]:
    require(file_bytes > 0, "It is empty.")
    require(MAGIC.startswith(preamble[: len(MAGIC)]), "It is not a file written by jaxboost's save.")
    require(len(preamble) == _PREAMBLE.size, f"It is truncated: it has only {file_bytes} bytes.")
    _, version, header_bytes, array_bytes = _PREAMBLE.unpack(preamble)
    require(version > 0, "It is damaged: there is no format version 0.")
    require(
        version <= VERSION,
        f"It has format version {version}, and this release reads up to {VERSION}. Use a newer release.",
    )
    declared = _PREAMBLE.size + header_bytes + array_bytes + _CHECKSUM_BYTES
    fault = "truncated" if file_bytes < declared else "damaged"
    require(file_bytes == declared, f"It is {fault}: it has {file_bytes:,} bytes, but declares {declared:,}.")
    _require_small(header_bytes)
    return header_bytes, array_bytes


def _split(data: bytes, table: list[dict[str, Any]]) -> list[np.ndarray]:
    """The arrays that lie one after another in `data`."""
    arrays, start = [], 0
    for entry in table:
        name, shape = entry["dtype"], entry["shape"]
        require(bool(_DTYPES.fullmatch(name)), f"It declares an array of the unknown type {name!r:.40}.")
        require(
            len(shape) <= MAX_AXES and all(type(size) is int and 0 <= size < 2**31 for size in shape),
            "It declares an array of an impossible shape.",
        )
        dtype, count = np.dtype(name), math.prod(shape)
        require(start + count * dtype.itemsize <= len(data), "It declares larger arrays than it holds.")
        array = np.frombuffer(data, dtype, count, start)
        # NumPy takes these bytes on trust.
        if dtype.kind == "b":
            require(array.view(np.uint8) <= 1, "It holds a boolean that is neither 0 nor 1.")
        if dtype.kind == "U":
            require(array.view("<u4") <= sys.maxunicode, "It holds text that is not Unicode.")
        arrays.append(array.reshape(shape).astype(dtype.newbyteorder("=")))
        start += array.nbytes
    require(start == len(data), "It declares smaller arrays than it holds.")
    return arrays


def _require_small(header_bytes: int) -> None:
    require(
        header_bytes <= MAX_HEADER_BYTES,
        f"The names, categories and note take {header_bytes:,} bytes, and the limit is {MAX_HEADER_BYTES:,}.",
    )


def _checksum(parts: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()
