"""Trio's own run loop, cranked by hand, with a gate in front of each task.

Trio runs in guest mode, so one pass of its loop (a tick) is a callback that we call when we
like. Its clock never asks for a sleep, so no pass waits or starts a thread.

A tick resumes every task that has been woken, in random order. So each task's coroutine is
swapped for a gate. The gate of the task that we picked lets the call through. Any other keeps
the value with which it was woken, and tells Trio that it is blocked: it is parked.

Two things here are not documented by Trio, and the tests pin both: that `Task.coro` can be
assigned, and the names of the abort functions by which we tell what a task waits for.
"""

from collections import Counter, deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing
from functools import partial
from operator import attrgetter
from typing import Any, cast

import outcome
import trio
from trio.lowlevel import Abort, reschedule

from .errors import Uncontrolled, describe, leaves
from .task import Task

_IDLE_WAIT = "Runner.wait_all_tasks_blocked.<locals>.abort"
_REAL_WAITS = {
    "to_thread_run_sync.<locals>.abort": "a worker thread",
    "Workers.run.<locals>.<lambda>": "a worker thread",
    "EpollIOManager._epoll_wait.<locals>.abort": "real I/O",
    "KqueueIOManager._wait_common.<locals>.abort": "real I/O",
    "KqueueIOManager.wait_kevent.<locals>.abort": "real I/O",
    "WindowsIOManager._afd_poll.<locals>.abort_fn": "real I/O",
    "WindowsIOManager.wait_overlapped.<locals>.abort": "real I/O",
}


def _message_of(trap: Callable[..., Coroutine[object, None, object]], *args: object) -> object:
    """What one of Trio's traps yields to the run loop."""
    with closing(trap(*args)) as coroutine:
        return coroutine.send(None)


_CHECKPOINT = _message_of(trio.lowlevel.cancel_shielded_checkpoint)
_PARK = _message_of(trio.lowlevel.wait_task_rescheduled, lambda _: Abort.FAILED)
_spawn_order = attrgetter("index")


def _wait_name(task: Task) -> str:
    return getattr(task.abort, "__qualname__", "")


class _Clock(trio.abc.Clock):
    now = 0.0

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return self.now

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return 0


class _Gate:
    """Stands in for a coroutine, and diverts the calls that would resume it."""

    def __init__(self, coroutine: object, resume: Callable[[object], object]) -> None:
        self._coroutine = coroutine
        self.send = self.throw = resume

    def __getattr__(self, name: str) -> object:
        return getattr(self._coroutine, name)


class _Watcher:
    """An instrument with only the hooks that we need, since Trio inspects every attribute."""

    def __init__(self, **hooks: Callable[[trio.lowlevel.Task], object]) -> None:
        vars(self).update(hooks)


