"""The port that runs a user's own commands."""

from collections.abc import Callable
from typing import Any, Protocol

from .tools import ToolContext


class UserShell(Protocol):
    """What the option `shell` takes: it runs the commands of `Thread.shell`."""

    async def run(
        self, command: str, context: ToolContext[Any], report: Callable[[str], None]
    ) -> None:
        """Run `command`, with no sandbox and no approval, and emit its exec events.

        Call `report` once with the text for history: also when cancelled, once the process tree
        is gone. `context` cannot `ask`.
        """
