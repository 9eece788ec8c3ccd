"""A scenario's `model`, as replies for `Loopback`."""

import json
from collections import defaultdict

from .. import loopback
from .client import poll


class Script:
    def __init__(self, replies):
        self.gates = defaultdict(loopback.Gate)
        self.replies = [self._reply(number, reply) for number, reply in enumerate(replies, 1)]

    def open_gates(self):
        for gate in self.gates.values():
            gate.open()

    def _reply(self, number, actions):
        if actions and "status" in actions[0]:
            return self._failure(actions[0])
        created = {"type": "response.created", "response": {"id": f"resp_{number}"}}
        steps = [step for action in actions for step in self._steps(action)]
        return [created, *steps, loopback.completed(id=f"resp_{number}")]

    def _steps(self, action):
        pause = [self.gates[action["gate"]]] if "gate" in action else []
        pause += [loopback.CUT] if action.get("cut") else []
        if "say" in action:
            return loopback.message(action["say"], *pause)
        if "call" not in action:
            return pause
        if "input" in action:
            call = {"type": "custom_tool_call", "input": action["input"]}
        else:
            call = {"type": "function_call", "arguments": json.dumps(action["args"])}
        return [*pause, loopback.done(call_id=action["id"], name=action["call"], **call)]

    def _failure(self, action):
        body = {"error": {"type": "scripted", "message": "scripted failure"}}
        status = loopback.Status(action["status"], body)
        if "gate" not in action:
            return status
        gate = self.gates[action["gate"]]

        def held(request):
            gate.reached.set()
            poll(lambda: gate.is_open)
            return status

        return held
