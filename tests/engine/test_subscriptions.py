"""Readers: joining late, lagging and leaving."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import Lagged, Limits, events, open_thread, tool
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import expect, names, only, until

DELTA = events.AgentMessageContentDelta


def streamed(seen):
    return "".join(msg.delta for msg in only(seen, DELTA))


async def test_a_late_reader_begins_with_the_configuration_and_open_requests():
    """EVENT-9: `SessionConfigured` comes first for every reader."""

    @tool(approval=True)
    async def refund() -> None:
        """Refund an order."""

    async with open_thread(model=ScriptedModel([call("refund")]), tools=[refund]) as thread:
        started = await thread.start_or_steer("Refund")
        await wait_all_tasks_blocked()
        with thread.events() as stream:
            configured, request = await until(stream, events.Request)
        assert (configured.id, configured.msg.thread_id) == ("", thread.id)
        assert request == events.Event(started.turn_id, *thread.requests)


async def test_a_snapshot_has_the_turns_partial_text_and_pending_steers():
    held = pause()
    model = ScriptedModel([say("One."), [say("T", "w", finished=False), held]])
    async with open_thread(model=model) as thread:
        await thread.run("Count")
        await thread.start_or_steer("Go on")
        await held.reached.wait()
        await thread.start_or_steer("Faster")
        with thread.events() as stream:
            await thread.interrupt()
    done, running = stream.snapshot.turns
    assert (done.status, running.status) == ("completed", "in_progress")
    assert [steer.text for steer in running.pending] == ["Faster"]
    assert list(stream.snapshot.partial_text.values()) == ["Tw"]


async def test_a_snapshot_and_its_events_leave_no_gap_at_any_moment():
    """G11: whenever a reader joins, it learns each piece of text exactly once."""
    # Trio orders each round of tasks at random, so text must stay partial for two to be seen.
    a, b, d = (say(text, finished=False) for text in "abd")
    model = ScriptedModel([[a, b, say("c"), d, say("e")]])
    async with open_thread(model=model) as thread, trio.open_nursery() as nursery:
        nursery.start_soon(thread.run, "Spell")
        streams = []
        while thread.status.state != "completed":
            streams.append(thread.events())
            await trio.lowlevel.checkpoint()

    assert any(stream.snapshot.partial_text for stream in streams)
    for stream in streams:
        items = [item for turn in stream.snapshot.turns for item in turn.items]
        known = [*(item.text for item in items), *stream.snapshot.partial_text.values()]
        seen = [event async for event in stream]
        prompts = [msg.message for msg in only(seen, events.UserMessage)]
        assert "".join([*known, *prompts, streamed(seen)]) == "Spellabcde"


async def test_a_lagging_reader_gets_adjacent_deltas_merged():
    """G11: it loses no text, and no text moves to another message."""
    first, second = [f"a{n} " for n in range(1000)], [f"b{n} " for n in range(1000)]
    async with open_thread(model=ScriptedModel([[say(*first), say(*second)]])) as thread:
        with thread.events() as stream:
            await thread.run("Count")
            before, after = await until(stream, events.AgentMessage), await until(stream)
    assert (streamed(before), streamed(after)) == ("".join(first), "".join(second))
    assert len(before + after) < 100


async def test_interleaved_deltas_are_not_merged():
    """G11: merging keeps items apart, and text apart from reasoning."""
    sent = [("a", "text"), ("b", "text"), ("b", "reasoning")] * 100

    class Interleaving(ScriptedModel):
        async def respond(self, request, output):
            for item_id, kind in sent:
                output.delta(item_id, "x", kind)
            return await super().respond(request, output)

    async with open_thread(model=Interleaving([say()])) as thread:
        with thread.events() as stream:
            await thread.run("Go")
            deltas = only(await until(stream), events.TextDelta)
    assert [(msg.item_id, msg.delta) for msg in deltas] == [(id, "x") for id, _ in sent]


async def test_a_reader_that_falls_too_far_behind_is_told_and_can_subscribe_again():
    """G11: the thread and a reader that keeps up are unaffected."""
    model = ScriptedModel(lambda _: say("x" * 5000))
    async with open_thread(model=model, limits=Limits(reader_lag_bytes=100_000)) as thread:
        with thread.events() as slow, thread.events() as fast:
            for _ in range(20):
                await thread.start_or_steer("More")
                await until(fast)
            assert thread.statistics().subscriptions == 1
            with pytest.raises(Lagged):
                await anext(slow)
        with thread.events() as again:
            assert len(again.snapshot.turns) == 20


async def test_cancelling_a_read_loses_no_event():
    async with open_thread(model=ScriptedModel([])) as thread:
        with thread.events() as stream:
            with trio.CancelScope() as scope:
                scope.cancel()
                await anext(stream)
            assert scope.cancelled_caught
            assert names([await anext(stream)]) == ["SessionConfigured"]


async def test_closing_a_stream_from_another_task_ends_its_reader():
    """G12: there is no cancel scope to get wrong."""
    async with open_thread(model=ScriptedModel([])) as thread, trio.open_nursery() as nursery:
        stream = thread.events()

        async def read():
            assert names([event async for event in stream]) == ["SessionConfigured"]

        nursery.start_soon(read)
        await wait_all_tasks_blocked()
        stream.close()
        assert thread.statistics().subscriptions == 0


async def test_a_stream_ends_with_its_thread_after_what_is_unread():
    """G4: and a stream of an ended thread does not wait either."""
    async with open_thread(model=ScriptedModel([say("Hi.")])) as thread:
        early = thread.events()
        await thread.run("Hello")
    assert names([event async for event in early])[-1] == "TurnComplete"
    with thread.events() as late:
        assert names([event async for event in late]) == ["SessionConfigured"]


async def test_stream_gives_one_turn_and_then_stops():
    async with open_thread(model=ScriptedModel([say("One."), say("Two.")])) as thread:
        await thread.run("Count")
        async with thread.stream("Go on") as stream:
            seen = [event async for event in stream]
        assert thread.statistics().subscriptions == 0
    assert {event.id for event in seen} == {stream.turn_id}
    assert (names(seen)[0], streamed(seen), names(seen)[-1]) == (
        "TurnStarted",
        "Two.",
        "TurnComplete",
    )


async def test_leaving_a_turn_stream_early_interrupts_the_turn():
    model = ScriptedModel([[say("Once", finished=False), pause()]])
    async with open_thread(model=model) as thread:
        async with thread.stream("Tell a story") as stream:
            await expect(stream, DELTA)
        assert [turn.status for turn in thread.turns] == ["interrupted"]


async def test_paced_text_reaches_a_reader_as_it_is_said(autojump_clock):
    async with open_thread(model=ScriptedModel([say("a", "b", pace=2)])) as thread:
        async with thread.stream("Hi") as stream:
            times = [trio.current_time() async for e in stream if isinstance(e.msg, DELTA)]
        assert times == [2, 4]
