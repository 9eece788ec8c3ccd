"""Litmus files. See docs/litmus.md."""

import re
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

from attrs import frozen

from ...protocol import answers, inputs, ops, review
from ...protocol.settings import CollaborationMode, ModeSettings, ThreadSettingsOverrides
from ...protocol.toml import read_toml
from ..errors import BadFile
from ..moves import TOOLS

VERSION = 1
MAX_STEPS = 12
MAX_BYTES = 64 * 1024

#: The words of a script entry: any of `MOVES`, then perhaps one of `ENDINGS`.
MOVES = ("say", "comment", *TOOLS)
ENDINGS = ("fail", "cut", "stall")

_WORD = r"(\w+)"
_MESSAGE = rf" {_WORD}(?: as {_WORD})?"
#: What may follow each verb.
_GRAMMAR = {
    **dict.fromkeys(["start_or_steer", "start_if_idle", "steer"], _MESSAGE),
    **dict.fromkeys(["mail", "trigger_mail", "model"], f" {_WORD}"),
    **dict.fromkeys(["approve", "deny", "abort", "plan", "automatic", "shutdown", "close"], ""),
    **dict.fromkeys(["reopen", "suspend", "recover", "rollback", "compact", "review"], ""),
    "interrupt": "(?: (first))?",
    "wait": " (sampling|request|tool|idle|closed)",
}


@frozen
class Step:
    """One line of a client's program, such as `steer b`, `interrupt first` or `wait idle`."""

    verb: str
    argument: str = ""
    client_id: str | None = None

    def op(self, first_turn_id: str, first_request_id: str) -> ops.Op | None:
        """The Op to perform. `wait`, `close` and `reopen` have none."""
        text = self.argument
        message = inputs.TurnInputRequest(inputs.UserInput((inputs.Text(text),), self.client_id))
        plan = CollaborationMode("plan", ModeSettings("planner"))
        return {
            "start_or_steer": ops.TurnInput(message),
            "start_if_idle": ops.TurnInput(message, inputs.StartIfIdle()),
            "steer": ops.TurnInput(message, inputs.Steer(first_turn_id)),
            "automatic": ops.TurnInput(
                inputs.TurnInputRequest(inputs.UserInput(())), inputs.StartIfIdle()
            ),
            "interrupt": ops.Interrupt(first_turn_id if text else None),
            "approve": ops.ExecApproval(first_request_id, answers.Approve()),
            "deny": ops.ExecApproval(first_request_id, answers.Deny()),
            "abort": ops.ExecApproval(first_request_id, answers.Abort()),
            "mail": ops.InterAgentCommunication(inputs.Mail("peer", "me", text)),
            "trigger_mail": ops.InterAgentCommunication(inputs.Mail("peer", "me", text, True)),
            "model": ops.ThreadSettings(ThreadSettingsOverrides(model=text)),
            "plan": ops.ThreadSettings(ThreadSettingsOverrides(collaboration_mode=plan)),
            "shutdown": ops.Shutdown(),
            "suspend": ops.SuspendTurnAndShutdown(),
            "recover": ops.RecoverTurn(first_turn_id),
            "rollback": ops.ThreadRollback(1),
            "compact": ops.Compact(),
            "review": ops.Review(review.ReviewRequest(review.Custom("Review it."))),
        }.get(self.verb)

    def __str__(self) -> str:
        suffix = f" as {self.client_id}" if self.client_id else ""
        return f"{self.verb} {self.argument}".strip() + suffix


@frozen
class Litmus:
    """After `setup`, the `clients` run side by side. `script` has an entry per model request."""

    name: str
    about: str
    setup: tuple[Step, ...]
    clients: Mapping[str, tuple[Step, ...]]
    script: tuple[tuple[str, ...], ...]

    @property
    def ops(self) -> frozenset[str]:
        """The kinds of Op that a runtime needs for this test."""
        steps = [step for program in (self.setup, *self.clients.values()) for step in program]
        return frozenset(op.tag for step in steps if (op := step.op("", "")))

    def response(self, request: int) -> tuple[str, ...]:
        """The entry for a request, counted from 0. Past the end, the model just answers."""
        return self.script[request] if request < len(self.script) else ("say",)


