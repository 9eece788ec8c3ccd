"""One store that several simulated workers share, and that can fail each of them."""

from collections.abc import Sequence

import trio

from ...ports import Rollout
from ...protocol.errors import StoreError
from ...protocol.records import Record
from ...stores import MemoryStore
from .faults import A_LONG_TIME, Faults


class SimStore(MemoryStore):
    def __init__(self, faults: Faults) -> None:
        super().__init__()
        self._faults = faults
        self._taken: dict[str, Rollout] = {}

    def for_another_worker(self) -> "SimStore":
        """The same threads, with claims of its own."""
        view = SimStore(self._faults)
        view._contents = self._contents
        return view

    def records(self, thread_id: str) -> Sequence[Record]:
        """What is stored, without taking a step."""
        thread = self._contents.threads.get(thread_id)
        return thread.records if thread else ()

    @property
    def thread_ids(self) -> list[str]:
        return list(self._contents.threads)

    @property
    def held(self) -> list[str]:
        claims = self._contents.claims
        return [id for id, rollout in self._taken.items() if claims.get(id) is rollout]

    def revoke(self) -> None:
        """Free this worker's claims, as its death or the end of its lease would."""
        for thread_id in self.held:
            del self._contents.claims[thread_id]
            if thread_id in self._contents.threads:
                self._contents.adoptable.add(thread_id)

    def _take(self, thread_id: str) -> Rollout:
        self._taken[thread_id] = super()._take(thread_id)
        return _FaultyRollout(self._taken[thread_id], self._faults)


class _FaultyRollout:
    def __init__(self, inner: Rollout, faults: Faults) -> None:
        self._inner = inner
        self._faults = faults
        self._written = 0  # Of the records that a failed append will offer again.

    async def append(self, records: Sequence[Record]) -> None:
        __tracebackhide__ = True
        if self._faults("flush is slow"):
            await trio.sleep(A_LONG_TIME)
        if len(records) > self._written + 1 and self._faults("flush is torn"):
            half = (self._written + len(records)) // 2
            await self._inner.append(records[self._written : half])
            self._written = half
        if self._faults("flush fails"):
            await trio.lowlevel.checkpoint()
            raise StoreError("the disk is full")
        await self._inner.append(records[self._written :])
        self._written = 0

    async def release(self, *, adoptable: bool = False) -> None:
        __tracebackhide__ = True
        if self._faults("release fails"):
            await trio.lowlevel.checkpoint()
            raise StoreError("the store is unreachable")
        await self._inner.release(adoptable=adoptable)
