"""Unloading, draining and adopting threads."""

import pytest
import trio

from codex_trio import (
    Approve,
    Fatal,
    HandingOver,
    InternalAgentDied,
    InvalidRequest,
    NotActive,
    Started,
    StoreError,
    Suspended,
    UnsupportedTask,
    open_engine,
    tool,
)
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import FaultyStore, left_by_a_crash, texts
from .test_engine import loaded, obliging, start_turn
from .test_recover import TOOLS, Effects


@tool
async def nap(seconds: float) -> str:
    await trio.sleep(seconds)
    return "Rested."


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
