"""stdout and stderr, written so that a stalled reader cannot stall the thread or its teardown."""

import io
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, cast

import trio

from .. import to_json
from .escaping import inert, inert_json

if TYPE_CHECKING:
    from rich.console import Console

#: How long a program that is being stopped waits for its last output to be read.
PARTING_SECONDS = 2
ERASE_LINE = "\r\x1b[K"


def write_all(descriptor: int, text: str) -> None:
    """Past `sys.stdout`, whose buffer Python would try again at exit, loudly, after a failure."""
    data = memoryview(text.encode())
    while data:
        data = data[os.write(descriptor, data) :]


class Sink(io.TextIOBase):
    """A text file that hands what is written to a function."""

    def __init__(self, take: Callable[[str], object], *, is_terminal: bool) -> None:
        self._take = take
        self._is_terminal = is_terminal

    def write(self, text: str) -> int:
        self._take(text)
        return len(text)

    def isatty(self) -> bool:
        return self._is_terminal


def console_on(sink: Sink) -> "Console":
    """A console that styles text, and neither interprets nor wraps it."""
    from rich.console import Console

    file = cast(IO[str], sink)
    return Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True)


def json_line(value: object) -> str:
    return inert_json(to_json(value).decode()) + "\n"


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """A plain table, in which no cell is wrapped or cut."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


class Output:
    """Keeps what is written to `stdout` and `stderr`, in order, until `flush`."""

    def __init__(self) -> None:
        self._unsent: deque[tuple[int, str]] = deque()
        self._is_broken = False
        self._writing = threading.Lock()
        self.stdout = self._sink(1)
        self.stderr = self._sink(2)
        #: Whether stdout is a terminal or a log that stderr shares, rather than a result.
        self.is_for_watching = os.isatty(1) or os.path.sameopenfile(1, 2)

    def _sink(self, descriptor: int) -> Sink:
        return Sink(
            lambda text: self._unsent.append((descriptor, text)), is_terminal=os.isatty(descriptor)
        )

    def write_lines(self, lines: Iterable[str]) -> None:
        self.stdout.write("".join(f"{inert(line)}\n" for line in lines))

    def write_json(self, value: object) -> None:
        self.stdout.write(json_line(value))

    async def flush(self) -> None:
        """After one failure, such as a closed pipe, nothing more is written anywhere."""
        if self._unsent and not self._is_broken:
            await trio.to_thread.run_sync(self._write, abandon_on_cancel=True)

    async def flush_before_exit(self) -> None:
        with trio.move_on_after(PARTING_SECONDS, shield=True), suppress(OSError):
            await self.flush()

    def _write(self) -> None:
        with self._writing:  # A cancelled flush may still be at it.
            while self._unsent and not self._is_broken:
                try:
                    write_all(*self._unsent[0])
                except OSError:
                    self._is_broken = True
                    raise
                self._unsent.popleft()
