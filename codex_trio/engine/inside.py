"""The `ThreadContext` that extensions and services are given."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import trio
from attrs import evolve

from ..ports import Tool
from ..protocol import events
from ..protocol.codec import checked_copy
from ..protocol.items import Message, ResponseItem
from ..protocol.ops import Op
from ..protocol.settings import Settings
from .bus import check_not_reserved

if TYPE_CHECKING:
    from .session import Session

T = TypeVar("T")


class Inside:
    def __init__(self, session: "Session") -> None:
        self.id = session.id
        self.role = session.family.role
        self.agent_path = session.family.path
        self.children = session.agents
        self.context = session.equipment.context
        self.resources = session.shared.resources
        self._session = session
        self._observers: list[Callable[[events.Event], None]] = []

    @property
    def settings(self) -> Settings:
        return self._session.state.settings

    @property
    def turn_settings(self) -> Settings:
        turn = self._session.slot.turn
        return turn.settings if turn else self.settings

    @property
    def history(self) -> tuple[ResponseItem, ...]:
        return self._session.state.history

    @property
    def parent(self) -> "Inside | None":
        parent = self._session.family.parent
        return parent.inside if parent else None

    @property
    def private_paths(self) -> tuple[str, ...]:
        hidden = (path for spec in self._session.tools.specs for path in spec.private_paths)
        return (*self._session.shared.store_paths, *hidden)

    async def run_blocking(self, function: Callable[[], T]) -> T:
        return await self._session.shared.system.run_blocking(function)

    def set_preamble(self, key: str, *messages: Message) -> None:
        self._session.preamble[key] = tuple(map(checked_copy, messages))

    def set_tools(self, key: str, tools: Sequence[Tool]) -> None:
        self._session.tools.put(key, tools)

    async def service(self, service: object) -> Any:
        return await self._session.services.running(service)

    @trio.lowlevel.enable_ki_protection
    async def ask(self, request: events.ElicitationRequest) -> Any:
        id, agent = self._session.shared.system.new_id(), self.agent_path
        request = checked_copy(evolve(request, id=id, call_id="", turn_id="", agent=agent))
        return await self._session.waiters.ask_outside_a_turn(request)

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

    async def perform(self, op: Op) -> object:
        self._session.jobs.forbid_reentry()
        return await self._session.queue.perform(op)
