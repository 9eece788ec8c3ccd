"""Mail from other agents. It waits in the mailbox until a step takes it."""

from collections.abc import Iterable

from ..protocol.inputs import Mail, TurnStartOptions
from ..protocol.ops import Submission
from ..protocol.records import MailReceived


def received(submission: Submission, mail: Mail) -> MailReceived:
    """Only trigger mail keeps its lineage (MAIL-14)."""
    if not mail.trigger_turn:
        return MailReceived(submission.id, mail)
    return MailReceived(
        submission.id, mail, _named(submission.parent_turn_id), _named(submission.root_turn_id)
    )


def lineage_of(mailbox: Iterable[MailReceived]) -> TurnStartOptions:
    """A turn that mail starts inherits what all of its trigger mail agrees on (MAIL-14)."""
    triggers = [entry for entry in mailbox if entry.mail.trigger_turn]
    parents = {entry.parent_turn_id for entry in triggers}
    roots = {entry.root_turn_id if entry.parent_turn_id else None for entry in triggers}
    return TurnStartOptions(parent_turn_id=_agreed(parents), root_turn_id=_agreed(roots))


def _agreed(ids: set[str | None]) -> str | None:
    return ids.pop() if len(ids) == 1 else None


def _named(turn_id: str | None) -> str | None:
    return turn_id if turn_id and turn_id.strip() else None
