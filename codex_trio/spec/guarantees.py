"""The guarantees once more, as a watcher of actions that shares no state with the model."""

from typing import NamedTuple

from .model.state import Action, Input, Op, State


class Broken(Exception):
    """Its argument is the guarantee, or "deadlock"."""


class Watcher(NamedTuple):
    running: str | None = None
    crashed: frozenset[str] = frozenset()  # Turns that may yet be closed or recovered.
    callers: frozenset[str] = frozenset()  # Submissions with an empty reply slot.
    held: tuple[tuple[str, str | None], ...] = ()  # Input, and the turn that accepted it.
    uncertain: frozenset[str] = frozenset()  # Input that a crash may or may not have kept.
    trigger_mail: frozenset[str] = frozenset()
    busy: frozenset[str] = frozenset()  # Running tools, and "model".
    asking: frozenset[str] = frozenset()
    approved: frozenset[str] = frozenset()
    unflushed: frozenset[str] = frozenset()  # Ids of inputs, calls and turns.
    flushing: frozenset[str] = frozenset()
    closing: bool = False
    sent: frozenset[str] = frozenset()  # Every id that a turn or an input could have.

    def after(self, action: Action) -> "Watcher":
        kind, id, value = action
        match kind:
            case "submit":
                return self._replace(callers=self.callers | {id})
            case "dispatch":
                return self._dispatched(value)
            case "reply":
                return self._replied(id, value)
            case "schedule":
                _check("CLOSE-1", not self.closing)
                return self._replace(sent=self.sent | {id})
            case "close" | "hand_over":
                return self._replace(closing=True)
            case "started":
                _check("G1", self.running is None)
                crashed, unflushed = self.crashed - {id}, self.unflushed | {id}
                return self._replace(running=id, crashed=crashed, unflushed=unflushed)
            case "delivered":
                _check("G1", self.running == id)
                return self._consumed(value)
            case "model_requested":
                _check("G1", self.running == id)
                return self._replace(busy=self.busy | {"model"})
            case "model_ended" | "tool_ended":
                return self._replace(busy=self.busy - {"model" if kind == "model_ended" else value})
            case "called":
                return self._replace(unflushed=self.unflushed | {value.id})
            case "asked":
                return self._replace(asking=self.asking | {value.id})
            case "answered" | "withdrawn":
                return self._replace(asking=self.asking - {value})
            case "tool_began":
                call_id, gated, _ = value
                _check("G5", not gated or call_id in self.approved)
                _check("G7", call_id not in self.unflushed | self.flushing)
                return self._replace(busy=self.busy | {call_id}, approved=self.approved - {call_id})
            case "finish":
                return self._replace(unflushed=self.unflushed | {id})
            case "flush_began":
                return self._replace(unflushed=frozenset(), flushing=self.unflushed)
            case "flush_ended":
                lost = frozenset() if value else self.flushing
                return self._replace(unflushed=self.unflushed | lost, flushing=frozenset())
            case "warning" if self.running:
                turn = {self.running}
                return self._replace(unflushed=self.unflushed - turn, flushing=self.flushing - turn)
            case "ended":
                return self._ended(action)
            case "die" | "closed":
                return self._gone(action)
        return self

    def _dispatched(self, op: Op) -> "Watcher":
        _check("CLOSE-1", not self.closing)
        new = self._replace(closing=op.kind == "shutdown", sent=self.sent | {op.id})
        if op.slot:
            new = new._replace(callers=self.callers | {op.id})
        if op.decision == "yes" and isinstance(op.key, tuple) and op.key[1] in self.asking:
            return new._replace(approved=self.approved | {op.key[1]})
        if op.input and op.input.kind == "trigger_mail":
            return new._replace(trigger_mail=self.trigger_mail | {op.id})
        if op.input and op.input.kind == "user":
            held = (*self.held, (op.id, None))
            return new._replace(held=held, unflushed=self.unflushed | {op.id})
        return new

    def _replied(self, id: str, reply: tuple[str, ...]) -> "Watcher":
        _check("G4", id in self.callers)
        held = self.held
        if held and held[-1] == (id, None):
            held = held[:-1] + (((id, reply[1]),) if reply[0] in ("started", "steered") else ())
        return self._replace(callers=self.callers - {id}, held=held)

    def _consumed(self, input: Input) -> "Watcher":
        """In a search, an input's text is its submission's id."""
        if input.kind != "user":
            return self._replace(trigger_mail=self.trigger_mail - {input.text})
        if input.text in self.uncertain:
            return self._replace(uncertain=self.uncertain - {input.text})
        _check("G3", bool(self.held) and self.held[0][0] == input.text)
        return self._replace(held=self.held[1:])

    def _ended(self, action: Action) -> "Watcher":
        _, id, ending = action
        _check("G1", id == self.running or id in self.crashed)
        _check("G2", not self.busy or ending.stragglers)
        _check("G5", not self.asking)
        _check("G9", id in self.crashed or id not in self.unflushed | self.flushing)
        new = self._replace(running=None, crashed=self.crashed - {id}, approved=frozenset())
        for input in ending.undelivered:
            new = new._consumed(input)
        _check("G3", all(turn != id for _, turn in new.held))
        return new._replace(busy=frozenset())

    def _gone(self, action: Action) -> "Watcher":
        _check("G4", action.kind == "die" or not self.callers)
        if action.kind == "closed" and action.value:
            crashed = self.crashed | {self.running} if self.running else self.crashed
            return Watcher(None, crashed, held=self.held, uncertain=self.uncertain, sent=self.sent)
        left = action.value.left if action.kind == "die" else None
        if left and not left.ended:
            kept, unsaved = {input.text for input in left.pending}, self.unflushed | self.flushing
            for text, turn in self.held:
                _check("G9", turn != left.id or text in kept or text in unsaved)
        return Watcher(crashed=self.sent, uncertain=self.sent, sent=self.sent)

    def check_rest(self, state: State) -> None:
        """Nothing can happen until a client acts."""
        _check("G4", not self.callers)
        _check("deadlock", not self.closing)
        _check("deadlock", self.running is None or bool(self.asking))
        if self.running is None and state.phase == "open":
            is_held = state.left is not None and not state.left.ended  # For an unfinished turn.
            _check("MAIL-4", is_held or not self.trigger_mail)
            _check("G3", all(turn in self.crashed for _, turn in self.held))


def _check(guarantee: str, holds: bool) -> None:
    if not holds:
        raise Broken(guarantee)
