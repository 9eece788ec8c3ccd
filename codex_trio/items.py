"""History: what the model is sent, in the shapes of the Responses API."""

from .protocol.items import *

__all__ = [
    "Call",
    "CallOutput",
    "CustomToolCall",
    "CustomToolCallOutput",
    "FunctionCall",
    "FunctionCallOutput",
    "InputAudio",
    "InputImage",
    "InputText",
    "Message",
    "OutputText",
    "Part",
    "Phase",
    "Reasoning",
    "ReasoningText",
    "ResponseItem",
    "Role",
    "SummaryText",
    "ToolOutput",
    "text_of",
]
