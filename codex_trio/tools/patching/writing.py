"""Changing several files, all or none. This blocks on the disk.

Whatever needs space comes first: new files, and beside each file that changes, its next version
and a spare copy. Then come the renames, each of which another rename takes back.
"""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from ..files import File, open_folder, read_file
from .syntax import PatchError

MAX_FILE_BYTES = 8 * 2**20

#: For each resolved path, what is there now and what is to be. `None` stands for no file.
Versions: TypeAlias = Mapping[Path, tuple[File | None, File | None]]


def write_all(versions: Versions) -> None:
    """Raises `PatchError`, also if a file is no longer as `versions` says."""
    transaction = _Transaction()
    try:
        for path, (before, after) in versions.items():
            with _blaming(path):
                transaction.stage(path, before, after)
        for path, (before, _) in versions.items():
            with _blaming(path):
                if before and read_file(path, MAX_FILE_BYTES) != before:
                    raise PatchError(f"{path} has changed since the patch was checked")
        for path in versions:
            with _blaming(path):
                transaction.swap(path)
    except PatchError as error:
        raise PatchError(f"{error}\n{transaction.roll_back()}") from None
    transaction.tidy()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PatchError(f"cannot write {path}: {error.strerror}") from None


class _Transaction:
    def __init__(self) -> None:
        self._next: dict[Path, Path] = {}
        self._spare: dict[Path, Path] = {}
        self._swapped: list[Path] = []
        self._made: list[tuple[Path, Callable[..., None]]] = []

    def stage(self, path: Path, before: File | None, after: File | None) -> None:
        if before:
            self._spare[path] = _temporary_beside(path)
        if before and after:
            self._next[path] = _temporary_beside(path)
            self._create(self._next[path], after)
            self._create(self._spare[path], before)
        elif after:
            self._make_folders(path)
            self._create(path, after)

    def swap(self, path: Path) -> None:
        if path in self._next:
            _rename(self._next[path], path)
        elif path in self._spare:
            _rename(path, self._spare[path])
        else:
            return
        self._swapped.append(path)

    def roll_back(self) -> str:
        """Says how far it got."""
        problems, kept = [], set()
        for path in self._swapped:
            try:
                _rename(self._spare[path], path)
            except OSError as error:
                kept.add(spare := self._spare[path])
                problems.append(f"Could not restore {path} from {spare.name}: {error.strerror}.")
        for path, remove in reversed(self._made):
            try:
                if path not in kept:
                    _in_folder(remove, path)
            except FileNotFoundError:  # It was renamed.
                pass
            except OSError as error:
                problems.append(f"Could not remove {path}: {error.strerror}.")
        return "\n".join(problems) or "No file was changed."

    def tidy(self) -> None:
        for spare in self._spare.values():
            with suppress(OSError):  # The patch is applied, and must not be called a failure.
                _in_folder(os.unlink, spare)

    def _make_folders(self, path: Path) -> None:
        for folder in reversed(path.parents):
            if not os.path.lexists(folder):
                _in_folder(os.mkdir, folder)
                self._made.append((folder, os.rmdir))

    def _create(self, path: Path, file: File) -> None:
        mode = 0o666 if file.mode is None else 0o600
        with open_folder(path.parent) as folder:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            descriptor = os.open(path.name, flags, mode, dir_fd=folder)
        self._made.append((path, os.unlink))
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(file.data)
            stream.flush()
            if file.mode is not None and file.owner is not None:
                with suppress(PermissionError):  # Only root may give a file away.
                    os.fchown(descriptor, *file.owner)
                os.fchmod(descriptor, file.mode)
            os.fsync(descriptor)


def _temporary_beside(path: Path) -> Path:
    return path.with_name(f".apply_patch-{secrets.token_hex(8)}")


def _in_folder(action: Callable[..., None], path: Path) -> None:
    with open_folder(path.parent) as folder:
        action(path.name, dir_fd=folder)


def _rename(source: Path, target: Path) -> None:
    with open_folder(target.parent) as folder:
        os.rename(source.name, target.name, src_dir_fd=folder, dst_dir_fd=folder)
