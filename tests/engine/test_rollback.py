"""ROLLBACK: taking back the last turns."""

import pytest
import trio
from attrs import evolve
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    InvalidRequest,
    RollbackFailed,
    events,
    items,
    open_thread,
    ops,
    tool,
)
from codex_trio.ports import Completion
from codex_trio.protocol import records, trace
from codex_trio.protocol.usage import Usage
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import FaultyStore, Trace, Valve, begin, mail, names, only, texts, until, user
from .test_services import NOTE, REFRESH, FakeService


class Store(FaultyStore):
    """Also has a valve before its `reads`, and can `edit` what they give."""

    def __init__(self):
        super().__init__()
        self.reads, self.edit = Valve(), lambda stored: stored

    async def read(self, thread_id):
        await self.reads.pass_through()
        return self.edit(await self._store.read(thread_id))


@pytest.fixture
def store():
    return Store()


def obliging():
    return ScriptedModel(lambda _: say("OK."))


async def run_all(thread, *prompts):
    for prompt in prompts:
        await thread.run(prompt)


async def markers(store, thread):
    stored = await store.read(thread.id)
    return [record.num_turns for record in stored if isinstance(record, records.RolledBack)]


async def assert_resumes_the_same(store, thread):
    await thread.shutdown()
    async with open_thread(model=obliging(), store=store, resume=thread.id) as resumed:
        assert (resumed.history, resumed.turns) == (thread.history, thread.turns)


async def assert_refused(thread, num_turns=1):
    """With an `Error` under the submission's id, or an exception; and nothing changes."""
    before = thread.history, thread.turns
    with thread.events() as stream:
        submission_id = await thread.submit(ops.ThreadRollback(num_turns))
        *_, event = await until(stream, events.Error, events.ThreadRolledBack)
    assert (event.id, event.msg.codex_error_info.code) == (submission_id, "thread_rollback_failed")
    with pytest.raises(RollbackFailed):
        await thread.rollback(num_turns)
    assert (thread.history, thread.turns) == before


# Refusals


@pytest.mark.parametrize("num_turns", [0, -1])
async def test_at_least_one_turn_must_go(num_turns):
    """ROLLBACK-1, QUEUE-9, EVENT-7: the loop goes on, though the status shows the error."""
    async with open_thread(model=obliging()) as thread:
        await thread.run("One")
        await assert_refused(thread, num_turns)
        assert thread.status.state == "errored"
        assert (await thread.run("Two")).text == "OK."


async def test_a_running_turn_is_left_alone():
    """ROLLBACK-1, ROLLBACK-8: the number is checked first, and the turn completes."""
    hold = pause()
    async with open_thread(model=ScriptedModel([[hold, say("Done.")]])) as thread:
        turn_id = await begin(thread, hold)
        await assert_refused(thread)
        with pytest.raises(RollbackFailed, match="num_turns"):
            await thread.rollback(0)
        hold.release()
        assert (await thread.wait(turn_id)).text == "Done."


@pytest.mark.parametrize("fault", ["fail", "hold"])
@pytest.mark.parametrize("valve", ["appends", "reads"])
async def test_the_rollout_must_be_flushed_and_loaded(store, valve, fault, autojump_clock):
    """ROLLBACK-2, QUEUE-9: otherwise nothing is replayed, and no marker is left."""
    async with open_thread(model=obliging(), store=store) as thread:
        await thread.run("One")
        getattr(valve := getattr(store, valve), fault)()
        await thread.update_settings(personality="terse")
        await assert_refused(thread)
        valve.open()
        await thread.run("Two")
        assert await markers(store, thread) == []


@pytest.mark.parametrize(
    "edit", [lambda stored: stored[:-1], lambda stored: [stored[0], *stored[:0:-1]]]
)
async def test_a_rollout_that_is_cut_short_or_damaged_is_not_replayed(store, edit):
    """ROLLBACK-2: memory holds the only good copy."""
    async with open_thread(model=obliging(), store=store) as thread:
        await run_all(thread, "One", "Two")
        store.edit = edit
        await assert_refused(thread)


# What goes


async def test_history_is_rebuilt_from_the_store(store):
    """ROLLBACK-3: it is not simply cut."""

    def amended(record):
        if isinstance(record, records.InputAccepted):
            return evolve(record, input=user(f"{record.input.text}, as stored"))
        return record

    async with open_thread(model=obliging(), store=store) as thread:
        await run_all(thread, "One", "Two")
        store.edit = lambda stored: [amended(record) for record in stored]
        await thread.rollback()
        assert texts(thread.history) == ["One, as stored", "OK."]


