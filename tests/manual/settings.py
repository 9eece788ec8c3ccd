"""What a section's blocks need around them: a server, or the names that a fragment takes as given.

A setting gets its section's Python blocks and any fixtures that it names. It runs each block, and
checks what the text around them claims.
"""

import gc
import json
import os
import runpy
import sys
import threading
import warnings
from functools import partial
from pathlib import Path

import pytest
import trio
import websockets.sync.server

from codex_trio import (
    NotSubmitted,
    answers,
    load_config,
    open_thread,
    ops,
)
from codex_trio.services.mcp import Mcp, StdioServer
from codex_trio.testing import ScheduleFailure, ScriptedModel, call, explore, say

from ..loopback import Loopback, calls, chats, says
from .blocks import DOCS, ROOT, blocks_of

SETTINGS = {}


def setting(page, heading):
    return partial(SETTINGS.setdefault, (page, heading))


def agreeable():
    return ScriptedModel(lambda request: say("Yes."))


async def ask(**options):
    async with open_thread(**options) as thread:
        return (await thread.run("Hello")).text


@setting("tutorial.md", "Use a real model")
def a_server_that_calls_a_tool(block, monkeypatch, capsys):
    with Loopback(calls("order_status", order_id="42"), says("It is lost.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        block.run()
    assert server.requests[1].json["input"][-1]["output"] == "lost in the post"
    assert capsys.readouterr().out == "It is lost.\n"


@setting("models.md", "Models")
def a_server_that_answers(block, monkeypatch, capsys):
    with Loopback(says("Hi.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        block.run()
    assert capsys.readouterr().out == "Hi.\n"


@setting("models.md", "Local models")
def a_server_in_place_of_each_local_one(block):
    with Loopback(says("One."), chats("Two.")) as server:
        block.replace("http://127.0.0.1:8080/v1", server.url)
        block.replace("http://localhost:11434/v1", server.url)
        models = block.run()
        assert trio.run(partial(ask, model=models["llama_cpp"])) == "One."
        assert trio.run(partial(ask, model=models["ollama"])) == "Two."


@setting("app-server.md", "The app-server")
def the_program_on_the_path(block, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with Loopback(says("A typo.")) as server, warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)  # The SDK never closes its server's pipes.
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        block.run().clear()
        gc.collect()
    assert capsys.readouterr().out == "A typo.\n"


@setting("realtime.md", "Realtime")
def a_voice_that_echoes(block, monkeypatch):
    def echo(socket):
        heard = next(message for message in map(json.loads, socket) if "audio" in message)
        socket.send(json.dumps({"type": "response.output_audio.delta", "delta": heard["audio"]}))

    played, recording = [], bytes(range(64))
    with websockets.sync.server.serve(echo, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.socket.getsockname()[1]}")
        trio.run(block.run()["ask_aloud"], agreeable(), recording, played.append)
    assert played == [recording]


@setting("storage.md", "PostgresStore")
def a_database(block, postgres):
    block.replace("postgresql://agents@db.example.com/agents", postgres.url)
    store = block.run()["store"]

    async def owners():
        async with open_thread(id="pod", store=store, model=agreeable()) as thread:
            await thread.run("Hello")
            return [info.owner for info in (await store.list()).threads]

    assert trio.run(owners) == ["pod-7"]


@setting("permissions.md", "Rules")
def the_rules_file_of_the_page(block):
    [rules] = blocks_of(block.page, "starlark")
    Path("rules").mkdir()
    Path("rules/page.rules").write_text(rules.source)
    model = ScriptedModel([call("exec_command", cmd="git fetch"), say("I may not.")])
    trio.run(partial(ask, model=model, tools=block.run()["tools"]))
    assert "Only people talk to the remote" in model.requests[1].input[-1].output


@setting("configuration.md", "Reloading")
async def guidance_that_changes(block):
    model, guidance = agreeable(), trio.Path("AGENTS.md")
    async with open_thread(**load_config().options | {"model": model}) as thread:
        await thread.run("Hello")
        await guidance.write_text("Use spaces.")
        await block.run_async(thread=thread, ops=ops)
        await thread.run("Hello")
    assert ["Use spaces." in str(request.input) for request in model.requests] == [False, True]


@setting("deployment.md", "What is repeated")
async def a_queue_that_delivers_twice(block):
    class Queue(list):
        async def acknowledge(self, message_id):
            self.append(message_id)

    given = {"queue": Queue(), "text": "Hello", "message_id": "m1", "NotSubmitted": NotSubmitted}
    async with open_thread(model=agreeable()) as thread:
        for _ in range(2):
            routed = (await block.run_async(thread=thread, **given))["routed"]
            await thread.wait(routed.turn_id)
    assert given["queue"] == ["m1", "m1"]
    assert [item.text for item in thread.history] == ["Hello", "Yes."]


@setting("mcp.md", "Elicitation")
async def a_server_that_asks(block):
    program = str(ROOT / "tests/mcp/plain_server.py")
    server = StdioServer("plain", sys.executable, [program], required=True, approval="approve")
    model = ScriptedModel([call("mcp__plain__ask"), say("Done.")])
    async with open_thread(model=model, services=[Mcp([server])]) as thread:
        with thread.events() as stream:
            started = await thread.start_or_steer("Ask me.")
            while not thread.requests:
                await anext(stream)
        await block.run_async(thread=thread, request=thread.requests[0], answers=answers)
        await thread.wait(started.turn_id)
    assert "Ann" in thread.history[-2].output


@setting("testing.md", "A bug, found and fixed")
def the_shop(bug, fix, monkeypatch):
    monkeypatch.syspath_prepend(DOCS / "examples/shop")
    shop = runpy.run_path(DOCS / "examples/shop/shop.py")
    shop |= runpy.run_path(DOCS / "examples/shop/tests/test_refund.py")
    del sys.modules["shop"]  # The chat example has a module of that name too.
    shop["explore"] = lambda schedules: explore(schedules=schedules // 5)
    names = bug.run(**shop)
    with pytest.raises(ScheduleFailure, match="chosen: side 2 starts now"):
        names["test_a_refund_is_all_or_nothing"]()
    names["refund"] = fix.run(**shop)["refund"]
    names["test_a_refund_is_all_or_nothing"]()
