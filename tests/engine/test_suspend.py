"""SUSPEND: handing a turn over, and what is left when that fails."""

from contextlib import asynccontextmanager

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Fatal,
    HandingOver,
    InternalAgentDied,
    NotActive,
    Stage,
    Suspended,
    ThreadEnd,
    ThreadLocked,
    TurnSuspended,
    UnsupportedTask,
    events,
    open_thread,
    ops,
    tool,
)
from codex_trio.protocol import records, trace
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import FaultyStore, Recorder, Trace, begin, mail, names, only, texts, user
from .test_services import REFRESH, FakeService

SUSPEND = ops.SuspendTurnAndShutdown()


@pytest.fixture
def store():
    return FaultyStore()


@asynccontextmanager
async def in_mid_sentence(store, **options):
    """All is saved but the half-said text, which only the second flush can store."""
    hold = pause()
    model = ScriptedModel([[say("Hal", finished=False), hold]])
    async with open_thread(model=model, store=store, **options) as thread:
        yield thread, await begin(thread, hold)


def next_worker(store, thread, *script):
    return open_thread(model=ScriptedModel(script), store=store, resume=thread.id)


async def assert_still_owned(store, thread):
    with pytest.raises(ThreadLocked):
        await store.claim(thread.id)


# Refusals


async def test_an_idle_thread_is_not_suspended(store):
    """SUSPEND-2, QUEUE-9: `NotActive`; the loop goes on, and this worker keeps the thread."""
    async with open_thread(model=ScriptedModel([say("One."), say("Two.")]), store=store) as thread:
        await thread.run("First")
        assert await thread.suspend() == NotActive()
        await assert_still_owned(store, thread)
        assert (await thread.run("Second")).text == "Two."


async def test_a_compaction_is_not_suspended(store, autojump_clock):
    """SUSPEND-2, SUSPEND-8: `UnsupportedTask`, which is decided before any flush."""
    hold = pause()
    model = ScriptedModel([say("One."), [hold, say("Summary.")]])
    async with open_thread(model=model, store=store) as thread:
        await thread.run("First")
        store.appends.fail()
        started = await thread.compact()
        assert await thread.suspend() == UnsupportedTask()
        store.appends.open()
        await assert_still_owned(store, thread)
        hold.release()
        assert (await thread.wait(started.turn_id)).saved


@pytest.mark.parametrize("has_successor", [False, True])
async def test_a_turn_can_end_during_the_first_flush(store, has_successor, mock_clock):
    """SUSPEND-9: that gives `NotActive`, or suspends the turn that came next."""
    hold, outcomes = pause(), []

    async def suspend():
        outcomes.append(await thread.suspend())

    model = ScriptedModel([[say("Done."), hold], pause()])
    async with open_thread(model=model, store=store) as thread:
        await begin(thread, hold)
        store.appends.hold()
        await thread.perform(mail("Wake up", trigger=has_successor))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(suspend)
            await wait_all_tasks_blocked()
            hold.release()
            await wait_all_tasks_blocked()
            store.appends.open()
        assert thread.turns[0].status == "completed"
        assert outcomes == [Suspended(thread.turns[1].id) if has_successor else NotActive()]


# Success


async def test_the_order_of_a_suspension(store):
    """SUSPEND-4, SUSPEND-10, HOOK-3: the turn stops before any service, and gets no hook."""
    log, hold = Trace(), pause()

    async def on_stop(service):
        log.append(service.stage.name)

    async def on_thread_stop(_):
        rollout, _ = await store.claim(thread.id)
        await rollout.release()
        log.append("the thread was free")

    def describe(entry):
        match entry:
            case trace.HookCalled(hook=hook):
                return hook
            case trace.Emitted(event=events.Event(msg=events.ShutdownComplete())):
                return "ShutdownComplete"
            case trace.FlushEnded() | trace.ModelEnded() | trace.Replied() | trace.Closed():
                return type(entry).__name__
        return entry if isinstance(entry, str) else None

    services = [
        FakeService(ops.RefreshMcpServers, stage=Stage.MCP, on_stop=on_stop),
        FakeService(ops.RealtimeConversationClose, stage=Stage.REALTIME, on_stop=on_stop),
    ]
    go = pause()
    async with open_thread(
        model=ScriptedModel([[go, say("Hm.", phase="commentary"), say("A", finished=False), hold]]),
        store=store,
        services=services,
        extensions=[Recorder(on_thread_stop=on_thread_stop)],
        trace=log,
    ) as thread:
        await thread.perform(REFRESH)
        await thread.perform(ops.RealtimeConversationClose())
        await begin(thread, go)
        go.release()
        await hold.reached.wait()
        log.clear()
        await thread.suspend()
        assert [step for step in map(describe, log) if step] == [
            "FlushEnded",
            "ModelEnded",
            "REALTIME",
            "MCP",
            "FlushEnded",
            "on_thread_stop",
            "the thread was free",
            "ShutdownComplete",
            "Replied",
            "Closed",
        ]


