"""Races that the machine has found in the engine. Each run is also held to every rule."""

import logging
from unittest.mock import patch

import pytest
import trio

from codex_trio import (
    Approve,
    CodexError,
    Mail,
    TurnSuspended,
    events,
    ops,
    tool,
)
from codex_trio.testing import ScriptedModel, call, explore, pause, say
from tests.engine.support import begin, expect

logger = logging.getLogger("codex_trio")


@tool(approval=True, parallel=True)
async def pay() -> str:
    """Pay."""
    return "paid"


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
        await thread.perform(ops.InterAgentCommunication(Mail("/root/a", "/root", "Wake", True)))
    async with sim.open_engine(model=ScriptedModel([say("Awake.")])) as engine:
        adopted = await anext(engine.adopt())
        assert (await adopted.wait(adopted.turns[-1].id)).text == "Awake."
