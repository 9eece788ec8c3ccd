"""What the sandbox adds to a command: `python tests/benchmarks/sandbox.py`. Linux only."""

import subprocess
import tempfile
import time
from statistics import median

import trio

from codex_trio import open_thread
from codex_trio.testing import ScriptedModel, call, say
from codex_trio.tools import coding_tools

TURNS = 200
BARE = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc bash -c true"


async def whole_turn(sandbox, cwd):
    model = ScriptedModel([call("exec_command", cmd="true"), say("Done.")] * TURNS)
    times = []
    async with open_thread(model=model, tools=coding_tools(), sandbox=sandbox, cwd=cwd) as thread:
        for _ in range(TURNS):
            began = time.perf_counter()
            await thread.run("Go.")
            times.append(time.perf_counter() - began)
        assert "exited with code 0" in model.requests[-1].input[-1].output
    return median(times)


def bare_bubblewrap():
    began = time.perf_counter()
    subprocess.run(BARE.split(), check=True)
    return time.perf_counter() - began


if __name__ == "__main__":
    bare = median(bare_bubblewrap() for _ in range(TURNS))
    print(f"bubblewrap alone:   {bare * 1000:5.1f} ms")
    for sandbox in ("danger-full-access", "read-only", "workspace-write"):
        with tempfile.TemporaryDirectory() as cwd:
            seconds = trio.run(whole_turn, sandbox, cwd)
        print(f"{sandbox + ':':19} {seconds * 1000:5.1f} ms, {seconds / bare:.1f} times that")
