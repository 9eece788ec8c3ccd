"""RECOVER: taking up a turn that was suspended, or whose worker died."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Abort,
    Approve,
    CollaborationMode,
    Deny,
    InvalidRequest,
    ModeSettings,
    NotSubmitted,
    RequestClosed,
    Started,
    Steered,
    ThreadSettingsOverrides,
    ToolContext,
    TurnFailed,
    TurnSuspended,
    events,
    inputs,
    items,
    open_engine,
    open_thread,
    ops,
    tool,
    turns,
)
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, call, cut, error, pause, say

from .support import (
    Recorder,
    begin,
    left_by_a_crash,
    mail,
    names,
    only,
    texts,
    turn_request,
    until,
    user,
)


@tool(parallel=True)
async def pay(context: ToolContext, who: str) -> str:
    await context.context(who)
    return f"Paid {who}."


@tool(approval=True, parallel=True)
async def refund(context: ToolContext, who: str) -> str:
    await context.context(who)
    return f"Refunded {who}."


@tool(idempotent=True)
async def look(context: ToolContext) -> str:
    await context.context(context.idempotency_key)
    return "Seen."


TOOLS = [pay, refund, look]


class Effects(list):
    """A `context=` that keeps what the tools did. Those that are `stuck` never return."""

    def __init__(self, stuck=lambda effect: False):
        self._stuck = stuck

    async def __call__(self, effect):
        self.append(effect)
        if self._stuck(effect):
            await trio.sleep_forever()


class Workers:
    """Opens one thread on one worker after another."""

    def __init__(self, how):
        self._how, self.store = how, MemoryStore()

    @asynccontextmanager
    async def first(self, *script, prompt="First", **options):
        """Leaving the block loses the worker, once its turn can get no further."""
        options = {"tools": TOOLS, "context": Effects()} | options
        model = ScriptedModel(script)
        async with open_thread(model=model, store=self.store, id="t", **options) as thread:
            self.turn_id = (await thread.start_or_steer(prompt)).turn_id
            await wait_all_tasks_blocked()
            yield thread
            await self.lose(thread)

    async def lose(self, thread):
        await wait_all_tasks_blocked()
        if self._how == "suspended":
            await thread.suspend()
        else:
            self.store = await left_by_a_crash(await self.store.read("t"))

    def next(self, *script, **options):
        self.model, self.effects = ScriptedModel(script), Effects()
        options = {"tools": TOOLS, "context": self.effects} | options
        return open_thread(model=self.model, store=self.store, resume="t", **options)


@pytest.fixture(params=["suspended", "crashed"])
def workers(request):
    return Workers(request.param)


async def recover_and_finish(thread, **options):
    started = await thread.recover()
    return await thread.wait(started.turn_id, **options)


async def test_resuming_starts_no_turn(workers):
    """RECOVER-6, G1: the turn shows as unfinished, and the thread does not look busy."""
    async with workers.first(pause()):
        pass
    async with workers.next() as thread:
        await wait_all_tasks_blocked()
        assert (thread.status.state, thread.active_turn) == ("pending_init", None)
        assert (thread.turns, workers.model.requests) == ((thread.unfinished_turn,), [])
        with pytest.raises(TurnSuspended):
            await thread.wait(workers.turn_id)


async def test_a_recovered_turn_keeps_its_id(workers):
    """RECOVER-1, RECOVER-4, HOOK-3: it starts again, and has its one ending."""
    async with workers.first(pause()):
        pass
    hooks, turn_id = Recorder(), workers.turn_id
    async with workers.next(say("Done."), extensions=[hooks]) as thread:
        with thread.events() as stream:
            assert await thread.submit(ops.RecoverTurn(turn_id)) == turn_id
            _, *seen = await until(stream)
        assert {event.id for event in seen} == {turn_id}
        assert (names(seen)[0], names(seen)[-1]) == ("TurnStarted", "TurnComplete")
        assert [(turn.id, turn.status) for turn in thread.turns] == [(turn_id, "completed")]
    turn_hooks = [call for call in hooks.calls if call[0].startswith("on_turn")]
    assert turn_hooks == [("on_turn_start", turn_id), ("on_turn_stop", turn_id)]


@pytest.mark.parametrize("mode", ["default", "plan"])
async def test_recovery_adds_no_input(workers, mode):
    """RECOVER-2, ROUTE-8: it is no automatic work, so Plan mode allows it."""
    mode = CollaborationMode(mode, ModeSettings("scripted"))
    async with workers.first([say("Hal", finished=False), pause()], collaboration_mode=mode):
        pass
    async with workers.next(say("Done.")) as thread:
        assert await thread.recover() == Started(workers.turn_id, saved=True)
        await thread.wait(workers.turn_id)
    [request] = workers.model.requests
    assert request.input == (items.Message.of("user", "First"),)
    assert request.settings.collaboration_mode == mode


@pytest.mark.parametrize(
    ("letters", "reason"), [(0, inputs.NotIdle()), (1, inputs.PendingTriggerTurn())]
)
async def test_recovery_yields_to_other_work(letters, reason):
    """RECOVER-2, RECOVER-3: it never steers, and applies no settings."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold])) as thread:
        turn_id = await begin(thread, hold)
        for _ in range(letters):
            await thread.submit(mail("Wake up", trigger=True))
        op = ops.RecoverTurn(turn_id, ThreadSettingsOverrides(personality="terse"))
        assert await thread.perform(op) == NotSubmitted(reason)
        assert (thread.settings.personality, thread.active_turn.pending) == (None, ())


