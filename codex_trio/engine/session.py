"""One loaded thread: its parts, and the supervisor that they run under.

supervisor                  shielded, so that teardown keeps its order when the host is cancelled
├─ the submission loop
├─ the turn, and under it the model request and a task for each call
│  └─ a reviewer or a guardian: a thread of this same shape
├─ services and hooks
├─ sub-agents               threads of this same shape
└─ the rollout writer       stopped last
"""

from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import trio
from attrs import field
from opentelemetry.trace import Tracer

from ..ports import Role, Rollout, System, ThreadStore
from ..protocol import events, trace
from ..protocol.data import frozen
from ..protocol.errors import InternalAgentDied
from ..protocol.items import Message
from ..protocol.turns import AgentStatus, ThreadEnd, TurnKind
from ..rollout import ThreadState
from .agents import Agents
from .bus import Bus
from .closings import Closings
from .family import Family
from .gate import Gate
from .hooks import Hooks
from .inside import Inside
from .jobs import Jobs, first_leaf, logger
from .journal import Journal
from .loop import Loop
from .options import Equipment
from .prewarm import Prewarm
from .resources import SharedResources
from .rollback import Rollback
from .routing import Router
from .screening import Screen
from .services import Services
from .slot import Slot
from .submissions import SubmissionQueue
from .tasks.call_context import CallHost
from .tasks.calls import Toolbox
from .tasks.compact import Compactor
from .tasks.regular import RegularTask
from .tasks.review import ReviewTask
from .tasks.running import Tasks
from .tasks.step import Sampler
from .tasks.user_shell import ShellRunner
from .teardown import Teardown
from .tracing import TraceLog, found_in
from .turn import ActiveTurn
from .turnstile import Turnstile
from .waiters import Waiters

if TYPE_CHECKING:
    from .registry import Registry


@frozen(kw_only=True)
class Shared:
    """What the threads of one engine have in common."""

    store: ThreadStore
    system: System
    tracer: Tracer
    resources: SharedResources = field(factory=SharedResources)
    closings: Closings = field(factory=Closings)

    @property
    def store_paths(self) -> tuple[str, ...]:
        """Where the store keeps its files, if it has any."""
        return getattr(self.store, "private_paths", ())


