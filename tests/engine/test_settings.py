"""SETTINGS: changing a thread's settings, alone or with input."""

import pytest
from attrs import evolve

from codex_trio import (
    CollaborationMode,
    InvalidRequest,
    ModeSettings,
    ThreadNotFound,
    ThreadSettingsOverrides,
    events,
    open_thread,
    ops,
)
from codex_trio.protocol.trace import Dispatched, Emitted, Replied
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, pause, say

from .support import Trace, begin, expect, names, only, turn_request, until

SCHEMA = {"type": "object"}
INVALID = [{"model": " "}, {"max_steps": 0}, {"token_budget": -1}, {"cwd": "relative"}]


def update(**changes):
    return ops.ThreadSettings(ThreadSettingsOverrides(**changes))


async def test_settings_share_the_queue_with_input():
    """SETTINGS-1: a turn uses the updates ahead of it, and an update starts no turn."""
    model = ScriptedModel([say("Hi.")])
    async with open_thread(model=model) as thread:
        await thread.submit(update(model="before"))
        turn_id = await thread.submit(ops.TurnInput(turn_request("Hello")))
        await thread.submit(update(model="after"))
        await thread.wait(turn_id)
    assert [request.settings.model for request in model.requests] == ["before"]
    assert [turn.id for turn in thread.turns] == [turn_id]


@pytest.mark.parametrize("changes", [{"personality": "dry"}, {}])
async def test_an_update_announces_all_the_settings(changes):
    """SETTINGS-2, SETTINGS-10: under the submission's id, even if nothing changed."""
    async with open_thread(model=ScriptedModel([]), instructions="Be brief.") as thread:
        expected = events.ThreadSettingsApplied(evolve(thread.settings, **changes))
        with thread.events() as stream:
            id = await thread.submit(update(**changes))
            seen = await until(stream, events.ThreadSettingsApplied)
    assert seen[-1] == events.Event(id, expected)


@pytest.mark.parametrize("invalid", INVALID, ids=str)
async def test_an_invalid_update_is_a_bad_request(invalid):
    """SETTINGS-3, SETTINGS-11: it emits an `Error`, and none of its fields is applied."""
    async with open_thread(model=ScriptedModel([])) as thread:
        before = thread.settings
        with thread.events() as stream:
            id = await thread.submit(update(personality="dry", **invalid))
            _, event = await until(stream, events.Error)
        assert (event.id, event.msg.codex_error_info.code) == (id, "bad_request")
        assert thread.settings == before


async def test_update_settings_returns_the_result_or_raises():
    async with open_thread(model=ScriptedModel([])) as thread:
        assert (await thread.update_settings(effort="high")).effort == "high"
        with pytest.raises(InvalidRequest, match="max_steps"):
            await thread.update_settings(max_steps=0)
        with pytest.raises(TypeError, match="tools"):
            await thread.update_settings(tools=[])


@pytest.mark.parametrize("method", ["start_or_steer", "start_if_idle"])
@pytest.mark.parametrize("invalid", INVALID, ids=str)
async def test_invalid_overrides_fail_the_reply(method, invalid):
    """SETTINGS-4: overrides on input are previewed first, without effect."""
    async with open_thread(model=ScriptedModel([])) as thread:
        before = thread.settings
        with pytest.raises(InvalidRequest):
            await getattr(thread, method)(turn_request("Hello", personality="dry", **invalid))
        assert (thread.settings, thread.turns) == (before, ())


async def test_a_new_turn_runs_with_its_overrides_and_options():
    """SETTINGS-5, SETTINGS-13: settings last, and the output schema is for that turn only."""
    model = ScriptedModel([say("{}"), say("Hi.")])
    async with open_thread(model=model) as thread:
        await thread.run(turn_request("First", model="big", schema=SCHEMA, parent="p", root="r"))
        await thread.run("Second")
    assert [(r.settings.model, r.output_schema) for r in model.requests] == [
        ("big", SCHEMA),
        ("big", None),
    ]
    assert (thread.turns[0].parent_turn_id, thread.turns[0].root_turn_id) == ("p", "r")


