"""A queue of input that knows its size."""

from typing import Generic, TypeVar

from ..protocol.codec import to_json
from ..protocol.records import InputAccepted, MailReceived

R = TypeVar("R", InputAccepted, MailReceived)


class Backlog(list[R], Generic[R]):
    """Add with `append`, and remove with `take`."""

    __slots__ = ("_measured", "_size")

    def __init__(self) -> None:
        self._size = self._measured = 0

    @property
    def size(self) -> int:
        """In bytes. Each entry is measured once, and only if someone asks."""
        self._size += sum(len(to_json(entry.input)) for entry in self[self._measured :])
        self._measured = len(self)
        return self._size

    def take(self, count: int) -> list[R]:
        taken = self[:count]
        if len(taken) != count:
            raise IndexError("less is waiting than is delivered")
        del self[:count]
        self._size = self._measured = 0
        return taken
