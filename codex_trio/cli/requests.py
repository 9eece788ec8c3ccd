"""Each kind of request: all that a yes would allow, and the question that follows it."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from .. import Abort, Approve, ApproveForSession, Deny, Settings, answers, events, turns
from .display import Page
from .display.diffs import patch_rows
from .display.page import BAR, Row, counted, quoted
from .display.settings import is_confined
from .forms import fields_of
from .questions import Ask, Question, can_ask

#: For each word: what the menu says about it, and the answer. Its first letter will do.
Menu: TypeAlias = Mapping[str, tuple[str, answers.Answer]]

_NO = Deny("The user said no.")
_ACCEPT = answers.Elicited("accept")
_NO_WITH_REASON = "no; you can add a reason, as in: n use make instead", _NO
_REFUSALS: Menu = {
    "no": _NO_WITH_REASON,
    "quit": ("no, and abort the turn", Abort()),
}
_NO_BECAUSE = re.compile(r"no?[\s,.:;]+(\S.*)", re.IGNORECASE | re.DOTALL)
#: The start of anything longer may have scrolled away, so the question gives its size.
_SHORT = 200


class Dialogue:
    def __init__(self, page: Page, ask: Ask, settings: Settings) -> None:
        self._page = page
        self._ask = ask
        self._settings = settings
        self._shown: Sequence[Row] = ()

    def repeat(self) -> None:
        """Show again what the open question is about, after the user has printed something."""
        self._page.block(self._shown)

    async def answer(self, request: events.Request) -> answers.Answer:
        if not can_ask():
            question = self._propose(request)
            asked = f"{question.text} " if question else ""
            self._page.note(f"{asked}Declined: an answer needs a terminal.", "yellow")
            return Deny("Nobody is there to answer, so do without it.")
        if isinstance(request, events.RequestUserInput):
            return await self._interview(request.questions)
        if isinstance(request, events.ElicitationRequest):
            return await self._fill_in(request)
        if (question := self._propose(request)) is None:
            self._page.note(f"Declined: this program cannot answer {request.tag}.", "yellow")
            return Deny("The user's program cannot answer this.")
        return await self._ask(question) or _NO

    def _propose(self, request: events.Request) -> Question[answers.Answer] | None:
        """Show the request. Returns the question, if it is one of yes or no."""
        match request:
            case events.ExecApprovalRequest():
                return self._command(request)
            case events.ApplyPatchApprovalRequest():
                return self._patch(request)
            case events.RequestPermissions():
                return self._permissions(request)
            case events.ToolApprovalRequest():
                return self._tool(request)
            case events.ElicitationRequest():
                return self._elicitation(request)
            case events.RequestUserInput(questions):
                for question in questions:
                    self._pose(question)
        return None

    def _command(self, request: events.ExecApprovalRequest) -> Question[answers.Answer]:
        """The model chooses the shell and the folder too, so they are shown."""
        *shell, script = request.command
        title = f"to run, with {shlex.join(shell)} in {shlex.quote(request.cwd)}:"
        self._show(request, title, quoted(script, "bold"), request.reason)
        choices = dict(_approvals("this command"))
        prefix = request.proposed_execpolicy_amendment
        if prefix and len(words := shlex.join(prefix)) <= _SHORT:
            meaning = f"yes, and always for commands that start with: {words}"
            choices["always"] = meaning, answers.ApproveWithRule(prefix)
        return _question(f"Run it{_size(script)} {self._where(request)}?", {**choices, **_REFUSALS})

    def _where(self, request: events.ExecApprovalRequest) -> str:
        if request.sandboxed:
            return "in the sandbox"
        return "OUTSIDE the sandbox" if is_confined(self._settings) else "with no sandbox"

    def _patch(self, request: events.ApplyPatchApprovalRequest) -> Question[answers.Answer]:
        changes, cwd = request.changes, self._settings.cwd
        rows = list(patch_rows(changes, cwd))
        size = f"{counted(len(changes), 'file')}, {counted(len(rows), 'line')} above"
        if len(changes) > 1:  # So that a long diff cannot push a file's name out of sight.
            rows += [Row("In all:", "yellow"), *patch_rows(changes, cwd, limit=0)]
        self._show(request, "to apply this patch:", rows, request.reason)
        return _question(f"Apply it ({size})?", {**_approvals("these files"), **_REFUSALS})

    def _tool(self, request: events.ToolApprovalRequest) -> Question[answers.Answer]:
        arguments = json.dumps(request.arguments, ensure_ascii=False)
        self._show(request, f"to call {request.tool}:", quoted(arguments, "bold"), None)
        what = "every call of this tool" if request.tool.startswith("mcp__") else "this call"
        return _question(f"Allow it{_size(arguments)}?", {**_approvals(what), **_REFUSALS})

    def _elicitation(self, request: events.ElicitationRequest) -> Question[answers.Answer]:
        """A link is shown, and never opened."""
        asked = request.request
        rows = quoted(str(asked.get("message", "")))
        self._shown = [Row(f"The MCP server {request.server_name} asks:", "yellow"), *rows]
        text = "Agree?"
        if url := asked.get("url"):
            self._shown = [*self._shown, *quoted(str(url), "bold")]
            text = "Will you open this link yourself?"
        elif fields := list(fields_of(asked.get("requested_schema"))):
            text = f"Fill in its form ({counted(len(fields), 'field')})?"
        self.repeat()
        return _question(text, {"yes": ("yes", _ACCEPT), "no": ("no", _NO)})

    async def _fill_in(self, request: events.ElicitationRequest) -> answers.Answer:
        if await self._ask(self._elicitation(request)) != _ACCEPT:
            return _NO
        content: dict[str, Any] = {}
        for field in fields_of(request.request.get("requested_schema")):
            self._shown = field.rows
            self.repeat()
            if (given := await self._ask(field.question)) is None:
                return answers.Elicited("cancel")
            if given:
                content[field.name] = given[0]
        return answers.Elicited("accept", content)

    def _permissions(self, request: events.RequestPermissions) -> Question[answers.Answer]:
        wanted = request.permissions
        rows = [Row(line, "bold", f"  {BAR}") for line in _permission_lines(wanted)]
        self._show(request, "its sandbox widened, to:", rows, request.reason)
        choices: Menu = {
            "yes": ("yes, for this turn", answers.PermissionGrant(wanted, "turn")),
            "session": ("yes, for this session", answers.PermissionGrant(wanted, "session")),
            "no": ("no", _NO),  # A refused grant has no place for a reason.
        }
        return _question(f"Grant {counted(len(rows), 'permission')}?", choices)

    def _show(
        self, request: events.Request, wish: str, rows: Sequence[Row], reason: str | None
    ) -> None:
        """What is to be approved comes last, so that no reason can push it out of sight."""
        why = [Row(f"Reason: {reason}", "dim")] if reason else []
        who = "model" if request.agent == turns.ROOT_PATH else f"sub-agent {request.agent}"
        self._shown = [*why, Row(f"The {who} wants {wish}", "yellow"), *rows]
        self.repeat()

    async def _interview(self, questions: Sequence[events.Question]) -> answers.UserAnswers:
        given = {}
        for number, question in enumerate(questions, 1):
            self._pose(question)
            if words := await self._ask(_multiple_choice(question, number, len(questions))):
                given[question.id] = answers.QuestionAnswer(words)
        return answers.UserAnswers(given)

    def _pose(self, question: events.Question) -> None:
        rows = [Row(": ".join(filter(None, [question.header, question.question])), "yellow")]
        for number, option in enumerate(question.options, 1):
            text = " — ".join(filter(None, [option.label, option.description]))
            rows.append(Row(text, margin=f"{number:>3}  "))
        self._shown = rows
        self.repeat()


def _approvals(what: str) -> Menu:
    return {
        "yes": ("yes", Approve()),
        "session": (f"yes, and for {what} in the rest of this session", ApproveForSession()),
    }


def _question(text: str, choices: Menu) -> Question[answers.Answer]:
    def read(line: str) -> answers.Answer | None:
        for word, (_, answer) in choices.items():
            if line.lower() in (word, word[0]):
                return answer
        because = choices["no"] is _NO_WITH_REASON and _NO_BECAUSE.fullmatch(line)
        return Deny(f"The user said no: {because[1]}") if because else None

    return Question(text, {word[0]: meaning for word, (meaning, _) in choices.items()}, read)


def _multiple_choice(
    question: events.Question, number: int, total: int
) -> Question[tuple[str, ...]]:
    picks: dict[str, tuple[str, ...]] = {"0": ()}
    picks |= {str(key): (option.label,) for key, option in enumerate(question.options, 1)}
    place = f"Question {number} of {total}. " if total > 1 else ""
    text = f"{place}Type a number, an answer of your own, or 0 for none."
    return Question(text, {}, lambda line: picks.get(line, (line,)) if line else None)


def _permission_lines(permissions: answers.Permissions) -> Iterator[str]:
    yield from (f"read {shlex.quote(path)}" for path in permissions.file_system.read)
    yield from (f"write {shlex.quote(path)}" for path in permissions.file_system.write)
    if permissions.network.enabled:
        yield "use the network"


def _size(text: str) -> str:
    if line_breaks := text.count("\n"):
        return f" ({line_breaks + 1:,} lines, {len(text):,} characters)"
    return f" ({len(text):,} characters)" if len(text) > _SHORT else ""
