"""A command on the page: the start of its output as it comes, then its end, and how it ended."""

import codecs
import io
import re

from ... import events
from ..escaping import shortened
from .diffs import short_path
from .page import BAR, Page, Row, counted, first

#: Lines shown as they come, and lines shown from the end of the rest. The model gets far more.
_LINES = {"agent": (10, 5), "user_shell": (200, 20)}
#: On average. It bounds output that has few line breaks.
_CHARACTERS_PER_LINE = 200
_SCRIPT_LINES = 5

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_ENDINGS: dict[events.ExecEnding, str] = {
    "stopped": "stopped",
    "timed_out": "timed out",
    "not_started": "failed to start",
    "lost": "killed with its supervisor",
}


class Execution:
    #: The end of the output that was not shown, and how many lines that output has, if known.
    _held: str
    _held_lines: int | None

    def __init__(self, page: Page, begin: events.ExecCommandBegin, cwd: str) -> None:
        self._page = page
        self._begin = begin
        self._decoder = _new_decoder()
        self._head_lines, self._tail_lines = _LINES[begin.source]
        self._streamed = 0
        self._make_room()
        self._prompt = "! " if begin.source == "user_shell" else "$ "
        self._introduce(short_path(begin.cwd, cwd))

    def add(self, chunk: bytes) -> None:
        self._streamed += len(chunk)
        self._take(self._decoder.decode(chunk))

    def typed(self, keys: str) -> None:
        self._show_tail()
        self._say(f"the model types: {shortened(repr(keys), 200)}", "cyan")
        self._make_room()

    def goes_on(self) -> None:
        """Its call has returned."""
        self._show_tail()
        self._say("still running, in the background", "yellow")

    def end(self, end: events.ExecCommandEnd) -> None:
        self._take(self._decoder.decode(b"", final=True))
        if self._held and len(end.aggregated_output.encode()) != self._streamed:
            # The stream has a limit, and may have stopped before the output did.
            last = end.aggregated_output[-self._tail_size :].encode()
            self._held = _COLOUR.sub("", _new_decoder().decode(last, final=True))
            self._held_lines = None
        self._show_tail()
        outcome = _ENDINGS.get(end.ending, f"exit code {end.exit_code}")
        is_good = (end.ending, end.exit_code) == ("exited", 0)
        self._say(f"{outcome} after {end.duration:.1f} s", "green" if is_good else "red")

    @property
    def _tail_size(self) -> int:
        return self._tail_lines * _CHARACTERS_PER_LINE

    def _make_room(self) -> None:
        self._lines_left = self._head_lines
        self._characters_left = self._head_lines * _CHARACTERS_PER_LINE
        self._held, self._held_lines = "", 0

    def _introduce(self, folder: str) -> None:
        lines = self._begin.command[-1].strip().split("\n")
        rows = [
            Row(shortened(line, 400, keep_spaces=True), "cyan", BAR if number else self._prompt)
            for number, line in enumerate(lines)
        ]
        place = [] if folder == "." else [Row(f"(in {folder})", "cyan dim", "  ")]
        self._page.block([*first(rows, _SCRIPT_LINES), *place], self._begin.call_id)

    def _come_back(self) -> None:
        """Commands run in parallel, so each stretch of output is headed by its command."""
        if self._page.subject != self._begin.call_id:
            title = Row(f"{shortened(self._begin.command[-1])} (continued)", "cyan", self._prompt)
            self._page.block([title], self._begin.call_id)

    def _take(self, text: str) -> None:
        text = _COLOUR.sub("", text)
        lines = io.StringIO(text[: self._characters_left]).readlines()[: self._lines_left]
        if shown := "".join(lines):
            self._lines_left -= shown.count("\n")
            self._characters_left -= len(shown)
            self._come_back()
            self._page.relay(shown)
        rest = text[len(shown) :]
        self._held = (self._held + rest)[-self._tail_size :]
        if self._held_lines is not None:
            self._held_lines += rest.count("\n")

    def _show_tail(self) -> None:
        if not self._held:
            return
        tail = "".join(io.StringIO(self._held).readlines()[-self._tail_lines :])
        self._come_back()
        if self._held_lines is None or len(tail) == self._tail_size:
            self._page.add([Row("… more output", "dim italic", "  ")])
        elif omitted := self._held_lines - tail.count("\n"):
            self._page.add([Row(f"… {counted(omitted, 'more line')}", "dim italic", "  ")])
        self._page.relay(tail)
        self._held, self._held_lines = "", 0

    def _say(self, text: str, style: str) -> None:
        self._come_back()
        self._page.add([Row(text, style, "└ ")])


def _new_decoder() -> io.IncrementalNewlineDecoder:
    """Each redrawing of a progress bar becomes a line."""
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")("replace"), True)
