"""Opening, finding and handing over threads, and the end of the server."""

import signal

import pytest

from codex_trio.app_server.wire import MIB

from ..conformance.client import HELLO, OURS, poll, text
from ..loopback import Gate, calls, delta, says
from .support import Server, Talk

GRANULAR = dict.fromkeys(
    ["sandbox_approval", "rules", "mcp_elicitations", "skill_approval", "request_permissions"], True
)


def test_what_a_thread_starts_with_outlasts_the_server(space):
    first = Server(space)
    talk = first.talk(
        says("One."),
        says("Two."),
        says("Three."),
        model="chosen",
        sandbox="workspace-write",
        approvalPolicy={"granular": GRANULAR},
        baseInstructions='Say "é".\n',
        developerInstructions="BE KIND",
        config={
            "model_reasoning_effort": "low",
            "sandbox_workspace_write": {"network_access": True},
        },
    )
    talk.run()
    assert talk.opened["approvalPolicy"] == {"granular": GRANULAR}
    assert talk.opened["sandbox"]["networkAccess"]

    second = Server(space, "-c", "model=flag")
    assert "is open in" in second.error("thread/resume", threadId=talk.id)["message"]
    assert second.reopen(talk, "thread/read").opened["thread"]["status"] == {"type": "notLoaded"}
    first.client.close_stdin()
    resumed = second.reopen(talk)
    assert resumed.opened | {"thread": None} == talk.opened | {"thread": None}
    resumed.run()
    request = second.last_request
    assert (request["model"], request["instructions"]) == ("chosen", 'Say "é".\n')
    assert (request["reasoning"]["effort"], "BE KIND" in str(request["input"])) == ("low", True)

    fork = second.reopen(talk, "thread/fork", model="other", sandbox="read-only")
    assert fork.opened["thread"]["forkedFromId"] == talk.id
    assert (fork.opened["sandbox"]["type"], fork.opened["cwd"]) == ("readOnly", str(space.cwd))
    fork.run()
    assert (second.last_request["model"], len(fork.turns())) == ("other", 3)


def test_listing_pages_and_filters(server):
    (folder := server.space.cwd / "listed").mkdir()
    for words in ("red fox", "blue jay", "red kite"):
        server.talk(says("Yes."), cwd=str(folder)).run(words)
        server.talk(says("Yes.")).run("elsewhere")
    server.talk(cwd=str(folder))

    def listed(**params):
        page = server.client.call("thread/list", cwd=str(folder), **params)
        return [thread["preview"] for thread in page["data"]], page["nextCursor"]

    previews, cursor = listed(limit=2)
    assert previews == ["red kite", "blue jay"]
    assert listed(cursor=cursor) == (["red fox"], None)
    assert listed(searchTerm="red") == (["red kite", "red fox"], None)
    assert listed(modelProviders=["openai"]) == ([], None)


def test_an_ephemeral_thread_and_its_fork_reach_no_disk(server):
    talk = server.talk(says("Yes."), ephemeral=True)
    talk.run("A SECRET")
    assert talk.error("thread/fork")["code"] == -32600
    fork = server.reopen(talk, "thread/fork", ephemeral=True)
    assert (fork.opened["thread"]["ephemeral"], len(fork.turns())) == (True, 1)
    files = (path for path in server.space.home.rglob("*") if path.is_file())
    assert not [path for path in files if b"A SECRET" in path.read_bytes()]


def test_an_ephemeral_thread_is_gone_once_it_is_unloaded(server):
    talk = server.talk(says("Yes."), ephemeral=True)
    talk.run()
    assert "ephemeral" in talk.error("thread/suspend")["message"]
    talk.call("thread/unsubscribe")
    assert len(server.reopen(talk).turns()) == 1
    talk.call("thread/unsubscribe")
    talk.next("thread/closed")
    assert [talk.error(method)["code"] for method in ("thread/resume", "thread/read")] == [
        -32600
    ] * 2


def test_a_suspended_turn_asks_again_when_it_is_recovered(server):
    replies = calls("exec_command", cmd="echo once >> ran"), says("Done.")
    talk = server.talk(*replies, approvalPolicy="untrusted")
    assert talk.call("thread/suspend") == {"outcome": "notActive", "turnId": None}
    turn_id = talk.start()
    first = talk.asked("item/commandExecution/requestApproval")
    assert talk.call("thread/suspend") == {"outcome": "suspended", "turnId": turn_id}
    talk.next("serverRequest/resolved", {"requestId": first["id"]})
    talk.next("thread/closed")

    [turn] = server.reopen(talk).opened["thread"]["turns"]
    assert (turn["status"], turn["recoverable"]) == ("interrupted", True)
    assert talk.call("turn/recover")["turn"]["id"] == turn_id
    second = talk.asked("item/commandExecution/requestApproval")
    assert second["params"]["itemId"] == first["params"]["itemId"]
    for asked in (first, second):
        server.client.send(id=asked["id"], result={"decision": "accept"})
    assert talk.ending(turn_id)["status"] == "completed"
    assert (server.space.cwd / "ran").read_text() == "once\n"
    assert len(talk.seen("turn/completed")) == 1


