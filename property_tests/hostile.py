"""Input that is nearly right: a good sample, with a few things in it made awkward.

Text is joined from fixed pieces, so that none can spell a host, a provider or a program.
"""

import json
import logging
import re
from contextlib import contextmanager
from logging.handlers import BufferingHandler

from hypothesis import settings
from hypothesis import strategies as st

PIECES = [
    *("\0", "\ud800", "\ufeff", "\r", "\n", "\t", " ", "\u2028", "\x1b", "\xe9", "\U0001f600"),
    *("\\", "\\ud800", "\\u0000", "\\UFFFFFFFF", '"', "'", "`", "$(", "<<", "~", "/", "%", "*"),
    *("[", "]", "{", "}", "(", ")", "=", ":", ",", ".", "#", "-", "|", "&", "a", "0"),
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=3).map("".join)
RUNS = st.builds(str.__mul__, st.sampled_from(PIECES), st.sampled_from([300, 5000]))

NUMBERS = ["0", "-1", "1.5", "1e308", "1e999", str(2**63), str(2**64), "9" * 400, "9" * 5000]
NESTS = [
    opening * depth + "0" + closing * depth
    for opening, closing in [("[", "]"), ('{"a":', "}")]
    for depth in (1, 90, 300, 450, 900, 5000)
]
JSON = (
    st.sampled_from(["null", "true", "false", "[]", "{}", "[null]", '["a"]', '""', "NaN"])
    | st.sampled_from(NUMBERS)
    | st.sampled_from(NESTS)
    | (TEXT | RUNS).map(json.dumps)
)


def share(part):
    """One `part` of the profile's examples."""
    return settings(max_examples=settings().max_examples // part)


@contextmanager
def quiet():
    """A thread survives a crash in its parts, and only the log shows that there was one."""
    logger, handler = logging.getLogger("codex_trio"), BufferingHandler(10_000)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
    for record in handler.buffer:
        if record.exc_info:
            raise record.exc_info[1]


@contextmanager
def may_raise(kind, pattern):
    try:
        yield
    except kind as error:
        if not re.search(pattern, str(error)):
            raise


def encoded(text):
    return text.encode(errors="surrogatepass")


@st.composite
def garbled(draw, samples):
    """One of `samples`, with stretches replaced."""
    text = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.sampled_from([0, 0, 1, 5, 40]))
        text = text[:start] + draw(TEXT | RUNS | st.sampled_from(NUMBERS)) + text[end:]
    return text


@st.composite
def bent(draw, data):
    """`data` as JSON, with one value left out, or swapped for an awkward one or another of its."""
    holder = [json.loads(json.dumps(data))]
    places = list(_places(holder))
    parent, key = draw(st.sampled_from(places))
    others = st.sampled_from(places).map(lambda place: json.dumps(place[0][place[1]]))
    value = draw(JSON | others | st.none())
    if value is None and parent is not holder:
        del parent[key]
    else:
        parent[key] = "<here>"
    return json.dumps(holder[0]).replace('"<here>"', value or "")


@st.composite
def disordered(draw, entries):
    """`entries` as lines of JSON, of which a few are bent, garbled, moved, doubled or left out."""
    lines = [json.dumps(entry) for entry in entries]
    indexes = st.integers(0, len(lines) - 1)
    for index in draw(st.lists(indexes, min_size=1, max_size=2)):
        match draw(st.integers(0, 5)):
            case 3:
                lines[index] = draw(garbled([lines[index]]))
            case 4:
                other = draw(indexes)
                lines[index], lines[other] = lines[other], lines[index]
            case 5:
                lines[index] = draw(st.sampled_from(["", *lines]))
            case _:
                lines[index] = draw(bent(entries[index]))
    return lines


def _places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])