async def test_a_turn_goes_with_its_steers_calls_and_marker(store):
    """ROLLBACK-3, G6: the next request, the listed history and a fresh resume all agree."""
    first, second = pause(), pause()
    model = ScriptedModel([say("OK."), [first, call("missing")], second, say("OK.")])
    async with open_thread(model=model, store=store) as thread:
        await thread.run("One")
        history, (kept,) = thread.history, thread.turns
        await thread.steer("Steer", await begin(thread, first, "Two"))
        first.release()
        await second.reached.wait()
        await thread.interrupt()
        gone = thread.turns[1]

        assert await thread.rollback() == (gone,)
        assert (thread.history, thread.turns) == (history, (kept,))
        with pytest.raises(InvalidRequest):
            await thread.recover(gone.id)
        await thread.run("Three")
        assert model.requests[-1].input == (*history, items.Message.of("user", "Three"))
        await assert_resumes_the_same(store, thread)


async def test_markers_accumulate(store):
    """ROLLBACK-5, ROLLBACK-13: each is stored once, and nothing is erased."""
    async with open_thread(model=obliging(), store=store) as thread:
        await run_all(thread, "One", "Two", "Three")
        before = await store.read(thread.id)
        await thread.rollback()
        await run_all(thread, "Four", "Five")
        removed = await thread.rollback(3)
        assert [turn.items[0].text for turn in removed] == ["Two", "Four", "Five"]
        assert texts(thread.history) == ["One", "OK."]
        await assert_resumes_the_same(store, thread)
    assert await markers(store, thread) == [1, 3]
    assert (await store.read(thread.id))[: len(before)] == before


@pytest.mark.parametrize("prompts", [(), ("One", "Two")])
@pytest.mark.parametrize("seeded", [(), (items.Message.of("user", "Long ago"),)])
async def test_asking_for_too_many_removes_all_turns(prompts, seeded):
    """ROLLBACK-11, ROLLBACK-12: seeded history stays, and the event echoes the number."""
    async with open_thread(model=obliging(), history=seeded) as thread:
        await run_all(thread, *prompts)
        with thread.events() as stream:
            assert len(await thread.rollback(9)) == len(prompts)
            assert (await until(stream, events.ThreadRolledBack))[-1].msg.num_turns == 9
        assert (thread.history, thread.turns) == (seeded, ())


async def test_rolling_back_a_compaction_restores_what_it_replaced(store):
    """ROLLBACK-14: a compaction counts as a turn, and stays until a rollback reaches it."""
    async with open_thread(model=obliging(), store=store) as thread:
        histories = []
        for prompt in ("One", None, "Two", None, "Three"):
            histories.append(thread.history)
            started = await (thread.start_if_idle(prompt) if prompt else thread.compact())
            await thread.wait(started.turn_id)
        while len(histories) > 1:
            await thread.rollback()
            assert thread.history == histories.pop()
        await assert_resumes_the_same(store, thread)


async def test_rolling_back_a_turn_undoes_its_automatic_compaction():
    """G6: the turns before it survive whole."""
    async with open_thread(model=obliging(), auto_compact_tokens=15) as thread:
        await run_all(thread, "One", "Two")
        assert texts(thread.history)[:2] != ["One", "OK."]
        await thread.rollback()
        assert texts(thread.history) == ["One", "OK."]


async def test_an_unfinished_turn_is_closed_first(store):
    """G1, G3: so it has its ending, and hands back its pending input."""
    hold = pause()
    async with open_thread(model=ScriptedModel([say("OK."), hold]), store=store) as thread:
        await thread.run("One")
        await thread.steer("Unseen", await begin(thread, hold, "Two"))
        await thread.suspend()
    async with open_thread(model=obliging(), store=store, resume=thread.id) as thread:
        with thread.events() as stream:
            [removed] = await thread.rollback()
            [aborted] = only(await until(stream, events.ThreadRolledBack), events.TurnAborted)
        assert (removed.id, removed.status) == (aborted.turn_id, "interrupted")
        assert removed.undelivered == aborted.undelivered == (user("Unseen"),)
        assert (texts(thread.history), thread.unfinished_turn) == (["One", "OK."], None)
    assert await store.orphans() == []


# What stays


