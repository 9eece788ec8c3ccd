"""MAIL: the mailbox, and the turns that it starts."""

import re

import pytest
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    CollaborationMode,
    ModeSettings,
    NotSubmitted,
    ToolContext,
    inputs,
    items,
    open_thread,
    ops,
    tool,
)
from codex_trio.ports import Completion
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import begin, mail, texts, turn_request


def letters(history):
    """The mail in a history. These tests send only "letter 1", "letter 2" and so on."""
    return [int(number) for number in re.findall(r"letter (\d)", " ".join(texts(history)))]


@tool
async def sleep(context: ToolContext) -> str:
    await context.wait_for_input()
    return "Woken."


@tool
async def noop() -> None:
    pass


@pytest.mark.parametrize("mode", ["default", "plan"])
async def test_mail_waits_until_trigger_mail_starts_a_turn(mode):
    """MAIL-1, MAIL-2, MAIL-3, MAIL-5, MAIL-6: it reads all of it in order, even in Plan mode."""
    model = ScriptedModel([say("Read.")])
    mode = CollaborationMode(mode, ModeSettings("scripted"))
    async with open_thread(model=model, collaboration_mode=mode) as thread:
        await thread.submit(mail("letter 1"))
        await thread.submit(mail("letter 2"))
        await wait_all_tasks_blocked()
        assert (thread.turns, thread.history, thread.statistics().waiting_mail) == ((), (), 2)

        id = await thread.submit(mail("letter 3", trigger=True))
        assert (await thread.wait(id)).text == "Read."
        assert thread.statistics().waiting_mail == 0
    assert letters(model.requests[0].input) == [1, 2, 3]
    assert len(model.requests[0].input) == 3


async def test_mail_joins_a_turn_that_is_still_at_work():
    """MAIL-6, MAIL-7: it aborts nothing, and the next step has it."""
    hold = pause()
    model = ScriptedModel([[hold, call("noop")], say("Done.")])
    async with open_thread(model=model, tools=[noop]) as thread:
        turn_id = await begin(thread, hold)
        await thread.perform(mail("letter 1", trigger=True))
        hold.release()
        await thread.wait(turn_id)
    assert len(thread.turns) == 1
    assert letters(model.requests[1].input) == [1]


@pytest.mark.parametrize("trigger", [False, True])
async def test_mail_after_the_final_answer_is_for_the_next_turn(trigger):
    """MAIL-4, MAIL-5, MAIL-8, MAIL-10: trigger mail then starts one, with an id of its own."""
    hold = pause()
    model = ScriptedModel([[say("Final."), hold], say("Read.")])
    async with open_thread(model=model) as thread:
        await begin(thread, hold)
        mail_id = await thread.submit(mail("letter 1", trigger=trigger))
        await wait_all_tasks_blocked()
        hold.release()
        await wait_all_tasks_blocked()
        answers = [turn.last_agent_message for turn in thread.turns]
        assert answers == (["Final.", "Read."] if trigger else ["Final."])
        assert mail_id not in [turn.id for turn in thread.turns]
        assert thread.statistics().waiting_mail == (0 if trigger else 1)


@pytest.mark.parametrize("message", [say("Looking.", phase="commentary"), say("")])
async def test_commentary_and_empty_messages_are_not_final(message):
    """MAIL-8: mail that follows them prolongs the turn."""
    hold = pause()
    async with open_thread(model=ScriptedModel([[message, hold], say("Read.")])) as thread:
        turn_id = await begin(thread, hold)
        await thread.perform(mail("letter 1"))
        hold.release()
        assert (await thread.wait(turn_id)).text == "Read."


@pytest.mark.parametrize("more", ["steer", call("noop"), Completion(end_turn=False)])
async def test_more_work_reopens_the_turn_to_mail(more):
    """MAIL-9: a steer, a tool call or a continuation does."""
    hold = pause()
    rest = [] if more == "steer" else [more]
    model = ScriptedModel([[say("Final."), hold, *rest], say("Read.")])
    async with open_thread(model=model, tools=[noop]) as thread:
        turn_id = await begin(thread, hold)
        await thread.perform(mail("letter 1"))
        if more == "steer":
            await thread.steer("And this", turn_id)
        hold.release()
        await thread.wait(turn_id)
    assert letters(model.requests[1].input) == [1]


