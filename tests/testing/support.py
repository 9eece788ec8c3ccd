import pytest
import trio

from codex_trio.testing import ScheduleFailure


class Account:
    def __init__(self):
        self.balance = 0

    async def deposit(self):
        """Right in the default order, and wrong if two overlap."""
        balance = self.balance
        await trio.lowlevel.checkpoint()
        self.balance = balance + 1


def failure_of(test, *arguments):
    with pytest.raises(ScheduleFailure) as caught:
        test(*arguments)
    return caught.value
