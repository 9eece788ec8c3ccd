import asyncio
import itertools
import math
import signal
import sys
import traceback

import pytest
import trio
import trio.testing
from trio.lowlevel import checkpoint

from codex_trio.testing.scheduling import (
    Deadlock,
    EndlessTime,
    Livelock,
    Replay,
    Run,
    RunLimits,
    Switch,
    Uncontrolled,
    current_run,
    portfolio,
)

from . import programs


async def count(log, name, times):
    for _ in range(times):
        log.append(name)
        await checkpoint()


def test_only_the_task_that_is_stepped_moves():
    log = []
    with Run() as run:
        a, b = (run.spawn(count, log, name, 2, name=name) for name in "ab")
        assert run.ready() == [a, b]
        assert run.step(b) is b
        assert log == ["b"]
        assert run.drain(1) == 1
        assert run.drain() == 4
        assert run.step() is None
        assert log == ["b", "b", "a", "a"]
        assert run.schedule == (Switch("a", 0, "b"),)
        with pytest.raises(ValueError, match="'a' is not ready"):
            run.step(a)


def test_by_default_a_task_keeps_running_until_it_spins():
    log = []
    with Run() as run:
        for name in "abc":
            run.spawn(count, log, name, 25)
        run.finish()
    assert "".join(log) == "".join(name * times for times in (20, 5) for name in "abc")
    assert run.schedule == ()


def test_the_task_that_has_been_ready_longest_goes_next():
    events = [trio.Event() for _ in range(3)]
    with Run() as run:
        a, b, c = (run.spawn(event.wait) for event in events)
        run.drain()
        events[2].set()
        events[1].set()
        assert run.step() is b
        events[0].set()
        assert run.ready() == [c, a]


def test_time_passes_only_on_request_and_lands_on_the_deadline():
    with Run() as run:
        run.spawn(trio.sleep_until, 0.2)
        late = run.spawn(trio.sleep_until, 0.9)  # 0.2 + (0.9 - 0.2) < 0.9
        run.drain()
        assert (run.now, run.next_deadline) == (0, 0.2)
        for _ in range(2):
            assert run.advance()
            run.drain()
        assert late.done
        assert (run.now, run.next_deadline) == (0.9, math.inf)
        assert not run.advance()


def test_an_overdue_timer_needs_no_advance():
    scope = trio.CancelScope()

    async def sleeper():
        with scope:
            await trio.sleep_forever()

    with Run() as run:
        task = run.spawn(sleeper)
        run.drain()
        scope.deadline = -1
        run.drain()
        assert task.done


def test_a_task_raises_out_of_its_step_and_the_run_goes_on():
    async def child():
        raise KeyError("lost")

    async def parent():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(child)

    with Run() as run:
        run.spawn(parent)
        other = run.spawn(programs.crowd)
        with pytest.raises(ExceptionGroup) as caught:
            run.drain()
        run.finish()
    [error] = caught.value.exceptions
    assert [frame.name for frame in traceback.extract_tb(error.__traceback__)] == ["child"]
    assert other.result.startswith("abcdefghijkl")


def test_a_nursery_left_open_is_a_failure():
    async def careless():
        await trio.open_nursery().__aenter__()

    with Run() as run, pytest.raises(RuntimeError, match="'careless' ended with a nursery"):
        run.finish(run.spawn(careless))


@pytest.mark.parametrize("seed", range(8))
def test_a_schedule_repeats_its_run(seed):
    def play(strategy):
        with Run(strategy) as run:
            task = run.spawn(programs.crowd)
            run.finish()
        return task.result, run.schedule, run.now

    first = play(portfolio(seed, race_timers=seed >= 4))
    assert first[1]
    assert play(Replay(first[1])) == first


def test_a_departure_outlives_the_deletion_of_other_tasks():
    def play(names):
        log = []
        with Run(Replay([Switch("a", 2, "gone"), Switch("a", 2, "b")])) as run:
            for name in names:
                run.spawn(count, log, name, 3, name=name)
            run.finish()
        return "".join(log)

    assert play("xyab") == "xxxyyyaabbba"
    assert play("ab") == "aabbba"
    assert play("a") == "aaa"


def test_a_frozen_tree_never_runs_and_is_not_hung():
    log, nurseries = [], []

    async def ticker(name):
        try:
            while True:
                await trio.sleep(1)
                log.append(name)
        finally:
            log.append("cleanup")

    async def worker():
        async with trio.open_nursery() as nursery:
            nurseries.append(nursery)
            nursery.start_soon(ticker, "child")
            await ticker("worker")

    with Run() as run:
        task = run.spawn(worker)
        run.drain()
        run.advance()
        run.freeze(task)
        nurseries[0].start_soon(ticker, "latecomer")
        nurseries[0].cancel_scope.cancel()
        run.spawn(trio.sleep, 10)
        run.finish()
        assert (log, run.tasks(), run.now) == ([], [], 11)


