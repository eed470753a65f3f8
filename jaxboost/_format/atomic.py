"""Replacing a file in one step, so that a crash leaves either the old one or the new one."""

import contextlib
import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxboost._core import require

if sys.platform != "win32":
    import fcntl

_TEMPORARY = ".jaxboost-{}.tmp"


def write_atomically(path: str | os.PathLike[str], parts: Iterable[bytes]) -> None:
    """Write `parts` to `path` and to the disk, and remove what killed saves have left in its folder."""
    target = Path(path).resolve()  # through any link, which should stay a link
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {os.fspath(path)}: there is no folder {target.parent}.")
    require(target.is_file() or not target.exists(), f"Cannot write {os.fspath(path)}: it is not a file.")
    _remove_abandoned(target.parent)
    with _temporary_file(target.parent) as temporary:
        with temporary.open("wb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    _sync_folder(target.parent)


@contextlib.contextmanager
def _temporary_file(folder: Path) -> Iterator[Path]:
    """A new file that is locked while in use. The lock ends with the process, however that ends."""
    while True:
        path = folder / _TEMPORARY.format(uuid.uuid4().hex)
        try:
            with path.open("xb") as holder:
                if sys.platform == "win32":
                    holder.close()  # an open file cannot be renamed there, nor removed by another save
                else:
                    with contextlib.suppress(OSError):  # without locks, nothing is taken for abandoned
                        fcntl.flock(holder, fcntl.LOCK_EX)
                if path.exists():  # or another save removed it before it was locked
                    yield path
                    return
        finally:
            path.unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob(_TEMPORARY.format("[0-9a-f]" * 32)):
        with contextlib.suppress(OSError):  # it is in use, gone, or another user's
            if sys.platform == "win32":
                path.unlink()
            else:
                with path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    path.unlink()


def _sync_folder(folder: Path) -> None:
    """Put a renaming on the disk, where the system lets a folder be opened and synced."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise
