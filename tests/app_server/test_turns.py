"""What a turn shows, beyond what the recorded scenarios compare."""

import base64
import json
import re

from ..conformance.client import dig, is_response, poll, text
from ..loopback import Gate, calls, completed, delta, done, says

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
PATCH = "*** Begin Patch\n*** Update File: a.txt\n*** Move to: b.txt\n@@\n-old\n+new\n*** End Patch"


def test_a_response_comes_before_what_it_causes(server):
    talk = server.talk(says("Hi."))
    id = server.client.submit("turn/start", threadId=talk.id, input=text("Go."))
    talk.next("turn/completed")
    ours = [
        dig(message, "params.status.type") or message.get("method", "response")
        for message in server.client.received
        if is_response(message, id) or dig(message, "params.threadId") == talk.id
    ]
    assert ours[:3] == ["response", "active", "turn/started"]
    assert ours[-3:] == ["thread/tokenUsage/updated", "idle", "turn/completed"]


def test_a_threads_requests_take_effect_in_the_order_sent(server):
    talk = server.talk(says("One.", gate := Gate()), says("Two."))
    ids = {"threadId": talk.id, "expectedTurnId": (turn_id := talk.start("0"))}
    talk.next("item/agentMessage/delta")
    sent = [server.client.submit("turn/steer", **ids, input=text(str(n))) for n in range(1, 30)]
    assert all("result" in server.client.response(id) for id in sent)
    gate.open()
    talk.ending(turn_id)
    said = [item["content"][0]["text"] for item in talk.turns()[0]["items"] if "content" in item]
    assert said == [str(n) for n in range(30)]


def test_reasoning_and_usage(server):
    reasoning = done(
        type="reasoning",
        id="r",
        summary=[{"type": "summary_text", "text": "Brief."}],
        content=[{"type": "reasoning_text", "text": "Long."}],
    )
    steps = [delta("Brief.", "r", "reasoning_summary_text"), delta("Long.", "r", "reasoning_text")]
    talk = server.talk([*steps, reasoning, *says("So.")], says("More."))
    talk.run()
    talk.run()
    assert talk.next("item/reasoning/summaryTextDelta")["delta"] == "Brief."
    assert talk.next("item/reasoning/textDelta")["delta"] == "Long."
    item = talk.item("reasoning")
    assert (item["summary"], item["content"]) == (["Brief."], ["Long."])
    usage = talk.seen("thread/tokenUsage/updated")[-1]["tokenUsage"]
    assert (usage["last"]["totalTokens"], usage["total"]["totalTokens"]) == (15, 30)


def test_reasoning_that_is_cut_short_never_completes(server):
    talk = server.talk([delta("Hm", "r", "reasoning_summary_text"), Gate(), completed()])
    turn_id = talk.start()
    talk.next("item/reasoning/summaryTextDelta")
    talk.call("turn/interrupt", turnId=turn_id)
    talk.ending(turn_id)
    assert [seen["item"]["type"] for seen in talk.seen("item/completed")] == ["userMessage"]


def test_a_plan_a_patch_and_an_image(server):
    (server.space.cwd / "a.txt").write_text("old\n")
    (server.space.cwd / "a.png").write_bytes(PNG)
    talk = server.talk(
        calls("update_plan", plan=[{"step": "Edit", "status": "in_progress"}]),
        calls("apply_patch", input=PATCH),
        calls("view_image", path="a.png"),
        says("Done."),
    )
    talk.run()
    assert talk.next("turn/plan/updated")["plan"] == [{"step": "Edit", "status": "inProgress"}]
    assert "+new" in talk.next("turn/diff/updated")["diff"]
    [change] = talk.item("fileChange")["changes"]
    assert change["kind"] == {"type": "update", "move_path": str(server.space.cwd / "b.txt")}
    assert "-old\n+new" in change["diff"]
    assert talk.item("imageView")["path"].endswith("a.png")


def test_a_character_that_output_splits_stays_whole(server):
    cmd = r"printf 'a\303'; ./hold split; printf '\251'; exit 3"
    talk = server.talk(calls("exec_command", cmd=cmd, yield_time_ms=30_000), says("Done."))
    talk.start()
    assert talk.next("item/commandExecution/outputDelta")["delta"] == "a"
    server.space.finish("split")
    assert talk.next("item/commandExecution/outputDelta")["delta"] == "é"
    item = talk.item("commandExecution")
    assert (item["status"], item["exitCode"], item["aggregatedOutput"]) == ("failed", 3, "aé")
    talk.next("turn/completed")


def test_input_of_every_kind_and_settings_reach_the_model(server):
    (image := server.space.cwd / "b.png").write_bytes(PNG)
    url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    mention = {"type": "mention", "name": "n", "path": "/p"}
    talk = server.talk(says("{}"))
    talk.run(
        input=[{"type": "localImage", "path": str(image)}, {"type": "image", "url": url}, mention],
        additionalContext={"tab": {"kind": "application", "value": "OPEN TAB"}},
        outputSchema={"type": "object", "properties": {}, "additionalProperties": False},
        effort="high",
        sandboxPolicy={"type": "workspaceWrite", "writableRoots": ["/a"], "networkAccess": True},
    )
    assert talk.item("userMessage")["content"] == [*[{"type": "image", "url": url}] * 2, mention]
    request = server.last_request
    assert (request["reasoning"]["effort"], "OPEN TAB" in str(request["input"])) == ("high", True)
    assert request["text"]["format"]["type"] == "json_schema"
    policy = talk.next("thread/settings/updated")["threadSettings"]["sandboxPolicy"]
    assert (policy["writableRoots"], policy["networkAccess"]) == (["/a"], True)