async def test_a_steers_overrides_are_for_later_turns():
    """SETTINGS-6: the running turn keeps its settings and its start options."""
    hold = pause()
    model = ScriptedModel([hold, say("Two."), say("Three.")], name="small")
    async with open_thread(model=model) as thread:
        turn_id = await begin(thread, hold)
        await thread.steer(turn_request("Second", model="big", parent="p", root=turn_id), turn_id)
        hold.release()
        await thread.wait(turn_id)
        await thread.run("Third")
    assert [request.settings.model for request in model.requests] == ["small", "small", "big"]
    assert thread.turns[0].parent_turn_id is None


async def test_model_and_effort_patch_the_mode_unless_one_is_given():
    """SETTINGS-7: a `collaboration_mode` is used whole."""
    plan = CollaborationMode("plan", ModeSettings("small", "low", "Think first."))
    async with open_thread(model=ScriptedModel([])) as thread:
        whole = await thread.update_settings(collaboration_mode=plan, model="big", effort="high")
        patched = await thread.update_settings(model="big")
        cleared = await thread.update_settings(effort=None)
    assert whole.collaboration_mode == plan
    assert patched.collaboration_mode == evolve(plan, settings=evolve(plan.settings, model="big"))
    assert cleared.collaboration_mode.settings == ModeSettings("big", None, "Think first.")


async def test_an_update_does_not_create_the_rollout():
    """SETTINGS-8: a thread that only changed its settings is not stored."""
    store = MemoryStore()
    async with open_thread(model=ScriptedModel([]), store=store) as thread:
        await thread.update_settings(personality="dry")
    with pytest.raises(ThreadNotFound):
        await store.read(thread.id)


async def test_updates_are_stored_with_the_rollout():
    """SETTINGS-8: both those from before it existed and those from after."""
    store, model = MemoryStore(), ScriptedModel([say("Hi.")])
    async with open_thread(model=model, store=store) as thread:
        await thread.update_settings(personality="dry")
        await thread.run("Hello")
        await thread.update_settings(effort="high")
    async with open_thread(model=model, store=store, resume=thread.id) as resumed:
        assert (resumed.settings.personality, resumed.settings.effort) == ("dry", "high")


async def test_input_without_overrides_announces_no_settings():
    """SETTINGS-9: neither when it starts a turn nor when it steers."""
    trace = Trace()
    async with open_thread(model=ScriptedModel([pause()]), trace=trace) as thread:
        await thread.start_or_steer("First")
        await thread.start_or_steer("Second")
    assert "TurnStarted" in names(trace.events)
    assert not only(trace.events, events.ThreadSettingsApplied)


async def test_overrides_are_announced_before_the_reply_and_the_turn():
    """SETTINGS-12: under the id of their own submission, also when it steers."""
    trace = Trace()
    async with open_thread(model=ScriptedModel([pause()]), trace=trace) as thread:
        with thread.events() as stream:
            await thread.start_or_steer(turn_request("First", effort="low"))
            assert "ThreadSettingsApplied" in names(await until(stream, events.TurnStarted))
            await thread.start_or_steer(turn_request("Second", effort="high"))
            applied = await expect(stream, events.ThreadSettingsApplied)
    steer = trace.of(Dispatched)[1].submission.id
    announced = trace.index(Emitted(thread.id, events.Event(steer, applied)))
    assert announced < trace.index(trace.of(Replied)[1])


async def test_clearing_the_service_tier_stores_default():
    """SETTINGS-13: leaving it out keeps it."""
    async with open_thread(model=ScriptedModel([]), service_tier="flex") as thread:
        assert (await thread.update_settings(effort="low")).service_tier == "flex"
        assert (await thread.update_settings(service_tier=None)).service_tier == "default"
