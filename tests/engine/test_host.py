"""The host is safe: its exceptions, its cancellations, its tasks and Ctrl-C."""

import asyncio
import gc
import signal
import subprocess
import sys
import weakref
from contextlib import asynccontextmanager, suppress

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from codex_trio import (
    InternalAgentDied,
    ThreadEnd,
    ThreadNotFound,
    TurnFailed,
    open_engine,
    open_thread,
    ops,
    tool,
)
from codex_trio.protocol import records
from codex_trio.stores import MemoryStore
from codex_trio.testing import ScriptedModel, call, pause, say

from .support import Recorder, names
from .test_services import FakeService


def all_tasks(task=None):
    task = task or trio.lowlevel.current_root_task()
    children = (child for nursery in task.child_nurseries for child in nursery.child_tasks)
    return {task}.union(*map(all_tasks, children))


@asynccontextmanager
async def busy_thread():
    """A thread in mid-turn. However the block is left, its teardown must have been whole."""

    async def take_a_moment(_):
        await trio.lowlevel.checkpoint()
        hooks.calls.append(("finished",))

    store, held, service = MemoryStore(), pause(), FakeService(ops.RefreshMcpServers)
    hooks, tasks = Recorder(on_thread_stop=take_a_moment), all_tasks()
    try:
        async with open_thread(
            model=ScriptedModel([held]), store=store, extensions=[hooks], services=[service]
        ) as thread:
            await thread.perform(ops.RefreshMcpServers())
            await thread.start_or_steer("Hello")
            await held.reached.wait()
            stream = thread.events()
            yield thread
    finally:
        assert all_tasks() == tasks
        assert hooks.names[-3:] == ["on_turn_abort", "on_thread_stop", "finished"]
        assert service.life == ["start", "stop"]
        with trio.CancelScope(shield=True):
            assert names([event async for event in stream])[-1] == "TurnAborted"
            assert await thread.wait_closed() == ThreadEnd("closed")
            _, stored = await store.claim(thread.id)
        assert stored[-1] == records.TurnEnded(stored[-1].at_ms, "interrupted")


async def test_leaving_the_block_ends_the_thread_despite_a_clone():
    """G10, CLOSE-5: no task is left, and the clone is refused."""
    async with busy_thread() as thread:
        clone = thread.clone()
    with pytest.raises(InternalAgentDied):
        await clone.run("Hello")


@pytest.mark.parametrize("error", [ValueError(), KeyboardInterrupt(), SystemExit(3)], ids=repr)
async def test_an_exception_of_the_host_leaves_as_it_is(error):
    """G12: not wrapped in a group."""
    with pytest.raises(type(error)) as caught:
        async with busy_thread():
            raise error
    assert caught.value is error


async def test_a_group_of_the_host_is_neither_wrapped_nor_unwrapped():
    """G12: even if it has only one member."""
    error = ValueError()
    with pytest.raises(ExceptionGroup, match="mine") as caught:
        async with busy_thread():
            raise ExceptionGroup("mine", [error])
    assert caught.value.exceptions == (error,)


async def test_an_exception_leaves_a_turn_stream_as_it_is():
    """G12: and the turn does not outlive the block."""
    async with open_thread(model=ScriptedModel([pause()])) as thread:
        with pytest.raises(ZeroDivisionError):
            async with thread.stream("Hello"):
                raise ZeroDivisionError
        assert thread.active_turn is None


async def test_cancelling_the_host_tears_the_thread_down_in_order():
    """G12: and the cancellation reaches its scope."""
    with trio.CancelScope() as scope:
        async with busy_thread():
            scope.cancel()
            await trio.sleep_forever()
    assert scope.cancelled_caught


async def test_cancelling_the_host_at_any_step_leaves_nothing_behind():
    """G10: no task, claim, open turn or unpaired hook, from opening to closing."""

    async def host(store, hooks, done):
        model = ScriptedModel([say("Hi.")])
        async with open_thread(model=model, store=store, id="t", extensions=[hooks]) as thread:
            await thread.run("Hello")
        done.set()

    tasks, done, steps = all_tasks(), trio.Event(), 0
    while not done.is_set():
        store, hooks, steps = MemoryStore(), Recorder(), steps + 1
        async with trio.open_nursery() as nursery:
            nursery.start_soon(host, store, hooks, done)
            for _ in range(steps):
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()
        assert all_tasks() == tasks
        assert hooks.names.count("on_thread_start") == hooks.names.count("on_thread_stop")
        with suppress(ThreadNotFound):
            async with open_thread(model=ScriptedModel([]), store=store, resume="t") as thread:
                assert thread.unfinished_turn is None


