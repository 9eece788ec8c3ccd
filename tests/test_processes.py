"""Process trees: G2, G10 and G11 with real processes."""

import errno
import math
import os
import signal
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from codex_trio.processes import CappedOutput, Command, Outcome, Reapers, run_command
from codex_trio.processes.output import MAX_KEPT_BYTES
from codex_trio.processes.trees import MAX_IDLE_REAPERS

from .trees import (
    SLEEPER,
    STRAYS,
    Gate,
    children,
    death_of,
    descriptors,
    each_stray,
    exists,
    linux_only,
    working_in,
)

pytestmark = linux_only

CLEAN = Outcome(exit_code=0, timed_out=False, killed_descendants=False, escaped=False)


@pytest.fixture
async def reapers():
    before = children(), descriptors()
    async with aclosing(Reapers()) as pool:
        yield pool
    assert (children(), descriptors()) == before


def sh(script, cwd="/", **env):
    return Command(("/bin/sh", "-c", script), str(cwd), {"PATH": os.environ["PATH"], **env})


async def run(reapers, command):
    output = bytearray()
    outcome = await run_command(reapers, command, output.extend, timeout=math.inf)
    return outcome, output.decode()


async def reaper_pid(reapers):
    return int((await run(reapers, sh("echo $PPID")))[1])


@asynccontextmanager
async def started(reapers, command, outcomes=None):
    """Run `command` in a nursery. Yields that, and the first number that the command prints."""
    send, receive = trio.open_memory_channel(math.inf)

    async def task():
        outcome = await run_command(reapers, command, send.send_nowait, timeout=math.inf)
        outcomes.append(outcome)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(task)
        yield nursery, int(await receive.receive())


@each_stray
async def test_cancelling_reaps_the_whole_tree(reapers, tmp_path, stray):
    async with started(reapers, sh(f"{stray}\nsleep 600", tmp_path)) as (nursery, pid):
        assert pid in working_in(tmp_path)
        nursery.cancel_scope.cancel()
    assert not exists(pid)
    assert not working_in(tmp_path)


@each_stray
async def test_what_outlives_the_command_is_reaped(reapers, tmp_path, stray):
    gate, outcomes = Gate(tmp_path), []
    async with started(reapers, sh(f"{stray}\n{gate.wait}; exit 3", tmp_path), outcomes) as (
        _,
        pid,
    ):
        assert exists(pid)
        await gate.open()
    assert outcomes == [Outcome(3, timed_out=False, killed_descendants=True, escaped=False)]
    assert not exists(pid)
    assert not working_in(tmp_path)


async def test_ending_one_tree_spares_another(reapers):
    async with started(reapers, sh(SLEEPER)) as (outer, spared):
        async with started(reapers, sh(SLEEPER)) as (inner, ended):
            inner.cancel_scope.cancel()
        assert (exists(spared), exists(ended)) == (True, False)
        outer.cancel_scope.cancel()


@pytest.mark.parametrize("warm", [False, True])
async def test_cancelling_at_any_point_of_the_start_leaves_nothing(reapers, tmp_path, warm):
    # The request is larger than the socket's buffer, so some are cut off halfway.
    command = sh("setsid sleep 600 & sleep 600", tmp_path, **dict.fromkeys("ABCD", "x" * 100_000))
    for steps in (0, 1, 2, 3, 4, 6, 8, 16, 64, 256):
        if warm:
            await reaper_pid(reapers)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run, reapers, command)
            for _ in range(steps):
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()
        assert not working_in(tmp_path)


async def test_a_large_request_arrives_whole(reapers):
    command = sh('printf %s "$A$B$C$D"', **dict.fromkeys("ABCD", "é" * 50_000))
    assert await run(reapers, command) == (CLEAN, "é" * 200_000)


async def test_a_command_starts_clean(reapers):
    script = "ls /proc/$$/fd; grep SigBlk /proc/self/status; yes | head -n 1; cat"
    assert await run(reapers, sh(script)) == (CLEAN, f"0\n1\n2\nSigBlk:\t{0:016}\ny\n")


async def test_a_reaper_is_reused_even_after_a_failed_start(reapers):
    first = await reaper_pid(reapers)
    for command in (Command(("/no/such/program",), "/", {}), sh("true", "/no/such/folder")):
        with pytest.raises(OSError, match=os.strerror(errno.ENOENT)):
            await run(reapers, command)
    assert await reaper_pid(reapers) == first


