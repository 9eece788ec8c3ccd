"""What the command line of a test runner asks of a search, and how a search reports back."""

import sys
import traceback
import unittest
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from types import FrameType

from attrs import evolve, frozen

from ..spec import Violation
from .scheduling import Hang, Location, Report, Uncontrolled
from .scheduling.errors import leaves
from .scheduling.locations import printable
from .simulation import Broken

_PLUMBING = ("codex_trio.testing", "contextlib", "hypothesis", "outcome", "trio", "_pytest")
_MOST_FRAMES = 6


@frozen
class Overrides:
    schedules: int | None = None
    seed: int | None = None
    replay: str | None = None
    test: str | None = None
    """The runner's name for the test that is running."""
    replay_command: str = ""
    """What to type before a replay string."""
    tell: Callable[[str], object] = print
    """Takes what there is to say about a test that passed."""


OVERRIDES = ContextVar("OVERRIDES", default=Overrides())  # noqa: B039 (it is frozen)


class ScheduleFailure(AssertionError):
    """A schedule made a test fail. `report` has the original `error`, and the `replay` string."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


def fail_with(report: Report, actions: str = "", *, instead_of_replay: str | None = None) -> None:
    """Raise the failure in `report`, if there is one."""
    __tracebackhide__ = True
    if report.error is None:
        return
    pass_on_skip(report.error)
    parts = *map(_raised_at, leaves(report.error)), actions, report.timeline
    shown = evolve(
        report,
        timeline="\n\n".join(filter(None, parts)),
        replay=report.replay and OVERRIDES.get().replay_command + report.replay,
    )
    message = str(shown if shown.replay else evolve(shown, replay=instead_of_replay))
    raise ScheduleFailure(message, report) from None


def judge_replay(report: Report, actions: str = "") -> None:
    __tracebackhide__ = True
    fail_with(report, actions)
    stale = f" Departures that no longer apply: {report.skipped}." if report.skipped else ""
    OVERRIDES.get().tell(f"The replay passed.{stale}")


def pass_on_skip(error: BaseException) -> None:
    """`pytest.skip` and its kin are addressed to the runner, from whichever task they come."""
    __tracebackhide__ = True
    kinds: list[type[BaseException]] = [unittest.SkipTest]
    if pytest := sys.modules.get("pytest"):
        kinds += pytest.skip.Exception, pytest.xfail.Exception, pytest.exit.Exception
    if all(isinstance(leaf, tuple(kinds)) for leaf in leaves(error)):
        raise next(leaves(error))


def insist_on_reached(reached: Mapping[str, bool]) -> None:
    __tracebackhide__ = True
    if never := [label for label, was in reached.items() if not was]:
        raise AssertionError(f"no schedule reached: {', '.join(never)}")


def _raised_at(error: BaseException) -> str:
    """The end of a traceback, without the checker's part of it."""
    if isinstance(error, Broken | Violation | Hang | Uncontrolled):
        return ""
    lines = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not _is_plumbing(frame):
            place = Location(frame.f_code.co_filename, line)
            heading = printable(f"{place}: in {frame.f_code.co_name}")
            lines.append(f"{heading}\n    {printable(place.source)}".rstrip())
    return "\n".join(lines[-_MOST_FRAMES:])


def _is_plumbing(frame: FrameType) -> bool:
    module = f"{frame.f_globals.get('__name__')}."
    is_generated = frame.f_code.co_filename.startswith("<")
    return is_generated or any(module.startswith(f"{package}.") for package in _PLUMBING)
