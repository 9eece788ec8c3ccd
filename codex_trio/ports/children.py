"""The port through which a thread opens other threads: reviewers, guardians and sub-agents."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias

from attrs import frozen

from ..protocol.items import ResponseItem
from ..protocol.review import ReviewTarget
from ..protocol.turns import AgentInfo, AgentStatus
from .model import Model

if TYPE_CHECKING:
    from .extensions import ThreadContext

Role: TypeAlias = Literal["root", "agent", "review", "guardian"]


@frozen(kw_only=True)
class Errand:
    """One question for a new thread that cannot write, asks for no approval and is not stored.

    A reviewer has its parent's `confined` tools, and a guardian has none. `model` defaults to the
    parent's, and a name picks another model of the same provider.
    """

    role: Literal["review", "guardian"]
    instructions: str
    prompt: str
    model: Model | str | None = None


class Children(Protocol):
    """One thread's children. A `target` is a path such as `/root/scout`, or one relative to this.

    A mistake raises `InvalidRequest`, and a limit `AgentLimitReached`.
    """

    async def ask(self, errand: Errand) -> str:
        """The child's final message, or `TurnFailed`. Either way the child is gone by then."""

    async def spawn(
        self,
        name: str,
        task: str,
        *,
        history: Sequence[ResponseItem] = (),
        model: str | None = None,
        effort: str | None = None,
        context: object = None,
    ) -> str:
        """Start a sub-agent on `task`, and return its path. Failure or cancellation closes it."""

    async def send(self, target: str, content: str, *, trigger_turn: bool = False) -> None:
        """Post mail to any agent of the tree. Only a sub-agent can be given a turn."""

    async def interrupt(self, target: str) -> AgentStatus:
        """Stop a descendant's turn. Returns its status from before."""

    async def close(self, target: str) -> AgentStatus:
        """End a descendant and its own, for good. Returns its status from before."""

    async def list(self) -> tuple[AgentInfo, ...]:
        """Every agent of the tree, the root first."""


class Reviewer(Protocol):
    """What the option `reviewer` takes: it turns a review's target into an errand."""

    async def prepare(self, target: ReviewTarget, thread: "ThreadContext") -> Errand:
        """Work out what to ask, while the loop waits. Raises `ReviewFailed`."""
