"""A `ThreadMachine` as a Hypothesis state machine."""

import copy
import functools
import inspect
import json
import secrets
import unittest
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import hypothesis
from attrs import Factory, define, evolve
from hypothesis import strategies as st
from hypothesis.errors import UnsatisfiedAssumption
from hypothesis.stateful import (
    Rule,
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

from ..overrides import OVERRIDES, fail_with, insist_on_reached, judge_replay, pass_on_skip
from ..scheduling import Attempt, ReplayStringError, Run, portfolio
from ..scheduling.locations import printable
from ..simulation.sim import known_faults
from .actions import KINDS
from .base import INVARIANT, RULE, UNTIL_QUIET, Action, ThreadMachine, marked
from .checking import STEPS, replay_machine

DEFAULT_SCHEDULES = 500


@define
class _Findings:
    failure: tuple[Attempt, list[Action]] | None = None
    reached: dict[str, bool] = Factory(dict)


@functools.cache
def test_case_for(machine: type[ThreadMachine]) -> type[unittest.TestCase]:
    class TestCase(unittest.TestCase):
        thread_machine_name = machine._name()
        settings = hypothesis.settings(
            max_examples=max(DEFAULT_SCHEDULES, hypothesis.settings().max_examples),
            stateful_step_count=30,
        )

        def runTest(self) -> None:
            __tracebackhide__ = True
            _check_definition(machine)
            _run(_with_playable_rules(machine), self.settings)

    TestCase.__name__ = TestCase.__qualname__ = f"{machine.__name__}.TestCase"
    TestCase.__module__ = machine.__module__
    return TestCase


def _check_definition(machine: type[ThreadMachine]) -> None:
    """Refuse what would be ignored, or could not be played again with other actions deleted."""
    __tracebackhide__ = True
    known_faults(machine.faults)
    for name in marked(machine, "hypothesis_stateful_initialize_rule"):
        raise TypeError(f"{name}: @initialize is not supported; set state up in make_context")
    for name, method in marked(machine, RULE).items():
        own: Rule = getattr(method, RULE)
        if name in KINDS or hasattr(ThreadMachine, name):
            raise TypeError(f"{name}: ThreadMachine uses this name; give your rule another")
        is_interactive = any(drawn in (st.data(), st.runner()) for drawn in own.arguments.values())
        if own.targets or own.bundles or is_interactive:
            raise TypeError(f"{name}: a rule cannot use a Bundle, data() or runner()")
    for name in ("make_context", "at_end", *marked(machine, INVARIANT)):
        if inspect.iscoroutinefunction(inspect.unwrap(getattr(machine, name))):
            raise TypeError(f"{name}: this is called between steps, so it cannot be async")


def _with_playable_rules(machine: type[ThreadMachine]) -> type[ThreadMachine]:
    rules = {name: _playable(getattr(own, RULE)) for name, own in marked(machine, RULE).items()}
    names = {"__module__": machine.__module__, "__qualname__": machine.__qualname__}
    return type(machine.__name__, (machine,), rules | names)


def _playable(own: Rule) -> Callable[..., Any]:
    """Hypothesis's wrapper hides that a rule is async, and expects fresh arguments in each run."""

    def plain(machine: ThreadMachine, /, **arguments: object) -> Any:
        return own.function(machine, **copy.deepcopy(arguments))

    async def client(machine: ThreadMachine, /, **arguments: object) -> None:
        if all(holds(machine) for holds in own.preconditions):
            await plain(machine, **arguments)

    method = client if inspect.iscoroutinefunction(inspect.unwrap(own.function)) else plain
    setattr(method, RULE, own)
    return method


def _run(machine: type[ThreadMachine], chosen: hypothesis.settings) -> None:
    __tracebackhide__ = True
    overrides = OVERRIDES.get()
    if overrides.replay is not None:
        report = replay_machine(overrides.replay, machine)
        judge_replay(report, _as_code(report.actions))
        return
    own_seed = 0 if chosen.derandomize else secrets.randbits(32)
    seed = own_seed if overrides.seed is None else overrides.seed
    findings = _search(machine, chosen, overrides.schedules or chosen.max_examples, seed)
    if findings.failure is None:
        insist_on_reached(findings.reached)
        return
    scenario = machine.scenario()
    faithful = evolve(scenario, payload=lambda actions: scenario.payload(_if_json(actions)))
    report = faithful.explain(*findings.failure)
    search_again = f"no string can hold these actions; search again with --schedule-seed={seed}"
    fail_with(report, _as_code(report.actions), instead_of_replay=search_again)


def _if_json(actions: Sequence[Action]) -> Sequence[Action]:
    arguments = [action.arguments for action in actions]
    with suppress(TypeError, ValueError):
        if repr(json.loads(json.dumps(arguments))) == repr(arguments):  # An enum equals its value.
            return actions
    raise ReplayStringError("JSON would change the arguments of a rule")


def _as_code(actions: Sequence[Action]) -> str:
    lines = [
        f"    {printable(str(action))}"
        + ("" if action.steps == UNTIL_QUIET else f"  # steps before the next: {action.steps}")
        for action in actions
    ]
    return "\n".join(["Minimal actions:", *lines]) if lines else "It fails with no actions."


def _search(
    machine: type[ThreadMachine], chosen: hypothesis.settings, schedules: int, seed: int
) -> _Findings:
    __tracebackhide__ = True
    settings = hypothesis.settings(
        chosen,
        max_examples=schedules,
        deadline=None,
        database=None,
        # Hypothesis cannot shrink a schedule that comes from a seed; `explain` can.
        phases=[hypothesis.Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    findings = _Findings()
    stateful = hypothesis.seed(seed)(_state_machine(machine, findings))
    try:
        run_state_machine_as_test(stateful, settings=settings)
    except KeyboardInterrupt:
        raise
    except BaseException:
        if findings.failure is None:
            raise
    return findings


@st.composite
def _openings(draw: st.DrawFn) -> list[tuple[str, dict[str, Any]]]:
    """Often go straight to a running tool, which unrelated draws would seldom reach."""

    def simplest(name: str, **chosen: object) -> tuple[str, dict[str, Any]]:
        return name, {key: values[0] for key, values in KINDS[name].options.items()} | chosen

    options = KINDS["model_reply"].options
    which = {key: draw(st.sampled_from(options[key])) for key in ("tool", "variant")}
    reply = simplest("model_reply", shape="call", **which)
    way = [reply, simplest("send"), simplest("answer"), *[simplest("time_passes")] * 3]
    return way[: draw(st.sampled_from((3, 0, 0, 2, 3, 4, 5, 6)))]


def _state_machine(machine: type[ThreadMachine], findings: _Findings) -> Any:
    class Driver(RuleBasedStateMachine):
        def __init__(self) -> None:
            super().__init__()
            self._actions: list[Action] = []
            self._exits = ExitStack()
            self._machine: ThreadMachine | None = None

        @initialize(seed=st.integers(0, 2**32), opening=_openings())
        def begin(self, seed: int, opening: list[tuple[str, dict[str, Any]]]) -> None:
            self._run = self._exits.enter_context(Run(portfolio(seed)))
            self._machine = self._exits.enter_context(machine.playing(self._run))
            for name, arguments in opening:
                self.take(name, UNTIL_QUIET, arguments)

        def take(self, name: str, steps: int, arguments: dict[str, Any]) -> None:
            assert self._machine is not None
            self._actions.append(action := Action(name, len(self._actions) + 1, arguments, steps))
            self._watching(self._machine.act, action)

        def teardown(self) -> None:
            with self._exits:
                if (played := self._machine) is not None:
                    self._watching(played.wind_down)
                    for label, was in played.sim.reached.items():
                        findings.reached[label] = findings.reached.get(label, False) or was

        def _watching(self, work: Callable[..., None], *arguments: object) -> None:
            try:
                work(*arguments)
            except BaseException as error:  # pytest's failures are not `Exception`s.
                self._machine = None
                pass_on_skip(error)
                if not isinstance(error, KeyboardInterrupt | UnsatisfiedAssumption):
                    failure = Attempt(self._run, error), self._actions
                    findings.failure = findings.failure or failure
                raise

    def add_rule(alias: str, name: str, arguments: Mapping[str, st.SearchStrategy[Any]]) -> None:
        def method(self: Driver, steps: int, arguments: dict[str, Any]) -> None:
            self.take(name, steps, arguments)

        method.__name__ = alias
        drawn = st.fixed_dictionaries(dict(arguments))
        setattr(Driver, alias, rule(steps=st.sampled_from(STEPS), arguments=drawn)(method))

    for name, kind in machine._kinds().items():
        for number in range((kind.weight + 2) // 3):  # Hypothesis gives each rule the same weight.
            options = {key: st.sampled_from(values) for key, values in kind.options.items()}
            add_rule(f"{name}_{number}", name, options)
    for name, method in marked(machine, RULE).items():
        add_rule(f"own_{name}", name, getattr(method, RULE).arguments)
    return Driver
