"""Keys that codex-trio does not implement, and that would be unsafe to pass over."""

import difflib
from collections.abc import Iterator
from typing import Any

from ..protocol.errors import ConfigError
from ..protocol.settings import SandboxPolicy
from .table import KeyPath, Table, dotted

_RESTRICTING_KEYS = (
    "allow_login_shell",
    "approval_policy",
    "default_permissions",
    "sandbox_mode",
    "sandbox_workspace_write",
    "shell_environment_policy",
)


def refuse_unsafe(keys: Table, sandbox: SandboxPolicy) -> None:
    """Call this last, when what is implemented has been read."""
    features = keys.table("features")
    proxy = features.data.get("network_proxy")
    if sandbox.network_access and (proxy.get("enabled") if isinstance(proxy, dict) else proxy):
        raise features.unsafe("network_proxy", "network rules", "turn network_access off")
    if keys.get("forced_login_method", str, "api") != "api":
        raise keys.unsafe("forced_login_method", "signing in with ChatGPT")
    if keys.data.get("forced_chatgpt_workspace_id"):
        raise keys.unsafe("forced_chatgpt_workspace_id", "signing in with ChatGPT")
    _refuse_slips(keys)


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
