"""ROUTE: starting and steering."""

import pytest
from attrs import evolve
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    CollaborationMode,
    InvalidRequest,
    ModeSettings,
    NotSubmitted,
    Started,
    Steered,
    TurnInputRequest,
    events,
    inputs,
    items,
    open_thread,
    ops,
)
from codex_trio.protocol.trace import Dispatched
from codex_trio.testing import ScriptedModel, pause, say

from .support import Trace, begin, mail, only, texts, turn_request, user

PLAN = CollaborationMode("plan", ModeSettings("scripted"))
NOTE = inputs.ItemInput(items.Message.of("developer", "The build finished."))
NOTHING = inputs.UserInput(())
SCHEMA = {"type": "object", "required": []}


async def test_the_reply_does_not_wait_for_the_model():
    """ROUTE-1: it comes as soon as routing is decided."""
    async with open_thread(model=ScriptedModel([pause()])) as thread:
        assert isinstance(await thread.start_or_steer("First"), Started)
        assert isinstance(await thread.start_or_steer("Second"), Steered)
        assert thread.active_turn.status == "in_progress"


async def test_a_turn_is_named_after_the_submission_that_started_it():
    """ROUTE-2: `Started` has the submission's id, and `Steered` that of the running turn."""
    trace = Trace()
    async with open_thread(model=ScriptedModel([pause()]), trace=trace) as thread:
        replies = [await thread.start_or_steer(text) for text in ("First", "Second")]
    first = trace.of(Dispatched)[0].submission.id
    assert replies == [Started(first, saved=True), Steered(first, saved=True)]


async def test_start_or_steer_starts_only_when_there_is_nothing_to_steer():
    """ROUTE-3: quick inputs share a turn, and any other refusal is returned as it is."""
    hold = pause()
    model = ScriptedModel([[hold, say("One.")], say("Two."), say("Three.")])
    async with open_thread(model=model) as thread:
        turn_id = await thread.submit(ops.TurnInput(turn_request("First")))
        await thread.submit(ops.TurnInput(turn_request("Second")))
        assert await thread.start_or_steer("") == NotSubmitted(inputs.EmptyInput())
        hold.release()
        await thread.wait(turn_id)
        assert texts(thread.history) == ["First", "One.", "Second", "Two."]
        assert isinstance(await thread.start_or_steer("Third"), Started)
        assert len(thread.turns) == 2


async def test_steer_never_starts_a_turn():
    """ROUTE-4: it needs a running turn, and the right one."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold])) as thread:
        assert await thread.steer("Left", "old") == NotSubmitted(inputs.NoActiveTurn())
        assert thread.turns == ()
        turn_id = await begin(thread, hold)
        mismatch = inputs.ExpectedTurnMismatch(expected="old", actual=turn_id)
        assert await thread.steer("Left", "old") == NotSubmitted(mismatch)
        assert await thread.steer("Left", turn_id) == Steered(turn_id, saved=True)


@pytest.mark.parametrize("mode", [inputs.StartIfIdle(), inputs.Steer("old"), inputs.StartOrSteer()])
async def test_refused_input_changes_nothing(mode):
    """ROUTE-6: `NotSubmitted` applies no settings or options, and adds no pending input."""
    hold, trace = pause(), Trace()
    request = turn_request("No", model="other", schema=SCHEMA, parent="p", root="r")
    request = evolve(request, additional_context={"a": inputs.ContextEntry("A")})
    async with open_thread(model=ScriptedModel([hold]), trace=trace) as thread:
        await begin(thread, hold)
        before = thread.settings, thread.turns, thread.history, trace.events
        assert isinstance(await thread.perform(ops.TurnInput(request, mode)), NotSubmitted)
        assert (thread.settings, thread.turns, thread.history, trace.events) == before


async def test_the_order_of_an_idle_starts_checks():
    """ROUTE-7: trigger mail, then Plan mode, then a running turn."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold]), collaboration_mode=PLAN) as thread:
        await begin(thread, hold)
        assert await thread.start_if_idle("Hello") == NotSubmitted(inputs.NotIdle())
        assert await thread.start_if_idle(NOTE) == NotSubmitted(inputs.PlanMode())
        await thread.submit(mail("Wake up", trigger=True))
        assert await thread.start_if_idle(NOTE) == NotSubmitted(inputs.PendingTriggerTurn())
        assert thread.statistics().waiting_mail == 1


async def test_only_one_of_two_idle_starts_wins():
    """ROUTE-7: the last check and taking the slot are one step."""
    async with open_thread(model=ScriptedModel([pause()])) as thread:
        winner = await thread.submit(ops.TurnInput(turn_request("A"), inputs.StartIfIdle()))
        assert await thread.start_if_idle("B") == NotSubmitted(inputs.NotIdle())
        assert [turn.id for turn in thread.turns] == [winner]


@pytest.mark.parametrize("automatic", [NOTE, NOTHING, mail("Psst").communication])
async def test_in_plan_mode_only_a_user_starts_a_turn(automatic):
    """ROUTE-8: any idle start without user content is automatic work."""
    async with open_thread(model=ScriptedModel([pause()]), collaboration_mode=PLAN) as thread:
        assert await thread.start_if_idle(automatic) == NotSubmitted(inputs.PlanMode())
        assert isinstance(await thread.start_if_idle("Plan it"), Started)


async def test_bad_settings_leave_the_thread_idle():
    """ROUTE-9: a settings failure releases the slot."""
    async with open_thread(model=ScriptedModel([say("Hi.")])) as thread:
        with pytest.raises(InvalidRequest, match="max_steps"):
            await thread.start_if_idle(turn_request("Bad", max_steps=0))
        await thread.run("Good")
        assert texts(thread.history) == ["Good", "Hi."]


