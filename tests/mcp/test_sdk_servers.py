"""Servers on the official SDK, over both transports."""

import json
import sys

import pytest

from codex_trio import Approve, events
from codex_trio.protocol.answers import Elicited
from codex_trio.services.mcp import HttpServer, StdioServer
from codex_trio.testing import call

from .support import SDK, TRUSTED, agent, next_event, over_http, sdk_url

pytestmark = over_http


@pytest.fixture(scope="module")
def url():
    with sdk_url() as url:
        yield url


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_tools_questions_progress_and_resources(url, transport):
    over_stdio = StdioServer("shop", sys.executable, SDK, **TRUSTED)
    async with agent(
        HttpServer("shop", url, **TRUSTED) if transport == "http" else over_stdio
    ) as a:
        assert (await a.tools())["mcp__shop__add"].description == "Add two numbers."
        assert await a.use("mcp__shop__add", a=1, b=2) == '{"result":3}'
        assert "The tool failed" in await a.use("mcp__shop__add", a="one")
        ann = Elicited("accept", {"name": "Ann"})
        assert await a.use("mcp__shop__greet", lambda _: ann) == "Hello, Ann"

        with a.thread.events() as stream:
            await a.start(call("mcp__shop__hang"))
            assert (await next_event(stream, events.ToolProgress)).message == "Half done"
        await a.thread.interrupt()

        listed = json.loads(await a.use("list_mcp_resources"))
        assert listed["shop"]["resources"][0]["uri"] == "shop://hours"
        assert "orders/{number}" in await a.use("list_mcp_resource_templates", server="shop")
        assert "Order 7" in await a.use("read_mcp_resource", server="shop", uri="shop://orders/7")
        assert "failed" in await a.use("read_mcp_resource", server="shop", uri="shop://nothing")
        assert "These do: shop" in await a.use("list_mcp_resources", server="stop")
    assert len(a.statuses("shop")) == 2


async def test_reading_a_resource_needs_a_yes(url):
    place = {"server": "shop", "uri": "shop://hours"}
    async with agent(HttpServer("shop", url)) as a:
        assert "Not run" in await a.use("read_mcp_resource", **place)
        assert "Nine to five" in await a.use("read_mcp_resource", lambda _: Approve(), **place)


@pytest.mark.parametrize("protocol", ["legacy", "auto"])
async def test_headers_and_both_protocols(url, monkeypatch, protocol):
    monkeypatch.setenv("SHOP_TOKEN", "secret")
    monkeypatch.setenv("ALL_PROXY", "unusable://")
    server = HttpServer(
        "shop",
        url,
        headers={"X-Fixed": "1"},
        env_headers={"X-Key": "SHOP_TOKEN", "X-Unset": "NO_SUCH_VARIABLE"},
        bearer_token_env_var="SHOP_TOKEN",
        protocol=protocol,
        **TRUSTED,
    )
    names = ["authorization", "x-fixed", "x-key", "x-unset", "mcp-protocol-version"]
    async with agent(server) as a:
        *values, version = [await a.use("mcp__shop__header", name=name) for name in names]
    assert values == ["Bearer secret", "1", "secret", "none"]
    assert (version >= "2026") == (protocol == "auto")


async def test_a_question_in_the_protocol_of_2026(url):
    ann = Elicited("accept", {"name": "Ann"})
    async with agent(HttpServer("shop", url, protocol="auto", **TRUSTED)) as a:
        assert await a.use("mcp__shop__greet_in_rounds", lambda _: ann) == "Hello, Ann"
