"""What a thread reports to a `trace=` callback, in the order in which it happens."""

from typing import Literal

from .data import frozen
from .events import Event
from .inputs import Input, Mail
from .ops import Submission
from .tagged import Json, JsonObject, Tagged
from .turns import ThreadEnd, TurnKind


class TraceEntry(Tagged):
    __slots__ = ()
    thread_id: str


@frozen
class LastTurn:
    """A stored turn that is unfinished or, if it has `ended`, was interrupted."""

    id: str
    kind: TurnKind
    model: str
    ended: bool = False
    output_schema: JsonObject | None = None
    pending: tuple[Input, ...] = ()


@frozen
class Found:
    """What a resumed thread found waiting, so that a trace can begin there."""

    last_turn: LastTurn | None = None
    mailbox: tuple[Mail, ...] = ()


@frozen
class Opened(TraceEntry):
    """A sub-agent names its parent, and how many sub-agents of its tree may run at once."""

    thread_id: str
    resumed: bool
    found: Found | None = None
    parent_id: str | None = None
    max_running: int | None = None


@frozen
class Dispatched(TraceEntry):
    """The loop took up a submission."""

    thread_id: str
    submission: Submission


@frozen
class Replied(TraceEntry):
    """A reply slot was filled. `error` is the name of the exception's class."""

    thread_id: str
    id: str
    result: Json = None
    error: str | None = None


@frozen
class Emitted(TraceEntry):
    thread_id: str
    event: Event


@frozen
class ModelRequested(TraceEntry):
    thread_id: str
    turn_id: str
    model: str


@frozen
class ModelEnded(TraceEntry):
    """A request is over, and its connection is free. Its items were reported as events.

    `continued`: the model asked for another step. `retrying`: it failed, and will be sent again.
    `cut_short`: the turn hung up to read its mail. `cancelled`: the turn is being stopped.
    """

    thread_id: str
    turn_id: str
    outcome: Literal["completed", "continued", "retrying", "failed", "cut_short", "cancelled"]


@frozen
class Decided(TraceEntry):
    """An extension, such as the guardian, gave a call its yes or no in the client's place."""

    thread_id: str
    turn_id: str
    call_id: str
    approved: bool


@frozen
class ToolBegan(TraceEntry):
    """The tool's own code is about to run."""

    thread_id: str
    turn_id: str
    call_id: str
    gated: bool
    parallel: bool


@frozen
class ToolEnded(TraceEntry):
    """The tool's own code returned, raised or gave way to cancellation."""

    thread_id: str
    turn_id: str
    call_id: str


@frozen
class FlushBegan(TraceEntry):
    """Everything recorded so far is on its way to the store."""

    thread_id: str


@frozen
class FlushEnded(TraceEntry):
    thread_id: str
    ok: bool


@frozen
class HookCalled(TraceEntry):
    """Reported once for each point of the life cycle, however many extensions there are.

    A hook whose name does not begin with `on_` is reported only if an extension has it.
    """

    thread_id: str
    hook: str
    turn_id: str | None = None


@frozen
class Draining(TraceEntry):
    """While `on`, the worker is about to go, and starts no turn in this thread."""

    thread_id: str
    on: bool


@frozen
class StageBegan(TraceEntry):
    """Teardown has cancelled a running service. `stage` is a name from `Stage`, in lower case."""

    thread_id: str
    stage: str


@frozen
class StageEnded(TraceEntry):
    """That service has stopped, or teardown has given up waiting for it."""

    thread_id: str
    stage: str


@frozen
class ClaimLost(TraceEntry):
    """Another worker has the thread. To it this one has died, so its trace ends here."""

    thread_id: str


@frozen
class Closed(TraceEntry):
    thread_id: str
    end: ThreadEnd
