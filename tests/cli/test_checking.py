"""`check`, `replay`, `verify` and `litmus`."""

import json
import re
import signal
from pathlib import Path

import pytest

from codex_trio.protocol import events
from codex_trio.testing import litmus
from codex_trio.testing.scheduling import encode_replay

from ..loopback import says
from ..trees import exists, linux_only

# Python runs `sitecustomize` at the start of each process, so these reach the jobs too.
PLAIN_INSTALL = "import sys; sys.modules.update(hypothesis=None, pytest=None, psycopg=None)"
LYING_INTERRUPT = """
from codex_trio.engine.loop import Loop
from codex_trio.protocol.ops import Interrupt

async def dispatch(self, submission, screened, honest=Loop._dispatch):
    result = await honest(self, submission, screened)
    return not result if isinstance(submission.op, Interrupt) else result

Loop._dispatch = dispatch
"""
RACE = 'version = 1\n[clients]\nalice = ["start_or_steer a"]\n"\\u001b[2J" = ["steer b"]\n'


def customise(cli, source):
    (cli.folder / "sitecustomize.py").write_text(source)
    cli.env["PYTHONPATH"] = str(cli.folder)


def assert_refused(result, words):
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert re.search(words, line)


def test_check_adds_up_its_jobs_in_a_plain_install(cli):
    customise(cli, PLAIN_INSTALL)
    result = cli.run("check", "--schedules", "21", "--jobs", "2", "--seed", "5", "--json")
    assert (result.returncode, result.stderr) == (0, "")
    total = json.loads(result.stdout)
    assert (total["seed"], total["schedules"], total["failures"]) == (5, 21, [])
    assert total["steps"] > total["ops"]["turn_input"] > 0
    assert total["rules"]["G1"] > 0
    assert total["seconds"] > 0


def test_a_failure_stops_check_and_replays_in_another_process(cli):
    customise(cli, LYING_INTERRUPT)
    result = cli.run("check", "--seconds", "3600", "--jobs", "2", "--seed", "1")
    assert result.returncode == 1
    report = result.stdout.partition("FAILED with --seed ")[2].split("\n", 2)[2]
    assert re.match(r"(?s)Actions:\n  .*-\d+ is broken.*dispatch interrupt.*\nReplay: r1", report)
    string = re.search(r"Replay: (\S+)", report)[1]
    again = cli.run("replay", string)
    assert again.returncode == 1
    assert report.startswith(again.stdout)

    mended = cli.call("replay", string)
    assert mended.returncode == 0
    assert re.search(r"(?s)No failure.*dispatch interrupt", mended.stdout)


@linux_only
def test_ctrl_c_ends_the_jobs_and_says_what_they_covered(cli):
    terminal = cli.on_terminal("check", "--seconds", "3600", "--jobs", "2", "--seed", "5")
    terminal.expect(r"--seed \d+.*\n[1-9][\d,]* schedules")
    pid = terminal.process.pid
    jobs = Path(f"/proc/{pid}/task").glob("*/children")
    jobs = [child for children in jobs for child in children.read_text().split()]
    terminal.type("\x03")
    assert terminal.exit_status() == 128 + signal.SIGINT
    assert "Rules exercised" in terminal.text
    assert "Traceback" not in terminal.text
    assert jobs
    assert not any(map(exists, jobs))


@pytest.mark.parametrize("seconds", ["0", "nan"])
def test_check_refuses_no_time(cli, seconds):
    assert cli.call("check", "--seconds", seconds).returncode == 2


@pytest.mark.parametrize(
    ("string", "words"),
    [
        ("hello", "not a replay string"),
        ("r2.abc", "version 2"),
        (encode_replay([])[:-3], "damaged"),
        (encode_replay([], {"machine": "this:Zen", "actions": []}), "pytest --replay"),
        (encode_replay([], {"test": "\x1b[2J\n"}), r"\\x1b.*pytest --replay"),
    ],
)
def test_replay_refuses_other_strings(cli, string, words):
    assert_refused(cli.call("replay", string), words)


def test_verify_names_the_line(cli):
    cli.script(says("Hi."))
    cli.call("run", "Go", "--trace", "good")
    assert json.loads(cli.call("verify", "good", "--json", "--rules", "codex").stdout)["ok"]
    assert "Unchecked" in cli.call("verify", "good").stdout

    lines = (cli.folder / "good").read_text().splitlines(keepends=True)
    [end] = [n for n, line in enumerate(lines, 1) if f'"{events.TurnComplete.tag}"' in line]
    (cli.folder / "twice").write_text("".join(lines[:end] + lines[end - 1 :]))
    result = cli.call("verify", "twice")
    assert result.returncode == 1
    assert result.stdout.startswith(f"Line {end + 1} breaks ")

    for text, words in [
        ("", "bad, line 1: .*empty"),
        ("".join(lines).replace('"version":1', '"version":2'), "line 1: .*not 2"),
        ("".join(lines[:3]) + "{\n", "line 4: "),
    ]:
        (cli.folder / "bad").write_text(text)
        assert_refused(cli.call("verify", "bad"), words)
    assert_refused(cli.call("verify", "missing"), "No such file")


def test_litmus_lists_all_and_exports(cli):
    table = cli.call("litmus", "--schedules", "1")
    assert table.returncode == 0
    assert set(re.findall(r"(?m)^(\S+) +\d+ +1  ", table.stdout)) == set(litmus.builtin())

    assert cli.call("litmus", "two-inputs", "--export", "out/new").returncode == 0
    exported = json.loads((cli.folder / "out/new/two-inputs.json").read_text())
    assert exported == litmus.export(litmus.builtin()["two-inputs"])


def test_litmus_runs_a_file(cli):
    (cli.folder / "mine.toml").write_text(RACE)
    result = cli.call("litmus", "mine.toml", "--schedules", "60")
    assert result.returncode == 0
    assert "allows 2, and in 60 schedules the engine reached 2" in result.stdout
    assert "   steer b: steered turn 1\n   turn 1: completed; saw a, b\n" in result.stdout
    assert "\x1b" not in result.stdout

    (cli.folder / "mine.toml").write_text(RACE.replace("steer b", "stir b"))
    assert_refused(cli.call("litmus", "mine.toml"), "mine.toml, line 4: unknown step")
    assert_refused(cli.call("litmus", "two-input"), r"did you mean two-inputs\?")


def test_a_forbidden_outcome_fails_with_a_timeline(cli, monkeypatch):
    allowed = litmus.allowed_outcomes(litmus.builtin()["steer-vs-finish"])
    fewer = [outcome for outcome in allowed if outcome["turns"] != ["completed; saw a, b"]]
    monkeypatch.setattr(litmus.searching, "allowed_outcomes", lambda _: fewer)
    result = cli.call("litmus", "steer-vs-finish")
    assert result.returncode == 1
    assert re.search(r"(?s)does not allow.*saw a, b.*dispatch steer\('b'\)", result.stdout)
