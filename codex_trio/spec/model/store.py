"""Records, flushes and crashes."""

from ..ledger import Ledger
from .duties import try_fulfil
from .state import Action, Disk, Forbidden, Input, Left, Move, Saving, State, Stored, Turn, forbid


def stored(state: State) -> Stored:
    turn = state.turn
    left = Left(*turn[:5]) if turn else state.left
    return Stored(left, state.mailbox, state.receipts)


def record(state: State) -> State:
    """Append the records that lead to this state."""
    versions, flushing, _, failure, _ = state.disk
    return state._replace(disk=Disk((*versions, stored(state)), flushing, True, failure))


def hand_back(receipts: Ledger, inputs: tuple[Input, ...]) -> Ledger:
    """G3: input that was handed back may be sent again."""
    for input in inputs:
        if input.client_id is not None:
            receipts = receipts.put(input.client_id, None)
    return receipts


def stored_after(state: State, turn: Turn) -> Stored:
    """What is stored once the turn has its terminal record."""
    left = Left(*turn[:4], ended=True) if turn.stop == "interrupted" else None
    return Stored(left, state.mailbox, hand_back(state.receipts, turn.pending))


def survivors(state: State) -> tuple[Stored, ...]:
    """What a crash may leave. A terminal record is written some time before its event."""
    turn = state.turn
    if turn and not turn.calls and (turn.stop or turn.phase not in ("opening", "streaming")):
        return (*state.disk.versions, stored_after(state, turn))
    return state.disk.versions


def die(state: State, action: Action) -> Move:
    if action.value not in survivors(state):
        raise Forbidden("G9", "a crash to leave every flushed record, and a prefix of the rest")
    return State(approved=state.approved, disk=Disk((action.value,)), waived=state.waived), ("G9",)


def forget_mail(state: State, action: Action) -> Move:
    """Codex drops the oldest mail with an aborted turn, and all of it with a worker."""
    forbid(state, "G3", "mail to be kept")
    return state._replace(mailbox=state.mailbox[action.value :]), ()


def flush_began(state: State, action: Action) -> Move:
    versions, flushing, _, failure, _ = state.disk
    if flushing is not None and failure is None:
        raise Forbidden("EVENT-14", "one flush at a time")
    disk, turn = Disk(versions, len(versions) - 1, False, failure), state.turn
    if turn:
        turn = _advance(turn, "unsaved", "flushing", ending=_awaits_flush(state, turn))
    return state._replace(disk=disk, turn=turn), ()


def flush_ended(state: State, action: Action) -> Move:
    versions, flushing, dirty, failure, given_up = state.disk
    if flushing is None:
        if state.phase == "closed":
            return state, ()
        raise Forbidden("EVENT-14", "a flush to begin before it ends")
    if action.value:
        disk = Disk(versions[flushing:], None, dirty, None, given_up)
    else:
        disk = Disk(versions, None, True, failure or "silent", given_up)
    turn = state.turn and _advance(state.turn, "flushing", "saved" if action.value else "unsaved")
    return state._replace(disk=disk, turn=turn), ("EVENT-14",)


def warning(state: State, action: Action) -> Move:
    """A warning may come at any time. One about a flush lets a turn end unsaved (TASK-7)."""
    if move := try_fulfil(state, action._replace(kind="complaint")):
        return move
    disk, turn = state.disk, state.turn
    of_ending = turn and turn.id == action.id and (turn.stop or turn.phase == "ending")
    if disk.dirty and action.id and turn:  # A deadline can pass before its flush has even begun.
        of_ending = of_ending or action.id in (turn.id, *(duty.action.id for duty in state.life))
    if not (of_ending or disk.failure or disk.flushing is not None or "flush" in state.waived):
        return state, ()
    if turn and _awaits_flush(state, turn):
        turn = turn._replace(ending="saved")
    return state._replace(disk=disk._replace(failure="reported"), turn=turn), ("TASK-7",)


def _awaits_flush(state: State, turn: Turn) -> bool:
    """Whether a flush that begins now may be the one for an ending or a hand-over."""
    if turn.stop:
        return not turn.calls
    return turn.phase in ("opening", "ending") or state.waiting is not None


def _advance(turn: Turn, old: Saving, new: Saving, *, ending: bool = True) -> Turn:
    if turn.calls:
        calls = [call._replace(start=new) if call.start == old else call for call in turn.calls]
        turn = turn._replace(calls=tuple(calls))
    return turn._replace(ending=new) if ending and turn.ending == old else turn
