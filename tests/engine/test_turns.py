"""TURN: the steps of a regular turn, and its tool calls."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Limits,
    Started,
    ToolError,
    TurnFailed,
    TurnInterrupted,
    events,
    items,
    open_thread,
    ops,
    tool,
    turns,
)
from codex_trio.ports import Completion
from codex_trio.testing import ScriptedModel, call, cut, error, pause, say

from .support import Recorder, Trace, begin, mail, names, only, texts, turn_request, user


@tool
async def echo(text: str) -> str:
    return text


def call_ids(history, kind):
    return [item.call_id for item in history if isinstance(item, kind)]


async def test_a_steer_enters_history_when_the_turn_takes_it():
    """TURN-1, TURN-2: its events follow then, in a turn that started once."""
    hold, trace = pause(), Trace()
    model = ScriptedModel([[hold, say("One.")], say("Two.")])
    async with open_thread(model=model, trace=trace) as thread:
        turn_id = await begin(thread, hold)
        await thread.steer("Second", turn_id, client_id="c2")
        assert texts(thread.history) == ["First"]
        assert thread.active_turn.pending == (user("Second", "c2"),)
        hold.release()
        await thread.wait(turn_id)
    assert texts(thread.history) == ["First", "One.", "Second", "Two."]
    announced = trace.events.index(events.Event(turn_id, events.UserMessage("Second", "c2")))
    assert names(trace.events[announced - 2 : announced]) == ["ItemStarted", "ItemCompleted"]
    assert len(only(trace.events, events.TurnStarted)) == 1


async def test_pending_input_is_taken_between_steps():
    """TURN-3: after the tools' outputs come the steers in order, then the mail."""
    hold = pause()
    model = ScriptedModel([[hold, call("echo", text="Output")], say("Done.")])
    async with open_thread(model=model, tools=[echo]) as thread:
        turn_id = await begin(thread, hold)
        await thread.submit(mail("Letter"))
        await thread.steer("A", turn_id)
        await thread.steer("B", turn_id)
        hold.release()
        await thread.wait(turn_id)
    *sent, letter = texts(model.requests[1].input)
    assert sent == ["First", "Output", "A", "B"]
    assert "Letter" in letter


async def test_the_first_step_has_only_the_turns_own_input():
    """TURN-4: even a steer that was there in time waits for the second."""
    hold, model = pause(), ScriptedModel([say("One."), say("Two.")])
    hooks = Recorder(on_turn_start=lambda *_: hold.hold())
    async with open_thread(model=model, extensions=[hooks]) as thread:
        turn_id = await thread.submit(ops.TurnInput(turn_request("First")))
        await thread.submit(ops.TurnInput(turn_request("Second")))
        await wait_all_tasks_blocked()
        hold.release()
        await thread.wait(turn_id)
    assert [texts(r.input) for r in model.requests] == [["First"], ["First", "One.", "Second"]]


@pytest.mark.parametrize("reason", [call("echo", text="x"), Completion(end_turn=False)])
async def test_a_turn_goes_on_while_the_model_wants_to(reason):
    """TURN-5: and it ends with the last message of its last step."""
    model = ScriptedModel([[say("Wait."), reason], [say("Nearly."), say("Done.")]])
    async with open_thread(model=model, tools=[echo]) as thread:
        assert (await thread.run("Go")).text == "Done."


async def test_a_turn_ends_with_the_message_of_its_last_step():
    """TURN-5: not with one from an earlier step."""
    model = ScriptedModel([[say("Wait."), Completion(end_turn=False)], []])
    async with open_thread(model=model) as thread:
        assert (await thread.run("Go")).text == ""


async def test_a_steer_is_sampled_even_after_an_error():
    """TURN-6: the turn looks at pending input once more before it ends."""
    hold, trace = pause(), Trace()
    model = ScriptedModel([[hold, error()], say("Two.")])
    async with open_thread(model=model, trace=trace) as thread:
        turn_id = await begin(thread, hold)
        await thread.steer("Second", turn_id)
        hold.release()
        await wait_all_tasks_blocked()
    assert texts(thread.history) == ["First", "Second", "Two."]
    assert [request.turn_id for request in model.requests] == [turn_id, turn_id]


