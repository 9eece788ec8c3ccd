"""What the command line of a test runner asks of a search, and how a search reports back."""

import unittest
from collections.abc import Mapping
from contextvars import ContextVar

from attrs import frozen

from .scheduling import Report, decode_replay


class ScheduleFailure(AssertionError):
    """A schedule made a test fail. The message has the timeline and the replay string."""

    def __init__(self, report: Report) -> None:
        super().__init__(str(report))
        self.report = report


@frozen
class Overrides:
    schedules: int | None = None
    seed: int | None = None
    replay: str | None = None

    def skip_unless_replaying(self, own_payload: object) -> None:
        """A replay string is for one test; the others have nothing to do."""
        assert self.replay is not None
        if _maker(decode_replay(self.replay).payload) != _maker(own_payload):
            raise unittest.SkipTest("the replay string is for another test")


OVERRIDES = ContextVar("OVERRIDES", default=Overrides())  # noqa: B039 (it is frozen)


def _maker(payload: object) -> object:
    return payload.get("machine") or payload.get("test") if isinstance(payload, dict) else None


def fail_with(report: Report) -> None:
    __tracebackhide__ = True
    if report.error is not None:
        raise ScheduleFailure(report) from report.error


def insist_on_reached(reached: Mapping[str, bool]) -> None:
    __tracebackhide__ = True
    if never := [label for label, was in reached.items() if not was]:
        raise AssertionError(f"no schedule reached: {', '.join(never)}")
