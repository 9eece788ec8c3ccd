"""The model that the keys describe."""

import os
from typing import Literal
from urllib.parse import urlencode

from ..providers import ChatCompletions, Responses
from .table import Count, Name, Positive, Table

DEFAULT_MODEL = "gpt-5.5"

_LOCAL_URLS = {"ollama": "http://localhost:11434/v1", "lmstudio": "http://localhost:1234/v1"}
_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORGANIZATION", "OpenAI-Project": "OPENAI_PROJECT"}


def provider_of(keys: Table) -> str:
    name: str = keys.get("model_provider", Name, "openai")
    return name


def model_of(keys: Table) -> Responses | ChatCompletions:
    name = provider_of(keys)
    providers = keys.table("model_providers")
    if name not in (known := dict.fromkeys(["openai", *_LOCAL_URLS, *providers.data])):
        raise keys.error("model_provider", f"{name!r} is not one of {', '.join(known)}")
    providers.accept(*(providers.data.keys() - {name}))
    provider = providers.table(name)
    provider.accept("name")
    is_chat = provider.get("wire_api", Literal["responses", "chat"]) == "chat"
    for key in sorted(provider.data.keys() & {"auth", "aws"}):
        raise provider.error(key, "codex-trio cannot sign in this way; use env_key")

    is_openai = provider.get("requires_openai_auth", bool, name == "openai")
    base_url = provider.get("base_url", Name, _LOCAL_URLS.get(name))
    if name == "openai":
        base_url = keys.get("openai_base_url", str) or base_url
    if query := provider.values("query_params", str):
        if base_url is None:
            raise provider.error("query_params", "needs a base_url")
        base_url += ("&" if "?" in base_url else "?") + urlencode(query)
    if base_url is None and not is_openai:
        raise provider.error("base_url", "is missing")

    # One layer of retries stands for Codex's two.
    retries = [provider.get(f"{layer}_max_retries", Count) for layer in ("request", "stream")]
    return (ChatCompletions if is_chat else Responses)(
        keys.get("model", Name, DEFAULT_MODEL),
        base_url=base_url,
        api_key=_api_key(provider, is_openai),
        verbosity=keys.get("model_verbosity", Literal["low", "medium", "high"]),
        extra_headers=_headers(provider, _OPENAI_HEADERS if name == "openai" else {}),
        max_retries=max((count for count in retries if count is not None), default=5),
        idle_timeout=provider.get("stream_idle_timeout_ms", Positive, 300_000) / 1000,
    )


def _api_key(provider: Table, is_openai: bool) -> str | None:
    """`None` stands for `OPENAI_API_KEY`, which no other provider is sent."""
    advice = provider.get("env_key_instructions", str, "")
    if (variable := provider.get("env_key", Name)) is None:
        token: str | None = provider.get("experimental_bearer_token", Name)
        return token or (None if is_openai else "")
    if not (key := os.environ.get(variable, "").strip()):
        raise provider.error("env_key", f"the variable {variable} is not set. {advice}".strip())
    return key


def _headers(provider: Table, variables: dict[str, str]) -> dict[str, str]:
    headers: dict[str, str] = provider.values("http_headers", str)
    for header, variable in (variables | provider.values("env_http_headers", Name)).items():
        if value := os.environ.get(variable, "").strip():
            headers[header] = value
    return headers
