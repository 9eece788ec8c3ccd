import gc
import itertools
import threading
import weakref

import pytest
import trio
from trio.lowlevel import checkpoint

from codex_trio.testing.scheduling import Run, Uncontrolled, portfolio

from . import programs
from .searching import search


async def shielded_sleep():
    with trio.CancelScope(shield=True):
        await trio.sleep_forever()


async def shielded_spin():
    with trio.CancelScope(shield=True):
        while True:
            await checkpoint()


async def shielded_heartbeat():
    with trio.CancelScope(shield=True):
        for seconds in itertools.count():
            await trio.sleep(seconds)


async def swallows_everything():
    while True:
        try:  # noqa: SIM105
            await trio.sleep(1)
        except BaseException:
            pass


async def refuses_to_abort():
    await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)


async def respawns_its_children():
    while True:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(checkpoint)
        except BaseException:
            pass


async def shielded_deadlock():
    async def contend():
        async with lock:
            await trio.sleep_forever()

    lock = trio.Lock()
    with trio.CancelScope(shield=True):
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(contend)


async def fails_in_cleanup():
    try:
        await trio.sleep_forever()
    finally:
        raise KeyError


async def blocking_generator():
    try:
        yield
    finally:
        await shielded_sleep()


async def inside_a_generator():
    async for _ in blocking_generator():
        await trio.sleep_forever()


async def leaves_a_system_task():
    trio.lowlevel.spawn_system_task(shielded_sleep)


def assert_trio_is_usable():
    assert gc.isenabled()
    assert search(programs.locked_update, schedules=1).error is None
    assert trio.run(trio.sleep, 0) is None


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "async_fn",
    [
        shielded_sleep,
        shielded_spin,
        shielded_heartbeat,
        swallows_everything,
        refuses_to_abort,
        respawns_its_children,
        shielded_deadlock,
        fails_in_cleanup,
        inside_a_generator,
        leaves_a_system_task,
    ],
)
def test_closing_ends_any_task(async_fn, frozen):
    async def parent():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(async_fn)

    for steps in 0, 1, 10:
        with Run() as run:
            tasks = [run.spawn(parent), run.spawn(async_fn)]
            run.drain(steps)
            tasks += run.tasks()
            if frozen:
                run.freeze(tasks[0])
        assert all(task.done for task in tasks)
    del run, tasks
    gc.collect()  # A coroutine that was left suspended would warn now.
    assert_trio_is_usable()


def test_closing_lets_cleanup_finish():
    log = []

    async def tidy():
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(3600)
            log.append("tidied")

    with Run() as run:
        run.spawn(tidy)
        run.drain()
    assert log == ["tidied"]


def test_closing_ends_a_generator_that_blocks_in_its_cleanup():
    generator = blocking_generator()

    async def start():
        await anext(generator)

    with Run() as run:
        run.finish(run.spawn(start))
    assert generator.ag_frame is None
    assert_trio_is_usable()


def test_closing_does_not_wait_for_a_stuck_thread():
    release = threading.Event()
    try:
        with Run() as run, pytest.raises(Uncontrolled):
            run.finish(run.spawn(trio.to_thread.run_sync, release.wait))
        assert_trio_is_usable()
    finally:
        release.set()


def test_nothing_keeps_a_closed_run_alive():
    runs = weakref.WeakSet()
    for seed in range(8):
        with Run(portfolio(seed)) as run:
            run.spawn(programs.crowd)
            run.drain(10)
        runs.add(run)
    del run
    gc.collect()
    assert not runs
