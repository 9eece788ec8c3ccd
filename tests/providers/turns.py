"""Run one turn, and keep everything that it showed."""

from dataclasses import dataclass

from codex_trio import events, open_thread
from codex_trio.protocol.errors import ModelError
from codex_trio.providers import Responses


class Impatient(Responses):
    """Notes each wait that it would have asked for, and asks for none."""

    def __init__(self, url, **options):
        super().__init__("gpt-test", base_url=url, **options)
        self.waits = []

    async def respond(self, request, output):
        try:
            return await super().respond(request, output)
        except ModelError as error:
            self.waits.append(error.retry_in)
            error.retry_in = error.retry_in and 0.0
            raise


@dataclass
class Outcome:
    turn: object
    history: tuple
    messages: list

    @property
    def text(self):
        assert self.turn.error is None
        return self.turn.last_agent_message

    @property
    def code(self):
        return self.turn.error.codex_error_info.code

    @property
    def message(self):
        return self.turn.error.message

    def all(self, kind):
        return [message for message in self.messages if isinstance(message, kind)]

    def streamed(self, kind=events.AgentMessageContentDelta):
        return "".join(message.delta for message in self.all(kind))


async def run_turn(model, prompt="Hi", **options):
    messages = []
    async with open_thread(model=model, **options) as thread:
        with thread.events() as stream:
            await thread.start_or_steer(prompt)
            async for event in stream:
                messages.append(event.msg)
                if isinstance(event.msg, events.TurnComplete):
                    break
        return Outcome(thread.turns[-1], tuple(thread.history), messages)
