"""Exit statuses."""

import click

COMPLETED = 0
FAILED = 1


class Refused(click.ClickException):
    """Input that cannot be judged. Its status tells it apart from input that is found at fault."""

    exit_code = 2


def killed_by(signal_number: int) -> int:
    """What a shell reports for a program that this signal ended."""
    return 128 + signal_number
