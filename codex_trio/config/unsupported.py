"""Keys that codex-trio does not implement, and that would be unsafe to pass over."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

from ..protocol.errors import ConfigError
from ..protocol.settings import SandboxPolicy
from .layers import Stack
from .table import KeyPath, Table, dotted

#: Hooks on these events can stop a call, or keep text from the model.
_GUARDING_EVENTS = ("PreToolUse", "PermissionRequest", "PostToolUse", "UserPromptSubmit")

_RESTRICTING_KEYS = (
    "allow_login_shell",
    "approval_policy",
    "default_permissions",
    "sandbox_mode",
    "sandbox_workspace_write",
    "shell_environment_policy",
)


def refuse_unsafe(keys: Table, stack: Stack, sandbox: SandboxPolicy) -> None:
    """Call this last, when what is implemented has been read."""
    features = keys.table("features")
    if features.get("hooks", bool, features.get("codex_hooks", bool, True)):
        _refuse_guarding_hooks(stack)
    proxy = features.data.get("network_proxy")
    if sandbox.network_access and (proxy.get("enabled") if isinstance(proxy, dict) else proxy):
        raise features.unsafe("network_proxy", "network rules", "turn network_access off")
    if keys.get("forced_login_method", str, "api") != "api":
        raise keys.unsafe("forced_login_method", "signing in with ChatGPT")
    if keys.data.get("forced_chatgpt_workspace_id"):
        raise keys.unsafe("forced_chatgpt_workspace_id", "signing in with ChatGPT")
    _refuse_slips(keys)


def _refuse_guarding_hooks(stack: Stack) -> None:
    files = [
        own for folder in stack.folders for own in stack.read(folder / "hooks.json", json.loads)
    ]
    for layer in (*stack.layers, *files):  # The hooks of all layers add up.
        hooks = Table.of(layer).table("hooks")
        for event in _GUARDING_EVENTS:
            for group in hooks.get(event, list[dict[str, Any]], []):
                if not _runs_in_background(group):
                    fix = "to go on without them, set features.hooks=false"
                    raise hooks.unsafe(event, "hooks that can block", fix)


def _runs_in_background(group: dict[str, Any]) -> bool:
    handlers = group.get("hooks")
    return isinstance(handlers, list) and all(
        isinstance(handler, dict) and handler.get("async") is True for handler in handlers
    )


def _refuse_slips(keys: Table) -> None:
    """A restriction that is misspelled, or that TOML has put in the table whose header is above."""
    for key, *_ in keys.unread():
        for meant in difflib.get_close_matches(key, _RESTRICTING_KEYS, n=1, cutoff=0.85):
            raise keys.error(key, f"is not a key; did you mean {meant}?")
    for key in keys.data.keys() - {"profiles", "agents", "mcp_servers", "apps", "plugins"}:
        for path in _paths_under(keys.data[key], (key,)):
            if path[-1] in _RESTRICTING_KEYS and path[-1] not in keys.data:
                source = next(layer.source for layer in keys.layers if layer.has(path))
                problem = "has no effect there; move it above the first [table] of the file"
                raise ConfigError(f"{source}: {dotted(path)}: {problem}")


def _paths_under(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(value, dict) and len(path) < 3:
        for key, inner in value.items():
            yield (*path, key)
            yield from _paths_under(inner, (*path, key))