async def test_trigger_mail_starts_a_turn_after_an_interrupt():
    """MAIL-4, MAIL-11, G3: the mailbox survives it."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold, say("Read.")])) as thread:
        await begin(thread, hold)
        await thread.submit(mail("letter 1", trigger=True))
        await thread.interrupt()
        await wait_all_tasks_blocked()
        assert [turn.status for turn in thread.turns] == ["interrupted", "completed"]
        assert letters(thread.history) == [1]


async def test_shutdown_leaves_mail_for_the_next_owner():
    """MAIL-4, MAIL-11, G3: teardown starts no turn, and the stored mail goes before new work."""
    hold, store = pause(), MemoryStore()
    model = ScriptedModel([hold, say("Read.")])
    async with open_thread(model=model, store=store) as thread:
        await begin(thread, hold)
        await thread.submit(mail("letter 1", trigger=True))
        await thread.shutdown()
    assert len(thread.turns) == 1
    async with open_thread(model=model, store=store, resume=thread.id) as resumed:
        assert await resumed.start_if_idle("Me first") == NotSubmitted(inputs.PendingTriggerTurn())
        await wait_all_tasks_blocked()
        assert letters(resumed.history) == [1]


async def test_waiting_mail_reaches_a_model_that_calls_no_tools():
    """MAIL-12, G3: a turn's start takes it along with the prompt."""
    model = ScriptedModel([say("Done.")])
    async with open_thread(model=model) as thread:
        await thread.submit(mail("letter 1"))
        await thread.run("Any news?")
    assert letters(model.requests[0].input) == [1]


async def test_mail_is_not_lost_with_a_turn_that_never_read_it():
    """MAIL-12, G3: it is delivered once, by a later turn."""
    hold = pause()
    model = ScriptedModel([hold, call("noop"), say("Read.")])
    async with open_thread(model=model, tools=[noop]) as thread:
        await thread.submit(mail("letter 1"))
        await begin(thread, hold)
        await thread.interrupt()
        await thread.run("Again")
        assert letters(thread.history) == [1]


@pytest.mark.parametrize(
    "item", [say("Looking.", phase="commentary"), items.Reasoning((items.SummaryText("Hm."),), "r")]
)
async def test_waiting_mail_cuts_a_step_short(item):
    """MAIL-13: after a finished reasoning or commentary item."""
    hold = pause()
    model = ScriptedModel([[hold, item, say("Never said.")], say("Read.")])
    async with open_thread(model=model) as thread:
        turn_id = await begin(thread, hold)
        await thread.perform(mail("letter 1"))
        hold.release()
        await thread.wait(turn_id)
    assert letters(model.requests[1].input) == [1]
    assert "Never said." not in texts(thread.history)


@pytest.mark.parametrize(
    ("trigger", "parent", "root", "inherited"),
    [
        (True, "p", "r", ("p", "r")),
        (False, "other", "other", ("p", "r")),
        (True, "other", "r", (None, "r")),
        (True, "p", "other", ("p", None)),
        (True, " ", "r", (None, None)),
        (True, None, "r", (None, None)),
    ],
)
async def test_a_turn_inherits_the_lineage_that_its_mail_agrees_on(
    trigger, parent, root, inherited
):
    """MAIL-14: only trigger mail counts, and a root needs a parent."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold, pause()])) as thread:
        await begin(thread, hold)
        await thread.submit(mail("A", trigger=True), parent_turn_id="p", root_turn_id="r")
        await thread.submit(mail("B", trigger=trigger), parent_turn_id=parent, root_turn_id=root)
        await thread.interrupt()
        await wait_all_tasks_blocked()
        assert (thread.active_turn.parent_turn_id, thread.active_turn.root_turn_id) == inherited


@pytest.mark.parametrize(("root", "after"), [("ours", "ours"), ("theirs", None)])
async def test_mail_from_another_root_makes_the_root_ambiguous(root, after):
    """MAIL-15: once it joins the turn."""
    hold = pause()
    async with open_thread(model=ScriptedModel([hold, say("Read.")])) as thread:
        turn_id = await begin(thread, hold, turn_request("First", parent="p", root="ours"))
        await thread.perform(mail("A", trigger=True), parent_turn_id="p", root_turn_id=root)
        hold.release()
        await thread.wait(turn_id)
    assert [turn.root_turn_id for turn in thread.turns] == [after]


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize("op", [mail("Psst"), ops.TurnInput(turn_request("Hey"))])
async def test_input_wakes_a_waiting_tool(op, is_early):
    """MAIL-16: a steer or mail does, also one that came before the tool began."""
    hold = pause()
    model = ScriptedModel([[hold, call("sleep")], say("Up.")])
    async with open_thread(model=model, tools=[sleep]) as thread:
        turn_id = await begin(thread, hold)
        if not is_early:
            hold.release()
            await wait_all_tasks_blocked()
            assert len(model.requests) == 1
        await thread.perform(op)
        hold.release()
        await thread.wait(turn_id)
    assert "Woken." in texts(thread.history)
