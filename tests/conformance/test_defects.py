"""A few tries of each probe. `python -m tests.conformance.defects` makes many."""

import pytest

from .defects import PROBES, count


def observe(name):
    ends_the_server = name.startswith(("exit", "kill"))
    return count(name, 1 if ends_the_server else 3)


@pytest.mark.parametrize("name", PROBES)
def test_no_defect_shows(name, observations):
    assert observations[name].result() == {}