@pytest.mark.parametrize("delay", range(10))
async def test_late_input_is_always_answered(delay):
    """TURN-7, G3: whenever it comes, the model sees it, in this turn or in a new one."""
    async with open_thread(model=ScriptedModel([say("One."), say("Two.")])) as thread:
        await thread.submit(ops.TurnInput(turn_request("First")))
        for _ in range(delay):
            await trio.lowlevel.checkpoint()
        await thread.wait((await thread.start_or_steer("Second")).turn_id)
        assert texts(thread.history) == ["First", "One.", "Second", "Two."]


async def test_input_for_a_finishing_turn_starts_the_next():
    """TURN-8, G1: the old turn's ending comes first."""
    hold, trace = pause(), Trace()
    hooks = Recorder(on_turn_stop=lambda *_: hold.hold())
    model = ScriptedModel([say("One."), say("Two.")])
    async with open_thread(model=model, extensions=[hooks], trace=trace) as thread:
        first = await begin(thread, hold)
        second = await thread.submit(ops.TurnInput(turn_request("Second")))
        await wait_all_tasks_blocked()
        hold.release()
        await thread.wait(second)
    bounds = only(trace.events, (events.TurnStarted, events.TurnComplete))
    assert [msg.turn_id for msg in bounds] == [first, first, second, second]


@pytest.mark.parametrize("stop", ["interrupt", "shutdown", "aclose"])
async def test_a_stopped_turn_hands_back_its_pending_input(stop):
    """TURN-9, G3: it is `undelivered`, and not in history."""
    hold, trace = pause(), Trace()
    async with open_thread(model=ScriptedModel([hold]), trace=trace) as thread:
        turn_id = await begin(thread, hold)
        await thread.steer("A", turn_id)
        await thread.steer("B", turn_id)
        await getattr(thread, stop)()
    [aborted] = only(trace.events, events.TurnAborted)
    assert aborted.undelivered == thread.turns[0].undelivered == (user("A"), user("B"))
    assert not {"A", "B"} & set(texts(thread.history))


async def test_a_turn_stopped_at_once_keeps_its_prompt():
    """TURN-10, G3: the initial input is recorded on every path."""
    async with open_thread(model=ScriptedModel([pause()]), interrupt_marker=False) as thread:
        await thread.submit(ops.TurnInput(turn_request("First")))
        await thread.interrupt()
        assert (texts(thread.history), thread.turns[0].undelivered) == (["First"], ())


async def test_parallel_calls_overlap_and_others_run_alone(autojump_clock):
    """TURN-11: outputs are in call order, whichever ends first."""
    log = []

    async def work(name: str, seconds: int) -> str:
        log.append(f"+{name}")
        await trio.sleep(seconds)
        log.append(f"-{name}")
        return name

    tools = [tool(work, name="read", parallel=True), tool(work, name="write")]
    plan = [
        ("read", "a", 2),
        ("read", "b", 1),
        ("write", "c", 1),
        ("write", "d", 1),
        ("read", "e", 1),
    ]
    calls = [call(kind, name=name, seconds=seconds) for kind, name, seconds in plan]
    model = ScriptedModel([calls, say("Done.")])
    async with open_thread(model=model, tools=tools) as thread:
        await thread.run("Go")
    assert sorted(log[:2]) == ["+a", "+b"]
    assert " ".join(log[2:]) == "-b -a +c -c +d -d +e -e"
    assert texts(model.requests[1].input) == ["Go", *"abcde"]


async def test_an_interrupt_gives_every_call_an_output():
    """TURN-12, G6: a finished call keeps its result; running and waiting ones are aborted."""
    hold = pause()

    @tool
    async def slow() -> None:
        await hold.hold()

    model = ScriptedModel([[call("echo", text="Kept"), call("slow"), call("echo", text="Never")]])
    async with open_thread(model=model, tools=[echo, slow]) as thread:
        await begin(thread, hold)
        await wait_all_tasks_blocked()
        await thread.interrupt()
    calls = [item for item in thread.turns[0].items if isinstance(item, turns.ToolCallItem)]
    assert [item.status for item in calls] == ["completed", "aborted", "aborted"]
    assert call_ids(thread.history, items.FunctionCallOutput) == [item.id for item in calls]
    assert "Kept" in texts(thread.history)
    assert "Never" not in texts(thread.history)


