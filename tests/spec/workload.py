"""Random clients, models, tools and faults against the real engine, as a black box."""

import contextlib
import random

import trio

from codex_trio import (
    Abort,
    Approve,
    ApproveForSession,
    CodexError,
    CollaborationMode,
    Deny,
    Extension,
    HandleClosed,
    Limits,
    Mail,
    ModeSettings,
    StoreError,
    Text,
    ThreadNotFound,
    ThreadSettingsOverrides,
    ToolContext,
    TurnInputRequest,
    events,
    inputs,
    items,
    open_engine,
    ops,
    tool,
)
from codex_trio.ports import Completion
from codex_trio.testing import ScriptedModel, call, cut, error, say
from codex_trio.testing.scheduling import Run, portfolio


class Disk:
    """A store whose flushes may fail or be slow, and whose claims die with their worker."""

    def __init__(self, world):
        self.world, self.records = world, []

    async def create(self, thread_id):
        return self

    async def claim(self, thread_id):
        if not self.records:
            raise ThreadNotFound(thread_id)
        return self, tuple(self.records)

    async def serve(self):
        pass

    async def read(self, thread_id):
        return (await self.claim(thread_id))[1]

    async def append(self, records):
        await self.world.dawdle()
        if self.world.fault():
            raise StoreError("the disk is full")
        self.on_their_way = records
        await trio.lowlevel.checkpoint()
        self.records += records
        self.on_their_way = ()

    async def release(self, *, adoptable=False):
        await trio.lowlevel.checkpoint()

    def lose_power(self):
        records, self.on_their_way = getattr(self, "on_their_way", ()), ()
        self.records += records[: self.world.random.randint(0, len(records))]


class Hooks(Extension):
    def __init__(self, world):
        for name in dir(Extension):
            if name.startswith("on_"):
                setattr(self, name, lambda *_: world.dawdle())


