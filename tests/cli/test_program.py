"""The program as a whole, and its demo."""

import subprocess
import sys

import click
import pytest

from codex_trio.cli.demo.stage import Stage
from codex_trio.cli.output import Sink
from codex_trio.spec import verify_trace


def test_python_m_imports_nothing_from_the_working_folder(cli):
    """Commands can write there, and the program imports some modules only when it needs them."""
    (cli.folder / "click.py").write_text("raise SystemExit(7)")
    assert cli.run("--help", program=[sys.executable, "-m", "codex_trio"]).returncode == 0


def test_help_lists_the_commands_without_loading_the_library(cli):
    result = cli.run("--help", program=[sys.executable, "-X", "importtime", "-m", "codex_trio"])
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"trio", "rich", "prompt_toolkit", "codex_trio.protocol"}
    assert "  run " in result.stdout
    assert "  demo " in result.stdout


def test_an_unknown_command_is_a_usage_error(cli):
    result = cli.call("nonsense")
    assert result.returncode == 2
    assert "No such command" in result.stderr


def test_the_demo_checks_its_claims_and_leaves_nothing(cli, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    cli.env["TMPDIR"] = str(scratch)
    result = cli.run("demo", "--trace", "demo.jsonl", stdin=subprocess.DEVNULL, input=None)
    assert (result.returncode, result.stderr) == (0, "")
    for words in ["model is scripted", "Steer", "Approval", "Interrupt", "Hand-over", "passed"]:
        assert words in result.stdout
    assert cli.server.requests == cli.rollouts() == list(scratch.iterdir()) == []
    with (cli.folder / "demo.jsonl").open("rb") as trace:
        assert verify_trace(trace)["violation"] is None


def test_a_false_claim_fails_the_demo(tmp_path):
    with pytest.raises(click.ClickException, match="check failed: pigs fly"):
        Stage(tmp_path, None, Sink(print, is_terminal=False)).check(False, "pigs fly")
