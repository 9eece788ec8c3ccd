"""An engine of many threads: forking, reading, listing and configuring them."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    InternalAgentDied,
    InvalidRequest,
    ReentrantCall,
    RollbackFailed,
    StoreError,
    ThreadExists,
    ThreadLocked,
    ThreadNotFound,
    ToolContext,
    TurnSuspended,
    events,
    items,
    open_engine,
    open_thread,
    ops,
    tool,
)
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import FaultyStore, Recorder, begin, mail, names, only, texts, until
from .test_recover import TOOLS, Effects

FORGET = ops.SetThreadMemoryMode("disabled")


def obliging():
    return ScriptedModel(lambda _: say("OK."))


async def start_turn(engine, id, *script, **options):
    """A new thread, once its first turn can get no further."""
    thread = await engine.start_thread(id=id, model=ScriptedModel(script), **options)
    await thread.start_or_steer("First")
    await wait_all_tasks_blocked()
    return thread


async def loaded(engine):
    return sorted(info.id for info in (await engine.list_threads()).threads if info.owner)


# Memory mode


async def test_the_memory_mode_changes_silently_and_changes_nothing_else():
    """MISC-4, MISC-5: even in mid-turn, and it is stored once the Op is handled."""
    store = MemoryStore()
    async with open_engine(store=store) as engine, open_engine(store=store) as reader:
        thread = await start_turn(engine, "t", pause())
        before = thread.history, thread.turns, thread.settings
        assert thread.memory_mode == "enabled"
        with thread.events() as stream:
            await thread.perform(FORGET)
            assert (await reader.read_thread("t")).memory_mode == thread.memory_mode == "disabled"
            assert (thread.history, thread.turns, thread.settings) == before
            await thread.update_settings()
            assert len(await until(stream, events.ThreadSettingsApplied)) == 2


async def test_setting_the_memory_mode_stores_an_unused_thread():
    """MISC-5: it creates the rollout."""
    store = MemoryStore()
    async with open_thread(model=obliging(), store=store) as thread:
        await thread.perform(FORGET)
    async with open_thread(model=obliging(), store=store, resume=thread.id) as resumed:
        assert resumed.memory_mode == "disabled"


@pytest.mark.parametrize("id", [None, "stored"], ids=["first flush", "second flush"])
async def test_a_memory_mode_that_is_not_saved_is_an_error(id):
    """MISC-5, QUEUE-9: `Error(other)`, and the loop goes on."""
    store = FaultyStore()
    async with open_thread(model=obliging(), store=store, id=id) as thread:
        store.appends.fail()
        with thread.events() as stream:
            submission_id = await thread.submit(FORGET)
            *_, event = await until(stream, events.Error)
        assert (event.id, event.msg.codex_error_info.code) == (submission_id, "other")
        store.appends.open()
        assert (await thread.run("Hello")).saved


# A lost claim


class Leases(MemoryStore):
    """Can take a new thread away from its owner, who is not told."""

    async def create(self, thread_id):
        self._rollout = await super().create(thread_id)
        return self._rollout

    async def expire(self):
        await self._rollout.release(adoptable=True)


@pytest.mark.parametrize("move", [say("Stale."), call("pay", who="ann")], ids=["ends", "calls"])
async def test_an_owner_that_lost_its_claim_can_do_nothing_more(move):
    """G8: it writes nothing, starts no tool and announces no ending. The new owner does."""
    store, hold, effects = Leases(), pause(), Effects()
    options = {"store": store, "tools": TOOLS, "context": effects}
    async with open_thread(model=ScriptedModel([[hold, move]]), **options) as old:
        turn_id = await begin(old, hold)
        await store.expire()
        async with open_thread(model=obliging(), resume=old.id, **options) as new:
            stored = await store.read(old.id)
            with old.events() as stream:
                hold.release()
                with pytest.raises(TurnSuspended):
                    await old.wait(turn_id)
                seen = [event async for event in stream]
            assert (await old.wait_closed()).reason == "claim_lost"
            assert (only(seen, events.TerminalEvent), "Warning" in names(seen)) == ([], True)
            assert (await store.read(old.id), effects) == (stored, [])
            with pytest.raises(InternalAgentDied):
                await old.start_or_steer("More")

            await new.recover()
            assert (await new.wait(turn_id)).saved
            assert texts(new.history) == ["First", "OK."]


async def test_input_for_a_lost_thread_is_not_called_saved():
    """G8, G9: and the engine can claim the thread afresh."""
    store = Leases()
    async with open_engine(model=obliging(), store=store) as engine:
        thread = await engine.start_thread(id="t")
        await store.expire()
        assert not (await thread.start_or_steer("Lost")).saved
        assert (await thread.wait_closed()).unsaved > 0
        assert (await engine.resume_thread("t")).turns == ()


async def test_a_rollback_that_can_never_be_stored_fails():
    """G8, G9: the next owner still has the turn."""
    store = Leases()
    async with open_thread(model=obliging(), store=store) as thread:
        await thread.run("Secret")
        await store.expire()
        with pytest.raises(RollbackFailed):
            await thread.rollback()


# Forking


async def test_a_fork_goes_its_own_way():
    store = MemoryStore()
    async with open_engine(model=obliging(), store=store) as engine:
        source = await engine.start_thread(metadata={"user": "ann"}, personality="terse")
        await source.run("One")
        await source.wait((await source.compact()).turn_id)
        await source.run("Mistake")
        await source.rollback()
        fork = await engine.fork_thread(source.id)
        for view in ("history", "turns", "settings", "metadata", "usage"):
            assert getattr(fork, view) == getattr(source, view)
        await source.run("Left")
        await fork.rollback()
        await fork.run("Right")
    async with open_engine(store=store) as engine:
        left, right = await engine.read_thread(source.id), await engine.read_thread(fork.id)
    assert (left.history, left.forked_from_id) == (source.history, None)
    assert (texts(right.history), right.forked_from_id) == (["One", "OK.", "Right", "OK."], left.id)


async def test_a_fork_holds_only_ended_turns():
    """G7: it repeats none of its source's work, and the source may be open elsewhere."""
    store = MemoryStore()
    async with open_engine(store=store, tools=TOOLS) as engine:
        source = await start_turn(engine, "t", say("OK."), call("refund", who="ann"))
        await source.perform(mail("Early"))
        await source.start_or_steer("Second")
        await source.perform(mail("Late", trigger=True))
        await wait_all_tasks_blocked()
        async with open_engine(model=obliging(), store=store) as other:
            fork = await other.fork_thread("t", id="f", metadata={"a": 1}, personality="terse")
            assert (texts(fork.history), fork.turns) == (["First", "OK."], source.turns[:1])
            assert (fork.requests, fork.statistics().waiting_mail) == ((), 0)
            assert (fork.id, fork.metadata, fork.settings.personality) == ("f", {"a": 1}, "terse")
        assert len(source.requests) == 1


