"""A Trio task, as the scheduler sees it."""

from collections.abc import Callable, Coroutine
from typing import Any

import attrs
import trio

from .locations import Location, locate


@attrs.define(eq=False, repr=False)
class Task:
    """A task of a `Run`. Read its attributes; only the run changes them."""

    id: str
    """Its line of descent, such as ``main/worker#2``: the same under other schedules."""
    name: str
    """A short name for reports, unique in the run."""
    index: int
    """Its place in the order of spawning."""
    trio_task: trio.lowlevel.Task
    steps: int = 0
    frozen: bool = False
    done: bool = False
    result: Any = None
    """What it returned, once it is done."""
    raised: type[BaseException] | None = None
    """The type of the exception that ended it, if one did."""

    # The rest is the state of its gate.
    coroutine: Coroutine[Any, Any, Any] = attrs.field(kw_only=True)
    parked: bool = False
    """Trio takes it for blocked, but it only waits to be picked, and then resumes with `held`."""
    held: Any = None
    abort: Callable[..., object] | None = None
    """The function that would undo the wait in which its last step ended."""

    def __repr__(self) -> str:
        return f"<Task {self.name!r}>"

    @property
    def location(self) -> Location | None:
        """The innermost line outside Trio at which it is suspended; None once it is done."""
        return None if self.done else locate(self.trio_task)

    @property
    def children(self) -> list[trio.lowlevel.Task]:
        """The tasks in its nurseries, in no fixed order."""
        return [task for nursery in self.trio_task.child_nurseries for task in nursery.child_tasks]
