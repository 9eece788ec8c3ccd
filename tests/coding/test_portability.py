"""Only the command tools need POSIX."""

import subprocess
import sys

# Trio chooses its own backend, so it is imported while POSIX is still there.
WITHOUT_POSIX = """
import os, signal, socket, sys, trio
import asyncio  # An older OpenTelemetry imports it, and on Windows it needs the real thing.

sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"]))
del os.killpg, os.getuid, os.openpty, os.posix_spawn, os.O_DIRECTORY, os.O_NOFOLLOW, os.O_NONBLOCK
del signal.SIGKILL, signal.SIGHUP, signal.SIGCHLD, socket.SCM_RIGHTS

import codex_trio.processes, codex_trio.providers
from codex_trio import open_thread, tool
from codex_trio.testing import ScriptedModel, call, say

@tool
def double(number: int) -> int:
    return 2 * number

async def main():
    model = ScriptedModel([call("double", number=21), say("Done.")])
    async with open_thread(model=model, tools=[double]) as thread:
        await thread.run("Go.")
    print(model.requests[-1].input[-1].output)

trio.run(main)
"""


def test_the_engine_and_function_tools_run_without_what_windows_lacks():
    result = subprocess.run([sys.executable, "-c", WITHOUT_POSIX], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("42\n", "")
