"""One thread with each real service at work, and one that uses none of them."""

import sys
from contextlib import suppress

import pytest
import trio

from codex_trio import Guardian, open_engine, ops, tool
from codex_trio.protocol import trace
from codex_trio.services.hooks import CommandHooks, Hook
from codex_trio.services.mcp import Mcp
from codex_trio.services.realtime import Realtime
from codex_trio.spec import Verifier
from codex_trio.testing import ScriptedModel, call, pause, say
from codex_trio.tools import agent_tools, coding_tools

from .commands import command
from .loopback import Loopback, says
from .mcp.support import plain, starts
from .realtime.far_end import KEY, far_end
from .trees import exists, linux_only


class SlowToWarm(ScriptedModel):
    async def prewarm(self, resources):
        await trio.sleep_forever()


@tool(approval=True)
async def pay() -> str:
    """Pay."""
    return "paid"


class Watcher:
    """Notes what teardown stops, and which processes are alive as each stage begins."""

    def __init__(self, folder):
        self.folder, self.order, self.alive = folder, [], {}
        self.verifier = Verifier()

    def __call__(self, entry):
        step = None
        match entry:
            case trace.StageBegan("root", stage) if stage != "turn":
                step = stage
            case trace.ModelEnded("root", outcome="cancelled"):
                step = "the turn"
            case trace.Closed(thread_id) if thread_id != "root":
                step = "the agent"
        if step is not None and step not in self.order:
            self.order.append(step)
            pids = {
                "terminal": int((self.folder / "pid").read_text()),
                "mcp": starts(self.folder)[0],
            }
            self.alive[step] = {name for name, pid in pids.items() if exists(pid)}
        self.verifier.feed(entry)


@linux_only
@pytest.mark.parametrize(
    "ending", ["shutdown", "last handle", "leave", "raise", "cancel", "suspend", "suspend_all"]
)
async def test_the_order_of_teardown(tmp_path, ending):
    """CLOSE-1."""
    has_agent, hold, watcher = ending != "suspend", pause(), Watcher(tmp_path)
    script = [
        command("sleep 600 & echo $! > pid"),
        call("pay"),
        *([call("spawn_agent", task_name="a", message="Wait.")] if has_agent else []),
        hold,
    ]
    model = SlowToWarm(lambda request: script.pop(0) if request.thread_id == "root" else pause())
    async with far_end() as (url, peers):
        options = {
            "model": model,
            "cwd": tmp_path,
            "sandbox": "danger-full-access",
            "tools": [pay, *coding_tools(), *agent_tools()],
            "services": [Mcp([plain(tmp_path)]), CommandHooks([Hook("SessionEnd", "touch ended")])],
            "realtime": Realtime(base_url=url, api_key=KEY),
            "approvals_reviewer": "auto_review",
            "guardian": Guardian(ScriptedModel([say('{"outcome": "allow"}')])),
            "trace": watcher,
        }
        with trio.CancelScope() as scope, suppress(KeyError):
            async with open_engine(**options) as engine:
                thread = await engine.start_thread(id="root")
                await thread.submit(ops.RealtimeConversationStart("audio"))
                await (peer := await peers.receive()).read()
                await thread.start_or_steer("Go.")
                await hold.reached.wait()
                match ending:
                    case "shutdown" | "suspend":
                        await getattr(thread, ending)()
                    case "suspend_all":
                        await engine.suspend_all()
                    case "last handle":
                        thread.close()
                        await thread.wait_closed()
                    case "raise":
                        raise KeyError
                    case "cancel":
                        scope.cancel()
                        await trio.sleep_forever()
        await peer.connection.wait_closed()

    watcher.verifier.finish()
    early, late = ["prewarm", "realtime"], ["terminals", "mcp", "guardian", "session_end"]
    assert watcher.order == {
        "suspend": ["the turn", *early, *late],
        "suspend_all": ["the agent", "the turn", *early, *late],
    }.get(ending, [*early, "the turn", "the agent", *late])
    alive = [watcher.alive[stage] for stage in late[:3]]
    assert alive == [{"terminal", "mcp"}, {"mcp"}, set()]
    assert (tmp_path / "ended").exists()
    assert not any(map(exists, starts(tmp_path)))


PLAIN_TURN = """
import sys, trio, codex_trio
from codex_trio.providers import Responses
from codex_trio.stores import FileStore

async def main(url, folder):
    model = Responses("m", base_url=url, api_key="")
    async with codex_trio.open_thread(model=model, store=FileStore(folder)) as thread:
        print((await thread.run("Hi")).text)

trio.run(main, *sys.argv[1:])
print(sorted(sys.modules.keys() & {"mcp", "websockets", "psycopg", "rich", "hypothesis"}))
"""


async def test_a_plain_turn_imports_nothing_heavy(tmp_path):
    with Loopback(says("Hello.")) as server:
        program = [sys.executable, "-c", PLAIN_TURN, server.url, tmp_path]
        done = await trio.run_process(program, capture_stdout=True)
    assert done.stdout.split() == [b"Hello.", b"[]"]
