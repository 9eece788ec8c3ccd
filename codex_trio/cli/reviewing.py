"""`codex-trio review`: one review, in a thread that can then be resumed to act on it."""

from functools import partial

from .. import ReviewFailed, events, review
from .choices import Choices
from .conversation import open_conversation
from .display import Page, Transcript
from .following import Follower
from .output import Output
from .questions import ask_plainly
from .requests import Dialogue
from .status import FAILED


async def run_review(choices: Choices, target: review.ReviewTarget, *, as_json: bool) -> int:
    output = Output()
    page = Page(output.stderr, speech=output.stderr)

    def show(event: events.Event) -> None:
        match event.msg:
            case events.ExitedReviewMode(found) if found and as_json:
                output.write_json(found)
            case events.ExitedReviewMode(found) if found and not output.is_for_watching:
                output.write_lines(str(found).split("\n"))
            case _:
                transcript.show(event.msg)

    async with open_conversation(choices) as conversation:
        thread = conversation.thread
        transcript = Transcript(page, thread.settings.cwd, None)
        conversation.warn(page)
        with thread.events() as stream:
            dialogue = Dialogue(page, partial(ask_plainly, output), thread.settings)
            follower = Follower(thread, stream, transcript, output, dialogue, show)
            try:
                await follower.follow((await thread.review(target)).turn_id)
            except ReviewFailed:  # An `Error` event tells the user.
                return FAILED
            finally:
                await follower.wind_up()
                conversation.say_how_to_resume(page)
                await output.flush_before_exit()
        return await conversation.exit_status()
