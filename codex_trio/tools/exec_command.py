"""The `exec_command` tool: a shell command, run to its end behind an approval."""

import os
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from attrs import frozen
from msgspec import Meta

from ..policy import command_environment, command_needs_approval
from ..ports import PreparedCall, ToolContext, ToolSpec
from ..processes import Command, Reapers, check_environment, run_command
from ..protocol.errors import ToolError
from ..protocol.events import ExecApprovalRequest
from ..protocol.shapes import Shape
from .exec_report import ExecReport

DEFAULT_TIMEOUT_MS = 120_000
MAX_TIMEOUT_MS = 3_600_000
MAX_OUTPUT_TOKENS = 10_000

_DESCRIPTION = (
    "Run a shell command to its end, and return its exit code and output. It has no input and no "
    "terminal. Each call starts a new shell, and whatever it leaves in the background is killed."
)


@frozen
class _Arguments:
    cmd: Annotated[str, Meta(description="The shell command.", min_length=1)]
    workdir: Annotated[str | None, Meta(description="Defaults to the working directory.")] = None
    shell: Annotated[str | None, Meta(description="A name or path. Defaults to bash.")] = None
    login: Annotated[bool | None, Meta(description="Read the user's profile first.")] = False
    max_output_tokens: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="Longer output loses its middle. The default is also the most."),
    ] = MAX_OUTPUT_TOKENS
    justification: Annotated[
        str | None, Meta(description="Why it is needed, for the user who is asked to approve it.")
    ] = None
    timeout_ms: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_TIMEOUT_MS)] | None,
        Meta(description="The command is killed after this long."),
    ] = DEFAULT_TIMEOUT_MS


class ExecCommand:
    """The tool. `env` is added to the environment of each command."""

    def __init__(self, env: Mapping[str, str]) -> None:
        check_environment(env)
        self._env = dict(env)
        self._shape = Shape(_Arguments)
        self.spec = ToolSpec("exec_command", _DESCRIPTION, self._shape.schema, parallel=True)

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        env = command_environment(os.environ, self._env, context.thread_id)
        try:
            call = self._shape.parse(arguments)
            command = await context.run_blocking(partial(_resolve, call, context.settings.cwd, env))
        except (ValueError, OSError) as error:
            raise ToolError(f"The command was not run: {error}") from error
        run = partial(_run, command, call, context)
        if not command_needs_approval(context.settings):
            return PreparedCall(run)
        return PreparedCall(run, ExecApprovalRequest(command.argv, command.cwd, call.justification))


def _resolve(call: _Arguments, cwd: str, env: Mapping[str, str]) -> Command:
    """Settle each path now, so that what is approved is what runs. This reads the disk."""
    folder = Path(cwd, call.workdir or "")
    if not folder.is_dir():
        raise ValueError(f"there is no folder {str(folder)!r}")
    folder = folder.resolve()
    shell = _find_shell(call.shell, folder, env.get("PATH", os.defpath))
    return Command((shell, "-lc" if call.login else "-c", call.cmd), str(folder), env)


def _find_shell(wanted: str | None, folder: Path, search_path: str) -> str:
    # A relative entry such as "." would let a file in the workspace pass for bash.
    trusted = os.pathsep.join(part for part in search_path.split(os.pathsep) if part[:1] == "/")
    for name in [wanted] if wanted else ["bash", "/bin/sh"]:
        if found := shutil.which(folder / name if "/" in name else name, path=trusted):
            return str(found)
    raise ValueError(f"there is no shell {name!r}")


async def _run(command: Command, call: _Arguments, context: ToolContext[Any]) -> str:
    timeout_ms = call.timeout_ms or DEFAULT_TIMEOUT_MS
    max_tokens = min(call.max_output_tokens or MAX_OUTPUT_TOKENS, MAX_OUTPUT_TOKENS)
    reapers = await Reapers.of(context.resources)
    with ExecReport(command, context) as report:
        try:
            outcome = await run_command(reapers, command, report.add, timeout=timeout_ms / 1000)
        except OSError as error:
            reason = f"Could not start {command.argv[0]!r} in {command.cwd!r}: {error}"
            raise ToolError(reason) from error
        return report.finish(outcome, max_tokens)
