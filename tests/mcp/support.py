"""A thread with MCP servers, whose model makes the calls that a test names."""

import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import pytest

from codex_trio import events, open_thread
from codex_trio.protocol.items import FunctionCallOutput
from codex_trio.services.mcp import Mcp, StdioServer
from codex_trio.testing import ScriptedModel, call, say

PLAIN = ["-I", "-S", str(Path(__file__).with_name("plain_server.py"))]
SDK = [str(Path(__file__).with_name("sdk_server.py"))]
TRUSTED = {"approval": "approve", "required": True}

#: The SDK leaves each event stream's generators for Trio to close.
over_http = pytest.mark.filterwarnings("ignore:Async generator 'http(x|core)2:ResourceWarning")


def plain(folder, *tools, name="plain", mood=None, **options):
    if mood is not None:
        (folder / "mood").write_text(mood)
    return StdioServer(name, sys.executable, [*PLAIN, *tools], cwd=folder, **TRUSTED | options)


def starts(folder):
    return [int(pid) for pid in (folder / "starts").read_text().split()]


@contextmanager
def sdk_url():
    with subprocess.Popen([sys.executable, *SDK, "http"], stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        finally:
            process.kill()


class Agent:
    def __init__(self):
        self.replies, self.seen = [], []
        self.model = ScriptedModel(lambda _: self.replies.pop(0) if self.replies else say("Done."))

    def note(self, entry):
        if event := getattr(entry, "event", None):
            self.seen.append(event.msg)

    def events(self, kind):
        return [msg for msg in self.seen if isinstance(msg, kind)]

    def statuses(self, name="plain"):
        return [msg.status for msg in self.events(events.McpStartupUpdate) if msg.server == name]

    async def tools(self):
        await self.thread.run("Look around.")
        return {spec.name: spec for spec in self.model.requests[-1].tools}

    @property
    def outputs(self):
        return [item.output for item in self.thread.history if isinstance(item, FunctionCallOutput)]

    async def use(self, name, on_request=None, /, **arguments):
        """What the model gets of the call, less its heading."""
        self.replies.append(call(name if "mcp_" in name else f"mcp__plain__{name}", **arguments))
        await self.thread.run("Go.", on_request=on_request)
        output = self.outputs[-1]
        return output.split("Output:\n", 1)[-1] if isinstance(output, str) else output

    async def start(self, *calls):
        self.replies.append(list(calls))
        return (await self.thread.start_if_idle("Go.")).turn_id


@asynccontextmanager
async def agent(*servers, wait=60, **options):
    opened = Agent()
    opened.mcp = Mcp(servers, wait=wait)
    options = {"services": [opened.mcp]} | options | {"model": opened.model, "trace": opened.note}
    async with open_thread(**options) as opened.thread:
        yield opened


async def next_event(stream, kind):
    async for event in stream:
        if isinstance(event.msg, kind):
            return event.msg
    raise AssertionError(f"the thread ended without {kind.__name__}")
