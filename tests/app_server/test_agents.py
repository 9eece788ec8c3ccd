"""Each request of a sub-agent reaches the client, as its own."""

import json

import trio
import trio.testing

from codex_trio import open_thread, tool
from codex_trio.app_server.client import Client
from codex_trio.app_server.relay import Relay
from codex_trio.ports import Extension
from codex_trio.testing import ScriptedModel, call, pause, say
from codex_trio.tools import agent_tools

from ..loopback import completed, done, function_call, says
from .support import Server


def test_two_agents_whose_calls_have_one_id(space):
    def reply(request):
        said = str(request.json["input"])
        if "PARENT" in said or "call_0" in said:
            return says("Done.")
        name = "left" if "LEFT" in said else "right"
        patch = f"*** Begin Patch\n*** Add File: {name}\n+x\n*** End Patch"
        same = {"call_id": "call_0", "name": "apply_patch"}
        arguments = json.dumps({"input": patch})
        return [done(type="function_call", arguments=arguments, **same), completed()]

    spawns = [
        function_call("spawn_agent", task_name=n, message=n.upper()) for n in ("left", "right")
    ]
    server, config = Server(space), {"features.multi_agent": True}
    replies = [*spawns, completed()], *[reply] * 8
    talk = server.talk(*replies, approvalPolicy="untrusted", config=config)
    talk.start("PARENT")
    requests = [talk.asked("item/fileChange/requestApproval") for _ in spawns]
    started = {seen["item"]["id"]: seen["item"] for seen in talk.seen("item/started")}
    by_file = {started[r["params"]["itemId"]]["changes"][0]["path"]: r["id"] for r in requests}
    assert by_file.keys() == {str(space.cwd / "left"), str(space.cwd / "right")}
    for name, decision, status in ("left", "decline", "declined"), ("right", "accept", "completed"):
        server.client.send(id=by_file[str(space.cwd / name)], result={"decision": decision})
        item = talk.item("fileChange")
        assert (item["changes"][0]["path"], item["status"]) == (str(space.cwd / name), status)
    assert space.files() == {"right": "x\n"}


async def test_a_request_while_the_parents_turn_is_starting(autojump_clock):
    held, root = pause(), [call("spawn_agent", task_name="scout", message="Go.")]

    @tool(approval=True)
    async def risky() -> None:
        """Needs a yes."""

    def reply(request):
        if request.thread_id != "lead":
            return [held, call("risky")]
        return root.pop() if root else say("Done.")

    class Slow(Extension):
        async def on_turn_start(self, thread, turn_id):
            if thread.id == "lead" and not root:
                held.release()
                await trio.sleep(0.1)

    options = {"tools": [*agent_tools(), risky], "extensions": [Slow()]}
    async with (
        open_thread(id="lead", model=ScriptedModel(reply), **options) as thread,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(Relay(thread, "any", client := Client()).run)
        await thread.run("One.")
        await thread.wait((await thread.start_or_steer("Two.")).turn_id)
        await trio.testing.wait_all_tasks_blocked()
        [request] = thread.requests
        assert [asked for _, asked in client.unanswered.values()] == [request]
        nursery.cancel_scope.cancel()
