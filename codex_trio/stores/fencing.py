"""What a store tells a writer whose claim is gone."""

from ..protocol.errors import ThreadLocked


class ClaimLost(ThreadLocked):
    """`owner` is whoever has the thread now, if anyone does."""

    def __init__(self, thread_id: str, owner: str | None = None) -> None:
        super().__init__(thread_id, owner or "nobody")

    def __str__(self) -> str:
        return f"the claim on thread {self.thread_id!r} is gone; {self.owner} has it now"
