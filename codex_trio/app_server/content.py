"""What a user sends, to and from the protocol's spelling."""

from collections.abc import Iterable

from .. import ThreadSettingsOverrides, TurnInputRequest, inputs, review
from . import params
from .settings import changes_in
from .wire import Json


def request_in(given: params.TurnStart | params.TurnSteer) -> TurnInputRequest:
    start = given if isinstance(given, params.TurnStart) else None
    changes = start and changes_in(start)
    # The default costs a turn less than an empty patch does.
    patch: Json = {"thread_settings": ThreadSettingsOverrides(**changes)} if changes else {}
    return TurnInputRequest(
        inputs.UserInput(tuple(map(_part_in, given.input)), given.client_user_message_id),
        start=inputs.TurnStartOptions(start.output_schema if start else None),
        additional_context=given.additional_context or {},
        responsesapi_client_metadata=given.responsesapi_client_metadata,
        **patch,
    )


def _part_in(part: params.Content) -> inputs.Content:
    match part:
        case params.Text():
            return inputs.Text(part.text)
        case params.Image():
            return inputs.Image(part.url)
        case params.Audio():
            return inputs.Audio(part.url)
        case params.LocalImage():
            return inputs.LocalImage(part.path)
        case params.LocalAudio():
            return inputs.LocalAudio(part.path)
        case params.Skill():
            return inputs.Skill(part.name, part.path)
        case params.Mention():
            return inputs.Mention(part.name, part.path)


def content_out(content: Iterable[inputs.Content]) -> list[Json]:
    return [_part_out(part) for part in content]


def _part_out(part: inputs.Content) -> Json:
    """A local file was read in when the input was accepted."""
    match part:
        case inputs.Text():
            return {"type": "text", "text": part.text, "text_elements": ()}
        case inputs.Image(url) | inputs.Audio(url):
            return {"type": part.tag, "url": url}
        case inputs.Skill() | inputs.Mention():
            return {"type": part.tag, "name": part.name, "path": part.path}
    raise ValueError(f"{part.tag} content is never stored")


def returned(undelivered: Iterable[inputs.Input]) -> list[Json]:
    """Messages that the model never saw, each ready to be sent with `turn/start`."""
    return [
        {"input": content_out(given.content), "clientUserMessageId": given.client_id}
        for given in undelivered
        if isinstance(given, inputs.UserInput)
    ]


def target_in(given: params.ReviewStart) -> review.ReviewTarget:
    match target := given.target:
        case params.Uncommitted():
            return review.UncommittedChanges()
        case params.BaseBranch():
            return review.BaseBranch(target.branch)
        case params.Commit():
            return review.Commit(target.sha, target.title)
        case params.Custom():
            return review.Custom(target.instructions)
