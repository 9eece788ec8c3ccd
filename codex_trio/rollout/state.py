"""A thread's state, and what each record does to it."""

from collections.abc import Mapping
from typing import NamedTuple

from attrs import evolve

from ..protocol import records
from ..protocol.errors import RolloutDamaged
from ..protocol.inputs import ContextEntry, Input, UserInput
from ..protocol.items import Call, Message, Reasoning, ResponseItem, text_of
from ..protocol.review import ReviewOutput
from ..protocol.turns import (
    AgentMessageItem,
    CompactionItem,
    EnteredReviewItem,
    ExitedReviewItem,
    MemoryMode,
    ReasoningItem,
    ToolCallItem,
    Turn,
)
from ..protocol.usage import NO_USAGE
from .backlog import Backlog
from .history import History, Mark
from .open_turn import OpenCall, OpenTurn
from .rendering import render, render_review


class Receipt(NamedTuple):
    """What became of the input that carried a `client_id`."""

    digest: str | None
    turn_id: str
    started: bool


class KnownAgent(NamedTuple):
    """A sub-agent that has not been closed, and the turns of it that its parent has heard of."""

    thread_id: str
    reported: set[str]


class ThreadState:
    """Everything about a thread that outlives its process."""

    def __init__(self, created: records.ThreadCreated) -> None:
        self.created = created
        self.settings = created.settings
        self.memory_mode: MemoryMode = "enabled"
        self.additional_context: Mapping[str, ContextEntry] = {}
        self.context = History()
        self.ended_turns: list[Turn] = []
        self.open_turn: OpenTurn | None = None
        #: The last turn, if it was interrupted: it can be recovered by its id.
        self.interrupted_turn: OpenTurn | None = None
        self.mailbox: Backlog[records.MailReceived] = Backlog()
        self.receipts: dict[str, Receipt] = {}
        self.call_ids: set[str] = set()
        self.usage = NO_USAGE
        self.agents: dict[str, KnownAgent] = {}
        self._before_turns: list[Mark] = []

    @property
    def history(self) -> tuple[ResponseItem, ...]:
        """The context, well formed even in mid-step: a call shows once it has its output."""
        items = self.context.items
        calls = self.open_turn.calls.values() if self.open_turn else ()
        if not calls:
            return tuple(items)
        running = {id(entry.call) for entry in calls if entry.output is None}
        return (*(item for item in items if id(item) not in running), *self._outputs())

    @property
    def turns(self) -> tuple[Turn, ...]:
        opened = self.open_turn
        return (*self.ended_turns, *([self.as_unfinished(opened)] if opened else []))

    def as_unfinished(self, opened: OpenTurn) -> Turn:
        """While no worker runs a turn, waiting mail counts as its pending input (G3)."""
        turn = opened.view()
        return evolve(turn, pending=turn.pending + tuple(m.mail for m in self.mailbox))

    @property
    def has_trigger_mail(self) -> bool:
        return any(received.mail.trigger_turn for received in self.mailbox)

    @property
    def can_be_recovered(self) -> bool:
        return self.open_turn is not None and self.open_turn.kind == "regular"

    @property
    def is_adoptable(self) -> bool:
        """Whether a worker that found the thread like this would have something to do."""
        if self.created.parent_id is not None:  # A sub-agent comes back with its parent.
            return False
        return not self._turn.is_parked if self.can_be_recovered else self.has_trigger_mail

    def become(self, other: "ThreadState") -> None:
        vars(self).update(vars(other))

    def apply(self, record: records.Record) -> None:
        match record:
            case records.ItemRecorded():
                self._add_item(record.item)
            case records.InputAccepted():
                self._accept(record)
            case records.InputDelivered():
                self._deliver(record.inputs, record.mails)
            case records.TurnOpened() if self.open_turn is None:
                self._open_turn(record)
            case records.TurnEnded() if not self._turn.calls:
                self._end_turn(record)
            case records.UsageRecorded():
                self._turn.usage += record.usage
                self.usage += record.usage
                self.context.measure(record.usage.total_tokens)
            case records.CallStarted():
                call = self._turn.calls[record.call_id]
                call.started, call.idempotent = True, record.idempotent
            case records.CallPutOff():
                self._turn.calls[record.call_id].started = False
            case records.CallFinished():
                self._finish_call(record)
            case records.StepEnded():
                self._end_step()
            case records.RequestOpened() if record.request.call_id in self._turn.calls:
                self._turn.unanswered[record.request.id] = record.request
            case records.AnswerGiven():
                request = self._turn.unanswered.pop(record.request_id)
                self._turn.answered[request.id] = request, record.answer
            case records.PartialTextKept():
                self._turn.items.append(AgentMessageItem(record.item_id, record.text, partial=True))
            case records.MailReceived():
                self.mailbox.append(record)
                if record.mail.id and record.mail.author in self.agents:
                    self.agents[record.mail.author].reported.add(record.mail.id)
            case records.SettingsChanged():
                self.settings = record.settings
            case records.ContextChanged():
                self.additional_context = record.context
            case records.RootBecameAmbiguous():
                self._turn.root_turn_id = None
            case records.TurnRecovered():
                self._recover_turn(record)
            case records.Compacted() if not self._turn.calls:
                self.context.compact(record.summary, record.kept_tokens)
                self._turn.items.append(CompactionItem(record.item_id))
                self.additional_context = {}
            case records.RolledBack() if self.open_turn is None and record.num_turns > 0:
                self._roll_back(record.num_turns)
            case records.MemoryModeSet():
                self.memory_mode = record.mode
            case records.ReviewEntered():
                self._turn.items.append(EnteredReviewItem(self._turn.id, record.request))
            case records.ReviewExited():
                self._exit_review(record.output)
            case records.AgentSpawned():
                self.agents[record.path] = KnownAgent(record.thread_id, set())
            case records.AgentClosed():
                del self.agents[record.path]
            case records.ChildUsageRecorded():
                self.usage += record.usage
                if self.open_turn is not None:
                    self.open_turn.usage += record.usage
            case _:
                raise RolloutDamaged(f"{record.tag} is out of place")

    # Turns

    @property
    def _turn(self) -> OpenTurn:
        if self.open_turn is None:
            raise RolloutDamaged("no turn is open")
        return self.open_turn

    def _open_turn(self, record: records.TurnOpened) -> None:
        options = record.options
        self._before_turns.append(self.context.mark())
        self.interrupted_turn = None
        self.open_turn = OpenTurn(
            record.turn_id, record.kind, self.settings, options, options.root_turn_id, record.at_ms
        )

    def _end_turn(self, record: records.TurnEnded) -> None:
        opened, self.open_turn = self._turn, None
        self.ended_turns.append(turn := opened.view(record))
        self.context.settle()
        if record.aborted == "interrupted":
            self.interrupted_turn = opened
        # What is handed back may be sent again, so forget having seen it.
        for given in turn.undelivered:
            self.additional_context = {}
            if (client_id := _client_id(given)) is not None:
                del self.receipts[client_id]

    def _recover_turn(self, record: records.TurnRecovered) -> None:
        if self.open_turn is None and self.interrupted_turn is not None:
            self.ended_turns.pop()
            before, self.interrupted_turn = self.interrupted_turn, None
            self.open_turn = evolve(before, items=[*before.items], pending=Backlog(), calls={})
        self._turn.settings, self._turn.was_recovered = record.settings, True

    def _exit_review(self, output: ReviewOutput | None) -> None:
        turn, (action, answer) = self._turn, render_review(output)
        self.context.add_input(action, is_prompt=False)
        self.context.add_output(answer)
        turn.items.append(ExitedReviewItem(f"{turn.id}:exit", output))
        turn.items.append(AgentMessageItem(f"{turn.id}:answer", answer.text))

    def _roll_back(self, num_turns: int) -> None:
        """Spent tokens, settings, the mailbox and receipts stay (ROLLBACK-15)."""
        if removed := self._before_turns[-num_turns:]:
            self.context.restore(removed[0])
        del self._before_turns[-num_turns:], self.ended_turns[-num_turns:]
        self.additional_context, self.interrupted_turn = {}, None

    # Input

    def _accept(self, accepted: records.InputAccepted) -> None:
        turn = self._turn
        turn.pending.append(accepted)
        if (client_id := _client_id(accepted.input)) is not None:
            if client_id in self.receipts:
                raise RolloutDamaged(f"the input {client_id!r} was accepted before")
            self.receipts[client_id] = Receipt(accepted.digest, turn.id, accepted.id == turn.id)

    def _deliver(self, inputs: int, mails: int) -> None:
        turn = self._turn
        for accepted in turn.pending.take(inputs):
            self._show(accepted.id, accepted.input)
        for received in self.mailbox.take(mails) if mails else ():
            self._show(received.id, received.mail)
            if received.root_turn_id not in (None, turn.root_turn_id):
                turn.root_turn_id = None  # MAIL-15

    def _show(self, input_id: str, given: Input) -> None:
        message, item = render(input_id, given)
        if message is not None:
            self.context.add_input(message, is_prompt=item is not None)
        if item is not None:
            self._turn.items.append(item)

    # Steps

    def _add_item(self, item: ResponseItem) -> None:
        turn = self.open_turn
        if isinstance(item, Message) and item.role != "assistant":
            if turn is not None and turn.calls:  # Some providers want outputs right after calls.
                turn.after_step.append(item)
            else:
                self.context.add_input(item, is_prompt=turn is None and item.role == "user")
            return
        self.context.add_output(item)
        if isinstance(item, Call):
            self.call_ids.add(item.call_id)
        if turn is None:
            return
        if isinstance(item, Message):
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

    def _end_step(self) -> None:
        turn = self._turn
        if len(outputs := self._outputs()) != len(turn.calls):
            raise RolloutDamaged("a call has no output")
        for output in outputs:
            self.context.add_output(output)
        for message in turn.after_step:
            self.context.add_input(message, is_prompt=False)
        turn.after_step, turn.steps_ended = [], turn.steps_ended + 1
        turn.calls, turn.unanswered, turn.answered, turn.last_agent_message = {}, {}, {}, None

    def _outputs(self) -> list[ResponseItem]:
        calls = self._turn.calls.values()
        return [entry.call.answered(entry.output) for entry in calls if entry.output is not None]


def _client_id(given: Input) -> str | None:
    return given.client_id if isinstance(given, UserInput) else None
