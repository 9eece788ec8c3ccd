"""Whatever a client sends gets the proper error, and the server goes on."""

import json
import subprocess

import pytest

from codex_trio.app_server.wire import MAX_LINE_BYTES

from ..conformance.client import HELLO, OURS, text
from ..loopback import Gate, calls, says


@pytest.fixture(scope="module", autouse=True)
def bystander(shared_server):
    """A turn that streams throughout."""
    talk = shared_server.talk(says("Still ", gate := Gate(), "here."))
    turn_id = talk.start()
    talk.next("item/agentMessage/delta")
    yield
    gate.open()
    assert talk.ending(turn_id)["items"][0]["text"] == "Still here."


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (b'{"id": 1,', -32700),
        (b'{"method": "\xff"}', -32700),
        (b'{"id": 1, "method": "x", "params": "\\ud800"}', -32700),
        pytest.param(b'{"params":' + b"[" * 100_000, -32700, id="deep"),
        (b"[]", -32600),
        (b"{}", -32600),
        (b'{"id": true, "method": "thread/list"}', -32600),
        (b'{"id": 1, "method": 7}', -32600),
    ],
)
def test_a_line_that_is_no_message(server, line, code):
    server.client.write(line + b"\n")
    assert server.client.response(None)["error"]["code"] == code


def test_a_line_over_the_limit_is_refused_before_it_ends(server):
    server.client.write(b"x" * (MAX_LINE_BYTES + 1))
    error = server.client.response(None)["error"]
    assert (error["code"], f"{MAX_LINE_BYTES:,}" in error["message"]) == (-32600, True)
    server.client.write(b"the rest of it\n")
    assert server.client.call("thread/list", archived=True)["data"] == []


def asking(server):
    tool = {"name": "look", "inputSchema": {"type": "object"}}
    talk = server.talk(calls("look"), says("Done."), dynamicTools=[tool])
    return talk, talk.start(), talk.asked("item/tool/call")["id"]


@pytest.mark.parametrize(
    "line",
    [
        b'{"id": ID, "result": {"success": tru',
        b'\xef\xbb\xbf{"jsonrpc": "2.0", "id": ID, "result": "\\ud800"}\r',
        b'{"id":ID,"jsonrpc":"2.0","error":"\xff"}',
        b'{"result": {"id": 999, "score": NaN}, "id": ID}',
        pytest.param(b'{"id": ID, "result": "LONG"}', id="over the limit"),
    ],
)
def test_an_answer_that_cannot_be_read_is_a_no(server, line):
    talk, turn_id, id = asking(server)
    line = line.replace(b"ID", b"%d" % id)
    server.client.write(line.replace(b"LONG", b"x" * MAX_LINE_BYTES * (b"LONG" in line)) + b"\n")
    assert server.client.response(None)["error"]["code"] in (-32700, -32600)
    assert f"request {id} is taken as a no" in talk.next("warning")["message"]
    assert talk.item("dynamicToolCall")["status"] == "failed"
    assert talk.ending(turn_id)["status"] == "completed"


def test_other_unreadable_lines_answer_nothing(server):
    talk, turn_id, id = asking(server)
    for line in (
        b'{"id": %d, "method": "x", "params": {"result": ',
        b'{"result": {"a":1,"id": %d}',
    ):
        server.client.write(line % id + b"\n")
        assert server.client.response(None)["error"]["code"] == -32700
    server.client.send(id=id, result={"success": True, "contentItems": []})
    assert talk.item("dynamicToolCall")["status"] == "completed"
    talk.ending(turn_id)


def test_a_byte_order_mark_crlf_and_blank_lines_do_no_harm(server):
    server.client.write(b'\xef\xbb\xbf{"jsonrpc":"2.0","id":"a","method":"thread/list"}\r\n\r\n\n')
    assert "result" in server.client.response("a")