async def test_the_end_of_a_thread_cancels_no_task_of_the_host():
    """G12: nor does a crash in the model."""
    async with open_thread(model=ScriptedModel([RuntimeError("a bug")])) as thread:
        with pytest.raises(TurnFailed):
            await thread.run("Hello")
        await thread.shutdown()
        await wait_all_tasks_blocked()
        assert trio.current_effective_deadline() == float("inf")


@pytest.mark.parametrize("raised", [SystemExit(2), asyncio.CancelledError()], ids=repr)
@pytest.mark.parametrize("is_async", [False, True])
async def test_no_exception_of_a_tool_ends_the_host(raised, is_async):
    """G12, G13: argparse exits on the model's bad arguments; `asyncio.run` can be cancelled."""

    def plain() -> None:
        raise raised

    async def awaitable() -> None:
        raise raised

    function = awaitable if is_async else plain
    model = ScriptedModel([call(function.__name__), say("Sorry.")])
    try:
        async with open_thread(model=model, tools=[tool(function)]) as thread:
            assert (await thread.run("Go")).text == "Sorry."
    except type(raised):
        pytest.fail("the exception reached the host")


async def test_an_engine_keeps_nothing_of_a_closed_thread():
    """G10: no task, and no reference to the host's objects."""

    class Shop:
        pass

    async with open_engine() as engine:
        await wait_all_tasks_blocked()
        tasks, shop = all_tasks(), Shop()
        async with await engine.start_thread(
            model=ScriptedModel([say("Hi.")]), context=shop
        ) as thread:
            await thread.run("Hello")
        await wait_all_tasks_blocked()
        assert all_tasks() == tasks
        reference = weakref.ref(shop)
        del shop, thread
        gc.collect()
        assert reference() is None


async def test_a_blocking_tool_does_not_need_the_hosts_limiter():
    """G12: the host's worker threads and ours cannot starve each other."""

    @tool
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    limiter = trio.to_thread.current_default_thread_limiter()
    limiter.total_tokens = 1
    model = ScriptedModel([call("add", a=1, b=2), say("Done.")])
    async with limiter, open_thread(model=model, tools=[add]) as thread:
        await thread.run("Add")
    assert model.requests[1].input[-1].output == "3"


CTRL_C_HOST = """
import sys, trio
from trio.testing import wait_all_tasks_blocked
from codex_trio import Extension, open_thread, tool
from codex_trio.testing import ScriptedModel, call

def spin_if(place):
    if sys.argv[1] == place:
        print("ready", flush=True)
        while True:
            pass

@tool
async def work() -> None:
    "Work until cancelled."
    spin_if("tool")
    await trio.sleep_forever()

class Report(Extension):
    async def on_turn_start(self, thread, turn_id):
        spin_if("hook")

    async def on_thread_stop(self, thread):
        await trio.lowlevel.checkpoint()
        print("stopped")

async def main():
    model = ScriptedModel(lambda _: spin_if("model") or call("work"))
    try:
        async with open_thread(model=model, tools=[work], extensions=[Report()]) as thread:
            await thread.start_or_steer("Work")
            await wait_all_tasks_blocked()
            spin_if("host")
            if sys.argv[1] == "idle":
                print("ready", flush=True)
            await trio.sleep_forever()
    except KeyboardInterrupt:
        print(thread.turns[0].status, (await thread.wait_closed()).unsaved)

trio.run(main)
"""


@pytest.mark.parametrize("place", ["host", "model", "tool", "hook", "idle"])
def test_ctrl_c_is_a_plain_keyboard_interrupt_after_teardown(place):
    """G12: wherever the signal lands, and with no failure logged."""
    with subprocess.Popen(
        [sys.executable, "-c", CTRL_C_HOST, place],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A test run in the background of a shell would pass on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as host:
        try:
            assert host.stdout.readline() == "ready\n"
            host.send_signal(signal.SIGINT)
            assert host.communicate(timeout=30)[0] == "stopped\ninterrupted 0\n"
        finally:
            host.kill()


@pytest.mark.parametrize(
    ("option", "hint"),
    [
        ({"trace": "t.jsonl"}, "TraceWriter"),
        ({"store": "x"}, "FileStore"),
        ({"limits": {}}, "Limits"),
    ],
)
async def test_plain_data_in_place_of_an_object_is_named(option, hint):
    with pytest.raises(TypeError, match=hint):
        async with open_thread(model=ScriptedModel([]), **option):
            pass
