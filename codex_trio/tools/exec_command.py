"""The `exec_command` tool: start a shell command, and wait a while for it."""

import os
import shutil
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from attrs import frozen
from msgspec import Meta

from ..policy import (
    FULL_ACCESS,
    SHELLS,
    Access,
    EnvironmentPolicy,
    Script,
    Verdict,
    command_environment,
    input_needs_approval,
    judge_command,
    patch_in_command,
    read_script,
)
from ..ports import PreparedCall, Service, ToolContext, ToolSpec
from ..processes import Command, Reapers, check_environment
from ..processes.sandbox import Sandbox, SandboxUnavailable, find_bubblewrap, is_in_workspace
from ..protocol.errors import ConfigError, ToolError
from ..protocol.events import ExecApprovalRequest
from ..protocol.shapes import Shape
from .apply_patch import ApplyPatch
from .exec_report import ExecReport
from .patching.syntax import BEGIN
from .permissions import Permissions
from .rule_files import RuleFiles, RuleService, ThreadRules
from .sandboxed_terminal import SandboxedTerminal
from .terminal import MaxOutputTokens, Terminal, seconds_to_wait
from .terminals import TERMINALS, OpenTerminals

_DEFAULT_YIELD_MS = 10_000

_DESCRIPTION = (
    "Run a command in a new shell, and return its exit code and output. If it is still running "
    "after yield_time_ms, it goes on in the background, and you get a session ID for write_stdin. "
    "Unless the user chose otherwise it runs in a sandbox, with no network, no Unix sockets and "
    "no credentials, where .git and all outside the workspace are read-only."
)
_ESCALATION = (
    "require_escalated asks the user to run it outside the sandbox. Use that only when the sandbox "
    "is in the way, and give a justification."
)


@frozen
class _Arguments:
    cmd: Annotated[str, Meta(description="The shell command.", min_length=1)]
    workdir: Annotated[str | None, Meta(description="Defaults to the working directory.")] = None
    shell: Annotated[str | None, Meta(description="A name or path. Defaults to bash.")] = None
    login: Annotated[bool | None, Meta(description="Read the user's profile first.")] = False
    tty: Annotated[
        bool | None, Meta(description="Give it a terminal. Without one it can take no input.")
    ] = False
    yield_time_ms: Annotated[
        int | None, Meta(description="How long to wait for it to exit: 250 to 30000.")
    ] = _DEFAULT_YIELD_MS
    max_output_tokens: MaxOutputTokens = None
    sandbox_permissions: Annotated[
        Literal["use_default", "require_escalated"] | None, Meta(description=_ESCALATION)
    ] = "use_default"
    justification: Annotated[
        str | None, Meta(description="Why it is needed, for the user who is asked to approve it.")
    ] = None
    prefix_rule: Annotated[
        tuple[str, ...] | None,
        Meta(description='Leading words that the user might always allow, as in ["make", "test"].'),
    ] = None


@frozen
class _Launch:
    """A command, and what it would be able to reach."""

    command: Command
    access: Access = FULL_ACCESS
    sandbox: Sandbox | None = None


_SHAPE = Shape(_Arguments)


