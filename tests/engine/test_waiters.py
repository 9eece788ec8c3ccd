"""Requests, and how answers find them."""

from contextlib import asynccontextmanager

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Abort,
    Approve,
    ApproveForSession,
    Deny,
    InvalidRequest,
    RequestClosed,
    ToolContext,
    TurnInterrupted,
    answers,
    events,
    open_thread,
    ops,
    tool,
)
from codex_trio.protocol import records
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, call, say

from .support import expect, names, only, until
from .test_services import FakeService, fail, hang

NETWORK = answers.Permissions(answers.NetworkPermissions(enabled=True))
EXEC = events.ExecApprovalRequest(("git", "log"), "/")
PATCH = events.ApplyPatchApprovalRequest({"a.py": {}})
QUESTION = events.RequestUserInput((events.Question("size", "Which size?"),))
PERMISSION = events.RequestPermissions(NETWORK)
DYNAMIC = events.DynamicToolCallRequest("find", {})
FORM = events.ElicitationRequest("shop", 1, {})

LARGE = answers.UserAnswers({"size": answers.QuestionAnswer(("large",))})
GRANT = answers.PermissionGrant(NETWORK)
FOUND = answers.DynamicToolResult((), success=True)
RULE = answers.ApproveWithRule(("git", "log"))

each_kind = pytest.mark.parametrize(
    ("question", "answer", "op_for"),
    [
        (EXEC, Approve(), lambda asked: ops.ExecApproval(asked.id, Approve())),
        (PATCH, Approve(), lambda asked: ops.PatchApproval(asked.id, Approve())),
        (QUESTION, LARGE, lambda asked: ops.UserInputAnswer(asked.turn_id, LARGE)),
        (PERMISSION, GRANT, lambda asked: ops.RequestPermissionsResponse(asked.call_id, GRANT)),
        (DYNAMIC, FOUND, lambda asked: ops.DynamicToolResponse(asked.call_id, FOUND)),
        (FORM, answers.Elicited("cancel"), lambda _: ops.ResolveElicitation("shop", 1, "cancel")),
    ],
    ids=["exec", "patch", "question", "permission", "dynamic", "elicitation"],
)


@asynccontextmanager
async def asking(*questions, before=(), **options):
    """A turn with a parallel call for each question, once they wait. Gives what they `got`."""
    got = []

    @tool(parallel=True)
    async def ask(context: ToolContext, index: int) -> None:
        """Ask the client."""
        got.append(await context.ask(questions[index]))

    model = ScriptedModel([[call("ask", index=i) for i in range(len(questions))], say("Done.")])
    async with open_thread(model=model, tools=[ask], **options) as thread:
        with thread.events() as stream:
            for op in before:
                await thread.submit(op)
            await thread.start_or_steer("Ask")
            await wait_all_tasks_blocked()
            yield thread, stream, got


async def deliver(thread, *answer_ops):
    for op in answer_ops:
        await thread.submit(op)
    await wait_all_tasks_blocked()


async def test_a_request_is_open_before_anyone_hears_of_it():
    """WAIT-1: the waiter is registered before the event is emitted."""
    open_then = []

    def observe(event):
        if isinstance(event.msg, events.Request):
            open_then.append(event.msg in thread.requests)

    async def watch(service):
        service.thread.watch(observe)

    service = FakeService(ops.RefreshMcpServers, on_start=watch)
    async with refunding([], services=[service]) as thread:
        await thread.perform(ops.RefreshMcpServers())
        await thread.run("Refund")
    assert open_then == [True]


@each_kind
async def test_an_answer_is_matched_by_its_own_id(question, answer, op_for):
    """WAIT-2, WAIT-5, WAIT-11: each kind has its key, and an answer starts no turn."""
    async with asking(question) as (thread, _, got):
        await deliver(thread, op_for(*thread.requests))
        assert got == [answer]
        assert [turn.status for turn in thread.turns] == ["completed"]


async def test_a_submission_id_is_no_key():
    """WAIT-2: the id of the submission that began the turn answers no approval."""
    async with asking(EXEC) as (thread, _, got):
        await deliver(thread, ops.ExecApproval(thread.active_turn.id, Approve()))
        assert (got, len(thread.requests)) == ([], 1)


