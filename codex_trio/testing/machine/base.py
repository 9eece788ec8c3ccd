"""`ThreadMachine`: subclass it to check your own agent."""

import functools
import inspect
import unittest
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

from ...engine.thread import Thread
from ...ports import Extension, Service, Tool
from ..scheduling import Run, Scenario
from ..simulation import FAULTS, Sim, failure_kind
from .actions import KINDS, Kind
from .stage import Stage

#: As an action's `steps`: go on until no task can run.
UNTIL_QUIET = -1
#: The attributes that Hypothesis's decorators set.
RULE, INVARIANT = "hypothesis_stateful_rule", "hypothesis_stateful_invariant"


class Action(NamedTuple):
    """`number` names its task and its text, so it means the same when others are deleted."""

    name: str
    number: int
    arguments: dict[str, Any]
    steps: int

    def __str__(self) -> str:
        options = KINDS[self.name].options if self.name in KINDS else {}
        shown = (
            f"{name}={value!r}"
            for name, value in self.arguments.items()
            if name not in options or value != options[name][0]
        )
        return f"{self.name}({', '.join(shown)})"


class _TestCase:
    def __get__(self, _: object, machine: type) -> type[unittest.TestCase]:
        try:
            from .stateful import test_case_for
        except ModuleNotFoundError as error:
            raise ImportError("ThreadMachine needs: pip install 'codex-trio[testing]'") from error
        return test_case_for(machine)


class ThreadMachine:
    """Random Ops, clients, faults and schedules against the real engine and your own code.

    Set `tools`, `extensions`, `services` and `options`, override `make_context`, and add methods
    with Hypothesis's `@rule` and `@invariant`. `TestMine = Mine.TestCase` makes it a test. An
    async rule runs as a client of `self.thread`; a plain one runs between two steps.
    """

    tools: Sequence[Tool] = ()
    extensions: Sequence[Extension] = ()
    services: Sequence[Service] = ()
    options: ClassVar[dict[str, Any]] = {}
    faults: Collection[str] = FAULTS

    TestCase = _TestCase()
    _groups: tuple[str, ...] = ("any",)

    sim: Sim
    context: Any
    _stage: Stage

    def make_context(self) -> object:
        """The `context=` object. It is made afresh for each schedule, and outlives crashes."""
        return None

    def at_end(self) -> None:
        """Override this to check your own state once every worker is gone."""

    @property
    def thread(self) -> Thread | None:
        """The handle of the current worker; None while the first one is opening the thread."""
        return self._stage.thread

    # For the drivers

    @classmethod
    def _name(cls) -> str:
        return f"{cls.__module__}:{cls.__qualname__}"

    @classmethod
    def _kinds(cls) -> dict[str, Kind]:
        return {name: kind for name, kind in KINDS.items() if kind.group in cls._groups}

    @classmethod
    @contextmanager
    def playing(cls, run: Run) -> Iterator[Self]:
        machine = cls()
        machine.sim = Sim(run, machine.faults)
        with machine.sim.logging_to_timeline(fail_on=machine._is_failure):
            machine.context = machine.make_context()
            machine._stage = Stage(machine.sim, machine._thread_options())
            yield machine

    @classmethod
    def scenario(cls, on_played: "Callable[[Self], None]" = lambda _: None) -> Scenario:
        def play(run: Run, actions: Sequence[Action]) -> None:
            with cls.playing(run) as machine:
                for action in actions:
                    machine.act(action)
                machine.wind_down()
            on_played(machine)

        return Scenario(
            play,
            kind=failure_kind,
            simpler=_simpler,
            payload=lambda actions: {"machine": cls._name(), "actions": list(actions)},
        )

    def act(self, action: Action) -> None:
        stage, sim = self._stage, self.sim
        if sim.run.timeline is not None:
            sim.run.note(action)
        name = f"{action.name} {action.number}"
        if action.name in KINDS:
            arguments = dict(action.arguments)
            times = arguments.pop("times", 0)
            function = partial(KINDS[action.name].function, stage, **arguments)
            if times:  # Each time has a number, and so a text, of its own.
                stage.start_client(name, lambda on, i: function(on, action.number + 100 * i), times)
            else:
                function()
        else:
            rule = partial(getattr(self, action.name), **action.arguments)
            if inspect.iscoroutinefunction(rule):
                stage.start_client(name, lambda *_: rule())
            elif _is_allowed(self, rule.func, RULE):
                rule()
        steps = 0
        while steps != action.steps and sim.step():
            steps += 1
        self._check_invariants()

    def wind_down(self) -> None:
        self._stage.come_to_rest()
        self._at_rest()
        self._stage.leave()
        self._check_invariants()
        self.at_end()

    def _at_rest(self) -> None:
        """Nothing more will happen by itself, and the last worker is still there."""

    def _thread_options(self) -> dict[str, Any]:
        own = {"tools": self.tools, "extensions": self.extensions, "services": self.services}
        return self.options | own | {"context": self.context}

    def _is_failure(self, error: BaseException) -> bool:
        """Whether an exception that the engine logged and survived should fail the test."""
        return isinstance(error, AssertionError)

    def _check_invariants(self) -> None:
        for invariant in marked(type(self), INVARIANT).values():
            if _is_allowed(self, invariant, INVARIANT):
                invariant(self)


def marked(machine: type, marker: str) -> dict[str, Any]:
    """The methods that Hypothesis's `rule` or `invariant` has decorated."""
    return _marked(machine, marker)


@functools.cache  # Apart, since mypy does not take a `type[ThreadMachine]` for hashable.
def _marked(machine: type, marker: str) -> dict[str, Any]:
    members = inspect.getmembers_static(machine)
    return {name: member for name, member in members if hasattr(member, marker)}


def _is_allowed(machine: ThreadMachine, method: Any, marker: str) -> bool:
    return all(holds(machine) for holds in getattr(method, marker).preconditions)


def _simpler(action: Action) -> Iterable[Action]:
    if action.steps != UNTIL_QUIET:
        yield action._replace(steps=UNTIL_QUIET)
    if action.steps > 0:
        yield action._replace(steps=0)
    for name, options in KINDS[action.name].options.items() if action.name in KINDS else ():
        if action.arguments[name] != options[0]:
            yield action._replace(arguments=action.arguments | {name: options[0]})
