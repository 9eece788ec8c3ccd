"""How to reach a server, and what it may do."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias, get_args
from urllib.parse import urlsplit

from attrs import field, frozen
from attrs.converters import optional

from ...processes import Command

#: `auto` and `writes` take a server's word for what its tools do, so neither is the default.
ApprovalMode: TypeAlias = Literal["prompt", "writes", "auto", "approve"]
#: `legacy` is the `initialize` handshake. `auto` first offers the protocol of 2026.
ProtocolMode: TypeAlias = Literal["legacy", "auto"]


def _words(words: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(words, str):
        raise TypeError("expected a list of strings, not one string")
    return tuple(map(_path, words))


def _path(path: str | os.PathLike[str]) -> str:
    return os.fspath(path)


@frozen
class _Server:
    name: str
    required: bool = field(default=False, kw_only=True)
    startup_timeout: float = field(default=30, kw_only=True)
    tool_timeout: float = field(default=300, kw_only=True)
    enabled_tools: tuple[str, ...] | None = field(
        default=None, kw_only=True, converter=optional(_words)
    )
    disabled_tools: tuple[str, ...] = field(default=(), kw_only=True, converter=_words)
    approval: ApprovalMode | None = field(default=None, kw_only=True)
    tool_approvals: Mapping[str, ApprovalMode] = field(factory=dict, kw_only=True)
    parallel: bool = field(default=False, kw_only=True)
    protocol: ProtocolMode = field(default="legacy", kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", self.name):
            raise ValueError(f"{self.name!r} is not a server name: use letters, digits, _ and -")
        if not (self.startup_timeout > 0 and self.tool_timeout > 0):
            raise ValueError("a timeout must be more than 0 seconds")
        for mode in (self.approval, *self.tool_approvals.values()):
            if mode not in (None, *get_args(ApprovalMode)):
                raise ValueError(f"{mode!r} is not one of {', '.join(get_args(ApprovalMode))}")
        if self.protocol not in get_args(ProtocolMode):
            raise ValueError(f"{self.protocol!r} is not one of {', '.join(get_args(ProtocolMode))}")

    def offers(self, tool: str) -> bool:
        is_enabled = self.enabled_tools is None or tool in self.enabled_tools
        return is_enabled and tool not in self.disabled_tools


@frozen
class StdioServer(_Server):
    """A program that each thread starts for itself, outside the sandbox.

    `env_vars` names variables of the host to pass on. `cwd` is by default the thread's.
    """

    command: str = field(converter=_path)
    args: tuple[str, ...] = field(default=(), converter=_words, repr=False)
    env: Mapping[str, str] = field(factory=dict, kw_only=True, repr=False)
    env_vars: tuple[str, ...] = field(default=(), kw_only=True, converter=_words)
    cwd: str | None = field(default=None, kw_only=True, converter=optional(_path))

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if not self.command.strip():
            raise ValueError("the command is blank")
        Command((self.command, *self.args), self.cwd or "", self.env)  # Checks each string.


@frozen
class HttpServer(_Server):
    """A streamable HTTP endpoint. `env_headers` maps a header to the variable that holds it."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(factory=dict, kw_only=True, repr=False)
    env_headers: Mapping[str, str] = field(factory=dict, kw_only=True)
    bearer_token_env_var: str | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("the url must begin with http:// or https://, and name a host")


Server: TypeAlias = StdioServer | HttpServer
