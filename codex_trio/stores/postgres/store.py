"""The `ThreadStore` itself."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import trio

from ...ports.store import Rollout, ThreadInfo, ThreadPage
from ...protocol.errors import (
    InvalidRequest,
    RolloutDamaged,
    StoreError,
    ThreadExists,
    ThreadLocked,
    ThreadNotFound,
)
from ...protocol.records import Record, check_thread_id
from ...protocol.tagged import JsonObject
from ..decoding import decode_rollout, summarize
from ..fencing import process_name
from ..listing import Position, Query
from . import statements
from .leases import Lease, Leases
from .pool import Pool

_MAX_SECONDS = 24 * 60 * 60
_MAX_DECODERS = 4


class PostgresStore:
    """Keeps threads in the tables of `schema`, which it creates on first use.

    `worker` is the name that others see as a thread's `owner`. They may take a thread once `serve`
    has not renewed its claim for `lease` seconds. A statement that gets no answer in `timeout`
    seconds is a `StoreError`.
    """

    def __init__(
        self,
        url: str,
        *,
        worker: str | None = None,
        lease: float = 30,
        schema: str = "codex_trio",
        timeout: float = 10,
    ) -> None:
        self.worker = process_name() if worker is None else worker
        self.schema = schema
        _check_options(self.worker, schema, lease=lease, timeout=timeout)
        try:
            from .connections import Connector
        except ImportError as error:
            raise StoreError(
                "PostgresStore needs psycopg: pip install 'codex-trio[postgres]'"
            ) from error
        self._pool = Pool(Connector(url, schema, timeout).connect, timeout)
        self._leases = Leases(self._pool, self.worker, lease)
        self._decoders = trio.CapacityLimiter(_MAX_DECODERS)

    def __repr__(self) -> str:
        return f"<PostgresStore of {self.worker!r}, in schema {self.schema!r}>"

    async def create(self, thread_id: str) -> Rollout:
        async with self._new_lease(thread_id) as lease:
            if not await lease.take(f"create thread {thread_id!r}", statements.CREATE):
                raise ThreadExists(thread_id)
            return lease

    async def claim(self, thread_id: str) -> tuple[Rollout, Sequence[Record]]:
        action = f"open thread {thread_id!r}"
        async with self._new_lease(thread_id) as lease:
            while not await lease.take(action, statements.CLAIM):
                await self._check_available(action, thread_id)
            records = await self.read(thread_id)
            lease.saved = len(records)
            return lease, records

    async def read(self, thread_id: str) -> Sequence[Record]:
        check_thread_id(thread_id)
        action = f"read thread {thread_id!r}"
        if not (rows := await self._pool.execute(action, statements.LOAD, {"id": thread_id})):
            raise ThreadNotFound(thread_id)
        source = f"thread {thread_id!r} in {self.schema}.records"
        return await trio.to_thread.run_sync(
            decode_rollout, _without_gaps(rows, source), source, "record", limiter=self._decoders
        )

    async def list(
        self, *, metadata: JsonObject | None = None, cursor: str | None = None, limit: int = 50
    ) -> ThreadPage:
        query = Query.parse(metadata, cursor, limit)
        written, id = query.below
        values = {"written": written, "id": id, "labels": [*query.labels], "count": limit + 1}
        rows = await self._pool.execute("list threads", statements.LIST, values)
        return query.page(_listed(*row) for row in rows)

    async def delete(self, thread_id: str) -> None:
        check_thread_id(thread_id)
        action, values = f"delete thread {thread_id!r}", {"id": thread_id}
        while True:
            await self._check_available(action, thread_id)
            if await self._pool.execute(action, statements.DELETE, values):
                return

    async def orphans(self) -> Sequence[str]:
        rows = await self._pool.execute("look for orphans", statements.ORPHANS, {})
        return [id for (id,) in rows if id not in self._leases.held]

    async def serve(self) -> None:
        """Renew this store's leases, and keep its connections open, until cancelled."""
        self._pool.retain()
        try:
            await self._leases.renew_forever()
        finally:
            self._pool.let_go()

    @contextlib.asynccontextmanager
    async def _new_lease(self, thread_id: str) -> AsyncIterator[Lease]:
        check_thread_id(thread_id)
        lease = Lease(thread_id, self._leases)
        try:
            yield lease
        except BaseException:
            await lease.undo()
            raise

    async def _check_available(self, action: str, thread_id: str) -> None:
        if thread_id in self._leases.held:
            raise ThreadLocked(thread_id, self.worker)
        status = await self._pool.execute(action, statements.STATUS, {"id": thread_id})
        is_stored, owner = status[0] if status else (False, None)
        if owner is not None:
            raise ThreadLocked(thread_id, owner)
        if not is_stored:
            raise ThreadNotFound(thread_id)


def _check_options(worker: str, schema: str, **durations: float) -> None:
    if not (worker and worker.isprintable()):
        raise InvalidRequest(f"worker must be a printable name, not {worker!r}")
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
        raise InvalidRequest(
            f"{schema!r} is not a schema name: use up to 63 lower-case letters, digits and _, "
            "not starting with a digit"
        )
    for name, seconds in durations.items():
        if not 0 < seconds <= _MAX_SECONDS:
            raise InvalidRequest(
                f"{name} must be above 0 and at most {_MAX_SECONDS} seconds, not {seconds!r}"
            )


def _without_gaps(rows: Sequence[Any], source: str) -> Iterator[tuple[int, bytes]]:
    length, stored = rows[0][0], {number: data for _, number, data in rows}
    for number in range(1, length + 1):
        if number not in stored:
            raise RolloutDamaged(f"{source}, record {number}: it is missing")
        yield number, stored[number]


def _listed(
    written_us: int, id: str, owner: str | None, header: bytes | None
) -> tuple[Position, ThreadInfo]:
    summary = summarize(header or b"")
    info = ThreadInfo(id, summary.created_at_ms, written_us // 1000, summary.metadata, owner)
    return Position(written_us, id), info
