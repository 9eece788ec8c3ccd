"""A step: one model request, and the tool calls that it makes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal

import trio
from attrs import evolve, field

from ...ports import (
    Completion,
    DeltaKind,
    EncodedHistory,
    Model,
    ModelOutput,
    ModelRequest,
    Resources,
    System,
)
from ...protocol import records, trace
from ...protocol.codec import sized_copy
from ...protocol.data import frozen
from ...protocol.errors import ModelError
from ...protocol.items import Call, Message, Reasoning, ResponseItem
from ...protocol.usage import Usage
from ..jobs import describe, first_leaf, interruptible, logger
from ..options import Limits
from ..tracing import TraceLog, annotate_usage, model_span
from ..turn import ActiveTurn
from .calls import StepCalls, Toolbox


class Step:
    """Takes the model's output as it arrives, and afterwards says how the step went."""

    def __init__(self, turn: ActiveTurn, calls: StepCalls, system: System, room: int) -> None:
        self.stream = trio.CancelScope()
        self.is_cut = False  # Asking the scope would read the clock, for every delta.
        self.usage: Usage | None = None
        self.error: ModelError | None = None
        self.retry_in: float | None = None
        self.overflowed = False
        self.needs_follow_up = False
        self.answered = False  # After a final answer, mail waits for the next turn (MAIL-8).
        self._turn = turn
        self._calls = calls
        self._system = system
        self._room = 2 * room  # Text comes twice: in deltas, and then in its item.

    @trio.lowlevel.enable_ki_protection
    def delta(self, item_id: str, text: str, kind: DeltaKind = "text") -> None:
        if not self.is_cut:
            self._take_room(len(text))
            self._turn.stream(item_id, text, kind)

    @trio.lowlevel.enable_ki_protection
    def item(self, item: ResponseItem) -> None:
        if self.is_cut or not self._turn.is_open:
            return
        item, size = sized_copy(item)
        self._take_room(size)
        item = self._identified(item)
        self._turn.record(records.ItemRecorded(item))
        if isinstance(item, Call):
            self.needs_follow_up = True
            self._calls.start(item)
        elif isinstance(item, Message) and item.phase != "commentary":
            self.answered = self.answered or bool(item.text.strip())
        elif self._turn.thread.mailbox:
            self.needs_follow_up = True
            self.cut()  # MAIL-13

    def cut(self) -> None:
        """Take no more output, and stop the model if it is still at work."""
        self.is_cut = True
        self.stream.cancel()

    def _take_room(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise ModelError("The model's response is past the limit for one message.")

    def _identified(self, item: ResponseItem) -> ResponseItem:
        if isinstance(item, Call):
            # Some servers reuse call ids, but an answer to one call must never fit another.
            if item.call_id and item.call_id not in self._turn.thread.call_ids:
                return item
            return evolve(item, call_id=f"call_{self._system.new_id().replace('-', '')}")
        if not isinstance(item, Message | Reasoning):
            raise ModelError(f"A model cannot answer with {item.tag}.")
        if item.id:
            return item
        streamed = self._turn.streaming_id(of_message=isinstance(item, Message))
        return evolve(item, id=streamed or self._system.new_id())


@frozen(kw_only=True)
class Sampler:
    model: Model
    toolbox: Toolbox
    resources: Resources
    system: System
    limits: Limits
    log: TraceLog
    charge: Callable[[Usage], None]
    preamble: Mapping[str, tuple[Message, ...]]
    encoded: EncodedHistory = field(factory=EncodedHistory)

    async def take_step(self, turn: ActiveTurn, failures: int, *, may_compact: bool) -> Step:
        """Calls that a broken response had made still finish, so that none has to run again."""
        turn.begin_step()
        async with trio.open_nursery() as nursery:
            calls = StepCalls(self.toolbox, turn, nursery)
            step = Step(turn, calls, self.system, self.limits.message_bytes)
            await self._sample(turn, step, failures, may_compact)
        await _end_step(turn, calls, step.usage)
        return step

    async def finish_step(self, turn: ActiveTurn) -> None:
        """Take up the calls that another worker left."""
        async with trio.open_nursery() as nursery:
            (calls := StepCalls(self.toolbox, turn, nursery)).take_up()
        self.toolbox.host.waiters.withdraw_dormant()  # Their calls have gone on without them.
        await _end_step(turn, calls, None)

    async def respond(
        self, turn: ActiveTurn, request: ModelRequest, output: ModelOutput
    ) -> Completion:
        """One attempt, with its tokens counted. Any failure is a `ModelError`."""
        failure: ModelError | None = None
        try:
            with (
                turn.busy_with(f"model {turn.settings.model}"),
                model_span(self.toolbox.tracer, request),
            ):
                completion = await interruptible(partial(self.model.respond, request, output))
                annotate_usage(usage := completion.usage)
        except* Exception as group:
            failure = _model_error(first_leaf(group))
            usage = failure.usage
        if usage is not None:
            turn.record(records.UsageRecorded(usage))
            self.charge(usage)
        if failure is not None:
            raise failure
        return completion

    async def _sample(self, turn: ActiveTurn, step: Step, failures: int, may_compact: bool) -> None:
        outcome: Literal["completed", "continued", "retrying", "failed", "cut_short", "cancelled"]
        outcome = "cancelled"
        self.log(trace.ModelRequested, turn.id, turn.settings.model)
        try:
            with step.stream:
                completion = await self.respond(turn, self.request(turn, failures), step)
                step.usage = completion.usage
                step.needs_follow_up |= not completion.end_turn
            if step.is_cut:
                outcome = "cut_short"
            else:
                outcome = "completed" if completion.end_turn else "continued"
        except ModelError as error:
            step.error, step.usage = error, error.usage
            step.overflowed = may_compact and error.code == "context_window_exceeded"
            if failures < self.limits.model_retries:
                step.retry_in = 0 if step.overflowed else error.retry_in
            outcome = "failed" if step.retry_in is None else "retrying"
        finally:
            step.cut()  # A model that kept hold of `step` can add nothing to it.
            self.log(trace.ModelEnded, turn.id, outcome if turn.is_open else "cancelled")

        if step.error is None or step.retry_in is None:
            turn.keep_partial_items()
        else:
            turn.report_retry(step.error, failures + 1)

    def _with_preamble(self, history: tuple[ResponseItem, ...]) -> tuple[ResponseItem, ...]:
        return sum(self.preamble.values(), tuple[ResponseItem, ...]()) + history

    def request(self, turn: ActiveTurn, failures: int) -> ModelRequest:
        return ModelRequest(
            thread_id=turn.thread.created.thread_id,
            turn_id=turn.id,
            settings=turn.settings,
            instructions=turn.settings.instructions,
            input=self._with_preamble(turn.thread.history),
            tools=self.toolbox.tools.specs,
            output_schema=turn.opened.options.final_output_json_schema,
            client_metadata=turn.client_metadata,
            attempt=failures,
            resources=self.resources,
            encoded=self.encoded,
        )


async def _end_step(turn: ActiveTurn, calls: StepCalls, usage: Usage | None) -> None:
    await trio.lowlevel.checkpoint_if_cancelled()
    turn.end_step()
    turn.report_usage(usage)
    if calls.unsaved is not None:
        raise calls.unsaved


def _model_error(error: BaseException) -> ModelError:
    if isinstance(error, ModelError):
        return error
    logger.error("the model failed", exc_info=error)
    return ModelError(f"The model failed: {describe(error)}")