class Loop:
    """One Trio run, in which no task moves until `step` says so."""

    def __init__(self) -> None:
        self.clock = _Clock()
        self.tasks: dict[trio.lowlevel.Task, Task] = {}
        """The living tasks, in the order of spawning."""
        self.running: Task | None = None
        self.error: BaseException | None = None
        """A failure that has yet to be raised."""
        self.finished = False
        self._ready: list[Task] = []
        self._woken: list[Task] = []
        self._spawned = 0
        self._uses: Counter[tuple[str, str]] = Counter()
        self._ticks: deque[Callable[[], object]] = deque()
        trio.lowlevel.start_guest_run(
            self._root,
            run_sync_soon_threadsafe=self._ticks.append,
            done_callback=self._finish,
            host_uses_signal_set_wakeup_fd=True,
            clock=self.clock,
        )
        self.tick()
        self.init = cast(trio.lowlevel.Task, trio.lowlevel.current_root_task())
        # The task behind `run_sync_soon` runs the user's callbacks, so it needs a gate too.
        [callbacks] = self.init.child_nurseries[0].child_tasks
        self.callbacks = self._add(callbacks, "run_sync_soon", "run_sync_soon")
        watcher: Any = _Watcher(task_spawned=self._on_spawn, task_scheduled=self._on_wake)
        trio.lowlevel.add_instrument(watcher)

    @trio.lowlevel.enable_ki_protection
    async def _root(self) -> None:
        async with trio.open_nursery() as self.nursery:
            while True:
                try:
                    await trio.sleep_forever()
                except KeyboardInterrupt as interrupt:  # Trio sends a deferred Ctrl-C here.
                    self._fail(interrupt)

    def spawn(self, async_fn: Callable[[], Awaitable[object]], name: str) -> Task:
        self.nursery.start_soon(async_fn, name=name)
        return next(reversed(self.tasks.values()))

    def own_tasks(self) -> list[Task]:
        """The living tasks, other than Trio's."""
        return [task for task in self.tasks.values() if task is not self.callbacks]

    def ready(self) -> list[Task]:
        """The tasks that can run, the one that has waited longest first. Do not change it."""
        if not self._woken and not self._ready:
            self._settle()
        if self._woken:
            # Events, cancellation and equal deadlines wake tasks in the order of their addresses.
            self._woken.sort(key=_spawn_order)
            return self._ready + self._woken
        return self._ready

    def step(self, task: Task, ready: list[Task]) -> bool:
        """Run one task out of `ready()` to its next checkpoint; say if it is still ready."""
        ready.remove(task)
        self._ready = ready
        self._woken.clear()
        if task.parked:
            reschedule(task.trio_task, task.held)
            task.parked, task.held = False, None
        self.running = task
        self.tick()
        self.running = None
        return task in self._woken

    def tick(self) -> None:
        if not self.finished:
            self._ticks.popleft()()

    def next_deadline(self) -> float:
        # Trio gives only the distance, and adding that to the time could round short.
        now, self.clock.now = self.clock.now, 0.0
        deadline = trio.lowlevel.current_statistics().seconds_to_next_deadline
        self.clock.now = now
        return deadline

    def jump(self, deadline: float) -> None:
        self.clock.now = max(self.clock.now, deadline)
        self.tick()

    def freeze(self, task: Task) -> None:
        task.frozen = True
        for queue in self._ready, self._woken:
            if task in queue:
                queue.remove(task)
        for child in task.children:
            self.freeze(self.tasks[child])

    def thaw(self, task: Task) -> None:
        """Undo `freeze` for one task. A tick must have passed since it was last woken."""
        task.frozen = False
        if task.parked:
            self._woken.append(task)

    def real_wait(self, task: Task) -> str | None:
        """What in the real world a task waits for, if anything."""
        return None if task is self.callbacks else _REAL_WAITS.get(_wait_name(task))

    def _settle(self) -> None:
        """Wake whatever needs no time to pass: callbacks, overdue timers, then idle waiters."""
        statistics = trio.lowlevel.current_statistics()
        if statistics.run_sync_soon_queue_size or statistics.seconds_to_next_deadline <= 0:
            self.tick()  # One tick polls the wake-up socket, and the next acts on it.
            self.tick()
        if not self._woken:
            for task in self.tasks.values():
                if task.abort and _wait_name(task) == _IDLE_WAIT:
                    task.abort(None)
                    reschedule(task.trio_task)

    @trio.lowlevel.enable_ki_protection  # Trio drops an instrument that raises, even for Ctrl-C.
    def _on_spawn(self, trio_task: trio.lowlevel.Task) -> None:
        function = trio_task.coro.cr_code.co_name
        unnamed = trio_task.name.endswith((f".{function}", ".<lambda>"))
        name = function if unnamed else trio_task.name
        if trio_task.parent_nursery is self.nursery:
            identity = name
        else:  # Names that the program gives may hold addresses or random ids.
            identity = f"{self.running.id if self.running else ''}/{function}"
        task = self._add(trio_task, identity, name)
        assert trio_task.parent_nursery is not None
        parent = self.tasks.get(trio_task.parent_nursery.parent_task)
        task.frozen = parent is not None and parent.frozen

    def _add(self, trio_task: trio.lowlevel.Task, identity: str, name: str) -> Task:
        self._spawned += 1
        task = self.tasks[trio_task] = Task(
            self._numbered("id", identity),
            self._numbered("name", name),
            self._spawned,
            trio_task,
            coroutine=trio_task.coro,
        )
        gate: Any = _Gate(trio_task.coro, partial(self._resume, task))
        trio_task.coro = gate
        return task

    def _numbered(self, role: str, text: str) -> str:
        self._uses[role, text] = uses = self._uses[role, text] + 1
        return text if uses == 1 else f"{text}#{uses}"

    @trio.lowlevel.enable_ki_protection
    def _on_wake(self, trio_task: trio.lowlevel.Task) -> None:
        task = self.tasks.get(trio_task)
        if task is not None and not task.parked:
            task.abort = None
            if not task.frozen:
                self._woken.append(task)

    @trio.lowlevel.enable_ki_protection
    def _resume(self, task: Task, value: Any) -> object:
        """The gate: Trio calls this where it would have resumed the task's coroutine."""
        if task is not self.running:
            task.parked, task.held = True, value
            return _PARK
        task.steps += 1
        try:
            if isinstance(value, BaseException):  # Trio's answer to another library's `await`.
                message = task.coroutine.throw(value)
            else:
                message = task.coroutine.send(value)
        except StopIteration as stop:
            task.result = stop.value
            self._on_exit(task)
            raise
        except BaseException as error:
            # Keep the gate out of tracebacks.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            task.raised = type(error)
            if self._on_exit(task):
                raise
            self._fail(error)
            raise StopIteration from None
        if message is _CHECKPOINT:
            # Parking at once saves Trio a round of waking the task only for us to stop it.
            task.parked, task.held = True, outcome.Value(None)
            if not task.frozen:
                self._woken.append(task)
            return _PARK
        task.abort = getattr(message, "abort_func", None)
        if cause := self.real_wait(task):
            self._fail(_uncontrolled(task, cause))
        return message

    def _on_exit(self, task: Task) -> bool:
        """Forget a task, and say whether it has a parent to take its exception."""
        task.done = True
        del self.tasks[task.trio_task]
        nursery = task.trio_task.parent_nursery
        if nursery is not None and nursery.parent_task in self.tasks:
            return True
        if task.trio_task.child_nurseries and not task.raised:
            self._fail(RuntimeError(f"task {task.name!r} ended with a nursery still open"))
        return False

    def _fail(self, error: BaseException) -> None:
        if any(isinstance(leaf, KeyboardInterrupt) for leaf in leaves(error)):
            self.error = KeyboardInterrupt()
        elif self.error is None:
            self.error = error

    def _finish(self, result: outcome.Outcome[None]) -> None:
        self.finished = True
        if isinstance(result, outcome.Error):
            self._fail(result.error)


def _uncontrolled(task: Task, cause: str) -> Uncontrolled:
    for frame, _ in task.trio_task.iter_await_frames():
        if frame.f_globals.get("__name__") == "trio._subprocess":
            cause = "a subprocess"
    return Uncontrolled(
        f"no schedule can control {cause}; give the code under test a fake in its place\n"
        + describe(task, f"waits for {cause}")
    )
