"""The library's API: running turns, its limits, and opening threads."""

import base64
from dataclasses import dataclass

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Approve,
    InvalidRequest,
    LimitExceeded,
    Limits,
    LocalImage,
    Steered,
    StoreError,
    ThreadBusy,
    ThreadExists,
    ThreadLocked,
    ThreadNotFound,
    ToolContext,
    TurnFailed,
    TurnInterrupted,
    TurnSuspended,
    events,
    inputs,
    items,
    open_engine,
    open_thread,
    ops,
    tool,
)
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import FaultyStore, Trace, begin, mail, names, only, texts, turn_request, user

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


@dataclass
class City:
    name: str


@tool
async def noop() -> None:
    pass


@tool(approval=True)
async def refund() -> str:
    return "Refunded."


def code_of(failed):
    return failed.value.turn.error.codex_error_info.code


# run, stream and wait


async def test_run_returns_the_turns_result():
    model = ScriptedModel([call("noop"), say("Hel", "lo."), say("Again.")])
    async with open_thread(model=model, tools=[noop], instructions="Be brief.") as thread:
        result = await thread.run("Hi")
        await thread.run("Hi")
    assert (result.text, result.output, result.turn_id) == ("Hello.", "Hello.", thread.turns[0].id)
    assert (result.usage.total_tokens, thread.usage.total_tokens) == (30, 45)
    assert model.requests[0].instructions == "Be brief."


async def test_a_chat_message_as_a_dict_is_refused():
    """Otherwise the model would be sent its keys, and its content would be lost."""
    async with open_thread(model=ScriptedModel([say("Eh?")])) as thread:
        with pytest.raises(InvalidRequest, match="dict"):
            await thread.run({"role": "user", "content": "Hello"})


async def test_run_does_not_steer():
    hold = pause()
    async with open_thread(model=ScriptedModel([hold])) as thread:
        await begin(thread, hold)
        with pytest.raises(ThreadBusy) as busy:
            await thread.run("Me too")
        assert busy.value.reason == inputs.NotIdle()
        assert thread.active_turn.pending == ()


async def test_stream_gives_one_turns_events():
    async with open_thread(model=ScriptedModel([say("Earlier."), say("Hel", "lo.")])) as thread:
        await thread.run("Before")
        async with thread.stream("Hi") as stream:
            seen = [event async for event in stream]
            assert (await stream.result()).text == "Hello."
    assert {event.id for event in seen} == {stream.turn_id}
    assert (names(seen)[0], names(seen)[-1]) == ("TurnStarted", "TurnComplete")
    assert "".join(msg.delta for msg in only(seen, events.AgentMessageContentDelta)) == "Hello."


async def test_leaving_a_stream_interrupts_its_turn():
    """G12: and the host's exception comes out unwrapped."""
    async with open_thread(model=ScriptedModel([pause()])) as thread:
        with pytest.raises(KeyError):
            async with thread.stream("Hi"):
                raise KeyError
        assert thread.turns[0].status == "interrupted"


@pytest.mark.parametrize("delay", range(16))
async def test_cancelling_run_at_any_point_leaves_no_turn_running(delay):
    model = ScriptedModel([call("refund"), pause()])
    async with open_thread(model=model, tools=[refund]) as thread:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: thread.run("Go", on_request=lambda _: Approve()))
            for _ in range(delay):
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()
        assert thread.active_turn is None
        await wait_all_tasks_blocked()
        assert [turn.status for turn in thread.turns] in ([], ["interrupted"])
        assert (thread.requests, thread.statistics().subscriptions) == ((), 0)


async def test_cancelling_wait_leaves_the_turn_running(autojump_clock):
    hold = pause()
    async with open_thread(model=ScriptedModel([[hold, say("Done.")]])) as thread:
        turn_id = await begin(thread, hold)
        with trio.move_on_after(1):
            await thread.wait(turn_id)
        hold.release()
        assert (await thread.wait(turn_id)).text == "Done."
        assert (await thread.wait(turn_id)).text == "Done."
        with pytest.raises(InvalidRequest, match="no-such-turn"):
            await thread.wait("no-such-turn")


async def test_an_interrupted_turn_reports_what_it_cost():
    hold = pause()
    async with open_thread(model=ScriptedModel([call("noop"), hold]), tools=[noop]) as thread:
        turn_id = await begin(thread, hold)
        await thread.interrupt()
        with pytest.raises(TurnInterrupted) as interrupted:
            await thread.wait(turn_id)
    assert interrupted.value.usage.total_tokens == 15


