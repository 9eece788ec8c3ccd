"""Codex's configuration files, and the extensions that brief a coding agent."""

from .agents_md import AgentsMd
from .context import coding_context
from .layers import override_key
from .load import Config, load_config
from .projects import Projects
from .prompts import CODING_INSTRUCTIONS
from .situation import EnvironmentContext, PermissionsContext
from .skills import Skills
from .stored import STORED_OPTIONS

__all__ = [
    "CODING_INSTRUCTIONS",
    "STORED_OPTIONS",
    "AgentsMd",
    "Config",
    "EnvironmentContext",
    "PermissionsContext",
    "Projects",
    "Skills",
    "coding_context",
    "load_config",
    "override_key",
]
