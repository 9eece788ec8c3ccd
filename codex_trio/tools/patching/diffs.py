"""Unified diffs, in the form that `git apply` reads."""

import bisect
import os
import re
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

from ..files import File
from .editing import split_lines

#: difflib is quadratic or worse, so it gets only stretches whose lengths multiply to this.
_MAX_PAIRS = 10_000


def file_diff(path: str, before: File | None, after: File | None) -> str:
    """Empty if nothing changed. `None` stands for no file."""
    if before == after:
        return ""
    old, new = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    header = f"diff --git {old} {new}\n"
    if before and after and _git_mode(before) != _git_mode(after):
        header += f"old mode {_git_mode(before)}\nnew mode {_git_mode(after)}\n"
    elif before and not after:
        header, new = f"{header}deleted file mode {_git_mode(before)}\n", "/dev/null"
    elif after and not before:
        header, old = f"{header}new file mode {_git_mode(after)}\n", "/dev/null"
    body = hunks(before.data.decode() if before else "", after.data.decode() if after else "")
    return f"{header}--- {old}\n+++ {new}\n{body}" if body else header


def files_differ(path: str) -> str:
    return f"Files {_quoted(f'a/{path}')} and {_quoted(f'b/{path}')} differ\n"


def hunks(before: str, after: str) -> str:
    old, new = split_lines(before), split_lines(after)
    lines = []
    for group in _PatienceMatcher(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        lines.append(f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@\n")
        for tag, old_start, old_end, new_start, new_end in group:
            lines += [(" " if tag == "equal" else "-") + line for line in old[old_start:old_end]]
            if tag != "equal":
                lines += ["+" + line for line in new[new_start:new_end]]
    return "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines
    )


def _range(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"


def _git_mode(file: File) -> str:
    return "100755" if file.mode and file.mode & 0o100 else "100644"


def _quoted(path: str) -> str:
    if path.isprintable() and not re.search(r'[ "\\]', path):
        return path
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(path))
    return f'"{escaped.decode()}"'


class _PatienceMatcher(SequenceMatcher[str]):
    """Pairs up the lines that each side has once, and then looks only between those."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        runs = [[0, 0, 0]]
        for i, j, size in self._matches():
            if (i, j) == (runs[-1][0] + runs[-1][2], runs[-1][1] + runs[-1][2]):
                runs[-1][2] += size
            elif size:
                runs.append([i, j, size])
        return [*map(Match._make, runs), Match(len(self._old), len(self._new), 0)]

    def _matches(self) -> Iterator[tuple[int, int, int]]:
        i = j = 0
        for next_i, next_j in _unique_pairs(self._old, self._new):
            if i < next_i and j < next_j:
                yield from self._between(i, next_i, j, next_j)
            yield next_i, next_j, 1
            i, j = next_i + 1, next_j + 1
        yield from self._between(i, len(self._old), j, len(self._new))

    def _between(self, i: int, i_end: int, j: int, j_end: int) -> Iterator[tuple[int, int, int]]:
        old, new = self._old[i:i_end], self._new[j:j_end]
        if old == new:
            yield i, j, len(old)
            return
        head = _common_start(old, new)
        tail = _common_start(old[head:][::-1], new[head:][::-1])
        old, new = old[head : len(old) - tail], new[head : len(new) - tail]
        yield i, j, head
        if len(old) * len(new) <= _MAX_PAIRS:
            for match in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks():
                yield i + head + match.a, j + head + match.b, match.size
        yield i_end - tail, j_end - tail, tail


def _common_start(old: list[str], new: list[str]) -> int:
    differences = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differences, min(len(old), len(new)))


def _unique_pairs(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The positions of as many lines as each side has just once, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    old_position = {line: i for i, line in enumerate(old) if in_old[line] == 1 == in_new[line]}
    new_position: dict[int, int] = {}
    previous: dict[int, int] = {}
    best_ends = [-1]  # For each length, the lowest position at which a rising sequence ends.
    for j, line in enumerate(new):
        if (i := old_position.get(line)) is not None:
            length = bisect.bisect(best_ends, i)
            best_ends[length : length + 1] = [i]
            new_position[i], previous[i] = j, best_ends[length - 1]
    pairs, i = [], best_ends[-1]
    while i >= 0:
        pairs.append((i, new_position[i]))
        i = previous[i]
    return pairs[::-1]