# Typed output


async def test_output_that_does_not_fit_is_retried_in_the_same_turn():
    model = ScriptedModel([say('{"town": "Oslo"}'), say('{"name": "Oslo"}')])
    async with open_thread(model=model) as thread:
        assert (await thread.run("Where?", output=City)).output == City("Oslo")
    assert model.requests[0].output_schema["required"] == ["name"]
    assert "name" in texts(model.requests[1].input)[-1]
    assert len(thread.turns) == 1


async def test_output_retries_are_bounded():
    model = ScriptedModel(lambda _: say("Oslo"))
    async with open_thread(model=model, limits=Limits(output_retries=3)) as thread:
        with pytest.raises(TurnFailed) as failed:
            await thread.run("Where?", output=City)
    assert (code_of(failed), len(model.requests)) == ("invalid_output", 4)


# Requests


async def approve_later(request):
    await trio.lowlevel.checkpoint()
    return Approve()


@pytest.mark.parametrize(
    ("handler", "runs"),
    [
        (lambda request: Approve(), True),
        (approve_later, True),
        (None, False),
        (lambda request: 1 / 0, False),
        (lambda request: True, False),
    ],
    ids=["plain", "async", "absent", "failing", "not an answer"],
)
async def test_run_answers_requests_with_its_handler(handler, runs):
    """G5: only a yes runs a gated call."""
    model = ScriptedModel([call("refund"), say("Done.")])
    async with open_thread(model=model, tools=[refund]) as thread:
        await thread.run("Go", on_request=handler)
    assert ("Refunded." in texts(thread.history)) == runs


async def test_wait_without_a_handler_leaves_requests_to_others():
    model = ScriptedModel([call("refund"), say("Done.")])
    async with open_thread(model=model, tools=[refund]) as thread, trio.open_nursery() as nursery:
        started = await thread.start_if_idle("Go")
        nursery.start_soon(thread.wait, started.turn_id)
        await wait_all_tasks_blocked()
        assert len(thread.requests) == 1
        await thread.wait(started.turn_id, on_request=approve_later)
    assert "Refunded." in texts(thread.history)


# client_id


async def test_resending_a_client_id_repeats_the_answer_not_the_input():
    """G3: also after a restart."""
    hold, store = pause(), MemoryStore()
    model = ScriptedModel([[hold, say("One.")], say("Two.")])

    async def send_both(thread):
        return [await thread.start_or_steer(text, client_id=text) for text in ("First", "Second")]

    async with open_thread(model=model, store=store) as thread:
        started, steered = await send_both(thread)
        assert await send_both(thread) == [started, steered]
        hold.release()
        await thread.wait(started.turn_id)
    async with open_thread(model=model, store=store, resume=thread.id) as thread:
        assert await send_both(thread) == [started, steered]
        assert (await thread.run("First", client_id="First")).text == "Two."
        with pytest.raises(InvalidRequest, match="client_id"):
            await thread.run("Something else", client_id="First")
        assert texts(thread.history) == ["First", "One.", "Second", "Two."]


async def test_cancelling_a_resend_spares_the_first_callers_turn():
    """G3: a resend only repeats the answer."""
    async with open_thread(model=ScriptedModel([pause()])) as thread:
        await thread.start_if_idle("Pay", client_id="c1")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: thread.run("Pay", client_id="c1"))
            await wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        assert thread.active_turn is not None


