"""Servers end with their thread, and leave the host as it was."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from codex_trio import Approve, events, open_engine
from codex_trio.services.mcp import Mcp
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, call, say
from codex_trio.tools import agent_tools

from ..trees import STRAYS, children, death_of, descriptors, exists, linux_only, working_in
from .support import agent, next_event, plain, starts

pytestmark = linux_only


@pytest.mark.parametrize("ending", ["leave", "shutdown", "suspend", "cancel", "raise"])
async def test_however_a_thread_ends_the_whole_tree_goes_after_the_turn(tmp_path, ending):
    """CLOSE-1."""
    tasks = len(trio.lowlevel.current_task().child_nurseries)
    raised = None
    try:
        with trio.CancelScope() as scope:
            async with agent(plain(tmp_path)) as a:
                pids = [int(await a.use("spawn", script=stray)) for stray in STRAYS.values()]
                with a.thread.events() as stream:
                    await a.start(call("mcp__plain__hang"))
                    await next_event(stream, events.ToolProgress)
                if ending == "raise":
                    raise KeyError("the host's own")
                if ending == "cancel":
                    scope.cancel()
                    await trio.sleep_forever()
                if ending != "leave":
                    await getattr(a.thread, ending)()
    except KeyError as error:
        raised = error
    assert (raised is not None) == (ending == "raise")
    assert len(trio.lowlevel.current_task().child_nurseries) == tasks
    assert [pid for pid in [*pids, *starts(tmp_path)] if exists(pid)] == []
    assert (tmp_path / "left").exists()
    assert "Connection closed" not in str(a.events(events.McpToolCallEnd))
    assert a.events(events.Warning) == []


async def test_a_server_that_will_not_leave_is_warned_and_then_killed(tmp_path):
    async with agent(plain(tmp_path, mood="stubborn")) as a:
        pid = int(await a.use("pid"))
    assert (tmp_path / "warned").exists()
    assert not exists(pid)


async def test_threads_that_close_at_any_moment_leave_nothing(tmp_path):
    before = children(), descriptors()
    model = ScriptedModel(lambda _: say("Hi."))
    async with open_engine(model=model, services=[Mcp([plain(tmp_path)])]) as engine:
        for ticks in range(12):
            async with await engine.start_thread() as thread:
                if ticks == 0:
                    await thread.run("Hi.")
                for _ in range(2**ticks):
                    await trio.lowlevel.checkpoint()
                await thread.shutdown()
            assert working_in(tmp_path) == set()
    assert (children(), descriptors()) == before


HOST = """
import sys, trio
from pathlib import Path
from tests.mcp.support import agent, plain

async def main():
    async with agent(plain(Path(sys.argv[1]), mood="stubborn")) as a:
        print(await a.use("pid"), await a.use("spawn", script=sys.argv[2]), flush=True)
        await trio.sleep_forever()

trio.run(main)
"""


async def test_a_killed_host_takes_its_servers_along(tmp_path):
    command = [sys.executable, "-c", HOST, tmp_path, STRAYS["forks twice"]]
    root = Path(__file__).parents[2]
    host = await trio.lowlevel.open_process(command, cwd=root, stdout=subprocess.PIPE)
    async with host.stdout:
        pids = [int(pid) for pid in (await host.stdout.receive_some()).split()]
        host.kill()
        await host.wait()
    assert pids
    for pid in pids:
        await death_of(pid)


async def test_a_recovered_call_waits_for_its_server(tmp_path):
    store, server = MemoryStore(), plain(tmp_path, approval=None, required=False)
    async with agent(server, store=store) as a:
        with a.thread.events() as stream:
            turn_id = await a.start(call("mcp__plain__echo", text="again"))
            await next_event(stream, events.ToolApprovalRequest)
        await a.thread.suspend()
    async with agent(server, wait=0, store=store, resume=a.thread.id) as b:
        await b.thread.recover()
        await b.thread.wait(turn_id, on_request=lambda _: Approve())
        assert b.outputs[0].endswith("again")


async def test_a_new_prompt_to_a_resumed_thread_waits_for_no_optional_server(tmp_path):
    store = MemoryStore()
    async with agent(store=store) as a:
        await a.tools()
    server = plain(tmp_path, mood="no listing", required=False)
    async with agent(server, wait=0, store=store, resume=a.thread.id) as b:
        assert await b.tools() == {}
        assert b.statuses()[-1].state == "starting"


async def test_an_interrupt_ends_the_wait_for_a_required_server(tmp_path):
    os.mkfifo(tmp_path / "go")
    async with agent(plain(tmp_path, mood="gated")) as a:
        await a.start(say("Never."))
        await a.thread.interrupt()
        assert (a.thread.turns[0].status, a.model.requests) == ("interrupted", [])
        await trio.Path(tmp_path / "go").write_text("")
        a.replies.clear()
        assert await a.use("echo") == "echo"
    assert len(starts(tmp_path)) == 1


async def test_a_sub_agent_has_its_own_server_and_a_reviewer_has_none(tmp_path):
    async with agent(plain(tmp_path), tools=agent_tools(), cwd=tmp_path) as a:
        await a.tools()
        await a.thread.wait((await a.thread.review("Look.")).turn_id)
        assert not any("mcp" in spec.name for spec in a.model.requests[-1].tools)
        assert len(starts(tmp_path)) == 1
        with a.thread.events() as stream:
            await a.start(call("spawn_agent", task_name="helper", message="Help."))
            while not isinstance(
                (await next_event(stream, events.AgentEvent)).msg, events.McpStartupComplete
            ):
                pass
    assert [exists(pid) for pid in starts(tmp_path)] == [False, False]
