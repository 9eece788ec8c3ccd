"""Each kind of request and each answer, and the chat's own commands."""

import json
import re
from pathlib import Path

import pytest

from ..coding.sandboxing import needs_sandbox
from ..loopback import Gate, calls, says
from ..trees import SLEEPER, exists, linux_only
from .test_display import patch
from .test_terminal import CTRL_D, IDLE, QUESTION, USED, open_chat

QUESTIONS = [
    {"id": name, "question": f"Which {name}?", "options": [{"label": "Red"}, {"label": "Blue"}]}
    for name in ("roof", "door", "wall")
]
NETWORK = {"network": {"enabled": True}}


def enter(terminal, line, outcome):
    terminal.type(f"{line}\r")
    return terminal.expect(outcome)


def test_no_with_a_reason_always_and_abort(cli):
    commands = ["touch no", "touch one", "touch two", "mkdir never"]
    cli.script(*(calls("exec_command", cmd=cmd, prefix_rule=["touch"]) for cmd in commands))
    terminal = cli.on_terminal("run", "Go")
    terminal.expect(QUESTION)
    enter(terminal, "maybe", rf"(?s)> maybe\nRun it.*{QUESTION}")
    enter(terminal, "No, not that name", rf"(?s)│ touch one.*start with: touch\n.*{QUESTION}")
    enter(terminal, "a", rf"(?s)│ mkdir never.*{QUESTION}")
    terminal.type("q\r")
    assert terminal.exit_status() == 1
    assert "Interrupted." in terminal.text
    assert "not that name" in cli.call_outputs()[0]
    assert {path.name for path in cli.folder.iterdir()} == {"one", "two"}
    assert '["touch"]' in Path(cli.env["CODEX_HOME"], "rules/default.rules").read_text()


def test_a_patch_in_colour_and_a_command_of_ones_own_before_the_answer(cli):
    (cli.folder / "a").write_text("old\n")
    edits = [("old", "new"), ("new", "newer")]
    cli.script(*(patch("*** Update File: a", "@@", f"-{a}", f"+{b}") for a, b in edits), says("Ok"))
    chat = open_chat(cli)
    enter(chat, "/diff", "No patch has")
    enter(chat, "Go", QUESTION)
    assert (chat.colour_of("-old"), chat.colour_of("+new")) == ("red", "green")
    enter(chat, "!cat a", rf"(?s)! cat a\n  old\n└ exit code 0.*\+new\nApply it.*{QUESTION}")
    enter(chat, "s", rf"\+newer\n\nOk{USED}\n\n.*{IDLE}")
    enter(chat, "/diff", r"diff --git a/a b/a\n    1 │ -old\n    1 │ \+newer\n")
    assert any("cat a" in text for text in cli.user_texts())


def test_plan_mode_questions_and_permissions(cli):
    (cli.folder / "a\x1b").mkdir()
    access = NETWORK | {"file_system": {"write": ["a\x1b"]}}
    cli.script(
        calls("request_user_input", questions=QUESTIONS),
        says("A plan."),
        calls("request_permissions", permissions=access, reason="To fetch"),
        says("Granted."),
    )
    chat = open_chat(cli, "--ask-for-approval", "on-request", "--sandbox", "read-only")
    enter(chat, "/plan", f"Plan mode · .*{IDLE}")
    enter(chat, "Go", r"Which roof\?\n  1  Red\n  2  Blue\nQuestion 1 of 3.*\n>$")
    enter(chat, "2", r"Question 2 of 3.*\n>$")
    enter(chat, "/status", r"(?s)Config .*Which door\?\n  1  Red\n  2  Blue\nQuestion 2.*\n>$")
    enter(chat, "Green, please", r"Question 3 of 3.*\n>$")
    enter(chat, "0", rf"A plan\.{USED}\n\n.*{IDLE}")
    assert json.loads(cli.call_outputs()[-1])["answers"] == {
        "roof": {"answers": ["Blue"]},
        "door": {"answers": ["Green, please"]},
    }
    enter(chat, "/plan", f"is off.\n\nEnter.*{IDLE}")
    enter(chat, "Go on", r"(?s)  │ write '/.*/a\\x1b'\n  │ use the network\nGrant 2.*\n>$")
    enter(chat, "s", r"Granted\.")
    assert json.loads(cli.call_outputs()[-1])["scope"] == "session"


def test_with_no_terminal_each_kind_is_declined(cli):
    cli.script(
        calls("exec_command", cmd="touch made", sandbox_permissions="require_escalated"),
        patch("*** Add File: made", "+x"),
        calls("request_permissions", permissions=NETWORK),
        says("Done."),
    )
    result = cli.call("run", "Go", "-a", "on-request", "-s", "read-only")
    assert (result.returncode, result.stderr.count("needs a terminal")) == (0, 3)
    assert list(cli.folder.iterdir()) == []


@pytest.mark.parametrize("has_bubblewrap", [pytest.param(True, marks=needs_sandbox), False])
def test_the_question_says_where_a_command_would_run(cli, has_bubblewrap):
    if not has_bubblewrap:
        cli.env["PATH"] = str(cli.folder)
    claim = {"justification": "It would run in the sandbox."}
    cli.script(
        calls("exec_command", cmd="rm -f a", **claim),
        calls("exec_command", cmd="true", sandbox_permissions="require_escalated", **claim),
        says("Done."),
    )
    stderr = cli.call("run", "Go", "-a", "on-request", "-s", "workspace-write").stderr
    first = "in" if has_bubblewrap else "OUTSIDE"
    assert re.findall(r"Run it (\w+) the sandbox\?", stderr) == [first, "OUTSIDE"]


@linux_only
def test_background_terminals_status_and_reloading(cli):
    cli.script(says("Hello."))
    cli.call("run", "Hello?")
    cli.script(calls("exec_command", cmd=SLEEPER, yield_time_ms=1), says("Up", gate := Gate()))
    chat = open_chat(cli, "--last", "-a", "never", "-c", "modle=x")
    chat.expect(r"You last said: Hello\?\n\nHello\.\n")
    assert "-c modle has no effect" in chat.text
    pid = enter(chat, "Go", r"\n  (\d+)\n")[1]
    chat.expect("\nUp")
    enter(chat, "!echo $((6 * 7))", "\n  42\n└ exit code 0")
    cli.script(says("Seen."))
    gate.open()
    chat.expect(rf"1 in the background.*{IDLE}")
    enter(chat, "/ps", rf"\n  \d+  {re.escape(SLEEPER[:8])}")
    assert exists(pid)
    enter(chat, "/stop", rf"└ stopped.*\n\nEnter.*{IDLE}")
    assert not exists(pid)

    for line, outcome in [
        ("!exit 4", "└ exit code 4"),
        ("/status", r"(?s)danger-full-access.*never.*\d+ tokens.*config.toml\n  Ignored +modle"),
        ("/stauts", "no command /stauts"),
        ("/ps aux", "takes nothing"),
        ("/help", "/rollback"),
        ("/reload", "Reloaded"),
    ]:
        enter(chat, line, outcome)
    cli.configure("model = \n")
    enter(chat, "/reload", "Error: The old configuration stays.*config.toml.*line 1")
    chat.type(CTRL_D)
    assert chat.exit_status() == 0
    assert chat.text.count("old configuration") == 1