async def test_an_interrupted_turn_is_recovered_only_by_its_id():
    """RECOVER-6, G3, G7: what it handed back stays handed back."""
    hold, store = pause(), MemoryStore()
    model = ScriptedModel([hold, say("Done.")])
    async with open_thread(model=model, store=store) as thread:
        turn_id = await begin(thread, hold)
        await thread.steer("Second", turn_id)
    async with open_thread(model=model, store=store, resume=thread.id) as thread:
        assert (thread.status.state, thread.unfinished_turn) == ("interrupted", None)
        with pytest.raises(InvalidRequest):
            await thread.recover()
        await thread.recover(turn_id)
        assert (await thread.wait(turn_id)).text == "Done."
        assert (len(thread.turns), "Second" in texts(thread.history)) == (1, False)


@pytest.mark.parametrize("last", [say("Done."), error()], ids=["completed", "failed"])
async def test_only_the_last_turn_can_be_recovered_and_not_once_it_is_over(last):
    """G7, QUEUE-9: the refusal changes nothing."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold, last])) as thread:
        earlier = await begin(thread, hold)
        await thread.interrupt()
        latest = (await thread.start_if_idle("Second")).turn_id
        await wait_all_tasks_blocked()
        before = thread.turns
        for turn_id in (earlier, latest, "unknown", None):
            with pytest.raises(InvalidRequest):
                await thread.recover(turn_id)
        assert thread.turns == before


async def test_a_compaction_is_not_recovered():
    """COMPACT-5, G1: it replaced nothing, and the next turn closes it."""
    store, model = MemoryStore(), ScriptedModel([say("One."), pause()])
    async with open_thread(model=model, store=store) as thread:
        await thread.run("First")
        await thread.compact()
        store = await left_by_a_crash(await store.read(thread.id))
    model = ScriptedModel([say("Two.")])
    async with open_thread(model=model, store=store, resume=thread.id) as thread:
        with pytest.raises(InvalidRequest, match="regular"):
            await thread.recover()
        await thread.run("Second")
        assert [turn.status for turn in thread.turns] == ["completed", "interrupted", "completed"]
        assert texts(thread.history)[:2] == ["First", "One."]


# Settings


@dataclass
class City:
    name: str


async def test_a_recovered_turn_has_its_own_settings_schema_and_lineage(workers):
    """G7, SETTINGS-6: neither the new worker's defaults nor a later update change its rules."""
    schema = {"type": "object"}
    prompt = turn_request("First", schema=schema, parent="p", root="r", approval_policy="never")
    async with workers.first(pause(), prompt=prompt) as thread:
        await thread.update_settings(personality="terse")
    model = ScriptedModel([say('{"name": "Oslo"}')])
    async with open_engine(model=model, store=workers.store, approval_policy="untrusted") as engine:
        thread = await engine.resume_thread("t")
        assert (await recover_and_finish(thread, output=City)).output == City("Oslo")
    [request], [turn] = model.requests, thread.turns
    assert (request.settings.approval_policy, request.settings.personality) == ("never", None)
    assert (request.output_schema, turn.parent_turn_id, turn.root_turn_id) == (schema, "p", "r")
    assert thread.settings.personality == "terse"


