"""TASK: how a turn starts, finishes and is stopped."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Limits,
    Started,
    ToolContext,
    TurnFailed,
    TurnInterrupted,
    events,
    open_thread,
    ops,
    tool,
)
from codex_trio.protocol.trace import Emitted, FlushEnded, HookCalled, ModelEnded
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import (
    ENDINGS,
    FaultyStore,
    Recorder,
    Terminals,
    Trace,
    begin,
    expect,
    names,
    only,
    texts,
    turn_request,
    until,
)


def story(trace):
    """The life cycle in a trace: hooks, flushes, model requests' ends and turn events."""
    told = []
    for entry in trace:
        match entry:
            case HookCalled(hook=hook):
                told.append(hook)
            case FlushEnded():
                told.append("flush")
            case ModelEnded(outcome=outcome):
                told.append(outcome)
            case Emitted(event=event) if only([event], (events.TurnStarted, *ENDINGS)):
                told += names([event])
    return told


def is_in_order(expected, told):
    rest = iter(told)
    return all(step in rest for step in expected)


async def test_turns_never_overlap():
    """TASK-1, G1: however starts and interrupts pile up, each turn ends before the next begins."""
    trace = Trace()
    async with open_thread(model=ScriptedModel(lambda _: pause()), trace=trace) as thread:
        for _ in range(5):
            await thread.submit(ops.TurnInput(turn_request("Start")))
            await thread.submit(ops.TurnInput(turn_request("Steer")))
            await thread.submit(ops.Interrupt())
    told = [step for step in story(trace) if step.startswith("Turn")]
    assert told == ["TurnStarted", "TurnAborted"] * 5


async def test_a_turn_is_installed_when_its_handler_returns():
    """TASK-2, TASK-13: the very next Op finds it, and its abort bears the turn's own id."""
    async with open_thread(model=ScriptedModel([pause()])) as thread:
        with thread.events() as stream:
            turn_id = await thread.submit(ops.TurnInput(turn_request("Hello")))
            await thread.submit(ops.Interrupt())
            *_, last = await until(stream)
    assert (last.id, last.msg.turn_id, last.msg.reason) == (turn_id, turn_id, "interrupted")


async def test_an_interrupt_spares_background_terminals():
    """TASK-3, G2: it stops the turn, and terminals end with the thread."""
    hold, terminals = pause(), Terminals()

    @tool
    async def open_terminal(context: ToolContext) -> str:
        await context.service(terminals)
        return "Running."

    model = ScriptedModel([call("open_terminal"), hold])
    async with open_thread(model=model, tools=[open_terminal], services=[terminals]) as thread:
        await begin(thread, hold)
        assert await thread.interrupt()
        assert thread.turns[0].status == "interrupted"
        assert (terminals.is_running, terminals.handled) == (True, [])
    assert not terminals.is_running


async def test_cleaning_terminals_spares_the_turn():
    """TASK-4: the Op goes to the terminals, and does nothing else."""
    hold, terminals, trace = pause(), Terminals(), Trace()
    async with open_thread(
        model=ScriptedModel([hold]), services=[terminals], trace=trace
    ) as thread:
        await begin(thread, hold)
        before = thread.turns, trace.events
        id = await thread.submit(ops.CleanBackgroundTerminals())
        await wait_all_tasks_blocked()
        assert terminals.handled == [id]
        assert (thread.turns, trace.events) == before


async def test_the_order_of_a_start_and_a_finish():
    """TASK-5, TASK-6: the hooks and the flush come before the event that they belong to."""
    trace = Trace()
    async with open_thread(model=ScriptedModel([say("Hi.")]), trace=trace) as thread:
        await thread.run("Hello")
        await wait_all_tasks_blocked()
    expected = "on_turn_start TurnStarted completed on_turn_stop flush TurnComplete on_thread_idle"
    assert is_in_order(expected.split(), story(trace))


