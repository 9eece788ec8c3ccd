"""A worker that finishes the turns that others left, and hands its own over on SIGTERM.

OPENAI_API_KEY=... python worker.py postgresql://agents@db.example.com/agents
"""

import signal
import sys

import trio

from codex_trio import (
    Thread,
    ThreadInfo,
    ThreadOptions,
    ToolContext,
    TurnNotCompleted,
    open_engine,
    tool,
)
from codex_trio.providers import Responses
from codex_trio.stores import PostgresStore


@tool(idempotent=True)
async def order_status(call: ToolContext[str], order_id: str) -> str:
    """Say where an order is."""
    return f"{call.context} has shipped order {order_id}."


async def configure(info: ThreadInfo) -> ThreadOptions:
    """Tools and context are never stored, so each worker rebuilds them from the metadata."""
    return {"tools": [order_status], "context": info.metadata["shop"]}


async def report(thread: Thread) -> None:
    # With `idle_timeout`, the engine keeps the thread until it is idle or awaits an answer.
    thread.close()
    try:
        result = await thread.wait(thread.turns[-1].id)
        print(f"{thread.id}: {result.text!r}", flush=True)
    except TurnNotCompleted as error:
        print(f"{thread.id}: {type(error).__name__}", flush=True)


async def main(url: str) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with (
            open_engine(
                model=Responses("gpt-5.5"),
                store=PostgresStore(url),
                configure=configure,
                idle_timeout=5,
            ) as engine,
            trio.open_nursery() as nursery,
        ):

            async def drain_on_signal() -> None:
                await anext(signals)
                for thread_id, outcome in (await engine.suspend_all(drain=20)).items():
                    if isinstance(outcome, Exception):
                        print(f"{thread_id} was not handed over: {outcome}", file=sys.stderr)

            nursery.start_soon(drain_on_signal)
            async for thread in engine.adopt():  # Ends when the drain begins.
                nursery.start_soon(report, thread)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    trio.run(main, sys.argv[1])
