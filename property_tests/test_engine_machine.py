"""The real engine against the reference model, under drawn Ops, faults and schedules."""

from itertools import islice

from hypothesis import settings

from codex_trio.testing import EngineMachine, check

TestEngine = EngineMachine.TestCase


def test_seeded_schedules():
    *_, coverage = islice(check(seed=1), 10 * settings().max_examples)
    assert coverage.failure is None, str(coverage.failure)
    assert coverage.ops.total() >= 10 * coverage.schedules
