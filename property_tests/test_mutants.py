"""The planted faults still fit the engine, and the machine still finds them."""

import pytest

from .mutants import load

MUTANTS = load()
QUICK = ("An abort drops pending input", "A tool starts before its start is stored")


def test_there_are_enough():
    assert len({mutant.name for mutant in MUTANTS}) == len(MUTANTS) >= 30


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.name)
def test_the_patch_applies(mutant):
    assert mutant.old != mutant.new
    compile(mutant.patched_source(), mutant.file, "exec")


@pytest.mark.parametrize("name", QUICK)
def test_the_machine_finds_and_reduces_it(name):
    [mutant] = [mutant for mutant in MUTANTS if mutant.name == name]
    result = mutant.hunt("ours", seconds=60)
    assert result["rule"] in ("G3", "G7")
    assert result["size"] <= 25