async def test_callers_that_continue_a_thread_at_once_recover_its_turn_once(workers):
    async def steer(engine, thread_id, text):
        thread = await engine.continue_thread(thread_id, metadata={"new": True})
        handles.append(thread)
        await thread.start_or_steer(text)

    async with workers.first(pause()):
        pass
    handles, model = [], ScriptedModel(lambda request: pause())
    async with open_engine(model=model, store=workers.store) as engine:
        async with trio.open_nursery() as nursery:
            for thread_id in ("t", "t", "u", "u", "u"):
                nursery.start_soon(steer, engine, thread_id, "More")
        by_id = {thread.id: thread for thread in handles}
        assert [turn.id for turn in by_id["t"].turns] == [workers.turn_id]
        assert [turn.status for turn in by_id["u"].turns] == ["in_progress"]
        assert (by_id["t"].metadata, by_id["u"].metadata) == ({}, {"new": True})


async def test_max_steps_counts_the_steps_of_earlier_workers(workers):
    """G7."""
    prompt = turn_request("Go", max_steps=3)
    async with workers.first(call("none"), call("none"), pause(), prompt=prompt):
        pass
    async with workers.next(call("none"), say("One too many.")) as thread:
        with pytest.raises(TurnFailed, match="max_steps=3"):
            await recover_and_finish(thread)
    assert len(workers.model.requests) == 1


async def test_the_new_worker_can_override_settings(workers):
    """RECOVER-2, ROUTE-9: as it resumes or as it recovers. An invalid patch starts nothing."""
    async with workers.first(pause()):
        pass
    async with workers.next(say("Done."), instructions="Be brief.") as thread:
        invalid, valid = ThreadSettingsOverrides(max_steps=0), ThreadSettingsOverrides(max_steps=9)
        with pytest.raises(InvalidRequest):
            await thread.perform(ops.RecoverTurn(workers.turn_id, invalid))
        await thread.perform(ops.RecoverTurn(workers.turn_id, valid))
        await thread.wait(workers.turn_id)
    [request] = workers.model.requests
    assert (request.instructions, request.settings.max_steps) == ("Be brief.", 9)
    assert request.settings == thread.settings


# Input


async def test_unseen_input_reaches_the_model_once_and_in_order(workers):
    """G3: however often the turn moves, and though the client sends it again."""
    async with workers.first(call("refund", who="ann")) as thread:
        await thread.start_or_steer("Second", client_id="c2")
        await thread.start_or_steer("Third")
        await thread.perform(mail("Psst", trigger=True))
    async with workers.next() as thread:
        await thread.recover()
        await workers.lose(thread)
    async with workers.next(say("Done.")) as thread:
        assert await thread.start_or_steer("Second", client_id="c2") == Steered(
            workers.turn_id, saved=True
        )
        await thread.answer(*thread.requests, Approve())
        await thread.wait(workers.turn_id)
    *seen, letter = texts(workers.model.requests[0].input)
    assert (seen, "Psst" in letter) == (["First", "Refunded ann.", "Second", "Third"], True)
    assert len(thread.turns) == 1


async def test_mail_for_an_unfinished_turn_triggers_nothing(workers):
    """G3: it waits for that turn."""
    async with workers.first(pause()):
        pass
    async with workers.next(say("Done.")) as thread:
        await thread.perform(mail("Psst", trigger=True))
        await wait_all_tasks_blocked()
        assert (thread.active_turn, thread.unfinished_turn.id) == (None, workers.turn_id)
        await recover_and_finish(thread)
    assert "Psst" in texts(workers.model.requests[0].input)[-1]


