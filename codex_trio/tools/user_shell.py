"""A user's own command, run in their login shell."""

import os
import re
import shutil
from collections.abc import Callable
from typing import Any

import trio

from ..policy import command_environment
from ..ports import ToolContext
from ..processes import Command, Reapers, run_command
from .exec_report import ExecReport

TIME_LIMIT = 3600

_OWN_TAG = re.compile(r"<(?=[\s/]*(?:user_shell_command|command|result)\b)", re.IGNORECASE)


class LoginShell:
    async def run(
        self, command: str, context: ToolContext[Any], report: Callable[[str], None]
    ) -> None:
        env = command_environment(os.environ, {}, context.thread_id)
        shell = shutil.which(os.environ.get("SHELL", "")) or "/bin/sh"
        program = Command((shell, "-lc", command), context.settings.cwd, env)
        reapers = await Reapers.of(context.resources)
        began = trio.current_time()
        with ExecReport(program, context, "user_shell") as progress:
            try:
                outcome = await run_command(reapers, program, progress.add, timeout=TIME_LIMIT)
                progress.finish(outcome, 1)
            except OSError as error:
                progress.add(f"Could not start: {error}".encode())
            finally:
                output = _OWN_TAG.sub("&lt;", progress._output.text(40_000))
                report(
                    f"<user_shell_command>\n<command>\n{_OWN_TAG.sub('&lt;', command)}\n</command>\n"
                    f"<result>\nExit code: {progress._exit_code}\n"
                    f"Duration: {trio.current_time() - began:.4f} seconds\n"
                    f"Output:\n{output}\n</result>\n</user_shell_command>"
                )
