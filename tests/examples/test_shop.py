"""The shop, tested in a copy as its own CI would. `make package` also runs its workflow's steps."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..testing.test_plugin import replay_command, timeline

DOCS = Path(__file__).parents[2] / "docs"
RECORD = "        await shop.context.record(shop.idempotency_key, order_id, cents)\n"
PAY = "        await shop.context.pay_out(shop.idempotency_key, cents)\n"


@pytest.fixture
def shop(tmp_path):
    return shutil.copytree(DOCS / "examples" / "shop", tmp_path / "shop")


def run_tests(shop, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-Werror", "-pcodex_trio", *arguments],
        cwd=shop,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CI": "", "BUILD_NUMBER": ""},
        capture_output=True,
        text=True,
    )
    return done.stdout + done.stderr


def test_the_first_attempt_fails_as_the_manual_shows_and_is_replayed(shop):
    found = run_tests(shop, "--runxfail", "-k", "hasty")
    assert "FAILED tests/test_refund.py::test_a_refund_is_all_or_nothing[hasty]" in found
    assert "site-packages" not in found
    assert "codex_trio/" not in found
    shown = (DOCS / "testing.md").read_text().split("```text\n")[1].partition("...\n```")[0]
    rest = found
    for line in shown.splitlines():
        assert line in rest
        rest = rest[rest.index(line) + len(line) :]

    replayed = run_tests(shop, "--runxfail", *replay_command(found))
    assert "1 failed, 3 deselected" in replayed
    assert timeline(replayed) == timeline(found)


@pytest.mark.parametrize(
    ("test", "schedules"), [("shielded", 200), ("another_worker", 400), ("SupportAgent", 30)]
)
def test_the_fixed_tool_passes(shop, test, schedules):
    assert "1 passed" in run_tests(shop, "-k", test, f"--schedules={schedules}")


@pytest.mark.parametrize(
    ("test", "right", "wrong"),
    [("another_worker", ", idempotent=True", ""), ("SupportAgent", RECORD + PAY, PAY + RECORD)],
    ids=["not idempotent", "pays first"],
)
def test_its_other_tests_can_fail(shop, test, right, wrong):
    (shop / "shop.py").write_text((shop / "shop.py").read_text().replace(right, wrong))
    found = run_tests(shop, "-k", test, "--schedule-seed=1")
    assert "1 failed" in found
    assert "\nReplay: pytest tests/test_refund.py" in found