async def test_a_new_turn_closes_the_unfinished_one(workers):
    """G1, G3, G5: first it withdraws its request, and hands back its input."""
    async with workers.first(call("refund", who="ann")) as thread:
        await thread.steer("Second", workers.turn_id)
    async with workers.next(say("Hi.")) as thread:
        [request] = thread.requests
        with thread.events() as stream:
            await thread.run("Never mind")
            seen = await until(stream, events.TurnStarted)
        [aborted] = only(seen, events.TurnAborted)
        assert (aborted.turn_id, aborted.reason) == (workers.turn_id, "interrupted")
        assert aborted.undelivered == thread.turns[0].undelivered == (user("Second"),)
        assert only(seen, events.RequestWithdrawn)[0].request_id == request.id
        with pytest.raises(RequestClosed):
            await thread.answer(request, Approve())
    assert workers.effects == []


# Calls


async def test_recovery_repeats_no_effect(workers):
    """G7: one call finished, one had started, and one was yet to. Outputs are in call order."""
    effects = Effects(stuck=lambda who: who == "ann")
    calls = [call("pay", who="ann"), call("pay", who="bob"), call("look")]
    async with workers.first(calls, context=effects):
        assert sorted(effects) == ["ann", "bob"]
    async with workers.next(say("Done.")) as thread:
        await recover_and_finish(thread)
    _, ann, bob, looked = texts(workers.model.requests[0].input)
    assert ("outcome unknown" in ann.lower(), bob, looked) == (True, "Paid bob.", "Seen.")
    assert len(workers.effects) == 1


async def test_an_idempotent_call_runs_again_with_the_same_key(workers):
    """G7: with the `context` that recovery was given."""
    before, after = Effects(stuck=lambda _: True), Effects()
    async with workers.first(call("look"), context=before):
        pass
    async with workers.next(say("Done.")) as thread:
        await thread.recover(context=after)
        await thread.wait(workers.turn_id)
    assert (after, len(after)) == (before, 1)
    assert texts(thread.history) == ["First", "Seen.", "Done."]


@pytest.mark.parametrize("change", ["gone", "no longer idempotent", "newly idempotent"])
async def test_a_call_runs_again_only_if_both_workers_say_that_is_safe(workers, change):
    """G7: a deployment can change the tool."""

    async def charge(context: ToolContext) -> None:
        await context.context("charged")

    old = tool(idempotent=change != "newly idempotent")(charge)
    new = [] if change == "gone" else [tool(idempotent=change == "newly idempotent")(charge)]
    async with workers.first(call("charge"), tools=[old], context=Effects(stuck=lambda _: True)):
        pass
    async with workers.next(say("Done."), tools=new) as thread:
        await recover_and_finish(thread)
    assert workers.effects == []
    assert "outcome unknown" in texts(thread.history)[1].lower()


@pytest.mark.parametrize(("answer", "effects"), [(Approve(), ["ann"]), (Deny(), []), (Abort(), [])])
async def test_an_open_request_can_be_answered_on_the_next_worker(workers, answer, effects):
    """G5, G7: it is listed as it was, and the answer recovers its turn."""
    async with workers.first(call("refund", who="ann")) as thread:
        [request] = thread.requests
    async with workers.next(say("Done.")) as thread:
        assert (thread.requests, thread.active_turn) == ((request,), None)
        await thread.answer(request.id, answer)
        await wait_all_tasks_blocked()
        assert thread.turns[0].status == ("interrupted" if answer == Abort() else "completed")
        with pytest.raises(RequestClosed):
            await thread.answer(request, Approve())
    assert workers.effects == effects


async def test_recovery_asks_again_only_what_is_unanswered(workers):
    """G5, G7: with the same id and arguments. One yes ran one call."""
    asked, effects = [], Effects()
    calls = [call("refund", who=who) for who in ("ann", "bob", "cy")]
    async with workers.first(calls, context=effects) as thread:
        ann, bob, cy = sorted(thread.requests, key=lambda request: request.id)
        await thread.answer(ann, Approve())
        await thread.answer(bob, Deny())
    async with workers.next(say("Done.")) as thread:
        await recover_and_finish(thread, on_request=lambda r: asked.append(r) or Approve())
    assert (asked, effects, workers.effects) == ([cy], ["ann"], ["cy"])