@each_kind
async def test_a_request_is_answered_once(question, answer, op_for):
    """WAIT-3: delivery removes the waiter."""
    async with asking(question, PATCH) as (thread, stream, got):
        asked, other = sorted(thread.requests, key=lambda request: request.call_id)
        await deliver(thread, op_for(asked), op_for(asked))
        assert (got, thread.requests) == ([answer], (other,))
        with pytest.raises(RequestClosed):
            await thread.answer(asked, answer)
        await thread.interrupt()
        assert len(only(await until(stream), events.RequestAnswered)) == 1


async def test_an_early_answer_is_not_kept(caplog):
    """WAIT-4: an answer with no waiter is logged and dropped."""
    caplog.set_level("DEBUG", "codex_trio")
    early = [ops.DynamicToolResponse("call_1_0", FOUND)]
    async with asking(DYNAMIC, before=early) as (thread, _, got):
        assert (got, [asked.call_id for asked in thread.requests]) == ([], ["call_1_0"])
        assert "dropping dynamic_tool_response" in caplog.text


@pytest.mark.parametrize(
    ("question", "op_for"),
    [
        (QUESTION, lambda asked: ops.UserInputAnswer(asked.call_id, LARGE)),
        (FORM, lambda _: ops.ResolveElicitation("bank", 1, "accept")),
        (FORM, lambda _: ops.ResolveElicitation("shop", 2, "accept")),
        (FORM, lambda _: ops.ResolveElicitation("shop", "1", "accept")),
        (PERMISSION, lambda asked: ops.DynamicToolResponse(asked.call_id, FOUND)),
        (DYNAMIC, lambda asked: ops.ExecApproval(asked.id, Approve())),
    ],
)
async def test_a_near_miss_answers_nothing(question, op_for):
    """WAIT-5, WAIT-10, WAIT-11: the whole key must match, in the right table."""
    async with asking(question) as (thread, _, got):
        await deliver(thread, op_for(*thread.requests))
        assert (got, len(thread.requests)) == ([], 1)


@pytest.mark.parametrize("kind", [ops.ExecApproval, ops.PatchApproval])
@pytest.mark.parametrize("matches", [True, False])
async def test_abort_interrupts_the_whole_turn(kind, matches):
    """WAIT-6, WAIT-12: `abort` reaches no waiter, and works even with an unknown id."""
    async with asking(EXEC, PATCH) as (thread, stream, got):
        await thread.submit(kind(thread.requests[0].id if matches else "unknown", Abort()))
        assert (await expect(stream)).reason == "interrupted"
        assert got == []


@pytest.mark.parametrize("kind", [ops.ExecApproval, ops.PatchApproval])
@pytest.mark.parametrize("decision", [ApproveForSession(), Deny("No."), answers.TimedOut(), RULE])
async def test_other_decisions_are_delivered(kind, decision):
    """WAIT-6, WAIT-11: either approval Op delivers any other decision."""
    async with asking(EXEC) as (thread, stream, got):
        await thread.submit(kind(thread.requests[0].id, decision))
        assert isinstance(await expect(stream), events.TurnComplete)
        assert got == [decision]


async def test_a_rule_is_stored_before_its_decision_is_delivered():
    """WAIT-7: the tool is still waiting while the rule store works."""
    stored = trio.Event()
    rules = FakeService(ops.ExecApproval, on_op=lambda _: stored.wait())
    async with asking(EXEC, services=[rules]) as (thread, stream, got):
        op = ops.ExecApproval(thread.requests[0].id, RULE)
        await deliver(thread, op)
        assert (rules.handed, got) == ([op], [])
        stored.set()
        await until(stream)
        assert got == [RULE]


@pytest.mark.parametrize("fault", [fail, hang])
@pytest.mark.parametrize("turn_id", ["any turn", None])
async def test_a_rule_that_cannot_be_stored_gives_a_warning(fault, turn_id, autojump_clock):
    """WAIT-7, WAIT-12: the decision goes ahead, and `turn_id` only labels the warning."""
    rules = FakeService(ops.ExecApproval, on_op=fault)
    async with asking(EXEC, services=[rules]) as (thread, stream, got):
        [asked] = thread.requests
        await thread.submit(ops.ExecApproval(asked.id, RULE, turn_id))
        seen = await until(stream)
    assert [e.id for e in seen if isinstance(e.msg, events.Warning)] == [turn_id or asked.id]
    assert got == [RULE]


async def test_the_rule_store_gets_every_rule_and_nothing_else():
    """WAIT-12: a rule is stored even if its id matches nothing."""
    rules = FakeService(ops.ExecApproval)
    async with asking(EXEC, services=[rules]) as (thread, _, _):
        stray = ops.ExecApproval("unknown", RULE)
        await deliver(thread, stray, ops.ExecApproval(thread.requests[0].id, Approve()))
        assert rules.handed == [stray]


