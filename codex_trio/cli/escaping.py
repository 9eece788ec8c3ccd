"""Making text from models and commands safe to print. Nothing is dropped: it is spelled out."""

import re

# Control characters but for tab and newline, bidi overrides and isolates, and lone surrogates.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Prose or output that cannot drive a terminal. Its lines, tabs and emoji stay as they are."""
    return _ACTIVE.sub(lambda found: _spelled(found[0]), text)


def inert_json(encoded: str) -> str:
    """The same JSON value, in a form that cannot drive a terminal."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded)


def one_line(text: str) -> str:
    """One line in which nothing is hidden: no line breaks, odd spaces or zero-width characters."""
    return "".join(c if c.isprintable() or c == "\t" else _spelled(c) for c in text)


def shortened(text: str, width: int = 60) -> str:
    """The start of a text, as one line."""
    line = one_line(" ".join(text.split()))
    return line if len(line) <= width else f"{line[: width - 1]}…"


def _spelled(character: str) -> str:
    return character.encode("unicode_escape").decode()
