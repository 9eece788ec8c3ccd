"""What is emitted, in what order, and what it does to the status and the rollout."""

import pytest

from codex_trio import (
    Text,
    ThreadNotFound,
    ThreadSettingsOverrides,
    ToolContext,
    TurnInputRequest,
    events,
    inputs,
    open_thread,
    ops,
    tool,
)
from codex_trio.protocol import records, trace
from codex_trio.protocol.errors import ErrorInfo, TurnError
from codex_trio.protocol.turns import AgentStatus
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, call, error, pause, say

from .support import Recorder, Trace, expect, names, only, until

HELLO = TurnInputRequest(inputs.UserInput((Text("Hello"),)))


def watching(observer):
    async def watch(thread):
        thread.watch(observer)

    return Recorder(on_thread_start=watch)


async def test_the_path_of_an_event():
    """EVENT-1: observers, then the trace, then the status, then readers."""
    steps = []

    def note(step, event):
        if isinstance(event.msg, events.TurnStarted):
            steps.append((step, thread.status.state))

    def traced(entry):
        if isinstance(entry, trace.Emitted):
            note("traced", entry.event)

    extensions = [watching(lambda event: note("observed", event))]
    model = ScriptedModel([pause()])
    async with open_thread(model=model, extensions=extensions, trace=traced) as thread:
        with thread.events() as stream:
            await thread.submit(ops.TurnInput(HELLO))
            note("read", (await until(stream, events.TurnStarted))[-1])
    assert steps == [("observed", "pending_init"), ("traced", "pending_init"), ("read", "running")]


async def test_an_event_is_offered_to_the_rollout_before_it_is_delivered():
    """EVENT-1, EVENT-12: history and the rollout have an item by the time it is announced."""
    store, in_history = MemoryStore(), []

    def observe(event):
        if isinstance(event.msg, events.RawResponseItem):
            in_history.append(event.msg.item in thread.history)

    model = ScriptedModel([say("Hi.")])
    async with open_thread(model=model, store=store, extensions=[watching(observe)]) as thread:
        with thread.events() as stream:
            await thread.submit(ops.TurnInput(HELLO))
            announced = [msg.item for msg in only(await until(stream), events.RawResponseItem)]
        stored = await store.read(thread.id)
    assert in_history == [True, True]
    assert announced == list(thread.history)
    assert records.ItemRecorded(announced[-1]) in stored


async def test_a_failing_observer_does_not_stop_the_thread(caplog):
    model = ScriptedModel([say("Hi.")])
    async with open_thread(model=model, extensions=[watching(lambda _: 1 / 0)]) as thread:
        assert (await thread.run("Hello")).text == "Hi."
    assert "ZeroDivisionError" in caplog.text


async def test_settings_alone_create_no_rollout():
    """EVENT-2, EVENT-13: a rollout is created by the first message."""
    store = MemoryStore()
    async with open_thread(model=ScriptedModel([]), store=store) as thread:
        await thread.update_settings(personality="terse")
    with pytest.raises(ThreadNotFound):
        await store.read(thread.id)


async def test_settings_are_stored_once_there_is_a_rollout():
    """EVENT-2: only a rollout that does not exist yet is skipped."""
    store = MemoryStore()
    async with open_thread(model=ScriptedModel([say("Hi.")]), store=store) as thread:
        await thread.run("Hello")
        settings = await thread.update_settings(personality="terse")
    assert (await store.read(thread.id))[-1] == records.SettingsChanged(settings)


async def test_shutdown_complete_is_only_delivered():
    """EVENT-3: it sets the status and reaches readers, but not observers or the rollout."""
    store, observed = MemoryStore(), []
    model = ScriptedModel([say("Hi.")])
    async with open_thread(
        model=model, store=store, extensions=[watching(observed.append)]
    ) as thread:
        await thread.run("Hello")
        before = await store.read(thread.id)
        with thread.events() as stream:
            await thread.shutdown()
            await expect(stream, events.ShutdownComplete)
    assert thread.status == AgentStatus("shutdown")
    assert names(observed)[-1] == "TurnComplete"
    assert await store.read(thread.id) == before


