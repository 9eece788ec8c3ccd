"""Input for a turn, and the answers to it."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import Factory

from .data import frozen
from .items import Message
from .settings import NO_OVERRIDES, ThreadSettingsOverrides
from .tagged import JsonObject, Tagged


class Content(Tagged):
    """A piece of what the user sends."""

    __slots__ = ()


@frozen
class Text(Content):
    text: str


@frozen
class Image(Content):
    image_url: str


@frozen
class LocalImage(Content):
    """Read when the input is accepted; from then on it is an `Image`."""

    path: str


@frozen
class Audio(Content):
    audio_url: str


@frozen
class LocalAudio(Content):
    """Read when the input is accepted; from then on it is an `Audio`."""

    path: str


@frozen
class Skill(Content):
    name: str
    path: str


@frozen
class Mention(Content):
    name: str
    path: str


_NO_TEXT = Text("")


class Input(Tagged):
    """Something that a turn can be given: Codex's `TurnInput`."""

    __slots__ = ()


@frozen
class UserInput(Input):
    """A user's message. Sending the same `client_id` again repeats the answer, not the input."""

    content: tuple[Content, ...]
    client_id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if isinstance(part, Text))

    @property
    def is_empty(self) -> bool:
        return self.content.count(_NO_TEXT) == len(self.content)


@frozen
class ItemInput(Input):
    """A message that goes into history as it is, with no user behind it."""

    tag = "response_item"
    item: Message


@frozen
class Mail(Input):
    """A message from another agent. With `trigger_turn` it wakes an idle thread."""

    tag = "inter_agent_communication"
    author: str
    recipient: str
    content: str
    trigger_turn: bool = False
    id: str | None = None
    other_recipients: tuple[str, ...] = ()
    encrypted_content: str | None = None


@frozen
class TraceCarrier:
    """A W3C trace context."""

    traceparent: str | None = None
    tracestate: str | None = None


@frozen
class TurnStartOptions:
    final_output_json_schema: JsonObject | None = None
    parent_turn_id: str | None = None
    root_turn_id: str | None = None


NO_START_OPTIONS = TurnStartOptions()


@frozen
class ContextEntry:
    """Background for the model: `application` has a developer's authority, `untrusted` a user's."""

    value: str
    kind: Literal["untrusted", "application"] = "untrusted"


@frozen
class TurnInputRequest:
    input: Input
    thread_settings: ThreadSettingsOverrides = NO_OVERRIDES
    start: TurnStartOptions = NO_START_OPTIONS
    additional_context: Mapping[str, ContextEntry] = Factory(dict)
    responsesapi_client_metadata: Mapping[str, str] | None = None
    trace: TraceCarrier | None = None


class TurnInputMode(Tagged):
    __slots__ = ()
    external = True


@frozen
class StartOrSteer(TurnInputMode):
    pass


@frozen
class StartIfIdle(TurnInputMode):
    pass


@frozen
class Steer(TurnInputMode):
    expected_turn_id: str


class NotSubmittedReason(Tagged):
    __slots__ = ()
    external = True


@frozen
class PendingTriggerTurn(NotSubmittedReason):
    """Mail is waiting to start a turn, and goes first."""


@frozen
class PlanMode(NotSubmittedReason):
    """In Plan mode only a user's message starts a turn."""


@frozen
class NotIdle(NotSubmittedReason):
    pass


@frozen
class NoActiveTurn(NotSubmittedReason):
    pass


@frozen
class ExpectedTurnMismatch(NotSubmittedReason):
    expected: str
    actual: str


@frozen
class ActiveTurnNotSteerable(NotSubmittedReason):
    turn_kind: str


@frozen
class EmptyInput(NotSubmittedReason):
    pass


@frozen
class ActiveTurnOutputSchemaMismatch(NotSubmittedReason):
    pass


class TurnInputSubmission(Tagged):
    __slots__ = ()


@frozen
class Started(TurnInputSubmission):
    """The input began a turn. `saved` says whether it had reached the store."""

    turn_id: str
    saved: bool = False


@frozen
class Steered(TurnInputSubmission):
    """The input joined the running turn. `saved` says whether it had reached the store."""

    turn_id: str
    saved: bool = False


@frozen
class NotSubmitted(TurnInputSubmission):
    """The input was refused, and nothing changed."""

    reason: NotSubmittedReason


Routed: TypeAlias = Started | Steered | NotSubmitted
