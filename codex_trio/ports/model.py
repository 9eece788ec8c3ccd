"""The model port."""

from collections.abc import Callable, Mapping
from typing import Literal, Protocol, TypeAlias

from attrs import field, frozen

from ..protocol.items import ResponseItem
from ..protocol.settings import Settings
from ..protocol.tagged import JsonObject
from ..protocol.usage import Usage
from .system import Resources
from .tools import ToolSpec

DeltaKind: TypeAlias = Literal["text", "reasoning_summary", "reasoning"]


class EncodedHistory:
    """One thread's history as a provider last encoded it, so that no item is encoded twice."""

    __slots__ = ("_encode", "_encoded", "_items")

    def __init__(self) -> None:
        self._encode: Callable[[ResponseItem], bytes] | None = None
        self._items: tuple[ResponseItem, ...] = ()
        self._encoded: list[bytes] = []

    def of(
        self, items: tuple[ResponseItem, ...], encode: Callable[[ResponseItem], bytes]
    ) -> list[bytes]:
        """`[encode(item) for item in items]`. Do not change the list."""
        if encode != self._encode or items[: len(self._items)] != self._items:
            self._encode, self._items, self._encoded = encode, (), []
        self._encoded += [encode(item) for item in items[len(self._items) :]]
        self._items = items
        return self._encoded


@frozen(kw_only=True)
class ModelRequest:
    """One step's request. `attempt` counts the failures of this step so far."""

    thread_id: str
    turn_id: str
    settings: Settings
    instructions: str
    input: tuple[ResponseItem, ...]
    tools: tuple[ToolSpec, ...] = ()
    output_schema: JsonObject | None = None
    client_metadata: Mapping[str, str] | None = None
    attempt: int = 0
    resources: Resources = field(eq=False, repr=False)
    encoded: EncodedHistory = field(factory=EncodedHistory, eq=False, repr=False)


class ModelOutput(Protocol):
    """Where a model puts its response as it arrives. None of these calls waits."""

    def delta(self, item_id: str, text: str, kind: DeltaKind = "text") -> None:
        """More text of the message or reasoning item `item_id`."""

    def item(self, item: ResponseItem) -> None:
        """A finished message, reasoning item or tool call. Only these enter history."""


@frozen
class Completion:
    """A response ended properly. `end_turn=False` asks for another step."""

    usage: Usage | None = None
    end_turn: bool = True


class Model(Protocol):
    """If it has a method `async prewarm(resources)`, each thread runs that in the background."""

    @property
    def name(self) -> str:
        """The model that a thread starts with. Requests name theirs in `settings.model`."""

    async def respond(self, request: ModelRequest, output: ModelOutput) -> Completion:
        """Make one attempt at a response, or raise `ModelError`.

        When cancelled, close the connection before returning.
        """
