"""Keys that codex-trio does not implement, and that would be unsafe to pass over."""

from collections.abc import Iterator
from typing import Any

from ..protocol.errors import ConfigError
from ..protocol.settings import SandboxPolicy
from .table import OVERRIDE, KeyPath, Table, dotted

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
    keys.refuse_misspelled(*_RESTRICTING_KEYS)
    overridden = {key for layer in keys.layers if layer.source == OVERRIDE for key in layer.data}
    for key in sorted(keys.data.keys() - {"profiles"}):
        for path in _paths_under(keys.data[key], (key,)):
            is_of_a_role = key == "agents" and len(path) > 2
            if path[-1] in _RESTRICTING_KEYS and not (is_of_a_role or path[-1] in overridden):
                source = next(layer.source for layer in keys.layers if layer.has(path))
                fix = "move it above the first [table] of the file"
                if source == OVERRIDE:
                    fix = f"did you mean {path[-1]}?"
                raise ConfigError(f"{source}: {dotted(path)}: has no effect there; {fix}")


def _paths_under(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(value, dict) and len(path) < 3:
        for key, inner in value.items():
            yield (*path, key)
            yield from _paths_under(inner, (*path, key))
