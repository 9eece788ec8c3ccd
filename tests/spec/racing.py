"""Runs a litmus test on the real engine, under the controlled scheduler."""

import contextlib

import trio

from codex_trio import CodexError, HandleClosed, events, open_engine, tool
from codex_trio.protocol import trace
from codex_trio.testing import ScriptedModel, call, cut, error, pause, say
from codex_trio.testing.scheduling import Run, portfolio


@tool
async def plain() -> str:
    """Return."""
    await trio.lowlevel.checkpoint()
    return ""


@tool(approval=True)
async def gated() -> str:
    """Return, once approved."""
    await trio.lowlevel.checkpoint()
    return ""


@tool(parallel=True)
async def parallel() -> str:
    """Return, beside others."""
    await trio.lowlevel.checkpoint()
    return ""


@tool
async def hang() -> str:
    """Run until cancelled."""
    await trio.sleep_forever()


def move(word):
    makers = {"fail": error, "cut": cut, "stall": pause, "say": lambda: say("Done.")}
    makers["comment"] = lambda: say("Working.", phase="commentary")
    return makers[word]() if word in makers else call(word)


class Race:
    def __init__(self, test):
        self.test, self.entries, self.changed = test, [], trio.Event()
        self.model = ScriptedModel(
            lambda _: [move(word) for word in test.response(len(self.model.requests) - 1)]
        )

    def record(self, entry):
        self.entries.append(entry)
        self.changed.set()
        self.changed = trio.Event()

    def holds(self, condition):
        def is_open(begins, ends):
            return sum(isinstance(e, begins) - isinstance(e, ends) for e in self.entries) > 0

        return {
            "sampling": is_open(trace.ModelRequested, trace.ModelEnded),
            "tool": is_open(trace.ToolBegan, trace.ToolEnded),
            "closed": not is_open(trace.Opened, trace.Closed),
            "request": bool(self.thread.requests),
            "idle": self.thread.active_turn is None,
        }[condition]

    async def program(self, steps):
        for step in steps:
            messages = [e.event.msg for e in self.entries if isinstance(e, trace.Emitted)]
            request = next((m.id for m in messages if isinstance(m, events.Request)), "none")
            op = step.op(self.thread.turns[0].id if self.thread.turns else "none", request)
            with contextlib.suppress(CodexError, HandleClosed):
                if step.verb == "wait":
                    while not self.holds(step.argument):
                        await self.changed.wait()
                elif step.verb == "reopen":
                    await self.thread.wait_closed()
                    self.thread = await self.engine.resume_thread("t")
                elif step.verb == "close":
                    await self.thread.aclose()
                elif step.verb == "shutdown":
                    await self.thread.submit(op)
                else:
                    await self.thread.perform(op)

    async def main(self):
        tools = [plain, gated, parallel, hang]
        async with open_engine(model=self.model, tools=tools, trace=self.record) as self.engine:
            self.thread = await self.engine.start_thread(id="t")
            await self.program(self.test.setup)
            async with trio.open_nursery() as nursery:
                for steps in self.test.clients.values():
                    nursery.start_soon(self.program, steps)
                await trio.sleep_forever()


def race(test, seed):
    """The trace up to the moment when nothing more happens."""
    with Run(portfolio(seed)) as run:
        runner = Race(test)
        run.spawn(runner.main)
        run.drain()
        while run.next_deadline < 5 and run.advance():
            run.drain()
        return list(runner.entries)
