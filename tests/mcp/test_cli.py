"""MCP in `codex-trio run`."""

import json
import sys

import pytest

from codex_trio.cli.forms import fields_of

from ..cli.conftest import cli
from ..cli.test_requests import enter
from ..cli.test_terminal import open_chat
from ..loopback import calls, says
from .support import PLAIN

__all__ = ["cli"]

SERVERS = f"""
mcp_servers.plain = {{command = "{sys.executable}", args = {PLAIN}, required = true}}
mcp_servers.gone = {{command = "no-such-program"}}
"""
FORM = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "As on the card\x1b[2J"},
        "size": {"type": "string", "enum": ["S", "L"]},
        "note": {"type": "string"},
    },
    "required": ["name", "size"],
}


def test_the_chat_shows_calls_and_failures_and_fills_in_a_form(cli):
    cli.configure(SERVERS)
    cli.script(calls("mcp__plain__ask", form=FORM), says("Thanks."))
    chat = open_chat(cli)
    enter(chat, "Go", r"(?s)wants to call mcp__plain__ask.*every call of this tool.*\n>$")
    enter(chat, "y", r"(?s)Calling plain: ask.*plain asks:\n  │ Who is there.*3 fields.*\n>$")
    enter(chat, "y", r"name: As on the card\\x1b\[2J\nType your answer.\n>$")
    enter(chat, "Ann", r"size\n  1  S\n  2  L\nType its number.\n>$")
    enter(chat, "2", r"-  leave it out\n>$")
    enter(chat, "-", "Thanks")
    assert chat.text.count("the MCP server gone failed: there is no program") == 1
    answer = json.loads(cli.call_outputs()[0].split("Output:\n")[1])
    assert answer == {"action": "accept", "content": {"name": "Ann", "size": "L"}}


def test_with_no_terminal_a_form_is_declined(cli):
    cli.configure(SERVERS)
    cli.script(calls("mcp__plain__ask"), says("Never mind."))
    done = cli.call("run", "-c", "mcp_servers.plain.tools.ask.approval_mode=approve", "Go")
    assert (done.returncode, done.stdout) == (0, "Never mind.\n")
    assert "Declined: an answer needs a terminal" in done.stderr
    assert "the MCP server gone failed" in done.stderr
    assert "decline" in cli.call_outputs()[0]


@pytest.mark.parametrize(
    ("about", "typed"),
    [
        ({"type": "boolean"}, {"No": (False,), "maybe": None, "": None}),
        ({"type": "integer", "minimum": 0}, {"0": (0,), "-1": None, "1.5": None, "-": None}),
        ({"type": "number", "default": 2}, {"1.5": (1.5,), "nan": None, "inf": None, "-": (2,)}),
        ({"oneOf": [{"const": "r", "title": "Red"}]}, {"1": ("r",), "2": None}),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, {"2, 1": (["b", "a"],), "3": None}),
        ({"type": [], "enum": 7, "oneOf": [7], "title": {}}, {"text": ("text",)}),
        (None, {"text": ("text",)}),
    ],
)
def test_each_kind_of_field(about, typed):
    (field,) = fields_of({"properties": {"a": about}, "required": ["a"]})
    assert {line: field.question.read(line) for line in typed} == typed
