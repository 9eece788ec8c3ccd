"""The server does what Codex 0.150.0 was recorded doing."""

import pytest

from .client import OTHER
from .scenario import DEPARTURES, RECORDED, Scenario

PATHS = RECORDED if OTHER else RECORDED | DEPARTURES


def observe(name):
    return Scenario.load(PATHS[name]).observe()


@pytest.mark.parametrize("name", PATHS)
def test_scenario(name, observations):
    scenario = Scenario.load(PATHS[name]).data
    assert observations[name].result() == scenario["expected"], scenario["description"]
