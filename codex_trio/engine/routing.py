"""What becomes of input, settings and mail: a new turn, a steer or a refusal."""

import hashlib
import json
from collections.abc import Awaitable, Callable
from functools import partial

from attrs import evolve

from ..ports import Errand, System
from ..protocol import events, inputs, ops, records
from ..protocol.codec import to_json
from ..protocol.errors import HandingOver, InvalidRequest, StoreError
from ..protocol.inputs import NotSubmitted, Routed, Started, Steered, TurnInputRequest, UserInput
from ..protocol.items import Message
from ..protocol.review import ReviewRequest
from ..protocol.settings import NO_OVERRIDES, Settings, ThreadSettingsOverrides
from ..protocol.turns import MemoryMode, TurnKind
from . import mail
from .bus import Bus
from .family import Family
from .hooks import Hooks
from .journal import Journal
from .options import Limits
from .sizes import check_room
from .slot import Slot
from .tracing import annotate
from .turn import ActiveTurn


class Router:
    def __init__(
        self,
        *,
        slot: Slot,
        journal: Journal,
        bus: Bus,
        hooks: Hooks,
        family: Family,
        system: System,
        limits: Limits,
        requirements: Callable[[Settings], None],
        run_beside: Callable[[ActiveTurn, str], Awaitable[None]],
        reply: Callable[[object], None],
    ) -> None:
        self._slot = slot
        self._journal = journal
        self._state = journal.state
        self._bus = bus
        self._hooks = hooks
        self._family = family
        self._system = system
        self._limits = limits
        self._requirements = requirements
        self._run_beside = run_beside
        self._reply = reply
        left = self._state.open_turn or self._state.interrupted_turn
        #: Settings that are given while this turn waits to be recovered apply to it too.
        self._left = (left.id, left.settings) if left else None

    def resume_with(self, patch: ThreadSettingsOverrides) -> None:
        if (settings := self._patched(self._state.settings, patch)) != self._state.settings:
            self._journal.append(records.SettingsChanged(settings))
        self._patch_left(patch)

    def _patch_left(self, patch: ThreadSettingsOverrides) -> None:
        if self._left is not None:
            self._left = self._left[0], self._left[1].patched(patch)

    async def route(
        self, submission: ops.Submission, op: ops.TurnInput, read: inputs.Input
    ) -> None:
        """`read` is the Op's input, with the files that it names read in."""
        request, digest = op.request, _digest(op.request.input)
        if (first_answer := self._first_answer(request.input, digest)) is not None:
            self._reply(first_answer)
            return
        if read is not request.input:
            request = evolve(request, input=read)

        # From here to the reply is one step: nothing can change between the checks and their use.
        before, running = self._state.settings, self._slot.turn
        if (reason := self._refusal(request, op.mode)) is not None:
            await self._refuse(submission, reason)
            return
        self._journal.check_room()
        if running is None:
            self._check_not_draining()
            self._family.check_capacity()
        else:
            check_room("pending input", running.opened.pending, request.input, self._limits)
        if request.thread_settings != NO_OVERRIDES:
            self._apply(submission.id, request.thread_settings)
        turn = running or self._reserve(submission, request)
        self._accept(turn, submission.id, request, digest)
        self._reply(Steered(turn.id) if running else Started(turn.id))

        await self._report_change(before)
        if not running:
            await self._slot.launch(turn)

    async def recover(self, submission: ops.Submission, op: ops.RecoverTurn) -> None:
        """The idle-start path, with no input (RECOVER-2, RECOVER-3)."""
        if self._slot.is_mail_due:
            return await self._refuse(submission, inputs.PendingTriggerTurn())
        if self._slot.turn is not None:
            return await self._refuse(submission, inputs.NotIdle())
        before, patch, left = self._state.settings, op.thread_settings, self._state.open_turn
        if left is None and not op.only_if_unfinished:
            left = self._state.interrupted_turn
        if left is None or left.id != submission.id or left.kind != "regular":
            raise InvalidRequest(
                f"turn {submission.id!r} cannot be recovered: only a thread's last turn can, if it "
                "is a regular one that was suspended, crashed or interrupted"
            )
        settings = self._left[1] if self._left and self._left[0] == left.id else left.settings
        settings = self._patched(settings, patch)
        self._journal.check_room()
        self._check_not_draining()
        self._family.check_capacity()
        if patch != NO_OVERRIDES:
            self._apply(submission.id, patch)
        self._left, turn = None, self._slot.reserve_again(settings)
        turn.locals = submission.locals
        self._reply(Started(turn.id))
        await self._report_change(before)
        return await self._slot.launch(turn)

    async def compact(self, turn_id: str) -> None:
        await self._slot.launch(await self._replace_task(turn_id, "compact"))

    async def review(self, turn_id: str, request: ReviewRequest, errand: Errand) -> None:
        turn = await self._replace_task(turn_id, "review")
        turn.errand = errand
        await self._slot.launch(turn)
        turn.record(records.ReviewEntered(request))  # Its task has yet to take a step (REVIEW-5).

    async def _replace_task(self, turn_id: str, kind: TurnKind) -> ActiveTurn:
        self._check_not_draining()
        await self._slot.stop("replaced")
        turn = self._slot.reserve(turn_id, inputs.NO_START_OPTIONS, kind)
        self._reply(Started(turn.id))
        return turn

    async def run_command(self, submission_id: str, command: str) -> None:
        if not command.strip():
            raise InvalidRequest("the command is empty")
        if (turn := self._slot.turn) is None:
            turn = await self._replace_task(submission_id, "user_shell")
            turn.command = command
            await self._slot.launch(turn)
        else:
            self._check_not_draining()
            self._slot.start_beside(partial(self._run_beside, turn, command))
            self._reply(Steered(turn.id))

    async def set_memory_mode(self, mode: MemoryMode) -> None:
        self._journal.create()
        if await self._journal.flush():
            self._journal.append(records.MemoryModeSet(mode))
            if await self._journal.flush():
                return
        raise StoreError(f"the memory mode is not saved: {self._journal.problem}")

    async def update_settings(self, submission_id: str, patch: ThreadSettingsOverrides) -> Settings:
        before = self._state.settings
        self._journal.check_room()
        self._apply(submission_id, patch)
        await self._report_change(before)
        return self._state.settings

    async def post(self, submission: ops.Submission, letter: inputs.Mail) -> None:
        self._journal.check_room()
        check_room("the mailbox", self._state.mailbox, letter, self._limits)
        if letter.trigger_turn:
            self._family.check_capacity()
        self._journal.append(mail.received(submission, letter))
        self._announce_input()
        if letter.trigger_turn:
            await self._slot.start_for_mail(submission.id)

    def inject(self, message: Message) -> None:
        """TURN-16."""
        self._journal.check_room()
        turn = self._slot.turn
        if turn is None or not turn.is_open:
            self._bus.emit("", events.RawResponseItem(message), records.ItemRecorded(message))
        elif turn.is_stopping:
            turn.note(message)
        else:
            given = inputs.ItemInput(message)
            check_room("pending input", turn.opened.pending, given, self._limits)
            turn.record(records.InputAccepted(self._system.new_id(), given))
        self._announce_input()

    # Deciding

    def _check_not_draining(self) -> None:
        if self._slot.is_draining:
            raise HandingOver("this worker is draining, and starts no more turns")

    def _first_answer(self, given: inputs.Input, digest: str | None) -> Routed | None:
        if not isinstance(given, UserInput) or given.client_id not in self._state.receipts:
            return None
        receipt = self._state.receipts[given.client_id]
        if receipt.digest != digest:
            raise InvalidRequest(f"client_id {given.client_id!r} was used for other content")
        return (Started if receipt.started else Steered)(receipt.turn_id)

    def _refusal(
        self, request: TurnInputRequest, mode: inputs.TurnInputMode
    ) -> inputs.NotSubmittedReason | None:
        if isinstance(mode, inputs.StartIfIdle):
            return self._idle_refusal(request)
        if not isinstance(request.input, UserInput):
            raise InvalidRequest("only user input can steer; use start_if_idle")
        self._preview(request)
        turn, schema = self._slot.turn, request.start.final_output_json_schema
        if turn is None:
            return inputs.NoActiveTurn() if isinstance(mode, inputs.Steer) else None
        if isinstance(mode, inputs.Steer) and mode.expected_turn_id != turn.id:
            return inputs.ExpectedTurnMismatch(mode.expected_turn_id, turn.id)
        if turn.opened.kind in ("review", "compact"):
            return inputs.ActiveTurnNotSteerable(turn.opened.kind)
        if request.input.is_empty:
            return inputs.EmptyInput()
        if schema not in (None, turn.opened.options.final_output_json_schema):
            return inputs.ActiveTurnOutputSchemaMismatch()
        return None

    def _idle_refusal(self, request: TurnInputRequest) -> inputs.NotSubmittedReason | None:
        is_automatic = not _is_message(request.input)
        if self._slot.is_mail_due:
            return inputs.PendingTriggerTurn()
        if is_automatic and self._state.settings.collaboration_mode.mode == "plan":
            return inputs.PlanMode()
        if self._slot.turn is not None:
            return inputs.NotIdle()
        if self._preview(request).collaboration_mode.mode == "plan" and is_automatic:
            return inputs.PlanMode()
        return None

    def _patched(self, settings: Settings, patch: ThreadSettingsOverrides) -> Settings:
        settings = self._family.confined(settings).patched(patch)
        self._family.check_confined(settings)
        self._requirements(settings)
        return settings

    def _preview(self, request: TurnInputRequest) -> Settings:
        settings, patch = self._state.settings, request.thread_settings
        return settings if patch == NO_OVERRIDES else self._patched(settings, patch)

    # Acting

    async def _refuse(self, submission: ops.Submission, reason: inputs.NotSubmittedReason) -> None:
        if submission.reply is None:  # Nobody would hear of it otherwise.
            self._bus.warn(f"The input was not submitted: {reason.tag}", submission.id)
        self._reply(NotSubmitted(reason))
        if isinstance(reason, inputs.PendingTriggerTurn):
            await self._slot.start_for_mail()  # A resumed thread can be idle with such mail.

    def _apply(self, submission_id: str, patch: ThreadSettingsOverrides) -> None:
        settings = self._patched(self._state.settings, patch)
        self._patch_left(patch)
        self._bus.emit(
            submission_id, events.ThreadSettingsApplied(settings), records.SettingsChanged(settings)
        )
        self._journal.flush_soon()

    async def _report_change(self, before: Settings) -> None:
        if self._state.settings != before:
            await self._hooks.call("on_config_changed", self._state.settings)

    def _reserve(self, submission: ops.Submission, request: TurnInputRequest) -> ActiveTurn:
        options = request.start
        if isinstance(request.input, UserInput) and not request.input.is_empty:
            annotate("codex.prompt_length", len(request.input.text))
            if options.parent_turn_id is None and options.root_turn_id is None:
                options = evolve(options, root_turn_id=submission.id)  # ROUTE-19
        turn = self._slot.reserve(submission.id, options)
        turn.locals, turn.client_metadata = submission.locals, request.responsesapi_client_metadata
        return turn

    def _accept(
        self, turn: ActiveTurn, input_id: str, request: TurnInputRequest, digest: str | None
    ) -> None:
        start, context = request.start, request.additional_context
        if start.parent_turn_id is not None and start.root_turn_id != turn.opened.root_turn_id:
            turn.record(records.RootBecameAmbiguous())  # ROUTE-20
        if context != (known := self._state.additional_context):
            turn.record(records.ContextChanged(context))
            for key in sorted(context):
                if context[key] != known.get(key):
                    item = inputs.ItemInput(_context_message(key, context[key]))
                    turn.record(records.InputAccepted(f"{input_id}:{key}", item))
        turn.record(records.InputAccepted(input_id, request.input, digest))
        self._announce_input()

    def _announce_input(self) -> None:
        self._journal.flush_soon()
        if self._slot.turn is not None:
            self._slot.turn.input_arrived.unpark_all()


def _is_message(given: inputs.Input) -> bool:
    return isinstance(given, UserInput) and not given.is_empty


def _digest(given: inputs.Input) -> str | None:
    if isinstance(given, UserInput) and given.client_id is not None:
        return hashlib.sha256(to_json(given)).hexdigest()
    return None


def _context_message(key: str, entry: inputs.ContextEntry) -> Message:
    text = f"<context name={json.dumps(key)}>\n{entry.value}\n</context>"
    return Message.of("developer" if entry.kind == "application" else "user", text)
