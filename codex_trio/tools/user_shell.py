"""A user's own command, run in their login shell."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ..policy import DEFAULT_ENVIRONMENT, EnvironmentPolicy, command_environment
from ..ports import ToolContext
from ..processes import Command, Reapers, check_environment, run_command
from ..protocol import records
from ..protocol.errors import InvalidRequest, UnsupportedOperation
from ..protocol.inputs import ItemInput
from ..protocol.items import Message
from ..protocol.text import BYTES_PER_TOKEN
from .exec_report import MAX_OUTPUT_TOKENS, ExecReport

TIME_LIMIT = 3600

_OWN_NAME = r"(?=[\s/]*+(?i:user_shell_command|command|result)\b)"
_RECORD = (
    r"(?s)<user_shell_command>\n<command>\n(.*?)\n</command>\n<result>\nExit code: (-?\d{1,9})\n"
    r".*?\nOutput:\n(.*)\n</result>\n</user_shell_command>"
)


class LoginShell:
    """Runs commands with no sandbox and no approval (SHELL-4).

    Their output goes to the model, so by default they get none of the host's secrets.
    `environment` chooses what they inherit, and `env` is added to that.
    """

    def __init__(
        self,
        env: Mapping[str, str] | None = None,
        *,
        environment: EnvironmentPolicy = DEFAULT_ENVIRONMENT,
    ) -> None:
        self._env = dict(env or {})
        self._environment = environment
        check_environment({**environment.set, **self._env})

    async def run(
        self, command: str, context: ToolContext[Any], report: Callable[[str], None]
    ) -> None:
        argv = (await context.run_blocking(_login_shell), "-lc", command)
        env = command_environment(os.environ, self._env, context.thread_id, self._environment)
        try:
            program = Command(argv, context.settings.cwd, env)
        except ValueError as error:
            raise InvalidRequest(f"The command was not run: {error}") from error
        reapers = await Reapers.of(context.resources)
        with ExecReport(argv, program.cwd, "user_shell", context, context.emit) as progress:
            try:
                notes = await _run(reapers, program, progress)
            except BaseException:
                report(_record(command, progress, []))  # Before its last event (SHELL-6).
                raise
        report(_record(command, progress, notes))


def _login_shell() -> str:
    """`$SHELL`, or else the one in the user's account. This reads the disk."""
    if os.name != "posix":
        raise UnsupportedOperation("Shell commands need a POSIX system, such as Linux or macOS.")
    import pwd

    try:
        name = os.environ.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell
    except KeyError:  # A container's user may have no account.
        name = ""
    name = name or "/bin/sh"
    if (shell := shutil.which(name, path=os.defpath)) is None:
        raise UnsupportedOperation(f"The login shell {name!r} cannot be run. Check $SHELL.")
    return shell


async def _run(reapers: Reapers, program: Command, progress: ExecReport) -> list[str]:
    """Returns what else the model should know."""
    try:
        outcome = await run_command(reapers, program, progress.add, timeout=TIME_LIMIT)
    except OSError as error:
        progress.could_not_start(error)
        return []
    progress.escaped = outcome.escaped
    if outcome.exit_code is None:
        progress.ending = "timed_out" if outcome.timed_out else "lost"
    else:
        progress.ending, progress.exit_code = "exited", outcome.exit_code
    return ["It left processes running, which were stopped."] if outcome.killed_descendants else []


def _record(command: str, progress: ExecReport, notes: list[str]) -> str:
    lines = [
        "<user_shell_command>",
        "<command>",
        _as_text(command),
        "</command>",
        "<result>",
        f"Exit code: {progress.exit_code}",
        f"Duration: {progress.duration:.4f} seconds",
        *(f"Note: {note}" for note in [*progress.notes, *notes]),
        "Output:",
        _as_text(progress.output.text(MAX_OUTPUT_TOKENS * BYTES_PER_TOKEN)),
        "</result>",
        "</user_shell_command>",
    ]
    return "\n".join(lines)


def _as_text(text: str) -> str:
    """Escape only the record's own tags, so that the model sees code as it is."""
    return re.sub(f"<{_OWN_NAME}", "&lt;", text)


class UserCommand(NamedTuple):
    """A command that the user ran, with its output as the model saw it."""

    command: str
    exit_code: int
    output: str


def user_commands(rollout: Iterable[records.Record]) -> dict[str, list[UserCommand]]:
    """What the user ran, by the id of the turn in which, or after which, it ended.

    `rollout` is what a store's `read` gives.
    """
    found: dict[str, list[UserCommand]] = {}
    turn_id = ""
    for record in rollout:
        match record:
            case records.TurnOpened():
                turn_id = record.turn_id
            case (
                records.ItemRecorded(item=Message(role="user") as message)
                | records.InputAccepted(input=ItemInput(item=Message() as message))
            ) if ran := re.fullmatch(_RECORD, message.text):
                command, code, output = (re.sub(f"&lt;{_OWN_NAME}", "<", t) for t in ran.groups())
                found.setdefault(turn_id, []).append(UserCommand(command, int(code), output))
    return found
