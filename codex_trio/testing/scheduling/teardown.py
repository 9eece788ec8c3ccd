"""Ending a run whatever its tasks do, since an unfinished one would break every later one.

There are three degrees of force. Tasks are cancelled, and given time to clean up. Those that
remain get an exception at each wait, shielded or not. Those that swallow that too are abandoned.
"""

import ctypes
import math
import time
import warnings
from collections import Counter
from contextlib import suppress
from typing import Any, NoReturn

import outcome
import trio

from .loop import Loop
from .task import Task

_GRACE_MOVES = 2000
_GRACE_REAL_SECONDS = 1.0
_KILLS_PER_TASK = 50


class Killed(BaseException):
    """Raised in a task that outlasts the cancellation with which its run is closed."""


def tear_down(loop: Loop) -> None:
    if loop.finished:
        return
    # Cutting tasks short strands async generators and the like, through no fault of theirs.
    with warnings.catch_warnings(action="ignore"):
        loop.nursery.cancel_scope.cancel()
        loop.tick()
        for task in loop.own_tasks():
            if task.frozen:
                loop.thaw(task)
        _wait_for_cleanup(loop)
        kills: Counter[Task] = Counter()
        while not loop.finished:
            if loop.own_tasks():
                _kill_one(loop, kills)
            else:
                _let_trio_exit(loop)


def _wait_for_cleanup(loop: Loop) -> None:
    patience = time.monotonic() + _GRACE_REAL_SECONDS
    moves = 0
    while moves < _GRACE_MOVES and loop.own_tasks() and not loop.finished:
        if ready := loop.ready():
            loop.step(ready[0], ready)
        elif any(map(loop.real_wait, loop.own_tasks())) and time.monotonic() < patience:
            time.sleep(0.001)  # So that a thread can end, or a subprocess be reaped.
            loop.tick()
            continue
        elif (deadline := loop.next_deadline()) < math.inf:
            loop.jump(deadline)
        else:
            return
        moves += 1


def _kill_one(loop: Loop, kills: Counter[Task]) -> None:
    loop.tick()  # Now each task is either parked or blocked.
    # Children go first, so that each nursery closes in the ordinary way.
    task = next(task for task in reversed(loop.own_tasks()) if not task.children)
    if not task.parked:
        _interrupt(task.trio_task, task.abort)
        loop.tick()
    kills[task] += 1
    if task.steps == 0:
        task.coroutine.close()
        task.coroutine = _nothing()
    elif kills[task] > _KILLS_PER_TASK:
        # Were it ever collected, it would swallow GeneratorExit too, and spin outside Trio.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(task.coroutine))
        task.coroutine, task.held = _nothing(), None
    loop.step(task, loop.ready())
    if task.parked:  # At a bare checkpoint, where there is no wait to interrupt.
        task.held = outcome.Error(Killed())


def _let_trio_exit(loop: Loop) -> None:
    if not loop.callbacks.parked and trio.lowlevel.current_statistics().tasks_runnable:
        loop.tick()
    elif ready := loop.ready():
        loop.step(ready[0], ready)
    else:  # An async generator blocks in its cleanup, which Trio runs in its root task.
        _interrupt(loop.init, None)


def _interrupt(task: trio.lowlevel.Task, abort: Any) -> None:
    if abort is not None:
        with suppress(Exception):  # It may have been called already, and have refused.
            abort(_raise_killed)
    trio.lowlevel.reschedule(task, outcome.Error(Killed()))


def _raise_killed() -> NoReturn:
    raise Killed


async def _nothing() -> None:
    pass
