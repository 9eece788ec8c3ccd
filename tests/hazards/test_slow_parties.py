"""People, tools and readers that take their time."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    Approve,
    Lagged,
    Limits,
    ToolContext,
    TurnInterrupted,
    events,
    open_thread,
    tool,
)
from codex_trio.testing import ScriptedModel, call, say

from ..engine.support import expect, texts

YEAR = 365 * 86400


@tool(approval=True, timeout=10)
async def work(context: ToolContext[list], seconds: int) -> str:
    context.context.append("began")
    try:
        await trio.sleep(seconds)
    finally:
        context.context.append("ended")
    return "Worked."


async def ponder(request):
    await trio.sleep(YEAR)
    return Approve()


async def give_up(request):
    with trio.fail_after(60):
        return await ponder(request)


@pytest.mark.parametrize(
    ("handler", "seconds", "told", "steps", "took"),
    [
        (ponder, 9, "Worked.", ["began", "ended"], YEAR + 9),
        (ponder, 11, "Timed out after 10 seconds", ["began", "ended"], YEAR + 10),
        (give_up, 9, "Not run", [], 60),
    ],
)
async def test_only_a_deadline_that_was_asked_for_applies(
    autojump_clock, handler, seconds, told, steps, took
):
    """G5: a tool's `timeout` starts with its yes, and a handler's own deadline means no."""
    model = ScriptedModel([call("work", seconds=seconds), say("Done.")])
    async with open_thread(model=model, tools=[work], context=(seen := [])) as thread:
        await thread.run("Go.", on_request=handler)
    assert texts(model.requests[1].input)[-1].startswith(told)
    assert (seen, trio.current_time()) == (steps, took)


@tool
async def chatter(context: ToolContext) -> str:
    for _ in range(1000):
        context.progress("x" * 1000)
    return "Said."


@pytest.mark.parametrize(
    "noise", [say(*["x" * 1000] * 1000), call("chatter")], ids=["text", "tool"]
)
async def test_a_reader_that_was_flooded_misses_no_request_and_no_ending(noise, nursery):
    """G11: nor does the flood reach a handler, or hold up an interrupt."""
    model, asked = ScriptedModel([[noise, call("work", seconds=1)]]), []

    async def note(request):
        asked.append(request)
        await trio.sleep_forever()

    async def follow():
        with pytest.raises(TurnInterrupted):
            await thread.run("Go.", on_request=note)

    limits = Limits(reader_lag_bytes=100_000)
    async with open_thread(model=model, tools=[chatter, work], limits=limits) as thread:
        with thread.events() as flooded:
            nursery.start_soon(follow)
            await wait_all_tasks_blocked()
            with pytest.raises(Lagged):
                await anext(flooded)
        with thread.events() as again:
            assert [await expect(again, events.Request)] == asked
            assert await thread.interrupt()
            assert (await expect(again, events.RequestWithdrawn)).request_id == asked[0].id
            assert isinstance(await expect(again), events.TurnAborted)