@pytest.mark.parametrize(("how", "status"), [("stdin", 0), ("SIGTERM", 128 + signal.SIGTERM)])
def test_the_end_of_the_server_tears_every_thread_down(server, how, status):
    space, other = server.space, Server(server.space)
    running = other.talk(calls("exec_command", cmd=f"./hold {how} & wait", yield_time_ms=30_000))
    running.start()
    assert poll(lambda: space.started(how))
    streaming = other.talk(says("Hm", Gate()))
    turn_id = streaming.start()
    streaming.next("item/agentMessage/delta")
    streaming.call("turn/steer", expectedTurnId=turn_id, input=text("Unseen."))

    if how == "SIGTERM":
        other.client.process.terminate()
        other.client.process.wait()
    assert (other.client.close_stdin(), space.alive()) == (status, {})
    turns = [server.reopen(talk).opened["thread"]["turns"][0] for talk in (running, streaming)]
    assert [(turn["status"], "recoverable" in turn) for turn in turns] == [
        ("interrupted", False)
    ] * 2
    assert turns[1]["returnedMessages"][0]["input"][0]["text"] == "Unseen."


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_client_that_stops_reading_loses_notifications_but_no_ending(server, ends_meanwhile):
    plan = [{"step": "Rest", "status": "pending"}]
    long = [*[delta("x" * MIB)] * 20, *calls("update_plan", plan=plan)]
    talk = server.talk(long, long, says("Done.", gate := Gate()))
    server.client.reading.clear()
    try:
        server.client.submit("turn/start", threadId=talk.id, input=text("Go."))
        gate.reached.wait_blocking()
        if ends_meanwhile:
            gate.open()
            onlooker = Talk(Server(server.space).client, talk.opened)
            assert poll(lambda: onlooker.turns()[0]["status"] == "completed")
    finally:
        server.client.reading.set()
    assert "dropped" in talk.next("warning")["message"]
    gate.open()
    assert talk.next("turn/completed")["turn"]["status"] == "completed"
    assert sum(len(seen["delta"]) for seen in talk.seen("item/agentMessage/delta")) < 4 * MIB
    assert talk.turns()[0]["status"] == "completed"


def test_notifications_can_be_turned_off(space):
    client = space.start(OURS)
    capabilities = {"optOutNotificationMethods": ["item/agentMessage/delta"]}
    client.call("initialize", **HELLO | {"capabilities": capabilities})
    space.model.replies.append(says("Hi."))
    client.call(
        "turn/start", threadId=client.call("thread/start")["thread"]["id"], input=text("Go.")
    )
    client.notice("turn/completed")
    assert "item/agentMessage/delta" not in [message.get("method") for message in client.received]


def test_a_thread_that_is_left_finishes_its_turn_and_is_released(server):
    talk = server.talk(says("One", gate := Gate(), " more."))
    talk.start()
    gate.reached.wait_blocking()
    statuses = [talk.call("thread/unsubscribe")["status"] for _ in range(2)]
    assert statuses == ["unsubscribed", "notSubscribed"]
    assert "resume it" in talk.error("turn/start", input=text("Go."))["message"]
    gate.open()
    talk.next("thread/closed")
    assert talk.call("thread/unsubscribe") == {"status": "notLoaded"}
    assert talk.seen("turn/completed") == []
    other = Server(server.space)
    [turn] = other.reopen(talk).opened["thread"]["turns"]
    assert (turn["status"], turn["items"][-1]["text"]) == ("completed", "One more.")
    other.client.close_stdin()


def test_a_client_comes_back_in_the_middle_of_a_turn(server):
    replies = calls("exec_command", cmd="true"), says("Done.")
    talk = server.talk(*replies, approvalPolicy="untrusted")
    turn_id = talk.start()
    first = talk.asked("item/commandExecution/requestApproval")
    server.client.submit("thread/unsubscribe", threadId=talk.id)
    assert server.reopen(talk).opened["thread"]["turns"][0]["status"] == "inProgress"
    second = talk.asked("item/commandExecution/requestApproval")
    server.client.send(id=first["id"], result={"decision": "cancel"})
    server.client.send(id=second["id"], result={"decision": "accept"})
    assert talk.ending(turn_id)["status"] == "completed"
    assert (len(talk.seen("turn/completed")), talk.seen("thread/closed")) == (1, [])


def test_a_turn_that_is_left_waiting_can_be_recovered(server):
    talk = server.talk(calls("exec_command", cmd="true"), approvalPolicy="untrusted")
    talk.start()
    talk.asked("item/commandExecution/requestApproval")
    talk.call("thread/unsubscribe")
    talk.next("thread/closed")
    assert server.reopen(talk).opened["thread"]["turns"][0]["recoverable"]
