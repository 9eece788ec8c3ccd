import socket
import subprocess
import sys
import threading
import unittest

import pytest
import trio

from codex_trio import tool
from codex_trio.testing import PCT, Exhaustive, ScriptedModel, Uniform, call, explore, say
from codex_trio.testing.scheduling import Deadlock, Livelock, RunLimits, Uncontrolled

from .support import Account, failure_of


async def two_deposits():
    account = Account()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(account.deposit)
        nursery.start_soon(account.deposit)
    assert account.balance == 2


async def run_tool(sim, function):
    model = ScriptedModel([call("work"), say("Done.")])
    async with sim.open_thread(model=model, tools=[tool(name="work")(function)]) as thread:
        await thread.run("Go")


@pytest.mark.parametrize("options", [{}, {"strategy": PCT}, {"strategy": Exhaustive(1)}])
def test_a_race_in_plain_trio_code_is_found_and_minimised(options):
    failure = failure_of(explore(**options)(two_deposits))
    assert len(failure.report.schedule) == 1
    assert str(failure).startswith("AssertionError: assert 1 == 2")
    assert "in two_deposits\n    assert account.balance == 2" in str(failure)
    assert "preempted at support.py:" in str(failure)
    assert str(failure).endswith(f"Replay: {failure.report.replay}")


def test_the_body_runs_once_for_each_schedule():
    sims = []

    async def body(sim):
        sims.append(sim)

    explore(schedules=7)(body)()
    assert len(set(sims)) == 7
    explore(body)()
    assert len(sims) == 1007


def test_the_seed_decides_the_schedules():
    def orders(seed):
        seen = []

        @explore(schedules=20, seed=seed)
        async def test(sim):
            await sim.race(*(lambda n=n: seen.append(n) for n in range(3)))

        test()
        return seen

    assert orders(1) == orders(1) != orders(2)


def test_arguments_go_round_sim():
    seen = []

    @explore(schedules=1)
    async def test(first, sim, second=2, *rest, third):
        seen.append((first, second, rest, third))

    test(1, third=3)
    test(1, 4, 5, third=3)
    assert seen == [(1, 2, (), 3), (1, 4, (5,), 3)]


def test_a_replay_runs_one_schedule(capsys):
    first = failure_of(explore(two_deposits)).report
    assert failure_of(explore(replay=first.replay)(two_deposits)).report.timeline == first.timeline

    @explore(replay=first.replay)
    async def fixed():
        await Account().deposit()

    fixed()
    assert capsys.readouterr().out == "The replay passed. Departures that no longer apply: 1.\n"


@pytest.mark.parametrize(
    ("schedules", "verdict"),
    [
        (2, "No failure in 2 schedules. The bound allows more: raise `schedules`.\n"),
        (3, "No failure in 3 schedules, all that the bound allows.\n"),
    ],
)
def test_an_exhaustive_search_says_whether_it_finished(capsys, schedules, verdict):
    @explore(schedules=schedules, strategy=Exhaustive(1))
    async def test(sim):
        await sim.fault("one")
        await sim.fault("two")

    test()
    assert capsys.readouterr().out == verdict


@pytest.mark.parametrize("outcome", [pytest.skip.Exception, unittest.SkipTest])
def test_a_skip_in_any_task_ends_the_search(outcome):
    runs = []

    async def skip():
        runs.append(None)
        raise outcome("not today")

    @explore
    async def test():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(skip)

    with pytest.raises(outcome, match="not today"):
        test()
    assert len(runs) == 1


@pytest.mark.parametrize(
    ("faults", "expected"),
    [(False, set()), (["tool raises"], {"tool raises"}), ("tool raises", {"tool raises"})],
)
def test_only_the_faults_asked_for_are_injected(faults, expected):
    injected = set()

    @explore(schedules=40, faults=faults)
    async def test(sim):
        await run_tool(sim, lambda: "done")
        injected.update(sim.faults.injected)

    test()
    assert injected == expected


def test_a_fault_is_named_in_the_report():
    @explore(faults=True)
    async def test(sim):
        ran = []
        await run_tool(sim, lambda: ran.append(None))
        assert ran

    assert "chosen: " in str(failure_of(test))


def test_an_assertion_in_a_tool_fails_the_test_and_another_error_does_not():
    def insist():
        raise AssertionError("overdrawn")

    test = explore(schedules=3)(run_tool)
    test(lambda: 1 / 0)
    assert "AssertionError: overdrawn" in str(failure_of(test, insist))


def test_a_plain_function_tool_is_one_step():
    @explore(schedules=20)
    async def test(sim):
        seen = []

        def work():
            seen.append((sim.run.current_task.name, threading.current_thread()))

        await run_tool(sim, work)
        assert seen == [("call work", threading.current_thread())]

    test()


async def use_a_thread():
    await trio.to_thread.run_sync(int)


async def use_a_socket():
    left, right = socket.socketpair()
    with left, right:
        await trio.lowlevel.wait_readable(left)


@pytest.mark.parametrize(
    ("work", "cause"), [(use_a_thread, "a worker thread"), (use_a_socket, "real I/O")]
)
def test_the_real_world_is_uncontrolled(work, cause):
    for failure in failure_of(explore(work)), failure_of(explore(run_tool), work):
        assert isinstance(failure.report.error, Uncontrolled)
        assert f"waits for {cause} at tests/testing/test_explore.py" in str(failure)


def test_a_hang_says_who_waits_where():
    @explore
    async def test():
        await trio.Event().wait()

    failure = failure_of(test)
    assert isinstance(failure.report.error, Deadlock)
    assert "main waits at tests/testing/test_explore.py" in str(failure)


def test_limits_bound_a_run():
    @explore(limits=RunLimits(steps=5))
    async def test():
        for _ in range(10):
            await trio.lowlevel.checkpoint()

    assert isinstance(failure_of(test).report.error, Livelock)


def test_state_that_outlives_a_schedule_is_pointed_out():
    account = Account()

    @explore
    async def test():
        await account.deposit()
        assert account.balance != 3

    assert "not deterministic" in str(failure_of(test))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedules": 0}, "at least 1"),
        ({"faults": ["gremlins"]}, "no fault 'gremlins'"),
        ({"strategy": Uniform(1)}, "a function of a seed"),
        ({"strategy": Exhaustive}, r"like Exhaustive\(2\)"),
        ({}, "for an `async def` test"),
    ],
)
def test_a_mistake_is_refused_at_decoration(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explore(**options)(lambda: None)


def test_a_plain_install_is_enough():
    program = """
import sys
sys.modules["pytest"] = sys.modules["hypothesis"] = None
from codex_trio.testing import ScheduleFailure, ThreadMachine, explore
from codex_trio.testing.scheduling import decode_replay

@explore
async def test(sim, size):
    assert not await sim.fault("flood")

try:
    test(3)
except ScheduleFailure as failure:
    print(decode_replay(failure.report.replay).payload)
ThreadMachine.TestCase
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "{'test': '__main__:test(size=3)'}\n"
    assert done.stderr.endswith("ThreadMachine needs: pip install 'codex-trio[testing]'\n")
