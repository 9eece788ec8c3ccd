"""The other end: what it is sent, and what it has been asked."""

import itertools
from typing import TYPE_CHECKING

from attrs import Factory, frozen

from .. import events
from .wire import Json, Outbox, RequestId

if TYPE_CHECKING:
    from .relay import Relay


@frozen
class Client:
    outbox: Outbox = Factory(Outbox)
    unanswered: dict[RequestId, tuple["Relay", events.Request]] = Factory(dict)
    _ids: "itertools.count[int]" = Factory(itertools.count)

    def ask(self, relay: "Relay", request: events.Request, method: str, params: Json) -> int:
        id = next(self._ids)
        self.outbox.send({"id": id, "method": method, "params": params})
        self.unanswered[id] = relay, request
        return id
