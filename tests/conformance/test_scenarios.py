"""The server does what Codex 0.150.0 was recorded doing."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from .client import OTHER
from .scenario import DEPARTURES, RECORDED, Scenario

PATHS = RECORDED if OTHER else RECORDED | DEPARTURES


@pytest.fixture(scope="module")
def observations(request):
    """The selected scenarios run several at a time, since each mostly waits."""
    tests = (item for item in request.session.items if item.path == request.path)
    names = [item.callspec.params["name"] for item in tests]
    pool = ThreadPoolExecutor(2 * os.cpu_count())
    yield {name: pool.submit(Scenario.load(PATHS[name]).observe) for name in names}
    pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("name", PATHS)
def test_scenario(name, observations):
    scenario = Scenario.load(PATHS[name]).data
    assert observations[name].result() == scenario["expected"], scenario["description"]
