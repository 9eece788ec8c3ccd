"""A few seconds of `make soak`, in a process of its own, since it counts what that holds."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

from ..trees import linux_only
from . import gauges

pytestmark = linux_only


def run(*arguments):
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_short_soak_finds_nothing():
    printed = run("tests.soak", "--minutes=0.02", "--threads=30", "--rate=1000", "--rounds=2")
    for done in ("turns completed", "turns aborted", "took effect: interrupt", "traces"):
        assert done in printed


def test_the_checks_notice_planted_faults():
    """What is counted fails twice: at rest, and again once the engine has closed."""
    failed = run("tests.soak.planted").splitlines()[-1].split(",")
    assert Counter(failed) == Counter([*gauges.SLACK, *gauges.COUNTED, "trace"])
