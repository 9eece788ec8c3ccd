"""`ReloadUserConfig`."""

from collections.abc import Awaitable, Callable, Sequence

import trio
from attrs import frozen

from ..ports import Extension, RunningService, Stage, ThreadContext
from ..protocol.errors import ConfigError
from ..protocol.ops import ReloadUserConfig, Submission


class Reloader:
    """A service that replaces each extension in `context` with a new one (MISC-7).

    New extensions have read nothing yet, so each thread's next turn sees the files as they are.
    """

    ops = (ReloadUserConfig,)
    tools = ()
    stage = Stage.TURN

    def __init__(
        self,
        context: Sequence[Extension],
        read_again: Callable[[], Sequence[Extension]],
        after_reload: Callable[[ThreadContext], Awaitable[None]],
    ) -> None:
        self.after_reload = after_reload
        self.context = context
        self.extensions = [Briefing(self, index) for index in range(len(context))]
        self._read_again = read_again

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[RunningService]
    ) -> None:
        task_status.started(_Running(self, thread))
        await trio.sleep_forever()

    def reload(self) -> None:
        """This blocks. After a `ConfigError`, nothing has changed."""
        self.context = self._read_again()


@frozen
class Briefing(Extension):
    """Stands for one extension, so that each has its own deadline and fails alone."""

    reloader: Reloader
    index: int

    async def on_turn_start(self, thread: ThreadContext, turn_id: str) -> None:
        await self.reloader.context[self.index].on_turn_start(thread, turn_id)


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