async def test_a_fork_needs_a_saved_source_and_a_free_id():
    store = FaultyStore()
    async with open_engine(model=obliging(), store=store) as engine:
        source = await engine.start_thread(id="t")
        with pytest.raises(ThreadExists):
            await engine.fork_thread("t", id="t")
        store.appends.fail()
        await source.run("Unsaved")
        with pytest.raises(StoreError, match="the disk is full"):
            await engine.fork_thread("t")
        store.appends.open()
        assert (await engine.fork_thread("t")).history == source.history


async def test_a_fork_keeps_the_memory_mode():
    async with open_engine(model=ScriptedModel([])) as engine:
        source = await engine.start_thread()
        await source.perform(ops.SetThreadMemoryMode("disabled"))
        assert (await engine.fork_thread(source.id)).memory_mode == "disabled"


# Reading, listing and deleting


@pytest.mark.parametrize("method", ["resume", "fork", "read", "delete"])
@pytest.mark.parametrize(("id", "refusal"), [("nobody", ThreadNotFound), ("../t", InvalidRequest)])
async def test_a_bad_id_is_refused(method, id, refusal):
    async with open_engine(model=obliging()) as engine:
        with pytest.raises(refusal):
            await getattr(engine, f"{method}_thread")(id)


async def test_reading_claims_nothing():
    """G8: a thread reads the same here, elsewhere and once it is closed."""
    store = MemoryStore()
    async with open_engine(store=store, tools=TOOLS) as engine, open_engine(store=store) as reader:
        thread = await start_turn(engine, "t", call("refund", who="ann"), metadata={"a": 1})
        await thread.update_settings(personality="terse")
        await wait_all_tasks_blocked()
        found = await reader.read_thread("t")
        for view in ("id", "metadata", "settings", "turns", "history", "requests", "usage"):
            assert getattr(found, view) == getattr(thread, view)
        assert await engine.read_thread("t") == found
        await thread.suspend()
        assert await reader.read_thread("t") == found
        assert await loaded(reader) == []


async def test_an_unfinished_turn_shows_its_mail_whether_or_not_it_is_loaded():
    """G3, G6."""
    async with open_engine(model=ScriptedModel([hold := pause()])) as engine:
        await begin(thread := await engine.start_thread(id="t"), hold)
        await thread.perform(letter := mail("Psst"))
        await thread.suspend()
        unloaded = await engine.read_thread("t")
        assert unloaded.turns[0].pending == (letter.communication,)
        assert unloaded.turns == (await engine.resume_thread("t")).turns


