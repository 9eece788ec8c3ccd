"""How accepted input appears to the model, and to people."""

import html

from ..protocol.inputs import (
    Audio,
    Content,
    Image,
    Input,
    ItemInput,
    Mail,
    Mention,
    Skill,
    Text,
    UserInput,
)
from ..protocol.items import InputAudio, InputImage, InputText, Message, Part
from ..protocol.review import NO_RESULT, ReviewOutput
from ..protocol.turns import MailItem, TurnItem, UserMessageItem


def render(input_id: str, given: Input) -> tuple[Message | None, TurnItem | None]:
    """The history item and the display item for `given`."""
    if isinstance(given, UserInput):
        if given.is_empty:
            return None, None
        message = Message("user", tuple([_part(content) for content in given.content]))
        return message, UserMessageItem(input_id, given.content, given.client_id)
    if isinstance(given, Mail):
        return Message.of("user", _letter(given)), MailItem(input_id, given)
    assert isinstance(given, ItemInput)
    return given.item, None


def render_review(output: ReviewOutput | None) -> tuple[Message, Message]:
    """What history gains when a review ends: the user's action, and the answer (REVIEW-7)."""
    action = "The user asked for a review of the code. Another model did it, and reported:"
    answer = NO_RESULT if output is None else str(output)
    report = f"<results>\n{html.escape(answer, quote=False)}\n</results>"
    return (
        Message.of("user", f"<user_action>\n{action}\n{report}\n</user_action>"),
        Message.of("assistant", answer),
    )


def _part(content: Content) -> Part:
    match content:
        case Text():
            return InputText(content.text)
        case Image():
            return InputImage(content.image_url)
        case Audio():
            return InputAudio(content.audio_url)
        case Skill() | Mention():
            return InputText(f"[{content.tag}: {content.name}]({content.path})")
    raise ValueError(f"{content.tag} content cannot enter history")


def _letter(mail: Mail) -> str:
    kind = "NEW_TASK" if mail.trigger_turn else "MESSAGE"
    return (
        f"Message Type: {kind}\nTask name: {mail.recipient}\nSender: {mail.author}\n"
        f"Payload:\n{mail.content}"
    )
