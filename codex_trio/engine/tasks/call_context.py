"""The `ToolContext` that a running call is given."""

from collections.abc import Callable
from typing import Any, TypeVar

import trio
from attrs import evolve

from ...ports import Resources, System, ThreadContext
from ...protocol import events
from ...protocol.answers import PermissionGrant
from ...protocol.codec import checked_copy
from ...protocol.data import frozen
from ...protocol.settings import Granular
from ...protocol.turns import ROOT_PATH
from ..bus import check_not_reserved
from ..services import Services
from ..turn import ActiveTurn
from ..waiters import Waiters

T = TypeVar("T")


@frozen(kw_only=True)
class CallHost:
    """What a thread lends to its calls."""

    thread: ThreadContext
    waiters: Waiters
    services: Services
    resources: Resources
    system: System
    private_paths: tuple[str, ...]


class CallContext:
    def __init__(self, host: CallHost, turn: ActiveTurn, call_id: str) -> None:
        self.call_id = call_id
        self.turn_id = turn.id
        self.thread_id = turn.thread.created.thread_id
        self.idempotency_key = f"{self.thread_id}:{turn.id}:{call_id}"
        self.settings = turn.settings
        self.resources = host.resources
        self.private_paths = host.private_paths
        self.thread = host.thread
        self.context = host.thread.context if turn.locals.context is None else turn.locals.context
        self._host = host
        self._turn = turn
        self._requests = 0

    def progress(self, message: str) -> None:
        self.emit(events.ToolProgress(self.call_id, self.turn_id, message))

    @trio.lowlevel.enable_ki_protection
    def emit(self, msg: events.EventMsg) -> None:
        check_not_reserved(msg)
        self._turn.emit(msg)

    @trio.lowlevel.enable_ki_protection
    async def ask(self, request: Any, /) -> Any:
        if isinstance(request, events.RequestPermissions) and self._never_asks_for_permissions:
            return PermissionGrant()  # WAIT-18
        self._requests += 1
        id = self.call_id if self._requests == 1 else f"{self.call_id}:{self._requests}"
        if (agent := self.thread.agent_path) != ROOT_PATH:  # The host sees a whole tree's requests.
            id = f"{agent}:{id}"
        request = evolve(request, id=id, call_id=self.call_id, turn_id=self.turn_id, agent=agent)
        return await self._host.waiters.ask(self._turn, checked_copy(request))

    @property
    def _never_asks_for_permissions(self) -> bool:
        policy = self.settings.approval_policy
        return not policy.request_permissions if isinstance(policy, Granular) else policy == "never"

    async def wait_for_input(self) -> None:
        await trio.lowlevel.checkpoint()
        while not (self._turn.opened.pending or self._turn.thread.mailbox):
            await self._turn.input_arrived.park()

    async def service(self, service: object) -> Any:
        return await self._host.services.running(service)

    async def run_blocking(self, function: Callable[[], T]) -> T:
        return await self._host.system.run_blocking(function)
