"""What happened in a run, step by step, and its picture: a column for each task.

::

    step  main
          | deposit
          | | deposit#2
       1  *      main       waits at bank.py:21
       2  | *    deposit    - read 0
          | !               preempted at bank.py:12
     3-4  | | *  deposit#2  ends

Steps that one task takes in a row share a row. ``!`` marks a departure from the default order,
and ``:`` the tasks that ran in a stretch that has been folded away.
"""

import textwrap
from collections.abc import Iterator
from itertools import groupby, zip_longest

import attrs

from .locations import printable
from .task import Task

_WIDTH = 100
_COLUMNS = 16
_NAME_WIDTH = 20
_UNFOLDED_ROWS = 30
_FINAL_ROWS = 5
_MOST_LINES = 120
_LINES_PER_ROW = 16


@attrs.define
class _Row:
    """Consecutive steps of one task; or, with no task, what happened between two steps."""

    task: Task | None
    first: int
    last: int
    lines: list[tuple[str, str]] = attrs.Factory(list)
    """A mark for the task's column, and a text."""
    state: str = ""
    """Where the last step left the task."""
    still_ready: bool = False
    preempted: bool = False
    noted: bool = False

    @property
    def departs(self) -> bool:
        return self.preempted or any(mark == "!" for mark, _ in self.lines)

    def all_lines(self) -> list[tuple[str, str]]:
        lines = self.lines
        if (hidden := len(lines) - _LINES_PER_ROW) > 1:
            half = _LINES_PER_ROW // 2
            lines = [*lines[:half], (":", f"({hidden} more)"), *lines[-half:]]
        if self.task is None:
            return lines
        if self.still_ready:
            verb = "preempted" if self.preempted else "pauses"
            return [*lines, ("!" if self.preempted else "*", f"{verb} {self.state}")]
        return [*lines, ("*", self.state)]


class Timeline:
    """The record of a run. `str()` draws it in 100 columns, and folds it if it is long."""

    def __init__(self) -> None:
        self._rows: list[_Row] = []
        self._facts: list[str] = []
        self._steps = 0
        self._stepping = False

    def begin_step(self, task: Task, default: Task) -> None:
        self._steps += 1
        self._stepping = True
        previous = self._rows[-1] if self._rows else None
        if previous and previous.task is task and task is default:
            previous.last = self._steps
            return
        row = _Row(task, self._steps, self._steps)
        self._rows.append(row)
        if task is default:
            return
        if previous and previous.task is default and previous.still_ready:
            previous.preempted = True
        else:
            row.lines.append(("!", f"runs ahead of {default.name}"))

    def end_step(self, task: Task, still_ready: bool) -> None:
        self._stepping = False
        row = self._rows[-1]
        row.still_ready = still_ready
        if location := task.location:
            row.state = f"at {location.short}" if still_ready else f"waits at {location.short}"
        else:
            row.state = f"ends with {task.raised.__name__}" if task.raised else "ends"
        self._facts.append(f"step {self._steps}, {task.id} {row.state}")

    def add_note(self, text: str) -> None:
        self._add_line("*", f"- {text}").noted = True

    def add_choice(self, text: str) -> None:
        self._facts.append(f"choice: {text}")
        self._add_line("!", f"chosen: {text}")

    def add_jump(self, now: float) -> None:
        self._facts.append(f"time {now!r}")
        self._add_line("*", f"the clock reaches {now:g} s")

    def _add_line(self, mark: str, text: str) -> _Row:
        if not self._stepping and (not self._rows or self._rows[-1].task):
            self._rows.append(_Row(None, self._steps + 1, self._steps))
        self._rows[-1].lines.append((mark, text))
        return self._rows[-1]

    def difference(self, other: "Timeline") -> str | None:
        """The first point at which two runs differ, if any. Notes are not compared."""
        for ours, theirs in zip_longest(self._facts, other._facts, fillvalue="the end"):
            if ours != theirs:
                return printable(f"one run has {ours}; the other has {theirs}")
        return None

    def __str__(self) -> str:
        return "\n".join(line.rstrip() for line in _Drawing(self._rows).lines())


