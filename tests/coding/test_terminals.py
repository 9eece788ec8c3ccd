"""Background terminals and `write_stdin`, with real processes."""

import os
import random
import re
import shutil
import signal

import pytest
import trio
import trio.testing

from codex_trio import Approve, ApproveForSession, Deny, events, ops
from codex_trio.testing import call
from codex_trio.tools import BackgroundTerminal, background_terminals

from ..commands import BASH, command, printed_in, session_in, watched_thread
from ..trees import SLEEPER, STRAYS, Gate, each_stray, exists, linux_only, working_in

pytestmark = linux_only

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
with_and_without_a_sandbox = pytest.mark.parametrize(
    "sandbox", ["danger-full-access", pytest.param("workspace-write", marks=needs_bubblewrap)]
)


def write(session_id, chars="", yield_time_ms=30_000, **arguments):
    arguments |= {"session_id": session_id, "chars": chars, "yield_time_ms": yield_time_ms}
    return call("write_stdin", **arguments)


def sessions(run):
    return [terminal.session_id for terminal in background_terminals(run.thread)]


async def clean(run):
    await run.thread.perform(ops.CleanBackgroundTerminals())


@pytest.fixture
def agent(tmp_path):
    return lambda **options: watched_thread(tmp_path, **options)


# Waiting


async def test_a_command_goes_on_after_its_wait_and_each_call_has_only_new_output(
    mock_clock, agent, tmp_path
):
    gate = Gate(tmp_path)
    script = f"echo one; {gate.wait}; echo two; exit 3"
    async with agent() as run:
        turn = await run.start(call("exec_command", cmd=script))
        await run.streamed("one\n")
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(10)
        [output] = await run.outputs()
        assert re.fullmatch(
            r"Chunk ID: [0-9a-f]{6}\nWall time: 10.0000 seconds\n"
            r"Process running with session ID \d+\nOriginal token count: 1\nOutput:\none\n",
            output,
        )
        session, [begin] = session_in(output), run.seen(events.ExecCommandBegin)
        assert background_terminals(run.thread) == [
            BackgroundTerminal(session, begin.call_id, (BASH, "-c", script), str(tmp_path))
        ]

        await gate.open()
        end = await run.next(events.ExecCommandEnd)
        assert run.events[-1].id == end.turn_id == turn.turn_id
        assert (end.exit_code, end.ending, end.process_id) == (3, "exited", str(session))
        assert end.aggregated_output == "one\ntwo\n"
        assert not sessions(run)

        output = await run.do(write(session))
        assert ("exited with code 3" in output, printed_in(output)) == (True, "two\n")
        assert f"There is no session {session}" in await run.do(write(session))


@pytest.mark.parametrize(
    ("chars", "asked_ms", "seconds"),
    [("", None, 5), ("", 7000, 7), ("", 10**400, 300), ("x", None, 0.25), ("x", 10**9, 30)],
    ids=["poll", "chosen poll", "longest poll", "input", "longest input"],
)
async def test_waits_are_clamped(mock_clock, agent, chars, asked_ms, seconds):
    async def wait_out(move, seconds):
        await run.start(move)
        await run.streamed("up")
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(seconds - 0.125)
        await trio.testing.wait_all_tasks_blocked()
        assert run.thread.active_turn
        mock_clock.jump(0.125)
        return session_in(*await run.outputs())

    async with agent() as run:
        session = await wait_out(command("echo up; sleep 600", tty=True, yield_time_ms=10**9), 30)
        if chars:
            await run.start(write(session, chars, asked_ms))
            await run.next(events.TerminalInteraction)
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(seconds)
            assert session_in(*await run.outputs()) == session
        else:
            assert await wait_out(write(session, chars, asked_ms), seconds) == session


@each_stray
async def test_what_outlives_its_command_is_listed_until_it_is_cleaned(agent, tmp_path, stray):
    async with agent() as run:
        output = await run.do(command(stray))
        assert "exited with code 0" in output
        pid = int((await run.streamed(r"\d+\n"))[0])
        assert (sessions(run), exists(pid)) == ([session_in(output)], True)
        await clean(run)
        assert (sessions(run), exists(pid), working_in(tmp_path)) == ([], False, set())
        end = await run.next(events.ExecCommandEnd)
    assert (end.exit_code, end.ending) == (0, "stopped")


