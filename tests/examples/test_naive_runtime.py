"""The naive runtime fails, and is mended, as docs/traces.md says."""

import io
import re
import subprocess
import sys
from pathlib import Path

import pytest

from codex_trio.spec import litmus, read_trace, verify_trace

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "traces.md").read_text()
NAIVE = (DOCS / "examples" / "naive_runtime.py").read_text()
RACE = '    session.steer("b", session.turn_id)\n    session.interrupt()\n'


def block(language):
    return re.search(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]


def mended():
    removed, added = ("".join(re.findall(rf"(?m)^[{sign}](.*\n)", block("diff"))) for sign in "-+")
    assert NAIVE.count(removed) == 1
    return NAIVE.replace(removed, added)


def trace_of(source):
    """Without `site`, so that it could not import this package if it tried."""
    command = [sys.executable, "-I", "-S", "-Werror", "-c", source]
    return subprocess.run(command, capture_output=True, check=True).stdout


def codex_trio(*arguments, input=b""):
    program = Path(sys.executable).with_name("codex-trio")
    done = subprocess.run([program, *arguments], input=input, capture_output=True)
    return done.returncode, done.stdout.decode()


def is_allowed(trace):
    _, entries = read_trace(io.BytesIO(trace))
    outcome = litmus.outcome_of(entry for _, entry in entries)
    return outcome in litmus.allowed_outcomes(litmus.builtin()["steer-vs-interrupt"])


def test_verify_names_the_rule_that_it_breaks():
    trace = trace_of(NAIVE)
    _, shown = block("console").split("\n", 1)
    assert codex_trio("verify", "-", input=trace) == (1, shown)
    assert verify_trace(io.BytesIO(trace), "codex")["ok"]
    assert not is_allowed(trace)


def test_the_litmus_test_lists_the_outcomes_that_it_may_choose_from():
    status, listing = codex_trio("litmus", "steer-vs-interrupt", "--schedules=1")
    assert status == 0
    assert "".join(re.findall(r"steered turn 1\n(.*interrupted.*\n)", listing)) == block("text")


@pytest.mark.parametrize(
    "race",
    [
        "steer; interrupt",
        "interrupt; steer",
        "steer; finish; interrupt",
        "finish; steer; interrupt",
    ],
)
def test_once_mended_it_passes_in_any_order(race):
    code = {
        "steer": 'session.steer("b", "1")',
        "interrupt": "session.interrupt()",
        "finish": "await session.task",
    }
    assert RACE in NAIVE
    trace = trace_of(mended().replace(RACE, "".join(f"    {code[s]}\n" for s in race.split("; "))))
    assert verify_trace(io.BytesIO(trace))["violation"] is None
    assert is_allowed(trace)
