"""The real engine against the reference model, under drawn Ops, faults and schedules."""

from itertools import islice

from hypothesis import settings

from codex_trio import ops
from codex_trio.testing import EngineMachine, TreeMachine, check

TestEngine = EngineMachine.TestCase
TestTree = TreeMachine.TestCase


def test_seeded_schedules_reach_every_op():
    *_, coverage = islice(check(1), 6 * settings().max_examples)
    assert coverage.failure is None, str(coverage.failure)
    assert coverage.ops.total() >= 10 * coverage.schedules
    assert coverage.ops.keys() == {*ops.Op.variants, "unknown"}


def test_seeded_schedules_of_a_tree():
    *_, coverage = islice(check(1, TreeMachine), 2 * settings().max_examples)
    assert coverage.failure is None, str(coverage.failure)
    assert coverage.rules.keys() >= {f"AGENT-{number}" for number in range(3, 9)}