async def test_a_closed_reader_costs_the_thread_nothing():
    """EVENT-4: its events are dropped, and the turn goes on."""
    held = pause()
    async with open_thread(model=ScriptedModel([[held, say("Hi.")]])) as thread:
        with thread.events() as stream:
            started = await thread.start_or_steer("Hello")
            await held.reached.wait()
        held.release()
        assert (await thread.wait(started.turn_id)).text == "Hi."
        assert [event async for event in stream] == []


FIRST = events.Error("first", ErrorInfo("sandbox_error"))
LAST = events.Error("last", ErrorInfo("other"))


@pytest.mark.parametrize(
    ("errors", "terminal"),
    [
        ([FIRST], FIRST),
        ([FIRST, LAST], LAST),
        ([FIRST, events.Error("no class")], FIRST),
        ([events.Error("no class")], None),
        ([events.Error("harmless", ErrorInfo("thread_rollback_failed"))], None),
        ([events.Error("harmless", ErrorInfo("active_turn_not_steerable"))], None),
    ],
)
async def test_which_error_ends_a_turn(errors, terminal):
    """EVENT-5, EVENT-6: the turn's last error of a class that affects its status."""

    @tool
    async def complain(context: ToolContext) -> None:
        """Report errors."""
        for msg in errors:
            context.emit(msg)

    model = ScriptedModel([call("complain"), say("Done.")])
    async with open_thread(model=model, tools=[complain]) as thread:
        with thread.events() as stream:
            await thread.start_or_steer("Go")
            ending = await expect(stream)
    assert ending.error == (terminal and TurnError(terminal.message, terminal.codex_error_info))


async def test_a_raw_error_does_not_fail_the_turn():
    """EVENT-5: not even under the turn's id."""

    async def complain(thread, turn_id):
        thread.emit(FIRST, turn_id)

    extensions = [Recorder(on_turn_start=complain)]
    async with open_thread(model=ScriptedModel([say("Hi.")]), extensions=extensions) as thread:
        with thread.events() as stream:
            started = await thread.start_or_steer("Hello")
            seen = await until(stream)
    assert events.Event(started.turn_id, FIRST) in seen
    assert seen[-1].msg.error is None


async def test_the_status_follows_the_events():
    """EVENT-7: and no other event changes it."""
    held = pause()
    async with open_thread(model=ScriptedModel([say("Hi."), held, error()])) as thread:
        await thread.update_settings(personality="terse")
        assert thread.status == AgentStatus("pending_init")
        await thread.run("Hello")
        assert thread.status == AgentStatus("completed", "Hi.")
        await thread.start_or_steer("Again")
        await held.reached.wait()
        assert thread.status == AgentStatus("running")
        await thread.interrupt()
        assert thread.status == AgentStatus("interrupted")
        with thread.events() as stream:
            await thread.submit(ops.ThreadSettings(ThreadSettingsOverrides(model=" ")))
            refusal = await expect(stream, events.Error)
            assert thread.status == AgentStatus("errored", refusal.message)
            await thread.start_or_steer("Fail")
            assert (await expect(stream)).error
        assert thread.status == AgentStatus("completed")


async def test_the_events_of_a_plain_turn():
    """EVENT-8, EVENT-9, EVENT-11: each reader gets them all, in the order of emission."""
    log = Trace()
    async with open_thread(model=ScriptedModel([say("H", "i.")]), trace=log) as thread:
        with thread.events() as one, thread.events() as other:
            result = await thread.run("Hello")
            seen = await until(one)
            assert await until(other) == seen == [entry.event for entry in log.of(trace.Emitted)]
    assert [event.id for event in seen] == ["", *[result.turn_id] * (len(seen) - 1)]
    assert [name for name in names(seen) if name != "RawResponseItem"] == [
        *("SessionConfigured", "TurnStarted"),
        *("ItemStarted", "ItemCompleted", "UserMessage"),
        *("ItemStarted", "AgentMessageContentDelta", "AgentMessageContentDelta"),
        *("ItemCompleted", "AgentMessage", "TokenCount", "TurnComplete"),
    ]


async def test_deltas_are_not_stored():
    """EVENT-10: the rollout is no longer for a message that came in pieces."""
    store, lengths = MemoryStore(), []
    for reply in (say("Hello."), say(*"Hello.")):
        async with open_thread(model=ScriptedModel([reply]), store=store) as thread:
            await thread.run("Hi")
        lengths.append(len(await store.read(thread.id)))
    assert lengths[0] == lengths[1]