async def test_the_last_event_is_under_the_submissions_id(store):
    """SUSPEND-4, EVENT-7: and then the loop exits."""
    async with in_mid_sentence(store) as (thread, _):
        with thread.events() as stream:
            submission_id = await thread.submit(SUSPEND)
            *_, last = [event async for event in stream]
        assert last == events.Event(submission_id, events.ShutdownComplete())
        assert await thread.wait_closed() == ThreadEnd("suspended")
        assert thread.status.state == "shutdown"


async def test_a_suspended_turn_has_no_ending(store):
    """SUSPEND-5, SUSPEND-10, G1: none is emitted or stored, and there is no marker."""
    async with in_mid_sentence(store) as (thread, turn_id):
        with thread.events() as stream:
            assert await thread.suspend() == Suspended(turn_id)
            assert only([event async for event in stream], events.TerminalEvent) == []
    assert not any(isinstance(record, records.TurnEnded) for record in await store.read(thread.id))
    async with next_worker(store, thread) as resumed:
        assert (resumed.unfinished_turn.id, texts(resumed.history)) == (turn_id, ["First"])
        kept = resumed.unfinished_turn.items[-1]
        assert (kept.text, kept.partial) == ("Hal", True)


async def test_run_says_that_its_turn_was_suspended():
    @tool
    async def work() -> None:
        nursery.start_soon(thread.suspend)
        await trio.sleep_forever()

    model = ScriptedModel([call("work")])
    async with open_thread(model=model, tools=[work]) as thread, trio.open_nursery() as nursery:
        with pytest.raises(TurnSuspended) as caught:
            await thread.run("Work")
    assert caught.value.turn.status == "in_progress"


async def test_unseen_input_is_handed_over(store):
    """SUSPEND-4, G3: steers and mail become the unfinished turn's pending input."""
    letter = mail("Psst", trigger=True)
    async with in_mid_sentence(store) as (thread, turn_id):
        await thread.steer("Second", turn_id)
        await thread.submit(letter)
        await thread.suspend()
    async with next_worker(store, thread) as resumed:
        assert resumed.unfinished_turn.pending == (user("Second"), letter.communication)


async def test_a_tool_has_stopped_before_the_turn_is_handed_over(autojump_clock):
    """SUSPEND-10, G2: its clean-up is awaited."""
    began, cleaned_up = trio.Event(), []

    @tool
    async def work() -> None:
        try:
            began.set()
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(1)
            cleaned_up.append(True)

    async with open_thread(model=ScriptedModel([call("work")]), tools=[work]) as thread:
        await thread.start_or_steer("Work")
        await began.wait()
        assert isinstance(await thread.suspend(), Suspended)
        assert cleaned_up == [True]


async def test_cancelling_the_caller_does_not_stop_a_suspension(store, mock_clock):
    """SUSPEND-12, QUEUE-7: once it is enqueued."""
    async with in_mid_sentence(store) as (thread, _):
        store.appends.hold()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(thread.suspend)
            await store.appends.reached.wait()
            nursery.cancel_scope.cancel()
        store.appends.open()
        assert await thread.wait_closed() == ThreadEnd("suspended")


async def test_nothing_behind_a_suspension_is_dispatched(store, mock_clock):
    """QUEUE-8, CLOSE-10: each caller gets `InternalAgentDied`, as do later ones."""
    log = Trace()

    async def dies(method, *arguments):
        with pytest.raises(InternalAgentDied):
            await method(*arguments)

    async with in_mid_sentence(store, trace=log) as (thread, turn_id):
        store.appends.hold()
        await thread.submit(SUSPEND)
        await thread.submit(ops.Interrupt())
        async with trio.open_nursery() as nursery:
            nursery.start_soon(dies, thread.start_or_steer, "Late")
            nursery.start_soon(dies, thread.recover, turn_id)
            nursery.start_soon(dies, thread.suspend)
            await wait_all_tasks_blocked()
            assert thread.statistics().queued_ops == 4
            store.appends.open()
        await dies(thread.suspend)
    assert log.of(trace.Dispatched)[-1].submission.op == SUSPEND
    assert "Late" not in repr(await store.read(thread.id))


