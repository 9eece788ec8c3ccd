"""One command of the model's, which can outlive the call that started it."""

import os
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Annotated, Any, TypeAlias

import trio
from msgspec import Meta

from ..ports import ToolContext
from ..processes import CappedOutput, Command, Console, ProcessTree, Reapers, open_command
from ..protocol import events
from ..protocol.errors import ToolError
from ..protocol.text import BYTES_PER_TOKEN, estimate_tokens
from .exec_report import MAX_OUTPUT_TOKENS, ExecReport

CTRL_C = "\x03"

#: How long descendants get to finish after the command, before they count as left running.
_TRAILING_SECONDS = 0.1

MaxOutputTokens: TypeAlias = Annotated[
    Annotated[int, Meta(ge=1)] | None,
    Meta(description=f"Longer output loses its middle. At most {MAX_OUTPUT_TOKENS}, the default."),
]


def seconds_to_wait(yield_time_ms: int | None, least_ms: int, most_ms: int) -> float:
    return min(max(yield_time_ms or 0, least_ms), most_ms) / 1000


class Terminal:
    """`run` is the one task that holds the process tree. Calls come and go beside it."""

    _console: Console

    def __init__(
        self,
        command: Command,
        report: ExecReport,
        *,
        tty: bool,
        input_needs_approval: Callable[[ToolContext[Any]], Awaitable[bool]],
    ) -> None:
        self.report = report
        self.tty = tty
        self.input_needs_approval = input_needs_approval
        self._command = command
        self._tree: ProcessTree | None = None
        self._unread = CappedOutput()
        self._scope = trio.CancelScope()
        # In order. Between the last two, only processes that the command left are running.
        self._started = trio.Event()
        self._exited = trio.Event()
        self._ended = trio.Event()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    async def run(self, reapers: Reapers) -> None:
        with ExitStack() as stack:
            for event in (self._ended, self._exited, self._started):
                stack.callback(event.set)
            stack.enter_context(self.report)
            stack.enter_context(self._scope)
            try:
                self._console = stack.enter_context(Console(self._add, tty=self.tty))
                async with open_command(reapers, self._command, self._console) as self._tree:
                    await self._follow(self._tree)
            except OSError as error:
                self.report.could_not_start(error)
            finally:
                self.report.escaped = self._tree is not None and self._tree.escaped

    async def _follow(self, tree: ProcessTree) -> None:
        self._started.set()
        await tree.wait()
        if tree.exit_code is not None:
            self.report.exit_code = tree.exit_code
        with trio.move_on_after(_TRAILING_SECONDS) as trailing:
            await tree.wait_for_all()
        if trailing.cancelled_caught:
            self._console.drain()
            self._exited.set()
            await tree.wait_for_all()
        self.report.ending = "exited" if tree.finished else "lost"

    def _add(self, data: bytes) -> None:
        self._unread.append(data)
        self.report.add(data)

    async def wait(self, seconds: float) -> None:
        """Wait for the command to exit or, if it already has, for what it left running."""
        next_step = self._ended if self._exited.is_set() else self._exited
        await self._started.wait()
        if self._tree is None:
            raise ToolError(self.report.output.text())
        with trio.move_on_after(seconds):
            await next_step.wait()

    def type(self, chars: str) -> None:
        """Send input, or raise `ValueError`. Without a `tty`, `chars` must be Ctrl-C."""
        if self.has_ended or self._tree is None:
            raise ValueError("the session had ended")
        if chars == CTRL_C and self._exited.is_set():
            self.cancel()  # A shell makes its background jobs ignore SIGINT.
        elif self.tty:
            self._console.type(chars.encode())
        else:
            self._tree.interrupt()
        report = self.report
        report.emit(
            events.TerminalInteraction(report.begin.call_id, report.process_id or "", chars)
        )

    def cancel(self) -> None:
        self._scope.cancel()

    async def stop(self) -> None:
        """End the tree and wait until it is reaped, even if cancelled."""
        self.cancel()
        with trio.CancelScope(shield=True):
            await self._ended.wait()

    def read(self, wall_time: float, max_tokens: int | None, *notes: str) -> str:
        """Codex's output block, with the output that is new since the last one."""
        output, self._unread = self._unread, CappedOutput()
        report = self.report
        state = f"Process exited with code {report.exit_code}"
        if self.has_ended:
            notes += tuple(report.notes)
        elif self._exited.is_set():
            left = f"It left processes running, with session ID {report.process_id}."
            notes += (f"{left} Ctrl-C through write_stdin stops them.",)
        else:
            state = f"Process running with session ID {report.process_id}"
        lines = [
            f"Chunk ID: {os.urandom(3).hex()}",
            f"Wall time: {wall_time:.4f} seconds",
            state,
            f"Original token count: {estimate_tokens(output.size)}",
            *(f"Note: {note}" for note in notes),
            "Output:",
            output.text(min(max_tokens or MAX_OUTPUT_TOKENS, MAX_OUTPUT_TOKENS) * BYTES_PER_TOKEN),
        ]
        return "\n".join(lines)
