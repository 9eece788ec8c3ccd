"""MCP servers as a client of the app-server sees them."""

import json
import os
import sys

from ..loopback import calls, says
from ..mcp.plain_server import FORM
from ..mcp.support import PLAIN

ELICIT = "mcpServer/elicitation/request"


def with_mcp(server, *replies, approval="approve"):
    plain = {"command": sys.executable, "args": PLAIN, "cwd": str(server.space.root)}
    plain |= {"required": True, "default_tools_approval_mode": approval}
    return server.talk(*replies, approvalPolicy="on-request", config={"mcp_servers.plain": plain})


def test_a_call_that_asks_the_user(server):
    talk = with_mcp(server, calls("mcp__plain__ask"), says("Done."))
    turn_id = talk.start()
    talk.next("mcpServer/startupStatus/updated", {"name": "plain", "status": "ready"})
    asked = talk.asked(ELICIT, {"serverName": "plain", "turnId": turn_id})
    assert asked["params"]["requestedSchema"] == FORM
    answer = {"action": "accept", "content": {"name": "Ann"}}
    server.client.send(id=asked["id"], result=answer)
    item = talk.item("mcpToolCall")
    assert (item["server"], item["tool"], item["status"]) == ("plain", "ask", "completed")
    assert json.loads(item["result"]["content"][0]["text"]) == answer
    talk.ending(turn_id)


def test_only_a_yes_runs_a_call_that_needs_one(server):
    replies = [calls("mcp__plain__echo", text=word) for word in ("first", "second")]
    talk = with_mcp(server, *replies, says("Done."), approval="prompt")
    turn_id = talk.start()
    for word, action in (("first", "decline"), ("second", "accept")):
        asked = talk.asked(ELICIT)
        assert word in asked["params"]["message"]
        server.client.send(id=asked["id"], result={"action": action})
    talk.ending(turn_id)
    assert talk.item("mcpToolCall")["result"]["content"][0]["text"] == "second"


def test_a_failure_and_an_interrupted_call(server):
    failing = calls("mcp__plain__result", content=[], isError=True)
    talk = with_mcp(server, failing, calls("mcp__plain__hang"))
    turn_id = talk.start()
    assert talk.item("mcpToolCall")["status"] == "failed"
    talk.next("item/mcpToolCall/progress")
    talk.call("turn/interrupt", turnId=turn_id)
    assert talk.item("mcpToolCall")["error"]["message"]
    assert talk.ending(turn_id)["status"] == "interrupted"


def test_a_question_outside_any_turn(server):
    os.mkfifo(go := server.space.root / "go")
    steps = calls("mcp__plain__ask_later"), says("Later."), calls("mcp__plain__answer"), says("So.")
    talk = with_mcp(server, *steps)
    talk.run()
    talk.item("mcpToolCall")
    go.write_text("")
    asked = talk.asked(ELICIT, {"serverName": "plain"})
    assert asked["params"]["turnId"] is None
    answer = {"action": "accept", "content": {"name": "Ann"}}
    server.client.send(id=asked["id"], result=answer)
    talk.next("serverRequest/resolved", {"requestId": asked["id"]})
    talk.run()
    assert json.loads(talk.item("mcpToolCall")["result"]["content"][0]["text"]) == [answer]
