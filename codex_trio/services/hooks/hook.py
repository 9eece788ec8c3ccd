"""What a hook is, and when it applies."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from attrs import field, frozen

from ...protocol.errors import InvalidRequest

HookEvent: TypeAlias = Literal[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PreCompact",
    "PostCompact",
    "SubagentStart",
    "SubagentStop",
    "Stop",
    "SessionEnd",
]
EVENTS: tuple[HookEvent, ...] = get_args(HookEvent)

#: Hooks on these events can stop a call, or keep text from the model.
GUARDING_EVENTS = ("UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse")
UNMATCHED_EVENTS = ("UserPromptSubmit", "Stop")
#: Hooks on these can give the model context.
INFORMING_EVENTS = (
    "SessionStart",
    "SubagentStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
)

SESSION_END_SECONDS = 3
CONTEXT_TOKENS = 2500

_NAMES = re.compile(r"[\w|]+", re.ASCII)


def label_of(event: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", event).lower()


@frozen
class Hook:
    """A shell command for one event.

    `matcher` is names with `|` between them, or else a regular expression. `timeout` is in seconds.
    Nothing waits for a `background` hook, so it cannot veto. `source` is the file that declares it.
    """

    event: HookEvent
    command: str
    matcher: str | None = field(default=None, kw_only=True)
    timeout: float | None = field(default=None, kw_only=True)
    background: bool = field(default=False, kw_only=True)
    status_message: str | None = field(default=None, kw_only=True)
    context_tokens: int = field(default=CONTEXT_TOKENS, kw_only=True)
    source: str = field(default="", kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.event not in EVENTS:
            raise InvalidRequest(f"{self.event!r} is not one of {', '.join(EVENTS)}")
        if not self.command.strip() or "\0" in self.command:
            raise InvalidRequest("a hook's command must not be blank or hold a NUL")
        if not self.seconds > 0:
            raise InvalidRequest("a hook's timeout must be positive")
        try:
            if re.search(r"\[:\^?\w+:\]", self.matcher or ""):  # Python would read it otherwise.
                raise re.error("POSIX classes are not supported")
            self.matches([""])
        except re.error as error:
            problem = f"the matcher {self.matcher!r} is not a regular expression: {error}"
            raise InvalidRequest(problem) from None

    @property
    def seconds(self) -> float:
        if self.event == "SessionEnd":
            return 1 if self.timeout is None else min(self.timeout, SESSION_END_SECONDS)
        return 600 if self.timeout is None else self.timeout

    @property
    def is_awaited(self) -> bool:
        return not self.background or self.event == "SessionEnd"

    @property
    def guards(self) -> bool:
        return self.is_awaited and self.event in GUARDING_EVENTS

    def matches(self, names: Sequence[str]) -> bool:
        if not self.matcher or self.matcher == "*" or self.event in UNMATCHED_EVENTS:
            return True
        if _NAMES.fullmatch(self.matcher):
            return not set(self.matcher.split("|")).isdisjoint(names)
        return any(re.search(self.matcher, name) for name in names)
