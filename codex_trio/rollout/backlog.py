"""A queue of input that knows its size."""

from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

from ..protocol.records import InputAccepted, MailReceived

R = TypeVar("R", InputAccepted, MailReceived)


class Backlog(Generic[R]):
    __slots__ = ("_entries", "size")

    def __init__(self) -> None:
        self._entries: deque[R] = deque()
        self.size = 0

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[R]:
        return iter(self._entries)

    def add(self, entry: R) -> None:
        self._entries.append(entry)
        self.size += entry.input.size

    def take(self) -> R:
        entry = self._entries.popleft()
        self.size -= entry.input.size
        return entry
