"""The storage port. `codex_trio.testing.StoreContract` tests an implementation."""

from collections.abc import Sequence
from typing import Protocol

from attrs import frozen

from ..protocol.records import Record
from ..protocol.tagged import JsonObject


@frozen
class ThreadInfo:
    """A stored thread. `owner` says where it is open, if it is."""

    id: str
    created_at_ms: int
    updated_at_ms: int
    metadata: JsonObject
    owner: str | None


@frozen
class ThreadPage:
    """Part of a listing. `cursor` asks for the next page, and is `None` on the last."""

    threads: tuple[ThreadInfo, ...]
    cursor: str | None


class Rollout(Protocol):
    """The sole right to write one thread. The engine makes one call at a time."""

    async def append(self, records: Sequence[Record]) -> None:
        """Store `records` so that they survive power loss, or raise `StoreError`.

        `ThreadLocked` means that the claim is lost for good. After any other failure the records
        are offered again, perhaps with more, and must be stored only once.
        """

    async def release(self, *, adoptable: bool = False) -> None:
        """Give up the right; if `adoptable`, leave the thread among the store's `orphans`.

        A thread to which nothing was appended leaves no trace.
        """


class ThreadStore(Protocol):
    """Keeps rollouts, and gives each to one writer at a time."""

    async def create(self, thread_id: str) -> Rollout:
        """Claim a new id, or raise `ThreadExists`."""

    async def claim(self, thread_id: str) -> tuple[Rollout, Sequence[Record]]:
        """Claim and load a stored thread, or raise `ThreadNotFound` or `ThreadLocked`."""

    async def read(self, thread_id: str) -> Sequence[Record]:
        """Load a stored thread without claiming it, or raise `ThreadNotFound`."""

    async def list(
        self, *, metadata: JsonObject | None = None, cursor: str | None = None, limit: int = 50
    ) -> ThreadPage:
        """The threads whose metadata includes `metadata`, most recently written first.

        A damaged thread hides no other. A bad `cursor` or `limit` raises `InvalidRequest`.
        """

    async def delete(self, thread_id: str) -> None:
        """Remove a thread, even a damaged one, or raise `ThreadNotFound` or `ThreadLocked`."""

    async def orphans(self) -> Sequence[str]:
        """The unclaimed threads whose last owner died, lost its lease, or left them `adoptable`.

        Each stays an orphan until it is claimed and then released as not adoptable. Cheap to poll.
        """

    async def serve(self) -> None:
        """Do the store's background work until cancelled, or return at once if there is none.

        Each engine runs this while it is open, so calls may overlap, and other methods may be
        called before it has begun. It does not raise for an outage.
        """