async def test_what_outlives_its_command_can_be_read_until_it_ends(agent, tmp_path):
    gate = Gate(tmp_path)
    async with agent() as run:
        session = session_in(await run.do(command(f"({gate.wait}; echo late) &")))
        await run.start(write(session))
        await gate.open()
        assert await run.printed() == "late\n"
        assert not sessions(run)
    assert [end.ending for end in run.seen(events.ExecCommandEnd)] == ["exited"]


@pytest.mark.parametrize("tty", [False, True])
async def test_ctrl_c_stops_what_outlives_its_command(agent, tmp_path, tty):
    async with agent() as run:
        session = session_in(await run.do(command("trap '' HUP; sleep 600 &", tty=tty)))
        assert "Note: The command was stopped" in await run.do(write(session, "\x03"))
        assert (sessions(run), working_in(tmp_path)) == ([], set())


# Input


async def test_a_tty_is_a_controlling_terminal(agent):
    async with agent() as run:
        output = await run.do(command("stty size </dev/tty; ls -1 /proc/$$/fd; :", tty=True))
    assert printed_in(output) == "24 80\r\n0\r\n1\r\n2\r\n"


async def test_input_reaches_a_command_that_waits_for_it(agent):
    async with agent() as run:
        session = await run.background('read a; read b; echo "[$a|$b]"', tty=True)
        await run.start(write(session, "é $HOME\n", 0), write(session, "two\n"))
        _, last = await run.outputs()
    assert "exited with code 0" in last
    assert last.endswith("[é $HOME|two]\r\n")
    [begin] = run.seen(events.ExecCommandBegin)
    assert run.seen(events.TerminalInteraction) == [
        events.TerminalInteraction(begin.call_id, str(session), typed)
        for typed in ("é $HOME\n", "two\n")
    ]


@with_and_without_a_sandbox
@pytest.mark.parametrize("tty", [False, True])
async def test_ctrl_c_interrupts_the_command(agent, sandbox, tty):
    async with agent(sandbox=sandbox) as run:
        session = await run.background(SLEEPER, tty=tty)
        await run.streamed(r"\d+")
        assert f"exited with code {128 + signal.SIGINT}" in await run.do(write(session, "\x03"))


@with_and_without_a_sandbox
async def test_ctrl_c_in_an_interactive_shell_ends_only_its_job(agent, sandbox):
    async with agent(sandbox=sandbox) as run:
        session = await run.background("bash --norc", tty=True)
        await run.do(write(session, "sh -c 'echo job$((1 + 1)); exec sleep 600'\n", 0))
        await run.streamed("job2")
        await run.do(write(session, "\x03", 0))
        assert "exited with code 7" in await run.do(write(session, "exit 7\n"))


async def test_input_waits_for_a_slow_reader_up_to_a_limit(agent, tmp_path):
    gate, size = Gate(tmp_path), 600_000
    async with agent() as run:
        script = f"stty raw -echo; echo ready; {gate.wait}; head -c {size + 1} | tr -s a"
        session = await run.background(script, tty=True)
        await run.streamed("ready")
        assert "Process running" in await run.do(write(session, "a" * size, 0))
        assert "Nothing was written: at most 1048576" in await run.do(write(session, "b" * size, 0))
        await gate.open()
        assert printed_in(await run.do(write(session, "!"))) == "a!"


async def test_input_that_comes_too_late_is_reported(agent, tmp_path):
    gate = Gate(tmp_path)
    async with agent() as run:
        session = await run.background(gate.wait, tty=True)
        await gate.open()
        await run.next(events.ExecCommandEnd)
        output = await run.do(write(session, "late\n"))
    assert "exited with code 0" in output
    assert "Nothing was written: the session had ended" in output


