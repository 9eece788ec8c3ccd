"""Runs blocking database work in worker threads, on connections that it reuses.

`psycopg_pool` does not fit: it connects in threads of its own, so a caller sees a timeout rather
than the cause, and cannot be cancelled while it waits.
"""

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import trio
from attrs import define

from ...protocol.errors import StoreError

if TYPE_CHECKING:
    from .connections import Connection

T = TypeVar("T")

_MAX_CALLS = 8


@define
class _Call:
    connection: "Connection | None" = None
    is_abandoned: bool = False


class Pool:
    """Idle connections stay open only between `retain` and `let_go`, so it needs no closing."""

    def __init__(self, connect: "Callable[[], Connection]", timeout: float) -> None:
        self.timeout = timeout
        self._connect = connect
        self._limiter = trio.CapacityLimiter(_MAX_CALLS)
        self._mutex = threading.Lock()
        self._idle: list[Connection] = []
        self._retainers = 0

    def retain(self) -> None:
        self._retainers += 1

    def let_go(self) -> None:
        self._retainers -= 1
        if not self._retainers:
            self._close_idle()

    async def execute(self, action: str, statement: str, values: Mapping[str, object]) -> list[Any]:
        return await self.run(action, lambda connection: connection.execute(statement, values))

    async def run(
        self,
        action: str,
        work: "Callable[[Connection], T]",
        *,
        limiter: trio.CapacityLimiter | None = None,
        timeout: float | None = None,
    ) -> T:
        """After a failure or a cancellation, `work` may or may not have been committed."""
        call, timeout = _Call(), timeout or self.timeout
        try:
            with trio.move_on_after(timeout):
                return await trio.to_thread.run_sync(
                    self._run, call, work, limiter=limiter or self._limiter, abandon_on_cancel=True
                )
        except OSError as error:
            raise StoreError(f"cannot {action} in PostgreSQL: {error}") from None
        finally:
            self._abandon(call)
        self._close_idle()  # If the network has dropped one connection, it has dropped these too.
        raise StoreError(f"cannot {action} in PostgreSQL: no answer in {timeout:g} seconds")

    def _run(self, call: _Call, work: "Callable[[Connection], T]") -> T:
        reused = self._take_idle()
        connection, has_worked = reused or self._connect(), False
        try:
            with self._mutex:
                call.connection = connection
                if call.is_abandoned:
                    connection.cut()
            if not reused:
                connection.set_up()
            result, has_worked = work(connection), True
            return result
        finally:
            with self._mutex:
                call.connection = None
                if has_worked and self._retainers and not call.is_abandoned:
                    self._idle.append(connection)
                else:
                    connection.close()

    def _abandon(self, call: _Call) -> None:
        with self._mutex:
            call.is_abandoned = True
            if call.connection is not None:
                call.connection.cut()

    def _take_idle(self) -> "Connection | None":
        while True:
            with self._mutex:
                connection = self._idle.pop() if self._idle else None
            if connection is None or not connection.is_stale():
                return connection
            connection.close()

    def _close_idle(self) -> None:
        with self._mutex:
            while self._idle:
                self._idle.pop().close()
