"""A user's program. It runs, and `assert_type` shows that no `Any` stands in for a real type."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypedDict, assert_never, assert_type

import trio

import codex_trio
from codex_trio import (
    Approve,
    Deny,
    Engine,
    Extension,
    Limits,
    NotSubmitted,
    Stage,
    Started,
    Steered,
    StoredThread,
    Text,
    Thread,
    ThreadContext,
    ThreadEnd,
    ThreadInfo,
    ThreadOptions,
    ToolContext,
    ToolError,
    Turn,
    TurnFailed,
    TurnResult,
    Usage,
    answers,
    events,
    from_json,
    items,
    open_engine,
    open_thread,
    ops,
    to_json,
    tool,
)
from codex_trio.ports import (
    Completion,
    Model,
    ModelOutput,
    ModelRequest,
    PreparedCall,
    RunningService,
    ThreadStore,
    Tool,
    ToolSpec,
)
from codex_trio.providers import ChatCompletions, Responses
from codex_trio.stores import FileStore, MemoryStore, PostgresStore
from codex_trio.testing import (
    PCT,
    Exhaustive,
    Move,
    ScriptedModel,
    Sim,
    ThreadMachine,
    TraceWriter,
    call,
    explore,
    pause,
    say,
    verify_trace,
)
from codex_trio.tools import agent_tools, coding_tools


@dataclass
class Shop:
    refunded: int = 0


@dataclass
class Triage:
    team: str


class Order(TypedDict):
    id: str


@tool(approval=lambda context, arguments: arguments["cents"] > 100, idempotent=True)
async def refund(shop: ToolContext[Shop], cents: Annotated[int, "How much."]) -> int:
    """Refund an order."""
    assert_type(shop.context, Shop).refunded += cents
    shop.progress(shop.idempotency_key)
    return assert_type(await shop.run_blocking(lambda: shop.context.refunded), int)


@tool
def look_up(id: str) -> Order:
    """Find an order."""
    return {"id": id}


class Restart:
    spec = ToolSpec("restart", "Restart the shop.", {"type": "object", "properties": {}})

    async def prepare(self, arguments: str, context: ToolContext[Shop]) -> PreparedCall:
        return PreparedCall(self.run, approval=events.ToolApprovalRequest("restart", {}))

    async def run(self) -> str:
        return "Restarted."


class Echo:
    name = "echo"

    async def respond(self, request: ModelRequest, output: ModelOutput) -> Completion:
        output.item(items.Message.of("assistant", request.instructions))
        return Completion(Usage(total_tokens=1))


class Guard(Extension):
    async def on_thread_start(self, thread: ThreadContext) -> None:
        thread.inject(items.Message.of("developer", thread.id))

    async def before_call(self, call: items.Call, context: ToolContext[Shop]) -> None:
        if call.name == "restart":
            raise ToolError("Not now.")


class Notebook:
    ops = ()
    tools = ()
    stage = Stage.TURN

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[list[str]]
    ) -> None:
        task_status.started([])
        await trio.sleep_forever()


class Relay:
    ops = (ops.RefreshMcpServers,)
    tools = (look_up,)
    stage = Stage.MCP

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[RunningService]
    ) -> None:
        task_status.started(self)
        await trio.sleep_forever()

    async def handle(self, submission: "codex_trio.ops.Submission") -> None:
        print(submission.id)


def approve(request: events.Request) -> Approve:
    return Approve()


async def decide(request: events.ToolApprovalRequest) -> Approve | Deny:
    return Approve() if request.tool == "refund" else Deny("No.")


async def turns() -> None:
    script = [call("refund", cents=500), say("Done."), say('{"team": "a"}')]
    model = ScriptedModel([*script, say('{"value": [1]}'), say('{"value": "no"}'), say("Hi.")])
    trace = io.BytesIO()
    async with open_thread(
        model=model,
        tools=[refund, Restart()],
        extensions=[Guard()],
        services=[Notebook(), Relay()],
        context=Shop(),
        limits=Limits(grace_period=1),
        trace=TraceWriter(trace),
    ) as thread:
        assert_type(thread, Thread)
        assert_type(await thread.run("Refund it.", on_request=decide), TurnResult[str])
        assert_type((await thread.run([Text("Who?")], output=Triage)).output, Triage)
        assert_type((await thread.run("Which?", output=list[int])).output, list[int])
        verdict = await thread.run("Well?", output=Literal["yes", "no"] | None)
        assert_type(verdict.output, Literal["yes", "no"] | None)
        async with thread.stream("Hi", on_request=approve) as stream:
            async for event in stream:
                assert_type(event, events.Event)
            assert_type((await stream.result()).usage, Usage)
        try:
            await thread.run("The script has run out.")
        except TurnFailed as failure:
            assert_type(failure.turn, Turn)
        assert_type(await thread.shutdown(), ThreadEnd)
    assert verify_trace(io.BytesIO(trace.getvalue()))["ok"]
    assert_type(model.requests[0], ModelRequest)
    assert_type(look_up("42"), Order)


async def steering() -> None:
    thinking = pause()
    model = ScriptedModel([[thinking, call("refund", cents=500)], say("Done.")])
    async with open_thread(model=model, tools=[refund], context=Shop()) as thread:
        with thread.events() as stream:
            assert_type(stream.snapshot.turns, tuple[Turn, ...])
            routed = await thread.start_or_steer("Refund it.", client_id="1")
            match routed:
                case Started(turn_id) | Steered(turn_id):
                    assert_type(turn_id, str)
                case NotSubmitted(reason):
                    raise RuntimeError(reason)
                case _:
                    assert_never(routed)
            thinking.release()
            async for event in stream:
                match event.msg:
                    case events.AgentMessageContentDelta(delta=text):
                        assert_type(text, str)
                    case events.ToolApprovalRequest(name) as request:
                        assert_type(name, str)
                        await thread.answer(request, Approve(), by="ann")
                    case events.TurnComplete() | events.TurnAborted():
                        assert_type(event.msg.turn_id, str)
                        break
                    case _:
                        assert_type(from_json(to_json(event), events.Event), events.Event)
        assert_type(await thread.interrupt(turn_id), bool)
        await thread.submit(ops.ExecApproval("stale", answers.Approve()))
        assert_type((await thread.update_settings(max_steps=5)).max_steps, int)


async def configure(info: ThreadInfo) -> ThreadOptions:
    return {"instructions": f"This is {info.id}.", "tools": [look_up]}


async def many_threads() -> None:
    async with open_engine(model=Echo(), store=MemoryStore(), configure=configure) as engine:
        assert_type(engine, Engine)
        async with await engine.start_thread(metadata={"user": "ann"}) as thread:
            await thread.run("Hi")
            assert_type(thread.clone(), Thread).close()
        assert_type(await engine.read_thread(thread.id), StoredThread)
        for info in (await engine.list_threads(metadata={"user": "ann"})).threads:
            assert_type(info, ThreadInfo)
        await engine.suspend_all(drain=1)


async def in_production(folder: Path) -> None:
    """Only type-checked."""
    models: Sequence[Model] = Responses("gpt-5.5"), ChatCompletions("local", base_url="...")
    stores: Sequence[ThreadStore] = FileStore(folder), PostgresStore("dbname=threads")
    tools: list[Tool] = [refund, look_up, *coding_tools(), *agent_tools()]
    assert_type(codex_trio.load_config(), codex_trio.Config)
    async with open_engine(
        model=models[0], store=stores[0], tools=tools, cwd=folder, sandbox="workspace-write"
    ) as engine:
        async for thread in engine.adopt():
            assert_type(thread, Thread)


def reply(request: ModelRequest) -> list[Move]:
    return [say(request.turn_id)]


@explore(schedules=3, strategy=PCT, faults=["flush is slow"])
async def test_a_race(sim: Sim) -> None:
    model = ScriptedModel(reply)
    async with sim.open_thread(model=model, tools=[refund], context=Shop()) as thread:
        assert_type(thread, Thread)
        await sim.race(lambda: thread.run("Hi"), thread.interrupt)
    assert_type(await sim.fault("the bank is down"), bool)


@explore(strategy=Exhaustive(departures=1))
async def test_with_no_sim() -> None:
    await trio.lowlevel.checkpoint()


class Agent(ThreadMachine):
    tools = (refund, look_up)
    options = {"max_steps": 5}  # noqa: RUF012
    context: Shop

    def make_context(self) -> Shop:
        return Shop()

    def at_end(self) -> None:
        assert_type(self.thread, Thread | None)
        assert assert_type(self.context, Shop).refunded >= 0


TestAgent = Agent.TestCase

if __name__ == "__main__":
    for scene in (turns, steering, many_threads):
        trio.run(scene)
    test_a_race()
    test_with_no_sim()
