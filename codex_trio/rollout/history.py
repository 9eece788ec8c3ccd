"""The model's context: it grows, is compacted, and can be put back as it was."""

from itertools import zip_longest

from attrs import define

from ..protocol.items import (
    Call,
    CallOutput,
    InputText,
    Message,
    Reasoning,
    ResponseItem,
    ToolOutput,
    text_of,
)
from ..protocol.text import estimate_tokens, truncate

TOKENS_PER_ATTACHMENT = 1500
#: What keeping a prompt costs on top of its text, so that their number is bounded too.
TOKENS_PER_KEPT_PROMPT = 50
SUMMARY_LEAD_IN = (
    "<summary>\nThe conversation was shortened to fit the context. The user's latest messages are "
    "above, and this is an account of everything so far. Carry on from it.\n\n"
)


@define
class Mark:
    """History at one moment. The lists only ever grow, so their lengths are enough."""

    items: list[ResponseItem]
    length: int
    prompts: list[Message]
    prompt_count: int
    tokens: int
    counted: int


class History:
    def __init__(self) -> None:
        self.items: list[ResponseItem] = []
        #: The messages at the end that the model has not answered, and whether each is a prompt.
        self.unanswered: list[tuple[Message, bool]] = []
        self._prompts: list[Message] = []
        #: The tokens of each prompt that the last compaction kept, so that none is measured twice.
        self._sizes: list[int] = []
        self._tokens = 0
        self._counted = 0

    def add_input(self, message: Message, *, is_prompt: bool) -> None:
        self.items.append(message)
        self.unanswered.append((message, is_prompt))

    def add_output(self, item: ResponseItem) -> None:
        self.settle()
        self.items.append(item)

    def settle(self) -> None:
        """The unanswered messages are now part of the past."""
        for message, is_prompt in self.unanswered:
            if is_prompt:
                self._prompts.append(message)
        self.unanswered.clear()

    @property
    def has_past(self) -> bool:
        return len(self.items) > len(self.unanswered)

    @property
    def past(self) -> list[ResponseItem]:
        """What a compaction would replace."""
        return self.items[: len(self.items) - len(self.unanswered)]

    def measure(self, tokens: int) -> None:
        """The provider says that the items so far take this many tokens."""
        self._tokens, self._counted = tokens, len(self.items)

    @property
    def tokens(self) -> int:
        """The provider's last count, plus an estimate for what has come since."""
        self.measure(self._tokens + sum(map(_estimate, self.items[self._counted :])))
        return self._tokens

    def compact(self, summary: str, kept_tokens: int) -> None:
        """Keep the latest prompts, then the summary, then what is unanswered (COMPACT-3)."""
        kept: list[Message] = []
        sizes: list[int] = []
        for prompt, size in reversed([*zip_longest(self._prompts, self._sizes)]):
            if (kept_tokens := kept_tokens - TOKENS_PER_KEPT_PROMPT) <= 0:
                break
            cost = size
            if size is None or size > kept_tokens:
                cost, prompt = _size(prompt), _fitted(prompt, kept_tokens)
                size = _size(prompt)
            kept.append(prompt)
            sizes.append(size)
            kept_tokens -= cost
        self._prompts, self._sizes = kept[::-1], sizes[::-1]
        account = Message.of("user", f"{SUMMARY_LEAD_IN}{summary}\n</summary>")
        self.items = [*self._prompts, account, *(message for message, _ in self.unanswered)]
        self._tokens = self._counted = 0

    def mark(self) -> Mark:
        self.settle()
        items, prompts = self.items, self._prompts
        return Mark(items, len(items), prompts, len(prompts), self._tokens, self._counted)

    def restore(self, mark: Mark) -> None:
        self.items, self._prompts = mark.items, mark.prompts
        del self.items[mark.length :], self._prompts[mark.prompt_count :]
        self._tokens, self._counted, self.unanswered = mark.tokens, mark.counted, []
        self._sizes = []


def _size(prompt: Message) -> int:
    return estimate_tokens(len(prompt.text))


def _fitted(prompt: Message, tokens: int) -> Message:
    """`prompt` as plain text of at most about `tokens`."""
    is_plain = len(prompt.content) == 1 and isinstance(prompt.content[0], InputText)
    if is_plain and _size(prompt) <= tokens:
        return prompt
    return Message.of("user", truncate(prompt.text, tokens) or "[an attachment]")


def _estimate(item: ResponseItem) -> int:
    if isinstance(item, Message):
        return _estimate_content(item.content)
    if isinstance(item, CallOutput):
        return _estimate_content(item.output)
    if isinstance(item, Call):
        return _estimate_content(item.arguments)
    return _estimate_content(item.summary) if isinstance(item, Reasoning) else 0


def _estimate_content(content: ToolOutput) -> int:
    parts = () if isinstance(content, str) else content
    attachments = sum(not hasattr(part, "text") for part in parts)
    return estimate_tokens(len(text_of(content).encode())) + attachments * TOKENS_PER_ATTACHMENT
