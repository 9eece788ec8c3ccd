"""What a case is, and the seeded inputs that cases share."""

import functools
import itertools
import random
from collections.abc import Callable
from typing import NamedTuple

from .fronts import AppServer, Cli, Library

_SYLLABLES = ["ka", "to", "ri", "sen", "mul", "é", "an", "ost", "ße", "qui", "語", "da", "ve"]
_MARKS = [" "] * 24 + [", ", ". ", ".\n", ".\n\n- ", ' "', '" ', " `", "\\", " <", " 🙂 ", ":\t"]


class Case(NamedTuple):
    """`await run(front, size)` times things with `front.timed` or `front.ask`, and checks them."""

    run: Callable
    size: int
    unit: str
    fronts: tuple


def case(size, unit, *fronts):
    """`size` is the usual one. With no `fronts`, the case is for all three."""
    return lambda run: Case(run, size, unit, fronts or (Library, AppServer, Cli))


@functools.cache
def _vocabulary():
    choose = random.Random(0)
    return ["".join(choose.choices(_SYLLABLES, k=choose.randint(1, 3))) for _ in range(2000)]


def words(count, seed=0):
    """About 7 bytes each, with line breaks, characters that JSON escapes, and some beyond ASCII."""
    choose = random.Random(seed)
    marks = choose.choices(_MARKS, k=count)
    return list(map(str.__add__, choose.choices(_vocabulary(), k=count), marks))


def prose(count, seed=0):
    return "".join(words(count, seed)) + "end"


def source(lines, seed=0):
    """Like code, it has many lines that repeat."""
    choose = random.Random(seed)

    def function(number):
        body = (f"    {name} = step({name})" for name in choose.sample(_vocabulary(), 4))
        return [f"def job_{number}():", f"    limit = {number}", *body, "    return None", ""]

    everything = itertools.chain.from_iterable(map(function, itertools.count()))
    return "\n".join(itertools.islice(everything, lines)) + "\n"


def picture(path, kilobytes):
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + random.Random(path.name).randbytes(kilobytes * 1000))
    return path
