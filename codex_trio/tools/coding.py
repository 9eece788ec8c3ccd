"""The built-in tools of a coding agent."""

import os
from collections.abc import Mapping

from ..ports import Tool


def coding_tools(*, env: Mapping[str, str] | None = None) -> list[Tool]:
    """The tools with which a model works on this machine: `exec_command`.

    Commands inherit only a few harmless variables of the host; `env` adds others.
    """
    if os.name != "posix":
        raise NotImplementedError("coding_tools() needs a POSIX system, such as Linux or macOS")
    from .exec_command import ExecCommand  # Hosts with only function tools never import it.

    return [ExecCommand(env or {})]
