"""The `ThreadContext` that extensions and services are given."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import trio

from ..protocol import events
from ..protocol.codec import checked_copy
from ..protocol.items import Message
from ..protocol.ops import Op
from ..protocol.settings import Settings
from .bus import check_not_reserved

if TYPE_CHECKING:
    from .session import Session

T = TypeVar("T")


class Inside:
    def __init__(self, session: "Session", context: object) -> None:
        self.id = session.id
        self.context = context
        self.resources = session.shared.resources
        self._session = session
        self._observers: list[Callable[[events.Event], None]] = []

    @property
    def settings(self) -> Settings:
        return self._session.state.settings

    async def run_blocking(self, function: Callable[[], T]) -> T:
        return await self._session.shared.system.run_blocking(function)

    def set_preamble(self, key: str, *messages: Message) -> None:
        self._session.preamble[key] = tuple(map(checked_copy, messages))

    def emit(self, msg: events.EventMsg, id: str = "") -> None:
        check_not_reserved(msg)
        self._session.bus.emit(id, msg)

    def watch(self, observer: Callable[[events.Event], None]) -> None:
        self._observers.append(observer)
        self._session.bus.observers.append(observer)

    def close(self) -> None:
        """A service's observers end with it."""
        for observer in self._observers:
            self._session.bus.observers.remove(observer)

    @trio.lowlevel.enable_ki_protection
    def inject(self, message: Message) -> None:
        self._session.router.inject(checked_copy(message))

    def inject_if_running(self, message: Message) -> bool:
        turn = self._session.slot.turn
        if is_running := turn is not None and turn.is_open:
            self.inject(message)
        return is_running

    async def submit(self, op: Op) -> str:
        queue = self._session.queue
        submission = queue.wrap(op)
        await queue.send(queue.own_sender, submission)
        return submission.id
