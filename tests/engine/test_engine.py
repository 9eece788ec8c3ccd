"""An engine of many threads: forking, reading, listing, unloading and moving them."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Approve,
    Fatal,
    HandingOver,
    InternalAgentDied,
    InvalidRequest,
    NotActive,
    RollbackFailed,
    Started,
    StoreError,
    Suspended,
    ThreadExists,
    ThreadLocked,
    ThreadNotFound,
    ToolContext,
    TurnSuspended,
    UnsupportedTask,
    events,
    open_engine,
    open_thread,
    ops,
    tool,
)
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import FaultyStore, Recorder, begin, left_by_a_crash, mail, names, only, texts, until
from .test_recover import TOOLS, Effects

FORGET = ops.SetThreadMemoryMode("disabled")


def obliging():
    return ScriptedModel(lambda _: say("OK."))


@tool
async def nap(seconds: float) -> str:
    await trio.sleep(seconds)
    return "Rested."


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


# idle_timeout


async def test_a_thread_is_unloaded_once_it_is_idle_and_has_no_handle(autojump_clock):
    async with open_engine(tools=[nap], idle_timeout=10) as engine:
        held = await start_turn(engine, "held", say("OK."))
        (await start_turn(engine, "idle", say("OK."))).close()
        (await start_turn(engine, "busy", call("nap", seconds=100), say("OK."))).close()
        for seconds, expected in [
            (9, ["busy", "held", "idle"]),
            (2, ["busy", "held"]),
            (98, ["busy", "held"]),
            (2, ["held"]),
        ]:
            await trio.sleep(seconds)
            assert await loaded(engine) == expected
        assert (await engine.read_thread("busy")).turns[0].status == "completed"
        held.close()
        await trio.sleep(9)
        assert await loaded(engine) == ["held"]
        await trio.sleep(2)
        assert await loaded(engine) == []


async def test_a_parked_thread_is_unloaded_with_its_request(autojump_clock):
    """G5, G7: waiting has no deadline, and the answer runs the call once."""
    effects = Effects()
    async with open_engine(tools=TOOLS, context=effects, idle_timeout=10) as engine:
        async with await start_turn(engine, "t", call("refund", who="ann")) as thread:
            [request] = thread.requests
        await trio.sleep(86400)
        assert await loaded(engine) == []
        async with await engine.resume_thread("t", model=obliging()) as thread:
            await thread.answer(request.id, Approve())
        await trio.sleep(86400)
        assert (await engine.read_thread("t")).turns[0].status == "completed"
    assert effects == ["ann"]


async def test_a_request_beside_a_running_call_is_not_unloaded(autojump_clock):
    """G7: that call's outcome would become unknown."""
    options = {"tools": TOOLS, "context": Effects(stuck=lambda _: True)}
    async with open_engine(idle_timeout=10, **options) as engine:
        calls = [call("refund", who="ann"), call("pay", who="bob")]
        (await start_turn(engine, "t", calls)).close()
        await trio.sleep(100)
        assert await loaded(engine) == ["t"]


async def test_an_unsaved_thread_is_not_unloaded(autojump_clock):
    """G9: memory holds its only copy."""
    store = FaultyStore()
    async with open_engine(model=obliging(), store=store, idle_timeout=10) as engine:
        async with await engine.start_thread(id="t") as thread:
            store.appends.fail()
            await thread.run("Hello")
        await trio.sleep(100)
        store.appends.open()
        assert (await thread.wait_closed()).unsaved == 0
        assert texts((await engine.read_thread("t")).history) == ["Hello", "OK."]


async def test_resuming_waits_for_a_thread_that_is_being_unloaded(autojump_clock):
    """G4: it gives a handle that works."""
    store = FaultyStore()
    options = {"model": obliging(), "tools": TOOLS, "context": Effects()}
    async with open_engine(store=store, idle_timeout=10, **options) as engine:
        (await start_turn(engine, "t", call("refund", who="ann"))).close()
        store.releases.hold()
        await store.releases.reached.wait()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(open_later, store.releases)
            thread = await engine.resume_thread("t")
        await thread.answer(*thread.requests, Approve())
    assert thread.requests == ()


async def open_later(valve):
    await trio.sleep(1)
    valve.open()


@pytest.mark.parametrize("seconds", [0, -1, float("nan")])
async def test_idle_timeout_must_be_positive(seconds):
    with pytest.raises(InvalidRequest, match="idle_timeout"):
        async with open_engine(idle_timeout=seconds):
            pass


# suspend_all


async def test_suspend_all_releases_every_thread():
    store = MemoryStore()
    async with open_engine(model=obliging(), store=store, tools=TOOLS) as engine:
        await start_turn(engine, "idle", say("OK."))
        busy = await start_turn(engine, "busy", pause())
        parked = await start_turn(engine, "parked", call("refund", who="ann"))
        await (await start_turn(engine, "compacting", say("OK."), pause())).compact()
        assert await engine.suspend_all() == {
            "idle": NotActive(),
            "busy": Suspended(busy.turns[0].id),
            "parked": Suspended(parked.turns[0].id),
            "compacting": UnsupportedTask(),
        }
        assert (await loaded(engine), await store.orphans()) == ([], ["busy"])
        for opening in (engine.start_thread, lambda: engine.resume_thread("idle")):
            with pytest.raises(InternalAgentDied):
                await opening()
        assert await engine.suspend_all() == {}


