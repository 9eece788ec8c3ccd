"""Telling the client what a command does."""

from collections.abc import Callable
from typing import Any, Literal, Self

import trio

from ..ports import ToolContext
from ..processes import CappedOutput
from ..protocol import events

MAX_DELTA_BYTES = 8192
MAX_DELTAS = 10_000
MAX_STREAMED_BYTES = 1024 * 1024
#: The most of a command's output that the model is shown at a time.
MAX_OUTPUT_TOKENS = 10_000

_STREAM_CUT = b"\n... further output is not streamed ...\n"
_ENDINGS: dict[events.ExecEnding, str] = {
    "stopped": "The command was stopped, with all that it had started.",
    "timed_out": "The command ran out of time, and was stopped.",
    "lost": "The process that supervised the command was killed, which ended it.",
}


class ExecReport:
    """One command's events. Entering emits the first, and leaving the last, even if cancelled."""

    def __init__(
        self,
        argv: tuple[str, ...],
        cwd: str,
        source: Literal["agent", "user_shell"],
        context: ToolContext[Any],
        emit: Callable[[events.EventMsg], None],
    ) -> None:
        self.begin = events.ExecCommandBegin(context.call_id, context.turn_id, argv, cwd, source)
        self.emit = emit
        self.output = CappedOutput()
        self.exit_code = -1
        self.ending: events.ExecEnding = "stopped"
        self.escaped = False
        self.process_id: str | None = None
        self._deltas_left = MAX_DELTAS
        self._began = trio.current_time()

    def __enter__(self) -> Self:
        self.emit(self.begin)
        return self

    def __exit__(self, *_: object) -> None:
        begin = self.begin
        self.emit(
            events.ExecCommandEnd(
                begin.call_id,
                begin.turn_id,
                begin.command,
                begin.cwd,
                begin.source,
                aggregated_output=self.output.text(),
                exit_code=self.exit_code,
                duration=self.duration,
                status="completed" if self.exit_code == 0 else "failed",
                ending=self.ending,
                process_id=self.process_id,
            )
        )

    @property
    def duration(self) -> float:
        return trio.current_time() - self._began

    @property
    def notes(self) -> list[str]:
        """What the exit code does not tell the model about how the command ended."""
        notes = [_ENDINGS[self.ending]] if self.ending in _ENDINGS else []
        return [*notes, "Some of its processes may still be running."] if self.escaped else notes

    def add(self, data: bytes) -> None:
        """Keep more output, and stream it while the limits allow."""
        offset = self.output.size
        self.output.append(data)
        for start in range(0, len(data), MAX_DELTA_BYTES):
            if not self._deltas_left:
                return
            chunk = data[start : start + MAX_DELTA_BYTES]
            if self._deltas_left == 1 or offset + start + len(chunk) > MAX_STREAMED_BYTES:
                chunk, self._deltas_left = _STREAM_CUT, 1
            self._deltas_left -= 1
            self.emit(events.ExecCommandOutputDelta(self.begin.call_id, "stdout", chunk))

    def could_not_start(self, error: Exception) -> None:
        """Make the reason the command's output, as a shell would."""
        self.ending = "not_started"
        reason = f"Could not start {self.begin.command[0]!r} in {self.begin.cwd!r}: {error}"
        self.add(reason.encode())
