import pytest
import trio

from codex_trio import ThreadLocked, ToolContext, tool
from codex_trio.testing import Crashed, ScriptedModel, call, explore, pause, say

from .support import failure_of


@explore(schedules=20)
async def test_a_race_gives_each_value_or_exception(sim):
    async def slow():
        await trio.sleep(1000)
        return "slow"

    first, second, third = await sim.race(slow, lambda: 1 / 0, lambda: "plain")
    assert (first, type(second), third) == ("slow", ZeroDivisionError, "plain")
    assert await sim.race() == []


@explore(schedules=100)
async def test_a_side_starts_before_during_or_after_the_sleeps_of_another(sim):
    stages = ["before"]

    async def work():
        for stage in ("first sleep", "second sleep"):
            stages.append(stage)
            await trio.sleep(1)
        stages.append("after")

    _, seen = await sim.race(work, lambda: stages[-1])
    for stage in stages:
        sim.sometimes(seen == stage, stage)


@explore(schedules=50)
async def test_a_late_side_does_not_cause_a_timeout(sim):
    ready = trio.Event()
    with trio.fail_after(6):
        assert await sim.race(ready.wait, ready.set) == [None, None]


@explore(schedules=50)
async def test_a_cancelled_race_waits_for_its_sides(sim):
    open_sides = []

    async def side():
        open_sides.append(None)
        try:
            await trio.sleep_forever()
        finally:
            await trio.lowlevel.cancel_shielded_checkpoint()
            open_sides.pop()

    with trio.move_on_after(1) as scope:
        await sim.race(side, side)
    assert scope.cancelled_caught
    assert open_sides == []


def test_a_race_does_not_swallow_an_assertion_from_a_nursery():
    async def side():
        async with trio.open_nursery():
            raise AssertionError("lost")

    @explore
    async def test(sim):
        await sim.race(side)

    assert str(failure_of(test)).startswith("AssertionError: lost")


@explore(schedules=1)
async def test_the_wrong_kind_of_argument_is_refused(sim):
    coroutine = sim.fault("called too soon")
    with pytest.raises(TypeError, match="race takes functions"):
        await sim.race(coroutine)
    coroutine.close()
    with pytest.raises(TypeError, match="only an engine or a thread"):
        sim.crash("worker 1")


@explore(schedules=30)
async def test_a_fault_happens_in_some_schedules_only(sim):
    has_failed = await sim.fault("the bank is down")
    sim.sometimes(has_failed, "down")
    sim.sometimes(not has_failed, "up")


def test_what_never_happens_fails_the_test():
    @explore(schedules=5)
    async def test(sim):
        sim.sometimes(True, "sunrise")
        sim.sometimes(False, "a blue moon")

    with pytest.raises(AssertionError, match=r"no schedule reached: a blue moon$"):
        test()


@explore(schedules=20)
async def test_a_crash_runs_no_cleanup_and_frees_the_thread(sim):
    began, cleaned = trio.Event(), []

    @tool
    async def work() -> None:
        began.set()
        try:
            await trio.sleep_forever()
        finally:
            cleaned.append(None)

    async with sim.open_thread(model=ScriptedModel([call("work")]), tools=[work]) as thread:
        await thread.start_if_idle("Go")
        await began.wait()
        with pytest.raises(ThreadLocked):
            async with sim.open_thread(resume=thread.id, model=ScriptedModel([])):
                pass
        sim.crash(thread)
    async with sim.open_thread(resume=thread.id, model=ScriptedModel([])) as resumed:
        assert resumed.unfinished_turn is not None
    assert cleaned == []


@explore(schedules=3)
async def test_a_side_is_given_up_on_while_another_worker_polls(sim):
    hold = pause()

    async def crash():
        await hold.reached.wait()
        sim.crash(doomed)

    async def adopt():
        async for thread in heir.adopt():
            await thread.wait(thread.turns[-1].id)
            adopted.append(thread.turns[-1])

    adopted = []
    async with (
        sim.open_engine(model=ScriptedModel([hold])) as doomed,
        sim.open_engine(model=ScriptedModel([say("Done.")])) as heir,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(adopt)
        thread = await doomed.start_thread()
        assert await sim.race(lambda: thread.run("Go"), crash) == [Crashed(), None]
        nursery.cancel_scope.cancel()
    assert len(adopted) == 1


def test_a_crash_finds_a_tool_that_is_wrongly_called_idempotent():
    @tool(idempotent=True)
    async def pay(context: ToolContext[list]) -> None:
        context.context.append(context.idempotency_key)
        await trio.sleep(0.1)

    def script(request):
        return say("Done.") if len(request.input) > 2 else call("pay")

    @explore
    async def test(sim):
        payments = []
        options = {"model": ScriptedModel(script), "tools": [pay], "context": payments}
        async with sim.open_engine(**options) as engine:
            thread = await engine.start_thread(id="t")
            await sim.race(lambda: thread.run("Pay"), lambda: sim.crash(engine))
        if payments:
            async with sim.open_thread(resume="t", **options) as thread:
                if turn := thread.unfinished_turn:
                    await thread.recover()
                    await thread.wait(turn.id)
        assert len(set(payments)) == len(payments)

    assert "assert 1 == 2" in str(failure_of(test))
