"""A store that lasts as long as the object."""

from collections.abc import Sequence

import trio

from ..ports.store import Rollout
from ..protocol.errors import StoreError, ThreadExists, ThreadLocked, ThreadNotFound
from ..protocol.records import Record, check_thread_id


class MemoryStore:
    """Keeps threads in memory. Engines that share one can hand threads to each other."""

    def __init__(self) -> None:
        self._records: dict[str, list[Record]] = {}
        self._claims: dict[str, Rollout] = {}

    async def create(self, thread_id: str) -> Rollout:
        await trio.lowlevel.checkpoint()
        check_thread_id(thread_id)
        if thread_id in self._records or thread_id in self._claims:
            raise ThreadExists(thread_id)
        return self._take(thread_id)

    async def claim(self, thread_id: str) -> tuple[Rollout, Sequence[Record]]:
        await trio.lowlevel.checkpoint()
        if thread_id in self._claims:
            raise ThreadLocked(thread_id, "this process")
        records = self._load(thread_id)
        return self._take(thread_id), records

    async def read(self, thread_id: str) -> Sequence[Record]:
        await trio.lowlevel.checkpoint()
        return self._load(thread_id)

    def _load(self, thread_id: str) -> Sequence[Record]:
        check_thread_id(thread_id)
        if thread_id not in self._records:
            raise ThreadNotFound(thread_id)
        return tuple(self._records[thread_id])

    def _take(self, thread_id: str) -> Rollout:
        self._claims[thread_id] = _MemoryRollout(thread_id, self._records, self._claims)
        return self._claims[thread_id]


class _MemoryRollout:
    def __init__(
        self, thread_id: str, records: dict[str, list[Record]], claims: dict[str, Rollout]
    ) -> None:
        self._thread_id = thread_id
        self._records = records
        self._claims = claims

    async def append(self, records: Sequence[Record]) -> None:
        await trio.lowlevel.checkpoint()
        if not self._is_held():
            raise StoreError(f"the claim on thread {self._thread_id!r} was released")
        if records:
            self._records.setdefault(self._thread_id, []).extend(records)

    async def release(self) -> None:
        try:
            await trio.lowlevel.checkpoint()
        finally:  # Like `aclose`, it takes effect even when cancelled.
            if self._is_held():
                del self._claims[self._thread_id]

    def _is_held(self) -> bool:
        return self._claims.get(self._thread_id) is self