class Session:
    def __init__(
        self,
        state: ThreadState,
        rollout: Rollout,
        equipment: Equipment,
        shared: Shared,
        registry: "Registry",
        *,
        stored: int,
        parent: "Session | None" = None,
        role: Role = "root",
    ) -> None:
        """`stored` is the number of records in the store: none for a new thread."""
        resources, system, tracer = shared.resources, shared.system, shared.tracer
        self.id = state.created.thread_id
        self.state = state
        self.ready = trio.Event()
        self.closed = trio.Event()
        self.end: ThreadEnd | None = None
        self.failure: BaseException | None = None
        self.limits = limits = equipment.limits
        self.equipment = equipment
        self.shared = shared
        self.registry = registry
        self.on_closed: list[Callable[[], object]] = []
        self.family = family = Family(self, parent, role)
        self.agents = Agents(self)
        self.tools = equipment.toolset(only_confined=role == "review")
        self.preamble: dict[str, tuple[Message, ...]] = {}
        self.turnstile = Turnstile()
        self._resumed = stored > 0

        self.inside = inside = Inside(self)
        self._log = log = TraceLog(self.id, equipment.trace)
        self.queue = queue = SubmissionQueue(system, limits, log)
        self.jobs = jobs = Jobs(limits.grace_period, self._crash)
        self.journal = journal = Journal(
            state,
            rollout,
            stored=stored,
            limits=limits,
            log=log,
            warn=self._warn,
            on_claim_lost=self._lose_claim,
        )
        self.bus: Bus = Bus(_stored_status(state), journal.append, log, limits.reader_lag_bytes)
        bus = self.bus
        if parent is not None:
            bus.observers.append(family.forward)
            self.on_closed.append(family.leave)
        self.waiters = waiters = Waiters(bus, journal)
        self._hooks = hooks = Hooks(
            equipment.extensions, inside, jobs, bus, log, limits.hook_deadline
        )
        prewarm = getattr(equipment.model, "prewarm", None) if parent is None else None
        self.services = Services(
            (Prewarm(prewarm), *equipment.services) if prewarm else equipment.services,
            lambda: closing(Inside(self)),
            jobs,
            bus,
            log,
            limits.service_deadline,
        )
        host = CallHost(
            thread=inside,
            waiters=waiters,
            services=self.services,
            resources=resources,
            system=system,
            private_paths=shared.store_paths,
        )
        sampler = Sampler(
            model=equipment.model,
            toolbox=Toolbox(
                tools=self.tools,
                host=host,
                journal=journal,
                turnstile=self.turnstile,
                limits=limits,
                log=log,
                tracer=tracer,
                hooks=hooks,
                gate=Gate(log),
            ),
            resources=resources,
            system=system,
            limits=limits,
            log=log,
            charge=family.charge,
            preamble=self.preamble,
        )
        shell = ShellRunner(equipment.shell, host, bus, lambda message: self.router.inject(message))
        compactor = Compactor(sampler, hooks)
        tasks: dict[TurnKind, Callable[[ActiveTurn], Awaitable[None]]] = {
            "regular": RegularTask(sampler, compactor, hooks, limits, family, self._restore_agents),
            "compact": compactor.as_task,
            "review": ReviewTask(inside),
            "user_shell": shell.as_task,
        }
        self.slot = Slot(
            task=Tasks(tasks, hooks),
            equipment=equipment,
            journal=journal,
            bus=bus,
            waiters=waiters,
            hooks=hooks,
            jobs=jobs,
            system=system,
            tracer=tracer,
            before_turn=family.inherit,
        )
        self.router: Router = Router(
            slot=self.slot,
            journal=journal,
            bus=bus,
            hooks=hooks,
            family=family,
            system=system,
            limits=limits,
            requirements=equipment.requirements,
            run_beside=shell.beside,
            reply=queue.reply,
        )

    def child(
        self, role: Role, state: ThreadState, rollout: Rollout, equipment: Equipment, stored: int
    ) -> "Session":
        shared, registry = self.shared, self.registry
        return Session(
            state, rollout, equipment, shared, registry, stored=stored, parent=self, role=role
        )

    def drain(self, on: bool) -> None:
        """While this is on, no turn starts and no tool does."""
        self._log(trace.Draining, on)
        self.slot.is_draining = on
        self.turnstile.set_closed(on)

    async def _restore_agents(self) -> None:
        if not self.family.is_restored:
            self._log(trace.HookCalled, "restore_agents")
            await self.agents.restore()

    @property
    def configured(self) -> events.SessionConfigured:
        settings = self.state.settings
        return events.SessionConfigured(
            self.id, self.id, settings.model, settings.cwd, settings.approval_policy
        )

    @trio.lowlevel.enable_ki_protection
    async def supervise(self, keep: Callable[[], Awaitable[None]] | None = None) -> None:
        """Run the thread to its end. Returns once even its stragglers are gone."""
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as self.jobs.nursery:
                teardown = Teardown(
                    queue=self.queue,
                    slot=self.slot,
                    services=self.services,
                    family=self.family,
                    hooks=self._hooks,
                    journal=self.journal,
                    writer=self.jobs.start("writer", self.journal.write_until_cancelled),
                    bus=self.bus,
                    closings=self.shared.closings,
                    flush_deadline=self.limits.flush_deadline,
                )
                if keep is not None:
                    self.jobs.start("keeper", keep)
                try:
                    await self._serve(teardown)
                except Exception as error:
                    self._crash(first_leaf(error))
                    self.queue.reply(InternalAgentDied("the thread has crashed"))
                try:
                    await teardown.run("closed")
                except Exception as error:
                    self._crash(first_leaf(error))
                self._finish(teardown)

    async def _serve(self, teardown: Teardown) -> None:
        found, parent = found_in(self.state) if self._resumed else None, self.family.parent
        lineage = (parent.id, self.limits.running_agents) if parent else ()
        self._log(trace.Opened, self._resumed, found, *lineage)
        if self.slot.is_draining:  # Since before its first step.
            self._log(trace.Draining, True)
        await self._hooks.call("on_thread_start")
        if self._resumed:
            await self._hooks.call("on_thread_resume")
        self.bus.emit("", self.configured)
        if self.family.role != "review":
            self.services.start_eager()
        self.ready.set()
        await Loop(
            queue=self.queue,
            screen=Screen(
                state=self.state,
                thread=self.inside,
                reviewer=self.equipment.reviewer,
                hooks=self._hooks,
                jobs=self.jobs,
                system=self.shared.system,
                limits=self.limits,
            ),
            slot=self.slot,
            router=self.router,
            waiters=self.waiters,
            services=self.services,
            rollback=Rollback(
                read=partial(self.shared.store.read, self.id),
                deadline=self.limits.service_deadline,
                slot=self.slot,
                journal=self.journal,
                bus=self.bus,
                jobs=self.jobs,
            ),
            teardown=teardown,
            bus=self.bus,
            log=self._log,
            tracer=self.shared.tracer,
        ).run()

    def _finish(self, teardown: Teardown) -> None:
        unsaved = self.journal.unsaved
        if isinstance(self.failure, Exception):
            self.end = ThreadEnd("crashed", unsaved)
        elif self.journal.has_lost_claim:
            self.end = ThreadEnd("claim_lost", unsaved)
        else:
            self.end = ThreadEnd(teardown.reason or "closed", unsaved)
        self._log(trace.Closed, self.end)
        self._log.close()
        self.bus.close()
        self.jobs.nursery.cancel_scope.cancel()  # The keeper; and anything, if teardown crashed.
        self.ready.set()
        self.closed.set()
        for callback in self.on_closed:
            callback()

    def _warn(self, message: str) -> None:
        self.bus.warn(message)

    def _lose_claim(self) -> None:
        self._log(trace.ClaimLost)
        self._log.close()
        self.bus.warn("Another worker has taken this thread over, so it closes here.")
        self.queue.abandon()

    def _crash(self, error: BaseException) -> None:
        """Ctrl-C landed in the host's code, or ours has a bug. Either way, tear down in order."""
        if isinstance(error, Exception):
            logger.error("thread %s crashed", self.id, exc_info=error)
        self.failure = self.failure or error
        self.queue.abandon()


def _stored_status(state: ThreadState) -> AgentStatus:
    last = state.ended_turns[-1].status if state.ended_turns and not state.open_turn else None
    return AgentStatus("interrupted" if last == "interrupted" else "pending_init")