async def test_files_are_not_touched(tmp_path):
    """ROLLBACK-7: what a turn did to the workspace stays done."""

    @tool
    def write() -> None:
        (tmp_path / "notes").write_text("new")

    (tmp_path / "notes").write_text("old")
    model = ScriptedModel([call("write"), say("Done.")])
    async with open_thread(model=model, tools=[write], cwd=tmp_path) as thread:
        await thread.run("Write")
        await thread.rollback()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"notes": "new"}


async def test_settings_mail_and_spent_tokens_stay():
    """ROLLBACK-15: only the conversation goes."""
    async with open_thread(model=obliging()) as thread:
        await thread.run("One")
        settings = await thread.update_settings(personality="terse")
        await thread.submit(mail("Psst"))
        await thread.rollback()
        assert (thread.settings, thread.usage.total_tokens) == (settings, 15)
        assert thread.statistics().waiting_mail == 1


# Its order


async def test_the_order_of_a_rollback():
    """ROLLBACK-4, ROLLBACK-15: the context is counted again, and the marker flushed, first."""
    log = Trace()
    model = ScriptedModel([[say("OK."), Completion(Usage(total_tokens=n))] for n in (100, 250)])
    async with open_thread(model=model, trace=log) as thread:
        await run_all(thread, "One", "Two")
        log.clear()
        submission_id = await thread.submit(ops.ThreadRollback(1))
        await wait_all_tasks_blocked()
        count, flush, done = log.of(trace.Emitted | trace.FlushEnded)
    info = count.event.msg.info
    assert (info.last_token_usage.total_tokens, info.total_token_usage.total_tokens) == (100, 350)
    assert flush.ok
    assert done.event == events.Event(submission_id, events.ThreadRolledBack(1))


async def test_the_budget_reminder_is_given_again():
    """ROLLBACK-4: once a rollback has taken it away."""
    model = ScriptedModel(lambda _: say("OK."))
    async with open_thread(model=model, token_budget=300) as thread:
        await run_all(thread, *["Go"] * 17)
        assert "budget" in texts(model.requests[-1].input)[-1]
        await thread.rollback()
        await thread.run("Go")
    assert sum("budget" in text for text in texts(model.requests[-1].input)) == 1


@pytest.mark.parametrize("fault", ["fail", "hold"])
async def test_a_rollback_stands_though_its_marker_is_unsaved(store, fault, autojump_clock):
    """ROLLBACK-5, ROLLBACK-6: a `Warning` comes first, and the writer stores it later, once."""
    async with open_thread(model=obliging(), store=store) as thread:
        await run_all(thread, "One", "Two")
        getattr(store.appends, fault)()
        with thread.events() as stream:
            submission_id = await thread.submit(ops.ThreadRollback(1))
            *_, warning, _ = await until(stream, events.ThreadRolledBack)
        assert (warning.id, names([warning])) == (submission_id, ["Warning"])
        assert (texts(thread.history), await markers(store, thread)) == (["One", "OK."], [])
        store.appends.open()
        await trio.sleep(3600)
        assert await markers(store, thread) == [1]


async def test_a_rollback_delays_later_ops(store, mock_clock):
    """QUEUE-3: its I/O is inline, so input behind it sees the shorter history."""
    model = obliging()
    async with open_thread(model=model, store=store) as thread:
        await thread.run("One")
        store.reads.hold()
        await thread.submit(ops.ThreadRollback(1))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(thread.run, "Two")
            await wait_all_tasks_blocked()
            assert (thread.statistics().queued_ops, len(model.requests)) == (1, 1)
            store.reads.open()
    assert texts(model.requests[1].input) == ["Two"]


async def test_what_is_recorded_during_the_load_is_not_lost(store, mock_clock):
    """G6: memory and the store still agree."""
    service = FakeService(ops.RefreshMcpServers)
    async with open_thread(model=obliging(), store=store, services=[service]) as thread:
        await thread.perform(REFRESH)
        store.reads.hold()
        await thread.submit(ops.ThreadRollback(1))
        await store.reads.reached.wait()
        service.thread.inject(NOTE)
        await wait_all_tasks_blocked()
        store.reads.open()
        await assert_resumes_the_same(store, thread)
    assert thread.history == (NOTE,)


async def test_the_event_is_only_delivered():
    """EVENT-3: no observer sees `ThreadRolledBack`, and it leaves the status alone."""
    observed, service = [], FakeService(ops.RefreshMcpServers)
    async with open_thread(model=obliging(), services=[service]) as thread:
        await thread.perform(REFRESH)
        await thread.run("One")
        service.thread.watch(observed.append)
        await thread.rollback()
        assert (names(observed), thread.status.state) == (["TokenCount"], "completed")
