import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import trio
from trio.lowlevel import checkpoint

from codex_trio.testing.scheduling import (
    PCT,
    Deadlock,
    Exhaustive,
    Livelock,
    Nondeterminism,
    RunLimits,
    Scenario,
    Starving,
    Sticky,
    Uncontrolled,
    Uniform,
    current_run,
    decode_replay,
    minimise,
    portfolio,
)

from . import programs
from .searching import replay, search

STRATEGIES = [Uniform, Sticky, Starving, PCT, portfolio, Exhaustive(2)]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("program", "error"),
    [
        (programs.lost_update, AssertionError),
        (programs.opposite_locks, Deadlock),
        (programs.cancelled_between_effects, AssertionError),
    ],
)
def test_a_race_is_found_and_reduced_to_one_preemption(program, error, strategy):
    report = search(program, strategy=strategy)
    assert type(report.error) is error
    assert len(report.schedule) == 1
    assert report.nondeterminism is None
    assert replay(program, report.replay).timeline == report.timeline


@pytest.mark.parametrize("seed", range(3))
def test_a_long_random_schedule_is_reduced_to_what_matters(seed):
    assert len(search(programs.needle_in_noise, seed=seed, strategy=Uniform).schedule) == 1


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_strategy_starves_a_correct_program(strategy):
    async def main():
        async def finish():
            for _ in range(3):
                await checkpoint()
            done.set()

        async def poll():
            while not done.is_set():
                await checkpoint()

        done = trio.Event()
        async with trio.open_nursery() as nursery:
            for async_fn in poll, poll, finish:
                nursery.start_soon(async_fn)

    report = search(main, schedules=40, strategy=strategy)
    assert (report.error, report.schedules, report.exhausted) == (None, 40, False)


def test_an_exhaustive_search_tries_each_interleaving_once():
    orders = []

    async def main():
        async def twice(name):
            log.append(name)
            await checkpoint()
            log.append(name)

        log = []
        async with trio.open_nursery() as nursery:
            for name in "abc":
                nursery.start_soon(twice, name)
        orders.append(tuple(log))

    report = search(main, schedules=90, strategy=Exhaustive(6))
    assert sorted(orders) == sorted(set(itertools.permutations("aabbcc")))
    assert str(report) == "No failure in 90 schedules, all that the bound allows."
    assert not search(main, schedules=89, strategy=Exhaustive(6)).exhausted
    assert search(programs.lost_update, strategy=Exhaustive(0)).exhausted


@pytest.mark.parametrize(
    "racing", [lambda seed: portfolio(seed, race_timers=True), Exhaustive(1, race_timers=True)]
)
def test_a_timeout_fires_early_only_if_timers_may_race(racing):
    assert search(programs.quick_work_with_a_timeout, schedules=50).error is None
    report = search(programs.quick_work_with_a_timeout, strategy=racing)
    assert isinstance(report.error, trio.TooSlowError)
    assert [switch.to for switch in report.schedule] == [None]
    assert "the clock reaches 60 s" in report.timeline


@pytest.mark.parametrize("strategy", [portfolio, Exhaustive(2)])
def test_faults_are_injected_and_minimised(strategy):
    async def main():
        run = current_run()
        faults = [run.choose(2, "disk") for _ in range(6)]
        assert run.choose(9, "reply") < 3 or not faults[4]

    report = search(main, strategy=strategy)
    assert [(choice.point[1:], choice.value) for choice in report.schedule] == [
        (("disk", 4), 1),
        (("reply", 0), 3),
    ]
    assert "chosen: reply = 3" in report.timeline


def test_fault_rates_vary_by_seed():
    counts = []

    async def main():
        counts.append(sum(current_run().choose(2, "fault") for _ in range(100)))

    search(main, schedules=40)
    assert min(counts) == 0
    assert max(counts) > 40


def test_a_livelock_gives_a_short_report():
    async def spin():
        while True:
            current_run().note("again")
            await checkpoint()

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(spin)
            nursery.start_soon(spin)

    report = search(main, limits=RunLimits(steps=3000))
    assert isinstance(report.error, Livelock)
    assert report.schedule == ()
    assert len(str(report).splitlines()) < 200


