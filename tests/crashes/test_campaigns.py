"""Short runs of what `make crash` does at length."""

import subprocess
import sys
from pathlib import Path

import pytest

from . import faults


def run(*arguments):
    """In a process of its own, because that one forks and this one has threads."""
    command = [sys.executable, "-m", "tests.crashes", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def counts(lines):
    return {name: int(count) for count, name in (line.split(maxsplit=1) for line in lines)}


@pytest.fixture(params=["files", "postgres"])
def store(request):
    return request.param


@pytest.fixture
def url_option(store, request):
    return ["--url", request.getfixturevalue("postgres").url] if store == "postgres" else []


def test_kills_lose_nothing_and_repeat_nothing(store, url_option):
    done = counts(run(*url_option, "kills", "--store", store, "--count", "10"))
    assert done["kills"] == 10
    assert all(done[name] for name in ("inputs acknowledged", "tool effects", "recoveries"))


def test_each_turn_ends_once_while_workers_are_killed_paused_and_drained(postgres):
    done = counts(run("--url", postgres.url, "fleet", "--small"))
    assert all(done[name] for name in ("kills", "pauses", "drains", "turns ended", "recoveries"))


def test_the_checks_notice_planted_faults(store, url_option):
    planted = faults.UNDER_KILLS if store == "files" else faults.IN_A_FLEET
    noticed = run(*url_option, "faults", "--store", store)
    assert {*noticed} == {f"noticed: {check}" for _, checks in planted for check in checks}
