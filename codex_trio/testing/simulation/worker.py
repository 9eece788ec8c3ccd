"""A simulated process: one engine, in a tree of tasks that can die without a word."""

from functools import partial
from typing import TYPE_CHECKING, Any

import trio
from attrs import evolve

from ...api import open_engine
from ...engine.engine import Engine
from ...engine.options import Equipment
from ...engine.session import Session
from ...protocol import trace
from ...protocol.events import TerminalEvent
from ..scheduling import Task
from .faults import FaultyModel, FaultyTool
from .narration import narrate

if TYPE_CHECKING:
    from .sim import Sim


class Worker:
    def __init__(self, sim: "Sim", name: str, options: dict[str, Any]) -> None:
        self.store = sim.store.for_another_worker()
        self.engine: Engine | None = None
        self.failure: BaseException | None = None
        self.ready = trio.Event()
        self.leave = trio.Event()
        self.over = trio.Event()
        self.scope = trio.CancelScope()
        self.has_opened_a_thread = False
        self.is_dead = False
        self.is_cut_off = False
        self.sessions: dict[str, Session] = {}
        self._sim = sim
        self._has_sim_store = options.get("store") in (None, sim.store)
        options |= {"store": self.store} if self._has_sim_store else {}
        self.task: Task = sim.run.spawn(self._host, options, name=name)

    async def _host(self, options: dict[str, Any]) -> None:
        __tracebackhide__ = True
        try:
            with self.scope:
                async with open_engine(system=self._sim.system, **options) as self.engine:
                    self.engine._adapt = self._watched
                    self.ready.set()
                    await self.leave.wait()
        except Exception as error:
            self.failure = error
        self.ready.set()
        self.over.set()

    def die(self) -> None:
        self.is_dead = True
        self._sim.run.freeze(self.task)
        self.cut_off()
        self.over.set()

    def cut_off(self) -> None:
        """Lose every claim. To the rest of the world that is the same as dying."""
        self.is_cut_off = True
        self.store.revoke()
        for thread_id in self.sessions:
            self._sim.verifier.crashed(thread_id)

    def _watched(self, equipment: Equipment) -> Equipment:
        equipment.toolset()  # Its errors are about the tools as the host gave them.
        sim, own_trace = self._sim, equipment.trace

        def observe(entry: trace.TraceEntry) -> None:
            if not self.is_dead:
                sim.guarded(self._observe, entry)
                if own_trace is not None:
                    own_trace(entry)

        on_request = partial(sim.guarded, sim.monitors.model_requested)
        tools: Any = [FaultyTool(tool, sim.faults) for tool in equipment.tools]
        return evolve(
            equipment,
            model=FaultyModel(equipment.model, sim.faults, on_request),
            tools=tools,
            trace=observe,
        )

    def _observe(self, entry: trace.TraceEntry) -> None:
        sim, kind = self._sim, type(entry)
        if sim.run.timeline is not None and (words := narrate(entry)):
            sim.run.note(words)
        if self._has_sim_store:
            if isinstance(entry, trace.Emitted):
                sim.monitors.emitted(entry)
            elif isinstance(entry, trace.ToolBegan):
                sim.monitors.tool_began(entry)
        if self.is_cut_off:
            return
        sim.verifier.feed(entry)
        if kind is trace.Opened:
            assert self.engine is not None
            self.has_opened_a_thread = True
            self.sessions[entry.thread_id] = self.engine._registry._sessions[entry.thread_id]
            sim.monitors.opened(self.sessions[entry.thread_id], self.sessions.values())
        elif isinstance(entry, trace.Closed):
            closed = self.sessions.pop(entry.thread_id)
            if closed.family.parent is not None:
                sim.monitors.agent_closed(closed.family.parent)
            if self._has_sim_store:
                sim.monitors.closed(closed.state, all_saved=not entry.end.unsaved)
        elif session := self.sessions.get(entry.thread_id):
            sim.monitors.history_moved(entry, session.state)
            if isinstance(entry, trace.Emitted) and isinstance(entry.event.msg, TerminalEvent):
                sim.monitors.turn_ended(entry.event.msg, session)