def test_a_thread_never_passes_by_luck():
    async def main():
        await trio.to_thread.run_sync(int)

    assert isinstance(search(main).error, Uncontrolled)


def test_state_that_outlives_a_run_is_reported():
    runs = itertools.count()

    async def fails_once():
        assert next(runs)

    async def wanders():
        for _ in range(next(runs)):
            await checkpoint()
        raise KeyError

    async def grows():
        async with trio.open_nursery() as nursery:
            for _ in range(next(runs)):
                nursery.start_soon(checkpoint)

    report = search(fails_once)
    assert isinstance(report.error, AssertionError)
    assert "did not recur" in report.nondeterminism
    assert "not deterministic, so a replay may differ: one run has step" in str(search(wanders))
    with pytest.raises(Nondeterminism):
        search(grows, strategy=Exhaustive(1))


def test_a_replay_says_when_the_code_has_changed():
    string = search(programs.lost_update, payload={"test": "bank"}).replay
    assert decode_replay(string).payload == {"test": "bank"}
    report = replay(programs.opposite_locks, string)
    assert (report.error, report.skipped) == (None, 1)


def test_runs_are_the_same_in_other_processes():
    script = """
import sys
from codex_trio.testing.scheduling import *
from tests.scheduling import programs
from tests.scheduling.searching import replay, search
with Run(portfolio(0)) as run:
    task = run.spawn(programs.crowd)
    run.finish()
print(task.result, replay(programs.opposite_locks, sys.argv[1]).timeline, sep="\\n")
"""
    report = search(programs.opposite_locks)
    [output] = {
        subprocess.check_output(
            [sys.executable, "-W", "error", "-c", script, report.replay],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            text=True,
        )
        for hash_seed in "12"
    }
    assert output.endswith(f"\n{report.timeline}\n")


async def test_a_search_inside_trio_is_refused_but_works_in_a_thread():
    with pytest.raises(RuntimeError, match="call it from synchronous code"):
        search(programs.lost_update)
    report = await trio.to_thread.run_sync(search, programs.lost_update)
    assert isinstance(report.error, AssertionError)


def test_a_callers_actions_are_minimised_with_the_schedule():
    def play(run, actions):
        inside = []

        async def visit():
            await checkpoint()
            inside.append(1)
            await checkpoint()
            assert len(inside) == 1
            inside.pop()

        for action in actions:
            if isinstance(action, int):
                run.drain(action)
            else:
                run.spawn(visit if action.startswith("visit") else checkpoint, name=action)

    scenario = Scenario(play, simpler=lambda step: range(step) if isinstance(step, int) else ())
    actions = [item for n in range(8) for item in (f"idle {n}", f"visit {n}", 9 * (n % 2))]
    attempts = (scenario.attempt(Uniform(seed), actions) for seed in range(100))
    report = scenario.explain(next(each for each in attempts if each.error), actions)

    assert sum(isinstance(action, str) for action in report.actions) == 2
    assert sum(action for action in report.actions if isinstance(action, int)) == 5
    assert len(report.schedule) == 1
    assert scenario.replay(*decode_replay(report.replay)).timeline == report.timeline


def test_minimising_keeps_the_kind_of_failure():
    def failure_of(items):
        return "both" if {13, 77} <= set(items) else "one" if 13 in items else None

    assert minimise(range(100), failure_of) == [13, 77]
    assert minimise(range(100), failure_of, attempts=1) == list(range(100))
    with pytest.raises(ValueError, match="does not fail"):
        minimise([1], failure_of)


def test_minimising_does_not_slip_to_another_assertion():
    async def main():
        first, second = (current_run().choose(2, label) for label in "ab")
        assert not (first and second)
        assert not first

    class Always(Uniform):
        def choose(self, n, point):
            return 1

    assert len(search(main, strategy=Always).schedule) == 2
