"""A rollout as a file of JSON lines. Everything here blocks."""

import codecs
import contextlib
import os
import sys
from collections.abc import Sequence
from io import FileIO
from pathlib import Path

import msgspec

from ..protocol.codec import from_data, to_json
from ..protocol.errors import InvalidRequest, RolloutDamaged, StoreError, UnsupportedFormat
from ..protocol.records import FORMAT_VERSION, Record, ThreadCreated
from ..protocol.tagged import Json
from .claims import open_private

if sys.platform == "darwin":
    import fcntl


class RolloutFile:
    """Knows where the saved records end, so that nothing past them is ever built upon."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._end = 0
        self._has_torn_tail = False
        self._lacks_newline = False
        self._is_name_saved = False

    def load(self) -> list[Record]:
        """The file's records: none if it is missing, or if not even the first one is whole."""
        try:
            content = self._path.read_bytes()
        except FileNotFoundError:
            return []
        records: list[Record] = []
        end = len(content)
        # Unlike `str`, `bytes` does not split at U+2028 or U+0085, which records may contain.
        lines = content.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        for number, line in enumerate(lines, start=1):
            if line.isspace():
                continue
            try:
                data = msgspec.json.decode(line)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                if line.endswith((b"\n", b"\r")):
                    raise self._damage(number, error) from None
                end -= len(line)
                break
            try:
                records.append(from_data(data, Record) if records else self._header(data))
            except InvalidRequest as error:
                raise self._damage(number, error) from None
        self._end = end if records else 0
        self._has_torn_tail = not records or end < len(content)
        self._lacks_newline = bool(records) and not content.endswith(b"\n", 0, end)
        return records

    def append(self, records: Sequence[Record]) -> None:
        """Add `records` after those that were loaded, and flush; or add nothing, and raise."""
        data = b"\n" * self._lacks_newline + b"".join(to_json(r) + b"\n" for r in records)
        if self._has_torn_tail:
            self._cut_tail()
        with FileIO(self._path, "r+" if self._end else "x", opener=open_private) as file:
            if file.seek(0, os.SEEK_END) != self._end:
                raise StoreError(f"{self._path} was changed while its thread was open")
            try:
                self._write(file, data)
            except OSError:
                # After a failed flush the kernel may have dropped the data, yet still show it.
                self._has_torn_tail = True
                with contextlib.suppress(OSError):
                    self._cut_tail()
                raise
            self._end += len(data)
            self._lacks_newline = False

    def _write(self, file: FileIO, data: bytes) -> None:
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[file.write(unwritten) :]
        _flush(file.fileno())
        if not self._is_name_saved:  # Even of an old file: its creator may have died before this.
            _flush_folder(self._path.parent)
            self._is_name_saved = True

    def _cut_tail(self) -> None:
        if not self._end:
            self._path.unlink(missing_ok=True)
        elif self._path.stat().st_size > self._end:
            os.truncate(self._path, self._end)
        self._has_torn_tail = False

    def _header(self, data: Json) -> ThreadCreated:
        match data:
            case {"format": int(version)} if version > FORMAT_VERSION:
                raise UnsupportedFormat(
                    f"{self._path} has format {version}, and this release reads up to "
                    f"{FORMAT_VERSION}: upgrade codex-trio"
                )
        return from_data(data, ThreadCreated)

    def _damage(self, line: int, error: Exception) -> RolloutDamaged:
        return RolloutDamaged(f"{self._path}, line {line}: {error}")


def make_folder(folder: Path) -> None:
    """Create `folder` and its parents, privately and so that they survive power loss."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        _flush_folder(folder.parent)


def _flush(descriptor: int) -> None:
    if sys.platform == "darwin":  # Its `fsync` stops at the drive's cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(descriptor)


def _flush_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
