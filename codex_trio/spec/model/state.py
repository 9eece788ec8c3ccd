"""The model's data. All of it is immutable and hashable."""

from collections.abc import Hashable
from typing import Any, Literal, NamedTuple, TypeAlias

from ..ledger import Ledger

#: An answer in words, such as ("started", turn id), ("not_idle",) or ("InvalidRequest",).
Reply: TypeAlias = tuple[str, ...]
#: How far a record is on its way to the store.
Saving: TypeAlias = Literal["unsaved", "flushing", "saved"]

#: As the value in a duty, it matches any value.
ANY = ...
DIED: Reply = ("InternalAgentDied",)
INVALID: Reply = ("InvalidRequest",)
OK: Reply = ("ok",)


class Action(NamedTuple):
    kind: str
    id: str = ""
    value: Any = None


class Duty(NamedTuple):
    rule: str
    action: Action
    optional: bool = False


class Input(NamedTuple):
    kind: Literal["user", "mail", "trigger_mail", "item"]
    text: str
    client_id: str | None = None


class Patch(NamedTuple):
    """Settings overrides. None keeps a value."""

    valid: bool = True
    model: str | None = None
    plan: bool | None = None


class Op(NamedTuple):
    kind: str
    id: str
    slot: bool | None = True  # Whether a caller awaits a reply; None if that is not known.
    input: Input | None = None  # None for an empty message.
    client_id: str | None = None
    content: Hashable = None  # What a resend must repeat.
    target: str | None = None  # The turn or request that it expects.
    schema: Hashable = None
    patch: Patch | None = None
    key: Hashable = None  # Which waiter an answer is for.
    decision: Literal["yes", "always", "no", "abort"] = "no"
    refusal: Any = None  # The Reply, if something outside the model refuses it, like a limit.


class Call(NamedTuple):
    id: str
    tool: str
    arguments: Hashable = None
    stage: Literal["waiting", "running", "ran"] = "waiting"
    verdict: Literal["yes", "no", "withdrawn"] | None = None
    start: Saving = "unsaved"
    parallel: bool = False


class Request(NamedTuple):
    id: str
    call_id: str
    key: Hashable
    whole_tool: bool = False  # The tool, not the arguments, decides which calls are identical.


class Ending(NamedTuple):
    reason: str  # "completed", "failed" or the reason for an abort.
    undelivered: tuple[Input, ...] = ()
    stragglers: bool = False


class Turn(NamedTuple):
    """It has one of `models`: settings given while it was unfinished may apply to it too."""

    id: str
    kind: str
    models: tuple[str, ...]
    schema: Hashable
    pending: tuple[Input, ...]
    #: "prompted" and "drained" have had their input, and go straight on to a step.
    phase: Literal["opening", "prompted", "between", "drained", "streaming", "halted", "ending"]
    prompt: bool = False  # It began with a user's message.
    more: Literal["must", "may", "no"] = "must"  # Whether there is a step to come, input aside.
    due: bool = False  # Input came during a step, so the next one has to take it.
    final: bool = False  # The last step gave a final message.
    calls: tuple[Call, ...] = ()
    requests: tuple[Request, ...] = ()
    report: Literal["hook", "error"] | None = None  # What is still owed for a failure.
    failed: bool | None = False  # None after an Error that may not be the turn's own.
    blocked: bool = False  # A call could not start, which may be what fails the turn.
    stop: str | None = None  # Why it was cancelled.
    stopped: bool = False  # It has noticed that, or has had the one step that may come first.
    ending: Saving = "unsaved"
    recovered: bool = False
    compacting: bool = False
    reviewing: bool = False  # It has entered review mode, and has yet to exit.


class Left(NamedTuple):
    """The last turn, if it is unfinished or was interrupted."""

    id: str
    kind: str
    models: tuple[str, ...]
    schema: Hashable
    pending: tuple[Input, ...] = ()
    ended: bool = False


class Stored(NamedTuple):
    """What a worker finds when it loads the thread."""

    left: Left | None = None
    mailbox: tuple[Input, ...] = ()
    receipts: Ledger = Ledger()


class Disk(NamedTuple):
    """`versions[0]` is safe; each later one adds a record. A crash leaves any one of them."""

    versions: tuple[Stored, ...] = (Stored(),)
    flushing: int | None = None  # The version on its way.
    dirty: bool = False  # There are records that no flush is taking care of.
    failure: Literal["silent", "reported"] | None = None
    given_up: bool = False  # An Error during teardown has said that the last flush failed.

    def __hash__(self) -> int:
        return hash(self[1:])  # There may be many versions.


class State(NamedTuple):
    phase: Literal["closed", "open", "closing", "done"] = "closed"
    queue: tuple[Op, ...] = ()
    loop: tuple[Duty, ...] = ()
    life: tuple[Duty, ...] = ()
    turn: Turn | None = None  # The slot.
    waiting: Op | None = None  # The Op in hand, if it waits for the slot to empty.
    left: Left | None = None
    mailbox: tuple[Input, ...] = ()
    wake: bool = False  # The mail scheduler is about to start a turn.
    draining: bool = False  # The worker is about to go, so no turn starts.
    stage: int = 0  # How far teardown has got with the services.
    stranded: bool = False  # A suspension failed after it had taken the turn.
    model: str = ""
    plan: bool | None = None  # None until a trace shows it.
    receipts: Ledger = Ledger()  # For each client id: its content and its first answer.
    trusted: Ledger = Ledger()  # Calls approved for the session.
    #: Calls that have had a yes, which a recovered turn may still hold. It outlives workers.
    approved: Ledger = Ledger()
    stragglers: tuple[tuple[str, str | None], ...] = ()  # (turn id, call id or None for the model)
    bygone: tuple[tuple[str, str | None], ...] = ()  # Those from before the thread was opened.
    disk: Disk = Disk()
    #: Guarantees that are not asked for, and any of "hook", "flush", "tool", "closed" not logged.
    #: With "past", the thread did things before the run began.
    waived: frozenset[str] = frozenset()


#: The next state, and the rules that led to it.
Move: TypeAlias = tuple[State, tuple[str, ...]]


class Forbidden(Exception):
    def __init__(self, rule: str, expected: str) -> None:
        self.rule = rule
        self.expected = expected


def forbid(state: State, rule: str, expected: str) -> None:
    """Break off, unless the rule is a guarantee that has been waived."""
    if rule not in state.waived:
        raise Forbidden(rule, expected)


def should_wake(state: State) -> bool:
    return not state.draining and has_trigger_mail(state)


def has_trigger_mail(state: State) -> bool:
    """While a turn is unfinished, mail belongs to it and triggers nothing (G3)."""
    left = state.left
    is_held = left and not left.ended and left.kind == "regular" and "G3" not in state.waived
    if not state.mailbox or is_held:
        return False
    return any(mail.kind == "trigger_mail" for mail in state.mailbox)
