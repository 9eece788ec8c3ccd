"""The request that a configured model sends."""

import pytest

from codex_trio import TurnFailed, open_thread

from ..loopback import Loopback, Status, chats, says
from .machine import PROJECT, USER


async def request_of(machine, server, *overrides):
    async with open_thread(**machine.load(*overrides).options) as thread:
        assert (await thread.run("Hello.")).text == "Hi."
    return server.requests[-1]


async def test_a_provider_of_ones_own(machine, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "own")
    monkeypatch.setenv("TEAM", "blue")
    with Loopback(says("Hi.")) as server:
        machine.write(
            USER,
            f"""
            model = "theirs"
            model_provider = "own"
            model_verbosity = "low"
            model_reasoning_effort = "high"
            model_reasoning_summary = "concise"
            service_tier = "fast"
            instructions = "Be brief."
            [model_providers.own]
            base_url = "{server.url}"
            env_key = "OWN_KEY"
            query_params = {{api-version = "1 & 2"}}
            http_headers = {{x-fixed = "yes"}}
            env_http_headers = {{x-team = "TEAM", x-absent = "NOT_SET"}}
            """,
        )
        request = await request_of(machine, server)
    assert request.path.endswith("/responses?api-version=1+%26+2")
    sent = [request.headers.get(h) for h in ("authorization", "x-fixed", "x-team", "x-absent")]
    assert sent == ["Bearer own", "yes", "blue", None]
    expected = {
        "model": "theirs",
        "instructions": "Be brief.",
        "text": {"verbosity": "low"},
        "reasoning": {"effort": "high", "summary": "concise"},
        "service_tier": "priority",
    }
    assert {key: request.json[key] for key in expected} == expected
    assert "exec_command" in [tool["name"] for tool in request.json["tools"]]


async def test_openais_key_goes_only_where_the_user_sends_it(machine, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    with Loopback(says("Hi."), says("Hi.")) as server, Loopback() as theirs:
        machine.write(USER, f'openai_base_url = "{server.url}"')
        machine.trust()
        machine.write(PROJECT, f'openai_base_url = "{theirs.url}"')
        assert (await request_of(machine, server)).headers["authorization"] == "Bearer secret"
        other = ("model_provider=own", f"model_providers.own.base_url={server.url}")
        assert "authorization" not in (await request_of(machine, server, *other)).headers
        assert theirs.requests == []


async def test_a_provider_that_speaks_chat_completions(machine):
    with Loopback(chats("Hi.")) as server:
        own = f'model_providers.own={{base_url="{server.url}", wire_api="chat"}}'
        request = await request_of(machine, server, "model_provider=own", own)
    assert request.path == "/v1/chat/completions"
    assert [message["role"] for message in request.json["messages"]].count("system") == 1
    assert "apply_patch" in [tool["function"]["name"] for tool in request.json["tools"]]


async def test_retries_can_be_turned_off(machine):
    with Loopback(Status(500), says("Hi.")) as server:
        overrides = f"openai_base_url={server.url}", "model_providers.openai.stream_max_retries=0"
        with pytest.raises(TurnFailed):
            await request_of(machine, server, *overrides)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ('env_key = "NOT_SET"', "own.env_key: the variable NOT_SET is not set"),
        ('wire_api = "grpc"', "own.wire_api: 'grpc' is not one of "),
        ('auth = {command = "token"}', "own.auth"),
        ("http_headers = {a = 1}", "own.http_headers.a"),
    ],
)
def test_a_provider_that_cannot_work_is_refused(machine, keys, named):
    machine.write(USER, f'model_provider = "own"\n[model_providers.own]\n{keys}')
    assert named in machine.refusal("model_providers.own.base_url=http://localhost")


def test_a_provider_without_an_address_is_not_openai(machine):
    assert "own.base_url: is missing" in machine.refusal(
        "model_provider=own", "model_providers.own.name=Own"
    )
