"""Checking a patch against the disk, with no effect. This blocks on the disk."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from attrs import evolve, frozen

from ...protocol.tagged import JsonObject
from ..files import File, read_file, resolved
from .diffs import hunks
from .editing import edited, rewritten
from .syntax import Add, Delete, PatchError, Section, Update
from .writing import MAX_FILE_BYTES, Versions

MAX_TOTAL_BYTES = 16 * 2**20


@frozen
class Change:
    """What a patch does to one file. The paths are resolved, and `None` stands for no file."""

    path: Path
    before: File | None
    after: File | None
    move_to: Path | None = None

    def describe(self) -> JsonObject:
        """As an entry of an event's `changes`."""
        old, new = (file.data.decode() if file else "" for file in (self.before, self.after))
        if not self.before:
            return {"type": "add", "content": new}
        if not self.after:
            return {"type": "delete", "content": old}
        move_path = self.move_to and str(self.move_to)
        return {"type": "update", "unified_diff": hunks(old, new), "move_path": move_path}


def versions_of(changes: Sequence[Change]) -> Versions:
    versions: dict[Path, tuple[File | None, File | None]] = {}
    for change in changes:
        versions[change.path] = change.before, None if change.move_to else change.after
        if change.move_to:
            versions[change.move_to] = None, change.after
    return versions


def verify(
    sections: Sequence[Section], folder: Path, can_read: Callable[[Path], bool]
) -> list[Change]:
    """Raises `PatchError`, which names the file."""
    if not os.path.isdir(folder):  # noqa: PTH112  (`Path.is_dir` can raise.)
        raise PatchError(f"there is no folder {str(folder)!r}")
    verifier = _Verifier(folder, can_read)
    for section in sections:
        try:
            verifier.add(section)
        except PatchError as error:
            raise PatchError(f"{section.path}: {error}") from None
        except OSError as error:
            raise PatchError(f"{section.path}: {error.strerror}") from None
    return list(verifier.changes.values())


class _Verifier:
    def __init__(self, folder: Path, can_read: Callable[[Path], bool]) -> None:
        self.changes: dict[Path, Change] = {}
        self._folder = folder
        self._can_read = can_read
        self._claimed: set[Path] = set()
        self._new_folders: set[Path] = set()
        self._bytes_read = 0

    def add(self, section: Section) -> None:
        edits_in_place = isinstance(section, Update) and section.move_to is None
        path = self._resolve(section.path, may_be_link=edits_in_place)
        earlier = self.changes.get(path)
        match section:
            case Add(_, lines) if earlier and earlier.before and not earlier.after:
                text = rewritten(earlier.before.data.decode(), lines)
                change = evolve(earlier, after=evolve(earlier.before, data=text.encode()))
            case Add(_, lines):
                self._claim_new(path)
                change = Change(path, None, File(rewritten("", lines).encode()))
            case Delete():
                change = Change(path, self._read(path), None)
            case Update(_, move_to, chunks):
                before = self._read(path)
                after = evolve(before, data=edited(before.data.decode(), chunks).encode())
                change = Change(path, before, after, self._destination(path, move_to))
        self.changes[path] = change

    def _resolve(self, name: str, *, may_be_link: bool) -> Path:
        path = resolved(self._folder / name)
        if not self._can_read(path):
            raise PatchError("the sandbox hides this path")
        if not may_be_link and (self._folder / name).is_symlink():
            raise PatchError(f"{name} is a symbolic link; only a command can move or remove one")
        return path

    def _destination(self, source: Path, name: str | None) -> Path | None:
        if name is None or (path := self._resolve(name, may_be_link=False)) == source:
            return None
        self._claim_new(path)
        return path

    def _claim(self, path: Path) -> None:
        if path in self._claimed or path in self._new_folders:
            raise PatchError(f"the patch uses {path} twice; give each file one section")
        self._claimed.add(path)

    def _claim_new(self, path: Path) -> None:
        self._claim(path)
        if os.path.lexists(path):
            raise PatchError(
                f"{path} exists already; update it, or delete it and then add it in one patch"
            )
        missing = list(_missing_folders(path))
        if self._claimed.intersection(missing) or not path.parents[len(missing)].is_dir():
            raise PatchError(f"{path} needs a folder where there is a file")
        self._new_folders.update(missing)

    def _read(self, path: Path) -> File:
        self._claim(path)
        file = read_file(path, MAX_FILE_BYTES)
        self._bytes_read += len(file.data)
        if self._bytes_read > MAX_TOTAL_BYTES:
            raise PatchError(f"the patch's files are over {MAX_TOTAL_BYTES:,} bytes; split it")
        if b"\0" in file.data:
            raise PatchError("the file is binary or UTF-16, and a patch needs UTF-8 text")
        try:
            file.data.decode()
        except UnicodeDecodeError as error:
            raise PatchError(f"the file is not UTF-8, at byte {error.start:,}") from None
        return file


def _missing_folders(path: Path) -> Iterator[Path]:
    return takewhile(lambda folder: not os.path.lexists(folder), path.parents)
