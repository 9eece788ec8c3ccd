"""A user's mistakes. Each checker must flag each marked line, or it calls the mark needless."""

import codex_trio
from codex_trio import (
    Approve,
    Extension,
    Limits,
    Thread,
    ThreadContext,
    ToolContext,
    events,
    open_engine,
    open_thread,
    ops,
    tool,
)
from codex_trio.providers import Responses
from codex_trio.testing import ScriptedModel, Sim, ThreadMachine, explore, say


@tool
async def count(stock: ToolContext[dict[str, int]], item: str) -> int:
    stock.context[item] = "many"  # type: ignore[assignment]
    stock.log("Counting")  # type: ignore[attr-defined]
    return 1


@tool
def double(number: int) -> int:
    return 2 * number


def undecorated(number: int) -> int:
    return number


def options() -> None:
    model = ScriptedModel([say("Hi.")])
    open_thread(model="gpt-5.5")  # type: ignore[arg-type]
    open_thread(model=model, tools=[undecorated])  # type: ignore[list-item]
    open_thread(model=model, instruction="Be brief.")  # type: ignore[call-arg]
    open_thread(model=model, sandbox="none")  # type: ignore[arg-type]
    open_engine(model=model, store="threads")  # type: ignore[arg-type]
    Limits(grace_period="2s")  # type: ignore[arg-type]
    Responses("gpt-5.5", key="secret")  # type: ignore[call-arg]
    ScriptedModel(["Hi."])  # type: ignore[list-item]
    tool(approval="always")  # type: ignore[call-overload]
    double("2")  # type: ignore[arg-type]
    ops.Interrupt(expected_turn_id=1)  # type: ignore[arg-type]
    codex_trio.open_threads()  # type: ignore[attr-defined]


async def turns(thread: Thread, event: events.Event) -> None:
    await thread.run("Hi", output=42)  # type: ignore[call-overload]
    await thread.run(42)  # type: ignore[call-overload]
    await thread.run("Hi", on_request=lambda request: True)  # type: ignore[arg-type, return-value]
    (await thread.run("How many?", output=int)).output.upper()  # type: ignore[attr-defined]
    await thread.wait((await thread.start_or_steer("Hi")).turn_id)  # type: ignore[union-attr]
    await thread.answer("id", Approve)  # type: ignore[arg-type]
    await thread.submit(event.msg)  # type: ignore[arg-type]
    await thread.update_settings(max_step=5)  # type: ignore[call-arg]
    thread.interrupt()  # type: ignore[unused-coroutine]
    print(thread.active_turn.id)  # type: ignore[union-attr]
    print(event.msg.delta)  # type: ignore[attr-defined]
    event.id = "another"  # type: ignore[misc]
    match event.msg:
        case events.AgentMessageContentDelta(delta=text):
            print(text + 1)  # type: ignore[operator]
        case _:
            pass


class Audit(Extension):
    def on_thread_start(self, thread: ThreadContext) -> None:  # type: ignore[override]
        pass


@explore  # type: ignore[arg-type]
def test_not_async() -> None:
    pass


@explore
async def test_options(sim: Sim) -> None:
    sim.open_thread(model="gpt-5.5")  # type: ignore[arg-type]
    sim.open_engine(tool=[count])  # type: ignore[call-arg]


class Agent(ThreadMachine):
    tools = (undecorated,)  # type: ignore[assignment]
