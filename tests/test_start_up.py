"""What makes the start quick changes nothing else."""

import itertools
import subprocess
import sys

import attrs
import pytest

from codex_trio.protocol import data


def samples(frozen):
    @frozen
    class Empty:
        pass

    @frozen
    class Point:
        x: int
        note: str = attrs.field(default="", eq=False)
        secret: str = attrs.field(default="", repr=False)

    @frozen(kw_only=True)
    class Deep(Point):
        y: tuple = ()

    points = [Point(1), Point(1, "a"), Point(1, "", "b"), Point(2), Deep(x=1), Deep(x=1, y=(1,))]
    return [Empty(), Empty(), *points, (1, "")]


def test_protocol_data_behaves_as_attrs_would_make_it():
    def behaviour(values):
        pairs = itertools.product(values, repeat=2)
        return list(map(repr, values)), [(a == b, a != b, len({a, b})) for a, b in pairs]

    ours = samples(data.frozen)
    assert behaviour(ours) == behaviour(samples(attrs.frozen))
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        ours[2].x = 2


def test_a_host_with_its_own_tools_imports_none_of_ours():
    program = """
import sys
from codex_trio import open_engine, tool
from codex_trio.providers import Responses
from codex_trio.stores import FileStore
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    unused = ("config", "policy", "processes", "tools.agents", "tools.coding", "providers.chat")
    assert "codex_trio.tools.function" in loaded
    assert not {f"codex_trio.{name}" for name in unused} & {*loaded}
