"""Tool calls: a task each, through the gate and a flush, and then into the tool's own code."""

from contextlib import nullcontext
from functools import partial

import trio
from opentelemetry.context import get_current
from opentelemetry.trace import Tracer

from ...ports import PreparedCall, Tool, ToolSpec
from ...protocol import records, trace
from ...protocol.codec import checked_copy, to_json
from ...protocol.data import frozen
from ...protocol.errors import StoreError, ToolError
from ...protocol.items import Call, FunctionCallOutput, InputText, ToolOutput
from ...protocol.text import truncate
from ...protocol.turns import CallStatus
from ..gate import Declined, Gate
from ..hooks import Hooks
from ..jobs import first_leaf, interruptible, logger
from ..journal import Journal
from ..options import Limits
from ..toolset import Toolset
from ..tracing import TraceLog, tool_span
from ..turn import OUTCOME_UNKNOWN, ActiveTurn
from ..turnstile import Turnstile
from .call_context import CallContext, CallHost

UNEXPECTED_FAILURE = "The tool failed with an internal error."


@frozen(kw_only=True)
class Toolbox:
    """A thread's tools, and what it takes to run them."""

    tools: Toolset
    host: CallHost
    journal: Journal
    turnstile: Turnstile
    limits: Limits
    log: TraceLog
    tracer: Tracer
    hooks: Hooks
    gate: Gate


class StepCalls:
    """The calls of one step. Parallel ones overlap; any other runs alone, in call order."""

    def __init__(self, toolbox: Toolbox, turn: ActiveTurn, nursery: trio.Nursery) -> None:
        self.unsaved: StoreError | None = None
        self._box = toolbox
        self._turn = turn
        self._nursery = nursery
        self._turn_span = get_current()  # A call starts within the model's span.
        self._last_alone: list[trio.Event] = []
        self._overlapping: list[trio.Event] = []

    def start(self, call: Call) -> None:
        tool, done = self._box.tools.get(call.name), trio.Event()
        if tool is not None and tool.spec.parallel:
            after = self._last_alone
            self._overlapping.append(done)
        else:
            after = self._last_alone + self._overlapping
            self._last_alone, self._overlapping = [done], []
        self._nursery.start_soon(self._call, call, tool, after, done, name=f"call {call.name}")

    def take_up(self) -> None:
        """After recovery: a call that had started runs again only if that is safe (G7)."""
        opened = self._turn.opened
        for call_id, entry in opened.calls.items():
            if entry.output is None:
                self._turn.begin_item(opened.items[entry.position])
                tool = self._box.tools.get(entry.call.name)
                if not entry.started or (entry.idempotent and tool and tool.spec.idempotent):
                    self.start(entry.call)
                else:
                    self._turn.give_up_call(call_id)

    @trio.lowlevel.enable_ki_protection
    async def _call(
        self, call: Call, tool: Tool | None, after: list[trio.Event], done: trio.Event
    ) -> None:
        for earlier in after:
            await earlier.wait()
        await trio.lowlevel.checkpoint_if_cancelled()
        status: CallStatus = "completed"
        has_run_before = self._turn.opened.calls[call.call_id].started
        try:
            if tool is None:
                raise ToolError(f"There is no tool named {call.name!r}.")
            with (
                self._turn.busy_with(f"tool {call.name} ({call.call_id})"),
                tool_span(self._box.tracer, call, self._turn_span),
            ):
                output = self._bounded(await self._attempt(call, tool))
        except* Exception as group:
            status, text = _failure(call, group)
            if has_run_before:  # Whatever stopped this attempt, the first may have had its effect.
                text = f"{OUTCOME_UNKNOWN} A second attempt gave: {text}"
            output = self._bounded(text)
        self._turn.finish_call(call.call_id, status, output)
        done.set()

    async def _attempt(self, call: Call, tool: Tool) -> ToolOutput:
        context = CallContext(self._box.host, self._turn, call.call_id)
        hooks = partial(self._box.hooks.of_turn, self._turn)
        for before_call in hooks("before_call"):
            await before_call(call, context)
        prepared = await interruptible(partial(tool.prepare, call.arguments, context))
        await self._box.gate.admit(prepared, context, hooks("decide") if prepared.approval else ())
        await self._box.turnstile.wait_until_open()
        await trio.lowlevel.checkpoint_if_cancelled()
        with self._box.turnstile.passing():
            await self._save_start(call.call_id, tool.spec)
            output = await self._run(call, tool.spec, prepared)
            for after_call in hooks("after_call"):
                output = await after_call(call, output, context)
            return output

    async def _save_start(self, call_id: str, spec: ToolSpec) -> None:
        has_run_before = self._turn.opened.calls[call_id].started
        self._turn.record(records.CallStarted(call_id, spec.idempotent))
        try:
            is_saved = await self._box.journal.flush()
            await trio.lowlevel.checkpoint_if_cancelled()
        except trio.Cancelled:
            if not has_run_before:
                self._turn.record(records.CallPutOff(call_id))
            raise
        if not is_saved:
            problem = self._box.journal.problem
            self.unsaved = StoreError(f"No tool can start while the thread is unsaved: {problem}")
            raise ToolError("Not run: the thread could not be saved.")

    async def _run(self, call: Call, spec: ToolSpec, prepared: PreparedCall) -> ToolOutput:
        log, turn_id = self._box.log, self._turn.id
        log(trace.ToolBegan, turn_id, call.call_id, prepared.approval is not None, spec.parallel)
        try:
            with nullcontext() if spec.timeout is None else trio.move_on_after(spec.timeout):
                return await interruptible(prepared.run)
        finally:
            log(trace.ToolEnded, turn_id, call.call_id)
        raise ToolError(f"Timed out after {spec.timeout:g} seconds. It may have taken effect.")

    def _bounded(self, output: ToolOutput) -> ToolOutput:
        limits = self._box.limits
        if isinstance(output, str):
            return truncate(output, limits.tool_output_tokens)
        parts = checked_copy(FunctionCallOutput("", output)).output
        texts = sum(isinstance(part, InputText) for part in parts)
        parts = tuple(
            InputText(truncate(part.text, limits.tool_output_tokens // texts))
            if isinstance(part, InputText)
            else part
            for part in parts
            if not isinstance(part, str)
        )
        if len(to_json(parts)) > limits.message_bytes:
            raise ToolError(f"The call ran, but its output is over {limits.message_bytes:,} bytes.")
        return parts


def _failure(call: Call, group: BaseException) -> tuple[CallStatus, str]:
    """Only what a tool meant for the model reaches it: other errors may hold secrets (G13)."""
    match error := first_leaf(group):
        case Declined():
            return "declined", str(error)
        case ToolError():
            return "failed", str(error)
    logger.error("tool %r failed in call %r", call.name, call.call_id, exc_info=error)
    return "failed", UNEXPECTED_FAILURE
