"""A server that is slow, dead or noisy spoils neither the turn nor the other servers."""

import json
import os
import signal

import pytest
import trio

from codex_trio import TurnFailed, events, ops
from codex_trio.services.mcp import StdioServer
from codex_trio.testing import call, pause

from ..trees import exists, linux_only
from .support import agent, next_event, plain, starts


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    return plain(tmp_path / "other", name="other")


@pytest.mark.parametrize(
    ("mood", "error"),
    [
        ("crash", "it exited with code 1; it last said: no database"),
        ("bad listing", "the reply is malformed at tools"),
        ("endless", "it lists more than 2,048 tools, 100 pages"),
    ],
)
async def test_a_server_that_cannot_start_is_left_out_until_it_can(tmp_path, other, mood, error):
    async with agent(plain(tmp_path, mood=mood, required=False), other) as a:
        assert await a.use("mcp__other__echo") == "echo"
        (failure,) = (summary := a.events(events.McpStartupComplete)[-1]).failed
        assert (summary.ready, failure.server) == (("other",), "plain")
        assert error in failure.error
        (tmp_path / "mood").unlink()
        assert await a.use("echo") == "echo"
        assert a.statuses()[-1].state == "ready"


async def test_a_turn_goes_on_without_a_server_that_never_lists_its_tools(tmp_path, other):
    async with agent(plain(tmp_path, mood="no listing", required=False), other, wait=0.05) as a:
        assert await a.use("mcp__other__echo") == "echo"
    assert [status.state for status in a.statuses()] == ["starting", "cancelled"]
    assert a.events(events.McpStartupComplete)[-1].cancelled == ("plain",)


async def test_a_slow_server_joins_a_later_request(tmp_path):
    os.mkfifo(tmp_path / "go")
    async with agent(plain(tmp_path, mood="gated", required=False), wait=0) as a:
        assert await a.tools() == {}
        with a.thread.events() as stream:
            await trio.Path(tmp_path / "go").write_text("")
            await next_event(stream, events.McpStartupComplete)
        assert await a.use("echo") == "echo"


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"command": "no-such-program"}, "there is no program 'no-such-program'"),
        ({"command": "true", "cwd": "nowhere"}, "nowhere' does not exist"),
        ({"command": "./text"}, "cannot run './text': Exec format error"),
        ({"command": "sh", "args": ["-c", "cat >/dev/null"], "startup_timeout": 0.1}, "in 0.1 sec"),
    ],
)
async def test_a_required_server_that_fails_fails_the_turn(tmp_path, options, error):
    (tmp_path / "text").touch(0o755)
    async with agent(StdioServer("db", required=True, **options), cwd=tmp_path) as a:
        with pytest.raises(TurnFailed, match=f"The required MCP server db failed: .*{error}"):
            await a.thread.run("Go.")
        assert a.model.requests == []


async def test_a_server_that_exits_fails_its_call_and_is_started_again(tmp_path, other):
    async with agent(plain(tmp_path, required=False), other) as a:
        output = await a.use("exit")
        assert "may have taken effect" in output
        assert "out of luck" not in output
        assert await a.use("mcp__other__echo") == "echo"
        assert await a.use("echo") == "echo"
    assert [s.state for s in a.statuses()] == ["starting", "ready", "failed", "starting", "ready"]
    assert a.statuses()[2].error == "it exited with code 1; it last said: out of luck"
    assert len(starts(tmp_path / "other")) == 1


async def test_a_server_that_is_killed_while_idle_is_reported(tmp_path):
    async with agent(plain(tmp_path)) as a:
        pid = int(await a.use("pid"))
        with a.thread.events() as stream:
            os.kill(pid, signal.SIGKILL)
            assert "code 137" in (await next_event(stream, events.McpStartupUpdate)).status.error
        assert int(await a.use("pid")) != pid


