"""The storage port. `codex_trio.testing.StoreContract` tests an implementation."""

from collections.abc import Sequence
from typing import Protocol

from ..protocol.records import Record


class Rollout(Protocol):
    """The sole right to write one thread. The engine makes one call at a time."""

    async def append(self, records: Sequence[Record]) -> None:
        """Store `records` so that they survive power loss, or raise `StoreError`.

        After a failure they are offered again, perhaps with more, and must be stored only once.
        """

    async def release(self) -> None:
        """Give up the right. A thread to which nothing was appended leaves no trace."""


class ThreadStore(Protocol):
    async def create(self, thread_id: str) -> Rollout:
        """Claim a new id, or raise `ThreadExists`."""

    async def claim(self, thread_id: str) -> tuple[Rollout, Sequence[Record]]:
        """Claim and load a stored thread, or raise `ThreadNotFound` or `ThreadLocked`."""

    async def read(self, thread_id: str) -> Sequence[Record]:
        """Load a stored thread without claiming it, or raise `ThreadNotFound`."""
