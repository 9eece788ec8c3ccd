"""Token counts, as either API reports them."""

from msgspec import Struct, field

from ..protocol.usage import Usage


def _count(tokens: int | None) -> int:
    """What cannot be a count is unknown. Added up, it would lift a budget or break a rollout."""
    return tokens if tokens and 0 < tokens < 2**32 else 0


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
        input_tokens, output_tokens = _count(self.input_tokens), _count(self.output_tokens)
        return Usage(
            input_tokens=input_tokens,
            cached_input_tokens=_count(input_details.cached_tokens),
            cache_write_input_tokens=_count(input_details.cache_write_tokens),
            output_tokens=output_tokens,
            reasoning_output_tokens=_count(output_details.reasoning_tokens),
            total_tokens=_count(self.total_tokens) or input_tokens + output_tokens,
        )


class ChatUsage(ResponseUsage):
    input_tokens: int | None = field(default=None, name="prompt_tokens")
    input_tokens_details: _Details | None = field(default=None, name="prompt_tokens_details")
    output_tokens: int | None = field(default=None, name="completion_tokens")
    output_tokens_details: _Details | None = field(default=None, name="completion_tokens_details")