# Failures


@pytest.mark.parametrize("fault", ["fail", "hold"])
async def test_if_the_first_flush_fails_the_turn_goes_on(store, fault, autojump_clock):
    """SUSPEND-3, QUEUE-9: the reply is `Fatal`, and nothing was cancelled."""
    hold = pause()
    model = ScriptedModel([[hold, say("One.")], say("Two.")])
    async with open_thread(model=model, store=store) as thread:
        turn_id = await begin(thread, hold)
        getattr(store.appends, fault)()
        await thread.steer("Second", turn_id)
        with pytest.raises(Fatal):
            await thread.suspend()
        store.appends.open()
        hold.release()
        await thread.wait(turn_id)
        assert texts(thread.history) == ["First", "One.", "Second", "Two."]


@pytest.fixture(params=["appends fail", "appends hold", "releases fail", "releases hold"])
def failing_hand_over(request, store):
    """Makes the second flush or the release fail, and returns the valve that does so."""

    async def fail(thread):
        name, fault = request.param.split()
        getattr(valve := getattr(store, name), fault)()
        with pytest.raises(Fatal, match=r"disk is full|no answer"):
            await thread.suspend()
        return valve

    return fail


async def test_a_failed_hand_over_can_be_retried(store, failing_hand_over, autojump_clock):
    """SUSPEND-6, QUEUE-9: until then the thread stays here; no teardown step runs twice."""
    hooks, log, service = Recorder(), Trace(), FakeService(ops.RefreshMcpServers)
    options = {"extensions": [hooks], "services": [service], "trace": log}
    async with in_mid_sentence(store, **options) as (thread, turn_id):
        await thread.perform(REFRESH)
        valve = await failing_hand_over(thread)
        await assert_still_owned(store, thread)
        assert "on_thread_stop" not in hooks.names
        assert "ShutdownComplete" not in names(log.events)

        valve.open()
        assert await thread.suspend() == Suspended(turn_id)
    assert (hooks.names.count("on_thread_stop"), service.life) == (1, ["start", "stop"])
    assert only(log.events, events.TerminalEvent) == []
    async with next_worker(store, thread, say("Done.")) as resumed:
        await resumed.recover()
        assert (await resumed.wait(turn_id)).text == "Done."


async def test_a_failed_hand_over_takes_no_new_work(store, failing_hand_over, autojump_clock):
    """SUSPEND-6: every other Op gets `HandingOver`, and shutdown leaves the turn recoverable."""
    async with in_mid_sentence(store) as (thread, turn_id):
        await thread.steer("Second", turn_id)
        valve = await failing_hand_over(thread)
        valve.open()
        for attempt in (
            lambda: thread.run("More"),
            lambda: thread.perform(mail("Wake up", trigger=True)),
            lambda: thread.update_settings(personality="terse"),
            thread.interrupt,
            thread.recover,
            thread.compact,
            thread.rollback,
        ):
            with pytest.raises(HandingOver):
                await attempt()
        assert await thread.shutdown() == ThreadEnd("shutdown")
    assert await store.orphans() == [thread.id]
    async with next_worker(store, thread) as resumed:
        assert resumed.unfinished_turn.pending == (user("Second"),)


async def test_a_failed_hand_over_leaves_nobody_waiting(store, failing_hand_over, autojump_clock):
    """G4: the turn will not end here."""
    async with in_mid_sentence(store) as (thread, turn_id), trio.open_nursery() as nursery:
        nursery.start_soon(failing_hand_over, thread)
        with pytest.raises(TurnSuspended), trio.fail_after(3600):
            await thread.wait(turn_id)


async def test_a_tool_that_ignores_cancellation_fails_the_suspension(autojump_clock):
    """G2, G7: the thread stays here until the tool ends, and its late output is dropped."""
    store, hold = MemoryStore(), pause()

    @tool
    async def stubborn() -> str:
        with trio.CancelScope(shield=True):
            await hold.hold()
        return "Paid."

    model = ScriptedModel([call("stubborn")])
    async with open_thread(model=model, tools=[stubborn], store=store) as thread:
        turn_id = await begin(thread, hold)
        try:
            with pytest.raises(Fatal, match="stubborn"):
                await thread.suspend()
            await assert_still_owned(store, thread)
        finally:
            hold.release()
        assert await thread.suspend() == Suspended(turn_id)
    async with next_worker(store, thread) as resumed:
        assert texts(resumed.history) == ["First"]
        assert resumed.unfinished_turn.items[-1].output is None
