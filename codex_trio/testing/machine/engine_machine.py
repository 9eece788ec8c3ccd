"""The machine that checks the engine itself, with tools and hooks that touch each of its parts."""

from contextlib import suppress
from typing import Any

import trio

from ...ports import Extension, Stage, ThreadContext, ToolContext
from ...protocol import events, ops
from ...protocol.errors import ReentrantCall
from ...protocol.ops import Submission
from ...tools import tool
from ..simulation import InjectedFault
from ..simulation.faults import A_LONG_TIME
from .base import ThreadMachine


async def _work() -> str:
    """Take a step or two."""
    await trio.lowlevel.checkpoint()
    return "done"


@tool(parallel=True, idempotent=True)
async def ask(context: ToolContext[Any]) -> None:
    """Put a question to the user."""
    await context.ask(events.RequestUserInput((events.Question("q", "Go on?"),)))


@tool(timeout=A_LONG_TIME / 2)
async def listen(context: ToolContext[Any]) -> None:
    """Wait for a steer or for mail."""
    await context.wait_for_input()


class Meddler(Extension):
    """At each hook it may be slow, hang, fail or wait for its own thread."""

    def __init__(self, machine: ThreadMachine) -> None:
        self._machine = machine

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


class Terminals:
    ops = (ops.CleanBackgroundTerminals,)
    tools = ()
    stage = Stage.TERMINALS

    async def serve(self, thread: ThreadContext, *, task_status: trio.TaskStatus[Any]) -> None:
        task_status.started(self)
        try:
            await trio.sleep_forever()
        finally:
            await trio.lowlevel.cancel_shielded_checkpoint()

    async def handle(self, submission: Submission) -> None:
        await trio.lowlevel.checkpoint()


class EngineMachine(ThreadMachine):
    tools = (
        tool(name="gated", approval=True, parallel=True)(_work),
        tool(name="plain", parallel=True)(_work),
        tool(name="alone")(_work),
        tool(name="repeatable", approval=True, idempotent=True)(_work),
        ask,
        listen,
    )
    services = (Terminals(),)

    def _thread_options(self) -> dict[str, Any]:
        has_hooks = self.sim.run.choose(2, "there is an extension")
        return super()._thread_options() | {"extensions": [Meddler(self)] if has_hooks else []}

    def _is_failure(self, error: BaseException) -> bool:
        return not isinstance(error, InjectedFault | TimeoutError)