def builtin() -> dict[str, Litmus]:
    """The tests that ship, by name."""
    files = sorted((resources.files(__package__) / "races").iterdir(), key=lambda file: file.name)
    tests = [parse(file.read_bytes(), file.name.removesuffix(".toml")) for file in files]
    return {test.name: test for test in tests}


def parse(source: bytes, name: str) -> Litmus:
    """Raises `BadFile`."""
    if len(source) > MAX_BYTES:
        raise BadFile(1, f"a litmus file may have at most {MAX_BYTES} bytes")
    try:
        text = source.decode("utf-8-sig")
        table = read_toml(text)
    except UnicodeDecodeError as error:
        raise BadFile(error.object.count(b"\n", 0, error.start) + 1, "it is not UTF-8") from None
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise BadFile(int(line[1]) if line else len(text.splitlines()), str(error)) from None
    return _Reader(text).litmus(name, table)


class _Reader:
    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")

    def litmus(self, name: str, table: dict[str, Any]) -> Litmus:
        version, about, clients = table.get("version"), table.get("about", ""), table.get("clients")
        if type(version) is not int or version != VERSION:
            raise self._bad_key("version", f"expected version = {VERSION}, not {version!r}")
        for key in table:
            if key not in ("version", "about", "setup", "script", "clients"):
                raise self._bad_key(key, f"unknown key {key!r}")
        if not isinstance(about, str) or re.search("[\0-\x1f\x7f-\x9f\u2028\u2029]", about):
            raise self._bad_key("about", "about must be one line of text")
        if not isinstance(clients, dict) or not clients:
            raise self._bad_key("clients", "expected a [clients] table with at least one client")
        setup = self._list(table, "setup", self._step)
        programs = {client: self._list(clients, client, self._step) for client in clients}
        script = self._list(table, "script", self._response)
        if len(setup) + sum(map(len, programs.values())) > MAX_STEPS:
            raise self._bad_key("clients", f"a test may have at most {MAX_STEPS} steps")
        if sum(map(len, script)) > MAX_STEPS:
            raise self._bad_key("script", f"a script may have at most {MAX_STEPS} words")
        return Litmus(name, about, setup, programs, script)

    def _list(self, table: dict[str, Any], key: str, read: Callable[[str], Any]) -> tuple[Any, ...]:
        items = table.get(key, [])
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise self._bad_key(key, f"{key!r} must be a list of strings")
        return tuple(map(read, items))

    def _step(self, text: str) -> Step:
        verb = text.partition(" ")[0]
        if verb not in _GRAMMAR:
            raise self._bad_item(text, f"unknown step {verb!r}; use one of {', '.join(_GRAMMAR)}")
        match = re.fullmatch(verb + _GRAMMAR[verb], text)
        if match is None:
            usage = (verb + _GRAMMAR[verb]).replace(_WORD, "WORD").replace("?:", "")
            raise self._bad_item(text, f"{text!r} does not have the form {usage!r}")
        argument, client_id = (*match.groups(), None, None)[:2]
        return Step(verb, argument or "", client_id)

    def _response(self, text: str) -> tuple[str, ...]:
        words = tuple(text.split())
        moves = words[:-1] if words and words[-1] in ENDINGS else words
        if not words or not set(moves) <= set(MOVES):
            usage = f"any of {', '.join(MOVES)}, then perhaps one of {', '.join(ENDINGS)}"
            raise self._bad_item(text, f"{text!r} is not a response: expected {usage}")
        return words

    def _bad_key(self, key: str, problem: str) -> BadFile:
        return self._bad(rf"""^[\s\["']*{re.escape(key)}\b""", problem)

    def _bad_item(self, item: str, problem: str) -> BadFile:
        return self._bad(rf"""^[^#]*["']{re.escape(item)}["']""", problem)

    def _bad(self, pattern: str, problem: str) -> BadFile:
        """`tomllib` keeps no positions, so the line is found again by its text."""
        found = (number for number, line in enumerate(self._lines, 1) if re.search(pattern, line))
        return BadFile(next(found, 1), problem)
