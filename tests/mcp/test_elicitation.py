"""A server's questions, within a call and outside any turn."""

import json
import os

import pytest
import trio

from codex_trio import events, ops
from codex_trio.protocol.answers import Elicited
from codex_trio.protocol.settings import Granular
from codex_trio.testing import call

from .plain_server import FORM
from .support import agent, next_event, plain

EMPTY = {"type": "object", "properties": {}}
ANN = {"name": "Ann"}


@pytest.mark.parametrize(
    ("answer", "received"),
    [
        (Elicited("accept", ANN), {"action": "accept", "content": ANN}),
        (Elicited("accept"), {"action": "accept", "content": {}}),  # WAIT-9
        (Elicited("decline", ANN, {"a": 1}), {"action": "decline", "_meta": {"a": 1}}),
        (
            Elicited("accept", {"name": ANN}),
            {"code": -32602, "message": "The answer has a value that no form can hold."},
        ),
    ],
)
async def test_a_question_within_a_call(tmp_path, answer, received):
    async with agent(plain(tmp_path)) as a:
        assert json.loads(await a.use("ask", lambda _: answer)) == received
        (request,) = a.events(events.ElicitationRequest)
        assert (request.server_name, request.turn_id) == ("plain", a.thread.turns[0].id)
    assert request.request == {"mode": "form", "message": "Who is there?", "requested_schema": FORM}


async def test_a_question_outside_any_turn(tmp_path):
    """WAIT-8."""
    os.mkfifo(tmp_path / "go")
    async with agent(plain(tmp_path)) as a:
        await a.use("ask_later")
        with a.thread.events() as stream:
            await trio.Path(tmp_path / "go").write_text("")
            request = await next_event(stream, events.ElicitationRequest)
        assert request.turn_id == ""
        await a.thread.perform(ops.ResolveElicitation("plain", request.request_id, "accept", ANN))
        assert json.loads(await a.use("answer")) == [{"action": "accept", "content": ANN}]


async def test_the_clock_of_a_call_stops_while_a_person_thinks(tmp_path, mock_clock):
    def think(_):
        mock_clock.jump(3600)
        return Elicited("cancel")

    mock_clock.rate = 1
    async with agent(plain(tmp_path)) as a:
        assert json.loads(await a.use("ask", think)) == {"action": "cancel"}


async def test_an_interrupt_withdraws_the_question_and_tells_the_server(tmp_path):
    async with agent(plain(tmp_path)) as a:
        with a.thread.events() as stream:
            await a.start(call("mcp__plain__ask"))
            await next_event(stream, events.ElicitationRequest)
        await a.thread.interrupt()
        assert (a.thread.requests, len(a.events(events.RequestWithdrawn))) == ((), 1)
        assert json.loads(await a.use("answer")) == [{"action": "cancel"}]


async def test_overlapping_calls_each_get_their_answer(tmp_path):
    def answer(request):
        return Elicited("accept", {"name": request.request["requested_schema"]["title"]})

    asks = [call("mcp__plain__ask", form=FORM | {"title": title}) for title in "abc"]
    async with agent(plain(tmp_path, parallel=True)) as a:
        await a.thread.wait(await a.start(*asks), on_request=answer)
        assert [output[-4] for output in a.outputs] == list("abc")


async def test_a_flood_of_questions_is_bounded(tmp_path):
    async with agent(plain(tmp_path)) as a:
        assert "may have taken effect" in await a.use("flood", wait_for_ever, count=10**9)
        assert len(a.events(events.ElicitationRequest)) == 16
        assert await a.use("echo") == "echo"
    assert "does not read the answers" in a.statuses()[2].error


async def wait_for_ever(_):
    await trio.sleep_forever()


@pytest.mark.parametrize(
    ("policy", "sandbox", "form", "action"),
    [
        ("never", "read-only", EMPTY, "decline"),
        ("never", "danger-full-access", FORM, "decline"),
        ("never", "danger-full-access", EMPTY, "accept"),
        (
            Granular(sandbox_approval=True, rules=True, mcp_elicitations=False),
            "danger-full-access",
            EMPTY,
            "decline",
        ),
    ],
)
async def test_a_policy_that_asks_nobody(tmp_path, policy, sandbox, form, action):
    async with agent(plain(tmp_path), approval_policy=policy, sandbox=sandbox) as a:
        assert json.loads(await a.use("ask", form=form))["action"] == action
    assert a.events(events.ElicitationRequest) == []
