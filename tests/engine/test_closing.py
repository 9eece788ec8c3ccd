"""Each way in which a thread ends, and the order of its teardown."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    HandleClosed,
    InternalAgentDied,
    Limits,
    Mail,
    Stage,
    ThreadEnd,
    ThreadSettingsOverrides,
    ToolContext,
    TurnInterrupted,
    events,
    open_thread,
    ops,
    tool,
)
from codex_trio.protocol import records, trace
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import FaultyStore, Recorder, Trace, expect, names, only
from .test_services import FakeService, fail

REFRESH = ops.RefreshMcpServers()
TERSE = ops.ThreadSettings(ThreadSettingsOverrides(personality="terse"))


async def shut_down(thread):
    return await thread.shutdown()


async def close_last_handle(thread):
    await thread.aclose()
    return await thread.wait_closed()


each_ending = pytest.mark.parametrize("end", [shut_down, close_last_handle])


@each_ending
async def test_the_order_of_teardown(end):
    """CLOSE-1, CLOSE-2, CLOSE-5, CLOSE-6: each step runs once, and ends before the next."""
    steps, store = [], FaultyStore()

    def step(name):
        async def take(*_):
            for _ in range(20 - len(steps)):  # If steps overlapped, later ones would overtake.
                await trio.lowlevel.checkpoint()
            steps.append(name)

        return take

    stages = ["MCP", "SESSION_END", "PREWARM", "GUARDIAN", "TERMINALS", "REALTIME", "MCP_PREWARM"]
    services = [FakeService(stage=Stage[name], on_stop=step(name)) for name in stages]

    @tool
    async def work(context: ToolContext) -> None:
        """Use every service, and go on working."""
        for service in services:
            await context.service(service)
        try:
            await trio.sleep_forever()
        finally:
            steps.append("the turn")

    store.releases.pass_through = step("the writer")
    hooks = Recorder(on_turn_abort=step("on_turn_abort"), on_thread_stop=step("on_thread_stop"))
    model = ScriptedModel([call("work")])
    async with open_thread(
        model=model, tools=[work], services=services, extensions=[hooks], store=store
    ) as thread:
        await thread.start_or_steer("Work")
        await wait_all_tasks_blocked()
        await end(thread)
    assert steps == [
        *("PREWARM", "REALTIME", "the turn", "on_turn_abort", "TERMINALS", "MCP_PREWARM", "MCP"),
        *("GUARDIAN", "SESSION_END", "on_thread_stop", "the writer"),
    ]


async def test_shutdown_complete_comes_last():
    """CLOSE-2, CLOSE-3: after the writer has closed; it is traced, but never stored."""
    log, store = Trace(), FaultyStore()
    async with open_thread(model=ScriptedModel([say("Hi.")]), store=store, trace=log) as thread:
        await thread.run("Hello")
        store.releases.hold()
        with thread.events() as stream:
            submission_id = await thread.submit(ops.Shutdown())
            await store.releases.reached.wait()
            assert thread.status.state == "completed"
            store.releases.open()
            *_, last = [event async for event in stream]
    assert last == events.Event(submission_id, events.ShutdownComplete())
    assert log[-2:] == [
        trace.Emitted(thread.id, last),
        trace.Closed(thread.id, ThreadEnd("shutdown")),
    ]
    assert isinstance((await store.read(thread.id))[-1], records.TurnEnded)


@pytest.mark.parametrize("valve", ["appends", "releases"])
@pytest.mark.parametrize("fault", ["fail", "hold"])
@pytest.mark.parametrize(
    ("end", "reported"), [(shut_down, ["Error", "ShutdownComplete"]), (close_last_handle, [])]
)
async def test_a_writer_that_cannot_close(valve, fault, end, reported, caplog, autojump_clock):
    """CLOSE-4, CLOSE-5, G4: `Shutdown` reports it and completes; otherwise it is only logged."""
    store = FaultyStore()
    getattr(getattr(store, valve), fault)()
    async with open_thread(model=ScriptedModel([say("Hi.")]), store=store) as thread:
        await thread.run("Hello")
        caplog.clear()
        with thread.events() as stream:
            await end(thread)
            seen = names([event async for event in stream])
    assert [name for name in seen[1:] if name != "Warning"] == reported
    assert reported or caplog.records


@pytest.mark.parametrize(
    ("end", "reason", "last"),
    [
        (shut_down, "shutdown", ["TurnAborted", "ShutdownComplete"]),
        (close_last_handle, "closed", ["TurnAborted"]),
    ],
)
async def test_ending_interrupts_the_turn_and_starts_no_other(end, reason, last):
    """CLOSE-5, CLOSE-8: waiting trigger mail does not outlive the writer."""
    held = pause()
    async with open_thread(model=ScriptedModel([held])) as thread:
        await thread.start_or_steer("Hello")
        await held.reached.wait()
        await thread.perform(ops.InterAgentCommunication(Mail("a", "b", "Wake up", True)))
        with thread.events() as stream:
            assert await end(thread) == ThreadEnd(reason)
            seen = [event async for event in stream]
    assert names(seen)[-len(last) :] == last
    assert [turn.status for turn in thread.turns] == ["interrupted"]
    assert "interrupted" in thread.history[-1].text


@each_ending
async def test_every_waiter_is_woken_only_after_teardown(end):
    """CLOSE-7, CLOSE-11: the termination signal is shared, and comes last."""
    store, ends = FaultyStore(), []

    async def wait(how):
        ends.append(await how(thread))

    store.releases.hold()
    async with open_thread(model=ScriptedModel([]), store=store) as thread:
        async with trio.open_nursery() as nursery:
            for how in (end, end, type(thread).wait_closed):
                nursery.start_soon(wait, how)
            await wait_all_tasks_blocked()
            assert ends == []
            store.releases.open()
        assert ends == [await thread.shutdown()] * 3


async def test_what_is_queued_when_the_last_handle_closes_is_handled():
    """CLOSE-9: ahead of teardown."""
    busy = trio.Event()
    service = FakeService(type(REFRESH), on_op=lambda _: busy.wait())
    async with open_thread(model=ScriptedModel([]), services=[service]) as thread:
        await thread.submit(REFRESH)
        await thread.submit(TERSE)
        await thread.aclose()
        busy.set()
    assert thread.settings.personality == "terse"


async def test_what_is_behind_shutdown_is_never_handled():
    """CLOSE-10, G4: queued callers and blocked senders get `InternalAgentDied`."""
    busy, log = trio.Event(), Trace()
    service = FakeService(type(REFRESH), on_op=lambda _: busy.wait())

    async def refused(method, argument):
        with pytest.raises(InternalAgentDied):
            await method(argument)

    async with (
        open_thread(
            model=ScriptedModel([]), services=[service], limits=Limits(queued_ops=4), trace=log
        ) as thread,
        trio.open_nursery() as nursery,
    ):
        stream = thread.events()
        for op in (REFRESH, ops.Shutdown(), ops.Shutdown(), TERSE):
            await thread.submit(op)
        for _ in range(3):
            nursery.start_soon(refused, thread.start_or_steer, "Hello")
        await wait_all_tasks_blocked()
        assert thread.statistics().queued_ops == 4
        nursery.start_soon(refused, thread.submit, TERSE)
        await wait_all_tasks_blocked()
        busy.set()
    assert names([event async for event in stream]) == ["SessionConfigured", "ShutdownComplete"]
    assert [entry.submission.op for entry in log.of(trace.Dispatched)] == [REFRESH, ops.Shutdown()]


@each_ending
async def test_a_caller_of_run_is_told_when_the_thread_ends(end):
    """G4: its turn was interrupted."""
    held = pause()

    async def run():
        with pytest.raises(TurnInterrupted):
            await thread.run("Hello")

    async with open_thread(model=ScriptedModel([held])) as thread, trio.open_nursery() as nursery:
        nursery.start_soon(run)
        await held.reached.wait()
        await end(thread)


async def test_session_end_services_stop_after_a_flush(autojump_clock):
    """CLOSE-13: they can read the whole thread from the store."""
    store, unsaved = FaultyStore(), []

    async def count(_):
        unsaved.append(thread.statistics().unsaved_records)

    async def dawdle():
        await trio.sleep(1)

    service = FakeService(type(REFRESH), stage=Stage.SESSION_END, on_stop=count)
    model = ScriptedModel([say("Hi.")])
    async with open_thread(model=model, services=[service], store=store) as thread:
        await thread.run("Hello")
        store.appends.pass_through = dawdle
        await thread.submit(REFRESH)
        await thread.submit(TERSE)
    assert unsaved == [0]


async def test_a_thread_lives_until_its_last_clone_closes_in_any_task():
    async with open_thread(model=ScriptedModel([say("Hi.")])) as thread:
        clones = [thread.clone() for _ in range(3)]
        await thread.aclose()
        await thread.aclose()
        with pytest.raises(HandleClosed):
            await thread.submit(TERSE)
        with pytest.raises(trio.ClosedResourceError):
            thread.clone()
        assert (await clones[0].run("Hello")).text == "Hi."

        async with trio.open_nursery() as nursery:
            for clone in clones:
                nursery.start_soon(clone.aclose)
        assert await thread.wait_closed() == ThreadEnd("closed")


async def test_closing_a_handle_wakes_only_its_own_blocked_senders():
    """G4: as on a Trio channel."""
    busy = trio.Event()
    service = FakeService(type(REFRESH), on_op=lambda _: busy.wait())

    async def refused(clone):
        with pytest.raises(HandleClosed):
            await clone.submit(ops.Shutdown())

    async with open_thread(
        model=ScriptedModel([]), services=[service], limits=Limits(queued_ops=1)
    ) as thread:
        await thread.submit(REFRESH)
        await thread.submit(REFRESH)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(refused, clone := thread.clone())
            nursery.start_soon(thread.perform, TERSE)
            await wait_all_tasks_blocked()
            await clone.aclose()
            busy.set()
    assert thread.settings.personality == "terse"
    assert await thread.wait_closed() == ThreadEnd("closed")


async def linger(*_):
    with trio.CancelScope(shield=True):
        await trio.sleep(3600)


@pytest.mark.parametrize("fault", [fail, linger])
async def test_a_service_that_stops_badly_does_not_hold_up_teardown(fault, autojump_clock):
    """G4, G10: later stages go on, and leaving the block waits for it."""
    first = FakeService(type(REFRESH), stage=Stage.REALTIME, on_stop=fault)
    later = FakeService(ops.ReloadUserConfig)
    async with open_thread(model=ScriptedModel([]), services=[first, later]) as thread:
        await thread.perform(REFRESH)
        await thread.perform(ops.ReloadUserConfig())
        with thread.events() as stream:
            await thread.submit(ops.Shutdown())
            await expect(stream, events.ShutdownComplete)
        assert (first.life, later.life) == (["start"], ["start", "stop"])
    assert ("stop" in first.life) == (fault is linger)


async def test_a_turn_is_stopped_before_it_is_reported_as_aborted(autojump_clock):
    """G2: clean-up that fits in the grace period is waited for."""
    cleaned = []

    @tool
    async def work() -> None:
        """Work until cancelled."""
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(1)
            cleaned.append(True)

    async with open_thread(model=ScriptedModel([call("work")]), tools=[work]) as thread:
        await thread.start_or_steer("Work")
        await wait_all_tasks_blocked()
        with thread.events() as stream:
            await thread.submit(ops.Interrupt())
            assert ((await expect(stream)).stragglers, cleaned) == ((), [True])


async def test_a_straggler_is_named_silenced_and_waited_for(autojump_clock):
    """G2: the thread goes on without it, but the block is not left before it ends."""
    finished = []

    @tool
    async def stubborn(context: ToolContext) -> str:
        """Ignore cancellation."""
        for _ in range(2):
            await linger()
            context.progress("late")
        finished.append(True)
        return "late"

    model = ScriptedModel([call("stubborn"), say("Hi.")])
    async with open_thread(model=model, tools=[stubborn]) as thread:
        stream = thread.events()
        await thread.start_or_steer("Work")
        await wait_all_tasks_blocked()
        await thread.interrupt()
        await thread.run("Hello")
        await trio.sleep(3600)
        assert finished == []
    assert finished == [True]
    seen = [event async for event in stream]
    [[straggler]] = [msg.stragglers for msg in only(seen, events.TurnAborted)]
    assert "stubborn" in straggler
    assert "'late'" not in repr((seen, thread.history))