async def test_an_idle_start_passes_the_users_input_to_the_model():
    """ROUTE-10: the input, with all its parts, is the turn's prompt."""
    model = ScriptedModel([say("A cat.")])
    async with open_thread(model=model) as thread:
        started = await thread.start_if_idle(["What is it?", inputs.Image("data:image/png,cat")])
        await thread.wait(started.turn_id)
    [prompt] = model.requests[0].input
    assert prompt.role == "user"
    assert prompt.content == (
        items.InputText("What is it?"),
        items.InputImage("data:image/png,cat"),
    )


@pytest.mark.parametrize(("work", "sent"), [(NOTE, (NOTE.item,)), (NOTHING, ())])
async def test_automatic_work_adds_no_user_message(work, sent):
    """ROUTE-11: the model gets the item and nothing else."""
    model, trace = ScriptedModel([say("Noted.")]), Trace()
    async with open_thread(model=model, trace=trace) as thread:
        await thread.run(work)
    assert model.requests[0].input == sent
    assert not only(trace.events, events.UserMessage)


async def test_the_order_of_a_steers_checks():
    """ROUTE-12: kind of input, settings, a running turn, its id, content, schema."""
    hold, empty = pause(), turn_request("", schema=SCHEMA)
    async with open_thread(model=ScriptedModel([hold])) as thread:
        with pytest.raises(InvalidRequest, match="user"):
            await thread.start_or_steer(turn_request(NOTE, max_steps=0))
        with pytest.raises(InvalidRequest, match="max_steps"):
            await thread.steer(turn_request("", max_steps=0), "old")
        assert (await thread.steer(empty, "old")).reason == inputs.NoActiveTurn()
        turn_id = await begin(thread, hold)
        assert isinstance((await thread.steer(empty, "old")).reason, inputs.ExpectedTurnMismatch)
        assert (await thread.steer(empty, turn_id)).reason == inputs.EmptyInput()


async def test_automatic_work_cannot_switch_to_plan_mode():
    """ROUTE-14: overrides that lead to Plan mode refuse it too."""
    async with open_thread(model=ScriptedModel([])) as thread:
        reply = await thread.start_if_idle(turn_request(NOTE, collaboration_mode=PLAN))
        assert reply == NotSubmitted(inputs.PlanMode())
        assert thread.settings.collaboration_mode.mode == "default"


@pytest.mark.parametrize(
    ("running", "steered", "fits"),
    [
        (SCHEMA, None, True),
        (SCHEMA, dict(reversed(SCHEMA.items())), True),
        (SCHEMA, {"type": "string"}, False),
        (None, SCHEMA, False),
    ],
)
async def test_a_steers_schema_must_be_the_turns(running, steered, fits):
    """ROUTE-15: no schema fits any turn, and key order is ignored."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold])) as thread:
        turn_id = await begin(thread, hold, turn_request("First", schema=running))
        reply = await thread.start_or_steer(turn_request("Second", schema=steered))
    mismatch = NotSubmitted(inputs.ActiveTurnOutputSchemaMismatch())
    assert reply == (Steered(turn_id, saved=True) if fits else mismatch)


async def test_empty_input_starts_a_turn_without_a_message():
    """ROUTE-16: `StartOrSteer` does not look at Plan mode."""
    async with open_thread(model=ScriptedModel([say("Well?")]), collaboration_mode=PLAN) as thread:
        await thread.wait((await thread.start_or_steer(NOTHING)).turn_id)
        assert texts(thread.history) == ["Well?"]


async def test_a_steer_waits_quietly():
    """ROUTE-17: it joins pending input after its context, emits nothing and cancels nothing."""
    hold, trace = pause(), Trace()
    model = ScriptedModel([[hold, say("One.")], say("Two.")])
    steer = TurnInputRequest(user("Second"), additional_context={"k": inputs.ContextEntry("Aside")})
    async with open_thread(model=model, trace=trace) as thread:
        turn_id = await begin(thread, hold)
        before = trace.events
        await thread.steer(steer, turn_id)
        await wait_all_tasks_blocked()
        assert trace.events == before
        hold.release()
        await thread.wait(turn_id)
    _, one, context, second = texts(model.requests[1].input)
    assert (one, second) == ("One.", "Second")
    assert "Aside" in context


async def test_only_news_in_the_additional_context_is_sent():
    """ROUTE-18: each request replaces the map; its new entries go first, in key order."""
    a, b = inputs.ContextEntry("Apple", "application"), inputs.ContextEntry("Berry")

    async def news(**context):
        known = len(thread.history)
        await thread.run(TurnInputRequest(user("Go"), additional_context=context))
        *added, _prompt, _answer = thread.history[known:]
        fruit = ("Apple", "Berry", "Cherry")
        return [(item.role, name) for item in added for name in fruit if name in item.text]

    async with open_thread(model=ScriptedModel(lambda _: say("OK."))) as thread:
        assert await news(b=b, a=a) == [("developer", "Apple"), ("user", "Berry")]
        assert await news(a=a, b=inputs.ContextEntry("Cherry")) == [("user", "Cherry")]
        assert await news() == []
        assert await news(a=a) == [("developer", "Apple")]


async def test_a_users_turn_is_its_own_root_until_other_work_joins_it():
    """ROUTE-19, ROUTE-20: a steer with a parent and another root makes the root ambiguous."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold])) as thread:
        turn_id = await begin(thread, hold)
        await thread.steer(turn_request("No parent", root="other"), turn_id)
        await thread.steer(turn_request("Same root", parent="p", root=turn_id), turn_id)
        assert thread.active_turn.root_turn_id == turn_id
        await thread.steer(turn_request("Another root", parent="p", root="other"), turn_id)
        assert thread.active_turn.root_turn_id is None
