"""Token counts, as either API reports them."""

from msgspec import Struct, field

from ..protocol.usage import Usage


class _Details(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class ResponseUsage(Struct):
    input_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens: int | None = None
    output_tokens_details: _Details | None = None
    total_tokens: int | None = None

    def converted(self) -> Usage:
        input_details = self.input_tokens_details or _Details()
        output_details = self.output_tokens_details or _Details()
        input_tokens, output_tokens = self.input_tokens or 0, self.output_tokens or 0
        return Usage(
            input_tokens=input_tokens,
            cached_input_tokens=input_details.cached_tokens or 0,
            cache_write_input_tokens=input_details.cache_write_tokens or 0,
            output_tokens=output_tokens,
            reasoning_output_tokens=output_details.reasoning_tokens or 0,
            total_tokens=self.total_tokens or input_tokens + output_tokens,
        )


class ChatUsage(ResponseUsage):
    input_tokens: int | None = field(default=None, name="prompt_tokens")
    input_tokens_details: _Details | None = field(default=None, name="prompt_tokens_details")
    output_tokens: int | None = field(default=None, name="completion_tokens")
    output_tokens_details: _Details | None = field(default=None, name="completion_tokens_details")
