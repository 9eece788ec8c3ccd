"""Compaction: history is replaced by a summary, wholly or not at all."""

from collections.abc import Sequence

import trio
from attrs import evolve

from ...ports import DeltaKind, EncodedHistory
from ...protocol import events, records
from ...protocol.data import frozen
from ...protocol.errors import ModelError
from ...protocol.items import Call, CallOutput, Message, ResponseItem
from ...protocol.text import valid_unicode
from ...protocol.turns import CompactionItem
from ...protocol.usage import Usage
from ..hooks import Hooks
from ..turn import ActiveTurn
from .step import Sampler

KEPT_PROMPT_TOKENS = 20_000
ASK_FOR_SUMMARY = Message.of(
    "user",
    "The conversation above is about to be replaced by your summary of it, and you will then go on "
    "from that summary alone. Write it now: what the user wants, with their constraints; what has "
    "been done and found, with exact names, paths and figures; and what is still to do.",
)
ADVICE = "Compaction loses detail. If answers get worse, start a new thread."


class _Summary:
    """Takes the model's output, and shows none of it."""

    text = ""

    def delta(self, item_id: str, text: str, kind: DeltaKind = "text") -> None:
        pass

    def item(self, item: ResponseItem) -> None:
        if isinstance(item, Message):
            self.text = valid_unicode(item.text).strip()


@frozen
class Compactor:
    sampler: Sampler
    hooks: Hooks

    async def as_task(self, turn: ActiveTurn) -> None:
        if await self.compact(turn):
            turn.emit(events.Warning(ADVICE))
        turn.deliver_items()

    async def compact(self, turn: ActiveTurn) -> bool:
        """False if there is nothing to compact. Input that is yet to be answered stays as it is."""
        if not turn.thread.context.has_past:
            return False
        await self.hooks.call_in(turn, "before_compaction")
        item_id, past = self.sampler.system.new_id(), turn.thread.context.past
        turn.begin_item(CompactionItem(item_id))
        summary, usage = await self._summarise(turn, past)
        await trio.lowlevel.checkpoint_if_cancelled()
        turn.report_usage(usage)
        kept_tokens = min(KEPT_PROMPT_TOKENS, turn.settings.compaction_threshold // 4)
        turn.record(records.Compacted(item_id, summary, kept_tokens))
        turn.emit(events.ContextCompacted())
        await self.hooks.call_in(turn, "after_compaction")
        return True

    async def _summarise(
        self, turn: ActiveTurn, past: Sequence[ResponseItem]
    ) -> tuple[str, Usage | None]:
        failures = 0
        while True:
            summary = _Summary()
            request = evolve(
                self.sampler.request(turn, failures),
                input=(*past, ASK_FOR_SUMMARY),
                tools=(),
                output_schema=None,
                encoded=EncodedHistory(),
            )
            try:
                completion = await self.sampler.respond(turn, request, summary)
            except ModelError as error:
                if error.code == "context_window_exceeded" and (past := _later_part(past)):
                    continue
                if error.retry_in is None or failures >= self.sampler.limits.model_retries:
                    raise
                failures += 1
                turn.report_retry(error, failures)
                await trio.sleep(error.retry_in)
                continue
            if not summary.text:
                raise ModelError("The model gave an empty summary, so nothing was compacted.")
            return summary.text, completion.usage


def _later_part(past: Sequence[ResponseItem]) -> list[ResponseItem]:
    """Without the oldest quarter, and without the outputs of the calls in it."""
    cut = len(past) // 4 + 1
    gone = {item.call_id for item in past[:cut] if isinstance(item, Call)}
    return [
        item for item in past[cut:] if not (isinstance(item, CallOutput) and item.call_id in gone)
    ]
