"""Patches and unified diffs, as coloured rows."""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, TypeAlias

from .page import BAR, Row, first

Changes: TypeAlias = Mapping[str, Mapping[str, Any]]

_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_STYLES = {"+": "green", "-": "red", "\\": "dim"}
#: The name of a file says all about deleting it, so this much is enough even for an approval.
_DELETED_LINES = 10


def short_path(path: str, cwd: str) -> str:
    """Relative only if it is inside `cwd`, so that a path elsewhere stands out."""
    full = PurePath(path)
    name = str(full.relative_to(cwd)) if full.is_relative_to(cwd) else path
    return shlex.quote(name) if " " in name else name


def patch_rows(changes: Changes, cwd: str, *, limit: int | None = None) -> Iterator[Row]:
    """Each file's title, and its diff up to `limit` lines."""
    for path, change in changes.items():
        rows = list(diff_rows(_diff_of(change)))
        added, removed = (sum(row.text[:1] == sign for row in rows) for sign in "+-")
        title = f"{change['type']} {short_path(path, cwd)}"
        if destination := change.get("move_path"):
            title = f"move {short_path(path, cwd)} to {short_path(destination, cwd)}"
        yield Row(f"{title} (+{added:,} -{removed:,})", "bold", "  ")
        if limit == 0:
            continue
        if change["type"] == "delete":
            yield from first(rows, _DELETED_LINES)
        else:
            yield from rows if limit is None else first(rows, limit)


def _diff_of(change: Mapping[str, Any]) -> str:
    if change["type"] == "update":
        return str(change["unified_diff"])
    sign = "+" if change["type"] == "add" else "-"
    return "@@ -1 +1 @@\n" + "".join(f"{sign}{line}\n" for line in _lines(change["content"]))


def diff_rows(diff: str) -> Iterator[Row]:
    """Each line has its number: in the old file if it is removed, and otherwise in the new."""
    old = new = 0
    in_file = False  # Past its header, where "--- " would be a removed line.
    for line in _lines(diff):
        sign = line[:1]
        if hunk := _HUNK.match(line):
            if in_file:
                yield Row("⋮", "dim", " " * 6)
            old, new, in_file = int(hunk[1]), int(hunk[2]), True
        elif in_file and sign in " +-\\":
            number = {"-": old, "\\": ""}.get(sign, new)
            # The end of a Windows line, in a form that is quiet and yet hides nothing.
            text = f"{line[:-1]}␍" if line.endswith("\r") else line
            yield Row(text, _STYLES.get(sign, "none"), f"{number:>5} {BAR}")
            old, new = old + (sign in " -"), new + (sign in " +")
        elif not line.startswith(("--- ", "+++ ")):
            in_file = False
            yield Row(line, "bold" if line.startswith("diff ") else "dim", "  ")


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []
