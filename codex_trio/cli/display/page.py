"""Lines and blocks of text. Whatever passes through here is escaped."""

import io
from collections.abc import Iterable, Iterator, Sequence

from attrs import frozen
from rich.cells import chop_cells
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from ..escaping import inert, one_line
from ..output import Sink, console_on

#: The library's advice names its keyword arguments; here the same things have other names.
_ADVICE = {
    " or pass api_key=": "",
    "api_key= or extra_headers=": "OPENAI_API_KEY",
    "base_url=": "--base-url",
    ", or raise idle_timeout=": "",
    "check the model's name": "name another with --model",
    "compact the thread or send less": "use /compact in the chat, or send less",
}
_NARROWEST = 20
BAR = "│ "


@frozen
class Row:
    """One line. If the screen is too narrow, the rest is indented, so it cannot pass for another.

    Behind a margin that ends in `BAR` the text is code, and each character is kept in its place.
    Anywhere else it breaks between words.
    """

    text: str
    style: str = "none"
    margin: str = ""


def quoted(text: str, style: str = "none") -> list[Row]:
    """Code, with its lines numbered if it has several."""
    lines = text.split("\n")
    if len(lines) == 1:
        return [Row(text, style, f"  {BAR}")]
    return [Row(line, style, f"{number:>3} {BAR}") for number, line in enumerate(lines, 1)]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first(rows: Sequence[Row], limit: int) -> Sequence[Row]:
    if len(rows) <= limit + 1:
        return rows
    return [*rows[:limit], Row(f"… {len(rows) - limit:,} more lines", "dim italic", "  ")]


class Page:
    """Streams the model's words to `speech`, and writes all else to `notes`."""

    def __init__(self, notes: Sink, speech: Sink) -> None:
        #: Said before anything else, unless an error comes first and can stand alone.
        self.preface = ""
        #: The message or call that the last block was about.
        self.subject = ""
        self._notes = notes
        self._speech = speech
        self._console = console_on(notes)
        self._open_line: Sink | None = None
        self._is_blank = True

    def note(self, line: str, style: str = "dim") -> None:
        """A remark of the program's own. It is not folded, so that it can be copied."""
        self._begin("")
        self._console.print(Text(one_line(line), style))

    def error(self, message: str) -> None:
        for library_words, own_words in _ADVICE.items():
            message = message.replace(library_words, own_words)
        self.preface = ""
        self.note(f"Error: {message}", "red")

    def block(self, rows: Iterable[Row], subject: str = "") -> None:
        """Rows that an empty line sets off from what came before."""
        self._begin(subject, set_off=True)
        self.add(rows)

    def add(self, rows: Iterable[Row]) -> None:
        """More rows for the last block."""
        self.end_line()
        width = self._console.width if self._notes.isatty() else None
        segments = (segment for row in rows for segment in self._segments(row, width))
        self._console.print(Segments(segments), end="")

    def speak(self, item_id: str, text: str) -> None:
        if self.subject != item_id:
            self._begin(item_id, set_off=True)
        if text:
            self._speech.write(inert(text))
            self._open_line = None if text.endswith("\n") else self._speech

    def relay(self, text: str) -> None:
        """A command's output, indented, as it comes."""
        for line in io.StringIO(inert(text)):
            self._console.print(Text(line if self._open_line else f"  {line}", "dim"), end="")
            self._open_line = None if line.endswith("\n") else self._notes

    def end_line(self) -> None:
        if self._open_line is not None:
            self._open_line.write("\n")
            self._open_line = None

    def _begin(self, subject: str, *, set_off: bool = False) -> None:
        if self.preface:
            preface, self.preface = self.preface, ""
            self.note(preface)
        self.end_line()
        if set_off and not self._is_blank:
            self._notes.write("\n")
        self.subject, self._is_blank = subject, False

    def _segments(self, row: Row, width: int | None) -> Iterator[Segment]:
        is_code = row.margin.endswith(BAR)
        text, margin = one_line(row.text), row.margin
        later_margin = "┆ ".rjust(len(margin)) if is_code else " " * (len(margin) or 4)
        pieces = [text]
        if width is not None:
            text, room = text.expandtabs(4), max(width - len(later_margin), _NARROWEST)
            if is_code:
                pieces = chop_cells(text, room) or [""]
            else:
                pieces = [line.plain for line in Text(text).wrap(self._console, room)]
        for piece in pieces:
            yield Segment(margin, Style.parse("dim" if is_code else row.style))
            yield Segment(piece, Style.parse(row.style))
            yield Segment.line()
            margin = later_margin
