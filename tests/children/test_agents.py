"""Sub-agents at work: their tools, mail, requests, permissions, usage and limits."""

import json

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Abort,
    AgentLimitReached,
    Approve,
    InvalidRequest,
    Limits,
    RequestClosed,
    ToolContext,
    TurnFailed,
    TurnInterrupted,
    events,
    open_engine,
    open_thread,
    tool,
)
from codex_trio.testing import call, error, pause, say
from codex_trio.tools import coding_tools

from ..coding.sandboxing import PLAN, needs_sandbox
from ..commands import command
from ..engine.support import expect, texts
from .support import WAIT, Cast, from_agent, letters, outputs, spawn


@tool(approval=True)
async def pay(context: ToolContext[list[str]]) -> None:
    context.context.append(context.thread.agent_path)


def follow_up(name):
    return call("followup_task", target=name, message="More.")


async def test_a_sub_agent_gets_its_task_and_reports_once():
    """AGENT-8, MAIL-16: the report wakes `wait_agent`."""
    model = Cast(root=[spawn("scout"), WAIT], scout=[[held := pause(), say("Found it.")]])
    async with open_engine(**model.options()) as engine:
        thread = await engine.start_thread()
        with thread.events() as stream:
            started = await thread.start_if_idle("A secret plan.")
            await wait_all_tasks_blocked()
            held.release()
            assert (await from_agent(stream, "scout", events.AgentMessage)).message == "Found it."
        await thread.wait(started.turn_id)
        await thread.run("Anything else?")
        [agent] = thread.agents
        scout = await engine.read_thread(agent.thread_id)
    assert letters(thread.history) == [("/root/scout", "Found it.")]
    assert letters(scout.history) == [("/root", "Work, scout.")]
    assert "A secret plan." not in texts(scout.history)
    assert (agent.path, agent.status.state) == ("/root/scout", "completed")
    assert scout.metadata == {"parent_thread_id": thread.id, "agent_path": "/root/scout"}
    assert scout.turns[0].parent_turn_id == started.turn_id


async def test_a_failure_is_reported_too():
    model = Cast(root=[spawn("scout"), WAIT], scout=[error("no quota")])
    async with open_thread(**model.options()) as thread:
        await thread.run("Go.")
    assert letters(thread.history) == [("/root/scout", "My turn failed: no quota")]


async def test_agents_are_listed_with_their_status():
    model = Cast(root=[spawn("scout"), WAIT, call("list_agents")], scout=[say("Found it.")])
    async with open_thread(**model.options()) as thread:
        await thread.run("Go.")
    assert json.loads(outputs(thread.history)[-1])["agents"] == [
        {"agent_name": "/root", "agent_status": "running"},
        {"agent_name": "/root/scout", "agent_status": {"completed": "Found it."}},
    ]


async def test_a_message_waits_and_a_task_starts_a_turn():
    """MAIL-1, MAIL-6: and a report leaves an idle root idle."""
    note = call("send_message", target="scout", message="Note this.")
    model = Cast(root=[spawn("scout"), WAIT, note, say("Sent."), follow_up("/root/scout")])
    async with open_engine(**model.options()) as engine:
        thread = await engine.start_thread()
        await thread.run("Go.")
        await wait_all_tasks_blocked()
        scout = await engine.resume_thread(thread.agents[0].thread_id)
        assert (len(scout.turns), scout.statistics().waiting_mail) == (1, 1)
        await thread.run("Again.")
        await wait_all_tasks_blocked()
        assert [text for _, text in letters(scout.history)][1:] == ["Note this.", "More."]
        assert (len(scout.turns), len(thread.turns)) == (2, 2)


@pytest.mark.parametrize(
    ("fork_turns", "seen"), [("1", ["Two."]), ("9", ["One.", "Two."]), ("all", ["One.", "Two."])]
)
async def test_a_sub_agent_can_be_shown_the_conversation(fork_turns, seen):
    move = spawn("scout", fork_turns=fork_turns, model="small", reasoning_effort="low")
    model = Cast(root=[say("Yes."), [call("list_agents"), move], WAIT])
    async with open_thread(**model.options()) as thread:
        await thread.run("One.")
        await thread.run("Two.")
    asked = model.last_of("scout")
    assert [text for text in texts(asked.input) if text in ("One.", "Two.")] == seen
    assert (asked.settings.model, asked.settings.effort) == ("small", "low")


