"""A `ThreadMachine` as a Hypothesis state machine."""

import functools
import unittest
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from ..overrides import OVERRIDES, fail_with, insist_on_reached
from ..scheduling import Attempt, Run, portfolio
from .actions import KINDS
from .base import Action, ThreadMachine, marked
from .checking import STEPS, replay_machine

DEFAULT_SCHEDULES = 500
_SEEDS = st.integers(0, 2**32)


class _Failed(Exception):
    def __init__(self, attempt: Attempt, actions: list[Action]) -> None:
        self.attempt, self.actions = attempt, actions


@functools.cache
def test_case_for(machine: type[ThreadMachine]) -> type[unittest.TestCase]:
    class TestCase(unittest.TestCase):
        settings = hypothesis.settings(
            max_examples=max(DEFAULT_SCHEDULES, hypothesis.settings().max_examples),
            stateful_step_count=30,
        )

        def runTest(self) -> None:
            __tracebackhide__ = True
            _run(machine, self.settings)

    TestCase.__name__ = TestCase.__qualname__ = f"{machine.__name__}.TestCase"
    TestCase.__module__ = machine.__module__
    return TestCase


def _run(machine: type[ThreadMachine], chosen: hypothesis.settings) -> None:
    __tracebackhide__ = True
    overrides = OVERRIDES.get()
    if overrides.replay is not None:
        overrides.skip_unless_replaying(machine.scenario().payload(()))
        report = replay_machine(overrides.replay, machine)
    elif failed := _search(machine, chosen):
        report = machine.scenario().explain(failed.attempt, failed.actions)
    else:
        return
    fail_with(report)


def _search(machine: type[ThreadMachine], chosen: hypothesis.settings) -> _Failed | None:
    overrides, failures, reached = OVERRIDES.get(), list[_Failed](), dict[str, bool]()
    settings = hypothesis.settings(
        chosen,
        max_examples=overrides.schedules or chosen.max_examples,
        deadline=None,
        database=None,
        # Hypothesis cannot shrink a schedule that comes from a seed; `explain` can.
        phases=[hypothesis.Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    stateful = _state_machine(machine, failures, reached)
    if overrides.seed is not None:
        stateful = hypothesis.seed(overrides.seed)(stateful)
    try:
        run_state_machine_as_test(stateful, settings=settings)
    except Exception:
        if not failures:
            raise
        return failures[0]
    insist_on_reached(reached)
    return None


def _state_machine(
    machine: type[ThreadMachine], failures: list[_Failed], reached: dict[str, bool]
) -> Any:
    class Driver(RuleBasedStateMachine):
        def __init__(self) -> None:
            super().__init__()
            self._actions: list[Action] = []
            self._exits = ExitStack()
            self._machine: ThreadMachine | None = None

        def take(self, name: str, seed: int, steps: int, arguments: dict[str, Any]) -> None:
            self._actions.append(action := Action(name, len(self._actions) + 1, arguments, steps))
            if self._machine is None:
                self._run = self._exits.enter_context(Run(portfolio(seed)))
                self._machine = self._exits.enter_context(machine.playing(self._run))
            self._watching(self._machine.act, action)

        def teardown(self) -> None:
            with self._exits:
                if self._machine is not None:
                    played = self._machine
                    self._watching(played.wind_down)
                    for label, was in played.sim.reached.items():
                        reached[label] = reached.get(label, False) or was

        def _watching(self, work: Callable[..., None], *arguments: object) -> None:
            try:
                work(*arguments)
            except Exception as error:
                self._machine = None
                failures.append(_Failed(Attempt(self._run, error), self._actions))
                raise

    def add_rule(alias: str, name: str, arguments: Mapping[str, st.SearchStrategy[Any]]) -> None:
        def method(self: Driver, seed: int, steps: int, arguments: dict[str, Any]) -> None:
            self.take(name, seed, steps, arguments)

        method.__name__ = alias
        drawn = st.fixed_dictionaries(dict(arguments))
        setattr(
            Driver, alias, rule(seed=_SEEDS, steps=st.sampled_from(STEPS), arguments=drawn)(method)
        )

    for name, kind in KINDS.items():
        for copy in range((kind.weight + 2) // 3):  # Hypothesis gives each rule the same weight.
            options = {key: st.sampled_from(values) for key, values in kind.options.items()}
            add_rule(f"{name}_{copy}", name, options)
    for name, method in marked(machine, "hypothesis_stateful_rule").items():
        own = method.hypothesis_stateful_rule
        if name in KINDS or own.targets:
            raise TypeError(f"the rule {name!r} may neither have a built-in name nor use a Bundle")
        add_rule(name, name, own.arguments)
    return Driver
