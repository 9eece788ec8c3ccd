"""QUEUE: submission and dispatch."""

import uuid
from contextlib import asynccontextmanager

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import Approve, InternalAgentDied, events, inputs, open_thread, ops
from codex_trio.protocol.trace import Dispatched
from codex_trio.testing import ScriptedModel, error, pause, say

from .support import Terminals, Trace, begin, expect, mail, names, only, texts, turn_request

BARRIER = ops.UnknownOp("from_the_future", {"answer": 42})


@asynccontextmanager
async def stalled_thread(*script, **options):
    """A thread whose loop is inside a handler, and the function that lets it go on."""
    hold = pause()
    services = [Terminals(hold.hold)]
    async with open_thread(model=ScriptedModel(script), services=services, **options) as thread:
        await thread.submit(ops.CleanBackgroundTerminals())
        await hold.reached.wait()
        try:
            yield thread, hold.release
        finally:
            hold.release()


def dispatched(trace):
    return [entry.submission.id for entry in trace.of(Dispatched)]


async def test_submit_returns_an_id_before_the_op_is_handled():
    """QUEUE-1: `submit` returns a UUIDv7 as soon as the queue has the Op."""
    trace = Trace()
    async with stalled_thread(trace=trace) as (thread, _):
        id = await thread.submit(ops.Interrupt())
        assert uuid.UUID(id).version == 7
        assert id not in dispatched(trace)
    assert id in dispatched(trace)


async def test_ops_are_handled_one_at_a_time_in_order():
    """QUEUE-2, QUEUE-12: first in, first out, even for `Interrupt` and `Shutdown`."""
    trace = Trace()
    async with stalled_thread(trace=trace) as (thread, go_on):
        ids = [await thread.submit(op) for op in (BARRIER, ops.Interrupt(), ops.Shutdown())]
        await wait_all_tasks_blocked()
        assert len(dispatched(trace)) == 1
        go_on()
        await thread.wait_closed()
    assert dispatched(trace)[1:] == ids


async def test_a_turn_does_not_hold_up_the_queue_but_inline_work_does():
    """QUEUE-3: only dispatch is serial."""
    in_model, in_handler = pause(), pause()
    model, services = ScriptedModel([in_model]), [Terminals(in_handler.hold)]
    async with open_thread(model=model, services=services) as thread:
        turn_id = await begin(thread, in_model)
        await thread.submit(ops.CleanBackgroundTerminals())
        await in_handler.reached.wait()

        await thread.submit(ops.Interrupt())
        await wait_all_tasks_blocked()
        assert thread.active_turn.id == turn_id
        in_handler.release()
        await thread.perform(BARRIER)
        assert thread.active_turn is None


async def test_a_closed_queue_refuses_ops():
    """QUEUE-4: submitting to a closed queue raises `InternalAgentDied`."""
    async with open_thread(model=ScriptedModel([])) as thread:
        await thread.shutdown()
        with pytest.raises(InternalAgentDied):
            await thread.submit(ops.Interrupt())
        with pytest.raises(InternalAgentDied):
            await thread.run("Hello?")


@pytest.mark.parametrize(
    "op",
    [
        ops.Interrupt(),
        ops.CleanBackgroundTerminals(),
        mail("Psst"),
        ops.ExecApproval("x", Approve()),
    ],
    ids=lambda op: op.tag,
)
async def test_an_op_without_a_signal_emits_nothing(op):
    """QUEUE-5: there is no generic acknowledgement."""
    trace = Trace()
    async with open_thread(model=ScriptedModel([]), services=[Terminals()], trace=trace) as thread:
        id = await thread.submit(op)
    assert dispatched(trace) == [id]
    assert names(trace.events) == ["SessionConfigured"]


async def test_an_unknown_op_is_ignored():
    """QUEUE-6: no event and no change of state, and the loop goes on."""
    trace = Trace()
    async with open_thread(model=ScriptedModel([say("Hi.")]), trace=trace) as thread:
        before = thread.status, thread.settings, thread.statistics(), trace.events
        await thread.submit(BARRIER)
        await wait_all_tasks_blocked()
        assert (thread.status, thread.settings, thread.statistics(), trace.events) == before
        assert (await thread.run("Hello")).text == "Hi."


async def test_a_caller_that_leaves_does_not_withdraw_its_op(caplog):
    """QUEUE-7: the Op is handled, and its reply is dropped silently."""
    async with stalled_thread(say("Hi.")) as (thread, go_on):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(thread.start_or_steer, "Hello")
            await wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        go_on()
        await wait_all_tasks_blocked()
        assert texts(thread.history) == ["Hello", "Hi."]
    assert not caplog.records


async def test_callers_behind_shutdown_are_answered():
    """QUEUE-8, G4: they get `InternalAgentDied`, whether queued or waiting for room."""
    died = []

    async def send():
        with pytest.raises(InternalAgentDied) as caught:
            await thread.start_or_steer("Too late")
        died.append(caught.value)

    async with stalled_thread() as (thread, go_on), trio.open_nursery() as nursery:
        await thread.submit(ops.Shutdown())
        for _ in range(520):
            nursery.start_soon(send)
        await wait_all_tasks_blocked()
        go_on()
    assert len(died) == 520
    assert thread.turns == ()


async def explode():
    raise RuntimeError("boom")


@pytest.mark.parametrize(
    "op",
    [
        ops.ThreadSettings(turn_request("", model=" ").thread_settings),
        ops.CleanBackgroundTerminals(),
        ops.ThreadRollback(0),
        ops.RealtimeConversationText("Anyone?"),
        ops.TurnInput(turn_request("Fail")),
    ],
    ids=lambda op: op.tag,
)
async def test_a_failed_op_leaves_the_loop_running(op):
    """QUEUE-9: no failure ends the loop."""
    trace = Trace()
    model = ScriptedModel(lambda r: error() if texts(r.input)[-1] == "Fail" else say("Alive."))
    async with open_thread(model=model, services=[Terminals(explode)], trace=trace) as thread:
        with thread.events() as stream:
            id = await thread.submit(op)
            await expect(stream, events.Error)
        await wait_all_tasks_blocked()
        assert [event.id for event in trace.events if only([event], events.Error)] == [id]
        assert (await thread.run("Hello")).text == "Alive."


@pytest.mark.parametrize(
    ("op", "lineage"),
    [
        (mail("Go", trigger=True), ("parent", "root")),
        (ops.TurnInput(turn_request("Go", parent="its own", root="too")), ("its own", "too")),
        (ops.TurnInput(turn_request(inputs.UserInput(()))), (None, None)),
    ],
)
async def test_the_lineage_on_a_submission_is_for_mail_only(op, lineage):
    """QUEUE-10: it is never a turn's id, and user input has its own in `TurnStartOptions`."""
    async with open_thread(model=ScriptedModel([say("Done.")])) as thread:
        id = await thread.submit(op, parent_turn_id="parent", root_turn_id="root")
        await thread.wait(id)
        [turn] = thread.turns
        assert (turn.id, turn.parent_turn_id, turn.root_turn_id) == (id, *lineage)


async def test_a_full_queue_blocks_senders(autojump_clock):
    """QUEUE-11: it holds 512 Ops, and a sender cancelled while blocked has enqueued nothing."""
    trace = Trace()
    async with stalled_thread(trace=trace) as (thread, _):
        ids = [await thread.submit(BARRIER) for _ in range(512)]
        with trio.move_on_after(1) as blocked:
            await thread.submit(ops.Shutdown())
        assert blocked.cancelled_caught
        assert thread.statistics().queued_ops == 512
    assert dispatched(trace)[1:] == ids
