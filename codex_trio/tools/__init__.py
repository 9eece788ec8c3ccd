"""Tools for a model to call."""

from typing import TYPE_CHECKING

from .._lazy import lazy_names
from .dynamic import dynamic_tool
from .function import FunctionTool, tool

if TYPE_CHECKING:
    from ..policy import EnvironmentPolicy
    from .agents import agent_tools
    from .coding import coding_tools
    from .questions import request_user_input
    from .rule_files import RuleFiles
    from .terminals import BackgroundTerminal, background_terminals
    from .user_shell import LoginShell
else:  # A host with only its own tools imports none of these.
    __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "EnvironmentPolicy": "..policy",
            "agent_tools": ".agents",
            "coding_tools": ".coding",
            "request_user_input": ".questions",
            "LoginShell": ".user_shell",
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
    "agent_tools",
    "background_terminals",
    "coding_tools",
    "dynamic_tool",
    "request_user_input",
    "tool",
]