def test_settings_change_between_turns(server):
    talk = server.talk(says("Yes."))
    policy = {"type": "readOnly", "networkAccess": True}
    talk.call("thread/settings/update", model="other", sandboxPolicy=policy)
    assert talk.next("thread/settings/updated")["threadSettings"]["sandboxPolicy"] == policy
    talk.run()
    assert server.last_request["model"] == "other"


def test_input_that_the_model_never_saw_comes_back_and_can_be_sent_again(server):
    talk = server.talk(says("Hm", Gate()), says("Seen."))
    turn_id = talk.start()
    talk.next("item/agentMessage/delta")
    talk.call("turn/steer", expectedTurnId=turn_id, input=text("Wait."), clientUserMessageId="m")
    talk.call("turn/interrupt", turnId=turn_id)
    [message] = talk.next("turn/inputReturned", {"turnId": turn_id})["messages"]
    assert talk.turns()[0]["returnedMessages"] == [message]
    again = talk.run(**message)["id"]
    assert talk.start(**message) == again
    assert str(server.last_request["input"]).count("Wait.") == 1


def test_permissions_are_granted_as_far_as_they_were_asked_for(server):
    folder = str(server.space.cwd)
    wanted = {"network": {"enabled": True}, "file_system": {"write": [folder]}}
    replies = calls("request_permissions", permissions=wanted, reason="Why."), says("Done.")
    talk = server.talk(*replies, approvalPolicy="on-request", sandbox="read-only")
    turn_id = talk.start()
    asked = talk.asked("item/permissions/requestApproval")
    assert asked["params"]["permissions"]["fileSystem"]["write"] == [folder]
    talk.next("thread/status/changed", {"status.activeFlags": ["waitingOnApproval"]})
    given = {"network": None, "fileSystem": {"read": None, "write": [folder, "/"]}}
    server.client.send(id=asked["id"], result={"permissions": given, "scope": "session"})
    talk.ending(turn_id)
    grant = json.loads(server.last_request["input"][-1]["output"])
    assert (grant["scope"], grant["permissions"]["file_system"]["write"]) == ("session", [folder])
    assert not grant["permissions"].get("network", {}).get("enabled")


def test_a_yes_with_a_rule_covers_later_commands(server):
    replies = [calls("exec_command", cmd=f"touch {n}", prefix_rule=["touch"]) for n in "xy"]
    talk = server.talk(*replies, says("Done."), approvalPolicy="untrusted")
    turn_id = talk.start()
    asked = talk.asked("item/commandExecution/requestApproval")
    [rule] = [one for one in asked["params"]["availableDecisions"] if isinstance(one, dict)]
    server.client.send(id=asked["id"], result={"decision": rule})
    talk.ending(turn_id)
    assert {"x", "y"} <= {path.name for path in server.space.cwd.iterdir()}


def test_a_bad_result_fails_a_clients_tool(server):
    tool = {"name": "look", "description": "Looks.", "inputSchema": {"type": "object"}}
    talk = server.talk(calls("look"), says("Done."), dynamicTools=[tool])
    turn_id = talk.start()
    server.client.send(id=talk.asked("item/tool/call")["id"], result={"success": "yes"})
    assert "$.success" in talk.next("warning")["message"]
    assert talk.item("dynamicToolCall")["status"] == "failed"
    assert talk.ending(turn_id)["status"] == "completed"


def test_a_hook_is_shown(server):
    hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "true"}]}]}
    config = {"hooks": hooks, "features.hooks": True}
    advice = server.error("thread/start", config=config)["message"]
    table, digest = re.search(r"\[(hooks\.state\..*)\]", advice), re.search(r"sha256:\w+", advice)
    talk = server.talk(says("Hi."), config=config | {f"{table[1]}.trusted_hash": digest[0]})
    talk.run()
    assert talk.next("hook/started")["run"]["eventName"] == "userPromptSubmit"
    assert talk.next("hook/completed")["run"]["status"] == "completed"


def test_a_sub_agent_asks_through_its_idle_parent(server):
    gate = Gate()

    def reply(request):
        said = str(request.json["input"])
        if "PARENT" in said:
            return says("Sent.")
        return (
            says("Ran.")
            if "OUT_1" in said
            else [gate, *calls("exec_command", cmd="printf OUT_%d 1")]
        )

    spawn = calls("spawn_agent", task_name="scout", message="Run it.", fork_turns="none")
    config = {"features.multi_agent": True}
    talk = server.talk(spawn, *[reply] * 4, approvalPolicy="untrusted", config=config)
    talk.run("PARENT")
    gate.open()
    asked = talk.asked("item/commandExecution/requestApproval")
    server.client.send(id=asked["id"], result={"decision": "accept"})
    assert talk.item("commandExecution")["aggregatedOutput"] == "OUT_1"
    listed = server.client.call("thread/list", searchTerm="Run it.")
    assert listed["data"] == []
    assert poll(lambda: len(server.model.replies) == 1)  # Or it would take the next test's reply.
