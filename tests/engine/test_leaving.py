"""However a host stops reading, its own tasks go on and none of the thread's is left."""

from contextlib import asynccontextmanager, suppress

import pytest
import trio
import trio.testing

from codex_trio import events, open_thread, tool
from codex_trio.testing import ScriptedModel, call, pause, say

from ..trees import tasks_below


@tool
def look() -> str:
    """Look around."""
    return "Nothing."


@asynccontextmanager
async def all_events(thread):
    with thread.events() as stream:
        await thread.start_if_idle("Go.")
        yield stream


def one_turn(thread):
    return thread.stream("Go.")


async def read_to_the_answer(stream):
    async for event in stream:
        if isinstance(event.msg, events.AgentMessageContentDelta):
            return
    raise AssertionError("the stream ended early")


async def read_on(stream):
    async for _ in stream:
        pass


async def by_raising(stream):
    await read_to_the_answer(stream)
    raise LookupError


async def by_timing_out(stream):
    with trio.move_on_after(1):
        await read_on(stream)


async def by_a_break_in_another_task(stream):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(read_to_the_answer, stream)


async def by_closing_it_under_another_task(stream):
    await read_to_the_answer(stream)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(read_on, stream)
        await trio.testing.wait_all_tasks_blocked()
        stream.close()


@pytest.mark.parametrize("subscribe", [all_events, one_turn])
@pytest.mark.parametrize(
    "leave",
    [
        read_to_the_answer,
        by_raising,
        by_timing_out,
        by_a_break_in_another_task,
        by_closing_it_under_another_task,
    ],
)
async def test_leaving_a_stream_in_mid_turn_harms_nobody(subscribe, leave, nursery, mock_clock):
    """G10, G12, EVENT-4."""
    hold = pause()
    model = ScriptedModel([call("look"), [say("So far..."), hold], say("Again.")])
    nursery.start_soon(trio.sleep_forever)
    await trio.testing.wait_all_tasks_blocked()
    before = tasks_below(trio.lowlevel.current_root_task())

    async with open_thread(model=model, tools=[look]) as thread:
        with suppress(LookupError):
            async with subscribe(thread) as stream:
                await hold.reached.wait()
                mock_clock.autojump_threshold = 0  # The tool's worker thread is done by now.
                await leave(stream)
        await trio.testing.wait_all_tasks_blocked()  # A task that spins would hang this.
        assert await thread.interrupt() == (subscribe is all_events)
        assert (await thread.run("Once more.")).text == "Again."

    assert tasks_below(trio.lowlevel.current_root_task()) == before
