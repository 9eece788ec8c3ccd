"""Files that the host opens for a model. Everything here blocks on the disk.

The host is outside the sandbox, so it checks a path once its symbolic links are resolved. A command
could put a link on that path afterwards: these functions therefore follow none.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from attrs import frozen


@frozen
class File:
    """A file that is yet to be made has no `mode` or `owner` of its own."""

    data: bytes
    mode: int | None = None
    owner: tuple[int, int] | None = None


def resolved(path: Path) -> Path:
    """Unlike `Path.resolve`, this leaves a loop of links for `open` to report."""
    return Path(os.path.realpath(path))


@contextmanager
def open_folder(path: Path) -> Iterator[int]:
    """A descriptor to pass as `dir_fd`."""
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(path.anchor, flags)
    try:
        for name in path.parts[1:]:
            parent, folder = folder, os.open(name, flags, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def read_file(path: Path, max_bytes: int) -> File:
    """Raises `OSError`, with a `strerror`, also for what is too large or not a regular file."""
    with open_folder(path.parent) as folder:
        _check(os.lstat(path.name or ".", dir_fd=folder))  # Opening a device can have effects.
        descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    with os.fdopen(descriptor, "rb") as stream:
        status = _check(os.fstat(descriptor))
        data = stream.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise OSError(errno.EFBIG, f"Larger than {max_bytes:,} bytes")
    return File(data, status.st_mode & 0o777, (status.st_uid, status.st_gid))


def _check(status: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    return status