async def test_two_clients_can_answer_an_unfinished_turn_at_once(workers):
    """G1, G5: it is recovered once."""
    async with workers.first([call("refund", who="ann"), call("refund", who="bob")]):
        pass
    async with workers.next(say("Done.")) as thread:
        with thread.events() as stream:
            async with trio.open_nursery() as nursery:
                for request in thread.requests:
                    nursery.start_soon(thread.answer, request, Approve())
            assert names(await until(stream)).count("TurnStarted") == 1
    assert sorted(workers.effects) == ["ann", "bob"]


# Every crash


async def live_a_full_life():
    """Returns a rollout, and how much of it was stored at each effect and each acknowledgement."""
    store, effects, acknowledged = MemoryStore(), {}, {}

    async def note_effect(effect):
        effects[effect] = len(await store.read("t"))

    async def send(text, **options):
        routed = await thread.start_or_steer(text, **options)
        acknowledged[text] = len(await store.read("t"))
        await wait_all_tasks_blocked()
        return routed.turn_id

    script = [
        [say("Hm.", phase="commentary"), call("pay", who="a"), call("refund", who="b"), cut()],
        [call("refund", who="c"), call("look"), call("pay", who="d")],
        error(code="context_window_exceeded"),
        say("Summary one."),
        say("Done."),
        [call("refund", who="e"), say("Hal", finished=False), pause()],
        [call("pay", who="f")],
        say("Done."),
        say("Summary two."),
        say("To be rolled back."),
    ]
    model = ScriptedModel(script)
    async with open_thread(
        model=model, tools=TOOLS, context=note_effect, store=store, id="t"
    ) as thread:
        await send("One", client_id="c1")
        await send("Two", client_id="c2")
        await thread.perform(mail("Psst"))
        for answer in (Approve(), Deny()):
            await thread.answer(*thread.requests, answer)
            await wait_all_tasks_blocked()
        await thread.update_settings(personality="terse")
        turn_id = await send("Three")
        await thread.interrupt()
        await thread.recover(turn_id)
        await thread.wait(turn_id)
        await thread.wait((await thread.compact()).turn_id)
        await thread.run("Four")
        await thread.rollback()
    assert (len(model.requests), len(effects)) == (len(script), 5)
    return await store.read("t"), effects, acknowledged


def assert_well_formed(history):
    calls = [item.call_id for item in history if isinstance(item, items.Call)]
    assert [item.call_id for item in history if isinstance(item, items.CallOutput)] == calls
    assert len(set(calls)) == len(calls)


def inputs_of(thread):
    """The text of all user input, whether it was delivered or handed back."""
    return [
        given.text
        for turn in thread.turns
        for given in (*turn.items, *turn.undelivered)
        if isinstance(given, turns.UserMessageItem | inputs.UserInput)
    ]


@pytest.mark.parametrize("recovers", [True, False])
async def test_a_crash_after_any_record(recovers):
    """G1, G3, G6, G7: each prefix of a rollout is a thread that can go on."""
    stored, effects, acknowledged = await live_a_full_life()
    for length in range(1, len(stored) + 1):
        store, again = await left_by_a_crash(stored[:length]), Effects()
        model = ScriptedModel(lambda _: say("OK."))
        options = {"model": model, "tools": TOOLS, "context": again, "store": store}
        async with open_thread(resume="t", **options) as thread:
            assert_well_formed(thread.history)
            left = thread.unfinished_turn
            if recovers and left is not None and left.kind == "regular":
                await recover_and_finish(thread, on_request=lambda _: Approve())
            await thread.run("Next")

        done_before = {effect for effect, at in effects.items() if at <= length}
        assert not {who for who in again if who in "abcdef"} & done_before, length
        assert len(set(again)) == len(again) <= (len(effects) if recovers else 0), length
        kept = inputs_of(thread)
        assert len(set(kept)) == len(kept), length
        assert {text for text, at in acknowledged.items() if at <= length} <= set(kept), length
        assert "in_progress" not in [turn.status for turn in thread.turns], length
        for request in model.requests:
            assert_well_formed(request.input)
        async with open_thread(resume="t", **options) as resumed:
            assert (resumed.history, resumed.turns) == (thread.history, thread.turns), length