async def test_draining_lets_running_tools_finish_and_starts_nothing(autojump_clock):
    """G3, G7: a steer is still accepted, and handed over."""
    store = MemoryStore()
    async with open_engine(store=store, tools=[nap]) as engine:
        quick = await start_turn(engine, "quick", [call("nap", seconds=5), call("nap", seconds=0)])
        slow = await start_turn(engine, "slow", call("nap", seconds=500))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: engine.suspend_all(drain=30))
            await trio.sleep(1)
            await quick.start_or_steer("Second")
            with pytest.raises(HandingOver):
                await quick.compact()
        assert [item.status for item in quick.turns[0].items[1:]] == ["completed", "in_progress"]
    async with open_engine(model=obliging(), store=store, tools=[nap]) as engine:
        for id in ("quick", "slow"):
            thread = await engine.resume_thread(id)
            await thread.wait((await thread.recover()).turn_id)
        quick, slow = await engine.read_thread("quick"), await engine.read_thread("slow")
    assert texts(quick.history) == ["First", "Rested.", "Rested.", "Second", "OK."]
    assert "outcome unknown" in texts(slow.history)[1].lower()


async def test_suspend_all_reports_each_failure_and_can_be_retried(autojump_clock):
    """SUSPEND-3, G9: a turn that could not be saved is still here."""
    store = FaultyStore()
    async with open_engine(store=store) as engine:
        saved, busy = [await start_turn(engine, id, pause()) for id in ("saved", "busy")]
        idle = await start_turn(engine, "idle", say("OK."))
        store.appends.fail()
        await busy.start_or_steer("Second")
        await idle.update_settings(personality="terse")
        outcomes = await engine.suspend_all()
        assert {id: type(outcome) for id, outcome in outcomes.items()} == {
            saved.id: Suspended,
            busy.id: Fatal,
            idle.id: StoreError,
        }
        store.appends.open()
        assert await engine.suspend_all() == {"busy": Suspended(busy.turns[0].id)}


# adopt


async def adopt_for(engine, seconds):
    """The threads that it adopts in that time."""
    adopted = []
    with trio.move_on_after(seconds):
        async for thread in engine.adopt():
            adopted.append(thread)
    return adopted


async def test_each_suspended_turn_is_adopted_by_one_worker(autojump_clock):
    """G1, G8: also one that is suspended later. Parked, idle and owned threads are left."""
    store, adopted = MemoryStore(), []

    async def work():
        async with open_engine(model=obliging(), store=store) as worker:
            adopted.extend(await adopt_for(worker, 60))

    async with open_engine(store=store, tools=TOOLS) as engine:
        (await start_turn(engine, "interrupted", pause())).close()
        await (await start_turn(engine, "parked", call("refund", who="ann"))).suspend()
        owned, *moving = [await start_turn(engine, id, pause()) for id in ("owned", *"abcd")]
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(work)
            for thread in moving:
                await thread.suspend()
                await trio.sleep(5)
        assert owned.active_turn is not None
    assert sorted(thread.id for thread in adopted) == list("abcd")
    assert {tuple(texts(thread.history)) for thread in adopted} == {("First", "OK.")}


@pytest.mark.parametrize(
    ("move", "is_adopted"), [(pause, True), (lambda: call("refund", who="ann"), False)]
)
async def test_a_dead_workers_turn_is_adopted_unless_it_is_parked(move, is_adopted, autojump_clock):
    store = MemoryStore()
    async with open_engine(store=store, tools=TOOLS) as engine:
        await start_turn(engine, "t", move())
        store = await left_by_a_crash(await store.read("t"))
    async with open_engine(model=obliging(), store=store, tools=TOOLS) as engine:
        assert len(await adopt_for(engine, 60)) == is_adopted
        [turn] = (await engine.read_thread("t")).turns
        assert turn.status == ("completed" if is_adopted else "in_progress")
    assert await store.orphans() == []


async def test_adoption_outlasts_an_outage_and_a_thread_that_fails_to_load(autojump_clock, caplog):
    class Flaky(MemoryStore):
        async def orphans(self):
            if trio.current_time() < 5:
                raise StoreError("the database is down")
            return await super().orphans()

    async def configure(info):
        if info.id in broken:
            raise LookupError("no such tenant")
        return {}

    store, broken = Flaky(), {"a"}
    async with open_engine(store=store) as engine:
        for id in "ab":
            await start_turn(engine, id, pause())
        await engine.suspend_all()
    async with open_engine(model=obliging(), store=store, configure=configure) as engine:
        assert [thread.id for thread in await adopt_for(engine, 30)] == ["b"]
        assert (caplog.text.count("no such tenant"), "is down" in caplog.text) == (1, True)
        broken.clear()
        assert [thread.id for thread in await adopt_for(engine, 600)] == ["a"]


async def test_adoption_ends_with_suspend_all(autojump_clock):
    """The turn that it had adopted is left for the next worker."""
    store = MemoryStore()
    async with open_engine(store=store) as engine:
        await (await start_turn(engine, "t", pause())).suspend()
    async with open_engine(model=ScriptedModel([pause()]), store=store) as engine:
        with trio.fail_after(3600):
            async for thread in engine.adopt():
                assert await engine.suspend_all() == {"t": Suspended(thread.turns[0].id)}
    assert await store.orphans() == ["t"]


async def test_looking_at_an_unfinished_thread_leaves_it_adoptable():
    store = MemoryStore()
    async with open_engine(model=obliging(), store=store) as engine:
        await (await start_turn(engine, "t", pause())).suspend()
        await (await engine.resume_thread("t")).shutdown()
        assert await store.orphans() == ["t"]
        assert isinstance(await (await engine.resume_thread("t")).recover(), Started)
