"""Calls, names, results and approvals."""

import json
import re
import subprocess
import sys

import pytest

from codex_trio import Approve, ApproveForSession, events, ops, tool
from codex_trio.protocol.codec import from_json, to_json
from codex_trio.protocol.items import InputImage
from codex_trio.services.mcp import HttpServer, Mcp, StdioServer

from .plain_server import PNG
from .support import agent, plain, starts


async def test_a_call_and_its_events(tmp_path):
    async with agent(plain(tmp_path)) as a:
        assert await a.use("echo", text="héllo\n") == "héllo\n"
        assert re.match(r"Wall time: [\d.]+ seconds\nOutput:\n", a.outputs[0])
    (begin,), (end,) = a.events(events.McpToolCallBegin), a.events(events.McpToolCallEnd)
    invocation = events.McpInvocation("plain", "echo", {"text": "héllo\n"})
    assert begin.invocation == end.invocation == invocation
    assert end.result["Ok"]["content"] == [{"type": "text", "text": "héllo\n"}]
    assert [status.state for status in a.statuses()] == ["starting", "ready"]
    assert a.events(events.McpStartupComplete) == [events.McpStartupComplete(("plain",), (), ())]
    for msg in a.seen:
        assert from_json(to_json(msg), events.EventMsg) == msg


async def test_results_of_each_kind(tmp_path):
    image = {"type": "image", "mimeType": "image/png"}
    async with agent(plain(tmp_path)) as a:
        assert await a.use("result", content=[], structuredContent={"n": 1}) == '{"n":1}'
        failed = await a.use("result", content=[{"type": "text", "text": "No."}], isError=True)
        assert failed == "The tool failed: No."
        _, picture = await a.use("result", content=[image | {"data": PNG}])
        assert picture == InputImage(f"data:image/png;base64,{PNG}")
        for data in ("bm90IGEgcGljdHVyZQ==", "é?"):
            assert "omitted" in await a.use("result", content=[image | {"data": data}])
        resource = {"type": "resource", "resource": {"uri": "a://b", "text": "Inside"}}
        assert "Inside" in await a.use("result", content=[resource])
        text = {"type": "text", "text": "Said."}
        both = await a.use("result", content=[text, resource], structuredContent={"n": None})
        assert both == '{"n":null}\n{"uri":"a://b","text":"Inside"}'
        assert await a.use("result", content=[text], structuredContent={}) == "Said."


@pytest.mark.parametrize("mood", ["empty cursor first", "empty cursor at the end"])
async def test_an_empty_cursor_is_followed_once(tmp_path, mood):
    async with agent(plain(tmp_path, "a", "b", "c", mood=mood)) as a:
        assert list(await a.tools()) == [f"mcp__plain__{name}" for name in "abc"]


async def test_names_fit_any_provider_and_reach_their_own_tool(tmp_path):
    tools = ["a.b", "a_b", "c", "b__c", "héllo wörld", "x" * 100, "x" * 101]
    names = ["a", "a__b", "my-db", "my_db", "s" * 80, "_"]
    async with agent(*(plain(tmp_path, *tools, name=name) for name in names)) as a:
        offered = await a.tools()
        for name, spec in offered.items():
            assert re.fullmatch(r"mcp__[A-Za-z0-9_]{1,59}", name)
            assert spec.parameters == {"type": "object", "properties": {}}
            await a.use(name)
    assert "mcp__a__c" in offered
    reached = [begin.invocation for begin in a.events(events.McpToolCallBegin)]
    assert {(i.server, i.tool) for i in reached} == {(s, t) for s in names for t in tools}


async def test_a_server_cannot_take_the_name_of_the_hosts_tool(tmp_path):
    @tool
    def mcp__plain__echo() -> str:
        """The host's own."""
        return "mine"

    async with agent(plain(tmp_path, required=False), tools=[mcp__plain__echo]) as a:
        assert await a.use("echo") == "mine"
        assert "two tools are named 'mcp__plain__echo'" in a.statuses()[-1].error


async def test_tools_can_be_left_out(tmp_path):
    server = plain(tmp_path, enabled_tools=["echo", "pid"], disabled_tools=["pid"])
    async with agent(server) as a:
        assert list(await a.tools()) == ["mcp__plain__echo"]
        assert "no tool named" in await a.use("pid")


async def test_a_new_tool_is_in_the_next_request(tmp_path):
    async with agent(plain(tmp_path)) as a:
        await a.use("grow")
        assert "mcp__plain__grown" in [spec.name for spec in a.model.requests[-1].tools]


