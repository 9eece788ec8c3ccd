"""The `request_user_input` tool: multiple-choice questions for the user."""

import functools
from typing import Annotated, Any

from msgspec import Meta

from ..policy import is_planning
from ..ports import Tool, ToolContext
from ..protocol.codec import to_data
from ..protocol.errors import ToolError
from ..protocol.events import Question, RequestUserInput
from ..protocol.tagged import Json
from .function import tool

_DESCRIPTION = (
    "Ask the user a few multiple-choice questions, and wait for the answers. Ask only what you "
    "cannot find out yourself. The user may write an answer of their own, or give none."
)


@functools.cache
def request_user_input(*, any_mode: bool = False) -> Tool:
    """The tool. Unless `any_mode`, it refuses outside Plan mode."""

    @tool(
        name="request_user_input",
        description=_DESCRIPTION if any_mode else f"{_DESCRIPTION} Works only in Plan mode.",
        idempotent=True,
    )
    async def ask(
        context: ToolContext[Any],
        questions: Annotated[
            tuple[Question, ...],
            "Each has an `id` of its own, a `header` of a word or two, and two to four `options` "
            "with the one that you recommend first.",
            Meta(min_length=1),
        ],
    ) -> Json:
        if context.thread.role != "root":
            raise ToolError("Only the root agent can ask the user. Put it in your final message.")
        if not (any_mode or is_planning(context.settings)):
            raise ToolError("request_user_input works only in Plan mode. Ask in your reply.")
        if len({question.id for question in questions}) < len(questions):
            raise ToolError("Each question needs an id of its own.")
        if not all(question.options for question in questions):
            raise ToolError("Each question needs options.")
        reply = await context.ask(RequestUserInput(questions))
        return {"answers": {id: to_data(answer) for id, answer in reply.answers.items()}}

    return ask
