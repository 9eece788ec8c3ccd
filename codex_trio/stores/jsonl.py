"""A rollout as a file of JSON lines. Everything here blocks."""

import codecs
import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path

import msgspec

from ..protocol.codec import to_json
from ..protocol.errors import StoreError
from ..protocol.records import Record
from .decoding import NOT_JSON, decode_rollout
from .disk import flush_file, flush_folder, open_private

_LONE_CR = re.compile(rb"\r(?!\n)")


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
        lines, end = _whole_lines(content)
        records = decode_rollout(lines, str(self._path), "line")
        self._end = end if records else 0
        self._has_torn_tail = not records or end < len(content)
        self._lacks_newline = bool(records) and not content.endswith(b"\n", 0, end)
        return records

    def first_line(self) -> bytes | None:
        """The line of the first record, if `load` would find one or call it damaged."""
        start = b""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            for line in file:
                start += line
                if line.removeprefix(codecs.BOM_UTF8).strip():
                    break
        lines, _ = _whole_lines(start)
        return next((line for _, line in lines), None)

    def delete(self) -> None:
        self._path.unlink()
        flush_folder(self._path.parent)

    def append(self, records: Sequence[Record]) -> None:
        """Add `records` after those that were loaded, and flush; or add nothing, and raise."""
        data = b"\n" * self._lacks_newline + b"".join(to_json(r) + b"\n" for r in records)
        if self._has_torn_tail:
            self._cut_tail()
        # A bare descriptor, since each further system call is a fight for the GIL.
        file = open_private(self._path, os.O_WRONLY | (0 if self._end else os.O_CREAT | os.O_EXCL))
        try:
            if os.lseek(file, 0, os.SEEK_END) != self._end:
                raise StoreError(f"{self._path} was changed while its thread was open")
            self._write(file, data)
            self._end += len(data)
            self._lacks_newline = False
        except OSError:
            # After a failed flush the kernel may have dropped the data, yet still show it.
            self._has_torn_tail = True
            with contextlib.suppress(OSError):
                self._cut_tail()
            raise
        finally:
            os.close(file)

    def _write(self, file: int, data: bytes) -> None:
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[os.write(file, unwritten) :]
        # The kernel's own stamps are too coarse to say which thread was written last.
        with contextlib.suppress(PermissionError):
            os.utime(file, ns=(time.time_ns(),) * 2)
        flush_file(file)
        if not self._is_name_saved:  # Even of an old file: its creator may have died before this.
            flush_folder(self._path.parent)
            self._is_name_saved = True

    def _cut_tail(self) -> None:
        if not self._end:
            self._path.unlink(missing_ok=True)
        elif self._path.stat().st_size > self._end:
            os.truncate(self._path, self._end)
        self._has_torn_tail = False


def _whole_lines(content: bytes) -> tuple[Iterator[tuple[int, bytes]], int]:
    """The lines that are neither blank nor torn, by number, and where a torn one would begin."""
    text, end = _LONE_CR.sub(b"\n", content.removeprefix(codecs.BOM_UTF8)), len(content)
    if (unended := text[text.rfind(b"\n") + 1 :]).strip():
        try:
            msgspec.json.decode(unended)
        except NOT_JSON:
            text, end = text.removesuffix(unended), end - len(unended)
    # Unlike `str`, `bytes` does not split at U+2028 or U+0085, which records may contain.
    lines = enumerate(BytesIO(text), start=1)
    return ((number, line) for number, line in lines if not line.isspace()), end