@pytest.mark.parametrize("is_interrupted", [False, True])
async def test_the_thread_is_idle_when_a_client_sees_the_ending(is_interrupted):
    """TASK-6, TASK-11, G1: a client that reacts to it can start the next turn."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold, pause()])) as thread:
        with thread.events() as stream:
            await begin(thread, hold)
            if is_interrupted:
                await thread.submit(ops.Interrupt())
            else:
                hold.release()
            await until(stream)
        assert thread.active_turn is None
        assert thread.status.state == ("interrupted" if is_interrupted else "completed")
        assert isinstance(await thread.start_if_idle("Next"), Started)


async def test_a_failed_flush_is_a_warning_before_the_ending(autojump_clock):
    """TASK-7, G9: the turn completes all the same."""
    hold, store = pause(), FaultyStore()
    async with open_thread(model=ScriptedModel([[hold, say("Hi.")]]), store=store) as thread:
        await begin(thread, hold)
        with thread.events() as stream:
            store.appends.fail()
            hold.release()
            seen = await until(stream)
        store.appends.open()
    assert "the disk is full" in only(seen, events.Warning)[0].message
    assert seen[-1].msg.last_agent_message == "Hi."


async def test_the_order_of_an_abort():
    """TASK-8, G2: the model is stopped and the ending is saved before it is announced."""
    hold, trace = pause(), Trace()
    async with open_thread(model=ScriptedModel([hold]), trace=trace) as thread:
        await begin(thread, hold)
        await wait_all_tasks_blocked()
        trace.clear()
        await thread.interrupt()
        await wait_all_tasks_blocked()
        assert story(trace) == ["cancelled", "flush", "TurnAborted", "on_turn_abort"]


@pytest.mark.parametrize(("options", "markers"), [({}, 1), ({"interrupt_marker": False}, 0)])
async def test_an_interrupt_leaves_a_marker_in_history(options, markers):
    """TASK-9, TASK-10: it is a user-role message, and can be turned off."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold]), **options) as thread:
        await begin(thread, hold)
        await thread.interrupt()
    added = [(item.role, "turn_aborted" in item.text) for item in thread.history[1:]]
    assert added == [("user", True)] * markers


@pytest.mark.parametrize("delay", range(10))
async def test_a_turn_has_one_ending_whenever_it_is_interrupted(delay):
    """TASK-12, G1: `interrupt` says which of the two came first."""
    trace = Trace()
    async with open_thread(model=ScriptedModel([say("Hi.")]), trace=trace) as thread:
        await thread.submit(ops.TurnInput(turn_request("Hello")))
        for _ in range(delay):
            await trio.lowlevel.checkpoint()
        stopped = await thread.interrupt()
    [ending] = only(trace.events, ENDINGS)
    assert isinstance(ending, events.TurnAborted) == stopped
    assert trace.events[-1].msg == ending


async def test_interrupting_an_idle_thread_does_nothing():
    """TASK-14: no event, and the status stays."""
    trace = Trace()
    async with open_thread(model=ScriptedModel([say("Hi.")]), trace=trace) as thread:
        await thread.run("Hello")
        before = thread.status, thread.history, trace.events
        assert not await thread.interrupt()
        assert (thread.status, thread.history, trace.events) == before


async def test_a_crash_in_a_turn_fails_only_that_turn():
    """TASK-17: `on_turn_error`, an `Error`, then a `TurnComplete` that carries it."""
    hooks, trace = Recorder(), Trace()
    model = ScriptedModel([ZeroDivisionError(), say("Better.")])
    async with open_thread(model=model, extensions=[hooks], trace=trace) as thread:
        with pytest.raises(TurnFailed):
            await thread.run("Hello")
        error, complete = only(trace.events, (events.Error, *ENDINGS))
        assert complete.error.message == error.message
        assert is_in_order(["on_turn_error", "on_turn_stop"], hooks.names)
        assert (await thread.run("Again")).text == "Better."


async def test_an_interrupt_for_another_turn_stops_nothing():
    """TASK-18: it must name the running turn."""
    hold = pause()
    async with open_thread(model=ScriptedModel([say("Hi."), hold])) as thread:
        old = await thread.run("Hello")
        turn_id = await begin(thread, hold)
        assert not await thread.interrupt(old.turn_id)
        assert await thread.interrupt(turn_id)


async def test_an_abort_waits_for_a_tools_clean_up(autojump_clock):
    """G2: stopped means stopped."""
    hold, cleaned = pause(), []

    @tool
    async def tidy() -> None:
        try:
            await hold.hold()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(Limits().grace_period / 2)
            cleaned.append(True)

    async with open_thread(model=ScriptedModel([call("tidy")]), tools=[tidy]) as thread:
        with thread.events() as stream:
            await begin(thread, hold)
            await thread.submit(ops.Interrupt())
            assert (await expect(stream)).stragglers == ()
            assert cleaned


async def test_a_tool_that_ignores_cancellation_is_a_straggler(autojump_clock):
    """G2: the abort names it, its late output is dropped, and closing waits for it."""
    hold, trace, finished = pause(), Trace(), []

    @tool
    async def stubborn(context: ToolContext) -> str:
        with trio.CancelScope(shield=True):
            await hold.hold()
            context.progress("Late news")
            await trio.sleep(3600)
        finished.append(True)
        return "Late result"

    model = ScriptedModel([call("stubborn"), say("Moving on.")])
    async with open_thread(model=model, tools=[stubborn], trace=trace) as thread:
        turn_id = await begin(thread, hold)
        await thread.interrupt()
        with pytest.raises(TurnInterrupted):
            await thread.wait(turn_id)
        assert (await thread.run("Next")).text == "Moving on."
        hold.release()
    [straggler] = only(trace.events, events.TurnAborted)[0].stragglers
    assert "stubborn" in straggler
    assert finished
    assert "Late result" not in texts(thread.history)
    assert not only(trace.events, events.ToolProgress)