def _rows_to_show(rows: list[_Row]) -> set[int]:
    """All of a short run. Of a long one: its end, then departures and their sequels, then notes."""
    if len(rows) <= _UNFOLDED_ROWS:
        return set(range(len(rows)))
    departures = [index for index, row in enumerate(rows[:-1]) if row.departs]
    by_interest = [
        *range(len(rows) - _FINAL_ROWS, len(rows)),
        *(near for index in reversed(departures) for near in (index, index + 1)),
        *(index for index in reversed(range(len(rows))) if rows[index].noted),
    ]
    shown: set[int] = set()
    room = _MOST_LINES
    for index in dict.fromkeys(by_interest):
        room -= len(rows[index].all_lines())
        if room < 0:
            break
        shown.add(index)
    return shown


class _Drawing:
    def __init__(self, rows: list[_Row]) -> None:
        self._rows = rows
        self._spans: dict[Task, range] = {}
        for index, row in enumerate(rows):
            if row.task:
                start = self._spans[row.task].start if row.task in self._spans else index
                ended = row.state.startswith("ends")
                self._spans[row.task] = range(start, index + 1 if ended else len(rows))
        self._columns: list[list[Task]] = []
        for task in self._spans:
            if len(self._columns) < _COLUMNS:
                self._columns.append([task])
            else:  # Take over the column that fell free first.
                min(self._columns, key=lambda tasks: self._spans[tasks[-1]].stop).append(task)
        self._step_width = max(len("step"), 2 * len(str(rows[-1].last if rows else 0)) + 1)
        self._name_width = max((len(_name(task)) for task in self._spans), default=0)

    def lines(self) -> Iterator[str]:
        for index, tasks in enumerate(self._columns):
            margin = f"{'' if index else 'step':>{self._step_width}}  {'| ' * index}"
            yield _cut(margin + ", ".join(printable(task.name) for task in tasks), _WIDTH)
        shown = _rows_to_show(self._rows)
        for show, group in groupby(range(len(self._rows)), shown.__contains__):
            indexes = list(group)
            if show or len(indexes) < 3:
                for index in indexes:
                    yield from self._row(index)
            else:
                yield self._fold(indexes)

    def _row(self, index: int) -> Iterator[str]:
        row = self._rows[index]
        steps, name = _step_range(row, row), _name(row.task) if row.task else ""
        for mark, text in row.all_lines():
            marks = {row.task: mark} if row.task else {}
            room = _WIDTH - len(self._margin(index, marks, steps, name))
            for part in textwrap.wrap(printable(text), room, subsequent_indent="  ", max_lines=3):
                yield self._margin(index, marks, steps, name) + part
                steps = name = ""

    def _fold(self, indexes: list[int]) -> str:
        rows = self._rows[indexes[0] : indexes[-1] + 1]
        marks = {row.task: ":" for row in rows if row.task}
        margin = self._margin(indexes[0], marks, _step_range(rows[0], rows[-1]), "...")
        counts = {
            "steps": rows[-1].last - rows[0].first + 1,
            "with departures": sum(row.departs for row in rows),
            "with notes": sum(row.noted for row in rows),
        }
        summary = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
        return _cut(f"{margin}({summary})", _WIDTH)

    def _margin(self, index: int, marks: dict[Task, str], steps: str, name: str) -> str:
        cells = []
        for tasks in self._columns:
            idle = "|" if any(index in self._spans[task] for task in tasks) else " "
            cells.append(next((marks[task] for task in tasks if task in marks), idle))
        return f"{steps:>{self._step_width}}  {' '.join(cells)}  {name:{self._name_width}}  "


def _step_range(start: _Row, end: _Row) -> str:
    if start.first > end.last:
        return ""
    return str(end.last) if start.first == end.last else f"{start.first}-{end.last}"


def _name(task: Task) -> str:
    return _cut(printable(task.name), _NAME_WIDTH)


def _cut(text: str, width: int) -> str:
    """Shorten a text from the middle, since the end of a name is what tells tasks apart."""
    if len(text) <= width:
        return text
    tail = width // 3
    return f"{text[: width - tail - 2]}..{text[-tail:]}"