def test_a_task_can_freeze_itself():
    log = []

    async def crash():
        current_run().freeze(trio.lowlevel.current_task())
        await count(log, "step", 3)

    with Run() as run:
        run.finish(run.spawn(crash))
        assert (log, run.ready()) == (["step"], [])


def test_a_deadlock_names_who_waits_where():
    with Run(Replay([Switch("main/take", 1, "main/take#2")])) as run:
        run.spawn(programs.opposite_locks, name="main")
        with pytest.raises(Deadlock) as caught:
            run.finish()
    lines = str(caught.value).splitlines()
    assert [line.split()[0] for line in lines[1::2]] == ["main", "forwards", "backwards"]
    assert lines[3].endswith("programs.py:41")
    assert lines[4].strip() == "await second.acquire()"


def test_a_helper_can_hide_from_locations():
    async def helper():
        __tracebackhide__ = True
        await trio.sleep_forever()

    async def main():
        await helper()

    with Run() as run:
        task = run.spawn(main)
        run.drain()
        assert task.location.source == "await helper()"


@pytest.mark.parametrize(("seconds", "hang"), [(0, Livelock), (1, EndlessTime)])
def test_a_run_that_never_ends_meets_a_limit(seconds, hang):
    async def forever():
        for _ in itertools.count():
            await trio.sleep(seconds)

    with Run(limits=RunLimits(steps=100, jumps=10)) as run:
        run.spawn(forever)
        with pytest.raises(hang, match=r"forever (runs|waits) at .*test_run.py:\d+"):
            run.finish()


def test_wait_all_tasks_blocked_returns_when_they_are():
    async def main():
        log = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(count, log, "x", 30)
            nursery.start_soon(trio.sleep, 5)
            await trio.testing.wait_all_tasks_blocked()
            return len(log), trio.current_time()

    with Run(portfolio(0)) as run:
        task = run.spawn(main)
        run.finish()
    assert task.result == (30, 0)


def test_run_sync_soon_callbacks_are_steps_like_any_other():
    async def main():
        event = trio.Event()
        trio.lowlevel.current_trio_token().run_sync_soon(event.set)
        await event.wait()

    with Run() as run:
        run.spawn(main)
        assert [task.name for task in iter(run.step, None)] == ["main", "run_sync_soon", "main"]


async def use_a_thread():
    await trio.to_thread.run_sync(int)


async def use_a_socket():
    left, right = trio.socket.socketpair()
    with left, right:
        await left.recv(1)


async def use_a_subprocess():
    await trio.run_process([sys.executable, "-c", "import signal; signal.pause()"])


@pytest.mark.parametrize(
    ("async_fn", "cause"),
    [
        (use_a_thread, "a worker thread"),
        (use_a_socket, "real I/O"),
        (use_a_subprocess, "a subprocess"),
    ],
)
def test_the_real_world_is_reported(async_fn, cause):
    message = rf"{async_fn.__name__} waits for {cause} at .*test_run.py:\d+\n +await "
    with Run() as run, pytest.raises(Uncontrolled, match=message):
        run.finish(run.spawn(async_fn))


def test_an_await_from_another_library_gets_trios_error():
    with Run() as run, pytest.raises(TypeError, match="unrecognized yield message"):
        run.finish(run.spawn(asyncio.sleep, 0))


@pytest.mark.parametrize("inside_a_task", [True, False])
def test_ctrl_c_reaches_the_driver(inside_a_task):
    async def interrupt():
        async with trio.open_nursery():
            signal.raise_signal(signal.SIGINT)

    def drive():
        with Run() as run:
            if inside_a_task:
                run.finish(run.spawn(interrupt))
            else:
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        drive()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_while_a_task_is_being_spawned():
    class Name(str):
        def endswith(self, *_):
            signal.raise_signal(signal.SIGINT)
            return False

    async def spawn():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep_forever, name=Name("child"))

    with pytest.raises(KeyboardInterrupt), Run() as run:
        run.finish(run.spawn(spawn))
    with Run() as run:
        run.finish(run.spawn(trio.sleep, 1))


def test_misuse_is_refused():
    async def drive_from_within():
        current_run().drain()

    with Run() as run:
        with pytest.raises(RuntimeError, match="another Run is still open"):
            Run()
        with pytest.raises(RuntimeError, match="driven from outside"):
            run.finish(run.spawn(drive_from_within))
        with pytest.raises(ValueError, match="at least one option"):
            run.choose(0, "nothing")
    with pytest.raises(RuntimeError, match="has ended"):
        run.step()
    with pytest.raises(RuntimeError, match="not running under"):
        current_run()
