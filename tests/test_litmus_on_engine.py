"""The engine reaches each allowed outcome that docs/litmus.md does not excuse, and no other."""

import re
from itertools import islice
from pathlib import Path

import pytest

from codex_trio.testing import litmus

TESTS = litmus.builtin()
AT_LEAST, AT_MOST = 60, 3000
PAGE = (Path(__file__).parents[1] / "docs" / "litmus.md").read_text(encoding="utf-8")
EXCUSED = re.findall(r"(?m)^\| `([a-z-]+)` \| `(.+?)` \| `(.+?)` \| \w.+ \|$", PAGE)


def row(name, outcome):
    return name, " / ".join(outcome["replies"]), " / ".join(outcome["turns"])


def findings(test, is_enough):
    for found in islice(litmus.search(test), AT_MOST):
        if found.schedules >= AT_LEAST and is_enough(found):
            break
    assert found.failure is None, str(found.failure)
    return found


@pytest.mark.parametrize("name", TESTS)
def test_the_outcomes_are_those_that_the_docs_say(name):
    excused = {each for each in EXCUSED if each[0] == name}

    def unreached(found):
        return {row(name, outcome) for outcome in found.unreached}

    assert unreached(findings(TESTS[name], lambda found: unreached(found) <= excused)) == excused


def test_the_docs_excuse_only_tests_that_ship():
    assert {name for name, _, _ in EXCUSED} <= TESTS.keys()


@pytest.mark.parametrize(
    "clients",
    [
        'alice = ["start_or_steer a"]\nbob = ["steer b"]',
        'alice = ["shutdown", "reopen"]\nbob = ["reopen", "start_or_steer a"]',
        'alice = ["wait tool", "interrupt"]\nbob = ["close"]',
    ],
    ids=["the first turn is not known yet", "two reopen", "a wait never ends"],
)
def test_an_awkward_race_is_run_as_the_model_reads_it(clients):
    test = litmus.parse(f"version = 1\n[clients]\n{clients}".encode(), "awkward")
    assert findings(test, lambda found: not found.unreached).unreached == []
