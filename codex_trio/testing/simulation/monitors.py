"""Checks on what a trace cannot show, or where it would only be the engine's own word."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from ...engine.session import Session
from ...ports import ModelRequest
from ...protocol import events, ops, records, trace
from ...protocol.errors import CodexError, InvalidRequest
from ...protocol.items import ResponseItem
from ...rollout import ThreadState, check_well_formed
from ...spec import Violation
from .. import scheduling
from .store import SimStore


class Broken(AssertionError):
    """A guarantee does not hold."""

    def __init__(self, rule: str, what: str) -> None:
        super().__init__(f"{rule} is broken: {what}")
        self.rule = rule


def failure_kind(error: BaseException) -> Hashable:
    """While minimising, a failure stays the same as long as it breaks the same rule."""
    return error.rule if isinstance(error, Broken | Violation) else scheduling.failure_kind(error)


class Monitors:
    """Shared by the workers of one simulation. `used` counts the checks of each rule."""

    def __init__(self, store: SimStore) -> None:
        self.used: Counter[str] = Counter()
        self._store = store
        self._begun: set[tuple[str, str]] = set()
        self._has_stragglers = False
        self._warned: set[str] = set()
        self._history_before: dict[str, tuple[ResponseItem, ...]] = {}
        self._rolling_back: dict[str, list[str]] = {}

    def require(self, rule: str, holds: object, what: str) -> None:
        self.used[rule] += 1
        if not holds:
            raise Broken(rule, what)

    def model_requested(self, request: ModelRequest) -> None:
        self.used["G6"] += 1
        try:
            check_well_formed(request.input)
        except InvalidRequest as error:
            raise Broken("G6", f"the model was sent ill-formed history: {error}") from None

    def tool_began(self, entry: trace.ToolBegan) -> None:
        starts = [
            record
            for record in self._store.records(entry.thread_id)
            if isinstance(record, records.CallStarted | records.CallPutOff)
            and record.call_id == entry.call_id
        ]
        start = starts[-1] if starts else None
        if not isinstance(start, records.CallStarted):
            raise Broken("G7", f"call {entry.call_id} ran before its start was stored")
        key = entry.thread_id, entry.call_id
        self.require("G7", start.idempotent or key not in self._begun, f"{entry.call_id} ran twice")
        self._begun.add(key)

    def emitted(self, entry: trace.Emitted) -> None:
        msg = entry.event.msg
        if isinstance(msg, events.Warning):
            self._warned.add(entry.event.id)
        elif isinstance(msg, events.Error):
            self.require("TASK-17", not msg.message.startswith("The turn crashed"), msg.message)
        elif isinstance(msg, events.TerminalEvent) and msg.turn_id not in self._warned:
            is_stored = _has_ended(self._store.records(entry.thread_id), msg.turn_id)
            self.require("G9", is_stored, f"the end of {msg.turn_id} was announced but not stored")

    def opened(self, session: Session, loaded: Iterable[Session]) -> None:
        if session.family.parent is not None:
            root, limits = session.family.root, session.limits
            agents = sum(other.family.root is root for other in loaded) - 1
            fits = (
                agents <= limits.agents and session.family.path.count("/") <= 1 + limits.agent_depth
            )
            self.require("AGENT-3", fits, f"there is no room for {session.family.path}")

    def agent_closed(self, parent: Session) -> None:
        is_handing_over = parent.queue.is_open and not parent.slot.takes_mail
        self.require("AGENT-6", not is_handing_over, "a suspension went ahead with a live agent")

    def turn_ended(self, ending: events.TerminalEvent, session: Session) -> None:
        if isinstance(ending, events.TurnAborted) and ending.stragglers:
            self._has_stragglers = True
        is_alone = self._has_stragglers or not session.family.errands
        self.require("G2", is_alone, f"a reviewer or a guardian outlived turn {ending.turn_id}")

    def history_moved(self, entry: trace.TraceEntry, live: ThreadState) -> None:
        """A rollback leaves history as it was before the oldest turn that went."""
        match entry:
            case trace.HookCalled(hook="on_turn_start", turn_id=str(turn_id)):
                if live.open_turn is not None and not live.open_turn.was_recovered:
                    self._history_before[turn_id] = live.history
            case trace.Dispatched(submission=ops.Submission(id, ops.ThreadRollback())):
                self._rolling_back[id] = [turn.id for turn in live.turns]
            case trace.Emitted(event=events.Event(id, events.TokenCount())):
                for oldest in self._rolling_back.pop(id, [])[len(live.turns) :][:1]:
                    is_restored = self._history_before.get(oldest) in (None, live.history)
                    self.require("G6", is_restored, f"history is not as it was before {oldest}")

    def closed(self, live: ThreadState, *, all_saved: bool) -> None:
        """The stored thread must load, and be the live one."""
        if not (stored := self._store.records(live.created.thread_id)):
            self.require("G9", not (all_saved and live.turns), "turns were never stored")
            return
        header, *rest = stored
        assert isinstance(header, records.ThreadCreated)
        resumed = ThreadState(header)
        try:
            for record in rest:
                resumed.apply(record)
        except (CodexError, LookupError) as error:
            raise Broken("G6", f"the rollout cannot be loaded: {error!r}") from None
        for view in ("history", "turns", "settings", "usage", "receipts") if all_saved else ():
            is_same = getattr(resumed, view) == getattr(live, view)
            self.require("G6", is_same, f"the live and the resumed {view} differ")


def _has_ended(stored: Sequence[records.Record], turn_id: str) -> bool:
    has_ended = False
    for record in reversed(stored):
        if isinstance(record, records.TurnOpened) and record.turn_id == turn_id:
            return has_ended
        if isinstance(record, records.TurnEnded | records.TurnRecovered | records.TurnOpened):
            has_ended = has_ended or isinstance(record, records.TurnEnded)
            if isinstance(record, records.TurnRecovered) and not has_ended:
                return False
    return False