async def test_an_elicitation_with_no_waiter_goes_to_mcp():
    """WAIT-8: during a turn and when idle, but not if a waiter took it."""
    mcp = FakeService(ops.ResolveElicitation)
    busy, taken, idle = (ops.ResolveElicitation("shop", n, "decline") for n in (0, 1, 2))
    async with asking(FORM, services=[mcp]) as (thread, stream, _):
        await deliver(thread, busy, taken)
        await until(stream)
        await deliver(thread, idle)
    assert mcp.handed == [busy, idle]


@pytest.mark.parametrize(
    ("action", "content", "delivered"),
    [
        ("accept", None, {}),
        ("accept", {"a": 1}, {"a": 1}),
        ("decline", {"a": 1}, None),
        ("cancel", {"a": 1}, None),
    ],
)
async def test_the_content_of_an_elicitation(action, content, delivered):
    """WAIT-9, WAIT-10: only `accept` has content, and always; `meta` is kept."""
    async with asking(FORM) as (thread, _, got):
        await deliver(thread, ops.ResolveElicitation("shop", 1, action, content, {"m": 1}))
    assert got == [answers.Elicited(action, delivered, {"m": 1})]


async def test_a_key_in_use_is_refused_at_once():
    """WAIT-13, strengthened: the first waiter stays, and the second call fails."""
    async with asking(FORM, FORM) as (thread, _, got):
        await thread.answer(*thread.requests, answers.Elicited("cancel"))
        await wait_all_tasks_blocked()
    assert len(got) == 1
    calls = [item for item in thread.turns[0].items if hasattr(item, "tool")]
    assert sorted(item.status for item in calls) == ["completed", "failed"]


async def test_questions_are_asked_one_at_a_time():
    """WAIT-5: questions share the turn's id as their key, so they queue."""
    async with asking(QUESTION, QUESTION) as (thread, _, got):
        [first] = thread.requests
        await thread.answer(first, LARGE)
        await wait_all_tasks_blocked()
        [second] = thread.requests
        with pytest.raises(RequestClosed):
            await thread.answer(first, LARGE)
        assert (got, thread.requests) == ([LARGE], (second,))


@each_kind
async def test_an_interrupt_withdraws_a_request(question, answer, op_for):
    """WAIT-15, G5: it is announced before the ending, and is never taken for an answer."""
    async with asking(question) as (thread, stream, got):
        [asked] = thread.requests
        await thread.interrupt()
        withdrawn = only(await until(stream), events.RequestWithdrawn)
        assert withdrawn == [events.RequestWithdrawn(asked.id, asked.turn_id)]
        await deliver(thread, op_for(asked))
        assert (got, thread.requests) == ([], ())


async def test_neither_time_nor_a_steer_wakes_a_waiter(autojump_clock):
    """WAIT-16, G5: waiting has no hidden deadline."""
    async with asking(EXEC) as (thread, _, got):
        await thread.start_or_steer("Hurry up")
        await trio.sleep(365 * 86400)
        assert (got, len(thread.requests)) == ([], 1)


@pytest.mark.parametrize(
    ("given", "granted"),
    [
        (answers.Permissions(NETWORK.network, answers.FilePermissions(write=("/",))), NETWORK),
        (answers.Permissions(), answers.Permissions()),
    ],
)
async def test_a_grant_is_cut_down_to_what_was_asked(given, granted):
    """WAIT-17: no more than was asked, and no more than was given."""
    async with asking(PERMISSION) as (thread, stream, got):
        await thread.answer(*thread.requests, answers.PermissionGrant(given))
        await until(stream)
    assert got == [answers.PermissionGrant(granted)]


async def test_a_strict_grant_for_the_session_is_empty():
    """WAIT-17: session scope cannot be combined with `strict_auto_review`."""
    async with asking(PERMISSION) as (thread, stream, got):
        await thread.answer(*thread.requests, answers.PermissionGrant(NETWORK, "session", True))
        await until(stream)
    assert got == [answers.PermissionGrant()]


async def test_under_never_a_permission_request_is_not_put():
    """WAIT-18: the grant is empty, and there is no event."""
    async with asking(PERMISSION, approval_policy="never") as (_, stream, got):
        assert "RequestPermissions" not in names(await until(stream))
    assert got == [answers.PermissionGrant()]


