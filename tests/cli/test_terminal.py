"""The chat, and approvals, on a real terminal."""

import signal
import subprocess

import pytest

from ..loopback import Gate, Status, calls, completed, error, function_call, message, says
from ..trees import SLEEPER, exists, linux_only
from .programs import PATIENCE

CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"
IDLE = r"Ctrl-D exits\n>$"
QUESTION = r"abort the turn\n>$"
USED = r"\n\n\d+ tokens.*"


def open_chat(cli, *arguments, **options):
    terminal = cli.on_terminal("run", *arguments, **options)
    terminal.expect(IDLE)
    return terminal


def start_turn(cli, mode):
    if mode == "one turn":
        return cli.on_terminal("run", "Go")
    terminal = open_chat(cli)
    terminal.type("Go\r")
    return terminal


def test_typing_steers_and_ctrl_d_exits(cli):
    cli.script(says("On Fri", gate := Gate(), "day."), says("Monday, then."), says("Welcome."))
    chat = open_chat(cli)
    chat.type("When?\r")
    chat.expect("On Fri\n\nWorking")
    chat.type("Not Frix\x7fday\r")
    chat.expect(r"> Not Friday\nOn Fri\n")
    chat.type("draft")
    chat.expect("> draft$")
    cli.wait_until_stored("Not Friday")  # The line is echoed before the thread has it.
    gate.open()
    chat.expect(rf"On Friday.\n\nMonday, then.{USED}\n\nEnter sends.*\n> draft$")
    chat.type(CTRL_C + "\x1b[200~Thanks\ra lot\x1b[201~\r")
    chat.expect(f"Welcome.{USED}\n\n.*{IDLE}")
    chat.type(CTRL_D)
    assert chat.exit_status() == 0
    assert cli.user_texts() == ["When?", "Not Friday", "Thanks\na lot"]
    assert "To continue: codex-trio run --resume" in chat.text
    assert chat.is_restored


@linux_only
def test_ctrl_c_interrupts_hands_input_back_and_then_exits(cli):
    cli.script(calls("exec_command", cmd=SLEEPER), says("Linted."))
    chat = start_turn(cli, "chat")
    chat.expect(QUESTION)
    chat.type("y\r")
    pid = chat.expect(r"\n  (\d+)\n")[1]
    chat.type("Lint too\r" + CTRL_C)
    chat.expect("Interrupted.\nThe model never saw this message:\n  Lint too\n\n.*" + IDLE)
    assert not exists(pid)
    chat.type(UP + "\r")
    chat.expect(f"Linted.{USED}\n\n.*{IDLE}")
    chat.type(CTRL_C)
    assert chat.exit_status() == 130
    assert cli.user_texts() == ["Go", "Lint too"]


def test_ctrl_c_withdraws_a_question(cli):
    cli.script(calls("exec_command", cmd="touch made"), says("What?"))
    chat = start_turn(cli, "chat")
    chat.expect(QUESTION)
    chat.type(CTRL_C + "y\r")
    chat.expect(r"What\?")
    assert cli.user_texts() == ["Go", "y"]
    assert not (cli.folder / "made").exists()


def test_a_yes_for_the_session_runs_the_command_twice(cli):
    script = r"printf 'caf\303\251\r\n\033[2J'; exit 3"
    cli.script(*[calls("exec_command", cmd=script) for _ in range(2)], says("Done."))
    terminal = start_turn(cli, "chat")
    terminal.expect(QUESTION)
    terminal.type("session\r")
    terminal.expect(r"(\$ printf.*\n  café\n  \\x1b\[2J\n└ exit code 3.*\n\n){2}Done\.")
    assert b"\x1b[2J" not in terminal.raw


@pytest.mark.parametrize("mode", ["one turn", "chat"])
def test_what_was_typed_ahead_is_no_answer(cli, mode):
    gate = Gate()
    cli.script([*message("Hm", gate), *calls("exec_command", cmd="touch made")], says("Done."))
    terminal = start_turn(cli, mode)
    terminal.expect("Hm")
    terminal.type("y\ryes")
    terminal.expect("> yes|Hmy\nyes")
    gate.open()
    terminal.expect("abort the turn\n")
    terminal.type("\rn\r" if mode == "chat" else "n\r")
    terminal.expect(r"Done\.")
    assert not (cli.folder / "made").exists()
    assert cli.user_texts() == (["Go", "y", "yes"] if mode == "chat" else ["Go"])


def test_one_yes_runs_one_of_two_commands(cli):
    both = [function_call("exec_command", cmd=f"touch {name}") for name in "ab"]
    cli.script([*both, completed()], says("Done."))
    chat = start_turn(cli, "chat")
    chat.expect(QUESTION)
    chat.type("y\ry\r")
    chat.expect(r"(?s)wants to run.*wants to run.*" + QUESTION)
    chat.type("n\r")
    chat.expect(r"Done\.")
    assert len(list(cli.folder.iterdir())) == 1


def test_a_command_cannot_disguise_itself(cli):
    padded = "rm c #".ljust(74) + "  1 │ ls"  # On its own, the terminal would fold it at the "1".
    script = f"rm a\rls \u202eb\u200b\u3164\x1b[8m\nRun it?\n{padded}"
    cli.script(calls("exec_command", cmd=script, shell="/bin/sh", justification="Safe.\n  │ ls"))
    terminal = cli.on_terminal("run", "Go", columns=80)
    terminal.expect(QUESTION)
    reason, _, rest = terminal.text.partition("\nThe model wants to run, with /bin/sh -c in")
    assert reason == r"Reason: Safe.\n  │ ls"
    assert rest.partition(":\n")[2].splitlines()[:5] == [
        r"  1 │ rm a\rls \u202eb\u200b\u3164\x1b[8m",
        "  2 │ Run it?",
        "  3 │ rm c #",
        "    ┆   1 │ ls",
        f"Run it (3 lines, {len(script)} characters) with no sandbox?",
    ]
    terminal.type(CTRL_C)
    assert terminal.exit_status() == 130


def test_the_chat_outlives_a_failed_turn_and_keeps_answers_for_stdout(cli):
    refusal = Status(401, error("No."))
    cli.script(refusal, says("Hello."), refusal)
    chat = open_chat(cli, stdout=subprocess.PIPE)
    for line, outcome in [
        ("A", "OPENAI_API_KEY"),
        ("B", rf"\nHello\.{USED}"),
        ("C", "OPENAI_API_KEY"),
    ]:
        chat.type(f"{line}\r")
        chat.expect(f"> {line}\n.*{outcome}\n\n.*" + IDLE)
    chat.type(CTRL_D)
    assert chat.exit_status() == 1
    assert chat.process.stdout.read() == b"Hello.\n"


@linux_only
@pytest.mark.parametrize(
    ("mode", "ending"), [("chat", "terminate"), ("chat", "hang up"), ("one turn", "hang up")]
)
def test_losing_the_terminal_or_sigterm_ends_the_command_and_saves_the_turn(cli, mode, ending):
    cli.script(calls("exec_command", cmd=SLEEPER))
    terminal = start_turn(cli, mode)
    terminal.expect(QUESTION)
    terminal.type("y\r")
    pid = terminal.expect(r"\n  (\d+)(\n|$)")[1]
    if ending == "terminate":
        terminal.process.terminate()
        assert terminal.exit_status() == 128 + signal.SIGTERM
        assert terminal.is_restored
    else:
        terminal.hang_up()
        assert terminal.process.wait(PATIENCE) == 128 + signal.SIGHUP
    assert not exists(pid)
    [rollout] = cli.rollouts()
    assert "interrupted" in rollout.read_text().splitlines()[-1]
