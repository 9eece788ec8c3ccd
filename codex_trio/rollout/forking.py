"""The records that a fork starts from."""

from collections.abc import Sequence

from ..protocol import records


def records_for_fork(stored: Sequence[records.Record]) -> list[records.Record]:
    """All but the header, sub-agents, an open turn and waiting mail: a fork repeats no work."""
    end, is_open = 1, False
    for number, record in enumerate(stored, 1):
        if isinstance(record, records.TurnOpened | records.TurnRecovered | records.TurnEnded):
            is_open = not isinstance(record, records.TurnEnded)
        end = end if is_open else number
    agents = (records.AgentSpawned, records.AgentClosed)
    kept = [record for record in stored[1:end] if not isinstance(record, agents)]
    delivered = sum(record.mails for record in kept if isinstance(record, records.InputDelivered))
    mail = [index for index, record in enumerate(kept) if isinstance(record, records.MailReceived)]
    waiting = set(mail[delivered:])
    return [record for index, record in enumerate(kept) if index not in waiting]
