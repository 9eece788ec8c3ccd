"""`[mcp_servers]`, and an administrator's list of those that are allowed."""

from typing import Annotated, Any, Literal

import msgspec

from ..services.mcp import ApprovalMode, HttpServer, Server, StdioServer
from .layers import Stack
from .table import Name, Positive, Table

_Seconds = Annotated[float, msgspec.Meta(gt=0)]

_RESTRICTING_KEYS = ("enabled", "enabled_tools", "disabled_tools", "default_tools_approval_mode")
#: These would have the server run on another machine.
_ELSEWHERE = ("environment_id", "experimental_environment")


class _Variable(msgspec.Struct):
    name: Name
    source: Literal["local"] = "local"


def mcp_servers_of(keys: Table, stack: Stack) -> list[Server]:
    """A server that the requirements do not list is off, with a warning."""
    entries, allowed = keys.table("mcp_servers"), _allowed(stack)
    servers = []
    for name in entries.data:
        if not entries.table(name).get("enabled", bool, True):
            entries.accept(name)
            continue
        try:
            server = _server(name, entries.table(name))
        except ValueError as error:
            raise entries.error(name, str(error)) from None
        if allowed is None or allowed.get(name) == _identity(server):
            servers.append(server)
            continue
        problem = f"{stack.required[0].source} does not allow this server"
        if server.required:
            raise entries.error(name, f"is required, but {problem}")
        stack.warnings.append(f"The MCP server {name} is off: {problem}.")
    return servers


def _server(name: str, entry: Table) -> Server:
    if ("command" in entry.data) == ("url" in entry.data):
        raise ValueError("needs either a command or a url")
    for key in _ELSEWHERE:
        if entry.get(key, str, "local") != "local":
            raise entry.unsafe(key, "running a server on another machine")
    tools = entry.table("tools")
    modes = {tool: tools.table(tool).get("approval_mode", ApprovalMode) for tool in tools.data}
    milliseconds = entry.get("startup_timeout_ms", Positive)
    options = {
        "required": entry.get("required", bool),
        "startup_timeout": entry.get(
            "startup_timeout_sec", _Seconds, milliseconds and milliseconds / 1000
        ),
        "tool_timeout": entry.get("tool_timeout_sec", _Seconds),
        "enabled_tools": entry.get("enabled_tools", list[str]),
        "disabled_tools": entry.get("disabled_tools", list[str]),
        "approval": entry.get("default_tools_approval_mode", ApprovalMode),
        "tool_approvals": {tool: mode for tool, mode in modes.items() if mode},
        "parallel": entry.get("supports_parallel_tool_calls", bool),
        "protocol": entry.get("protocol", Literal["legacy", "auto"]),
        **(_program(entry) if "command" in entry.data else _endpoint(entry)),
    }
    _refuse_slips(entry)
    kind = StdioServer if "command" in entry.data else HttpServer
    return kind(name, **{key: value for key, value in options.items() if value is not None})


def _program(entry: Table) -> dict[str, Any]:
    cwd = entry.get("cwd", Name)
    variables = entry.get("env_vars", list[Name | _Variable], [])
    return {
        "command": entry.get("command", Name),
        "args": entry.get("args", list[str]),
        "env": entry.values("env", str),
        "env_vars": [each if isinstance(each, str) else each.name for each in variables],
        "cwd": cwd and entry.place("cwd", cwd),
    }


def _endpoint(entry: Table) -> dict[str, Any]:
    return {
        "url": entry.get("url", Name),
        "headers": entry.values("http_headers", str),
        "env_headers": entry.values("env_http_headers", Name),
        "bearer_token_env_var": entry.get("bearer_token_env_var", Name),
    }


def _refuse_slips(entry: Table) -> None:
    """To pass over a misspelled restriction would leave a tool on, or let it run unasked."""
    for path in entry.unread():
        key = path[len(entry.path)]
        if key == "tools":
            raise entry.table(key).table(path[-2]).unsafe(path[-1], "this key", "correct it")
    entry.refuse_misspelled(*_RESTRICTING_KEYS, likeness=0.8)


def _identity(server: Server) -> tuple[str, str]:
    return ("url", server.url) if isinstance(server, HttpServer) else ("command", server.command)


def _allowed(stack: Stack) -> dict[str, tuple[str, str]] | None:
    """`None` allows any server; an empty table allows none."""
    keys = Table.of(*stack.required)
    if "mcp_servers" not in keys.data:
        return None
    entries, allowed = keys.table("mcp_servers"), {}
    for name in entries.data:
        identity = entries.table(name).table("identity")
        if set(identity.data) not in ({"command"}, {"url"}):
            raise entries.error(name, "needs an identity with either a command or a url")
        (key,) = identity.data
        if not isinstance(identity.data[key], str):
            raise identity.unsafe(key, "patterns for servers", "ask your administrator")
        allowed[name] = key, identity.get(key, Name)
        entries.table(name).refuse_unread()
    return allowed
