"""The patch format: its grammar, for models that can be held to one, and a lenient parser."""

import re
from collections.abc import Iterator
from typing import TypeAlias

from attrs import frozen

MAX_PATCH_BYTES = 2**20
MAX_SECTIONS = 500
MAX_CHUNKS = 5000

BEGIN = "*** Begin Patch"
_END = "*** End Patch"
_END_OF_FILE = "*** End of File"
_MOVE = "*** Move to:"
_HEADER = re.compile(r"\*\*\* (Add|Delete|Update) File:(.*)")
_HEREDOC = ("<<EOF", "<<'EOF'", '<<"EOF"')

# Each terminal is a whole line, so that a greedy lexer cannot split one in the wrong place.
GRAMMAR = r"""
start: "*** Begin Patch\n" section+ END
section: ADD NEW_LINE* | DELETE | UPDATE (MOVE chunks? | chunks)
chunks: ANCHOR? lines (ANCHOR lines)*
lines: (KEPT_LINE | OLD_LINE | NEW_LINE)+ "*** End of File\n"?

ADD: /\*\*\* Add File: [^\n]+\n/
DELETE: /\*\*\* Delete File: [^\n]+\n/
UPDATE: /\*\*\* Update File: [^\n]+\n/
MOVE: /\*\*\* Move to: [^\n]+\n/
ANCHOR: /@@( [^\n]*)?\n/
KEPT_LINE: / [^\n]*\n/
OLD_LINE: /-[^\n]*\n/
NEW_LINE: /\+[^\n]*\n/
END: /\*\*\* End Patch\n?/
"""


class PatchError(Exception):
    """The message tells the model what to correct."""


@frozen
class Chunk:
    """Each of `lines` starts with a space, `-` or `+`. They lie below `anchor`, if there is one."""

    anchor: str
    lines: tuple[str, ...]
    ends_file: bool

    @property
    def old_lines(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]


@frozen
class Add:
    path: str
    lines: tuple[str, ...]


@frozen
class Delete:
    path: str


@frozen
class Update:
    path: str
    move_to: str | None
    chunks: tuple[Chunk, ...]


Section: TypeAlias = Add | Delete | Update


def parse_patch(text: str) -> list[Section]:
    """Raises `PatchError`, which names the line."""
    if re.search("[\0\ud800-\udfff]", text):
        raise PatchError("a patch must be text, with no NUL or lone surrogate")
    if len(text.encode()) > MAX_PATCH_BYTES:
        raise PatchError(f"the patch is over {MAX_PATCH_BYTES:,} bytes; split it")
    lines = [line.removesuffix("\r") for line in text.removeprefix("\ufeff").strip().split("\n")]
    if len(lines) > 2 and lines[0].strip() in _HEREDOC and lines[-1].strip() == "EOF":
        lines = lines[1:-1]
    if lines[0].strip() != BEGIN:
        raise PatchError(f"the first line must be {BEGIN!r}")
    if lines[-1].strip() != _END:
        raise PatchError(f"the last line must be {_END!r}")
    sections = list(_Parser(lines).sections())
    if not sections:
        raise PatchError("the patch names no file")
    chunks = sum(len(section.chunks) for section in sections if isinstance(section, Update))
    if len(sections) > MAX_SECTIONS or chunks > MAX_CHUNKS:
        raise PatchError(f"the patch has over {MAX_SECTIONS} files or {MAX_CHUNKS:,} chunks")
    return sections


class _Parser:
    def __init__(self, lines: list[str]) -> None:
        self._lines = [*lines[:-1], _END]  # Unindented, it stops every loop below.
        self._index = 1

    @property
    def _line(self) -> str:
        return self._lines[self._index]

    def _take(self) -> str:
        self._index += 1
        return self._lines[self._index - 1]

    def _expected(self, what: str) -> PatchError:
        return PatchError(f"line {self._index + 1}: expected {what}, not {self._line[:200]!r}")

    def _skip_blank_lines(self) -> None:
        while not self._line.strip():
            self._take()

    def sections(self) -> Iterator[Section]:
        self._skip_blank_lines()
        while self._index < len(self._lines) - 1:
            yield self._section()
            self._skip_blank_lines()

    def _section(self) -> Section:
        if not (header := _HEADER.fullmatch(self._line.strip())):
            raise self._expected("'*** Add File: ', '*** Delete File: ' or '*** Update File: '")
        path = self._take_path(header[2])
        if header[1] == "Delete":
            return Delete(path)
        return self._add(path) if header[1] == "Add" else self._update(path)

    def _take_path(self, text: str) -> str:
        path = text.strip()
        if not path or path.endswith("/") or re.search("[\0-\x1f\x7f-\x9f]", path):
            raise self._expected("a file's path, without control characters")
        self._take()
        return path

    def _add(self, path: str) -> Add:
        lines = []
        while self._line.startswith("+"):
            lines.append(self._take()[1:])
        self._skip_blank_lines()
        if not self._line.lstrip().startswith("***"):
            raise self._expected("'+' before every line of a new file, even an empty one")
        return Add(path, tuple(lines))

    def _update(self, path: str) -> Update:
        move_to = None
        if self._line.startswith(_MOVE):
            move_to = self._take_path(self._line.removeprefix(_MOVE))
        self._skip_gap()
        chunks = []
        while not self._line.startswith("***"):
            chunks.append(self._chunk())
        if not chunks and move_to is None:
            raise self._expected(f"a change to {path}")
        return Update(path, move_to, tuple(chunks))

    def _skip_gap(self) -> None:
        """Empty lines just below a header are lines of the file only if more of those follow."""
        end = self._index
        while not self._lines[end]:
            end += 1
        if self._lines[end].startswith(("@@", "***")):
            self._index = end

    def _chunk(self) -> Chunk:
        has_header = self._line.rstrip() == "@@" or self._line.startswith("@@ ")
        anchor = self._take()[3:] if has_header else ""
        lines = []
        while self._line[:1] in ("", " ", "-", "+"):
            lines.append(self._take() or " ")
        if not lines:
            raise self._expected("a line that starts with a space, '-' or '+'")
        if ends_file := self._line.rstrip() == _END_OF_FILE:
            self._take()
            self._skip_blank_lines()
        return Chunk(anchor if anchor.strip() else "", tuple(lines), ends_file)