async def test_undelivered_input_may_be_sent_again():
    """G3: its `client_id` is free once more."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold, say("Two.")])) as thread:
        turn_id = await begin(thread, hold)
        await thread.steer("Second", turn_id, client_id="c2")
        await thread.interrupt()
        [again] = thread.turns[0].undelivered
        assert (await thread.run(again)).text == "Two."
        assert texts(thread.history).count("Second") == 1


# Limits


async def test_max_steps_ends_a_turn_that_goes_round_in_circles():
    model = ScriptedModel(lambda _: call("noop"))
    async with open_thread(model=model, tools=[noop], max_steps=3) as thread:
        for total in (3, 6):
            with pytest.raises(TurnFailed) as failed:
                await thread.run("Go")
            assert (code_of(failed), len(model.requests)) == ("max_steps_exceeded", total)
            assert failed.value.usage.total_tokens == 45


async def test_the_token_budget_is_for_the_whole_thread():
    """The model is reminded once as it runs low. Each response here costs 15 tokens."""
    model = ScriptedModel(lambda _: say("OK."))
    async with open_thread(model=model, token_budget=300) as thread:
        for _ in range(20):
            await thread.run("Go")
        with pytest.raises(TurnFailed) as failed:
            await thread.run("Go")
        assert (code_of(failed), len(model.requests)) == ("session_budget_exceeded", 20)
        reminders = [sum("budget" in text for text in texts(r.input)) for r in model.requests]
        assert (reminders[10], reminders[-1]) == (0, 1)

        await thread.update_settings(token_budget=None)
        assert (await thread.run("Go")).text == "OK."


async def test_a_budget_that_is_set_low_still_gives_a_reminder():
    model = ScriptedModel(lambda _: say("OK."))
    async with open_thread(model=model) as thread:
        for _ in range(20):
            await thread.run("Go")
        await thread.update_settings(token_budget=350)
        await thread.run("Go")
    assert any("budget" in text for text in texts(model.requests[-1].input))


@pytest.mark.parametrize(
    "limits", [Limits(message_bytes=999), Limits(waiting_inputs=1), Limits(waiting_bytes=999)]
)
@pytest.mark.parametrize("op", [mail, lambda text: ops.TurnInput(turn_request(text))])
async def test_input_past_a_limit_is_refused(op, limits):
    """G11: with a typed error, and nothing is accepted."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold]), limits=limits) as thread:
        await begin(thread, hold)
        await thread.perform(op("Small"))
        with pytest.raises(LimitExceeded):
            await thread.perform(op("x" * 1000))
        statistics = thread.statistics()
        assert statistics.pending_inputs + statistics.waiting_mail == 1


async def test_input_is_refused_when_too_much_is_unsaved(autojump_clock):
    """G9: until then it is accepted, but not called saved."""
    hold, store, limits = pause(), FaultyStore(), Limits(unsaved_bytes=5000)
    async with open_thread(model=ScriptedModel([hold]), store=store, limits=limits) as thread:
        turn_id = await begin(thread, hold)
        store.appends.fail()
        assert await thread.steer("x" * 6000, turn_id) == Steered(turn_id, saved=False)
        with pytest.raises(StoreError, match="the disk is full"):
            await thread.steer("More", turn_id)
        store.appends.open()
        await trio.sleep(3600)
        assert await thread.steer("More", turn_id) == Steered(turn_id, saved=True)


async def test_a_tools_output_is_capped():
    """G11: both of its ends are kept."""

    @tool
    async def dump() -> str:
        return f"start {'x' * 100_000} end"

    model, limits = ScriptedModel([call("dump"), say("Done.")]), Limits(tool_output_tokens=100)
    async with open_thread(model=model, tools=[dump], limits=limits) as thread:
        await thread.run("Go")
    _, output = texts(model.requests[1].input)
    assert len(output) < 1000
    assert "start x" in output
    assert output.endswith("x end")


# Context and attachments


async def test_a_turns_context_beats_the_threads():
    @tool
    async def whoami(context: ToolContext[str]) -> str:
        return context.context

    model = ScriptedModel([call("whoami"), say("OK.")] * 2)
    async with open_thread(model=model, tools=[whoami], context="anyone") as thread:
        await thread.run("Who?", context="Ada")
        await thread.run("Who?")
    assert texts(thread.history)[1::3] == ["Ada", "anyone"]


async def test_a_local_image_is_read_when_it_is_accepted(tmp_path):
    (tmp_path / "cat.png").write_bytes(PNG)
    hold = pause()
    model = ScriptedModel([hold, say("A cat.")])
    async with open_thread(model=model, cwd=tmp_path) as thread:
        turn_id = await begin(thread, hold)
        await thread.steer(LocalImage("cat.png"), turn_id)
        (tmp_path / "cat.png").unlink()
        hold.release()
        await thread.wait(turn_id)
    url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    assert model.requests[1].input[-1].content == (items.InputImage(url),)


@pytest.mark.parametrize(
    ("name", "refusal"),
    [("missing.png", InvalidRequest), ("notes.txt", InvalidRequest), ("big.png", LimitExceeded)],
)
async def test_a_bad_local_image_is_refused(tmp_path, name, refusal):
    (tmp_path / "notes.txt").write_text("Not a picture")
    (tmp_path / "big.png").write_bytes(PNG * 100)
    async with open_thread(model=ScriptedModel([]), limits=Limits(message_bytes=999)) as thread:
        with pytest.raises(refusal):
            await thread.run(LocalImage(str(tmp_path / name)))
        assert thread.turns == ()


# Ops that cannot be handled