async def test_bad_input_is_refused_and_the_session_goes_on(agent):
    async with agent() as run:
        session = await run.background("sleep 600")
        await run.start(write(session, "ls\n"), write(1), write("one"), call("write_stdin"))
        no_tty, unknown, *malformed = await run.outputs()
        assert sessions(run) == [session]
    assert "without tty=true" in no_tty
    assert unknown == f"There is no session 1. Running sessions: {session}."
    assert all("session_id" in output for output in malformed)
    assert not run.seen(events.TerminalInteraction)


async def test_a_thread_cannot_reach_the_sessions_of_another(agent, tmp_path):
    (tmp_path / "other").mkdir()
    async with agent() as run:
        session = await run.background("sleep 600")
        async with watched_thread(tmp_path / "other") as other:
            assert "There is no session" in await other.do(write(session, "\x03"))
            await clean(other)
        assert sessions(run) == [session]


# Approval


async def approved_shell(run):
    await run.start(command("sh", tty=True, yield_time_ms=0))
    await run.thread.answer(await run.next(events.ExecApprovalRequest), Approve())
    return session_in(*await run.outputs())


@pytest.mark.parametrize("approved", [True, False])
async def test_g5_input_to_an_approved_shell_is_asked_about(agent, tmp_path, approved):
    async with agent(approval_policy="untrusted") as run:
        session = await approved_shell(run)
        await run.start(write(session, "touch made; exit\n"))
        request = await run.next(events.ToolApprovalRequest)
        assert request.arguments == {
            "session_id": session,
            "command": [BASH, "-c", "sh"],
            "chars": "touch made; exit\n",
        }
        await run.thread.answer(request, Approve() if approved else Deny())
        await run.outputs()
    assert (tmp_path / "made").exists() == bool(run.seen(events.TerminalInteraction)) == approved


async def test_g5_a_standing_yes_covers_only_the_same_input(agent):
    async with agent(approval_policy="untrusted") as run:
        session = await approved_shell(run)
        await run.start(*(write(session, chars, 0) for chars in (":\n", ":\n", "\x03", "exit\n")))
        await run.thread.answer(await run.next(events.Request), ApproveForSession())
        assert (await run.next(events.Request)).arguments["chars"] == "exit\n"
        assert len(run.seen(events.TerminalInteraction)) == 3


async def test_g5_input_is_judged_by_the_settings_of_its_own_turn(agent, tmp_path):
    async with agent() as run:
        session = await run.background("sh", tty=True)
        await run.thread.update_settings(sandbox="read-only")
        assert "Not run" in await run.do(write(session, "touch made; exit\n"))
    assert not (tmp_path / "made").exists()


# Ending


async def test_task_3_an_interrupt_spares_only_what_is_in_the_background(agent):
    """TASK-3: even a background terminal that the turn is polling."""
    async with agent() as run:
        session = await run.background(SLEEPER)
        spared = int((await run.streamed(r"\d+"))[0])
        await run.start(command(SLEEPER))
        waited_on = await run.number()
        await run.thread.interrupt()
        await run.next(events.TurnAborted)
        assert not exists(waited_on)

        await run.start(write(session))
        await trio.testing.wait_all_tasks_blocked()
        await run.thread.interrupt()
        await run.next(events.TurnAborted)
        assert (exists(spared), sessions(run)) == (True, [session])


async def test_task_4_cleaning_spares_the_turn_and_its_command(agent, tmp_path):
    """TASK-4: and the model hears of it when it next looks."""
    gate = Gate(tmp_path)
    async with agent() as run:
        session = await run.background(SLEEPER, tty=True)
        cleaned = int((await run.streamed(r"\d+"))[0])
        await run.start(command(f"echo up; {gate.wait}"), write(session))
        await run.streamed("up")
        await clean(run)
        assert (exists(cleaned), sessions(run)) == (False, [])
        await gate.open()
        spared, polled = await run.outputs()
    assert "exited with code 0" in spared
    assert "Note: The command was stopped" in polled


