"""Applying chunks to a file's text. What they do not change stays byte for byte."""

import re
from collections.abc import Callable, Sequence

from attrs import evolve

from .syntax import Chunk, PatchError

_BOM = "\ufeff"
_QUOTED_LINES = 20
_TO_ASCII = {
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys([0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000], " "),
    ord(_BOM): "",
}


def _without_ending(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r")


#: Ways to compare lines, strictest first. A strict match anywhere beats a nearer loose one.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    _without_ending,
    str.rstrip,
    str.strip,
    lambda line: line.translate(_TO_ASCII).strip(),
)


def split_lines(text: str) -> list[str]:
    """With their endings. Unlike `str.splitlines`, this leaves form feeds and the like alone."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def edited(text: str, chunks: Sequence[Chunk]) -> str:
    """Raises `PatchError` for a chunk that matches nowhere."""
    old = split_lines(text.removeprefix(_BOM))
    if is_unterminated := bool(old) and not old[-1].endswith("\n"):
        old[-1] += _ending_near(old, len(old) - 2)
    finder = _Finder(old, chunks)
    new: list[str] = []
    appended: list[str] = []
    copied = cursor = 0
    for chunk in chunks:
        if chunk.anchor:
            cursor = finder.below_anchor(chunk.anchor, cursor)
        if not chunk.old_lines:
            appended += [line[1:] + _ending_near(old, len(old)) for line in chunk.lines]
            continue
        chunk, cursor = finder.place(chunk, cursor)
        new += old[copied:cursor]
        for line in chunk.lines:
            if line[0] == "+":
                new.append(line[1:] + _ending_near(old, cursor - 1))
                continue
            if line[0] == " ":
                new.append(old[cursor])
            cursor += 1
        copied = cursor
    new += old[copied:] + appended
    if is_unterminated and new:
        new[-1] = _without_ending(new[-1])
    return _with_bom_of(text, "".join(new))


def rewritten(text: str, lines: Sequence[str]) -> str:
    """`lines` in place of `text`, with its line ending and byte order mark."""
    ending = _ending_near(split_lines(text), 0)
    return _with_bom_of(text, "".join(line + ending for line in lines))


def _with_bom_of(original: str, text: str) -> str:
    return _BOM + text.removeprefix(_BOM) if original.startswith(_BOM) else text


def _ending_near(lines: list[str], index: int) -> str:
    is_crlf = lines and lines[max(0, min(index, len(lines) - 1))].endswith("\r\n")
    return "\r\n" if is_crlf else "\n"


class _Index:
    """A file as one character for each line, so that `str.find` looks for lines in linear time."""

    def __init__(self, lines: list[str], wanted: set[str], spell: Callable[[str], str]) -> None:
        spelled = list(map(spell, lines))
        shared = set(map(spell, wanted)).intersection(spelled)
        self._spell = spell
        self._codes = {line: chr(code) for code, line in enumerate(shared, start=1)}
        self._text = "".join([self._codes.get(line, "\0") for line in spelled])

    def find(self, lines: list[str], start: int) -> int:
        codes = [self._codes.get(self._spell(line), "") for line in lines]
        return self._text.find("".join(codes), start) if all(codes) else -1


class _Finder:
    def __init__(self, lines: list[str], chunks: Sequence[Chunk]) -> None:
        self._lines = lines
        self._wanted = {line for chunk in chunks for line in (chunk.anchor, *chunk.old_lines)}
        self._indexes: dict[Callable[[str], str], _Index] = {}

    def below_anchor(self, anchor: str, start: int) -> int:
        if (found := self._find([anchor], start)) is None:
            raise _not_found("the line that '@@' names", [anchor], start)
        return found + 1

    def place(self, chunk: Chunk, start: int) -> tuple[Chunk, int]:
        """Where the chunk begins. It loses a last empty line that the file does not have."""
        attempts = [chunk]
        if len(chunk.old_lines) > 1 and chunk.old_lines[-1] == "":
            last = max(index for index, line in enumerate(chunk.lines) if line[0] != "+")
            attempts.append(evolve(chunk, lines=chunk.lines[:last] + chunk.lines[last + 1 :]))
        for attempt in attempts:
            lines = attempt.old_lines
            earliest = max(start, len(self._lines) - len(lines)) if chunk.ends_file else start
            if (found := self._find(lines, earliest)) is not None:
                return attempt, found
        what = "these lines at the end of the file" if chunk.ends_file else "these lines"
        raise _not_found(what, chunk.old_lines, start)

    def _find(self, lines: list[str], start: int) -> int | None:
        for spell in _SPELLINGS:
            if spell not in self._indexes:
                self._indexes[spell] = _Index(self._lines, self._wanted, spell)
            if (found := self._indexes[spell].find(lines, start)) >= 0:
                return found
        return None


def _not_found(what: str, lines: list[str], start: int) -> PatchError:
    where = f" below line {start} (chunks go in the file's order)" if start else ""
    quoted = lines if len(lines) <= _QUOTED_LINES else [*lines[:_QUOTED_LINES], "..."]
    return PatchError("\n".join([f"cannot find {what}{where}:", *quoted]))
