"""COMPACT: replacing history with a summary, on request and automatically."""

import pytest
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Limits,
    NotSubmitted,
    Started,
    TurnFailed,
    Usage,
    events,
    inputs,
    items,
    open_thread,
    ops,
    to_json,
    tool,
)
from codex_trio.ports import Completion
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, call, cut, error, pause, say

from .support import Recorder, begin, mail, names, only, texts, turn_request, until, user

SUMMARY = say("The gist.")
OVERFLOW = error("too long", "context_window_exceeded")
each_failure = pytest.mark.parametrize(
    "failure",
    [error(), [SUMMARY, error()], say(" \n"), [], call("noop")],
    ids=["error", "late error", "blank", "nothing", "call"],
)


@tool
async def noop() -> str:
    return "Nothing."


def measuring(tokens):
    """Ends a response, and says that the context now has this size."""
    return Completion(Usage(total_tokens=tokens))


def outline(history):
    return ["SUMMARY" if "The gist." in text else text for text in texts(history)]


async def compact(thread):
    return await thread.wait((await thread.compact()).turn_id)


# On request


async def test_history_is_rewritten_around_a_summary():
    """COMPACT-1, COMPACT-3, COMPACT-4, G6: the user's messages stay, and nothing is erased."""
    store = MemoryStore()
    model = ScriptedModel([call("noop"), say("A."), say("B."), SUMMARY, say("C.")])
    async with open_thread(model=model, tools=[noop], store=store) as thread:
        await thread.run("One")
        await thread.run("Two")
        history, stored = thread.history, await store.read(thread.id)
        await thread.wait(await thread.submit(ops.Compact()))
        assert (model.requests[-1].input[:-1], model.requests[-1].tools) == (history, ())
        assert outline(thread.history) == ["One", "Two", "SUMMARY"]
        assert {item.role for item in thread.history} == {"user"}
        assert [turn.kind for turn in thread.turns] == ["regular", "regular", "compact"]
        assert thread.usage.total_tokens == 4 * 15
    assert (await store.read(thread.id))[: len(stored)] == stored
    async with open_thread(model=model, store=store, resume=thread.id) as resumed:
        await resumed.run("Three")
    assert model.requests[-1].input[:-1] == thread.history


async def test_the_events_of_a_compaction():
    """COMPACT-1, COMPACT-2: under the submission's id, and with none of the summary's text."""
    async with open_thread(model=ScriptedModel([say("A."), SUMMARY])) as thread:
        await thread.run("One")
        with thread.events() as stream:
            submission_id = await thread.submit(ops.Compact())
            _, *seen = await until(stream)
    assert names(seen) == [
        "TurnStarted",
        "ItemStarted",
        "TokenCount",
        "ItemCompleted",
        "ContextCompacted",
        "Warning",
        "TurnComplete",
    ]
    assert {event.id for event in seen} == {submission_id}
    assert seen[-1].msg.last_agent_message is None


async def test_only_the_latest_messages_are_kept_and_no_earlier_summary():
    """COMPACT-3: up to 20,000 tokens, at four characters each."""
    model = ScriptedModel([*[say("OK.")] * 4, SUMMARY, SUMMARY])
    async with open_thread(model=model) as thread:
        for letter in "abcd":
            await thread.run(letter * 32_000)
        await compact(thread)
        await compact(thread)
    *kept, summary = outline(thread.history)
    assert ([text[0] for text in kept], summary) == (["b", "c", "d"], "SUMMARY")
    assert kept[1:] == ["c" * 32_000, "d" * 32_000]
    assert sum(map(len, kept)) <= 80_000


async def test_repeated_compaction_does_not_multiply_the_rollout():
    """COMPACT-4: a message that is kept is not stored again."""
    store = MemoryStore()
    async with open_thread(model=ScriptedModel(lambda _: SUMMARY), store=store) as thread:
        await thread.run("x" * 50_000)
        for _ in range(30):
            await compact(thread)
    assert outline(thread.history) == ["x" * 50_000, "SUMMARY"]
    assert sum(len(to_json(record)) for record in await store.read(thread.id)) < 100_000