@pytest.mark.parametrize(
    "op",
    [
        "interrupt",
        ops.TurnInput("Hello"),
        ops.TurnInput(turn_request(user(42))),
        ops.TurnInput(turn_request("Hello", approval_policy="sometimes")),
        ops.TurnInput(turn_request("Hello", schema={"type": object()})),
        ops.InterAgentCommunication(None),
    ],
)
async def test_a_malformed_op_is_refused_and_does_no_harm(op):
    async with open_thread(model=ScriptedModel([say("Hi.")])) as thread:
        with pytest.raises(InvalidRequest):
            await thread.perform(op)
        await thread.run("Hello")
        assert texts(thread.history) == ["Hello", "Hi."]


# Opening threads


async def test_history_can_be_seeded():
    past = [items.Message.of("user", "I am Ada."), items.Message.of("assistant", "Hello, Ada.")]
    model = ScriptedModel([say("Ada.")])
    async with open_thread(model=model, history=past) as thread:
        await thread.run("Who am I?")
    assert texts(model.requests[0].input) == ["I am Ada.", "Hello, Ada.", "Who am I?"]


@pytest.mark.parametrize(
    "half", [items.FunctionCall("c1", "noop", "{}"), items.FunctionCallOutput("c1", "")]
)
async def test_seeded_history_must_be_well_formed(half):
    """G6: each call has one output."""
    async with open_engine(model=ScriptedModel([])) as engine:
        with pytest.raises(InvalidRequest, match="c1"):
            await engine.start_thread(history=[half])


async def test_arguments_beat_stored_settings_which_beat_the_defaults():
    store, model = MemoryStore(), ScriptedModel([])
    async with open_engine(model=model, store=store, effort="low", max_steps=5) as engine:
        await engine.start_thread(id="t", personality="dry", max_steps=6)
    async with open_engine(model=model, store=store, effort="high", max_steps=7) as engine:
        settings = (await engine.resume_thread("t", personality="warm")).settings
    assert (settings.effort, settings.max_steps, settings.personality) == ("low", 6, "warm")


async def test_resuming_a_live_thread_gives_another_handle():
    hold = pause()
    async with open_engine(model=ScriptedModel([[hold, say("Done.")]])) as engine:
        async with await engine.start_thread() as first:
            turn_id = await begin(first, hold)
            second = await engine.resume_thread(first.id, effort="high")
            assert first.settings.effort == "high"
        hold.release()
        assert (await second.wait(turn_id)).text == "Done."


async def test_an_id_names_one_thread_with_one_writer():
    """G8: whether it is live here, live elsewhere or only stored."""
    options = {"model": ScriptedModel([]), "store": MemoryStore()}
    async with open_engine(**options) as here, open_engine(**options) as there:
        with pytest.raises(ThreadNotFound):
            await here.resume_thread("t")
        thread = await here.start_thread(id="t", metadata={"user": "ada"})
        with pytest.raises(ThreadLocked):
            await there.resume_thread("t")
        for engine in (here, there):
            with pytest.raises(ThreadExists):
                await engine.start_thread(id="t")
        await thread.shutdown()
        with pytest.raises(ThreadExists):
            await here.start_thread(id="t")
        assert (await there.resume_thread("t")).metadata == {"user": "ada"}


async def test_the_next_turn_closes_one_that_a_dead_worker_left():
    """G1, G3, G7: its call is not run again, and its pending input is handed back."""
    hold, store, wreck, trace = pause(), MemoryStore(), MemoryStore(), Trace()

    @tool
    async def pay() -> None:
        await hold.hold()

    model = ScriptedModel([call("pay"), say("Moving on.")])
    async with open_thread(model=model, tools=[pay], store=store, id="t") as thread:
        turn_id = await begin(thread, hold)
        await thread.steer("Second", turn_id)
        rollout = await wreck.create("t")
        await rollout.append(await store.read("t"))
        await rollout.release()

    async with open_thread(model=model, store=wreck, resume="t", trace=trace) as thread:
        assert (thread.active_turn, thread.unfinished_turn.id) == (None, turn_id)
        assert thread.unfinished_turn.pending == (user("Second"),)
        with pytest.raises(TurnSuspended):
            await thread.wait(turn_id)
        await thread.run("Next")
        assert [turn.status for turn in thread.turns] == ["interrupted", "completed"]
    [aborted] = only(trace.events, events.TurnAborted)
    assert (aborted.turn_id, aborted.undelivered) == (turn_id, (user("Second"),))
    assert "unknown" in texts(model.requests[1].input)[1]
