"""`[mcp_servers]` in config.toml."""

import sys

import pytest

from codex_trio import ConfigError, ops
from codex_trio.services.mcp import HttpServer, Mcp, StdioServer

from ..config.conftest import machine
from ..config.machine import PROJECT, REQUIREMENTS, USER
from .support import PLAIN, agent, starts

__all__ = ["machine"]

EVERY_KEY = """
[mcp_servers.db]
command = "db"
args = ["--safe"]
env = {MODE = "test"}
env_vars = ["A", {name = "B"}]
cwd = "data"
required = true
startup_timeout_ms = 1500
tool_timeout_sec = 5
enabled_tools = ["read", "drop"]
disabled_tools = ["drop"]
supports_parallel_tool_calls = true
default_tools_approval_mode = "auto"
tools.read.approval_mode = "approve"

[mcp_servers.docs]
url = "https://docs.test/mcp"
bearer_token_env_var = "TOKEN"
http_headers = {A = "1"}
env_http_headers = {B = "KEY"}
protocol = "auto"
scopes = ["read"]

[mcp_servers.off]
enabled = false
"""


def servers_of(config):
    (mcp,) = [service for service in config.options["services"] if isinstance(service, Mcp)]
    return mcp.servers


@pytest.mark.parametrize("saved", [EVERY_KEY, "\ufeff" + EVERY_KEY.replace("\n", "\r\n")], ids="12")
def test_every_key(machine, saved):
    machine.write(USER, saved.encode())
    config = machine.load()
    assert config.ignored == ("mcp_servers.docs.scopes",)
    assert servers_of(config) == (
        StdioServer(
            "db",
            "db",
            ["--safe"],
            env={"MODE": "test"},
            env_vars=["A", "B"],
            cwd=machine.home / "data",
            required=True,
            startup_timeout=1.5,
            tool_timeout=5,
            enabled_tools=["read", "drop"],
            disabled_tools=["drop"],
            parallel=True,
            approval="auto",
            tool_approvals={"read": "approve"},
        ),
        HttpServer(
            "docs",
            "https://docs.test/mcp",
            bearer_token_env_var="TOKEN",
            headers={"A": "1"},
            env_headers={"B": "KEY"},
            protocol="auto",
        ),
    )


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("a = {}", "mcp_servers.a: needs either a command or a url"),
        ("a = 1", "mcp_servers.a: must be a table"),
        ('"a b" = {command = "x"}', "is not a server name"),
        ('a = {url = "docs.test"}', "must begin with http"),
        ('a = {command = "x", args = "-v"}', "mcp_servers.a.args"),
        ('a = {command = "x", tool_timeout_sec = nan}', "mcp_servers.a.tool_timeout_sec"),
        ('a = {command = "x", disable_tools = ["rm"]}', "did you mean disabled_tools?"),
        ('a = {command = "x", tools.rm.aproval_mode = "prompt"}', "tools.rm.aproval_mode"),
        ('a = {command = "x", environment_id = "cloud"}', "another machine"),
    ],
)
def test_a_mistake_names_its_file_and_key(machine, entry, problem):
    path = machine.write(USER, f"[mcp_servers]\n{entry}")
    assert str(path) in machine.refusal()
    assert problem in machine.refusal()


def test_only_a_trusted_project_starts_servers(machine):
    machine.write(PROJECT, 'mcp_servers.a.command = "x"')
    assert servers_of(machine.load()) == ()
    machine.trust()
    assert servers_of(machine.load()) == (StdioServer("a", "x"),)


def test_requirements_allow_a_server_by_its_name_and_identity(machine):
    machine.write(USER, '[mcp_servers]\na.command = "x"\nb.command = "x"\nc.url = "http://c.test"')
    machine.write(
        REQUIREMENTS,
        '[mcp_servers]\na.identity.command = "x"\nc.identity.url = "https://c.test"',
    )
    config = machine.load()
    assert servers_of(config) == (StdioServer("a", "x"),)
    assert [warning[:23] for warning in config.warnings] == [
        f"The MCP server {name} is off" for name in "bc"
    ]
    assert "is required, but" in machine.refusal("mcp_servers.b.required=true")
    machine.write(REQUIREMENTS, "[mcp_servers]")
    assert servers_of(machine.load()) == ()
    machine.write(REQUIREMENTS, 'mcp_servers.a.identity.command.executable = "x"')
    assert "patterns for servers" in machine.refusal()


async def test_a_reload_touches_only_the_servers_that_changed(machine):
    def configure(**tools):
        entry = '{{command = "{}", args = {}, required = true}}'.format
        lines = [f"{name} = {entry(sys.executable, [*PLAIN, own])}" for name, own in tools.items()]
        machine.write(USER, "\n".join(["[mcp_servers]", *lines]))

    async def offered():
        return {name for name in await a.tools() if name.startswith("mcp__")}

    configure(kept="a", changed="a", removed="a")
    async with agent(**machine.load().options) as a:
        assert len(await offered()) == 3
        configure(kept="a", changed="b", added="a")
        await a.thread.perform(ops.ReloadUserConfig())
        assert await offered() == {"mcp__kept__a", "mcp__changed__b", "mcp__added__a"}
        machine.write(USER, "mcp_servers.kept = {}")
        with pytest.raises(ConfigError, match="The old configuration stays"):
            await a.thread.perform(ops.ReloadUserConfig())
        assert len(await offered()) == 3
    assert len(starts(machine.project)) == 5
