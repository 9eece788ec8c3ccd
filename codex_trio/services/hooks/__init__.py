"""Codex's command hooks: programs that run at points in a thread's life, and may veto."""

from .extension import CommandHooks
from .hook import Hook, HookEvent

__all__ = ["CommandHooks", "Hook", "HookEvent"]
