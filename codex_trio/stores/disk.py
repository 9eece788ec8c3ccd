"""Making files private and durable. Everything here blocks."""

import os
import sys
from pathlib import Path

if sys.platform == "darwin":
    import fcntl


def open_private(path: str | Path, flags: int) -> int:
    """An `opener` that makes files for this user alone."""
    return os.open(path, flags, 0o600)


def make_folder(folder: Path) -> None:
    """Create `folder` and its parents, privately and so that they survive power loss."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        flush_folder(folder.parent)


def flush_file(descriptor: int) -> None:
    if sys.platform == "darwin":  # Its `fsync` stops at the drive's cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(descriptor)


def flush_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
