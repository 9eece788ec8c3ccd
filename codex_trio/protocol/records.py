"""Records: the append-only log that a thread's state is folded from."""

import re
from collections.abc import Mapping

from attrs import Factory

from .data import frozen
from .errors import InvalidRequest, TurnError
from .events import Request
from .inputs import NO_START_OPTIONS, ContextEntry, Input, Mail, TurnStartOptions
from .items import ResponseItem, ToolOutput
from .review import ReviewOutput, ReviewRequest
from .settings import Settings
from .tagged import Json, JsonObject, Tagged
from .turns import ROOT_PATH, AbortReason, CallStatus, MemoryMode, TurnKind
from .usage import Usage

FORMAT_VERSION = 1


def check_thread_id(thread_id: str) -> None:
    """Ids become file names and HTTP headers, so they are kept plain."""
    if not isinstance(thread_id, str):
        raise InvalidRequest(f"a thread id is a string, not {type(thread_id).__name__}: use str()")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:@-]{0,127}", thread_id):
        raise InvalidRequest(
            f"{thread_id!r} is not a thread id: use up to 128 letters, digits and _.:@-, "
            "starting with a letter or a digit"
        )


class Record(Tagged):
    """One entry of a rollout."""

    __slots__ = ()


@frozen
class ThreadCreated(Record):
    """The first record of every rollout."""

    format: int
    thread_id: str
    created_at_ms: int
    settings: Settings
    metadata: JsonObject = Factory(dict)
    forked_from_id: str | None = None
    parent_id: str | None = None
    agent_path: str = ROOT_PATH


@frozen
class SettingsChanged(Record):
    settings: Settings


@frozen
class ContextChanged(Record):
    """The whole `additional_context` map. Its news follows as `InputAccepted`."""

    context: Mapping[str, ContextEntry]


@frozen
class TurnOpened(Record):
    turn_id: str
    at_ms: int
    kind: TurnKind = "regular"
    options: TurnStartOptions = NO_START_OPTIONS


@frozen
class RootBecameAmbiguous(Record):
    """Work with another root turn joined the open turn."""


@frozen
class InputAccepted(Record):
    """Input joins the open turn's pending input. `digest` identifies it if it is sent again."""

    id: str
    input: Input
    digest: str | None = None


@frozen
class MailReceived(Record):
    id: str
    mail: Mail
    parent_turn_id: str | None = None
    root_turn_id: str | None = None

    @property
    def input(self) -> Mail:
        return self.mail


@frozen
class InputDelivered(Record):
    """The oldest `inputs` of the pending input, then the oldest `mails`, enter history."""

    inputs: int = 0
    mails: int = 0


@frozen
class ItemRecorded(Record):
    """The model's output, seeded history, or a note from the runtime."""

    item: ResponseItem


@frozen
class PartialTextKept(Record):
    item_id: str
    text: str


@frozen
class RequestOpened(Record):
    request: Request


@frozen
class AnswerGiven(Record):
    request_id: str
    answer: Json
    by: str | None = None


@frozen
class CallStarted(Record):
    """Flushed before the tool runs."""

    call_id: str
    idempotent: bool = False


@frozen
class CallPutOff(Record):
    """The turn was stopped while the call's start was being flushed, so it never ran."""

    call_id: str


@frozen
class CallFinished(Record):
    call_id: str
    status: CallStatus
    output: ToolOutput


@frozen
class UsageRecorded(Record):
    usage: Usage


@frozen
class StepEnded(Record):
    """The outputs of the calls so far enter history, in call order."""


@frozen
class TurnEnded(Record):
    at_ms: int
    aborted: AbortReason | None = None
    error: TurnError | None = None
    aborted_by: str | None = None


@frozen
class TurnRecovered(Record):
    """The open turn, or else the interrupted last one, runs again with these settings."""

    settings: Settings


@frozen
class Compacted(Record):
    """Holds only what is new. The prompts to keep follow from `kept_tokens`."""

    item_id: str
    summary: str
    kept_tokens: int


@frozen
class RolledBack(Record):
    num_turns: int


@frozen
class MemoryModeSet(Record):
    mode: MemoryMode


@frozen
class ReviewEntered(Record):
    request: ReviewRequest


@frozen
class ReviewExited(Record):
    """The result enters history, or else a note that there is none."""

    output: ReviewOutput | None = None


@frozen
class AgentSpawned(Record):
    path: str
    thread_id: str


@frozen
class AgentClosed(Record):
    path: str


@frozen
class ChildUsageRecorded(Record):
    """Tokens that a thread below this one spent."""

    usage: Usage
