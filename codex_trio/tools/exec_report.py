"""Telling the client and the model what a command does."""

import os
from typing import Any, Literal, Self

import trio

from ..ports import ToolContext
from ..processes import CappedOutput, Command, Outcome
from ..protocol import events
from ..protocol.text import BYTES_PER_TOKEN, estimate_tokens

MAX_DELTA_BYTES = 8192
MAX_DELTAS = 10_000
MAX_STREAMED_BYTES = 1024 * 1024

_STREAM_CUT = b"\n... further output is not streamed ...\n"
_TIMED_OUT = 124
_NO_EXIT_CODE = -1


class ExecReport:
    """One command's events. Entering emits the first, and leaving the last, even if cancelled."""

    def __init__(
        self,
        command: Command,
        context: ToolContext[Any],
        source: Literal["agent", "user_shell"] = "agent",
    ) -> None:
        self._source = source
        self._context = context
        self._identity = (context.call_id, context.turn_id, command.argv, command.cwd)
        self._output = CappedOutput()
        self._deltas_left = MAX_DELTAS
        self._exit_code = _NO_EXIT_CODE
        self._began = trio.current_time()

    def __enter__(self) -> Self:
        self._context.emit(events.ExecCommandBegin(*self._identity, source=self._source))
        return self

    def __exit__(self, *_: object) -> None:
        self._context.emit(
            events.ExecCommandEnd(
                *self._identity,
                source=self._source,
                aggregated_output=self._output.text(),
                exit_code=self._exit_code,
                duration=trio.current_time() - self._began,
                status="completed" if self._exit_code == 0 else "failed",
            )
        )

    def add(self, data: bytes) -> None:
        """Keep more output, and stream it while the limits allow."""
        offset = self._output.size
        self._output.append(data)
        for start in range(0, len(data), MAX_DELTA_BYTES):
            if not self._deltas_left:
                return
            chunk = data[start : start + MAX_DELTA_BYTES]
            if self._deltas_left == 1 or offset + start + len(chunk) > MAX_STREAMED_BYTES:
                chunk, self._deltas_left = _STREAM_CUT, 1
            self._deltas_left -= 1
            self._context.emit(
                events.ExecCommandOutputDelta(self._context.call_id, "stdout", chunk)
            )

    def finish(self, outcome: Outcome, max_tokens: int) -> str:
        """Note how the command ended, and return Codex's output block for the model."""
        if outcome.exit_code is not None:
            self._exit_code = outcome.exit_code
        elif outcome.timed_out:
            self._exit_code = _TIMED_OUT
        lines = [
            f"Chunk ID: {os.urandom(3).hex()}",
            f"Wall time: {trio.current_time() - self._began:.4f} seconds",
            f"Process exited with code {self._exit_code}",
            f"Original token count: {estimate_tokens(self._output.size)}",
            *(f"Note: {note}" for note in _notes(outcome)),
            "Output:",
            self._output.text(max_tokens * BYTES_PER_TOKEN),
        ]
        return "\n".join(lines)


def _notes(outcome: Outcome) -> list[str]:
    notes = []
    if outcome.timed_out:
        notes.append("The command timed out and was killed. A larger timeout_ms gives it longer.")
    elif outcome.exit_code is None:
        notes.append("The process that supervised the command was killed, which ended it.")
    if outcome.killed_descendants:
        notes.append("The command left processes in the background, which were killed.")
    if outcome.escaped:
        notes.append("Some of its processes may still be running.")
    return notes
