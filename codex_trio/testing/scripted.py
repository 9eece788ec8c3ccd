"""A model that follows a script."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeAlias

import trio
from attrs import field, frozen

from ..ports import Completion, ModelOutput, ModelRequest
from ..protocol.errors import ErrorCode, ModelError
from ..protocol.items import FunctionCall, Message, OutputText, Phase, ResponseItem
from ..protocol.usage import Usage


@frozen
class Say:
    pieces: tuple[str, ...]
    phase: Phase | None = None
    finished: bool = True
    pace: float = 0


@frozen
class CallTool:
    name: str
    arguments: str


@frozen(eq=False)
class Pause:
    """Holds a response open. `reached` is set when it gets here; `release()` lets it go on."""

    reached: trio.Event = field(factory=trio.Event)
    _released: trio.Event = field(factory=trio.Event)

    def release(self) -> None:
        self._released.set()

    async def hold(self) -> None:
        self.reached.set()
        await self._released.wait()


@frozen
class Delay:
    seconds: float


Move: TypeAlias = Say | CallTool | Pause | Delay | ResponseItem | Completion | Exception
Reply: TypeAlias = Move | Sequence[Move]
Script: TypeAlias = Callable[[ModelRequest], Reply | Awaitable[Reply]]


# Each is typed as a `Move`, or else mypy takes a list of different ones for a `list[object]`.
def say(*pieces: str, phase: Phase | None = None, finished: bool = True, pace: float = 0) -> Move:
    """A message, in `pieces` that take `pace` seconds each. If not `finished`, a `say` goes on."""
    return Say(pieces, phase, finished, pace)


def call(name: str, /, **arguments: object) -> Move:
    """A call of the tool `name`."""
    if not isinstance(name, str):
        raise TypeError('call takes the name of a tool, as in call("refund", order_id="42")')
    return CallTool(name, json.dumps(arguments))


def pause() -> Pause:
    """The response waits here until it is released."""
    return Pause()


def delay(seconds: float) -> Move:
    """The response sleeps here."""
    return Delay(seconds)


def cut() -> Move:
    """The stream breaks here. The turn retries at once, with the script's next entry."""
    return ModelError("the stream was cut", "response_stream_disconnected", retry_in=0)


def error(message: str = "the model failed", code: ErrorCode = "other") -> Move:
    """The request fails for good."""
    return ModelError(message, code)


class ScriptedModel:
    """Answers each request with the next entry of `script`, or with `script(request)`.

    An entry is one move or a list of them: `say`, `call`, `pause`, `delay`, `cut`, `error`, any
    history item, or a `Completion`. Each response costs `usage`; each request is in `requests`.
    """

    def __init__(
        self,
        script: Iterable[Reply] | Script,
        *,
        name: str = "scripted",
        usage: Usage = Usage(input_tokens=10, output_tokens=5, total_tokens=15),  # noqa: B008
    ) -> None:
        self.name = name
        self.requests: list[ModelRequest] = []
        self._usage = usage
        self._script = script if callable(script) else _in_order(script)

    async def respond(self, request: ModelRequest, output: ModelOutput) -> Completion:
        self.requests.append(request)
        number = len(self.requests)
        reply = self._script(request)
        if inspect.isawaitable(reply):
            reply = await reply

        message_id, said = "", list[str]()
        for index, move in enumerate(_moves(reply)):
            await trio.lowlevel.checkpoint()
            match move:
                case Say():
                    message_id = message_id if said else f"msg_{number}_{index}"
                    for piece in move.pieces:
                        if move.pace:
                            await trio.sleep(move.pace)
                        output.delta(message_id, piece)
                    said += move.pieces
                    if move.finished:
                        text = (OutputText("".join(said)),)
                        output.item(Message("assistant", text, message_id, move.phase))
                        said.clear()
                case CallTool():
                    output.item(FunctionCall(f"call_{number}_{index}", move.name, move.arguments))
                case Pause():
                    await move.hold()
                case Delay():
                    await trio.sleep(move.seconds)
                case ResponseItem():
                    output.item(move)
                case Completion():
                    return move
                case Exception():
                    raise move
                case _:
                    raise ModelError(f"{move!r} is not a move; for text, use say()")
        await trio.lowlevel.checkpoint()
        return Completion(self._usage)


def _moves(reply: Reply) -> Sequence[object]:
    return reply if isinstance(reply, Sequence) and not isinstance(reply, str) else [reply]


def _in_order(script: Iterable[Reply]) -> Script:
    if isinstance(script, str) or not isinstance(script, Iterable):
        raise TypeError('a script is a list or a function, as in ScriptedModel([say("Hi.")])')
    replies = iter(script)
    return lambda request: next(replies, error("the script has no entry for this request"))
