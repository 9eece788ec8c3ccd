"""A turn with no terminal record: running here, suspended, or left by a worker that died."""

from attrs import Factory, define

from ..protocol import records
from ..protocol.events import Request
from ..protocol.inputs import TurnStartOptions
from ..protocol.items import Call, Message, ToolOutput
from ..protocol.settings import Settings
from ..protocol.tagged import Json
from ..protocol.turns import Turn, TurnItem, TurnKind, TurnStatus
from ..protocol.usage import NO_USAGE, Usage
from .backlog import Backlog


@define
class OpenCall:
    """A call of the current step. `position` is that of its entry in the turn's items."""

    call: Call
    position: int
    started: bool = False
    idempotent: bool = False
    output: ToolOutput | None = None

    @property
    def can_go_on(self) -> bool:
        """Whether recovery would take this call up again (G7)."""
        return self.output is None and (self.idempotent or not self.started)


@define
class OpenTurn:
    id: str
    kind: TurnKind
    settings: Settings
    options: TurnStartOptions
    root_turn_id: str | None
    started_at_ms: int
    items: list[TurnItem] = Factory(list)
    pending: Backlog[records.InputAccepted] = Factory(Backlog)
    calls: dict[str, OpenCall] = Factory(dict)
    unanswered: dict[str, Request] = Factory(dict)
    answered: dict[str, tuple[Request, Json]] = Factory(dict)
    after_step: list[Message] = Factory(list)
    usage: Usage = NO_USAGE
    last_agent_message: str | None = None
    was_recovered: bool = False
    steps_ended: int = 0

    @property
    def lasting_requests(self) -> list[Request]:
        """The open requests that recovery would ask again."""
        return [r for r in self.unanswered.values() if self.calls[r.call_id].can_go_on]

    @property
    def is_parked(self) -> bool:
        """Whether only an answer can move the turn, and putting it aside would lose nothing."""
        asking = {request.call_id for request in self.lasting_requests}
        running = {id for id, call in self.calls.items() if call.started and call.output is None}
        return bool(asking) and running <= asking

    def view(self, ended: records.TurnEnded | None = None) -> Turn:
        waiting = tuple([accepted.input for accepted in self.pending]) if self.pending else ()
        return Turn(
            self.id,
            self.kind,
            _status(ended),
            tuple(self.items),
            self.usage,
            self.last_agent_message,
            ended.error if ended else None,
            () if ended else waiting,
            waiting if ended else (),
            self.options.parent_turn_id,
            self.root_turn_id,
            self.started_at_ms,
            ended.at_ms if ended else None,
        )


def _status(ended: records.TurnEnded | None) -> TurnStatus:
    if ended is None:
        return "in_progress"
    return "interrupted" if ended.aborted else "failed" if ended.error else "completed"
