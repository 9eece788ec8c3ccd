"""Codex's own Python SDK, with this program in place of its binary."""

import gc
import sys
from pathlib import Path

import pytest
from openai_codex import Codex, CodexConfig
from openai_codex.client import CodexClient
from openai_codex.models import UnknownNotification

from ..conformance.client import poll
from ..loopback import Gate, calls, says

# The SDK never closes its server's stdout and stderr.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture
def config(space, monkeypatch):
    monkeypatch.delenv("CODEX_TRIO_STORE", raising=False)
    yield CodexConfig(
        codex_bin=str(Path(sys.executable).with_name("codex-trio")),
        config_overrides=("model=from-a-flag",),
        cwd=str(space.cwd),
        env=space.environment(),
    )
    gc.collect()  # While the warnings are still ignored.


def until(stream, method):
    events = []
    for event in stream:
        assert not isinstance(event.payload, UnknownNotification), event
        events.append(event)
        if event.method == method:
            return events
    raise AssertionError(f"no {method}")


def test_the_life_of_a_thread(space, config):
    model = space.model
    model.replies += [says("Hel", "lo."), says("One.", gate := Gate()), says("Two.")]
    model.replies += [says("Never", Gate()), says("The summary."), says("Back.")]
    with Codex(config) as codex:
        thread = codex.thread_start()
        result = thread.run("Hi.")
        assert (result.final_response, result.usage.total.total_tokens) == ("Hello.", 15)
        assert model.requests[0].json["model"] == "from-a-flag"

        stream = (turn := thread.turn("Count.")).stream()
        assert until(stream, "item/agentMessage/delta")[-1].payload.delta == "One."
        assert turn.steer("Go on.").turn_id == turn.id
        gate.open()
        assert until(stream, "turn/completed")[-1].payload.turn.items[0].root.text == "Two."

        stream = (turn := thread.turn("Ramble.")).stream()
        until(stream, "item/agentMessage/delta")
        turn.interrupt()
        assert until(stream, "turn/completed")[-1].payload.turn.status.value == "interrupted"

        thread.compact()
        assert poll(lambda: thread.read().thread.status.root.type == "idle")

    with Codex(config) as codex:
        assert [listed.preview for listed in codex.thread_list().data] == ["Hi."]
        resumed = codex.thread_resume(thread.id)
        assert resumed.run("Again.").final_response == "Back."
        assert "The summary." in str(model.requests[-1].json["input"])
        assert len(resumed.read(include_turns=True).thread.turns) == 5


def test_an_approval(space, config):
    space.model.replies += [calls("exec_command", cmd="echo yes | tee ran"), says("Done.")]
    asked = []

    def approve(method, params):
        asked.append((method, params["command"]))
        return {"decision": "accept"}

    with CodexClient(config, approve) as client:
        client.initialize()
        thread = client.thread_start({"approvalPolicy": "untrusted"}).thread
        turn = client.turn_start(thread.id, "Run it.").turn
        events = until(iter(lambda: client.next_turn_notification(turn.id), None), "turn/completed")

    [(method, command)] = asked
    assert method == "item/commandExecution/requestApproval"
    assert command.endswith("-c 'echo yes | tee ran'")
    assert space.files() == {"ran": "yes\n"}
    assert [e.payload.delta for e in events if e.method.endswith("/outputDelta")] == ["yes\n"]