class ExecCommand:
    """The tool. `coding_tools` describes the arguments."""

    def __init__(
        self,
        permissions: Permissions,
        rules: RuleFiles,
        patches: ApplyPatch,
        *,
        env: Mapping[str, str],
        environment: EnvironmentPolicy,
        allow_login_shell: bool,
    ) -> None:
        check_environment({**environment.set, **env})
        self._permissions = permissions
        self._rules = RuleService(rules)
        self._patches = patches
        self._env = dict(env)
        self._environment = environment
        self._allow_login_shell = allow_login_shell
        services: tuple[Service, ...] = (TERMINALS, self._rules, *patches.spec.services)
        self.spec = ToolSpec(
            "exec_command",
            _DESCRIPTION,
            _SHAPE.schema,
            parallel=True,
            services=services,
            confined=True,
            private_paths=permissions.hidden_by_default(),
        )

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        try:
            call = _SHAPE.parse(arguments)
            if invocation := patch_in_command(call.cmd):
                folder, patch = Path(call.workdir or "", invocation[0]), invocation[1]
                return await self._patches.prepare_patch(patch, folder, context)
            if call.cmd.lstrip().startswith(BEGIN):  # A shell would run each of its lines.
                raise ValueError("this is a patch, so give it to apply_patch")
            return await self._prepare(call, context)
        except (ValueError, OSError, ConfigError) as error:
            raise _not_run(error) from error

    async def _prepare(self, call: _Arguments, context: ToolContext[Any]) -> PreparedCall:
        if call.login and not self._allow_login_shell:
            raise ValueError("login shells are turned off, so leave out `login`")
        cwd, escalate = context.settings.cwd, call.sandbox_permissions == "require_escalated"
        env = command_environment(os.environ, self._env, context.thread_id, self._environment)
        rules: ThreadRules = await context.service(self._rules)
        access = await self._permissions.access(context)
        command, script, in_force = await context.run_blocking(
            lambda: (*_resolve(call, cwd, env, access), rules.current())
        )
        sandbox = problem = None
        if access.confined and not escalate:
            try:
                program = await context.run_blocking(partial(find_bubblewrap, access, cwd))
                sandbox = await Sandbox.of(program, context.resources)
            except SandboxUnavailable as error:
                problem = str(error)
        verdict = judge_command(
            context.settings,
            access,
            script,
            in_force,
            escalate=escalate,
            sandbox_problem=problem,
            suggested_prefix=call.prefix_rule or (),
        )
        if verdict.action == "refuse":
            raise ToolError(f"The command was not run. {verdict.reason}")
        launch = _Launch(command, access, sandbox) if verdict.sandboxed else _Launch(command)
        run = partial(self._run, launch, call, context)
        if verdict.action == "run":
            return PreparedCall(run)
        notes: tuple[str, ...] = ()
        if access.confined and not verdict.sandboxed:
            notes = await context.run_blocking(partial(_stand_ins, command, script, access, cwd))
        reason = _reason(verdict, notes, call)
        request = ExecApprovalRequest(
            command.argv, command.cwd, reason, verdict.prefix, verdict.sandboxed
        )
        return PreparedCall(run, request, ((_approval_key(launch, script, call), notes),))

    async def _run(self, launch: _Launch, call: _Arguments, context: ToolContext[Any]) -> str:
        async def needs_approval(later: ToolContext[Any]) -> bool:
            now = await self._permissions.access(later)
            return input_needs_approval(later.settings, now, launch.access)

        terminals: OpenTerminals = await context.service(TERMINALS)
        reapers = await Reapers.of(context.resources)
        emit = partial(terminals.thread.emit, id=context.turn_id)
        report = ExecReport(launch.command.argv, launch.command.cwd, "agent", context, emit)
        options: dict[str, Any] = {"tty": bool(call.tty), "input_needs_approval": needs_approval}
        if launch.sandbox is None:
            terminal = Terminal(launch.command, report, **options)
        else:
            confine = partial(launch.sandbox.confine, launch.command, launch.access)
            try:
                command, cleanup = await context.run_blocking(confine)
            except (ValueError, OSError) as error:
                raise _not_run(error) from error
            clean_up = partial(terminals.thread.run_blocking, cleanup.close)
            terminal = SandboxedTerminal(command, report, clean_up, **options)
        yield_time_ms = _DEFAULT_YIELD_MS if call.yield_time_ms is None else call.yield_time_ms
        terminals.start(terminal, reapers)
        try:
            await terminal.wait(seconds_to_wait(yield_time_ms, 250, 30_000))
            evicted = [] if terminal.has_ended else await terminals.keep(terminal)
        except BaseException:
            await terminal.stop()  # Until the call returns, the command belongs to the turn (G2).
            raise
        notes = [f"Too many sessions were running, so {id} was stopped." for id in evicted]
        return terminal.read(report.duration, call.max_output_tokens, *notes)


def _not_run(error: Exception) -> ToolError:
    return ToolError(f"The command was not run: {error}")


def _resolve(
    call: _Arguments, cwd: str, env: Mapping[str, str], access: Access
) -> tuple[Command, Script]:
    """Settle each path now, so that what is approved is what runs. This reads the disk."""
    folder = Path(cwd, call.workdir or "")
    if not folder.is_dir():
        raise ValueError(f"there is no folder {str(folder)!r}")
    folder = folder.resolve()
    is_planted = partial(is_in_workspace, access=access, cwd=cwd)
    shell = _find_shell(call.shell, folder, env.get("PATH", os.defpath), is_planted)
    command = Command((str(shell), "-lc" if call.login else "-c", call.cmd), str(folder), env)
    script = read_script(call.cmd)
    if call.shell and (shell.name not in SHELLS or is_planted(shell)):
        # Its words could mean anything to this program, so no allow rule applies.
        script = Script((), (command.argv, *script.found), script.danger)
    return command, script


def _find_shell(
    wanted: str | None, folder: Path, search_path: str, is_planted: Callable[[Path], bool]
) -> Path:
    """A file in the workspace must not pass for bash."""
    places = [part for part in search_path.split(os.pathsep) if part[:1] == "/"]
    for name in [wanted] if wanted else ["bash", "/bin/sh"]:
        for path in [folder / name] if "/" in name else (Path(place, name) for place in places):
            if shutil.which(path) and ("/" in name or not is_planted(path)):
                return path
    raise ValueError(f"there is no shell {name!r}")


def _stand_ins(command: Command, script: Script, access: Access, cwd: str) -> tuple[str, ...]:
    """With `.venv/bin` on `PATH`, the `git` that a user approves could be the model's own."""
    search_path = os.pathsep.join(str(Path(command.cwd, p)) for p in os.get_exec_path(command.env))
    notes = []
    for name in sorted({argv[0] for argv in script.found if "/" not in argv[0]}):
        path = shutil.which(name, path=search_path)
        if path and is_in_workspace(Path(path), access, cwd):
            notes.append(f"`{name}` is {path!r}, in the workspace.")
    return tuple(notes)


def _reason(verdict: Verdict, notes: tuple[str, ...], call: _Arguments) -> str | None:
    """Our words come first, so that the model's cannot pass for them."""
    ours = " ".join(filter(None, [verdict.reason, *notes]))
    if ours and call.justification:
        return f"{ours} The model says: {call.justification}"
    return ours or call.justification


def _approval_key(launch: _Launch, script: Script, call: _Arguments) -> Hashable:
    """What "always" covers: the same words, in the same place, with the same reach."""
    *shell, text = launch.command.argv
    words = script.plain[0] if len(script.plain) == 1 else text
    return (*shell, words, launch.command.cwd, bool(call.tty), launch.access)