async def test_an_empty_thread_needs_no_summary():
    model = ScriptedModel([])
    async with open_thread(model=model) as thread:
        await compact(thread)
    assert (thread.history, model.requests) == ((), [])


@each_failure
async def test_a_failed_compaction_replaces_nothing(failure):
    """COMPACT-5, QUEUE-9: an empty summary is a failure too."""
    model = ScriptedModel([say("A."), failure, say("B.")])
    async with open_thread(model=model, tools=[noop]) as thread:
        await thread.run("One")
        with thread.events() as stream:
            await thread.compact()
            seen = await until(stream)
        [failed] = only(seen, events.Error)
        assert seen[-1].msg.error.message == failed.message
        assert "ContextCompacted" not in names(seen)
        await thread.run("Two")
        assert texts(thread.history) == ["One", "A.", "Two", "B."]


async def test_an_interrupted_compaction_replaces_nothing():
    """COMPACT-6: though the summary had been written."""
    hold = pause()
    async with open_thread(model=ScriptedModel([say("A."), [SUMMARY, hold]])) as thread:
        await thread.run("One")
        await thread.compact()
        await hold.reached.wait()
        await thread.interrupt()
        assert thread.turns[-1].status == "interrupted"
        assert outline(thread.history)[:2] == ["One", "A."]
        assert "SUMMARY" not in outline(thread.history)


async def test_a_cut_summary_is_asked_for_again():
    model = ScriptedModel([say("A."), [say("Half"), cut()], SUMMARY, cut(), cut()])
    async with open_thread(model=model, limits=Limits(model_retries=1)) as thread:
        await thread.run("One")
        await compact(thread)
        with pytest.raises(TurnFailed, match="cut"):
            await compact(thread)
    assert outline(thread.history) == ["One", "SUMMARY"]


async def test_history_that_is_too_long_to_summarise_loses_its_oldest_part():
    """G6: no output is sent without its call."""

    def fits_three_items(request):
        return OVERFLOW if len(request.input) > 3 else SUMMARY

    calls = [items.FunctionCall(f"c{number}", "noop", "{}") for number in range(4)]
    history = [*calls, *(c.answered("") for c in calls), items.Message.of("assistant", "Latest")]
    model = ScriptedModel(fits_three_items)
    async with open_thread(model=model, history=history) as thread:
        await compact(thread)
    assert (outline(thread.history), history[-1] in model.requests[-1].input) == (["SUMMARY"], True)
    for request in model.requests:
        asked, answered = (
            [item.call_id for item in request.input if isinstance(item, kind)]
            for kind in (items.Call, items.CallOutput)
        )
        assert asked == answered


async def test_a_summary_that_never_fits_is_a_failure():
    """COMPACT-5, G4: rather than a loop."""
    history = (items.Message.of("assistant", "Long"),) * 9
    async with open_thread(model=ScriptedModel(lambda _: OVERFLOW), history=history) as thread:
        with pytest.raises(TurnFailed, match="too long"):
            await compact(thread)
    assert thread.history == history


# Beside other work


