"""Running a machine from a seeded generator, with no need for Hypothesis."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from random import Random
from typing import Any

from attrs import Factory, define

from ..scheduling import ReplayStringError, Report, Strategy, decode_replay, portfolio
from .actions import KINDS, Kind
from .base import RULE, UNTIL_QUIET, Action, ThreadMachine, marked
from .engine_machine import EngineMachine
from .tree_machine import TreeMachine

STEPS = (UNTIL_QUIET, UNTIL_QUIET, UNTIL_QUIET, 0, 0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16)
#: How many Ops the clients of one schedule send.
_OPS = range(10, 13)


@define
class Coverage:
    """What a search has done so far. It stops at its first `failure`."""

    schedules: int = 0
    steps: int = 0
    ops: Counter[str] = Factory(Counter)
    rules: Counter[str] = Factory(Counter)
    failure: Report | None = None


def check(
    seed: int = 0,
    machine: type[ThreadMachine] = EngineMachine,
    *,
    strategy: Callable[[int], Strategy] = portfolio,
    explain: bool = True,
) -> Iterator[Coverage]:
    """Try one schedule after another, and yield the same running totals after each.

    Without `explain`, a failure is neither reduced nor drawn.
    """
    coverage = Coverage()

    def count(played: ThreadMachine) -> None:
        coverage.ops.update(played._stage.ops)
        coverage.rules.update(played.sim.exercised)

    counted, seeds, kinds = machine.scenario(count), Random(seed), machine._kinds()
    while coverage.failure is None:
        random = Random(seeds.getrandbits(64))
        actions = draw_actions(random, kinds)
        attempt = counted.attempt(strategy(random.getrandbits(64)), actions)
        coverage.schedules += 1
        coverage.steps += attempt.run.steps
        if attempt.error is not None and explain:
            coverage.failure = machine.scenario().explain(attempt, actions)
        elif attempt.error is not None:
            coverage.failure = Report(error=attempt.error, actions=tuple(actions))
        yield coverage


def draw_actions(random: Random, kinds: dict[str, Kind]) -> list[Action]:
    """Each schedule leaves some things out and repeats others: faults hide in rare mixtures."""
    breadth = random.choice((0.15, 0.4, 0.7))
    weights = [
        kind.weight * random.choice((1, 1, 3)) * (kind.weight > 6 or random.random() < breadth)
        for kind in kinds.values()
    ]
    names = random.choices(list(kinds), weights, k=40)
    latest: dict[tuple[str, str], object] = {}
    repetition = random.choice((0, 0.5, 0.9))

    def draw(name: str, key: str) -> Any:
        if (name, key) not in latest or random.random() >= repetition:
            latest[name, key] = random.choice(KINDS[name].options[key])
        return latest[name, key]

    actions, ops = list[Action](), random.choice(_OPS)
    for name in chain(["model_reply"], names):  # So that even the first turn may call tools.
        arguments = {key: draw(name, key) for key in KINDS[name].options}
        actions.append(Action(name, len(actions) + 1, arguments, random.choice(STEPS)))
        if (ops := ops - arguments.get("times", 0)) <= 0:
            break
    return actions


def replay_machine(string: str, machine: type[ThreadMachine] | None = None) -> Report:
    """Play a replay string of `machine`, or of a built-in one. Raises `ReplayStringError`."""
    schedule, payload = decode_replay(string)
    if machine is None:
        is_tree = isinstance(payload, dict) and payload.get("machine") == TreeMachine._name()
        machine = TreeMachine if is_tree else EngineMachine
    scenario, name = machine.scenario(), machine._name()
    match payload:
        case {"machine": made_by, "actions": list(rows)} if made_by == name:
            return scenario.replay(schedule, [_action(row, machine) for row in rows])
        case {"machine": made_by} | {"test": made_by}:
            raise ReplayStringError(
                f"this string is from {made_by!r}, not {name!r}: pass it to pytest --replay"
            )
    raise ReplayStringError("this string is not from a ThreadMachine")


def _action(row: object, machine: type[ThreadMachine]) -> Action:
    match row:
        case [str(name), int(number), dict(arguments), int(steps)]:
            options = KINDS[name].options if name in machine._kinds() else None
            if name in marked(machine, RULE) or (
                options is not None
                and arguments.keys() == options.keys()
                and all(value in options[key] for key, value in arguments.items())
            ):
                return Action(name, number, arguments, steps)
    raise ReplayStringError(f"this version has no action {row!r}")