class World:
    def __init__(self, seed, trace):
        self.random = random.Random(seed)
        self.fault_rate = self.random.choice([0, 0, 0.1])
        self.trace, self.disk, self.count = trace, Disk(self), 0

    def fault(self):
        return self.random.random() < self.fault_rate

    async def dawdle(self):
        await trio.sleep(self.random.choice([1, 15]) if self.fault() else 0)

    def tools(self):
        @tool(parallel=True)
        async def look() -> str:
            """Look."""
            await self.dawdle()
            return "seen"

        @tool(approval=True)
        async def pay(cents: int) -> str:
            """Pay."""
            with trio.CancelScope(shield=self.fault()):
                await trio.sleep(self.random.choice([0, 0, 5]))
            return "paid"

        @tool
        async def ask(context: ToolContext) -> str:
            """Ask."""
            with trio.move_on_after(3):
                await context.ask(events.RequestUserInput((events.Question("q", "Why?"),)))
            return "asked"

        return [look, pay, ask]

    def respond(self, request):
        pick = self.random.choice
        moves = [
            pick([call("look"), call("pay", cents=pick([1, 2, "x"])), call("ask"), call("nothing")])
            for _ in range(pick([0, 0, 0, 1, 1, 3]))
        ]
        moves += pick([[], [say("Do", "ne.")], [say("Done.")], [say("Hm.", phase="commentary")]])
        self.random.shuffle(moves)
        return moves + pick([[]] * 12 + [[cut()], [error()], [Completion(end_turn=False)]])

    def op(self, thread):
        pick = self.random.choice
        self.count += 1
        text = f"m{self.count}"
        turn_id = pick([turn.id for turn in thread.turns[-2:]] or ["none"])
        request = pick([*thread.requests, events.ToolApprovalRequest("", {}, id="none")])
        plan = CollaborationMode(pick(["plan", "default"]), ModeSettings("planner"))
        patches = [{"model": pick(["a", "b"])}, {"cwd": "relative"}, {"collaboration_mode": plan}]
        patch = ThreadSettingsOverrides(**pick([{}] * 12 + patches))
        input = pick(
            [inputs.UserInput((Text(text),))] * 6
            + [
                inputs.UserInput((Text(pick("xxy")),), pick(["c1", "c2"])),
                inputs.UserInput((Text(text),), text),
                inputs.UserInput(()),
                inputs.ItemInput(items.Message.of("user", text)),
            ]
        )
        start = inputs.TurnStartOptions(pick([None] * 9 + [{"type": "object"}]))
        context = pick([{}] * 5 + [{"k": inputs.ContextEntry(text)}])
        message = TurnInputRequest(input, patch, start, context)
        decision = pick([Approve(), Approve(), ApproveForSession(), Deny(), Abort()])
        approval = ops.ExecApproval(
            request.id, decision, expected_request_id=pick([None, request.id])
        )
        return pick(
            [ops.TurnInput(message)] * 6
            + [approval] * (8 if thread.requests else 1)
            + [
                ops.TurnInput(message, inputs.StartIfIdle()),
                ops.TurnInput(message, inputs.StartIfIdle()),
                ops.TurnInput(message, inputs.Steer(turn_id)),
                ops.Interrupt(),
                ops.Interrupt(turn_id),
                ops.InterAgentCommunication(Mail("a", "b", text)),
                ops.InterAgentCommunication(Mail("a", "b", text, trigger_turn=True)),
                ops.ThreadSettings(patch),
                ops.UserInputAnswer(turn_id, ops.UserAnswers()),
                pick([ops.Compact(), ops.ThreadRollback(pick([0, 1, 2]))]),
                pick([ops.SuspendTurnAndShutdown(), ops.RecoverTurn(turn_id)]),
                ops.RecoverTurn(turn_id),
                pick([ops.RefreshMcpServers(), ops.UnknownOp("new", {}), ops.Shutdown()]),
            ]
        )

    async def client(self, thread):
        for _ in range(self.random.randint(1, 8)):
            for _ in range(self.random.choice([0, 1, 5, 20])):
                await trio.lowlevel.checkpoint()
            await trio.sleep(self.random.choice([0, 0, 0, 1]))
            with contextlib.suppress(CodexError, HandleClosed):
                await self.random.choice([thread.perform, thread.submit])(self.op(thread))

    async def worker(self, scope):
        pick = self.random.choice
        with scope:
            async with open_engine(
                store=self.disk,
                model=ScriptedModel(self.respond),
                tools=self.tools(),
                extensions=pick([[], [Hooks(self)]]),
                max_steps=pick([3, 50, 50]),
                token_budget=pick([None, None, None, 100]),
                limits=Limits(waiting_inputs=pick([2, 1000, 1000])),
                trace=self.trace,
            ) as engine:
                try:
                    thread = await engine.resume_thread("t")
                except ThreadNotFound:
                    thread = await engine.start_thread(id="t")
                async with trio.open_nursery() as nursery:
                    for _ in range(3):
                        nursery.start_soon(self.client, thread)
                await trio.sleep(pick([0, 1, 100]))


def play(seed, verifier):
    """Three workers hold one thread in turn. Each leaves, is cancelled or dies.

    Gives the trace, with None for each death.
    """
    entries = []
    world = World(seed, entries.append)
    with Run(portfolio(seed)) as run:
        for _ in range(3):
            scope = trio.CancelScope()
            task = run.spawn(world.worker, scope)
            fate = world.random.choice(["leaves", "leaves", "cancelled", "dies"])
            steps = world.random.randint(20, 300)
            while not task.done and not task.frozen:
                seen = len(entries)
                if not run.step():
                    verifier.check_quiet()
                    assert run.advance(), "the engine hangs"
                for entry in entries[seen:]:
                    verifier.feed(entry)
                steps -= 1
                if steps == 0 and fate == "cancelled":
                    scope.cancel()
                if steps == 0 and fate == "dies" and not task.done:
                    run.freeze(task)
                    world.disk.lose_power()
                    verifier.crashed("t")
                    entries.append(None)
        verifier.finish()
        return list(entries)