async def test_a_server_gets_only_the_variables_that_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    monkeypatch.setenv("SHOP_TOKEN", "shared")
    (tmp_path / "below").mkdir()
    server = plain("below", env={"MODE": "test"}, env_vars=["SHOP_TOKEN", "UNSET"])
    async with agent(server, cwd=tmp_path) as a:
        env = json.loads(await a.use("env"))
    assert (env["MODE"], env["SHOP_TOKEN"], env["cwd"]) == ("test", "shared", f"{tmp_path}/below")
    assert "PATH" in env
    assert "OPENAI_API_KEY" not in env


FULL = {"approval_policy": "never", "sandbox": "danger-full-access"}
ALL = {"look", "tidy", "wipe", "echo"}


@pytest.mark.parametrize(
    ("mode", "options", "unasked"),
    [
        (None, {}, set()),
        ("prompt", {}, set()),
        ("writes", {}, {"look"}),
        ("auto", {}, {"look", "tidy"}),
        ("approve", {}, ALL),
        (None, {"approval_policy": "never", "sandbox": "workspace-write"}, set()),
        (None, FULL, ALL),
        ("prompt", FULL, set()),
    ],
)
async def test_hints_count_only_if_the_user_says_so(tmp_path, mode, options, unasked):
    async with agent(plain(tmp_path, approval=mode), **options) as a:
        assert {name for name in ALL if await a.use(name) == name} == unasked
        assert len(a.events(events.McpToolCallBegin)) == len(unasked)
        specs = await a.tools()
    assert specs["mcp__plain__look"].parallel == (mode in ("writes", "auto"))
    assert not any(spec.idempotent or spec.confined for spec in specs.values())


async def test_a_yes_for_the_session_covers_one_tool_of_one_server(tmp_path):
    server = plain(tmp_path, approval=None, tool_approvals={"look": "approve"})
    async with agent(server) as a:
        assert await a.use("look") == "look"
        assert await a.use("echo", lambda _: Approve()) == "echo"
        assert "Not run" in await a.use("echo")
        assert await a.use("echo", lambda _: ApproveForSession(), text="one") == "one"
        await a.thread.perform(ops.RefreshMcpServers())
        assert await a.use("echo", text="two") == "two"
        assert "Not run" in await a.use("wipe")
        a.mcp.servers = [plain(tmp_path, "echo", approval=None)]
        assert "Not run" in await a.use("echo")


@pytest.mark.parametrize("is_removed", [True, False])
async def test_a_yes_is_not_for_a_server_that_has_since_changed(tmp_path, is_removed):
    async def change_then_approve(_):
        a.mcp.servers = [] if is_removed else [plain(tmp_path, "echo")]
        await a.thread.perform(ops.RefreshMcpServers())
        return Approve()

    async with agent(plain(tmp_path, approval=None)) as a:
        assert "nothing was sent" in await a.use("echo", change_then_approve)
    assert starts(tmp_path)


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: StdioServer("my server", "x"), "not a server name"),
        (lambda: StdioServer("a", " "), "blank"),
        (lambda: StdioServer("a", "x", "--flag"), "list of strings"),
        (lambda: StdioServer("a", "x", env={"A": "\0"}), "NUL"),
        (lambda: StdioServer("a", "x", approval="never"), "not one of prompt"),
        (lambda: StdioServer("a", "x", tool_timeout=0), "timeout"),
        (lambda: HttpServer("a", "localhost:80"), "http://"),
        (lambda: Mcp([StdioServer("a", "x")] * 2), "two MCP servers"),
        (lambda: Mcp({"a": StdioServer("a", "x")}), "not str"),
    ],
)
def test_mistakes_are_refused_at_once(make, problem):
    with pytest.raises((ValueError, TypeError), match=problem):
        make()


def test_without_the_sdk_a_server_fails_with_the_command_that_installs_it():
    program = """
import sys, trio
from codex_trio import open_thread
from codex_trio.services.mcp import Mcp, StdioServer
from codex_trio.testing import ScriptedModel, say

async def main(*servers):
    async with open_thread(model=ScriptedModel([say("Hi")]), services=[Mcp(servers)]) as thread:
        await thread.run("Hi")

trio.run(main)
assert "mcp" not in sys.modules
sys.modules["mcp"] = None
trio.run(main, StdioServer("a", "true", required=True))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert re.search(r"TurnFailed: .*pip install '\.\[mcp\]'", done.stderr)
