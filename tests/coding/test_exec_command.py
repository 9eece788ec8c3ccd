"""`exec_command` in a real thread, with real processes."""

import os
import re
import signal
import subprocess
import sys
import tracemalloc
from contextlib import asynccontextmanager

import pytest
import trio

from codex_trio import Approve, Deny, events, open_engine
from codex_trio.testing import ScriptedModel, call, say
from codex_trio.tools import coding_tools

from ..commands import BASH, UNASKED, command, printed_in, watched_thread
from ..trees import (
    STRAYS,
    children,
    descriptors,
    each_stray,
    exists,
    linux_only,
    working_in,
)

pytestmark = linux_only


@pytest.fixture
def turn(tmp_path):
    @asynccontextmanager
    async def start(*calls, **options):
        async with watched_thread(tmp_path, **options) as run:
            await run.start(*calls)
            yield run

    return start


@pytest.mark.parametrize(
    ("ending", "code", "status"),
    [("exit 0", 0, "completed"), ("exit 3", 3, "failed"), ("kill -9 $$", 137, "failed")],
)
async def test_the_model_and_the_client_see_the_result(turn, tmp_path, ending, code, status):
    script = f"echo one; echo two >&2; echo three; {ending}"
    async with turn(command(script)) as run:
        [output] = await run.outputs()
    assert re.fullmatch(
        r"Chunk ID: [0-9a-f]{6}\nWall time: \d+\.\d{4} seconds\n"
        rf"Process exited with code {code}\nOriginal token count: 4\nOutput:\none\ntwo\nthree\n",
        output,
    )
    [begin], [end] = run.seen(events.ExecCommandBegin), run.seen(events.ExecCommandEnd)
    assert (begin.command, begin.cwd) == ((BASH, "-c", script), str(tmp_path))
    assert (end.call_id, end.exit_code, end.status) == (begin.call_id, code, status)
    assert (end.ending, end.process_id) == ("exited", None)
    streamed = b"".join(delta.chunk for delta in run.seen(events.ExecCommandOutputDelta))
    assert streamed.decode() == end.aggregated_output == "one\ntwo\nthree\n"


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("cat; read line || echo closed", "closed\n"),
        ("{ read line </dev/tty; } 2>&- || echo no terminal", "no terminal\n"),
        (r"printf 'caf\303\251 \377'", "café \N{REPLACEMENT CHARACTER}"),
        ("printf %s 'é $HOME \"'", 'é $HOME "'),
    ],
)
async def test_output(turn, script, printed):
    async with turn(command(script)) as run:
        assert await run.printed() == printed


