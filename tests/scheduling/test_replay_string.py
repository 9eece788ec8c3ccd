import base64
import random
import shlex
import zlib

import pytest

from codex_trio.testing.scheduling import (
    Choice,
    Point,
    ReplayStringError,
    Switch,
    decode_replay,
    encode_replay,
)

SCHEDULE = (Switch("a $b", 3, "c'"), Switch("é", 0, None), Choice(Point("", "disk\n", 2), 1))
GOOD = encode_replay(SCHEDULE, {"ops": [1, "two"]})


def packed(data):
    return "r1." + base64.urlsafe_b64encode(zlib.compress(data)).decode().rstrip("=")


def test_a_replay_string_is_one_shell_word_that_round_trips():
    assert shlex.quote(GOOD) == GOOD
    assert decode_replay(f" {GOOD}\n") == (SCHEDULE, {"ops": [1, "two"]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a replay string"),
        ("r2." + GOOD[3:], "of version 2"),
        ("r1.", "damaged"),
        (GOOD[:-4], "damaged"),
        (GOOD + "AAAA", "damaged"),
        (GOOD[:20] + "é" + GOOD[21:], "damaged"),
        (packed(b"\xff"), "damaged"),
        (packed(b"[" * 100_000), "damaged"),
        (packed(b"{}"), "no schedule"),
        (packed(b'[[["a","b",0,-1]],null]'), "invalid departure"),
        (packed(b" " * 5_000_000), "at most 4,000,000 bytes"),
        ("r1." + "A" * 100_000, "at most 100,000 characters"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_string_is_refused(text, message):
    with pytest.raises(ReplayStringError, match=message):
        decode_replay(text)


def test_a_string_too_long_to_read_is_never_written():
    with pytest.raises(ReplayStringError, match="at most 100,000 characters"):
        encode_replay([], random.Random(0).randbytes(100_000).hex())