TEXT = '{"content":[{"type":"text","text":"%s"}]}'
BAD_LINES = [
    ('{"jsonrpc":"2.0","id":ID,"result":{"content":[\n', "not valid JSON-RPC"),
    ('{"result":{"content":[{"id":999,}]},"jsonrpc":"2.0","id":ID}\n', "not valid JSON-RPC"),
    ('{"jsonrpc":"2.0","id":ID}\n', "not valid JSON-RPC"),
    ('Working...{"jsonrpc":"2.0","id":ID,"result":{}}\n', "not valid JSON-RPC"),
    ('{"jsonrpc":"2.0","id":ID,"result":%s}\n' % ("[" * 5000), "not valid JSON-RPC"),
    ('{"jsonrpc":"2.0","id":ID,"result":{"content":7}}\n', "malformed at content"),
    ('{"jsonrpc":"2.0","id":ID,"error":{"code":1,"message":"Busy"}}\n', "failed: Busy"),
    ('{"jsonrpc":"2.0","id":ID,"result":%s}\n' % (TEXT % "LONG"), "over 16,777,216 bytes"),
    ('{"result":%s,"jsonrpc":"2.0","id":ID}\n' % (TEXT % "LONG"), "over 16,777,216 bytes"),
    ('\ufeff{"jsonrpc":"2.0","id":ID,"result":%s}\r\n' % (TEXT % "fine BAD"), "fine \ufffd"),
    ('{"jsonrpc":"2.0","id":ID,"result":{"content":[],"structuredContent":{"n":NaN}}}\n', "null"),
]


async def test_a_bad_message_fails_only_its_own_call(tmp_path):
    async with agent(plain(tmp_path)) as a:
        for line, outcome in BAD_LINES:
            assert outcome in await a.use("raw", line=line)
            assert await a.use("echo") == "echo"
        assert await a.use("noisy") == "heard"
        assert "too deeply" in await a.use("echo", text=json.loads("[" * 280 + "]" * 280))
        assert "over 16" in await a.use("raw", line='{"jsonrpc":"2.0","id":ID,"result":"LONG')
    assert len(starts(tmp_path)) == 1


async def test_a_call_that_takes_too_long_is_cancelled_at_the_server(tmp_path):
    async with agent(plain(tmp_path, tool_timeout=0.3)) as a:
        assert "no answer in 0.3 seconds" in await a.use("hang")
        assert await a.use("cancelled") == "1"


async def test_a_server_that_has_stopped_reading_cannot_hold_up_an_interrupt(tmp_path):
    large = call("mcp__plain__echo", text="x" * 200_000)
    async with agent(plain(tmp_path, parallel=True)) as a:
        with a.thread.events() as stream:
            await a.start(call("mcp__plain__deaf"), gate := pause(), large, large)
            await next_event(stream, events.ToolProgress)
            gate.release()
            await trio.testing.wait_all_tasks_blocked()
            await a.thread.interrupt()
            assert (await next_event(stream, events.TurnAborted)).stragglers == ()
        assert [set(end.result) for end in a.events(events.McpToolCallEnd)] == [{"Err"}] * 3
        await a.thread.perform(ops.RefreshMcpServers())
        assert await a.use("echo") == "echo"


@linux_only
async def test_a_refresh_waits_for_nothing_and_spares_a_running_call(tmp_path):
    """MISC-6."""
    async with agent(plain(tmp_path)) as a:
        with a.thread.events() as stream:
            turn_id = await a.start(call("mcp__plain__ask"), call("mcp__plain__pid"))
            request = await next_event(stream, events.ElicitationRequest)
        for _ in range(20):
            await a.thread.perform(ops.RefreshMcpServers())
        await a.thread.perform(ops.ResolveElicitation("plain", request.request_id, "decline"))
        await a.thread.wait(turn_id)
        old, new = starts(tmp_path)
        assert "decline" in a.outputs[0]
        assert a.outputs[1].endswith(f"\n{new}")
        assert not exists(old)
