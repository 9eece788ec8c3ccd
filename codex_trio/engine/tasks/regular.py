"""The regular turn: steps, until the model has nothing more to do and no input is waiting."""

import trio
from attrs import frozen

from ...protocol import events
from ...protocol.errors import CodexError, InvalidOutput, TurnError
from ...protocol.items import Message
from ...protocol.turns import UserMessageItem
from ..hooks import Hooks
from ..jobs import describe, first_leaf, logger
from ..options import Limits
from ..turn import ActiveTurn
from .step import Sampler

#: The model is told about the token budget when this share of it is left.
LOW_BUDGET = 0.2


@frozen
class RegularTask:
    sampler: Sampler
    hooks: Hooks
    limits: Limits

    async def __call__(self, turn: ActiveTurn) -> None:
        try:
            await self._take_steps(turn)
        except* Exception as group:
            error = first_leaf(group)
            if not isinstance(error, CodexError):
                logger.exception("turn %s crashed", turn.id)
                error = CodexError(f"The turn crashed: {describe(error)}")
            await self._fail(turn, error)

    async def _take_steps(self, turn: ActiveTurn) -> None:
        # A prompt gets the first step to itself (TURN-4).
        has_prompt = any(isinstance(item, UserMessageItem) for item in turn.opened.items)
        steps = failures = corrections = 0
        while True:
            await trio.lowlevel.checkpoint_if_cancelled()
            _check_limits(turn, steps)
            if steps or failures or not has_prompt:
                turn.deliver()
            _remind_of_budget(turn)
            step = await self.sampler.take_step(turn, failures)

            if step.retry_in is not None:
                failures += 1
                await trio.sleep(step.retry_in)
                continue
            steps, failures = steps + 1, 0
            if step.error is not None:
                await self._fail(turn, step.error)
            elif step.needs_follow_up:
                continue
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

    async def _fail(self, turn: ActiveTurn, error: CodexError) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        await self.hooks.call("on_turn_error", turn.id, TurnError(str(error), error.info))
        turn.emit(events.Error(str(error), error.info))


class _OutOfSteps(CodexError):
    code = "max_steps_exceeded"


class _OutOfTokens(CodexError):
    code = "session_budget_exceeded"


def _check_limits(turn: ActiveTurn, steps: int) -> None:
    max_steps, budget = turn.settings.max_steps, turn.settings.token_budget
    if steps >= max_steps:
        raise _OutOfSteps(f"The turn has reached max_steps={max_steps}.")
    if budget is not None and turn.thread.usage.total_tokens >= budget:
        raise _OutOfTokens(f"The thread has used up token_budget={budget}.")


def _remind_of_budget(turn: ActiveTurn) -> None:
    """Once for each budget, and again if a rollback or a compaction takes the reminder away."""
    budget = turn.settings.token_budget
    if budget is not None and budget - turn.thread.usage.total_tokens <= budget * LOW_BUDGET:
        text = f"At most {LOW_BUDGET:.0%} of this thread's {budget} tokens is left. Finish soon."
        reminder = Message.of("developer", f"<token_budget>\n{text}\n</token_budget>")
        if reminder not in turn.thread.items:
            turn.note(reminder)
