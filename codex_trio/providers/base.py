"""What the providers share: their options, their endpoint and the prewarm."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, Literal

import httpx2

from ..ports import ModelRequest, Resources, ToolSpec
from ..protocol.errors import InvalidRequest
from ..protocol.tagged import Json, JsonObject
from .body import BodyWriter
from .endpoint import Endpoint


@dataclass(frozen=True, eq=False, repr=False)
class HttpModel:
    """A model that holds no connection of its own, so threads and engines can share it.

    Args:
        name: The model that a thread starts with.
        base_url: By default `OPENAI_BASE_URL`, and otherwise OpenAI's.
        api_key: By default `OPENAI_API_KEY`. With `""`, no key is sent.
        extra_body: Merged into each request. A value of `None` removes that field.
        http_client: Used in place of the engine's pool, and never closed.
        max_retries: For each step of a turn.
        idle_timeout: Seconds without an event after which a stream counts as cut.
    """

    name: str
    _: KW_ONLY
    base_url: str | None = None
    api_key: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_output_tokens: int | None = None
    tool_choice: str | JsonObject | None = None
    parallel_tool_calls: bool | None = None
    verbosity: Literal["low", "medium", "high"] | None = None
    extra_body: JsonObject | None = None
    extra_headers: Mapping[str, str] | None = None
    http_client: httpx2.AsyncClient | None = None
    max_retries: int = 5
    connect_timeout: float = 3
    idle_timeout: float = 300

    _endpoint: Endpoint = field(init=False)
    _body: BodyWriter = field(init=False)

    _PATH: ClassVar[str]
    _HISTORY_FIELD: ClassVar[str]

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise InvalidRequest("the model's name must not be blank")
        endpoint = Endpoint(
            self._PATH,
            base_url=self.base_url,
            api_key=self.api_key,
            extra_headers=self.extra_headers or {},
            http_client=self.http_client,
            max_retries=self.max_retries,
            connect_timeout=self.connect_timeout,
            idle_timeout=self.idle_timeout,
        )
        object.__setattr__(self, "_endpoint", endpoint)
        object.__setattr__(self, "_body", BodyWriter(self._HISTORY_FIELD, self.extra_body or {}))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    async def prewarm(self, resources: Resources) -> None:
        """Build the engine's client ahead of the first request. This opens no socket."""
        await self._endpoint.prewarm(resources)

    def _common_fields(
        self, request: ModelRequest, describe: Callable[[ToolSpec], JsonObject]
    ) -> JsonObject:
        """The fields that both APIs spell alike. `describe` gives a tool its form."""
        fields: dict[str, Json] = {
            "model": request.settings.model,
            "service_tier": request.settings.service_tier,
            "temperature": self.temperature,
            "top_p": self.top_p,
        }
        if request.tools:
            fields["tools"] = [self._body.tool(spec, describe) for spec in request.tools]
            fields["tool_choice"] = self.tool_choice
            fields["parallel_tool_calls"] = self.parallel_tool_calls
        return fields
