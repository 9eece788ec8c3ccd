"""Exit statuses."""

COMPLETED = 0
FAILED = 1


def killed_by(signal_number: int) -> int:
    """What a shell reports for a program that this signal ended."""
    return 128 + signal_number