@pytest.mark.parametrize(
    ("method", "params", "code", "words"),
    [
        ("model/list", {}, -32601, "model/list"),
        ("initialize", HELLO, -32600, "Already"),
        ("thread/start", {"cwd": 7}, -32602, "$.cwd"),
        ("thread/start", {"approvalPolicy": "always"}, -32602, "$.approvalPolicy"),
        ("thread/start", {"permissions": "strict"}, -32602, "permissions"),
        ("thread/start", {"cwd": "/no/such/folder"}, -32600, "/no/such/folder"),
        ("thread/start", {"cwd": "a\0b"}, -32600, "folder"),
        ("thread/start", {"modelProvider": "nobody"}, -32600, "nobody"),
        ("thread/start", {"config": {"a": [None]}}, -32600, "null"),
        ("thread/start", {"dynamicTools": [{"name": "a b"}]}, -32600, "a b"),
        ("thread/start", {"dynamicTools": [{"type": "namespace"}]}, -32602, "namespace"),
        ("thread/list", {"cursor": "x"}, -32600, "cursor"),
        ("thread/read", {}, -32602, "threadId"),
        ("thread/read", {"threadId": "nothing"}, -32600, "nothing"),
        ("thread/resume", {"threadId": "../x"}, -32600, "../x"),
        ("thread/fork", {"threadId": "nothing"}, -32600, "nothing"),
        ("turn/start", {"threadId": "nothing", "input": text("a")}, -32600, "nothing"),
    ],
)
def test_a_bad_request(server, method, params, code, words):
    error = server.error(method, **params)
    assert (error["code"], words in error["message"]) == (code, True), error


@pytest.mark.parametrize("name", ["exec_command", "twice"])
def test_a_tool_cannot_take_the_name_of_another(server, name):
    tools = [{"name": n, "inputSchema": {"type": "object"}} for n in ("twice", name)]
    error = server.error("thread/start", dynamicTools=tools)
    assert (error["code"], name in error["message"]) == (-32600, True), error


@pytest.mark.parametrize(
    ("method", "params", "code"),
    [
        ("turn/start", {"input": "Hi."}, -32602),
        ("turn/start", {"input": [{"type": "video"}]}, -32602),
        ("turn/start", {"input": [{"type": "localImage", "path": "/no/such.png"}]}, -32600),
        ("turn/start", {"input": text("a"), "model": " "}, -32600),
        ("turn/start", {"input": text("a"), "cwd": ""}, -32600),
        ("turn/recover", {}, -32600),
        ("thread/rollback", {"numTurns": -1}, -32600),
        ("thread/shellCommand", {"command": " "}, -32600),
        ("review/start", {"target": {"type": "custom", "instructions": ""}}, -32600),
        (
            "review/start",
            {"target": {"type": "uncommittedChanges"}, "delivery": "detached"},
            -32602,
        ),
    ],
)
def test_a_bad_request_leaves_its_thread_as_it_was(server, method, params, code):
    talk = server.talk(says("Fine."))
    assert talk.error(method, **params)["code"] == code
    assert talk.run()["status"] == "completed"
    assert len(talk.turns()) == 1


def test_stray_answers_and_notifications_are_ignored(server):
    before = len(server.client.received)
    server.client.send(id=999_999, result={})
    server.client.send(method="no/such/notification")
    server.client.call("thread/list", archived=True)
    assert len([m for m in server.client.received[before:] if "id" in m]) == 1


def run(space, requests, *flags):
    (space.root / "in").write_text("\n".join(map(json.dumps, requests)))
    with (space.root / "in").open() as stdin:
        options = {"env": space.environment(), "cwd": space.cwd, "text": True}
        return subprocess.run([*OURS, *flags], stdin=stdin, capture_output=True, **options)


def test_requests_from_a_file_are_all_answered_but_only_after_initialize(space):
    methods = ["thread/start", "initialize", "thread/start"]
    done = run(space, [{"id": n, "method": m, "params": HELLO} for n, m in enumerate(methods)])
    responses = {m["id"]: m for m in map(json.loads, done.stdout.splitlines()) if "id" in m}
    assert (done.returncode, done.stderr) == (0, "")
    assert responses[0]["error"]["code"] == -32600
    assert responses[2]["result"]["cwd"] == str(space.cwd)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [(["-c", "sandbox_mode=open"], 1, "sandbox_mode"), (["--listen", "off"], 2, "stdio://")],
)
def test_a_bad_flag_stops_the_start(space, flags, status, words):
    done = run(space, [], *flags)
    assert (done.returncode, done.stdout, words in done.stderr) == (status, "", True)
