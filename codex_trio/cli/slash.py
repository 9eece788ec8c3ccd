"""The chat's own commands: `/name` and `!command`. Any other line is for the model."""

import json
import re
from contextlib import suppress

from attrs import evolve

from .. import ConfigError, InvalidRequest, ReviewFailed, RollbackFailed, ops, review
from ..tools import background_terminals
from .conversation import Conversation
from .display import Transcript
from .display.diffs import diff_rows
from .display.page import Row, counted, quoted
from .display.settings import approvals_of, sandbox_of
from .display.transcript import context_use, token_use
from .escaping import shortened
from .recovery import prompt_of

_HELP = {
    "!COMMAND": "Run it yourself, outside the sandbox. The model sees the output.",
    "/diff": "Show what the patches of the last turn changed.",
    "/ps": "List the background terminals.",
    "/stop": "End them all.",
    "/review [WHAT]": "Review what is uncommitted, --base BRANCH, --commit SHA, or as you say.",
    "/agents": "List the sub-agents.",
    "/approve": "Allow one try of the action that the guardian last denied.",
    "/plan": "Switch Plan mode on or off.",
    "/status": "Show the settings and the token use.",
    "/reload": "Read the rules, AGENTS.md and skills again.",
    "/compact": "Replace the history with a summary.",
    "/rollback [N]": "Take back the last turn, or the last N. Files stay as they are.",
    "/quit": "Exit.",
}
_NAMES = {usage.split()[0] for usage in _HELP}


class SlashCommands:
    def __init__(self, conversation: Conversation, transcript: Transcript) -> None:
        self._conversation = conversation
        self._thread = conversation.thread
        self._transcript = transcript
        self._page = transcript.page

    def reminder(self) -> str:
        """What is in effect that the user might forget."""
        running = len(background_terminals(self._thread))
        parts = ["Plan mode"] if self._is_planning else []
        return " · ".join([*parts, f"{running} in the background (/ps)"] if running else parts)

    async def run(self, line: str) -> bool:
        """False if `line` is not one. Raises `CodexError`."""
        thread, page = self._thread, self._page
        match line.split():
            case ["!"]:
                raise InvalidRequest("put a command after the !, as in !git status")
            case _ if line.startswith("!"):
                await thread.shell(line[1:].strip())
            case ["/help"]:
                self._table(_HELP)
            case ["/diff"] if self._transcript.diff:
                page.block(diff_rows(self._transcript.diff))
            case ["/diff"]:
                page.note("No patch has changed a file. For what commands changed: !git diff")
            case ["/ps" | "/stop"] if not background_terminals(thread):
                page.note("There are no background terminals.")
            case ["/ps"]:
                running = background_terminals(thread)
                self._table({str(one.session_id): shortened(one.command[-1]) for one in running})
            case ["/stop"]:
                await thread.perform(ops.CleanBackgroundTerminals())
            case ["/plan"]:
                await self._switch_mode()
            case ["/status"]:
                self._status()
            case ["/reload"]:
                await self._reload()
            case ["/quit" | "/exit"]:
                await thread.shutdown()
            case ["/compact" | "/rollback" | "/review" as name, *_] if (
                thread.active_turn is not None
            ):
                raise InvalidRequest(f"{name} needs an idle thread; wait, or interrupt with Ctrl-C")
            case ["/review", *_]:
                with suppress(ReviewFailed):  # An `Error` event tells the user.
                    await thread.review(_target(line.strip().removeprefix("/review")))
            case ["/agents"] if thread.agents:
                self._table({agent.path: agent.status.state for agent in thread.agents})
            case ["/agents"]:
                page.note("There are no sub-agents.")
            case ["/approve"]:
                await self._overrule()
            case ["/compact"] if not thread.history:
                page.note("There is nothing to compact.")
            case ["/compact"]:
                await thread.compact()
            case ["/rollback"]:
                await self._roll_back(1)
            case ["/rollback", count] if re.fullmatch("[1-9][0-9]{0,8}", count):
                await self._roll_back(int(count))
            case ["/rollback", *_]:
                raise InvalidRequest("use /rollback alone, or with a number of turns")
            case [name, _, *_] if name in _NAMES:
                raise InvalidRequest(f"{name} takes nothing after it")
            case [name] if re.fullmatch("/[a-z]*", name):
                raise InvalidRequest(f"there is no command {name}; /help lists them")
            case _:
                return False
        return True

    @property
    def _is_planning(self) -> bool:
        return self._thread.settings.collaboration_mode.mode == "plan"

    async def _switch_mode(self) -> None:
        mode = self._thread.settings.collaboration_mode
        await self._thread.update_settings(
            collaboration_mode=evolve(mode, mode="default" if self._is_planning else "plan")
        )
        when = ", from the next turn" if self._thread.active_turn else ""
        self._page.note(f"Plan mode is {'on' if self._is_planning else 'off'}{when}.")

    def _status(self) -> None:
        thread, settings, config = self._thread, self._thread.settings, self._conversation.config
        fullness = context_use(self._transcript.context_tokens, settings.context_window)
        self._table(
            {
                "Thread": f"{thread.id}, {counted(len(thread.turns), 'turn')}",
                "Model": ", ".join(filter(None, [settings.model, settings.effort])),
                "Folder": settings.cwd,
                "Sandbox": sandbox_of(settings),
                "Approvals": approvals_of(settings),
                "Mode": settings.collaboration_mode.mode,
                "Used": " · ".join(filter(None, [token_use(thread.usage), fullness])),
                "Config": ", ".join(map(str, config.files)) or f"none in {config.codex_home}",
                **({"Ignored": ", ".join(config.ignored)} if config.ignored else {}),
            }
        )

    async def _overrule(self) -> None:
        if (denial := self._transcript.denial) is None:
            raise InvalidRequest("the guardian has denied nothing that you could approve")
        self._transcript.denial = None
        await self._thread.perform(ops.ApproveGuardianDeniedAction(denial))
        action = quoted(json.dumps(denial.action, ensure_ascii=False))
        self._page.block([Row("If you ask it to, the model may now try this once:"), *action])

    async def _reload(self) -> None:
        with suppress(ConfigError):  # An `Error` event tells the user.
            await self._thread.perform(ops.ReloadUserConfig())
            self._page.note("Reloaded the rules, AGENTS.md and skills. The settings stay.")

    async def _roll_back(self, count: int) -> None:
        if count > (total := len(self._thread.turns)):
            raise InvalidRequest(f"cannot take back {count}: this thread has {total}")
        with suppress(RollbackFailed):  # An `Error` event tells the user.
            for turn in await self._thread.rollback(count):
                self._page.note(f"Took back: {shortened(prompt_of(turn))}")
            self._page.note("Whatever commands and patches changed stays changed.")

    def _table(self, entries: dict[str, str]) -> None:
        width = max(map(len, entries))
        self._page.block(
            Row(text, margin=f"  {label:<{width}}  ") for label, text in entries.items()
        )


def _target(text: str) -> review.ReviewTarget:
    match text.split():
        case [] | ["--uncommitted"]:
            return review.UncommittedChanges()
        case ["--base", branch]:
            return review.BaseBranch(branch)
        case ["--commit", sha]:
            return review.Commit(sha)
        case [first, *_] if first.startswith("--"):
            raise InvalidRequest("use /review alone, or with --base BRANCH, --commit SHA or words")
    return review.Custom(text.strip())
