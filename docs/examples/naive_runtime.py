"""A naive session runtime on asyncio, which writes its trace to stdout and imports nothing of ours.

It plays the race of the litmus test `steer-vs-interrupt`, and loses the steer:

    python naive_runtime.py | codex-trio verify -
"""

import asyncio
import itertools
import json

THREAD = "thread"


def log(type, **fields):
    print(json.dumps({"type": type, "thread_id": THREAD, **fields}))


def emit(id, type, **fields):
    log("emitted", event={"id": id, "msg": {"type": type, **fields}})


def content(text):
    return [{"type": "text", "text": text}]


def user_input(text):
    return {"type": "user_input", "content": content(text)}


async def model(history):
    await asyncio.sleep(0)
    return f"You said {history[-1]}."


class Session:
    def __init__(self):
        self.ids = map(str, itertools.count(1))
        self.history = []
        self.pending = []
        self.turn_id = self.task = None
        settings = {"model": "echo", "cwd": "/", "approval_policy": "never"}
        emit("", "session_configured", session_id=THREAD, thread_id=THREAD, **settings)

    def dispatch(self, type, **fields):
        id = next(self.ids)
        log("dispatched", submission={"id": id, "op": {"type": type, **fields}})
        return id

    def start_or_steer(self, text):
        id = self.dispatch("turn_input", request={"input": user_input(text)})
        if self.turn_id:
            self.join_turn(id, text)
        else:
            self.turn_id = id
            log("replied", id=id, result={"type": "started", "turn_id": id})
            emit(id, "task_started", turn_id=id)
            self.record(text)
            self.task = asyncio.create_task(self.run_turn())

    def steer(self, text, turn_id):
        mode = {"steer": {"expected_turn_id": turn_id}}
        id = self.dispatch("turn_input", request={"input": user_input(text)}, mode=mode)
        if self.turn_id == turn_id:
            self.join_turn(id, text)
        else:
            mismatch = {"expected_turn_mismatch": {"expected": turn_id, "actual": self.turn_id}}
            reason = mismatch if self.turn_id else "no_active_turn"
            log("replied", id=id, result={"type": "not_submitted", "reason": reason})

    def join_turn(self, id, text):
        self.pending.append(text)
        log("replied", id=id, result={"type": "steered", "turn_id": self.turn_id})

    def interrupt(self):
        id = self.dispatch("interrupt")
        was_running = self.turn_id is not None
        if was_running:
            self.task.cancel()
            self.end_turn("turn_aborted", reason="interrupted")
        log("replied", id=id, result=was_running)

    async def run_turn(self):
        while True:
            self.history.append(await model(self.history))
            if not self.pending:
                break
            while self.pending:
                self.record(self.pending.pop(0))
        self.end_turn("task_complete")

    def record(self, text):
        self.history.append(text)
        item = {"type": "UserMessage", "id": next(self.ids), "content": content(text)}
        where = {"thread_id": THREAD, "turn_id": self.turn_id, "completed_at_ms": 0}
        emit(self.turn_id, "item_completed", item=item, **where)
        emit(self.turn_id, "user_message", message=text)

    def end_turn(self, type, **fields):
        emit(self.turn_id, type, turn_id=self.turn_id, **fields)
        self.turn_id, self.pending = None, []


async def main():
    logged = ["dispatched", "replied", "emitted"]
    print(json.dumps({"format": "codex-trio-trace", "version": 1, "logged": logged}))
    session = Session()
    session.start_or_steer("a")
    session.steer("b", session.turn_id)
    session.interrupt()


asyncio.run(main())
