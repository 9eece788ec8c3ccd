"""History: what the model is sent, in the shapes of the Responses API."""

from typing import Literal, Self, TypeAlias

from .data import frozen
from .tagged import Tagged

Role: TypeAlias = Literal["user", "assistant", "developer", "system"]
Phase: TypeAlias = Literal["commentary", "final_answer"]


class Part(Tagged):
    """A piece of a message, of a tool's output or of reasoning."""

    __slots__ = ()


@frozen
class InputText(Part):
    """Text for the model."""

    text: str


@frozen
class InputImage(Part):
    """An image for the model."""

    image_url: str
    detail: str | None = None


@frozen
class InputAudio(Part):
    """A recording for the model."""

    audio_url: str


@frozen
class OutputText(Part):
    """Text from the model."""

    text: str


@frozen
class SummaryText(Part):
    """A summary of the model's reasoning."""

    text: str


@frozen
class ReasoningText(Part):
    """The model's reasoning itself."""

    text: str


ToolOutput: TypeAlias = str | tuple[Part, ...]


def text_of(parts: ToolOutput) -> str:
    """The text of a tool's output or of a message's parts, without images or audio."""
    if isinstance(parts, str):
        return parts
    return "".join(getattr(part, "text", "") for part in parts)


class ResponseItem(Tagged):
    """One entry of a thread's history."""

    __slots__ = ()


@frozen
class Message(ResponseItem):
    """A message from the user, the model or the developer."""

    role: Role
    content: tuple[Part, ...]
    id: str | None = None
    phase: Phase | None = None

    @classmethod
    def of(cls, role: Role, text: str, *, id: str | None = None) -> Self:
        """A message that is only text."""
        return cls(role, (OutputText(text) if role == "assistant" else InputText(text),), id)

    @property
    def text(self) -> str:
        return text_of(self.content)


@frozen
class Reasoning(ResponseItem):
    """The model's reasoning, kept so that it can be sent back."""

    summary: tuple[Part, ...]
    id: str | None = None
    content: tuple[Part, ...] | None = None
    encrypted_content: str | None = None


@frozen
class FunctionCall(ResponseItem):
    """A call whose `arguments` are JSON, as the model wrote them."""

    call_id: str
    name: str
    arguments: str
    id: str | None = None
    namespace: str | None = None

    def answered(self, output: ToolOutput) -> ResponseItem:
        return FunctionCallOutput(self.call_id, output)


@frozen
class CustomToolCall(ResponseItem):
    """A call whose input is free text rather than JSON."""

    call_id: str
    name: str
    input: str
    id: str | None = None

    @property
    def arguments(self) -> str:
        return self.input

    def answered(self, output: ToolOutput) -> ResponseItem:
        return CustomToolCallOutput(self.call_id, output)


@frozen
class FunctionCallOutput(ResponseItem):
    """What the model is told of a `FunctionCall`."""

    call_id: str
    output: ToolOutput


@frozen
class CustomToolCallOutput(ResponseItem):
    """What the model is told of a `CustomToolCall`."""

    call_id: str
    output: ToolOutput


Call: TypeAlias = FunctionCall | CustomToolCall
CallOutput: TypeAlias = FunctionCallOutput | CustomToolCallOutput
