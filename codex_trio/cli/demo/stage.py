"""What every scene has: a folder, a store in it, and ways to narrate and to check."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TypeVar

import click
from rich.text import Text

from ... import EventStream, Thread, events, items, open_thread
from ...stores import FileStore
from ...testing import ScriptedModel, TraceWriter, read_trace
from ...tools import coding_tools
from ..output import Sink, console_on

E = TypeVar("E", bound=events.EventMsg)


class Stage:
    def __init__(self, folder: Path, trace: TraceWriter | None, out: Sink) -> None:
        self.folder = folder
        self.checks = 0
        self._trace = trace
        self._console = console_on(out)

    def open_thread(
        self, model: ScriptedModel, resume: str | None = None
    ) -> AbstractAsyncContextManager[Thread]:
        return open_thread_in(self.folder, model, resume, self._trace)

    def add_to_trace(self, path: Path) -> None:
        """Append the trace that another process wrote."""
        if self._trace is not None:
            with path.open("rb") as file:
                for _, entry in read_trace(file)[1]:
                    self._trace(entry)

    def heading(self, text: str) -> None:
        self._console.print(Text(text, "bold"))

    def tell(self, text: str) -> None:
        self._console.print(Text(text))

    def line(self, speaker: str, text: str) -> None:
        self._console.print(Text.assemble((f"   {speaker:<8}", "cyan"), text))

    def check(self, holds: bool, claim: str) -> None:
        if not holds:
            raise click.ClickException(f"this check failed: {claim}")
        self.checks += 1
        self._console.print(Text.assemble(("   ✓ ", "green"), claim))


def open_thread_in(
    folder: Path, model: ScriptedModel, resume: str | None, trace: TraceWriter | None
) -> AbstractAsyncContextManager[Thread]:
    store = FileStore(folder / "threads")
    return open_thread(
        model=model,
        resume=resume,
        tools=coding_tools(),
        cwd=folder,
        # Each command asks, and process ids are the host's, whether or not there is a sandbox.
        approval_policy="untrusted",
        sandbox="danger-full-access",
        store=store,
        trace=trace,
    )


def user_texts(history: Iterable[items.ResponseItem]) -> list[str]:
    return [
        item.text for item in history if isinstance(item, items.Message) and item.role == "user"
    ]


async def next_event(stream: EventStream, kind: type[E]) -> E:
    """Skip to the turn's next event of this kind."""
    async for event in stream:
        if isinstance(event.msg, kind):
            return event.msg
        if isinstance(event.msg, events.TerminalEvent):
            break
    raise click.ClickException(f"the turn ended with no {kind.__name__}")