@pytest.mark.parametrize("ending", ["shutdown", "suspend", "leave", "cancel"])
async def test_g10_background_terminals_end_with_the_thread(agent, ending):
    with trio.CancelScope() as scope:
        async with agent() as run:
            await run.start(
                command("\n".join(STRAYS.values())), command("cat", tty=True, yield_time_ms=0)
            )
            await run.outputs()
            pids = (await run.streamed(rf"(\d+\n){{{len(STRAYS)}}}"))[0].split()
            if ending == "shutdown":
                await run.thread.shutdown()
            elif ending == "suspend":
                await run.start(write(sessions(run)[0]))
                await run.thread.suspend()
            elif ending == "cancel":
                scope.cancel()
                await trio.sleep_forever()
            if ending != "leave":
                await run.next(events.ShutdownComplete)
                assert len(run.seen(events.ExecCommandEnd)) == 2
                assert not any(map(exists, pids))
    assert not any(map(exists, pids))


async def test_room_is_made_by_what_has_ended_and_then_what_is_least_used(agent, monkeypatch):
    monkeypatch.setattr("codex_trio.tools.terminals.MAX_BACKGROUND_TERMINALS", 2)
    async with agent() as run:
        first = await run.background("sleep 600", tty=True)
        await run.background(SLEEPER)
        os.kill(int((await run.streamed(r"\d+"))[0]), signal.SIGTERM)
        await run.next(events.ExecCommandEnd)
        second = await run.background("sleep 600")
        assert sessions(run) == [first, second]

        await run.do(write(first, "x", 0))
        output = await run.do(command("sleep 600", yield_time_ms=0))
        assert f"so {second} was stopped" in output
        assert sessions(run) == [first, session_in(output)]
        assert run.seen(events.ExecCommandEnd)[-1].process_id == str(second)


async def test_g11_a_background_flood_that_nobody_reads_is_capped(agent, tmp_path):
    gate, size = Gate(tmp_path), 50_000_000
    async with agent() as run:
        session = await run.background(f"{gate.wait}; head -c {size} /dev/zero")
        await gate.open()
        await run.next(events.ExecCommandEnd)
        output = await run.do(write(session, max_output_tokens=1))
    assert printed_in(output) == f"\0\0\n... {size - 4} bytes omitted ...\n\0\0"
    assert sum(len(delta.chunk) for delta in run.seen(events.ExecCommandOutputDelta)) < 2**20 + 100


async def test_g11_a_reader_that_stops_during_a_flood_misses_only_marked_output(agent, tmp_path):
    gate = Gate(tmp_path)
    async with agent() as run:
        await run.start(command(f"head -c 100000000 /dev/zero; {gate.wait}; yes"))
        await gate.open()
        await run.thread.interrupt()
        await run.next(events.TurnAborted)
    assert len(run.seen(events.ExecCommandBegin)) == len(run.seen(events.ExecCommandEnd)) == 1
    assert b"not streamed" in run.seen(events.ExecCommandOutputDelta)[-1].chunk


async def test_a_pipeline_that_a_background_writer_holds_open_returns(mock_clock, agent, tmp_path):
    async with agent() as run:
        await run.start(command("(echo up; setsid sleep 600 &) | cat", yield_time_ms=1000))
        await run.streamed("up")
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(1)
        [output] = await run.outputs()
        assert ("Process running" in output, printed_in(output)) == (True, "up\n")
        await clean(run)
        assert not working_in(tmp_path)


async def test_g10_random_interrupts_leave_nothing(agent, tmp_path):
    """`tests/benchmarks/commands.py` does this a thousand times."""
    choose = random.Random(0)
    async with agent() as run:
        for _ in range(25):
            script = choose.choice(["true", "yes", *(f"{s}\nsleep 600" for s in STRAYS.values())])
            turn = await run.start(command(script, tty=choose.random() < 0.5))
            await run.next(choose.choice([events.TurnStarted, events.ExecCommandBegin]))
            with trio.move_on_after(choose.choice([0, 0.001, 0.01, 0.05])):
                await run.thread.wait(turn.turn_id)
            await run.thread.interrupt()
            await run.next(events.TerminalEvent)
            assert not working_in(tmp_path)
    assert len(run.seen(events.ExecCommandBegin)) == len(run.seen(events.ExecCommandEnd)) > 0
