"""Where a machine's actions happen: one thread, which a new worker opens whenever it has ended."""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from attrs import Factory, define

from ...engine.thread import Thread
from ...protocol import events, trace
from ...protocol.errors import CodexError, InternalAgentDied
from ...protocol.inputs import UserInput
from ...protocol.ops import RecoverTurn
from ...protocol.review import Assessment
from ...protocol.turns import ROOT_PATH
from ..scheduling import Task
from ..scripted import ScriptedModel
from ..simulation import Sim
from ..simulation.worker import Worker
from .puppet import Puppet, PuppetShell

THREAD_ID = "thread"


@define
class _Life:
    """The thread's time in one worker."""

    worker: Worker
    shell: PuppetShell
    thread: Thread | None = None
    opened: trio.Event = Factory(trio.Event)
    clients: list[tuple[Task, trio.CancelScope]] = Factory(list)
    emitted: list[events.Event] = Factory(list)
    is_busy: bool = False
    is_over: bool = False


class Stage:
    def __init__(self, sim: Sim, options: dict[str, Any]) -> None:
        self.sim = sim
        self.puppet = Puppet(sim.run)
        self.ops: Counter[str] = Counter()
        self.last_sent: UserInput | None = None
        self.last_answered: events.Request | None = None
        self.last_assessment = Assessment("none", "none", {}, "denied")
        self._options = options | {"model": ScriptedModel(self.puppet)}
        self.has_starved = False
        self._tasks: list[Task] = []
        self._lives: list[_Life] = []
        self._start_life()

    @property
    def thread(self) -> Thread | None:
        return self._lives[-1].thread

    @property
    def has_moved_a_turn(self) -> bool:
        return self.ops["suspend_turn_and_shutdown"] + self.ops["recover_turn"] > 0

    @property
    def is_owner(self) -> bool:
        return not self._lives[-1].is_over

    def start_client(
        self, name: str, client: Callable[[Thread, int], Awaitable[object]], times: int = 1
    ) -> None:
        if self._lives[-1].is_over:
            self._start_life()
        life, scope = self._lives[-1], trio.CancelScope()

        async def run() -> None:
            __tracebackhide__ = True
            with scope:
                if not life.opened.is_set():
                    await life.opened.wait()
                for time in range(times):
                    with suppress(CodexError):  # The oracle judges each reply.
                        if life.thread is not None:
                            await client(life.thread, time)

        life.clients.append((self._spawn(run, name), scope))

    def pass_time(self) -> None:
        """Tasks that are ready stay so, as if starved, and may miss their grace period."""
        self.has_starved |= bool(self.sim.run.ready())
        self.sim.run.advance()

    def cancel_newest_client(self) -> None:
        if waiting := [scope for task, scope in self._lives[-1].clients if not task.done]:
            waiting[-1].cancel()

    async def suspend_all(self, thread: Thread, drain: float) -> None:
        [engine] = [life.worker.engine for life in self._lives if life.thread is thread]
        assert engine is not None
        await engine.suspend_all(drain=drain)

    def close(self, how: str) -> None:
        life = self._lives[-1]
        if how == "last_handle" and life.thread is not None:
            life.thread.close()
        elif how == "cancel":
            life.worker.scope.cancel()
        else:
            life.worker.leave.set()

    def lose_worker(self, *, dies: bool) -> None:
        life = self._lives[-1]
        if life.is_over or life.thread is None:
            return
        life.is_over = True
        if dies:
            life.worker.die()
            for task, _ in life.clients:
                self.sim.run.freeze(task)
        else:
            life.worker.cut_off()

    def come_to_rest(self) -> None:
        while self.sim.step() or self.sim.run.advance():
            pass

    def leave(self) -> None:
        """Every caller must be answered."""
        for life in self._lives:
            life.worker.leave.set()
        self.sim.finish([*self._tasks, *(life.worker.task for life in self._lives)])
        for life in self._lives:
            if life.worker.failure is not None:
                raise life.worker.failure
        self.sim.check_the_end()

    def _spawn(self, work: Callable[[], Awaitable[None]], name: str) -> Task:
        self._tasks.append(task := self.sim.run.spawn(work, name=name))
        return task

    def _start_life(self) -> None:
        if self._lives:
            self._lives[-1].worker.store.revoke()  # In case its release failed.
        life = _Life(self.sim.start_worker(), PuppetShell(self.sim.run))
        self._lives.append(life)
        opener = self._spawn(partial(self._open_and_read, life), f"reader {len(self._lives)}")
        life.clients.append((opener, trio.CancelScope()))

    async def _open_and_read(self, life: _Life) -> None:
        """Open the thread, go on with any unfinished turn or not, and read every event."""
        __tracebackhide__ = True
        await life.worker.ready.wait()
        engine = life.worker.engine
        options: Any = self._options | {"trace": partial(self._note, life), "shell": life.shell}
        try:
            if engine is not None and self.sim.store.records(THREAD_ID):
                life.thread = await engine.resume_thread(THREAD_ID, **options)
            elif engine is not None:
                life.thread = await engine.start_thread(id=THREAD_ID, **options)
        except InternalAgentDied:
            pass
        life.opened.set()
        if (thread := life.thread) is None:
            life.is_over = not life.worker.sessions
            return
        with thread.events() as stream:
            life.emitted.clear()
            opening = 1 + len(thread.requests)
            if thread.unfinished_turn and not self.sim.run.choose(2, "the turn is not recovered"):
                with suppress(CodexError):
                    await thread.submit(RecoverTurn(thread.unfinished_turn.id))
            if not self.sim.run.choose(2, "the reader keeps up"):
                await thread.wait_closed()
            read = [self._checked(event, thread) async for event in stream][opening:]
        read = list(filter(_is_own, read))
        if life.worker.is_cut_off:  # Its trace stopped early, but its reader sees the rest.
            for event in read[len(life.emitted) :]:
                self.sim.monitors.emitted(trace.Emitted(THREAD_ID, event))
            return
        is_whole = _without_deltas(read) == _without_deltas(life.emitted)
        self.sim.monitors.require("G11", is_whole, "a reader missed an event, or got one twice")

    def _checked(self, event: events.Event, thread: Thread) -> events.Event:
        if isinstance(event.msg, events.TerminalEvent) and not self.has_moved_a_turn:
            is_over = thread.active_turn is None or thread.active_turn.id != event.id
            self.sim.monitors.require("G1", is_over, "a turn was active after its terminal event")
        return event

    def _note(self, life: _Life, entry: trace.TraceEntry) -> None:
        if isinstance(entry, trace.Opened) and not life.worker.is_cut_off:
            self.puppet.paths[entry.thread_id] = life.worker.sessions[entry.thread_id].family.path
        elif entry.thread_id != THREAD_ID:
            if isinstance(entry, trace.Dispatched):
                self.ops[entry.submission.op.tag] += 1
        elif isinstance(entry, trace.Emitted):
            life.emitted.append(entry.event)
            if isinstance(msg := entry.event.msg, events.TurnStarted | events.TerminalEvent):
                life.is_busy = isinstance(msg, events.TurnStarted)
            elif isinstance(msg, events.GuardianAssessment):
                self.last_assessment = Assessment(msg.id, msg.turn_id, msg.action, msg.status)
            if isinstance(msg, events.TurnAborted) and not msg.stragglers:
                self._insist_on_no_commands(life, "TurnAborted")
        elif isinstance(entry, trace.Dispatched):
            if life.thread is not None and not self.has_moved_a_turn:
                holds = life.is_busy == (life.thread.active_turn is not None)
                self.require("G1", holds, "active_turn disagrees with the events")
            self.ops[entry.submission.op.tag or "unknown"] += 1
        elif isinstance(entry, trace.Closed):
            self._insist_on_no_commands(life, "the thread had closed")
            life.is_over = True

    def _insist_on_no_commands(self, life: _Life, moment: str) -> None:
        self.require(
            "G2", not life.shell.running or self.has_starved, f"a command outlived {moment}"
        )

    def require(self, rule: str, holds: bool, what: str) -> None:
        self.sim.guarded(partial(self.sim.monitors.require, rule, holds), what)


def _is_own(event: events.Event) -> bool:
    match event.msg:
        case events.Request(id=id) | events.RequestAnswered(id) | events.RequestWithdrawn(id):
            return not id.startswith(ROOT_PATH)
    return not isinstance(event.msg, events.AgentEvent)


def _without_deltas(seen: list[events.Event]) -> list[events.Event]:
    return [event for event in seen if not isinstance(event.msg, events.TextDelta)]
