"""One loaded thread: its parts, and the supervisor that they run under.

supervisor                  shielded, so that teardown keeps its order when the host is cancelled
├─ the submission loop
├─ the turn, and under it the model request and a task for each call
├─ services and hooks
└─ the rollout writer       stopped last
"""

from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial

import trio
from attrs import field, frozen
from opentelemetry.trace import Tracer

from ..ports import Rollout, System, ThreadStore
from ..protocol import events, trace
from ..protocol.errors import InternalAgentDied
from ..protocol.items import Message
from ..protocol.turns import AgentStatus, ThreadEnd
from ..rollout import ThreadState
from .bus import Bus
from .hooks import Hooks
from .inside import Inside
from .jobs import Jobs, first_leaf, logger
from .journal import Journal
from .loop import Loop
from .options import Equipment
from .resources import SharedResources
from .rollback import Rollback
from .routing import Router
from .services import Services
from .slot import Slot
from .submissions import SubmissionQueue
from .tasks.call_context import CallHost
from .tasks.calls import Toolbox
from .tasks.compact import Compactor
from .tasks.regular import RegularTask
from .tasks.running import Tasks
from .tasks.step import Sampler
from .tasks.user_shell import ShellRunner
from .teardown import Teardown
from .tracing import TraceLog, found_in
from .turnstile import Turnstile
from .waiters import Waiters


@frozen(kw_only=True)
class Shared:
    """What the threads of one engine have in common."""

    store: ThreadStore
    system: System
    tracer: Tracer
    resources: SharedResources = field(factory=SharedResources)


class Session:
    def __init__(
        self,
        state: ThreadState,
        rollout: Rollout,
        equipment: Equipment,
        shared: Shared,
        *,
        stored: int,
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
        self.shared = shared
        self.preamble: dict[str, tuple[Message, ...]] = {}
        self.turnstile = Turnstile()
        self._resumed = stored > 0
        self._tracer = tracer

        inside = Inside(self, equipment.context)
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
        self.waiters = waiters = Waiters(bus, journal)
        self._hooks = hooks = Hooks(
            equipment.extensions, inside, jobs, bus, log, limits.hook_deadline
        )
        self.services = Services(
            equipment.services,
            lambda: closing(Inside(self, equipment.context)),
            jobs,
            bus,
            limits.service_deadline,
        )
        host = CallHost(
            context=equipment.context,
            waiters=waiters,
            services=self.services,
            resources=resources,
            system=system,
            private_paths=getattr(shared.store, "private_paths", ()),
        )
        sampler = Sampler(
            model=equipment.model,
            toolbox=Toolbox(
                tools=equipment.tools_by_name(),
                host=host,
                journal=journal,
                turnstile=self.turnstile,
                limits=limits,
                log=log,
            ),
            resources=resources,
            system=system,
            limits=limits,
            log=log,
            preamble=self.preamble,
        )
        shell = ShellRunner(equipment.shell, host, bus, lambda message: self.router.inject(message))
        compactor = Compactor(sampler)
        regular = RegularTask(sampler, compactor, hooks, limits)
        self.slot = Slot(
            task=Tasks(
                {"regular": regular, "compact": compactor.as_task, "user_shell": shell.as_task},
                hooks,
            ),
            equipment=equipment,
            journal=journal,
            bus=bus,
            waiters=waiters,
            hooks=hooks,
            jobs=jobs,
            system=system,
            tracer=tracer,
        )
        self.router: Router = Router(
            slot=self.slot,
            journal=journal,
            bus=bus,
            hooks=hooks,
            jobs=jobs,
            system=system,
            limits=limits,
            turnstile=self.turnstile,
            requirements=equipment.requirements,
            run_beside=shell.beside,
            reply=queue.reply,
        )

    @property
    def configured(self) -> events.SessionConfigured:
        settings = self.state.settings
        return events.SessionConfigured(
            self.id, self.id, settings.model, settings.cwd, settings.approval_policy
        )

    async def supervise(
        self, keep: Callable[[], Awaitable[None]] | None, *, on_closed: Callable[[], object]
    ) -> None:
        """Run the thread to its end. Returns once even its stragglers are gone."""
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as self.jobs.nursery:
                teardown = Teardown(
                    queue=self.queue,
                    slot=self.slot,
                    services=self.services,
                    hooks=self._hooks,
                    journal=self.journal,
                    writer=self.jobs.start("writer", self.journal.write_until_cancelled),
                    bus=self.bus,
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
                on_closed()

    async def _serve(self, teardown: Teardown) -> None:
        self._log(trace.Opened, self._resumed, found_in(self.state) if self._resumed else None)
        await self._hooks.call("on_thread_start")
        if self._resumed:
            await self._hooks.call("on_thread_resume")
        self.bus.emit("", self.configured)
        self.ready.set()
        await Loop(
            queue=self.queue,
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
            tracer=self._tracer,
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
