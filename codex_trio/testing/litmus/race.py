"""One run of a litmus test: its clients, its scripted model and its tools, in a `Sim`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import trio

from ...engine.engine import Engine
from ...engine.thread import Thread
from ...ports import ModelRequest
from ...protocol import events, ops, trace
from ...protocol.errors import CodexError
from ...spec.litmus import Litmus, Outcome, Step, outcome_of
from ...tools import tool
from ..scheduling import Run
from ..scripted import Move, ScriptedModel, call, cut, error, pause, say
from ..simulation import Sim

_THREAD_ID = "thread"
_NO_ID = "none"
#: How many trace entries a client may let pass before a step.
_MAX_DELAY = 24


async def _work() -> None:
    """Take a step."""
    await trio.lowlevel.checkpoint()


async def _hang() -> None:
    """Run until cancelled."""
    await trio.sleep_forever()


_TOOLS = (
    tool(name="plain")(_work),
    tool(name="gated", approval=True)(_work),
    tool(name="parallel", parallel=True)(_work),
    tool(name="hang")(_hang),
)
_MOVES: dict[str, Callable[[], Move]] = {
    "say": lambda: say("Done."),
    "comment": lambda: say("Working.", phase="commentary"),
    "fail": error,
    "cut": cut,
    "stall": pause,
}


def outcome_in(run: Run, test: Litmus) -> Outcome:
    """What has come of the race once nothing more can happen. Raises if a rule is broken."""
    sim = Sim(run)
    race = _Race(sim, test)
    with sim.logging_to_timeline(fail_on=lambda _: True):
        main = run.spawn(race.main, name="main")
        while sim.step() or run.advance():
            pass
        outcome = outcome_of(race.entries)
        race.clients.cancel()
        sim.finish([main])
        sim.check_the_end()
    return outcome


class _Race:
    _engine: Engine
    _thread: Thread

    def __init__(self, sim: Sim, test: Litmus) -> None:
        self.entries: list[trace.TraceEntry] = []
        self.clients = trio.CancelScope()
        self._sim = sim
        self._test = test
        self._changed = trio.Event()
        self._is_reopening = False
        self._first_turn = self._first_request = _NO_ID
        self._one_at_a_time = trio.Lock()
        steps = (step for program in test.clients.values() for step in program)
        self._names_first_turn = any(map(_names_first_turn, steps))

    async def main(self) -> None:
        __tracebackhide__ = True
        options: dict[str, Any] = {"model": ScriptedModel(self._respond), "tools": _TOOLS}
        async with self._sim.open_engine(trace=self._record, **options) as self._engine:
            self._thread = await self._engine.start_thread(id=_THREAD_ID)
            with self.clients:
                await self._follow(self._test.setup)
                async with trio.open_nursery() as nursery:
                    for name, program in self._test.clients.items():
                        nursery.start_soon(self._follow, program, name=name)
                    await trio.sleep_forever()

    def _respond(self, _: ModelRequest) -> list[Move]:
        if self._count(trace.ModelRequested) == self._count(trace.ModelEnded):
            return [say("A summary.")]  # A compaction's or a reviewer's request is no step.
        words = self._test.response(self._count(trace.ModelRequested) - 1)
        return [_MOVES[word]() if word in _MOVES else call(word) for word in words]

    def _record(self, entry: trace.TraceEntry) -> None:
        self.entries.append(entry)
        match entry:
            case trace.Emitted(event=events.Event(msg=events.Request(id=id))):
                self._first_request = id if self._first_request == _NO_ID else self._first_request
            case trace.Emitted() | trace.Replied() if self._first_turn == _NO_ID:
                turn = self._thread.active_turn if self._count(trace.Dispatched) else None
                self._first_turn = turn.id if turn else _NO_ID
        self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    def _count(self, kind: type[trace.TraceEntry]) -> int:
        return sum(isinstance(entry, kind) for entry in self.entries)

    async def _until(self, condition: Callable[[], bool]) -> None:
        __tracebackhide__ = True
        while self._is_reopening or not condition():
            await self._changed.wait()

    async def _follow(self, program: Sequence[Step]) -> None:
        for step in program:
            if step.verb != "wait":
                await self._dawdle()
            self._sim.run.note(step)
            if step.verb == "wait":
                await self._until(lambda: self._holds(step.argument))  # noqa: B023
            elif step.verb == "reopen":
                await self._reopen()
            elif self._names_first_turn and self._first_turn == _NO_ID:
                # The model names the first turn on dispatch, so no Op may start it meanwhile.
                async with self._one_at_a_time:
                    await self._perform(step)
            else:
                await self._perform(step)

    async def _dawdle(self) -> None:
        """One choice makes a client late, where task switches would take dozens."""
        __tracebackhide__ = True
        if delay := self._sim.run.choose(_MAX_DELAY + 1, "the client is late by"):
            due = len(self.entries) + delay
            with trio.move_on_after(1):  # The clock moves only once all is quiet.
                await self._until(lambda: len(self.entries) >= due)

    def _holds(self, condition: str) -> bool:
        is_idle = self._thread.active_turn is None
        return {
            "sampling": self._count(trace.ModelRequested) > self._count(trace.ModelEnded),
            "tool": self._count(trace.ToolBegan) > self._count(trace.ToolEnded),
            "request": bool(self._thread.requests) and not is_idle,
            "idle": is_idle,
            "closed": self._count(trace.Closed) == self._count(trace.Opened),
        }[condition]

    async def _reopen(self) -> None:
        await self._until(lambda: self._holds("closed"))
        self._is_reopening = True
        await self._thread.wait_closed()
        self._thread = await self._engine.resume_thread(_THREAD_ID)
        self._is_reopening = False
        self._announce()

    async def _perform(self, step: Step) -> None:
        await self._until(lambda: True)
        op = step.op(self._first_turn, self._first_request)
        with suppress(CodexError):  # The trace has each reply.
            if op is None:
                await self._thread.aclose()
            elif isinstance(op, ops.Shutdown):
                await self._thread.submit(op)
            else:
                await self._thread.perform(op)


def _names_first_turn(step: Step) -> bool:
    return step.op("one", "") != step.op("another", "")
