"""`codex-trio replay`."""

import click


@click.command()
@click.argument("string")
def replay(string: str) -> None:
    """Run a failure of `check` again, and draw its timeline.

    The status is 1 if it still fails. A string from your own test is for `pytest --replay`.
    """
    from ...testing import ReplayStringError, replay_machine
    from ..escaping import shortened
    from ..hosting import finish
    from ..reports import account_of
    from ..status import COMPLETED, FAILED, Refused

    try:
        report = replay_machine(string)
    except ReplayStringError as error:
        raise Refused(shortened(str(error), 500)) from None
    finish(account_of(report), COMPLETED if report.error is None else FAILED)
