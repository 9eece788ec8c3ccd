"""Following one thread through a trace."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..protocol import ops
from ..protocol.trace import Dispatched, Emitted, Opened, TraceEntry
from .doubt import Doubt
from .errors import Place, Violation
from .infer import Unseen, advance, after_crash, distinct, explain, with_release, with_unseen
from .ledger import Ledger
from .liveness import insist_on_rest, may_be_waiting
from .model.state import DIED, Action, Disk, Forbidden, Input, Op, State, Stored
from .observe import abstract_found
from .settings_watch import SettingsWatch

_UNSUPPORTED = ("UnsupportedOperation",)
#: Stand-ins for mail from before the trace began, and for a turn that died before it was named.
_OLD_MAIL = (Input("trigger_mail", "(old mail)"), Input("mail", "(old mail)"))
_UNNAMED = "(unnamed)"
#: Each crash can multiply the possible states. Past this many, client ids are forgotten.
_MAX_STATES = 32
_SPECIAL = frozenset({"dispatch", "open", "die", "started", "applied", "hook", "delivered"})
_WORK = frozenset({"configured", "started", "model_requested", "ended", "delivered"})


class Terms(NamedTuple):
    """What a trace shows, and what it is held to."""

    waived: frozenset[str]
    unseen: Unseen | None
    slots_known: bool
    opens_logged: bool
    ops: Collection[str] | None


class Follower:
    """Holds every state that the thread could be in. With a full trace, that is mostly one."""

    def __init__(self, terms: Terms, used: Counter[tuple[str, ...]]) -> None:
        self.states = [State(waived=terms.waived)]
        self._terms = terms
        self._used = used
        self._settings = SettingsWatch(hooks_logged="hook" not in terms.waived)
        self._submissions: set[str] = set()
        self._answered: set[str] = set()
        self._turns: set[str] = set()
        self._mail: set[Input] = set()
        self._is_new = True
        self._has_past = False  # It did things that the trace does not show.
        self._may_close_old_turn = False
        self._in_hook = False
        self._loop_in_hook = False  # A turn goes on beside on_config_changed.
        self._is_screened = False  # An extension may refuse the next Op.
        self._backing_off = False
        self._doubt: Doubt | None = None
        self._held: list[tuple[Place, Action]] | None = None
        self._unless_teardown: Violation | None = None

    def feed(self, place: Place, entry: TraceEntry, action: Action) -> None:
        kind = action.kind
        if kind == "loose" or kind == "noted":
            id = action.id if action.id in self._turns else ""
            action = Action("noted", id, action.value) if kind == "noted" else Action("shown", id)
        elif kind in _SPECIAL:
            if (noticed := self._notice(place, entry, action)) is None:
                return
            action = noticed
        elif kind == "reply":
            # A recovery that dies in the queue has the id of an earlier submission (RECOVER-1).
            if action.id in self._answered and action.value != DIED:
                raise Forbidden("QUEUE-5", "one reply to each submission")
            self._answered.add(action.id)
        elif kind == "model_ended":
            self._backing_off = action.value == "retrying"
        elif kind == "configured" and not self._terms.opens_logged:
            self._open(place, resumed=not self._is_new)
        if kind in _WORK or (kind == "error" and action.id in self._turns):
            self._in_hook = False
        if self._may_close_old_turn and self._is_for_old_turn(action):
            return
        if self._held is None:
            self._take(place, action)
        else:
            self._hold(place, action)

    def _notice(self, place: Place, entry: TraceEntry, action: Action) -> Action | None:
        """Note what an entry says beyond its action. Gives the action, if it is still to take."""
        kind, id, value = action
        if kind == "hook":
            if value == "on_config_changed":
                self._used[self._settings.hook_called()] += 1
                self._loop_in_hook = True
                return None
            if value == "on_thread_stop":
                self._unless_teardown = None
            self._in_hook = True
            if not value.startswith("on_"):  # It has no fixed place in the life cycle.
                self._is_screened |= value == "before_input"
                return None
        elif kind == "started":
            self._turns.add(id)
            self._may_close_old_turn = False
        elif kind == "open":
            self._open(place, resumed=value)
            return None
        elif kind == "die":
            self.crash()
            return None
        elif isinstance(entry, Dispatched):
            return self._dispatched(entry.submission.op, value)
        elif kind == "applied" and isinstance(entry, Emitted):
            self._used[self._settings.applied(entry.event.msg)] += 1
        return action

    def _dispatched(self, source: ops.Op, op: Op) -> Action:
        if op.id in self._submissions and op.kind != "recover":
            raise Forbidden("QUEUE-1", "a new id for each submission")
        self._submissions.add(op.id)
        self._answered.discard(op.id)
        self._settings.dispatched(source)
        self._loop_in_hook = False
        if self.states[0].turn is None and self._held is None:  # Only a turn's hooks overlap it.
            self._in_hook = False
        if op.kind == "mail" and op.input:
            self._mail.add(op.input)
        if not self._terms.slots_known:
            op = op._replace(slot=None)
        if self._terms.ops is not None and op.kind != "unknown":
            op = op if source.tag in self._terms.ops else op._replace(refusal=_UNSUPPORTED)
        return Action("dispatch", op.id, op)

    def _take(self, place: Place, action: Action, scheduled: str | None = None) -> None:
        try:
            if self._doubt is None or not self._settle_doubt(self._doubt, action):
                self._advance(place, action, scheduled)
        except Forbidden as forbidden:
            blames_teardown = forbidden.rule == "CLOSE-10" and self._unless_teardown
            raise blames_teardown or Violation(place, forbidden) from None
        if scheduled is None and self._held is None:
            for state in self.states:
                if state.wake:
                    self._held = []

    def _settle_doubt(self, doubt: Doubt, action: Action) -> bool:
        if doubt.outlasts(action):
            doubt.since.append(action)
            return False
        self._doubt = None
        ops_known = self._terms.ops is not None
        states = doubt.settle(self.states, action, ops_known=ops_known, has_past=self._has_past)
        self.states = states or self.states
        return states is not None

    def _advance(self, place: Place, action: Action, scheduled: str | None) -> None:
        before = self.states
        if (op := before[0].waiting) and (op.kind, op.id) == ("suspend", action.id):
            before = with_release(before)
        if self._terms.unseen:
            before = with_unseen(before, self._terms.unseen)
        if len(before) == 1 and not self._has_past and not self._terms.unseen:
            state, rules = explain(before[0], action, scheduled)
            self.states = [state]
        else:
            self.states, rules = advance(before, self._readings(action), scheduled)
        if rules:
            self._used[rules] += 1
            if rules[0] == "CLOSE-5":
                self._suspect(place, before[0], action)
            if isinstance(entry := place[1], Dispatched):
                self._doubt = Doubt(before, action.value, entry.submission.op, self._is_screened)
                self._is_screened = False

    def _readings(self, action: Action) -> Sequence[Action]:
        kind, id, value = action
        readings = [action]
        if kind == "dispatch" and value.client_id is not None:
            if "G3" in self._terms.waived:  # A resend may be taken as new input.
                readings.append(Action(kind, id, value._replace(client_id=None)))
            if self._has_past and not value.slot:  # It may be a resend, which does nothing.
                readings.append(Action(kind, id, Op("other", id, slot=False)))
        is_mail = kind == "delivered" and value.kind != "user"
        if is_mail and self._has_past and value not in self._mail:
            readings += [Action(kind, id, mail) for mail in _OLD_MAIL]
            readings.append(Action("noted", id))
        return readings

    def _suspect(self, place: Place, state: State, action: Action) -> None:
        """Teardown was only inferred. If the thread then lives on, this entry was the fault."""
        if action.kind in ("model_ended", "withdrawn", "call_closed", "ended"):
            try:
                explain(state._replace(phase="closing"), action)
            except Forbidden as forbidden:
                self._unless_teardown = Violation(place, forbidden)

    # A turn for mail has no known id until it announces itself, so entries wait until then

    def _hold(self, place: Place, action: Action) -> None:
        assert self._held is not None
        self._held.append((place, action))
        if action.kind == "started" or action.value == "on_turn_start":
            by_client = any(held[:2] == ("dispatch", action.id) for _, held in self._held)
            self._release(None if by_client else action.id)
        elif action.kind in ("shutdown_complete", "closed") or action.value == "on_thread_stop":
            self._release(None)

    def _release(self, scheduled: str | None) -> None:
        for place, action in self._held or ():
            self._take(place, action, scheduled)
        self._held = None

    # Opening and crashing

    def _open(self, place: Place, *, resumed: bool) -> None:
        self.crash()
        if resumed and self._is_new:
            self._has_past = self._may_close_old_turn = True
            self.states = [self.states[0]._replace(waived=self._terms.waived | {"past"})]
            pasts = [Stored(), *(Stored(mailbox=(mail,)) for mail in _OLD_MAIL)]
            if isinstance(entry := place[1], Opened) and entry.found is not None:
                pasts, self._may_close_old_turn = [abstract_found(entry.found)], False
                self._mail.update(pasts[0].mailbox)
            self.states = [self.states[0]._replace(disk=Disk((past,))) for past in pasts]
        self._is_new = False
        self._settings.reopened()
        self._take(place, Action("open", "", resumed))

    def crash(self) -> None:
        """Lose whatever a crash may lose. After a clean close, that is nothing."""
        if self._held is not None:
            replies = (action.value for _, action in self._held if action.kind == "reply")
            self._release(next((reply[-1] for reply in replies if len(reply) > 1), _UNNAMED))
            self._may_close_old_turn = True
        self._doubt = self._unless_teardown = None
        if any(state.phase != "closed" or state.disk.versions[1:] for state in self.states):
            self.states = distinct(map(self._forgetful, after_crash(self.states)))

    def _forgetful(self, state: State) -> State:
        [stored] = state.disk.versions
        if stored.left and stored.left.id == _UNNAMED:
            stored = stored._replace(left=None)
        if len(self.states) > _MAX_STATES:
            self._has_past, stored = True, stored._replace(receipts=Ledger())
        return state._replace(disk=Disk((stored,)))

    def _is_for_old_turn(self, action: Action) -> bool:
        known = action.id in self._turns or action.id in self._submissions
        closes = action.kind in ("ended", "call_closed", "withdrawn")
        return closes and not known and not self._is_left(action.id)

    def _is_left(self, turn_id: str) -> bool:
        return any(d.action.id == turn_id for state in self.states for d in state.life)

    @property
    def is_in_regular_turn(self) -> bool:
        turn = self.states[0].turn
        return turn is None or turn.kind == "regular" or self._held is not None

    # Obligations

    def check_rest(self, place: Place, *, timers: bool, final: bool = False) -> None:
        if timers and self._may_be_waiting():
            return
        self._release(None)
        states = self.states
        refusals = []
        for state in with_unseen(states, self._terms.unseen) if self._terms.unseen else states:
            try:
                insist_on_rest(state)
                if final and state.turn:
                    raise Forbidden("TASK-12", f"a terminal event for turn {state.turn.id!r}")
                return
            except Forbidden as forbidden:
                refusals.append(forbidden)
        raise self._unless_teardown or Violation(place, refusals[0])

    def _may_be_waiting(self) -> bool:
        flushing = any(action.kind == "flush_began" for _, action in self._held or ())
        if self._in_hook or self._loop_in_hook or flushing:
            return True
        return any(may_be_waiting(state, backing_off=self._backing_off) for state in self.states)
