"""What a command or a patch may do, and what it must ask for first. Pure functions."""

from .access import FULL_ACCESS, PROTECTED_NAMES, Access, Level
from .approval import Verdict, input_needs_approval, is_planning, judge_command, judge_patch
from .environment import DEFAULT_ENVIRONMENT, EnvironmentPolicy, command_environment
from .patch_command import patch_in_command
from .rule_syntax import allow_rule_text, parse_rules
from .rules import Rule
from .scripts import SHELLS, Script, read_script

__all__ = [
    "DEFAULT_ENVIRONMENT",
    "FULL_ACCESS",
    "PROTECTED_NAMES",
    "SHELLS",
    "Access",
    "EnvironmentPolicy",
    "Level",
    "Rule",
    "Script",
    "Verdict",
    "allow_rule_text",
    "command_environment",
    "input_needs_approval",
    "is_planning",
    "judge_command",
    "judge_patch",
    "parse_rules",
    "patch_in_command",
    "read_script",
]
