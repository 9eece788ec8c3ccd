"""A thread's services: each started on first use, and stopped at its stage."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any, TypeVar

import trio
from attrs import evolve

from ..ports import RunningService, Service, Stage, ThreadContext
from ..protocol import trace
from ..protocol.errors import CodexError, Fatal, InternalAgentDied, InvalidRequest
from ..protocol.ops import Op, Submission
from .bus import Bus
from .jobs import Job, Jobs, describe, first_leaf, interruptible, logger
from .tracing import TraceLog

T = TypeVar("T")


class _Launch(trio.TaskStatus[RunningService]):
    """One run of a service."""

    job: Job

    def __init__(self) -> None:
        self.running: Any = None
        self.problem: str | None = None
        self.decided = trio.Event()
        self.starting = ExitStack()

    def started(self, value: RunningService | None = None) -> None:
        self.running = value
        self.starting.close()
        self.decided.set()


class Services:
    def __init__(
        self,
        services: Sequence[Service],
        enter_thread: Callable[[], AbstractContextManager[ThreadContext]],
        jobs: Jobs,
        bus: Bus,
        log: TraceLog,
        deadline: float,
    ) -> None:
        self._services = services
        self._enter_thread = enter_thread
        self._jobs = jobs
        self._bus = bus
        self._log = log
        self._deadline = deadline
        self._launches: dict[int, _Launch] = {}
        self._stopped_through = 0

    def handler_of(self, op: Op) -> Service | None:
        return next((service for service in self._services if type(op) in service.ops), None)

    async def handle(self, service: Service, submission: Submission) -> None:
        running: RunningService = await self.running(service)
        handle = partial(running.handle, evolve(submission, reply=None))
        try:
            await self._jobs.call(f"{_name(service)}.handle", handle, self._deadline)
        except CodexError:
            raise
        except Exception as error:
            logger.exception("%s failed on %s", _name(service), submission.op.tag)
            raise Fatal(f"{_name(service)} failed: {describe(error)}") from error

    async def running(self, wanted: object) -> Any:
        service = next((service for service in self._services if service is wanted), None)
        if service is None:
            raise InvalidRequest(f"{_name(wanted)} is not among this thread's services")
        if service.stage <= self._stopped_through:
            raise InternalAgentDied("the thread is closing")
        launch = self._launches.get(id(service)) or self._launch(service)
        with trio.move_on_after(self._deadline):
            await launch.decided.wait()
        if not launch.decided.is_set():
            launch.problem = f"did not start in {self._deadline:g} seconds"
            await launch.job.stop(self._deadline)
        if launch.problem is not None:
            raise Fatal(f"{_name(service)} {launch.problem}")
        return launch.running

    def start_eager(self) -> None:
        for service in self._services:
            if getattr(service, "is_eager", False) and id(service) not in self._launches:
                self._launch(service)

    def _launch(self, service: Service) -> _Launch:
        launch = self._launches[id(service)] = _Launch()
        launch.job = self._jobs.start(_name(service), partial(self._serve, service, launch))
        return launch

    async def _serve(self, service: Service, launch: _Launch) -> None:
        try:
            with self._enter_thread() as thread, launch.starting:
                launch.starting.enter_context(self._jobs.holding_up())
                await interruptible(partial(service.serve, thread, task_status=launch))
        except* Exception as group:
            logger.exception("%s failed", _name(service))
            launch.problem = f"failed: {describe(first_leaf(group))}"
            self._bus.warn(f"{_name(service)} {launch.problem}")
        finally:
            launch.problem = launch.problem or "has stopped"
            launch.decided.set()
            del self._launches[id(service)]  # Its next use starts it again.

    def find_running(self, cls: type[T]) -> T | None:
        running = (launch.running for launch in self._launches.values())
        return next((value for value in running if isinstance(value, cls)), None)

    def runs(self, stage: Stage) -> bool:
        return any(s.stage == stage and id(s) in self._launches for s in self._services)

    async def stop(self, stage: Stage) -> None:
        if stage <= self._stopped_through:
            return
        self._stopped_through = stage
        for service in self._services:
            if service.stage == stage and (launch := self._launches.get(id(service))):
                self._log(trace.StageBegan, stage.name.lower())
                if not await launch.job.stop(self._deadline):
                    self._bus.warn(f"{_name(service)} ignored cancellation, and is still running")
                self._log(trace.StageEnded, stage.name.lower())


def _name(service: object) -> str:
    return type(service).__name__
