"""Races that the machine has found in the engine. Each run is also held to every rule."""

import logging
from unittest.mock import patch

import pytest
import trio

from codex_trio import (
    Approve,
    CodexError,
    Deny,
    Extension,
    Limits,
    TurnSuspended,
    events,
    ops,
    tool,
)
from codex_trio.testing import ScriptedModel, call, explore, pause, say
from codex_trio.tools import agent_tools
from tests.engine.support import begin, expect, mail

logger = logging.getLogger("codex_trio")


@tool(approval=True, parallel=True)
async def pay() -> str:
    """Pay."""
    return "paid"


@tool
async def nap() -> None:
    """Take a while."""
    await trio.sleep(10)


@explore(schedules=30)
async def test_a_recovered_turn_still_names_the_stragglers_of_its_first_run(sim):
    began = trio.Event()

    @tool
    async def stubborn() -> None:
        """Ignore cancellation."""
        began.set()
        with trio.CancelScope(shield=True):
            await trio.sleep(60)

    model = ScriptedModel([call("stubborn"), pause()])
    async with sim.open_thread(model=model, tools=[stubborn]) as thread:
        with thread.events() as stream:
            turn_id = (await thread.start_if_idle("Go")).turn_id
            await began.wait()
            await thread.interrupt()
            await thread.recover(turn_id)
            await thread.interrupt()
            first, second = await expect(stream), await expect(stream)
    assert first.stragglers == second.stragglers == ("tool stubborn (call_1_0)",)


@explore(schedules=300, faults=["release fails"])
async def test_an_answer_behind_a_failed_hand_over_is_not_blamed_on_its_handler(sim):
    async def suspend_and_approve(request):
        await thread.submit(ops.SuspendTurnAndShutdown())
        return Approve()

    async with sim.open_thread(model=ScriptedModel([call("pay")]), tools=[pay]) as thread:
        with pytest.raises(TurnSuspended), patch.object(logger, "exception") as logged:
            await thread.run("Pay", on_request=suspend_and_approve)
    logged.assert_not_called()


async def suspended_in(sim, reply, until, **options):
    async with sim.open_thread(id="t", model=ScriptedModel([reply]), **options) as thread:
        with thread.events() as stream:
            await thread.start_if_idle("Go")
            await expect(stream, until)
        await thread.suspend()


@explore(schedules=100)
async def test_recovering_an_unfinished_turn_never_undoes_an_interrupt(sim):
    await suspended_in(sim, pause(), events.TurnStarted)
    async with sim.open_thread(resume="t", model=ScriptedModel([pause()])) as thread:
        recovered, stopped = await sim.race(thread.recover, thread.interrupt)
        assert stopped is True
        assert thread.active_turn is None
        sim.sometimes(isinstance(recovered, CodexError), "the interrupt comes first")


@explore(schedules=30)
async def test_a_request_that_recovery_does_not_repeat_is_withdrawn(sim):
    await suspended_in(sim, call("pay"), events.ToolApprovalRequest, tools=[pay])
    hold = pause()
    async with sim.open_thread(resume="t", model=ScriptedModel([hold])) as thread:
        assert len(thread.requests) == 1
        await thread.recover()
        await hold.reached.wait()
        assert thread.requests == ()


@explore(schedules=30)
async def test_trigger_mail_that_a_closing_thread_left_is_adopted(sim):
    hold = pause()
    async with sim.open_thread(model=ScriptedModel([hold])) as thread:
        await begin(thread, hold)
        await thread.perform(mail("Wake", trigger=True))
    async with sim.open_engine(model=ScriptedModel([say("Awake.")])) as engine:
        adopted = await anext(engine.adopt())
        assert (await adopted.wait(adopted.turns[-1].id)).text == "Awake."


@explore(schedules=100)
async def test_a_drain_that_is_cancelled_lets_its_threads_go_on(sim):
    model = ScriptedModel([[call("nap"), call("nap")], say("Rested.")])
    async with sim.open_engine(model=model, tools=[nap]) as engine:
        thread = await engine.start_thread()
        started = await thread.start_if_idle("Go")
        await trio.sleep(1)
        with trio.move_on_after(1):
            await engine.suspend_all(drain=60)
        assert (await thread.wait(started.turn_id)).text == "Rested."


@explore(schedules=200)
async def test_a_tree_of_three_is_loaded_again(sim):
    def spawning(request):
        if len(request.input) > 2:
            return say("Done.")
        return [call("spawn_agent", task_name="a", message="Go")]

    limits = Limits(agent_depth=2)
    options = {"model": ScriptedModel(spawning), "tools": agent_tools(), "limits": limits}
    async with sim.open_thread(id="t", **options) as thread:
        await thread.run("Go")
        await trio.sleep(1)
    async with sim.open_thread(resume="t", **options) as thread:
        assert [agent.path for agent in thread.agents] == ["/root/a", "/root/a/a"]


@explore(schedules=300)
async def test_a_suspension_flushes_the_successor_that_it_takes(sim):
    hold = pause()
    async with sim.open_thread(model=ScriptedModel([[say("One."), hold], pause()])) as thread:
        first = await begin(thread, hold)
        await thread.submit(mail("Next", trigger=True))
        outcome, _ = await sim.race(thread.suspend, hold.release)
        sim.sometimes(getattr(outcome, "turn_id", first) != first, "the successor is taken")


@pytest.mark.parametrize(
    ("late", "decision"),
    [
        ("before_step", Approve()),
        ("before_call", Approve()),
        ("decide", Approve()),
        ("decide", Deny()),
        ("decide", None),
        ("tool", Approve()),
        ("after_call", Approve()),
        ("before_finish", Approve()),
    ],
)
@explore(schedules=25)
async def test_code_that_returns_while_its_turn_is_ending_changes_nothing(sim, late, decision):
    async def run(name, result=None):
        if name == late and not began.is_set():
            began.set()
            with trio.CancelScope(shield=True):
                await trio.sleep(Limits().grace_period)
                for _ in range(8):
                    if await sim.fault("a step later"):
                        await trio.lowlevel.checkpoint()
        return result

    class Deaf(Extension):
        def before_step(self, *_):
            return run("before_step")

        def before_call(self, *_):
            return run("before_call")

        def decide(self, *_):
            return run("decide", decision)

        def after_call(self, call, output, context):
            return run("after_call", output)

        def before_finish(self, *_):
            return run("before_finish")

    @tool(approval=True)
    async def slow() -> None:
        """Take a while."""
        await run("tool")

    began, model = trio.Event(), ScriptedModel([call("slow"), say("Done.")])
    async with sim.open_thread(model=model, tools=[slow], extensions=[Deaf(), Deaf()]) as thread:
        await thread.start_if_idle("Go")
        await began.wait()
        await thread.interrupt()
    assert [turn.status for turn in thread.turns] == ["interrupted"]
