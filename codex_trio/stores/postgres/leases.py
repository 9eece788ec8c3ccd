"""One store's claims: taking, renewing, writing under and giving up each."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import outcome
import trio

from ...protocol.codec import to_json
from ...protocol.errors import StoreError
from ...protocol.records import Record, ThreadCreated
from ..fencing import ClaimLost
from ..listing import labels_of
from . import statements
from .pool import Pool

if TYPE_CHECKING:
    from .connections import Connection

logger = logging.getLogger("codex_trio")

#: How long a cancelled change of owner may go on, so that it is known how it ended.
_GRACE = 1.0
_RETRY_DELAY = 1.0


class Leases:
    def __init__(self, pool: Pool, worker: str, seconds: float) -> None:
        self.pool = pool
        self.worker = worker
        self.duration = timedelta(seconds=seconds)
        self.held: dict[str, Lease] = {}
        self._renewer = trio.Lock()
        self._renewal_limiter = trio.CapacityLimiter(1)  # Never queued behind appends.

    async def renew_forever(self) -> None:
        """Of several callers one renews, and the next takes over when it is cancelled."""
        period = self.duration.total_seconds() / 3
        timeout = min(self.pool.timeout, max(period, _RETRY_DELAY))
        is_failing = False
        async with self._renewer:
            while True:
                try:
                    await self._renew(timeout)
                    is_failing = False
                except StoreError as error:
                    if not is_failing:
                        logger.warning("%s", error)
                    is_failing = True
                await trio.sleep(min(period, _RETRY_DELAY) if is_failing else period)

    def forget(self, lease: "Lease") -> None:
        if self.held.get(lease.thread_id) is lease:
            del self.held[lease.thread_id]

    async def _renew(self, timeout: float) -> None:
        if by_epoch := {lease.epoch: lease for lease in self.held.values()}:
            ids = [lease.thread_id for lease in by_epoch.values()]
            values = {"ids": ids, "epochs": list(by_epoch), "lease": self.duration}
            lost = await self.pool.run(
                "renew leases",
                lambda connection: connection.execute(statements.RENEW, values),
                limiter=self._renewal_limiter,
                timeout=timeout,
            )
            for (epoch,) in lost:
                self.forget(by_epoch[epoch])


class Lease:
    """A `Rollout`, once taken. One that is left behind in the database expires, unrenewed."""

    def __init__(self, thread_id: str, leases: Leases) -> None:
        self.thread_id = thread_id
        self.epoch: int | None = None
        self.saved = 0
        self._leases = leases
        self._pool = leases.pool

    async def take(self, action: str, statement: str) -> bool:
        """If this is cancelled, the lease may still need to be given up."""

        async def attempt() -> None:
            self._pool.retain()
            try:
                values = self._values(worker=self._leases.worker)
                for (epoch,) in await self._pool.execute(action, statement, values):
                    self.epoch, self._leases.held[self.thread_id] = epoch, self
            finally:
                if self.epoch is None:
                    self._pool.let_go()

        await trio.lowlevel.checkpoint()
        if self.thread_id not in self._leases.held:  # Even if it has expired, it is in use here.
            await _with_grace(attempt)
        return self.epoch is not None

    async def append(self, records: Sequence[Record]) -> None:
        values, batch = self._values(saved=self.saved), tuple(records)

        def write(connection: "Connection") -> list[Any]:
            header = batch[0]
            labels = labels_of(header.metadata) if isinstance(header, ThreadCreated) else ()
            encoded = {"batch": [to_json(record) for record in batch], "labels": list(labels)}
            return connection.execute(statements.APPEND, values | encoded)

        action = f"save thread {self.thread_id!r}"
        if not batch:
            await trio.lowlevel.checkpoint()
        elif await self._pool.run(action, write):
            self.saved += len(batch)
        else:
            self._leases.forget(self)
            status = await self._pool.execute(action, statements.STATUS, values)
            raise ClaimLost(self.thread_id, status[0][1] if status else None)

    async def release(self, *, adoptable: bool = False) -> None:
        await self._give_up(adoptable)

    async def undo(self) -> None:
        """Give the thread back as it was found, if it was taken. An earlier error says more."""
        with contextlib.suppress(StoreError):
            await self._give_up(None)

    async def _give_up(self, adoptable: bool | None) -> None:
        if self.epoch is None:
            await trio.lowlevel.checkpoint()
            return
        values, self.epoch = self._values(adoptable=adoptable), None
        self._leases.forget(self)

        def write(connection: "Connection") -> None:
            if self.saved or not connection.execute(statements.DISCARD, values):
                connection.execute(statements.RELEASE, values)

        try:
            await _with_grace(lambda: self._pool.run(f"release thread {self.thread_id!r}", write))
        finally:
            self._pool.let_go()

    def _values(self, **more: object) -> dict[str, object]:
        return {"id": self.thread_id, "epoch": self.epoch, "lease": self._leases.duration, **more}


async def _with_grace(work: Callable[[], Awaitable[None]]) -> None:
    """Run `work`, which cancellation reaches only after `_GRACE`."""
    scope = trio.CancelScope(shield=True)

    async def relay_cancellation() -> None:
        try:
            await trio.sleep_forever()
        finally:
            scope.deadline = trio.current_time() + _GRACE

    async with trio.open_nursery() as nursery:
        nursery.start_soon(relay_cancellation)
        with scope:
            result = await outcome.acapture(work)  # The nursery would wrap an error in a group.
        nursery.cancel_scope.cancel()
    result.unwrap()
