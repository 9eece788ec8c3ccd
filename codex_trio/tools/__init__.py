"""Tools for a model to call."""

from typing import TYPE_CHECKING

from .._lazy import lazy_names
from .dynamic import dynamic_tool
from .function import FunctionTool, tool

if TYPE_CHECKING:
    from ..policy import EnvironmentPolicy
    from .agents import agent_tools
    from .coding import coding_tools
    from .patching.stored import patch_in_call
    from .questions import request_user_input
    from .rule_files import RuleFiles
    from .terminals import BackgroundTerminal, background_terminals
    from .user_shell import LoginShell, UserCommand, user_commands
else:  # A host with only its own tools imports none of these.
    __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "EnvironmentPolicy": "..policy",
            "agent_tools": ".agents",
            "coding_tools": ".coding",
            "request_user_input": ".questions",
            "LoginShell": ".user_shell",
            "UserCommand": ".user_shell",
            "user_commands": ".user_shell",
            "patch_in_call": ".patching.stored",
            "RuleFiles": ".rule_files",
            "BackgroundTerminal": ".terminals",
            "background_terminals": ".terminals",
        },
    )

__all__ = [
    "BackgroundTerminal",
    "EnvironmentPolicy",
    "FunctionTool",
    "LoginShell",
    "RuleFiles",
    "UserCommand",
    "agent_tools",
    "background_terminals",
    "coding_tools",
    "dynamic_tool",
    "patch_in_call",
    "request_user_input",
    "tool",
    "user_commands",
]