async def test_threads_are_listed_by_metadata_and_in_pages():
    """The most recently written comes first. An unused thread is not there."""
    async with open_engine(model=obliging()) as engine:
        await engine.start_thread()
        for id, user in (("a", "ann"), ("b", "bob"), ("c", "ann"), ("d", "ann")):
            await engine.start_thread(id=id, metadata={"user": user, "id": id})
        await (await engine.resume_thread("a")).run("Hello")
        assert len((await engine.list_threads()).threads) == 4
        first = await engine.list_threads(metadata={"user": "ann"}, limit=2)
        rest = await engine.list_threads(metadata={"user": "ann"}, cursor=first.cursor)
        assert [info.id for info in (*first.threads, *rest.threads)] == ["a", "d", "c"]
        assert (len(first.threads), rest.cursor) == (2, None)


async def test_deleting_ends_a_live_thread_and_frees_its_id():
    async with open_engine(model=obliging()) as engine:
        busy, unused = await start_turn(engine, "t", pause()), await engine.start_thread()
        fork = await engine.fork_thread("t")
        await engine.delete_thread("t")
        await engine.delete_thread(unused.id)
        assert busy.turns[0].status == "interrupted"
        with pytest.raises(InternalAgentDied):
            await busy.run("Hello")
        assert [info.id for info in (await engine.list_threads()).threads] == [fork.id]
        assert (await engine.start_thread(id="t")).turns == ()


async def test_a_thread_that_is_open_elsewhere_is_not_deleted():
    """G8: it can be once it is released."""
    store = MemoryStore()
    async with open_engine(store=store) as engine:
        async with open_thread(model=obliging(), store=store, id="t") as thread:
            with pytest.raises(ThreadLocked):
                await engine.delete_thread("t")
            assert (await thread.run("Hello")).saved
        await engine.delete_thread("t")
        with pytest.raises(ThreadNotFound):
            await engine.read_thread("t")


# configure


async def test_configure_equips_a_thread_each_time_that_it_is_loaded():
    """Arguments beat what it gives, which beats the defaults."""
    asked = []

    @tool
    async def whoami(context: ToolContext) -> str:
        return context.context

    async def configure(info):
        asked.append(info.id)
        model = ScriptedModel([call("whoami"), say("OK.")])
        return {"model": model, "tools": [whoami], "context": info.metadata["user"]}

    async def who(thread):
        async with thread:
            await thread.run("Who?")
        return texts(thread.history)[-2]

    async with open_engine(configure=configure, context="nobody") as engine:
        assert await who(await engine.start_thread(id="t", metadata={"user": "ann"})) == "ann"
        assert await who(await engine.resume_thread("t")) == "ann"
        assert await who(await engine.resume_thread("t", context="root")) == "root"
        assert await who(await engine.fork_thread("t", id="f", metadata={"user": "bob"})) == "bob"
    assert asked == ["t", "t", "t", "f"]


@pytest.mark.parametrize("is_live", [False, True])
async def test_options_may_depend_on_the_stored_thread(is_live):
    async def refuse(stored):
        raise PermissionError

    async def options_for(stored):
        return {"max_steps": stored.settings.max_steps + len(stored.turns)}

    async with open_engine(model=obliging()) as engine:
        first = await engine.start_thread(id="t", max_steps=5)
        await first.run("Hi")
        if not is_live:
            await first.shutdown()
        with pytest.raises(PermissionError):
            await engine.resume_thread("t", options_for=refuse)
        assert first.statistics().open_handles == is_live
        thread = await engine.resume_thread("t", options_for=options_for, effort="low")
        assert (thread.settings.max_steps, thread.settings.effort) == (6, "low")


async def test_callers_that_resume_at_once_share_one_load():
    store, hooks = MemoryStore(), Recorder()
    async with open_thread(model=obliging(), store=store, id="t"):
        pass
    async with (
        open_engine(model=obliging(), store=store, extensions=[hooks]) as engine,
        trio.open_nursery() as nursery,
    ):
        for _ in range(5):
            nursery.start_soon(engine.resume_thread, "t")
    assert hooks.names.count("on_thread_resume") == 1


async def test_a_failing_configure_leaves_no_claim():
    """G10: and its exception leaves as it is."""

    async def configure(info):
        raise PermissionError

    store = MemoryStore()
    async with open_thread(model=obliging(), store=store, id="t"):
        pass
    async with open_engine(store=store, configure=configure) as engine:
        with pytest.raises(PermissionError):
            await engine.resume_thread("t")
        assert await loaded(engine) == []


async def test_configure_cannot_wait_for_its_own_thread():
    async def configure(info):
        await engine.resume_thread(info.id)

    store = MemoryStore()
    async with open_thread(model=ScriptedModel([]), store=store, id="t"):
        pass
    async with open_engine(model=ScriptedModel([]), store=store, configure=configure) as engine:
        with pytest.raises(ReentrantCall):
            await engine.resume_thread("t")


async def test_seeded_history_that_no_store_could_read_back_is_refused():
    history = [items.FunctionCall("c", "look_up", "{}"), items.FunctionCallOutput("c", None)]
    async with open_engine(model=ScriptedModel([])) as engine:
        with pytest.raises(InvalidRequest, match="output"):
            await engine.start_thread(history=history)
