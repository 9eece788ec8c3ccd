"""A thread's state, and what each record does to it."""

from collections.abc import Mapping
from typing import NamedTuple

from attrs import Factory, define

from ..protocol import records
from ..protocol.errors import RolloutDamaged
from ..protocol.inputs import ContextEntry, Input, TurnStartOptions, UserInput
from ..protocol.items import Call, Message, Reasoning, ResponseItem, ToolOutput, text_of
from ..protocol.turns import (
    AgentMessageItem,
    ReasoningItem,
    ToolCallItem,
    Turn,
    TurnItem,
    TurnKind,
    TurnStatus,
)
from ..protocol.usage import NO_USAGE, Usage
from .backlog import Backlog
from .rendering import render


class Receipt(NamedTuple):
    """What became of the input that carried a `client_id`."""

    digest: str | None
    turn_id: str
    started: bool


@define
class OpenCall:
    """A call of the current step. `position` is that of its entry in the turn's items."""

    call: Call
    position: int
    started: bool = False
    output: ToolOutput | None = None


@define
class OpenTurn:
    """A turn with no terminal record: running here, or left behind by a worker that died."""

    id: str
    kind: TurnKind
    options: TurnStartOptions
    root_turn_id: str | None
    started_at_ms: int
    items: list[TurnItem] = Factory(list)
    pending: Backlog[records.InputAccepted] = Factory(Backlog[records.InputAccepted])
    calls: dict[str, OpenCall] = Factory(dict)
    usage: Usage = NO_USAGE
    last_agent_message: str | None = None

    def view(self, ended: records.TurnEnded | None = None) -> Turn:
        waiting = tuple([accepted.input for accepted in self.pending])
        return Turn(
            self.id,
            self.kind,
            _status(ended),
            tuple(self.items),
            self.usage,
            self.last_agent_message,
            error=ended.error if ended else None,
            pending=() if ended else waiting,
            undelivered=waiting if ended else (),
            parent_turn_id=self.options.parent_turn_id,
            root_turn_id=self.root_turn_id,
            started_at_ms=self.started_at_ms,
            completed_at_ms=ended.at_ms if ended else None,
        )


def _status(ended: records.TurnEnded | None) -> TurnStatus:
    if ended is None:
        return "in_progress"
    return "interrupted" if ended.aborted else "failed" if ended.error else "completed"


class ThreadState:
    """Everything about a thread that outlives its process."""

    def __init__(self, created: records.ThreadCreated) -> None:
        self.created = created
        self.settings = created.settings
        self.additional_context: Mapping[str, ContextEntry] = {}
        self.items: list[ResponseItem] = []
        self.ended_turns: list[Turn] = []
        self.open_turn: OpenTurn | None = None
        self.mailbox: Backlog[records.MailReceived] = Backlog()
        self.receipts: dict[str, Receipt] = {}
        self.call_ids: set[str] = set()
        self.usage = NO_USAGE

    @property
    def history(self) -> tuple[ResponseItem, ...]:
        """`items`, well formed even in mid-step: a call shows once it has its output."""
        calls = self.open_turn.calls.values() if self.open_turn else ()
        if not calls:
            return tuple(self.items)
        running = {id(entry.call) for entry in calls if entry.output is None}
        return (*(item for item in self.items if id(item) not in running), *self._outputs())

    @property
    def has_trigger_mail(self) -> bool:
        return any(received.mail.trigger_turn for received in self.mailbox)

    def apply(self, record: records.Record) -> None:
        match record:
            case records.ItemRecorded():
                self._add_item(record.item)
            case records.InputAccepted():
                self._accept(record)
            case records.InputDelivered():
                self._deliver(record.inputs, record.mails)
            case records.TurnOpened() if self.open_turn is None:
                options = record.options
                self.open_turn = OpenTurn(
                    record.turn_id, record.kind, options, options.root_turn_id, record.at_ms
                )
            case records.TurnEnded():
                self._end_turn(record)
            case records.UsageRecorded():
                self._turn.usage += record.usage
                self.usage += record.usage
            case records.CallStarted():
                self._turn.calls[record.call_id].started = True
            case records.CallFinished():
                self._finish_call(record)
            case records.StepEnded():
                self.items += self._outputs()
                self._turn.calls.clear()
                self._turn.last_agent_message = None
            case records.PartialTextKept():
                self._turn.items.append(AgentMessageItem(record.item_id, record.text, partial=True))
            case records.MailReceived():
                self.mailbox.add(record)
            case records.SettingsChanged():
                self.settings = record.settings
            case records.ContextChanged():
                self.additional_context = record.context
            case records.RootBecameAmbiguous():
                self._turn.root_turn_id = None
            case records.RequestOpened() | records.AnswerGiven():
                pass  # Kept as the account of who allowed what.
            case _:
                raise RolloutDamaged(f"{record.tag} is out of place")

    @property
    def _turn(self) -> OpenTurn:
        if self.open_turn is None:
            raise RolloutDamaged("no turn is open")
        return self.open_turn

    def _add_item(self, item: ResponseItem) -> None:
        self.items.append(item)
        if isinstance(item, Call):
            self.call_ids.add(item.call_id)
        if (turn := self.open_turn) is None:
            return
        if isinstance(item, Message) and item.role == "assistant":
            turn.last_agent_message = text = item.text
            turn.items.append(AgentMessageItem(item.id or "", text, item.phase))
        elif isinstance(item, Reasoning):
            turn.items.append(ReasoningItem(item.id or "", text_of(item.summary)))
        elif isinstance(item, Call):
            turn.calls[item.call_id] = OpenCall(item, len(turn.items))
            turn.items.append(ToolCallItem(item.call_id, item.name, item.arguments))

    def _finish_call(self, record: records.CallFinished) -> None:
        entry = self._turn.calls[record.call_id]
        entry.output, call = record.output, entry.call
        self._turn.items[entry.position] = ToolCallItem(
            call.call_id, call.name, call.arguments, record.status, record.output
        )

    def _outputs(self) -> list[ResponseItem]:
        calls = self._turn.calls.values()
        return [entry.call.answered(entry.output) for entry in calls if entry.output is not None]

    def _accept(self, accepted: records.InputAccepted) -> None:
        turn = self._turn
        turn.pending.add(accepted)
        if (client_id := _client_id(accepted.input)) is not None:
            self.receipts[client_id] = Receipt(accepted.digest, turn.id, accepted.id == turn.id)

    def _deliver(self, inputs: int, mails: int) -> None:
        turn = self._turn
        for _ in range(inputs):
            accepted = turn.pending.take()
            self._show(accepted.id, accepted.input)
        for _ in range(mails):
            received = self.mailbox.take()
            self._show(received.id, received.mail)
            if received.root_turn_id not in (None, turn.root_turn_id):
                turn.root_turn_id = None  # MAIL-15

    def _show(self, input_id: str, given: Input) -> None:
        message, item = render(input_id, given)
        if message is not None:
            self.items.append(message)
        if item is not None:
            self._turn.items.append(item)

    def _end_turn(self, record: records.TurnEnded) -> None:
        if self._turn.calls:
            raise RolloutDamaged("a turn ends in mid-step")
        turn = self._turn.view(record)
        self.ended_turns.append(turn)
        self.open_turn = None
        # What is handed back may be sent again, so forget having seen it.
        for given in turn.undelivered:
            self.additional_context = {}
            if (client_id := _client_id(given)) is not None:
                del self.receipts[client_id]


def _client_id(given: Input) -> str | None:
    return given.client_id if isinstance(given, UserInput) else None
