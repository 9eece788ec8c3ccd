"""The tools with which a model spawns sub-agents, and works with them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import trio
from attrs import evolve
from msgspec import Meta

from ..ports import Extension, ThreadContext, Tool, ToolContext
from ..protocol.errors import CodexError, ToolError
from ..protocol.items import Message, ResponseItem
from ..protocol.tagged import Json
from ..protocol.turns import AgentStatus
from .function import tool

SHORTEST_WAIT_MS, LONGEST_WAIT_MS = 10_000, 3_600_000

Target = Annotated[str, "The name of one of your sub-agents, or a path such as /root/scout."]


def agent_tools() -> list[Tool]:
    """Tools to spawn, message, wait for, interrupt, list and close sub-agents.

    A sub-agent has its parent's model, tools and permissions. `Limits` bounds their number.
    """
    writing = (spawn_agent, send_message, followup_task)
    return [*writing, wait_agent, interrupt_agent, close_agent, list_agents]


@contextmanager
def _telling_the_model() -> Iterator[None]:
    try:
        yield
    except CodexError as error:
        raise ToolError(f"That failed: {error}.") from error


@tool
async def spawn_agent(
    context: ToolContext[Any],
    task_name: Annotated[str, "Its name: lower-case letters, digits and _."],
    message: Annotated[str, "The whole task."],
    fork_turns: Annotated[
        str,
        'How much of this conversation it sees: "none", "all", or a number of turns.',
        Meta(pattern=r"^(none|all|[1-9][0-9]{0,5})$"),
    ] = "none",
    model: Annotated[str | None, "Leave this out, unless the user named a model."] = None,
    reasoning_effort: str | None = None,
) -> Json:
    """Start a sub-agent on a task, which it works on while you go on.

    It has your tools and shares your files. Its final message reaches you as mail.
    """
    with _telling_the_model():
        path = await context.thread.children.spawn(
            task_name,
            message,
            history=_last_turns(context.thread.history, fork_turns),
            model=model,
            effort=reasoning_effort,
            context=context.context,
        )
    return {"task_name": path}


@tool
async def send_message(context: ToolContext[Any], target: Target, message: str) -> str:
    """Send mail to another agent. One that is idle reads it only when it next has a turn."""
    with _telling_the_model():
        await context.thread.children.send(target, message)
    return "Sent."


@tool
async def followup_task(context: ToolContext[Any], target: Target, message: str) -> str:
    """Give a sub-agent more to do. If it is idle, this starts a turn."""
    with _telling_the_model():
        await context.thread.children.send(target, message, trigger_turn=True)
    return "Sent."


@tool(idempotent=True)
async def wait_agent(context: ToolContext[Any], timeout_ms: int = 30_000) -> Json:
    """Wait until mail arrives, such as a sub-agent's final message, or the user writes."""
    with trio.move_on_after(min(max(timeout_ms, SHORTEST_WAIT_MS), LONGEST_WAIT_MS) / 1000):
        await context.wait_for_input()
        return {"message": "There is news; it follows.", "timed_out": False}
    return {"message": "Nothing has arrived.", "timed_out": True}


@tool
async def interrupt_agent(context: ToolContext[Any], target: Target) -> Json:
    """Stop a sub-agent's turn. It keeps its history, and can be given another task."""
    with _telling_the_model():
        return {"previous_status": _status(await context.thread.children.interrupt(target))}


@tool
async def close_agent(context: ToolContext[Any], target: Target) -> Json:
    """End a sub-agent and its own for good, which makes room for others."""
    with _telling_the_model():
        return {"previous_status": _status(await context.thread.children.close(target))}


@tool(parallel=True, idempotent=True)
async def list_agents(context: ToolContext[Any], path_prefix: str = "") -> Json:
    """List the agents, with the status of each."""
    return {
        "agents": [
            {"agent_name": agent.path, "agent_status": _status(agent.status)}
            for agent in await context.thread.children.list()
            if agent.path.startswith(path_prefix)
        ]
    }


def _status(status: AgentStatus) -> Json:
    has_text = status.state in ("completed", "errored")
    return {status.state: status.message} if has_text else status.state


def _last_turns(history: Sequence[ResponseItem], count: str) -> Sequence[ResponseItem]:
    if not count.isdigit():
        return history if count == "all" else ()
    starts = [
        index
        for index, item in enumerate(history)
        if isinstance(item, Message) and item.role == "user" and not item.text.startswith("<")
    ]
    return history[starts[-int(count) :][0] :] if starts else ()


class _Introduction(Extension):
    async def on_thread_start(self, thread: ThreadContext) -> None:
        if thread.role == "agent":
            parent = thread.agent_path.rpartition("/")[0]
            text = (
                f"You are the sub-agent {thread.agent_path}. Your tasks come as mail, and the "
                f"final message of each of your turns goes to {parent}, so put the result in it."
            )
            thread.set_preamble("agent", Message.of("developer", text))


spawn_agent.spec = evolve(spawn_agent.spec, extensions=(_Introduction(),))
