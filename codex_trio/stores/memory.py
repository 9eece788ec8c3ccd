"""A store that lasts as long as the object."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

import trio
from attrs import Factory, define

from ..ports.store import Rollout, ThreadInfo, ThreadPage
from ..protocol.errors import ThreadExists, ThreadLocked, ThreadNotFound
from ..protocol.records import Record, ThreadCreated, TurnEnded, TurnOpened, check_thread_id
from ..protocol.tagged import JsonObject
from .fencing import ClaimLost
from .listing import Order, Position, Query

_OWNER = "this process"


@define
class _Thread:
    records: list[Record] = Factory(list)
    written: int = 0
    updated_at_ms: int = 0


@define
class _Contents:
    threads: dict[str, _Thread] = Factory(dict)
    claims: dict[str, Rollout] = Factory(dict)
    adoptable: set[str] = Factory(set)
    writes: int = 0

    def owner_of(self, thread_id: str) -> str | None:
        return _OWNER if thread_id in self.claims else None

    def positions(self) -> Iterator[Position]:
        return (Position(thread.written, id) for id, thread in self.threads.items())

    def position_of(self, thread_id: str) -> Position | None:
        thread = self.threads.get(thread_id)
        return None if thread is None else Position(thread.written, thread_id)


class MemoryStore:
    """Keeps threads in memory. Engines that share one can hand threads to each other.

    It reads no clock: a thread's `updated_at_ms` is the latest time in its records.
    """

    def __init__(self) -> None:
        self._contents = _Contents()
        self._order = Order(self._contents.positions, self._contents.position_of)

    async def create(self, thread_id: str) -> Rollout:
        await trio.lowlevel.checkpoint()
        check_thread_id(thread_id)
        if thread_id in self._contents.threads or thread_id in self._contents.claims:
            raise ThreadExists(thread_id)
        return self._take(thread_id)

    async def claim(self, thread_id: str) -> tuple[Rollout, Sequence[Record]]:
        await trio.lowlevel.checkpoint()
        records = tuple(self._find_unclaimed(thread_id).records)
        return self._take(thread_id), records

    async def read(self, thread_id: str) -> Sequence[Record]:
        await trio.lowlevel.checkpoint()
        return tuple(self._find(thread_id).records)

    async def list(
        self, *, metadata: JsonObject | None = None, cursor: str | None = None, limit: int = 50
    ) -> ThreadPage:
        await trio.lowlevel.checkpoint()
        query = Query.parse(metadata, cursor, limit)
        return query.page(self._matches(query))

    async def delete(self, thread_id: str) -> None:
        await trio.lowlevel.checkpoint()
        self._find_unclaimed(thread_id)
        del self._contents.threads[thread_id]
        self._contents.adoptable.discard(thread_id)

    async def orphans(self) -> Sequence[str]:
        await trio.lowlevel.checkpoint()
        return sorted(self._contents.adoptable.difference(self._contents.claims))

    async def serve(self) -> None:
        await trio.lowlevel.checkpoint()

    def _find(self, thread_id: str) -> _Thread:
        check_thread_id(thread_id)
        if thread_id not in self._contents.threads:
            raise ThreadNotFound(thread_id)
        return self._contents.threads[thread_id]

    def _find_unclaimed(self, thread_id: str) -> _Thread:
        if thread_id in self._contents.claims:
            raise ThreadLocked(thread_id, _OWNER)
        return self._find(thread_id)

    def _take(self, thread_id: str) -> Rollout:
        rollout = self._contents.claims[thread_id] = _MemoryRollout(thread_id, self._contents)
        return rollout

    def _matches(self, query: Query) -> Iterator[tuple[Position, ThreadInfo]]:
        threads = self._contents.threads
        for position in self._order.below(query.below):
            id, thread = position.thread_id, threads[position.thread_id]
            header = thread.records[0]
            if isinstance(header, ThreadCreated) and query.matches(header.metadata):
                times = header.created_at_ms, max(header.created_at_ms, thread.updated_at_ms)
                owner = self._contents.owner_of(id)
                yield position, ThreadInfo(id, *times, deepcopy(header.metadata), owner)


class _MemoryRollout:
    def __init__(self, thread_id: str, contents: _Contents) -> None:
        self._thread_id = thread_id
        self._contents = contents

    async def append(self, records: Sequence[Record]) -> None:
        await trio.lowlevel.checkpoint()
        if not self._is_held():
            raise ClaimLost(self._thread_id, self._contents.owner_of(self._thread_id))
        if records:
            thread = self._contents.threads.setdefault(self._thread_id, _Thread())
            thread.records.extend(records)
            thread.written = self._contents.writes = self._contents.writes + 1
            for record in records:
                if isinstance(record, TurnOpened | TurnEnded):
                    thread.updated_at_ms = max(thread.updated_at_ms, record.at_ms)

    async def release(self, *, adoptable: bool = False) -> None:
        try:
            await trio.lowlevel.checkpoint()
        finally:  # Like `aclose`, it takes effect even when cancelled.
            if self._is_held():
                del self._contents.claims[self._thread_id]
                self._contents.adoptable.discard(self._thread_id)
                if adoptable and self._thread_id in self._contents.threads:
                    self._contents.adoptable.add(self._thread_id)

    def _is_held(self) -> bool:
        return self._contents.claims.get(self._thread_id) is self
