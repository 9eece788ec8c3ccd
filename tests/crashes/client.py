"""What a service would do with a thread: recover it, send input until it is saved, and answer."""

import random
import secrets
from contextlib import suppress

import trio

from codex_trio import (
    Approve,
    Deny,
    Fatal,
    HandingOver,
    InternalAgentDied,
    NotSubmitted,
    RequestClosed,
    RollbackFailed,
    Suspended,
    Turn,
    TurnNotCompleted,
    events,
)

from .agent import dawdle


class Client:
    def __init__(self, thread, ledger):
        self.thread = thread
        self.ledger = ledger

    async def visit(self, actions):
        """Finish what the last client left, act `actions` times, and leave the thread idle."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.answer_requests)
            try:
                await self.recover()
                await self.resend()
                for action in random.choices(list(ACTIONS), ACTIONS.values(), k=actions):
                    await action(self)
                await self.wait_until_idle()
            except (HandingOver, InternalAgentDied):
                await self.thread.wait_closed()  # Closing the handle would interrupt the turn.
            nursery.cancel_scope.cancel()

    def note(self, kind, **details):
        self.ledger.note(self.thread.id, kind, **details)

    async def recover(self):
        match self.thread.unfinished_turn:
            case Turn(kind="regular"):
                await self.thread.recover()
            case Turn(kind="compact"):  # It cannot be recovered: the next turn closes it.
                await self.compact()

    async def resend(self):
        notes = self.ledger.read(self.thread.id)
        acknowledged = {note.text for note in notes.of("acknowledged")}
        for note in notes.of("sent"):
            if note.text not in acknowledged:
                self.note("resent", text=note.text)
                await self.deliver(note.text)

    async def answer_requests(self):
        with self.thread.events() as stream:
            async for event in stream:
                if isinstance(request := event.msg, events.ToolApprovalRequest):
                    await dawdle()
                    token = request.arguments["token"]
                    is_yes = random.Random(token).random() < 0.7
                    self.note("yes" if is_yes else "no", token=token)
                    with suppress(RequestClosed, HandingOver, InternalAgentDied):
                        await self.thread.answer(request, Approve() if is_yes else Deny())

    async def deliver(self, text):
        while True:
            routed = await self.route(text)
            if isinstance(routed, NotSubmitted):
                await self.wait_until_idle()
            elif routed.saved:
                return self.note("acknowledged", text=text, turn=routed.turn_id)

    async def route(self, text):
        return await self.thread.start_or_steer(text, client_id=text)

    async def send(self):
        text = f"message-{secrets.token_hex(6)}"
        self.note("sent", text=text)
        await self.deliver(text)
        await dawdle()

    async def wait_until_idle(self):
        if (turn := self.thread.active_turn) is not None:
            with suppress(TurnNotCompleted):
                await self.thread.wait(turn.id)

    async def compact(self):
        await self.thread.compact()

    async def roll_back(self):
        await self.wait_until_idle()
        if self.thread.turns:
            self.note("rolling back", turn=self.thread.turns[-1].id)
            with suppress(RollbackFailed):
                await self.thread.rollback()

    async def suspend(self):
        """If a turn is running, the thread ends here, and the next action finds that out."""
        while True:
            with suppress(Fatal):
                if isinstance(await self.thread.suspend(), Suspended):
                    self.note("suspended")
                return


ACTIONS = {
    Client.send: 12,
    Client.wait_until_idle: 6,
    Client.compact: 1,
    Client.roll_back: 1,
    Client.suspend: 1,
}
