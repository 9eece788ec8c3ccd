"""Terminals and their process trees inside the sandbox, where pids are not the host's."""

import subprocess
import sys

import pytest
import trio

from codex_trio import events

from ..commands import command, printed_in, session_in, watched_thread
from ..trees import STRAYS, death_of, linux_only, working_in
from .test_terminals import clean, needs_bubblewrap, sessions

pytestmark = [linux_only, needs_bubblewrap]

EVERY_STRAY = "\n".join(["test $CODEX_SANDBOX_NETWORK_DISABLED || exit", *STRAYS.values()])
ALL_IN_POSITION = rf"(\d+\s+){{{len(STRAYS)}}}"

each_console = pytest.mark.parametrize("tty", [False, True])


@pytest.fixture
def agent(tmp_path):
    return lambda: watched_thread(tmp_path, sandbox="workspace-write", approval_policy="never")


@each_console
async def test_g2_the_tree_is_reaped_before_turn_aborted(agent, tmp_path, tty):
    async with agent() as run:
        await run.start(command(f"trap '' INT TERM; {EVERY_STRAY}\nread _; sleep 600", tty=tty))
        await run.streamed(ALL_IN_POSITION)
        assert len(working_in(tmp_path)) > len(STRAYS)
        await run.thread.interrupt()
        assert not (await run.next(events.TurnAborted)).stragglers
        assert not working_in(tmp_path)


@each_console
async def test_what_outlives_its_command_is_listed_until_it_is_cleaned(agent, tmp_path, tty):
    async with agent() as run:
        output = await run.do(command(f"trap '' HUP; {EVERY_STRAY}\nexit 3", tty=tty))
        assert "exited with code 3" in output
        await run.streamed(ALL_IN_POSITION)
        assert sessions(run) == [session_in(output)]
        assert len(working_in(tmp_path)) >= len(STRAYS)
        await clean(run)
        assert (sessions(run), working_in(tmp_path)) == ([], set())


async def test_a_command_that_leaves_nothing_is_not_listed(agent):
    async with agent() as run:
        output = await run.do(command("echo one | cat"))
        assert ("Note" in output, printed_in(output), sessions(run)) == (False, "one\n", [])


HOST = """
import sys, trio
from tests.coding.test_sandboxed_trees import ALL_IN_POSITION, EVERY_STRAY
from tests.commands import command, watched_thread
from tests.trees import children

async def main():
    async with watched_thread(sys.argv[1], sandbox="read-only") as run:
        await run.do(command(EVERY_STRAY))
        await run.streamed(ALL_IN_POSITION)
        print(" ".join(map(str, children())), flush=True)
        await trio.sleep_forever()

trio.run(main)
"""


async def test_g10_background_terminals_die_with_a_killed_host(tmp_path, pytestconfig):
    host = await trio.lowlevel.open_process(
        [sys.executable, "-c", HOST, tmp_path], stdout=subprocess.PIPE, cwd=pytestconfig.rootpath
    )
    async with host.stdout:
        try:
            reapers = (await host.stdout.receive_some()).split()
            assert len(working_in(tmp_path)) >= len(STRAYS)
        finally:
            host.kill()
            await host.wait()
    for reaper in reapers:
        await death_of(int(reaper))
    assert not working_in(tmp_path)