@pytest.mark.parametrize("script", [[error("No.", "unauthorized")], [cut()] * 3])
async def test_a_model_that_fails_for_good_completes_the_turn_with_an_error(script):
    """TURN-13: either the error cannot be retried, or the retries run out."""
    hooks, trace, model = Recorder(), Trace(), ScriptedModel([*script, say("Too late.")])
    limits = Limits(model_retries=2)
    async with open_thread(model=model, extensions=[hooks], limits=limits, trace=trace) as thread:
        with pytest.raises(TurnFailed) as failed:
            await thread.run("Go")
    assert len(model.requests) == len(script)
    assert names(trace.events)[-2:] == ["Error", "TurnComplete"]
    assert ("on_turn_error", thread.turns[0].id, failed.value.turn.error) in hooks.calls


async def test_injected_items_start_no_turn():
    """TURN-16: they join a running turn; otherwise they go to history, or are handed back."""
    hold, inside = pause(), []

    async def keep(thread):
        inside.append(thread)

    model = ScriptedModel([[hold, say("One.")], say("Two.")])
    async with open_thread(model=model, extensions=[Recorder(on_thread_start=keep)]) as thread:
        assert not inside[0].inject_if_running(items.Message.of("developer", "Refused"))
        inside[0].inject(items.Message.of("developer", "Idle"))
        await wait_all_tasks_blocked()
        assert thread.turns == ()
        turn_id = await begin(thread, hold)
        assert inside[0].inject_if_running(items.Message.of("developer", "Busy"))
        hold.release()
        await thread.wait(turn_id)
    assert texts(thread.history) == ["Idle", "First", "One.", "Busy", "Two."]


async def test_a_cut_stream_is_retried_without_its_partial_text():
    """G6: `StreamError` says what to drop."""
    model, trace = ScriptedModel([[say("Hal", finished=False), cut()], say("Whole.")]), Trace()
    async with open_thread(model=model, trace=trace) as thread:
        assert (await thread.run("Go")).text == "Whole."
    assert [(r.attempt, texts(r.input)) for r in model.requests] == [(0, ["Go"]), (1, ["Go"])]
    [notice] = only(trace.events, events.StreamError)
    assert notice.dropped_item_ids == (only(trace.events, events.TextDelta)[0].item_id,)


async def test_a_call_from_a_cut_stream_runs_once():
    """G6: the retry carries its output."""
    model = ScriptedModel([[call("echo", text="Once"), cut()], say("Done.")])
    async with open_thread(model=model, tools=[echo]) as thread:
        await thread.run("Go")
    assert texts(model.requests[1].input) == ["Go", "Once"]


async def test_interrupted_text_is_kept_for_display_only():
    """G6: it is marked as partial, and not sent to the model."""
    hold = pause()
    model = ScriptedModel([[say("Once ", "upon", finished=False), hold]])
    async with open_thread(model=model, interrupt_marker=False) as thread:
        turn_id = await begin(thread, hold)
        await thread.interrupt()
        with pytest.raises(TurnInterrupted) as interrupted:
            await thread.wait(turn_id)
        assert texts(thread.history) == ["First"]
        assert isinstance(await thread.start_if_idle("Next"), Started)
    partial = interrupted.value.turn.items[-1]
    assert (partial.text, partial.partial) == ("Once upon", True)


async def test_a_model_may_reuse_call_ids():
    """G6: within a step, a turn or a thread, each call still gets its own output."""
    a, b, c, d = (items.FunctionCall("same", "echo", f'{{"text": "{text}"}}') for text in "abcd")
    model = ScriptedModel([[a, b], c, say("One."), d, say("Two.")])
    async with open_thread(model=model, tools=[echo]) as thread:
        await thread.run("First")
        await thread.run("Second")
    assert texts(thread.history) == ["First", "a", "b", "c", "One.", "Second", "d", "Two."]
    ids = call_ids(thread.history, items.FunctionCall)
    assert len(set(ids)) == 4
    assert call_ids(thread.history, items.FunctionCallOutput) == ids


@pytest.mark.parametrize(
    ("bad_call", "told"),
    [
        (call("missing"), "missing"),
        (call("fail"), "is_public"),
        (call("fail", is_public=True), "Out of stock"),
        (call("fail", is_public=False), "fail"),
    ],
)
async def test_a_failed_call_is_reported_to_the_model(bad_call, told):
    """G13: of an exception, only a `ToolError`'s text reaches it."""

    @tool
    async def fail(is_public: bool) -> None:
        raise ToolError("Out of stock") if is_public else RuntimeError("hunter2")

    model = ScriptedModel([bad_call, say("Sorry.")])
    async with open_thread(model=model, tools=[fail]) as thread:
        await thread.run("Go")
    _, output = texts(model.requests[1].input)
    assert told in output
    assert "hunter2" not in output
