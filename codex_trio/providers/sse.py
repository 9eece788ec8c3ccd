"""Server-sent events, split out of a byte stream.

httpx2 has a parser too, but this runs for every token, and that one builds an object of decoded
text for each event, where msgspec wants only the bytes.
"""

import codecs

from .failures import Failure

MAX_EVENT_BYTES = 16 * 2**20


class EventSplitter:
    def __init__(self) -> None:
        self._unended_line = bytearray()
        self._after_cr = False
        self._is_first_line = True
        self._data = bytearray()

    def feed(self, chunk: bytes) -> list[bytearray]:
        """The data of each event that `chunk` completes."""
        events = []
        for line in self._lines(chunk):
            if line.startswith(b"data:"):
                self._data += line[5:].removeprefix(b" ") + b"\n"
            elif not line and self._data:
                self._check_size(len(self._data))
                events.append(self._data)
                self._data = bytearray()
        self._check_size(len(self._data) + len(self._unended_line))
        return events

    def _lines(self, chunk: bytes) -> list[bytes]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()  # For bytes, that is at CR, LF and CRLF only.
        rest = lines.pop() if lines and chunk[-1] not in b"\r\n" else b""
        if lines and self._unended_line:
            lines[0] = bytes(self._unended_line) + lines[0]
            self._unended_line.clear()
        if lines and self._is_first_line:
            lines[0], self._is_first_line = lines[0].removeprefix(codecs.BOM_UTF8), False
        self._unended_line += rest
        return lines

    @staticmethod
    def _check_size(size: int) -> None:
        if size > MAX_EVENT_BYTES:
            raise Failure(f"sent an event of more than {MAX_EVENT_BYTES // 2**20} MiB")
