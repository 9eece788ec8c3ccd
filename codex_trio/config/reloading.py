"""`ReloadUserConfig`."""

from collections.abc import Awaitable, Callable, Sequence

import trio
from attrs import frozen

from ..ports import Extension, RunningService, Stage, ThreadContext
from ..protocol.errors import ConfigError
from ..protocol.ops import ReloadUserConfig, Submission
from .briefing import Briefing


class Reloader:
    """A service that replaces each part of `briefing` with a new one (MISC-7).

    New parts have read nothing yet, so each thread's next turn sees the files as they are.
    """

    ops = (ReloadUserConfig,)
    tools = ()
    stage = Stage.TURN

    def __init__(
        self,
        briefing: Briefing,
        read_again: Callable[[], Sequence[Extension]],
        after_reload: Callable[[ThreadContext], Awaitable[None]],
    ) -> None:
        self.after_reload = after_reload
        self._briefing = briefing
        self._read_again = read_again

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[RunningService]
    ) -> None:
        task_status.started(_Running(self, thread))
        await trio.sleep_forever()

    def reload(self) -> None:
        """This blocks. After a `ConfigError`, nothing has changed."""
        self._briefing.parts = self._read_again()


@frozen
class _Running:
    reloader: Reloader
    thread: ThreadContext

    async def handle(self, submission: Submission) -> None:
        try:
            await self.thread.run_blocking(self.reloader.reload)
        except ConfigError as error:
            raise ConfigError(f"The old configuration stays. {error}") from None
        await self.reloader.after_reload(self.thread)
