"""A real thread with the command tools, whose model does as the test says."""

import re
import shutil
from contextlib import asynccontextmanager

from codex_trio import events, open_thread
from codex_trio.protocol.items import FunctionCallOutput
from codex_trio.testing import ScriptedModel, call, say
from codex_trio.tools import coding_tools

from .trees import children, descriptors, working_in

UNASKED = {"sandbox": "danger-full-access", "approval_policy": "never"}
BASH = shutil.which("bash")


def command(cmd, **arguments):
    """A call that waits as long as it can, unless told otherwise."""
    return call("exec_command", cmd=cmd, **{"yield_time_ms": 30_000} | arguments)


def session_in(output):
    return int(re.search(r"session ID (\d+)", output)[1])


def printed_in(output):
    return output.partition("\nOutput:\n")[2]


class Watched:
    """A thread, and the events read from it so far."""

    def __init__(self, thread, stream, model, replies):
        self.thread, self.model, self.events = thread, model, []
        self._stream, self._replies, self._earlier = stream, replies, 0

    async def start(self, *moves):
        """Start a turn, in which the model makes these moves and then says that it is done."""
        self._replies[:] = [moves]
        self._earlier = len(self.thread.history)
        return await self.thread.start_if_idle("Go.")

    async def next(self, kind):
        async for event in self._stream:
            self.events.append(event)
            if isinstance(event.msg, kind):
                return event.msg
        raise AssertionError(f"no {kind}")

    def seen(self, kind):
        return [event.msg for event in self.events if isinstance(event.msg, kind)]

    async def first(self, kind):
        """The first event of this kind, whether or not it has been read yet."""
        return (self.seen(kind) or [await self.next(kind)])[0]

    async def number(self):
        return int((await self.next(events.ExecCommandOutputDelta)).chunk)

    async def streamed(self, pattern):
        """Wait until the output of all commands so far matches, and return the match."""
        while True:
            text = b"".join(delta.chunk for delta in self.seen(events.ExecCommandOutputDelta))
            if match := re.search(pattern, text.decode()):
                return match
            await self.next(events.ExecCommandOutputDelta)

    async def outputs(self):
        """What the model is told in this turn, once it completes."""
        await self.next(events.TurnComplete)
        new = self.thread.history[self._earlier :]
        return [item.output for item in new if isinstance(item, FunctionCallOutput)]

    async def printed(self):
        [output] = await self.outputs()
        return printed_in(output)

    async def do(self, move):
        await self.start(move)
        [output] = await self.outputs()
        return output

    async def background(self, cmd, **arguments):
        """Start a command that keeps running, and return its session ID."""
        return session_in(await self.do(command(cmd, yield_time_ms=0, **arguments)))


@asynccontextmanager
async def watched_thread(cwd, *, env=None, **options):
    """On the way out, it checks that the thread left no process or descriptor (G10)."""
    replies = []
    model = ScriptedModel(lambda _: replies.pop() if replies else say("Done."))
    options = {"tools": coding_tools(env=env), **UNASKED, **options}
    before = children(), descriptors()
    async with open_thread(model=model, cwd=cwd, **options) as thread:
        with thread.events() as stream:
            yield Watched(thread, stream, model, replies)
    assert (children(), descriptors()) == before
    assert not working_in(cwd)