async def test_only_so_many_reapers_stay_idle(reapers):
    before = children()
    count, outcomes = MAX_IDLE_REAPERS + 2, []

    async def hold(left):
        async with started(reapers, sh(SLEEPER), outcomes) as (_, pid):
            if left > 1:
                await hold(left - 1)
            os.kill(pid, signal.SIGTERM)

    await hold(count)
    assert [outcome.exit_code for outcome in outcomes] == [128 + signal.SIGTERM] * count
    assert len(children() - before) == MAX_IDLE_REAPERS


async def test_a_dead_idle_reaper_is_replaced(reapers):
    first = await reaper_pid(reapers)
    os.kill(first, signal.SIGKILL)
    await death_of(first)
    assert await reaper_pid(reapers) != first


async def test_a_terminated_reaper_ends_its_tree_first(reapers):
    reaper, outcomes = await reaper_pid(reapers), []
    async with started(reapers, sh(f"setsid {SLEEPER} & wait"), outcomes) as (_, pid):
        os.kill(reaper, signal.SIGTERM)
    assert outcomes == [Outcome(None, timed_out=False, killed_descendants=False, escaped=False)]
    assert not exists(pid)


async def test_a_killed_reaper_is_reported_and_the_group_still_dies(reapers):
    reaper, outcomes = await reaper_pid(reapers), []
    async with started(reapers, sh(f"{SLEEPER} & wait"), outcomes) as (_, pid):
        os.kill(reaper, signal.SIGKILL)
    assert outcomes == [Outcome(None, timed_out=False, killed_descendants=False, escaped=True)]
    await death_of(pid)


async def test_a_stopped_reaper_does_not_hold_up_cancellation(reapers):
    reaper = await reaper_pid(reapers)
    async with started(reapers, sh(SLEEPER)) as (nursery, pid):
        os.kill(reaper, signal.SIGSTOP)
        nursery.cancel_scope.cancel()
    assert not exists(pid)


HOST = """
import os, signal, sys, trio
from codex_trio.processes import Command, Reapers, run_command

def relay(data):
    if sys.argv[2] == "fork" and os.fork() == 0:  # The fork holds the reaper's socket open.
        os.read(0, 1)
        os._exit(0)
    os.write(1, data)

async def main():
    signal.signal(signal.SIGINT, lambda *_: None)
    reapers = Reapers()
    command = Command(("/bin/sh", "-c", sys.argv[1]), "/", {"PATH": os.environ["PATH"]})
    outcome = await run_command(reapers, command, relay, timeout=600)
    await reapers.aclose()
    sys.exit(outcome.exit_code)

trio.run(main)
"""


@asynccontextmanager
async def host(script, lines, mode=""):
    """Another program, which runs `script`. Yields it, and the pids that the script prints."""
    process = await trio.lowlevel.open_process(
        [sys.executable, "-W", "ignore", "-c", HOST, script, mode],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    async with process.stdin, process.stdout:
        try:
            output = b""
            while output.count(b"\n") < lines:
                data = await process.stdout.receive_some()
                assert data
                output += data
            yield process, [int(word) for word in output.split()]
        finally:
            process.kill()
            await process.wait()


@pytest.mark.parametrize("mode", ["plain", "fork"])
async def test_trees_die_with_a_killed_host(mode):
    script = "\n".join(["echo $PPID", *STRAYS.values(), "sleep 600"])
    async with host(script, 1 + len(STRAYS), mode) as (process, (reaper, *pids)):
        assert all(map(exists, pids))
        process.kill()
        await death_of(reaper)
        assert not any(map(exists, pids))


async def test_ctrl_c_reaches_only_the_host(tmp_path):
    gate = Gate(tmp_path)
    async with host(f"exec 3<>{tmp_path}/gate; echo $$; {gate.wait}; exit 7", 1) as (process, _):
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does to its foreground group.
        await gate.open()
        assert await process.wait() == 7


@settings(deadline=None, max_examples=50)
@given(
    chunks=st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, MAX_KEPT_BYTES)), max_size=4),
    limit=st.integers(1, MAX_KEPT_BYTES // 2).map(lambda half: 2 * half),
)
def test_capped_output_keeps_both_ends_and_counts_the_rest(chunks, limit):
    output, whole = CappedOutput(), ""
    for letter, count in chunks:
        output.append(letter.encode() * count)
        whole += letter * count
    if (omitted := len(whole) - limit) > 0:
        whole = f"{whole[: limit // 2]}\n... {omitted} bytes omitted ...\n{whole[-limit // 2 :]}"
    assert output.text(limit).split("\n") == whole.split("\n")
