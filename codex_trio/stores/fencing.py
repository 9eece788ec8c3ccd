"""How stores name the owner of a claim, and tell a writer that its own is gone."""

import os
import socket

from ..protocol.errors import ThreadLocked


def process_name() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


class ClaimLost(ThreadLocked):
    """`owner` is whoever has the thread now, if anyone does."""

    def __init__(self, thread_id: str, owner: str | None = None) -> None:
        super().__init__(thread_id, owner or "nobody")

    def __str__(self) -> str:
        return f"the claim on thread {self.thread_id!r} is gone; {self.owner} has it now"
