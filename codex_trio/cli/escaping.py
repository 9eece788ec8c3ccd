"""Making text from models and commands safe to print. Nothing is dropped: it is spelled out."""

import re

# Controls but for tab and newline; bidi marks, overrides and isolates; and lone surrogates.
_ACTIVE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
# Python calls these printable, but they draw nothing: fillers, blanks and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


def inert(text: str) -> str:
    """Prose or output that cannot drive a terminal. Its lines, tabs and emoji stay as they are."""
    return _ACTIVE.sub(lambda found: _spelled(found[0]), text)


def inert_json(encoded: str) -> str:
    """The same JSON value, in a form that cannot drive a terminal."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded)


def one_line(text: str) -> str:
    """One line in which nothing is hidden: no line breaks, odd spaces or zero-width characters."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c == "\t" else _spelled(c) for c in text)
    return _BLANK.sub(lambda found: _spelled(found[0]), text)


def shortened(text: str, width: int = 60, *, keep_spaces: bool = False) -> str:
    """The start of a text, as one line."""
    line = one_line(text if keep_spaces else " ".join(text.split()))
    return line if len(line) <= width else f"{line[: width - 1]}…"


def _spelled(character: str) -> str:
    return character.encode("unicode_escape").decode()