def refunding(paid, amounts=(5,), **options):
    """A thread whose model asks for a gated refund of each amount, in one step."""

    @tool(approval=True, parallel=True)
    async def refund(cents: int) -> None:
        """Refund an order."""
        paid.append(cents)

    model = ScriptedModel([[call("refund", cents=cents) for cents in amounts], say("Done.")])
    return open_thread(model=model, tools=[refund], **options)


@pytest.mark.parametrize(
    ("decision", "runs"),
    [
        (Approve(), True),
        (ApproveForSession(), True),
        (Deny(), False),
        (answers.TimedOut(), False),
        (answers.AmendNetworkPolicy(answers.NetworkRule("example.com", "deny")), False),
    ],
)
async def test_only_a_yes_runs_a_gated_call(decision, runs):
    """G5: any other decision leaves the call unrun, and the turn goes on."""

    async def decide(_):
        return decision

    async with refunding(paid := []) as thread:
        assert (await thread.run("Refund", on_request=decide)).text == "Done."
    assert paid == ([5] if runs else [])


async def test_one_yes_runs_one_call():
    """G5: even of two that are identical, and even if the yes is sent twice."""
    async with refunding(paid := [], (5, 5)) as thread:
        await thread.start_or_steer("Refund twice")
        await wait_all_tasks_blocked()
        first, second = thread.requests
        await deliver(thread, *[ops.ExecApproval(second.id, Approve())] * 2)
        assert (paid, thread.requests) == ([5], (first,))


async def answer_true(_):
    return True


@pytest.mark.parametrize("handler", [None, fail, answer_true])
async def test_a_missing_or_failed_handler_means_no(handler):
    """G5: the call does not run, and `run` does not hang."""
    async with refunding(paid := []) as thread:
        assert (await thread.run("Refund", on_request=handler)).text == "Done."
    assert paid == []


async def test_a_handler_that_is_still_thinking_ends_with_the_turn():
    """G4: an interrupt frees the caller of `run`."""

    async def interrupt_and_hang(_):
        await thread.submit(ops.Interrupt())
        await hang()

    async with refunding([]) as thread:
        with pytest.raises(TurnInterrupted):
            await thread.run("Refund", on_request=interrupt_and_hang)


async def test_an_answer_of_the_wrong_kind_leaves_the_request_open():
    async with asking(EXEC) as (thread, _, _):
        with pytest.raises(InvalidRequest):
            await thread.answer(*thread.requests, LARGE)
        assert len(thread.requests) == 1


async def test_who_answered_is_announced_and_stored():
    store = MemoryStore()
    async with asking(EXEC, store=store) as (thread, stream, _):
        await thread.answer(thread.requests[0].id, Approve(), by="ann")
        assert (await expect(stream, events.RequestAnswered)).by == "ann"
    stored = await store.read(thread.id)
    assert [record.by for record in stored if isinstance(record, records.AnswerGiven)] == ["ann"]


async def test_who_aborted_is_stored():
    store = MemoryStore()
    async with asking(EXEC, store=store) as (thread, _, _):
        await thread.answer(*thread.requests, Abort(), by="ann")
    stored = await store.read(thread.id)
    assert [end.aborted_by for end in stored if isinstance(end, records.TurnEnded)] == ["ann"]


@pytest.mark.parametrize(
    ("action", "content", "delivered"), [("accept", None, {}), ("decline", {"a": 1}, None)]
)
async def test_mcp_gets_the_same_content_as_a_waiter(action, content, delivered):
    """WAIT-8, WAIT-9, WAIT-10: an acceptance always has some, and nothing else has any."""
    mcp = FakeService(ops.ResolveElicitation)
    async with open_thread(model=ScriptedModel([]), services=[mcp]) as thread:
        await thread.perform(ops.ResolveElicitation("shop", 1, action, content))
    assert mcp.handed[0].content == delivered


async def test_a_gated_call_that_then_asks_is_answered_by_its_call_id():
    """WAIT-11: though its second request has another id."""

    @tool(approval=True)
    async def find(context: ToolContext) -> None:
        await context.ask(DYNAMIC)

    model = ScriptedModel([call("find"), say("Done.")])
    async with open_thread(model=model, tools=[find]) as thread:
        await thread.start_or_steer("Find")
        await wait_all_tasks_blocked()
        await thread.answer(*thread.requests, Approve())
        await wait_all_tasks_blocked()
        await deliver(thread, ops.DynamicToolResponse(thread.requests[0].call_id, FOUND))
        assert thread.turns[0].status == "completed"
