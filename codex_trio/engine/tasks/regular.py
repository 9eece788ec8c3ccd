"""The regular turn: steps, until the model has nothing more to do and no input is waiting."""

from collections.abc import Awaitable, Callable

import trio

from ...protocol.data import frozen
from ...protocol.errors import CodexError, InvalidOutput
from ...protocol.items import Message
from ...protocol.turns import UserMessageItem
from ..family import Family
from ..hooks import Hooks
from ..options import Limits
from ..turn import ActiveTurn
from .compact import Compactor
from .running import report_failure
from .step import Sampler, Step

#: The model is told about the token budget when this share of it is left.
LOW_BUDGET = 0.2


@frozen
class RegularTask:
    sampler: Sampler
    compactor: Compactor
    hooks: Hooks
    limits: Limits
    family: Family
    restore_agents: Callable[[], Awaitable[None]]

    async def __call__(self, turn: ActiveTurn) -> None:
        opened = turn.opened
        # A prompt gets the first step to itself (TURN-4).
        has_prompt = any(isinstance(item, UserMessageItem) for item in opened.items)
        takes_input = opened.was_recovered or not has_prompt
        await self.restore_agents()
        if opened.calls:
            await self.hooks.call_in(turn, "before_step")
            await self.sampler.finish_step(turn)
        step: Step | None = None
        steps, failures, corrections = opened.steps_ended, 0, 0  # A recovery gives no more steps.
        while True:
            await self.hooks.call_in(turn, "before_step")
            await trio.lowlevel.checkpoint_if_cancelled()
            _check_limits(turn, steps, self.family)
            is_full = turn.thread.context.tokens >= turn.settings.compaction_threshold
            compacted = False
            if is_full or (step is not None and step.overflowed):
                compacted = await self.compactor.compact(turn)
            # After a compaction the model first finds its way back into its work (TURN-15).
            is_mid_work = step is not None and step.needs_follow_up and step.error is None
            if takes_input and not (compacted and is_mid_work):
                turn.deliver()
            _remind_of_budget(turn)
            may_compact = not compacted and turn.thread.context.has_past
            step = await self.sampler.take_step(turn, failures, may_compact=may_compact)
            takes_input = True

            if step.retry_in is not None:
                failures += 1
                await trio.sleep(step.retry_in)
                continue
            steps, failures = steps + 1, 0
            if step.error is not None:
                await report_failure(turn, step.error, self.hooks)
            elif step.needs_follow_up:
                continue
            elif not turn.opened.pending:
                await self.hooks.call_in(turn, "before_finish")
            if turn.opened.pending or (turn.thread.mailbox and not step.answered):
                continue
            if turn.error is not None or self._output_is_valid(turn, corrections):
                return
            corrections += 1

    def _output_is_valid(self, turn: ActiveTurn, corrections: int) -> bool:
        """If it is not, ask the model to correct it, or give up."""
        if turn.locals.check_output is None:
            return True
        try:
            turn.locals.check_output(turn.opened.last_agent_message or "")
        except ValueError as error:
            if corrections >= self.limits.output_retries:
                raise InvalidOutput(f"The model's answer does not fit: {error}") from None
            correction = (
                f"That answer does not fit the schema: {error}\nAnswer again, in JSON only."
            )
            turn.note(Message.of("user", f"<invalid_output>\n{correction}\n</invalid_output>"))
            return False
        return True


class _OutOfSteps(CodexError):
    code = "max_steps_exceeded"


class _OutOfTokens(CodexError):
    code = "session_budget_exceeded"


def _check_limits(turn: ActiveTurn, steps: int, family: Family) -> None:
    max_steps = turn.settings.max_steps
    if steps >= max_steps:
        raise _OutOfSteps(f"The turn has reached max_steps={max_steps}.")
    for session in family.lineage():
        state = session.state
        budget = (turn.settings if state is turn.thread else state.settings).token_budget
        if budget is not None and state.usage.total_tokens >= budget:
            raise _OutOfTokens(f"The thread has used up token_budget={budget}.")


def _remind_of_budget(turn: ActiveTurn) -> None:
    """Once for each budget, and again if a rollback or a compaction takes the reminder away."""
    budget = turn.settings.token_budget
    if budget is not None and budget - turn.thread.usage.total_tokens <= budget * LOW_BUDGET:
        text = f"At most {LOW_BUDGET:.0%} of this thread's {budget} tokens is left. Finish soon."
        reminder = Message.of("developer", f"<token_budget>\n{text}\n</token_budget>")
        if reminder not in turn.thread.context.items:
            turn.note(reminder)