async def test_workdir_and_a_relative_shell(turn, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/own").symlink_to("/bin/sh")
    async with turn(command("pwd; echo $0", workdir="sub", shell="./own")) as run:
        assert await run.printed() == f"{tmp_path}/sub\n{tmp_path}/sub/own\n"


async def test_a_relative_path_entry_cannot_supply_the_shell(turn, tmp_path, monkeypatch):
    (tmp_path / "bash").symlink_to("/bin/false")
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        async with turn(command("echo $0"), env={"PATH": f".::{os.environ['PATH']}"}) as run:
            assert await run.printed() == f"{BASH}\n"
            patch.undo()


async def test_calls_overlap(turn, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    async with turn(command("cat pipe"), command("echo met > pipe")) as run:
        reader, _ = await run.outputs()
    assert reader.endswith("Output:\nmet\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "cmd"),
        ({"cmd": ""}, "cmd"),
        ({"cmd": ["ls"]}, "cmd"),
        ({"cmd": "echo \0"}, "NUL"),
        ({"cmd": ":" * 200_000}, "longer than"),
        ({"cmd": "ls", "workdir": "missing"}, "no folder"),
        ({"cmd": "ls", "workdir": "/bin/sh"}, "no folder"),
        ({"cmd": "ls", "workdir": "a\0b"}, "no folder"),
        ({"cmd": "ls", "workdir": "a" * 5000}, "not run"),
        ({"cmd": "ls", "shell": "no-such-shell"}, "no shell"),
        ({"cmd": "ls", "shell": "/bin"}, "no shell"),
        ({"cmd": "ls", "shell": "s\0h"}, "no shell"),
        ({"cmd": "ls", "yield_time_ms": "soon"}, "yield_time_ms"),
        ({"cmd": "ls", "max_output_tokens": -1}, "max_output_tokens"),
    ],
)
async def test_bad_arguments_are_refused_before_anyone_is_asked(turn, arguments, cause):
    async with turn(call("exec_command", **arguments), approval_policy="untrusted") as run:
        [output] = await run.outputs()
    assert cause in output
    assert not run.seen((events.Request, events.ExecCommandBegin))


async def test_a_folder_that_vanishes_during_approval(turn, tmp_path):
    (tmp_path / "sub").mkdir()
    async with turn(command("ls", workdir="sub"), approval_policy="untrusted") as run:
        request = await run.next(events.ExecApprovalRequest)
        (tmp_path / "sub").rmdir()
        await run.thread.answer(request, Approve())
        [output] = await run.outputs()
    assert f"in '{tmp_path}/sub'" in output
    assert "No such file or directory" in output
    [end] = run.seen(events.ExecCommandEnd)
    assert (end.status, end.exit_code, end.ending) == ("failed", -1, "not_started")


# Approval


@pytest.mark.parametrize("approved", [True, False])
async def test_g5_only_a_yes_runs_a_command(turn, tmp_path, approved):
    async with turn(command("touch ran"), approval_policy="untrusted") as run:
        request = await run.next(events.ExecApprovalRequest)
        assert not run.seen(events.ExecCommandBegin)
        await run.thread.answer(request, Approve() if approved else Deny("No."))
        await run.outputs()
    assert (tmp_path / "ran").exists() == approved


async def test_what_is_approved_is_what_runs(turn, tmp_path):
    for name in ("shown", "other"):
        (tmp_path / name).mkdir()
    link = tmp_path / "link"
    link.symlink_to("shown")
    script = r"pwd -P; tr '\0' '|' < /proc/$$/cmdline; :"
    asked = command(script, workdir="link", justification="To look.")
    async with turn(asked, approval_policy="untrusted") as run:
        request = await run.next(events.ExecApprovalRequest)
        link.unlink()
        link.symlink_to("other")
        await run.thread.answer(request, Approve())
        assert await run.printed() == f"{request.cwd}\n{'|'.join(request.command)}|"
    assert (request.cwd, request.reason) == (str(tmp_path / "shown"), "To look.")


# Environment


async def test_neither_a_command_nor_its_reaper_has_the_hosts_secrets(turn, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    monkeypatch.setenv("DATABASE_URL", "hunter2")
    script = r"env; tr '\0' '\n' < /proc/$PPID/environ"
    async with turn(command(script), env={"MINE": "yes", "TERM": "xterm"}) as run:
        printed = await run.printed()
    assert "hunter2" not in printed
    expected = {"MINE=yes", "TERM=xterm", "PAGER=cat", f"CODEX_THREAD_ID={run.thread.id}"}
    assert expected | {f"PATH={os.environ['PATH']}"} <= set(printed.splitlines())


@pytest.mark.parametrize(("arguments", "read"), [({}, False), ({"login": True}, True)])
async def test_only_a_login_shell_reads_the_profile(turn, tmp_path, arguments, read):
    (tmp_path / ".profile").write_text("export KEY=hunter2\n")
    async with turn(command("echo $KEY", **arguments), env={"HOME": str(tmp_path)}) as run:
        assert ("hunter2" in await run.printed()) == read


@pytest.mark.parametrize("env", [{"": "x"}, {"A=B": "x"}, {"A": "\0"}])
def test_a_bad_environment_is_refused_at_once(env):
    with pytest.raises(ValueError, match="environment variable"):
        coding_tools(env=env)


def test_importing_tools_does_not_import_processes():
    program = "import sys, codex_trio.tools; sys.exit('codex_trio.processes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


# Ending


@each_stray
@pytest.mark.parametrize("tty", [False, True])
async def test_g2_the_tree_is_reaped_before_turn_aborted(turn, tmp_path, stray, tty):
    async with turn(command(f"trap '' INT TERM; {stray}\nread _; sleep 600", tty=tty)) as run:
        pid = await run.number()
        assert pid in working_in(tmp_path)
        await run.thread.interrupt()
        aborted = await run.next(events.TurnAborted)
        assert not exists(pid)
        assert not working_in(tmp_path)
    assert not aborted.stragglers
    [end] = run.seen(events.ExecCommandEnd)
    assert (end.status, end.exit_code, end.ending) == ("failed", -1, "stopped")
    assert end.aggregated_output.split() == [str(pid)]


@pytest.mark.parametrize("cancelled", [False, True])
async def test_g10_the_tree_ends_with_the_block(turn, cancelled):
    with trio.CancelScope() as scope:
        async with turn(command(STRAYS["forks twice"] + "\nsleep 600")) as run:
            pid = await run.number()
            if cancelled:
                scope.cancel()
                await trio.sleep_forever()
    assert not exists(pid)


async def test_the_model_is_told_of_a_killed_reaper(turn):
    async with turn(command("echo $PPID; exec sleep 600", workdir="/")) as run:
        reaper = await run.number()
        os.kill(reaper, signal.SIGKILL)
        [output] = await run.outputs()
    assert "exited with code -1" in output
    assert "may still be running" in output
    assert [end.ending for end in run.seen(events.ExecCommandEnd)] == ["lost"]


async def test_g10_threads_share_reapers_until_the_engine_closes():
    before = children(), descriptors()
    reapers = set()
    async with open_engine(tools=coding_tools(), model=ScriptedModel([]), **UNASKED) as engine:
        for _ in range(3):
            model = ScriptedModel([command("echo $PPID"), say("Done.")])
            async with await engine.start_thread(model=model) as thread:
                await thread.run("Go.")
                reapers.add(int(printed_in(model.requests[-1].input[-1].output)))
        assert children() - before[0] == reapers
    assert len(reapers) == 1
    assert (children(), descriptors()) == before


# Limits


async def test_g11_a_flood_is_capped_where_it_is_produced(turn):
    size = 200_000_000
    tracemalloc.start()
    try:
        async with turn(command(f"echo first; yes | head -c {size - 11}; echo last")) as run:
            printed = await run.printed()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20_000_000
    assert re.fullmatch(r"first\n[y\n]+\.\.\. \d+ bytes omitted \.\.\.\n[y\n]+last\n", printed)
    assert len(printed) <= 40_000 + 100
    [end] = run.seen(events.ExecCommandEnd)
    assert f"... {size - 2**20} bytes omitted ..." in end.aggregated_output
    streamed = b"".join(delta.chunk for delta in run.seen(events.ExecCommandOutputDelta))
    assert streamed.endswith(b"... further output is not streamed ...\n")
    assert len(streamed) <= 2**20 + 100


async def test_max_output_tokens_keeps_both_ends(turn):
    async with turn(command("printf 0123456789abcdefghij", max_output_tokens=2)) as run:
        assert await run.printed() == "0123\n... 12 bytes omitted ...\nghij"


@pytest.mark.parametrize("tty", [False, True])
async def test_an_endless_flood_can_be_interrupted(turn, tty):
    async with turn(command("yes & setsid yes & yes", tty=tty)) as run:
        await run.next(events.ExecCommandOutputDelta)
        await run.thread.interrupt()
        assert not (await run.next(events.TurnAborted)).stragglers


async def test_the_number_of_deltas_is_bounded(turn, monkeypatch):
    monkeypatch.setattr("codex_trio.tools.exec_report.MAX_DELTAS", 3)
    async with turn(command("head -c 100000 /dev/zero")) as run:
        await run.outputs()
    first, second, last = (delta.chunk for delta in run.seen(events.ExecCommandOutputDelta))
    assert max(len(first), len(second)) <= 8192
    assert b"not streamed" in last
