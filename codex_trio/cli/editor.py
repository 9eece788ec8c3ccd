"""The chat's input line, which stays at the bottom while output scrolls by above it.

prompt_toolkit needs asyncio, so `_Screen` lives in a worker thread. `Editor` is its Trio side:
the two share nothing, and talk by queueing calls on each other's loop.
"""

import asyncio
import enum
import io
import math
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TextIO, cast

import trio
from attrs import frozen
from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText, to_formatted_text
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import (
    BufferControl,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.output.vt100 import Vt100_Output

from .concurrency import open_plain_nursery
from .escaping import inert
from .output import write_all
from .questions import Question

_IDLE_HINT = "Enter sends · /help lists commands · Ctrl-D exits"
_BUSY_HINT = "Working… type to steer · Ctrl-C interrupts"
_MAX_UNFINISHED = 4000  # More would be slow to redraw. It all appears when the line ends.
_DIM = "ansibrightblack"
_PROMPT = ("bold ansicyan", "> ")


@frozen
class Line:
    """`question` is the one that was on the screen when the line was begun, if any."""

    text: str
    question: Question[Any] | None


class Key(enum.Enum):
    INTERRUPT = enum.auto()
    END = enum.auto()


class _Terminal(io.TextIOBase):
    """stderr. After a hang-up it takes writes in silence, since reading is what reports that."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            write_all(self.fileno(), text)
        return len(text)

    def fileno(self) -> int:
        return 2

    def isatty(self) -> bool:
        return True


class _Screen:
    def __init__(self, send: Callable[[Line | Key], None]) -> None:
        self._send = send
        self._unfinished = ""  # Output that has no newline yet, and so cannot scroll away.
        self._is_busy = False
        self._reminder = ""
        self._question: Question[Any] | None = None
        self._begun_under: Question[Any] | None = None
        self._was_empty = True
        self._buffer = Buffer(accept_handler=self._accept, on_text_changed=self._note_beginning)
        output = Vt100_Output.from_pty(cast(TextIO, _Terminal()), term=os.environ.get("TERM"))
        output.enable_cpr = False  # Late reports of the cursor's position would reach the shell.
        self.app: Application[None] = Application(
            self._layout(),
            key_bindings=self._keys(),
            erase_when_done=True,
            output=output,
        )

    def _layout(self) -> Layout:
        window = partial(Window, wrap_lines=True, dont_extend_height=True)
        unfinished = FormattedTextControl(
            lambda: [
                *to_formatted_text(ANSI(self._unfinished[-_MAX_UNFINISHED:].expandtabs())),
                ("[SetCursorPosition]", ""),
            ]
        )
        draft = window(
            BufferControl(self._buffer),
            get_line_prefix=lambda line, wraps: "  " if line or wraps else [_PROMPT],
        )
        rows = [
            ConditionalContainer(window(unfinished), Condition(lambda: bool(self._unfinished))),
            window(FormattedTextControl(self._status)),
            draft,
        ]
        return Layout(HSplit(rows), focused_element=draft)

    def _status(self) -> AnyFormattedText:
        if self._question is None:
            reminder = f"\n{self._reminder} · " if self._reminder else "\n"
            return [("ansimagenta", reminder), (_DIM, _BUSY_HINT if self._is_busy else _IDLE_HINT)]
        is_stale = self._buffer.text and self._begun_under is not self._question
        caveat = "\nYou began this line before the question, so it steers." if is_stale else ""
        question = self._question
        return [("bold ansiyellow", question.text), ("", question.menu_text), (_DIM, caveat)]

    def _keys(self) -> KeyBindings:
        keys, buffer = KeyBindings(), self._buffer
        keys.add("enter")(lambda _: buffer.validate_and_handle())
        keys.add("escape", "enter")(lambda _: buffer.insert_text("\n"))
        keys.add("c-c")(lambda _: self._interrupt())
        keys.add("c-d", filter=Condition(lambda: not buffer.text))(lambda _: self._send(Key.END))
        keys.add("c-z")(lambda _: None)  # Or it would be typed into the message.
        return keys

    def _note_beginning(self, buffer: Buffer) -> None:
        if self._was_empty:
            self._begun_under = self._question
        self._was_empty = not buffer.text

    def _accept(self, buffer: Buffer) -> bool:
        if buffer.text.strip():
            self.app.renderer.erase()
            echo = inert(buffer.text).replace("\n", "\n  ")
            above = self._begun_under.text if self._begun_under else ""
            self.app.print_text([(_DIM, f"{above}\n"), _PROMPT, ("bold", echo), ("", "\n")])
            self._send(Line(buffer.text, self._begun_under))
        self._was_empty = True
        return False

    def _interrupt(self) -> None:
        if self._buffer.text and not self._is_busy:
            self._buffer.reset(append_to_history=True)
            self._was_empty = True
        else:
            self._send(Key.INTERRUPT)

    def write(self, text: str) -> None:
        lines, newline, self._unfinished = (self._unfinished + text).rpartition("\n")
        if newline:
            self.app.renderer.erase()
            self.app.output.write_raw(lines + newline)
            self.app.output.flush()

    def set_busy(self, is_busy: bool) -> None:
        self._is_busy = is_busy

    def set_reminder(self, reminder: str) -> None:
        self._reminder = reminder

    def set_question(self, question: Question[Any] | None) -> None:
        while keys := self.app.input.read_keys():  # These were typed before it could be seen.
            self.app.key_processor.feed_multiple(keys)
            self.app.key_processor.process_keys()
        self._question = question

    def close(self) -> None:
        if self.app.is_running and not self.app.is_done:
            self.app.exit()


class Editor:
    """`entries` has what the user enters. It ends if the terminal goes away."""

    def __init__(
        self,
        screen: _Screen,
        loop: asyncio.AbstractEventLoop,
        entries: trio.MemoryReceiveChannel[Line | Key],
    ) -> None:
        self.entries = entries
        self._screen = screen
        self._loop = loop

    def write(self, text: str) -> None:
        self._soon(partial(self._screen.write, text))

    def set_busy(self, is_busy: bool) -> None:
        self._soon(partial(self._screen.set_busy, is_busy))

    def set_reminder(self, reminder: str) -> None:
        self._soon(partial(self._screen.set_reminder, reminder))

    def set_question(self, question: Question[Any] | None) -> None:
        self._soon(partial(self._screen.set_question, question))

    def close(self) -> None:
        self._soon(self._screen.close)

    def _soon(self, change: Callable[[], None]) -> None:
        def apply() -> None:
            change()
            self._screen.app.invalidate()

        with suppress(RuntimeError):  # The terminal has hung up, and the loop has closed.
            self._loop.call_soon_threadsafe(apply)


@asynccontextmanager
async def open_editor(title: str, subtitle: str) -> AsyncIterator[Editor]:
    """Takes over the terminal. However the block is left, the terminal is restored by then."""
    send, receive = trio.open_memory_channel[Line | Key](math.inf)
    soon = trio.lowlevel.current_trio_token().run_sync_soon
    screen = _Screen(lambda entry: soon(send.send_nowait, entry))

    screen.app.print_text([("bold", f"{title}\n"), (_DIM, f"{subtitle}\n")])

    async def run(task_status: trio.TaskStatus[asyncio.AbstractEventLoop]) -> None:
        def announce() -> None:
            soon(task_status.started, asyncio.get_running_loop())

        show = partial(screen.app.run, announce, set_exception_handler=False, handle_sigint=False)
        with send, suppress(EOFError, OSError), trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(show)

    async with open_plain_nursery() as nursery:
        with trio.CancelScope(shield=True):
            editor = Editor(screen, await nursery.start(run), receive)
        try:
            yield editor
        finally:
            editor.close()