async def test_a_compaction_replaces_the_running_turn():
    """TASK-1, TASK-2, TASK-13, COMPACT-1, G3: that has ended, under its own id, by the reply."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold, pause()])) as thread:
        turn_id = await begin(thread, hold)
        await thread.steer("Unseen", turn_id)
        with thread.events() as stream:
            started = await thread.perform(ops.Compact())
            assert [(turn.id, turn.status) for turn in thread.turns] == [
                (turn_id, "interrupted"),
                (started.turn_id, "in_progress"),
            ]
            *_, aborted, began = await until(stream, events.TurnStarted)
    assert (aborted.id, aborted.msg.turn_id, aborted.msg.reason) == (turn_id, turn_id, "replaced")
    assert (aborted.msg.undelivered, began.id) == ((user("Unseen"),), started.turn_id)


async def test_a_replaced_turn_leaves_no_marker_and_mail_waits_for_a_model_turn():
    """TASK-9, MAIL-12: the scheduler runs only after the compaction, which takes no mail."""
    hold = pause()
    model = ScriptedModel([hold, SUMMARY, say("Read.")])
    async with open_thread(model=model) as thread:
        await begin(thread, hold)
        await thread.submit(mail("Psst", trigger=True))
        await thread.compact()
        await wait_all_tasks_blocked()
    assert texts(model.requests[1].input[:-1]) == ["First"]
    assert [turn.kind for turn in thread.turns] == ["regular", "compact", "regular"]
    *past, letter = outline(model.requests[2].input)
    assert (past, "Psst" in letter) == (["First", "SUMMARY"], True)


async def test_the_hooks_and_the_status_of_a_replacement():
    """HOOK-3, HOOK-6, EVENT-7: the thread is never idle between the two."""
    hold, statuses = pause(), []

    async def note_status(*_):
        statuses.append(thread.status.state)

    hooks = Recorder(on_turn_abort=note_status)
    async with open_thread(model=ScriptedModel([hold, SUMMARY]), extensions=[hooks]) as thread:
        old = await begin(thread, hold)
        hooks.calls.clear()
        new = (await compact(thread)).turn_id
        await wait_all_tasks_blocked()
        assert hooks.calls == [
            ("on_turn_abort", old, "replaced"),
            ("on_turn_start", new),
            ("on_turn_stop", new),
            ("on_thread_idle", "completed"),
        ]
        assert [*statuses, thread.status.state] == ["errored", "completed"]


async def test_a_compaction_cannot_be_steered():
    """ROUTE-5, COMPACT-1, QUEUE-3: it runs beside later Ops, and a refusal leaves it alone."""
    hold = pause()
    async with open_thread(model=ScriptedModel([say("A."), [hold, SUMMARY]])) as thread:
        await thread.run("One")
        started = await thread.compact()
        assert started == Started(thread.active_turn.id, saved=True)
        await hold.reached.wait()
        before, request = thread.active_turn, turn_request("Two", parent="p", root="other")
        refused = NotSubmitted(inputs.ActiveTurnNotSteerable("compact"))
        assert await thread.start_or_steer(request) == refused
        assert await thread.steer(request, started.turn_id) == refused
        assert await thread.start_if_idle(request) == NotSubmitted(inputs.NotIdle())
        assert thread.active_turn == before
        hold.release()
        await thread.wait(started.turn_id)
        assert outline(thread.history) == ["One", "SUMMARY"]


# Automatically


@pytest.mark.parametrize(
    "limit",
    [
        {"auto_compact_tokens": 9000},
        {"context_window": 10_000},
        {"context_window": 10_000, "auto_compact_tokens": 50_000},
    ],
)
async def test_a_full_context_is_compacted_before_the_turn(limit):
    """G3: at the limit, or at 90% of the window. The new prompt stays the current request."""
    script = [[say("A."), measuring(8900)], [say("B."), measuring(9000)], SUMMARY, say("C.")]
    model = ScriptedModel(script)
    async with open_thread(model=model, **limit) as thread:
        await thread.run("One")
        await thread.run("Two")
        async with thread.stream("Three") as stream:
            seen = names([event async for event in stream])
            assert (await stream.result()).text == "C."
    assert "Three" not in texts(model.requests[2].input)
    assert outline(model.requests[3].input) == ["One", "Two", "SUMMARY", "Three"]
    assert [seen.count(name) for name in ("TurnStarted", "ContextCompacted")] == [1, 1]


async def test_a_large_tool_output_counts_before_the_model_has_seen_it():
    @tool
    async def dump() -> str:
        return "x" * 40_000

    model = ScriptedModel([call("dump"), SUMMARY, say("Done.")])
    async with open_thread(model=model, tools=[dump], auto_compact_tokens=9000) as thread:
        await thread.run("One")
    assert outline(thread.history) == ["One", "SUMMARY", "Done."]


async def test_after_a_compaction_in_mid_turn_the_work_goes_on_before_a_steer():
    """TURN-15, G3: input that came during the summary is delivered once."""
    hold = pause()
    model = ScriptedModel([[call("noop"), measuring(9000)], [hold, SUMMARY], say("A."), say("B.")])
    async with open_thread(model=model, tools=[noop], auto_compact_tokens=9000) as thread:
        turn_id = await begin(thread, hold)
        await thread.steer("Second", turn_id)
        hold.release()
        assert (await thread.wait(turn_id)).text == "B."
    assert "Nothing." in texts(model.requests[1].input)
    assert outline(model.requests[2].input) == ["First", "SUMMARY"]
    assert outline(thread.history) == ["First", "SUMMARY", "A.", "Second", "B."]


async def test_input_during_a_compaction_before_the_turn_comes_after_the_prompt():
    """G3: neither is summarised, and each is delivered once."""
    hold = pause()
    model = ScriptedModel([[say("A."), measuring(9000)], [hold, SUMMARY], say("B."), say("C.")])
    async with open_thread(model=model, auto_compact_tokens=9000) as thread:
        await thread.run("One")
        turn_id = await begin(thread, hold, "Two")
        await thread.steer("Three", turn_id)
        hold.release()
        await thread.wait(turn_id)
    assert not {"Two", "Three"} & {*texts(model.requests[1].input)}
    assert outline(thread.history) == ["One", "SUMMARY", "Two", "B.", "Three", "C."]


@each_failure
async def test_a_failed_automatic_compaction_loses_no_input(failure):
    """COMPACT-5, G3: the prompt is in history, and a steer is handed back."""
    hold, failure = pause(), failure if isinstance(failure, list) else [failure]
    model = ScriptedModel([[say("A."), measuring(9000)], [hold, *failure]])
    async with open_thread(model=model, auto_compact_tokens=9000) as thread:
        await thread.run("One")
        turn_id = await begin(thread, hold, "Two")
        await thread.steer("Three", turn_id)
        hold.release()
        with pytest.raises(TurnFailed) as failed:
            await thread.wait(turn_id)
    assert texts(thread.history) == ["One", "A.", "Two"]
    assert failed.value.turn.undelivered == (user("Three"),)


async def test_a_turn_can_be_suspended_while_it_compacts():
    """G7: the next worker compacts instead."""
    hold, store = pause(), MemoryStore()
    model = ScriptedModel([[say("A."), measuring(9000)], hold, SUMMARY, say("B.")])
    async with open_thread(model=model, store=store, auto_compact_tokens=9000) as thread:
        await thread.run("One")
        turn_id = await begin(thread, hold, "Two")
        await thread.suspend()
    async with open_thread(model=model, store=store, resume=thread.id) as thread:
        await thread.recover()
        await thread.wait(turn_id)
    assert outline(thread.history) == ["One", "SUMMARY", "Two", "B."]


async def test_an_overflow_is_answered_by_compacting():
    model = ScriptedModel([say("A."), OVERFLOW, SUMMARY, say("B.")])
    async with open_thread(model=model) as thread:
        await thread.run("One")
        assert (await thread.run("Two")).text == "B."
    assert outline(thread.history) == ["One", "SUMMARY", "Two", "B."]


@pytest.mark.parametrize("has_past", [False, True])
async def test_an_overflow_that_compaction_cannot_cure_fails_the_turn(has_past):
    """G4: there is one attempt at most."""
    script = [OVERFLOW, SUMMARY, OVERFLOW] if has_past else [OVERFLOW]
    model, history = ScriptedModel(script), [items.Message.of("assistant", "Hi.")] * has_past
    async with open_thread(model=model, history=history) as thread:
        with pytest.raises(TurnFailed) as failed:
            await thread.run("Huge")
    assert failed.value.turn.error.codex_error_info.code == "context_window_exceeded"
    assert len(model.requests) == len(script)
