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
    """Words from the user."""

    text: str


@frozen
class Image(Content):
    """An image, by its address or as a `data:` URL."""

    image_url: str


@frozen
class LocalImage(Content):
    """Read when the input is accepted; from then on it is an `Image`."""

    path: str


@frozen
class Audio(Content):
    """A recording, as a `data:` URL."""

    audio_url: str


@frozen
class LocalAudio(Content):
    """Read when the input is accepted; from then on it is an `Audio`."""

    path: str


@frozen
class Skill(Content):
    """A skill that the user chose, by its name and the path of its `SKILL.md`."""

    name: str
    path: str


@frozen
class Mention(Content):
    """Something that the user referred to by name."""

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
    """What applies only if the input starts a turn: an output schema, and its lineage."""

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
    """Input, with the settings and the context that go with it."""

    input: Input
    thread_settings: ThreadSettingsOverrides = NO_OVERRIDES
    start: TurnStartOptions = NO_START_OPTIONS
    additional_context: Mapping[str, ContextEntry] = Factory(dict)
    responsesapi_client_metadata: Mapping[str, str] | None = None
    trace: TraceCarrier | None = None


class TurnInputMode(Tagged):
    """Whether input may start a turn, steer one, or do either."""

    __slots__ = ()
    external = True


@frozen
class StartOrSteer(TurnInputMode):
    """Steer the running turn, or else start one."""


@frozen
class StartIfIdle(TurnInputMode):
    """Start a turn, unless other work is in the way."""


@frozen
class Steer(TurnInputMode):
    """Steer the running turn, only if it is this one."""

    expected_turn_id: str


class NotSubmittedReason(Tagged):
    """Why input was refused."""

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
    """A turn is running."""


@frozen
class NoActiveTurn(NotSubmittedReason):
    """There is no turn to steer."""


@frozen
class ExpectedTurnMismatch(NotSubmittedReason):
    """Another turn is running than the one that the steer was for."""

    expected: str
    actual: str


@frozen
class ActiveTurnNotSteerable(NotSubmittedReason):
    """The running turn is of a kind that takes no input, such as a review."""

    turn_kind: str


@frozen
class EmptyInput(NotSubmittedReason):
    """A steer must have content."""


@frozen
class ActiveTurnOutputSchemaMismatch(NotSubmittedReason):
    """The steer asks for another output schema than the running turn has."""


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
