"""The machine that checks the engine itself, with tools and hooks that touch each of its parts."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, Literal

import trio

from ...engine.thread import Thread
from ...ports import Extension, ThreadContext, ToolContext
from ...ports import Stage as TeardownStage
from ...protocol import events, ops
from ...protocol.answers import Approve, Decision, Deny, Permissions
from ...protocol.errors import CodexError, Fatal, InvalidRequest, ReentrantCall, ToolError
from ...protocol.items import Call, Message, ToolOutput
from ...tools import tool
from ..simulation import InjectedFault
from ..simulation.faults import A_LONG_TIME
from .actions import action
from .base import ThreadMachine
from .stage import Stage

_Kind = Literal["permissions", "dynamic tool", "elicitation", "patch"]
_REALTIME = (
    ops.RealtimeConversationStart("text"),
    ops.RealtimeConversationAudio(ops.AudioFrame("", 24_000, 1)),
    ops.RealtimeConversationText("Hi."),
    ops.RealtimeConversationSpeech("Hi."),
    ops.RealtimeConversationClose(),
    ops.RealtimeConversationListVoices(),
)


@action(1, group="engine", op=range(len(_REALTIME)))
async def realtime(stage: Stage, thread: Thread, n: int, op: int) -> None:
    await thread.perform(_REALTIME[op])


@action(2, group="engine", deed=("call in", "call in", "overrule"))
async def guardian(stage: Stage, thread: Thread, n: int, deed: str) -> None:
    if deed == "call in":
        await thread.update_settings(approvals_reviewer="auto_review")
    else:
        await thread.perform(ops.ApproveGuardianDeniedAction(stage.last_assessment))


async def _work() -> str:
    """Take a step or two."""
    await trio.lowlevel.checkpoint()
    return "done"


@tool(parallel=True, idempotent=True)
async def ask(context: ToolContext[Any]) -> None:
    """Put a question to the user."""
    await context.ask(events.RequestUserInput((events.Question("q", "Go on?"),)))


@tool(parallel=True, idempotent=True)
async def request(context: ToolContext[Any], kind: _Kind) -> None:
    """Make one of the other kinds of request."""
    match kind:
        case "permissions":
            await context.ask(events.RequestPermissions(Permissions()))
        case "dynamic tool":
            await context.ask(events.DynamicToolCallRequest("lookup", {}))
        case "elicitation":
            await context.ask(events.ElicitationRequest("server", context.call_id, {}))
        case "patch":
            await context.ask(events.ApplyPatchApprovalRequest({}))


@tool(timeout=A_LONG_TIME / 2)
async def listen(context: ToolContext[Any]) -> None:
    """Wait for a steer or for mail."""
    await context.wait_for_input()


class Meddler(Extension):
    """At each hook it may be slow, hang, fail, object or wait for its own thread."""

    def __init__(self, machine: ThreadMachine) -> None:
        self._machine = machine
        self._has_prolonged = False

    async def _meddle(self, *_: Any, **__: Any) -> None:
        __tracebackhide__ = True
        sim, thread = self._machine.sim, self._machine.thread
        await trio.lowlevel.checkpoint()
        match sim.run.choose(4, "a hook misbehaves"):
            case 1:
                raise InjectedFault
            case 2:
                await trio.sleep_forever()
            case 3 if thread is not None and thread._session.jobs.is_holding_up():
                with suppress(ReentrantCall):
                    await thread.interrupt("none")
                    sim.monitors.require("G4", False, "a hook waited for its own thread")

    on_turn_start = on_turn_stop = on_turn_abort = on_turn_error = _meddle
    on_thread_idle = on_thread_stop = on_config_changed = _meddle

    async def _objects(self) -> bool:
        __tracebackhide__ = True
        choice = self._machine.sim.run.choose(3, "a hook is slow, or objects")
        await trio.sleep(A_LONG_TIME / 4 * (choice == 1))
        return choice == 2

    async def before_input(self, *_: Any, **__: Any) -> None:
        if await self._objects():
            raise InvalidRequest("a hook objects")

    async def before_step(self, *_: Any, **__: Any) -> None:
        if await self._objects():
            raise CodexError("a hook objects")

    async def before_call(self, *_: Any, **__: Any) -> None:
        if await self._objects():
            raise ToolError("a hook objects")

    async def decide(self, *_: Any, **__: Any) -> Decision | None:
        return (None, Approve(), Deny())[self._machine.sim.run.choose(3, "a hook decides")]

    async def after_call(self, call: Call, output: ToolOutput, context: object) -> ToolOutput:
        return "redacted" if await self._objects() else output

    async def before_finish(self, thread: ThreadContext, turn_id: str) -> None:
        if await self._objects() and not self._has_prolonged:
            self._has_prolonged = thread.inject_if_running(Message.of("user", "Go on."))


class StandIn:
    """For a service that needs the real world. It checks its place in the teardown (CLOSE-1)."""

    tools = ()

    def __init__(
        self,
        machine: ThreadMachine,
        running: "set[tuple[object, StandIn]]",
        stage: TeardownStage,
        handles: Collection[type[ops.Op]],
    ) -> None:
        self.stage = stage
        self.ops = handles
        self._machine = machine
        self._running = running

    async def serve(self, thread: Any, *, task_status: trio.TaskStatus[Any]) -> None:
        self._running.add(entry := (thread._session, self))
        task_status.started(self)
        try:
            await trio.sleep_forever()
        finally:
            stage, session = self._machine._stage, thread._session
            earlier = any(s is session and other.stage < self.stage for s, other in self._running)
            in_turn = self.stage > TeardownStage.TURN and session.slot.turn is not None
            in_order = stage.has_starved or not (earlier or in_turn)
            stage.require("CLOSE-1", in_order, f"the service {self.stage.name} stopped early")
            await trio.lowlevel.cancel_shielded_checkpoint()
            self._running.remove(entry)

    async def handle(self, submission: ops.Submission) -> None:
        await trio.lowlevel.checkpoint()


class EngineMachine(ThreadMachine):
    """Has tools, hooks and stand-in services that reach each part of the engine."""

    tools = (
        tool(name="gated", approval=True, parallel=True)(_work),
        tool(name="plain", parallel=True, read_only=True)(_work),
        tool(name="alone")(_work),
        tool(name="repeatable", approval=True, idempotent=True)(_work),
        ask,
        listen,
        request,
    )
    _groups: tuple[str, ...] = ("any", "engine")

    def _thread_options(self) -> dict[str, Any]:
        has_hooks, running = self.sim.run.choose(2, "there is an extension"), set[Any]()
        services = [
            StandIn(self, running, TeardownStage.MCP, (ops.RefreshMcpServers,)),
            StandIn(self, running, TeardownStage.TERMINALS, (ops.CleanBackgroundTerminals,)),
            StandIn(self, running, TeardownStage.REALTIME, ops.REALTIME_OPS),
        ]
        own = {"extensions": [Meddler(self)] if has_hooks else [], "services": services}
        return super()._thread_options() | own

    def _is_failure(self, error: BaseException) -> bool:
        is_late_service = isinstance(error, Fatal) and self._stage.has_starved
        return not (is_late_service or isinstance(error, InjectedFault | TimeoutError))
