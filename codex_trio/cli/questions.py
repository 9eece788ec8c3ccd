"""What the user can be asked, and asking it on a plain terminal, outside the chat."""

import os
import termios
from collections.abc import Callable, Mapping
from typing import Generic, Protocol, TypeVar

import trio
from attrs import frozen

from .escaping import one_line
from .output import Output

T = TypeVar("T")


@frozen(eq=False)
class Question(Generic[T]):
    """`menu` explains the keys. `read` gives `None` for a line that is no answer."""

    text: str
    menu: Mapping[str, str]
    read: Callable[[str], T | None]

    @property
    def menu_text(self) -> str:
        return "".join(f"\n  {key}  {one_line(meaning)}" for key, meaning in self.menu.items())


class Ask(Protocol):
    async def __call__(self, question: Question[T], /) -> T | None:
        """`None` if the input ends first."""


def can_ask() -> bool:
    return os.isatty(0) and os.isatty(2)


async def ask_plainly(output: Output, question: Question[T]) -> T | None:
    while line := await _ask_line(output, f"{question.text}{question.menu_text}\n> "):
        if (answer := question.read(line.strip())) is not None:
            return answer
    return None


async def _ask_line(output: Output, prompt: str) -> str:
    """The line that the user types next, with its newline; empty at the end of input."""
    await output.flush()
    termios.tcflush(0, termios.TCIFLUSH)  # What was typed before the question is no answer.
    output.stderr.write(prompt)
    line = ""
    try:
        await output.flush()
        await trio.lowlevel.wait_readable(0)
        line = os.read(0, 4096).decode(errors="replace")
    finally:
        if not line.endswith("\n"):
            output.stderr.write("\n")
    return line
