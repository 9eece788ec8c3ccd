"""tree-sitter's Bash grammar, kept from the scripts on which its work is quadratic.

It cannot be interrupted, so each bound is a fraction of a second's work.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

#: Before a syntax error, a pipeline takes memory by the square of its length.
MAX_PIPES = 4000
_HEREDOC_WORK = 50_000_000
#: A sound script is read about twice. After an error, the rest may be read again for each token.
_READS, _READ_BYTES = 100_000, 256


class TooIntricate(Exception):
    pass


class ShellParser:
    """One for a script and those inside it, which share its allowance."""

    def __init__(self) -> None:
        import tree_sitter_bash
        from tree_sitter import Language, Parser

        self._parser = Parser(Language(tree_sitter_bash.language()))
        self._reads_left = _READS

    def parse(self, source: bytes) -> "Node":
        if source.count(b"|") > MAX_PIPES or _heredoc_work(source) > _HEREDOC_WORK:
            raise TooIntricate

        def read(offset: int, _: object) -> bytes:
            self._reads_left -= 1
            return source[offset : offset + _READ_BYTES] if self._reads_left > 0 else b""

        self._parser.parse(read)  # A trial: the nodes of this tree would read their text again.
        if self._reads_left <= 0:
            raise TooIntricate
        return self._parser.parse(source).root_node


def _heredoc_work(source: bytes) -> int:
    """The parser scans a line again for each here-document, and each expansion in one."""
    lines = source.split(b"\n") if b"<<" in source else []
    return sum(len(line) * sum(map(line.count, (b"<<", b"$", b"`"))) for line in lines)
