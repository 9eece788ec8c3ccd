"""Nothing unsaved is called saved."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Limits,
    Started,
    Steered,
    StoreError,
    TurnFailed,
    events,
    open_thread,
    ops,
    tool,
)
from codex_trio.protocol import records
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import FaultyStore, Valve, expect, names, until

each_fault = pytest.mark.parametrize("fault", ["fail", "hold"])


@pytest.fixture
def store():
    return FaultyStore()


async def stored(store, thread, kind):
    return [record for record in await store.read(thread.id) if isinstance(record, kind)]


async def stored_texts(store, thread):
    return [record.input.text for record in await stored(store, thread, records.InputAccepted)]


async def test_saved_input_is_in_the_store(store):
    """G9: a start and a steer are both flushed before they say `saved`."""
    async with open_thread(model=ScriptedModel([pause()]), store=store) as thread:
        started = await thread.start_or_steer("One")
        assert await stored_texts(store, thread) == ["One"]
        steered = await thread.start_or_steer("Two")
        assert await stored_texts(store, thread) == ["One", "Two"]
    assert (started.saved, steered.saved) == (True, True)


@each_fault
async def test_unsaved_input_is_accepted_and_saved_later(store, fault, autojump_clock):
    """G9, G4, EVENT-14: a warning says so, and the writer retries, keeping order."""
    getattr(store.appends, fault)()
    async with open_thread(model=ScriptedModel([pause()]), store=store) as thread:
        with thread.events() as stream:
            started = await thread.start_or_steer("One")
            assert started == Started(started.turn_id, saved=False)
            assert await thread.start_or_steer("Two") == Steered(started.turn_id, saved=False)
            await expect(stream, events.Warning)
        assert thread.statistics().unsaved_records > 0

        store.appends.open()
        await trio.sleep(3600)
        assert await stored_texts(store, thread) == ["One", "Two"]
        assert thread.statistics().unsaved_records == 0


async def test_the_caller_waits_for_the_flush_but_the_loop_does_not(store, mock_clock):
    """G9: the next Op is handled while the first caller's input is on its way."""
    replies = []

    async def start():
        replies.append(await thread.start_or_steer("Hello"))

    store.appends.hold()
    async with (
        open_thread(model=ScriptedModel([pause()]), store=store) as thread,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(start)
        await store.appends.reached.wait()
        await thread.perform(ops.Interrupt("another turn"))
        assert replies == []
        store.appends.open()
    assert replies[0].saved


@pytest.mark.parametrize("ending", ["completed", "interrupted"])
async def test_an_ending_is_stored_before_it_is_announced(store, ending, mock_clock):
    """G9: while the store is slow, the turn has not ended."""
    held = pause()
    async with open_thread(model=ScriptedModel([[held, say("Hi.")]]), store=store) as thread:
        with thread.events() as stream:
            await thread.start_or_steer("Hello")
            await held.reached.wait()
            store.appends.hold()
            if ending == "completed":
                held.release()
            else:
                await thread.submit(ops.Interrupt())
            await wait_all_tasks_blocked()
            status_while_held = thread.turns[0].status
            store.appends.open()
            await until(stream)
        assert len(await stored(store, thread, records.TurnEnded)) == 1
    assert (status_while_held, thread.turns[0].status) == ("in_progress", ending)


@each_fault
async def test_an_ending_that_cannot_be_stored_follows_a_warning(store, fault, autojump_clock):
    """EVENT-10, G9, G4: a broken store does not block delivery."""
    held = pause()
    async with open_thread(model=ScriptedModel([held]), store=store) as thread:
        await thread.start_or_steer("Hello")
        await held.reached.wait()
        await wait_all_tasks_blocked()
        getattr(store.appends, fault)()
        with thread.events() as stream:
            assert await thread.interrupt()
            assert "Warning" in names(await until(stream))
        store.appends.open()


@each_fault
async def test_no_tool_starts_until_its_start_is_stored(store, fault, autojump_clock):
    """G9: the turn fails instead; once the store is back, tools run again."""
    starts_stored = []

    @tool
    async def refund() -> None:
        """Refund an order."""
        starts_stored.append(len(await stored(store, thread, records.CallStarted)))

    getattr(store.appends, fault)()
    model = ScriptedModel([call("refund"), call("refund"), say("Done.")])
    async with open_thread(model=model, tools=[refund], store=store) as thread:
        with pytest.raises(TurnFailed, match="unsaved"):
            await thread.run("Refund")
        assert starts_stored == []
        store.appends.open()
        await thread.run("Try again")
    assert starts_stored == [2]


async def test_input_is_refused_while_too_much_is_unsaved(store, autojump_clock):
    """G9, G11: and it is accepted again once the store has caught up."""
    store.appends.fail()
    model, limits = ScriptedModel(lambda _: say("Hi.")), Limits(unsaved_bytes=10_000)
    async with open_thread(model=model, store=store, limits=limits) as thread:
        await thread.run("x" * 20_000)
        with pytest.raises(StoreError, match="the disk is full"):
            await thread.start_or_steer("Refused")
        store.appends.open()
        await trio.sleep(3600)
        await thread.run("Accepted")
    assert await stored_texts(store, thread) == ["x" * 20_000, "Accepted"]


@each_fault
@pytest.mark.parametrize("recovers", [False, True])
async def test_closing_reports_what_is_unsaved(store, fault, recovers, autojump_clock):
    """G9: closing makes a last attempt, and counts the records that are left."""
    async with open_thread(model=ScriptedModel(lambda _: say("Hi.")), store=store) as thread:
        await thread.run("Saved")
        getattr(store.appends, fault)()
        await thread.run("At risk")
        at_risk = thread.statistics().unsaved_records
        if recovers:
            store.appends.open()
    assert at_risk > 0
    assert (await thread.wait_closed()).unsaved == (0 if recovers else at_risk)
    assert ("At risk" in await stored_texts(store, thread)) == recovers


async def test_an_append_that_never_returns_is_retried(store, autojump_clock):
    """G9: one connection is dead, and a new attempt works."""
    store.appends.hold()
    async with open_thread(model=ScriptedModel([pause()]), store=store) as thread:
        await thread.start_or_steer("Hello")
        store.appends = Valve()
        await trio.sleep(86400)
        assert await stored_texts(store, thread) == ["Hello"]
