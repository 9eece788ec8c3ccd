import json

import pytest

from codex_trio import LimitExceeded
from codex_trio.spec import BadFile, litmus
from codex_trio.spec.litmus import allowed_outcomes, builtin, export, outcome_of, parse

from .racing import race

TESTS = builtin()


def turns(name):
    return {" / ".join(outcome["turns"]) for outcome in allowed_outcomes(TESTS[name])}


@pytest.mark.parametrize("name", TESTS)
def test_the_engine_reaches_only_allowed_outcomes(name):
    allowed = allowed_outcomes(TESTS[name])
    for seed in range(8):
        assert outcome_of(race(TESTS[name], seed)) in allowed


def test_a_steer_is_seen_handed_back_or_refused():
    found = {
        (outcome["replies"][-1], *outcome["turns"])
        for outcome in allowed_outcomes(TESTS["steer-vs-interrupt"])
    }
    assert found == {
        ("steer b: no_active_turn", "completed; saw a"),
        ("steer b: no_active_turn", "interrupted; saw a"),
        ("steer b: steered turn 1", "completed; saw a, b"),
        ("steer b: steered turn 1", "interrupted; saw a, b"),
        ("steer b: steered turn 1", "interrupted; saw a; handed back b"),
    }


def test_teardown_leaves_trigger_mail_alone():
    assert turns("trigger-mail-vs-shutdown") == {"interrupted; saw a"}


def test_a_steer_survives_a_hand_over():
    for outcome in allowed_outcomes(TESTS["suspend-vs-steer"]):
        accepted = "steer b: steered turn 1" in outcome["replies"]
        assert outcome["turns"] == ["completed; saw a, b" if accepted else "completed; saw a"]


def test_a_suspended_turn_is_recovered_or_closed():
    assert turns("recover-vs-start") == {
        "completed; saw a, b",
        "completed; saw a, b / completed; saw c",
        "interrupted; saw a; handed back b / completed; saw c",
    }


def test_compaction_takes_no_steer():
    assert turns("compact-vs-steer") == {
        "replaced; saw a / completed",
        "replaced; saw a / completed / completed; saw b",
        "replaced; saw a; handed back b / completed",
    }


@pytest.mark.parametrize("name", TESTS)
def test_each_exports_as_json(name):
    data = json.loads(json.dumps(export(TESTS[name])))
    assert data["name"] == name
    assert data["allowed"] == allowed_outcomes(TESTS[name]) != []


GOOD = 'version = 1\nsetup = ["start_or_steer a"]\n\n[clients]\nalice = [\n  "steer b",\n]\n'


def test_windows_files_are_fine():
    assert parse(GOOD.replace("\n", "\r\n").encode("utf-8-sig"), "x") == parse(GOOD.encode(), "x")


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("version = 1", "\nversion = 2", 2, "expected version = 1"),
        ("version = 1", "", 1, "expected version = 1"),
        ("steer b", "stir b", 6, "unknown step 'stir'"),
        ("steer b", "steer", 6, "does not have the form"),
        ('"steer b"', "3", 5, "must be a list of strings"),
        ('"steer b",', '"steer b', 6, "Illegal character"),
        ('"steer b",', '"steer b",' * 12, 4, "at most 12 steps"),
        ("\n\n", '\nscript = ["fail say"]\n', 3, "is not a response"),
        ("\n\n", "\nseed = 3\n", 3, "unknown key 'seed'"),
        ("\n\n", '\nabout = "\\u001b[2J"\n', 3, "one line of text"),
        ("steer b", "\udcff", 6, "not UTF-8"),
        (GOOD, "version = 1", 1, r"\[clients\]"),
        (GOOD, "#" * 70_000, 1, "at most 65536 bytes"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_malformed_file_names_its_line(old, new, line, words):
    with pytest.raises(BadFile, match=f"^line {line}: .*{words}"):
        parse(GOOD.replace(old, new).encode(errors="surrogateescape"), "x")


def test_a_race_that_is_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(litmus.explore, "MAX_STATES", 10)
    with pytest.raises(LimitExceeded, match="use fewer steps"):
        allowed_outcomes(TESTS["two-inputs"])
