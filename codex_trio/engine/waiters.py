"""Calls that are parked until a client answers."""

from collections.abc import Hashable

import trio

from ..protocol import events, records
from ..protocol.answers import Answer, Deny
from ..protocol.codec import from_data, to_data
from ..protocol.errors import InvalidRequest, RequestClosed
from ..protocol.ops import AnswerOp
from .bus import Bus
from .journal import Journal
from .requests import answer_in, answer_type, key_of, op_for
from .turn import ActiveTurn


class _Waiter:
    def __init__(self, request: events.Request) -> None:
        self.request = request
        self.answer: Answer | None = None
        self.closed = trio.Event()


class Waiters:
    def __init__(self, bus: Bus, journal: Journal) -> None:
        self._bus = bus
        self._journal = journal
        self._open: dict[Hashable, _Waiter] = {}
        unfinished = journal.state.open_turn
        self._dormant = {r.id: r for r in unfinished.lasting_requests} if unfinished else {}

    @property
    def requests(self) -> tuple[events.Request, ...]:
        return tuple(waiter.request for waiter in self._open.values())

    def find(self, request: events.Request | str) -> events.Request | None:
        """The open request that is this one, or has this id."""
        id = request if isinstance(request, str) else request.id
        named = (waiter.request for waiter in self._open.values() if waiter.request.id == id)
        return next((asked for asked in named if request in (id, asked)), None)

    @property
    def dormant(self) -> tuple[events.Request, ...]:
        """Requests from before the thread was loaded, which recovery is yet to ask again."""
        turn = self._journal.state.open_turn
        lasting = turn.lasting_requests if turn and self._dormant else []
        return tuple(request for request in lasting if request.id in self._dormant)

    async def ask(self, turn: ActiveTurn, request: events.Request) -> Answer:
        key = key_of(op_for(request, Deny()))  # Refuses a request that nothing could answer.
        while isinstance(request, events.RequestUserInput) and key in self._open:
            await self._open[key].closed.wait()  # Questions share the turn's id as their key.
        await trio.lowlevel.checkpoint_if_cancelled()
        self._check_free(key)
        if not turn.is_open or request.call_id not in turn.opened.calls:
            raise RequestClosed("the turn has ended")
        self._dormant.pop(request.id, None)
        asked, answer = turn.opened.answered.get(request.id, (None, None))
        if asked == request:  # It was answered before the turn changed workers.
            return from_data(answer, answer_type(request))

        self._journal.flush_soon()
        return await self._wait(key, request, records.RequestOpened(request))

    async def ask_outside_a_turn(self, request: events.ElicitationRequest) -> Answer:
        """Such a request is not stored, and no turn's end withdraws it (WAIT-8)."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._check_free(key := key_of(request))
        return await self._wait(key, request, None)

    def _check_free(self, key: Hashable) -> None:
        if key in self._open:
            raise InvalidRequest(f"a request with the key {key} is already open")

    async def _wait(
        self, key: Hashable, request: events.Request, record: records.Record | None
    ) -> Answer:
        waiter = self._open[key] = _Waiter(request)
        self._bus.emit(request.turn_id, request, record)
        try:
            await waiter.closed.wait()
        finally:
            if not waiter.closed.is_set():
                self._withdraw(waiter)
        if waiter.answer is None:
            raise RequestClosed("the turn has ended")
        return waiter.answer

    def is_stale(self, op: AnswerOp) -> bool:
        """Whether `op` was meant for one request only, which is no longer open."""
        waiter = self._open.get(key_of(op))
        return op.expected_request_id not in (None, waiter and waiter.request.id)

    def resolve(self, op: AnswerOp) -> bool:
        """Wake the call that `op` answers. Returns whether there was one."""
        if self.is_stale(op) or (waiter := self._open.get(key_of(op))) is None:
            return False
        request = waiter.request
        waiter.answer = answer_in(op, request)
        self._close(waiter)
        record = records.AnswerGiven(request.id, to_data(waiter.answer), op.by)
        answered = events.RequestAnswered(request.id, request.turn_id, op.by)
        self._bus.emit(request.turn_id, answered, record if request.turn_id else None)
        self._journal.flush_soon()
        return True

    def withdraw_all(self) -> None:
        """The turn has ended."""
        for waiter in [waiter for waiter in self._open.values() if waiter.request.turn_id]:
            self._withdraw(waiter)
        self.withdraw_dormant()

    def withdraw_dormant(self) -> None:
        for request in self._dormant.values():
            self._announce_withdrawn(request)
        self._dormant.clear()

    def _withdraw(self, waiter: _Waiter) -> None:
        self._close(waiter)
        self._announce_withdrawn(waiter.request)

    def _announce_withdrawn(self, request: events.Request) -> None:
        self._bus.emit(request.turn_id, events.RequestWithdrawn(request.id, request.turn_id))

    def _close(self, waiter: _Waiter) -> None:
        del self._open[key_of(waiter.request)]
        waiter.closed.set()
