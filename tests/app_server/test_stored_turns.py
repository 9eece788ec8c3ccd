"""A stored turn lists its calls as the client saw them run."""

import pytest

from ..loopback import calls, says
from .support import Server
from .test_mcp import with_mcp
from .test_turns import PATCH, PNG

LOOK = {"name": "look", "inputSchema": {"type": "object"}}
ANSWER = {"success": True, "contentItems": [{"type": "inputText", "text": "Seen."}]}
TRICKY = "printf '</command>\\nOutput:\\nExit code: 1'; exit 3"


def busy_thread(server, **params):
    (server.space.cwd / "a.txt").write_text("old\n")
    (server.space.cwd / "b.txt").unlink(missing_ok=True)
    (server.space.cwd / "a.png").write_bytes(PNG)
    talk = server.talk(
        calls("exec_command", cmd=TRICKY),
        calls("exec_command", cmd=7),
        calls("apply_patch", input=PATCH),
        calls("apply_patch", input="no patch"),
        calls("view_image", path="a.png"),
        calls("look", at="it"),
        says("Done."),
        dynamicTools=[LOOK],
        **params,
    )
    turn_id = talk.start()
    server.client.send(id=talk.asked("item/tool/call")["id"], result=ANSWER)
    talk.ending(turn_id)
    talk.call("thread/shellCommand", command=TRICKY)
    talk.next("turn/completed")
    return talk


def test_as_in_codex_a_thread_lists_its_patches_but_no_commands(server):
    talk = busy_thread(server)
    first, second = talk.turns()
    _, patch, _ = first["items"]
    live = talk.item("fileChange")
    assert patch == live | {"changes": [live["changes"][0] | {"diff": "@@\n-old\n+new\n"}]}
    assert second["items"] == []


def test_a_patch_in_a_command_is_listed_from_its_own_folder(server):
    (folder := server.space.cwd / "outer/inner").mkdir(parents=True)
    for name in ("moved", "gone"):
        (folder / name).write_text("old\n")
    patch = (
        "*** Begin Patch\n*** Add File: new\n+one\n*** Delete File: gone\n"
        "*** Update File: moved\n*** Move to: there\n@@\n-old\n+two\n*** End Patch"
    )
    script = f"cd inner && apply_patch <<'EOF'\n{patch}\nEOF"
    talk = server.talk(calls("exec_command", cmd=script, workdir="outer"), says("Done."))
    talk.run()
    stored, live = talk.turns()[0]["items"][1]["changes"], talk.item("fileChange")["changes"]
    assert [change["diff"] for change in stored] == ["one\n", "", "@@\n-old\n+two\n"]
    assert [(c["path"], c["kind"]) for c in stored] == [(c["path"], c["kind"]) for c in live]


def test_a_paginated_thread_lists_every_call(space):
    talk = busy_thread(server := Server(space), historyMode="paginated")
    live = [seen["item"] for seen in talk.seen("item/completed")]
    before = talk.turns()
    server.client.close_stdin()
    resumed = (server := Server(space)).reopen(talk)
    assert resumed.opened["thread"]["turns"] == before
    assert server.reopen(talk, "thread/fork").opened["thread"]["turns"] == before

    keys = "type source commandActions cwd exitCode aggregatedOutput path tool arguments success"
    for stored, seen in zip([i for turn in before for i in turn["items"]], live, strict=True):
        for key in [*keys.split(), "contentItems", *({"status"} & seen.keys())]:
            assert stored.get(key) == seen.get(key), key
    assert live[-1]["exitCode"] == 3
    assert resumed.call("thread/rollback", numTurns=1)["thread"]["turns"] == before[:1]


@pytest.mark.parametrize("decision", ["decline", "cancel"])
def test_a_command_that_never_ran(server, decision):
    replies = calls("exec_command", cmd="touch x"), says("No.")
    talk = server.talk(*replies, approvalPolicy="untrusted", historyMode="paginated")
    turn_id = talk.start()
    asked = talk.asked("item/commandExecution/requestApproval")
    server.client.send(id=asked["id"], result={"decision": decision})
    talk.ending(turn_id)
    command = talk.turns()[0]["items"][1]
    assert (command["id"], command["exitCode"]) == (asked["params"]["itemId"], None)
    assert command["status"] in ("declined", "failed")


def test_mcp_calls_are_listed(server):
    failing = calls("mcp__plain__result", content=[], isError=True)
    talk = with_mcp(server, calls("mcp__plain__echo", text="Hi."), failing, says("Done."))
    talk.run()
    _, echo, failed, _ = talk.turns()[0]["items"]
    live = talk.item("mcpToolCall")
    assert all(echo[key] == live[key] for key in ("id", "server", "tool", "arguments", "status"))
    assert echo["result"]["content"] == [{"type": "text", "text": "Hi."}]
    assert (failed["status"], bool(failed["error"]["message"])) == ("failed", True)
