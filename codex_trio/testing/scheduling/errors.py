"""The failures that the scheduler itself finds."""

from collections.abc import Iterable, Iterator

from .locations import printable
from .task import Task


class Hang(Exception):
    """The run will never end. The message says who waits where."""


class Deadlock(Hang):
    """No task can run, and no timer is set."""


class Livelock(Hang):
    """Tasks kept running past `RunLimits.steps`."""


class EndlessTime(Hang):
    """Timers kept firing past `RunLimits.jumps`."""


class Uncontrolled(Exception):
    """A task waited for the real world, whose timing no schedule can set or replay."""


class Nondeterminism(Exception):
    """The same decisions gave different runs."""


class ReplayStringError(ValueError):
    """A replay string is malformed, too long, or from another version."""


def describe(task: Task, verb: str) -> str:
    """Say what a task does and where, with that line of source below."""
    location = task.location
    assert location is not None, "only a task that has ended is nowhere"
    heading = printable(f"{task.name} {verb} at {location}")
    return f"  {heading}\n      {printable(location.source)}".rstrip()


def who_waits_where(tasks: Iterable[Task], ready: list[Task]) -> str:
    return "\n".join(describe(task, "runs" if task in ready else "waits") for task in tasks)


def leaves(error: BaseException) -> Iterator[BaseException]:
    """The exception itself, or all those in a group, however deeply nested."""
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from leaves(member)
    else:
        yield error
