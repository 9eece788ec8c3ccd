"""Keeping a bounded part of an unbounded output."""

MAX_KEPT_BYTES = 1024 * 1024
_HALF = MAX_KEPT_BYTES // 2


class CappedOutput:
    """The head and the tail of a stream of bytes. `size` counts all of it."""

    def __init__(self) -> None:
        self.size = 0
        self._head = bytearray()
        self._tail = bytearray()

    def append(self, data: bytes) -> None:
        self.size += len(data)
        room = _HALF - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-_HALF]

    def text(self, max_bytes: int = MAX_KEPT_BYTES) -> str:
        """At most `max_bytes` of the output, with a line in the place of what is missing."""
        kept = self._head + self._tail
        if self.size > (limit := min(max_bytes, MAX_KEPT_BYTES)):
            half = limit // 2
            kept[half : len(kept) - half] = b"\n... %d bytes omitted ...\n" % (self.size - 2 * half)
        return kept.decode(errors="replace")