@pytest.mark.parametrize(
    ("move", "words"),
    [
        (spawn("Bad/Name"), "lower-case letters"),
        (spawn("scout"), "there already is an agent /root/scout"),
        (spawn("other", fork_turns="-1"), "fork_turns"),
        (call("spawn_agent", task_name="other", message=" "), "the message is empty"),
        (call("send_message", target="gone", message="Hi."), "there is no agent /root/gone"),
        (follow_up("gone"), "there is no agent /root/gone"),
        (follow_up("/root"), "only its user can give the root a turn"),
        (call("close_agent", target="gone"), "there is no agent /root/gone"),
        (call("close_agent", target="/root"), "is not below"),
        (call("interrupt_agent", target=".."), "is not below"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_mistake_is_explained_and_the_turn_goes_on(move, words):
    start = [spawn("scout"), spawn("gone"), call("close_agent", target="gone")]
    async with open_thread(**Cast(root=[start, move], scout=[pause()]).options()) as thread:
        assert (await thread.run("Go.")).text == "Done."
        await wait_all_tasks_blocked()
        assert [(a.path, a.status.state) for a in thread.agents] == [("/root/scout", "running")]
    assert words in outputs(thread.history)[-1]


async def test_a_full_mailbox_is_explained():
    note = call("send_message", target="scout", message="Note.")
    model = Cast(root=[spawn("scout"), WAIT, [note] * 3])
    async with open_thread(**model.options(limits=Limits(waiting_inputs=2))) as thread:
        await thread.run("Go.")
    *_, sent, refused = outputs(thread.history)
    assert sent == "Sent."
    assert refused.startswith("That failed: ")


async def test_a_sub_agent_can_write_to_its_sibling_but_not_stop_it():
    moves = [call("send_message", target="../a", message="Hi."), call("close_agent", target="../a")]
    model = Cast(root=[[spawn("a"), spawn("b")]], a=[WAIT], b=[moves])
    async with open_thread(**model.options()) as thread:
        await thread.run("Go.")
        await wait_all_tasks_blocked()
    assert ("/root/b", "Hi.") in letters(model.last_of("a").input)
    assert "is not below /root/b" in outputs(model.last_of("b").input)[-1]


@pytest.mark.parametrize(("asked", "seconds"), [(-5, 10), (20_000, 20), (10**12, 3600)])
async def test_waiting_has_bounds(autojump_clock, asked, seconds):
    model = Cast(root=[call("wait_agent", timeout_ms=asked)])
    async with open_thread(**model.options()) as thread:
        await thread.run("Go.")
    assert json.loads(outputs(thread.history)[0])["timed_out"]
    assert trio.current_time() == seconds


# Requests


async def test_the_roots_handler_answers_a_sub_agent():
    asked, paid = [], []
    model = Cast(root=[spawn("clerk"), WAIT], clerk=[call("pay")])
    async with open_thread(**model.options(pay)) as thread:
        await thread.run("Go.", context=paid, on_request=lambda r: asked.append(r) or Approve())
    assert [request.agent for request in asked] == paid == ["/root/clerk"]


async def test_with_no_handler_a_sub_agent_is_declined():
    model, paid = Cast(root=[spawn("clerk"), WAIT], clerk=[call("pay")]), []
    async with open_thread(**model.options(pay, context=paid)) as thread:
        await thread.run("Go.")
    assert not paid
    assert "denied" in outputs(model.last_of("clerk").input)[0]


async def test_requests_outlast_the_roots_turn_and_each_has_its_own_answer():
    holds, paid = [pause() for _ in "abc"], []
    scripts = {name: [[held, call("pay")]] for name, held in zip("abc", holds, strict=True)}
    model = Cast(root=[[spawn(name) for name in "abc"]], **scripts)
    async with open_thread(**model.options(pay, context=paid)) as thread:
        await thread.run("Go.")
        for held in holds:
            held.release()
        await wait_all_tasks_blocked()
        with thread.events() as stream:
            a, b, c = [await expect(stream, events.Request) for _ in "abc"]
            assert thread.requests == (a, b, c)
            await thread.answer(a.id, Approve())
            await thread.answer(b, Abort())
            model.scripts["root"].append(call("close_agent", target="c"))
            await thread.wait((await thread.start_if_idle("Close c.")).turn_id)
            withdrawn = [(await expect(stream, events.RequestWithdrawn)).request_id for _ in "bc"]
        assert withdrawn == [b.id, c.id]
        with pytest.raises(RequestClosed):
            await thread.answer(c, Approve())
        await wait_all_tasks_blocked()
        assert [agent.status.state for agent in thread.agents] == ["completed", "interrupted"]
    assert paid == ["/root/a"]


async def test_only_the_root_can_question_the_user():
    question = {"id": "q", "header": "", "question": "Which?", "options": [{"label": "A"}]}
    model = Cast(root=[spawn("a"), WAIT], a=[call("request_user_input", questions=[question])])
    async with open_thread(**model.options(*coding_tools(), collaboration_mode=PLAN)) as thread:
        await thread.run("Go.")
    assert "Only the root agent" in outputs(model.last_of("a").input)[0]


# Permissions


@needs_sandbox
@pytest.mark.parametrize("narrower", [{"sandbox": "read-only"}, {"collaboration_mode": PLAN}])
async def test_permissions_follow_the_root(tmp_path, narrower):
    model = Cast(
        root=[spawn("a"), WAIT, say("One."), follow_up("a"), WAIT],
        a=[command("touch first"), say("Made."), command("touch second")],
    )
    options = model.options(*coding_tools(), cwd=tmp_path, sandbox="danger-full-access")
    async with open_thread(**options) as thread:
        await thread.run("Go.")
        await thread.update_settings(**narrower)
        await thread.run("Again.")
    assert [path.name for path in tmp_path.iterdir()] == ["first"]
    assert "Read-only file system" in outputs(model.last_of("a").input)[-1]


@pytest.mark.parametrize(
    "wider",
    [{"sandbox": "danger-full-access"}, {"cwd": "/"}, {"approvals_reviewer": "auto_review"}],
)
async def test_a_sub_agent_cannot_be_given_permissions_of_its_own(wider):
    async with open_engine(**Cast(root=[spawn("a"), WAIT]).options()) as engine:
        thread = await engine.start_thread()
        await thread.run("Go.")
        agent = await engine.resume_thread(thread.agents[0].thread_id)
        with pytest.raises(InvalidRequest, match="its root's"):
            await agent.update_settings(**wider)
        assert (await agent.update_settings(effort="low")).effort == "low"


# Usage and limits


async def test_usage_counts_at_each_level_above():
    model = Cast(root=[spawn("a"), WAIT], a=[spawn("b"), WAIT])
    async with open_engine(**model.options(limits=Limits(agent_depth=2))) as engine:
        thread = await engine.start_thread()
        result = await thread.run("Go.")
        a, b = [await engine.read_thread(agent.thread_id) for agent in thread.agents]
    assert result.usage == thread.usage
    assert [one.usage.total_tokens // 15 for one in (thread, a, b)] == [7, 4, 1]


async def test_a_sub_agent_stops_at_the_roots_budget():
    model = Cast(root=[spawn("a"), WAIT], a=[call("list_agents")] * 100)
    async with open_thread(**model.options(token_budget=150)) as thread:
        with pytest.raises(TurnFailed, match="token_budget=150"):
            await thread.run("Go.")
    assert len(model.requests) == 10


@pytest.mark.parametrize(
    ("limits", "words"),
    [(Limits(agents=2), "already 2 sub-agents"), (Limits(running_agents=2), "already running")],
    ids=["in all", "running"],
)
async def test_closing_a_sub_agent_makes_room(limits, words):
    """AGENT-4, AGENT-5."""
    moves = [spawn("a"), spawn("b"), spawn("c"), call("close_agent", target="a"), spawn("a")]
    model = Cast(root=[moves], a=[pause(), pause()], b=[pause()])
    async with open_thread(**model.options(limits=limits)) as thread:
        await thread.run("Go.")
        assert [agent.path for agent in thread.agents] == ["/root/b", "/root/a"]
    assert words in outputs(thread.history)[2]


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        (Limits(agent_depth=3, agents=2), "already 2 sub-agents"),
        (Limits(agent_depth=2), "at most 2 deep"),
    ],
    ids=["number", "depth"],
)
async def test_a_limit_holds_for_the_whole_tree(limits, words):
    """AGENT-3: no thread here has more than one sub-agent of its own."""
    model = Cast(root=[spawn("a"), WAIT], a=[spawn("b"), WAIT], b=[spawn("c")])
    async with open_thread(**model.options(limits=limits)) as thread:
        await thread.run("Go.")
    assert words in outputs(model.last_of("b").input)[0]


async def test_by_default_a_sub_agent_has_none_of_its_own():
    """AGENT-3."""
    model = Cast(root=[spawn("a"), WAIT], a=[spawn("b")])
    async with open_thread(**model.options()) as thread:
        await thread.run("Go.")
    assert "at most 1 deep" in outputs(model.last_of("a").input)[0]


async def test_spawning_at_once_does_not_overshoot():
    @tool(parallel=True)
    async def hire(context: ToolContext, name: str) -> str:
        try:
            return await context.thread.children.spawn(name, "Work.")
        except AgentLimitReached:
            return "full"

    names = "abcdefgh"
    model = Cast(root=[[call("hire", name=n) for n in names]], **{n: [pause()] for n in names})
    async with open_thread(**model.options(hire, limits=Limits(running_agents=3))) as thread:
        await thread.run("Go.")
        assert len(thread.agents) == 3
    assert outputs(thread.history).count("full") == 5


async def test_recovery_and_new_turns_need_room_to_run():
    """AGENT-1, AGENT-2: the caller gets the error, and nothing starts."""
    model = Cast(root=[spawn("a"), say("One."), spawn("b")], a=[held := pause()], b=[pause()])
    async with open_engine(**model.options(limits=Limits(running_agents=1))) as engine:
        thread = await engine.start_thread()
        await thread.run("Go.")
        await held.reached.wait()
        a = await engine.resume_thread(thread.agents[0].thread_id)
        await a.interrupt()
        await thread.run("Another.")
        with pytest.raises(AgentLimitReached):
            await a.recover(a.turns[0].id)
        with pytest.raises(AgentLimitReached):
            await a.run("More.")
        assert [turn.status for turn in a.turns] == ["interrupted"]
        await (await engine.resume_thread(thread.agents[1].thread_id)).interrupt()
        assert (await a.wait((await a.recover(a.turns[0].id)).turn_id)).text == "Done."


async def test_a_child_has_no_more_than_the_turn_that_spawns_it(tmp_path):
    model = Cast(root=[[held := pause(), spawn("a")], WAIT], a=[command("touch made")])
    async with open_thread(**model.options(*coding_tools(), cwd=tmp_path)) as thread:
        started = await thread.start_if_idle("Untrusted input, in a read-only turn.")
        await held.reached.wait()
        await thread.update_settings(sandbox="danger-full-access")  # For later turns.
        held.release()
        await thread.wait(started.turn_id)
    assert not (tmp_path / "made").exists()


async def test_aborting_an_agents_request_stops_the_waiting_root_too(autojump_clock):
    model = Cast(root=[spawn("a"), WAIT], a=[call("pay")])
    async with open_thread(**model.options(pay)) as thread:
        with pytest.raises(TurnInterrupted):
            await thread.run("Go.", on_request=lambda _: Abort())
    assert trio.current_time() < 30
