"""What the verifier and the readers of files raise."""

from typing import TypeAlias

from ..protocol.codec import to_json
from ..protocol.text import truncate
from ..protocol.trace import TraceEntry
from .model.state import Forbidden

#: An entry and its number.
Place: TypeAlias = tuple[int, TraceEntry | None]


class Violation(AssertionError):
    """A trace breaks `rule`.

    `number` counts entries from 1, or is the line in a file. `entry` is the first that cannot be
    right, or None if the fault is that nothing came after entry `number`.
    """

    def __init__(self, place: Place, forbidden: Forbidden) -> None:
        self.number, self.entry = place
        self.rule = forbidden.rule
        self.expected = forbidden.expected

    @property
    def found(self) -> str:
        return "nothing" if self.entry is None else truncate(to_json(self.entry).decode(), 100)

    def __str__(self) -> str:
        where = f"{'at' if self.entry else 'after'} entry {self.number}"
        return f"{self.rule} is broken {where}: expected {self.expected}, but found {self.found!a}"


class BadFile(ValueError):
    """A trace or a litmus file cannot be read."""

    def __init__(self, line: int, problem: str) -> None:
        printable = "".join(
            c if c.isprintable() else ascii(c)[1:-1] for c in truncate(problem, 200)
        )
        super().__init__(f"line {line}: {printable}")
        self.line = line
