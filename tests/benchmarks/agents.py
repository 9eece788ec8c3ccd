"""What sub-agents cost: `python -m tests.benchmarks.agents`. Linux only.

Exits with 1 if a figure misses its limit.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import trio

from codex_trio import Extension, Limits, events, open_engine, open_thread
from codex_trio.stores import FileStore, MemoryStore
from codex_trio.testing import ScriptedModel
from codex_trio.tools import agent_tools, coding_tools

from ..children.support import Cast, from_agent, spawn
from ..commands import command
from ..trees import children, descriptors, working_in
from .commands import milliseconds_since

AGENTS = 100
LIMITS = Limits(agents=AGENTS, running_agents=AGENTS)


async def closing(sandbox, folder):
    """From closing the root's handle until the engine, with its spare processes, is gone too."""
    names = [f"a{number}" for number in range(AGENTS)]
    sleep = command("echo ready; exec sleep 600")
    model = Cast(root=[list(map(spawn, names))], **{name: [sleep] for name in names})
    options = model.options(*coding_tools(), cwd=folder, sandbox=sandbox, limits=LIMITS)
    before = children(), descriptors()
    async with open_thread(store=FileStore(folder / "threads"), **options) as thread:
        with thread.events() as stream:
            await thread.start_if_idle("Go.")
            for _ in names:
                await from_agent(stream, "", events.ExecCommandOutputDelta)
        assert len(working_in(folder)) >= len(thread.agents) == AGENTS
        began = time.perf_counter()
        thread.close()
        await thread.wait_closed()
    took = milliseconds_since(began)
    assert (children(), descriptors(), working_in(folder)) == (*before, set())
    return took


class Port(Extension):
    async def on_thread_start(self, thread):
        if thread.agent_path == "/root":
            self.children = thread.children


async def spawning(store, rounds=5):
    """Each side makes a thread with a task, until that is saved and has reached the model."""
    asked, spawned, opened = [trio.Event()], [], []

    async def respond(request):
        asked[0].set()
        await trio.sleep_forever()

    async def timed(action, *arguments):
        await trio.sleep(0.005)  # So that no side pays for the other's last write.
        asked[0], began = trio.Event(), time.perf_counter()
        await action(*arguments)
        await asked[0].wait()
        return milliseconds_since(began)

    async def spawn_one(engine, root, port, name):
        await port.children.spawn(name, "Work.")
        for thread_id in (root.agents[-1].thread_id, root.id):
            await engine.resume_thread(thread_id)  # It returns once the thread is saved.

    async def open_one(engine):
        await (await engine.start_thread()).start_if_idle("Work.")

    options = {"model": ScriptedModel(respond), "tools": agent_tools(), "limits": LIMITS}
    for _ in range(rounds):
        async with open_engine(store=store, **options) as engine:
            root = await engine.start_thread(extensions=[port := Port()])
            for number in range(AGENTS):
                spawned.append(await timed(spawn_one, engine, root, port, f"a{number}"))
                opened.append(await timed(open_one, engine))
    ratio = median(spawned) / median(opened)
    print(
        f"{type(store).__name__}: spawning {median(spawned):.2f} ms, "
        f"opening {median(opened):.2f} ms, ratio {ratio:.2f}"
    )
    return ratio < 2


def main(folder):
    met = [trio.run(spawning, store) for store in (MemoryStore(), FileStore(folder / "spawned"))]
    for sandbox in ("danger-full-access", "read-only"):
        times = [trio.run(closing, sandbox, folder) for _ in range(3)]
        print(f"closing {AGENTS}, {sandbox}: {median(times):.0f} ms, at worst {max(times):.0f} ms")
        met.append(max(times) < 1000)
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch).resolve()) else "A figure missed its limit.")
