"""`codex-trio run PROMPT`, on pipes."""

import json
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from codex_trio import Limits, events, from_json
from codex_trio.spec import verify_trace

from ..loopback import CUT, Gate, Status, calls, completed, error, function_call, message, says
from ..trees import linux_only
from .programs import PATIENCE, PROGRAM, event_types, finish

HOSTILE = "[red][/a/b]:smile:\x1b]0;title\x07\x9b2J\rover\u202ewrite"


def resume_arguments(stderr):
    return shlex.split(stderr.partition("To continue: codex-trio ")[2])


def assert_one_line(result, *words):
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("Error: ")
    for word in words:
        assert word in line
    assert "api_key=" not in line
    assert "base_url=" not in line


def test_only_the_answer_goes_to_stdout(cli):
    cli.script(
        [*message("Let me look."), function_call("exec_command", cmd="touch made"), completed()],
        message("A false st", CUT),
        says("Forty", "-two."),
    )
    result = cli.call("run", "Why?")
    assert (result.returncode, result.stdout) == (0, "Forty-two.\n")
    for words in ["Let me look.", "touch made", "needs a terminal", "replaces the text above"]:
        assert words in result.stderr
    assert not (cli.folder / "made").exists()
    assert "denied" in cli.call_outputs()[0]


def test_text_streams_and_a_shared_log_gets_it_once(cli):
    cli.script(says("Early", gate := Gate(), " and late."))
    process = cli.start("run", "Go", stderr=subprocess.STDOUT)
    assert process.stdout.read(5) == b"Early"
    gate.open()
    assert finish(process).stdout.partition("\n15 tokens")[0] == " and late.\n"


@pytest.mark.parametrize(
    ("arguments", "text"), [(["-"], "Grüße\nline 2"), ([], "\ufeffGrüße\r\nline 2")]
)
def test_the_prompt_can_come_from_stdin(cli, arguments, text):
    cli.script(says("Hi."))
    assert cli.call("run", *arguments, input=text.encode()).returncode == 0
    assert cli.user_texts() == ["Grüße\nline 2"]


@pytest.mark.parametrize(
    ("data", "cause"), [(b" \n", "empty"), (b"\xff", "not UTF-8"), (None, "is over")]
)
def test_a_bad_prompt_is_refused_before_anything_is_stored(cli, data, cause):
    result = cli.call("run", input=data or b"x" * (Limits().message_bytes + 1))
    assert result.returncode == 2
    assert cause in result.stderr
    assert cli.server.requests == cli.rollouts() == []


def test_json_is_every_event_and_nothing_else(cli):
    cli.script(calls("exec_command", cmd="true"), says(HOSTILE))
    result = cli.call("run", "--json", "Go", "--trace", "trace.jsonl")
    types = event_types(result.stdout)
    assert (result.returncode, types[0], types[-1]) == (
        0,
        "session_configured",
        "shutdown_complete",
    )
    assert "exec_approval_request" in types
    ending = from_json(result.stdout.splitlines()[-2], events.Event).msg
    assert ending.last_agent_message == HOSTILE
    assert result.stdout.replace("\n", "").isprintable()

    trace = cli.folder / "trace.jsonl"
    assert trace.stat().st_mode & 0o777 == 0o600
    with trace.open("rb") as file:
        assert verify_trace(file)["violation"] is None


def test_control_characters_and_markup_stay_text(cli):
    cli.script(calls(HOSTILE), says(HOSTILE))
    result = cli.call("run", "Go")
    assert result.stdout == r"[red][/a/b]:smile:\x1b]0;title\x07\x9b2J\rover\u202ewrite" + "\n"
    assert "There is no tool" in result.stderr
    assert result.stderr.replace("\n", "").isprintable()


def test_the_printed_command_resumes_with_the_stored_model_and_folder(cli, tmp_path):
    del cli.env["OPENAI_BASE_URL"]
    cli.script(says("One."), says("Two."), says("Three."))
    first = cli.call("run", "A", "--model", "small", "--base-url", cli.server.url)
    resume = resume_arguments(first.stderr)
    assert resume[-2:] == ["--base-url", cli.server.url]

    folder, cli.folder = cli.folder, tmp_path
    second = cli.call(*resume, "B")
    assert second.stdout == "Two.\n"
    assert f"Resuming with small in the thread's own folder, {folder}" in second.stderr
    cli.call(*resume, "C", "--model", "large")
    assert [request.json["model"] for request in cli.server.requests] == ["small", "small", "large"]
    assert cli.user_texts() == ["A", "B", "C"]


def test_threads_are_kept_under_the_home_folder_by_default(cli):
    del cli.env["CODEX_HOME"]
    cli.script(says("Hi."))
    thread_id = resume_arguments(cli.call("run", "Go").stderr)[-1]
    assert Path(cli.env["HOME"], ".codex", "codex-trio", f"{thread_id}.jsonl").exists()


def test_a_missing_key(cli):
    cli.script(Status(401, error("Missing bearer authentication")))
    assert_one_line(cli.call("run", "Go"), "API key", "set OPENAI_API_KEY")


def test_an_unreachable_endpoint(cli):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        cli.configure("model_providers.openai.request_max_retries = 0")
        assert_one_line(cli.call("run", "Go", "--base-url", url), url, "reached", "--base-url")


def test_a_wrong_model_leaves_the_thread_usable(cli):
    cli.script(says("One."), Status(404, error("No.", "model_not_found")), says("Two."))
    resume = resume_arguments(cli.call("run", "A").stderr)
    assert_one_line(cli.call(*resume, "B", "--model", "tpyo"), "'tpyo'", "--model")
    assert cli.call(*resume, "C", "--model", "typo").stdout == "Two.\n"
    assert cli.user_texts() == ["A", "B", "C"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--resume", "nobody"], ["no thread 'nobody'", "leave out --resume"]),
        (["--resume", "../up"], ["../up"]),
        (["--trace", "no/such/folder"], ["no/such/folder", "--trace"]),
    ],
)
def test_a_bad_option(cli, arguments, words):
    assert_one_line(cli.call("run", "Go", *arguments), *words)


def test_a_thread_is_locked_until_its_process_dies(cli):
    cli.script([gate := Gate()], says("Back."))
    owner = cli.start("run", "--json", "A")
    thread_id = json.loads(owner.stdout.readline())["msg"]["thread_id"]
    gate.reached.wait_blocking()
    assert_one_line(cli.call("run", "B", "--resume", thread_id), str(owner.pid), "close it")

    owner.kill()
    owner.wait()
    result = cli.call("run", "C", "--resume", thread_id)
    assert (result.returncode, result.stdout) == (0, "Back.\n")
    assert "never finished" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_tears_down_in_order(cli, number):
    cli.script(says("Half", gate := Gate()))
    process = cli.start("run", "--json", "Go")
    gate.reached.wait_blocking()
    process.send_signal(number)
    result = finish(process)
    assert result.returncode == 128 + number
    assert event_types(result.stdout)[-2:] == ["turn_aborted", "shutdown_complete"]
    assert result.stderr.startswith("To continue")
    cli.server.hung_up.wait_blocking()


def test_nohup_is_respected(cli):
    cli.script(says("Half", gate := Gate(), " and whole."))
    process = cli.start("run", "Go", program=["nohup", *PROGRAM])
    gate.reached.wait_blocking()
    process.send_signal(signal.SIGHUP)
    gate.open()
    assert finish(process).stdout == "Half and whole.\n"


def test_a_reader_that_stalls_does_not_hold_off_a_signal(cli):
    cli.script(says("x" * 2**20, gate := Gate()))
    process = cli.start("run", "Go")
    gate.reached.wait_blocking()
    assert process.stderr.read(1) == b"x"
    process.terminate()
    assert process.wait(PATIENCE) == 128 + signal.SIGTERM


@pytest.mark.parametrize("arguments", [["run", "--json", "Go"], ["demo"]])
def test_a_closed_pipe_is_quiet(cli, arguments):
    cli.script([Gate()])
    process = cli.start(*arguments)
    process.stdout.close()
    assert process.wait(PATIENCE) == 128 + signal.SIGPIPE
    assert process.stderr.read() == b""


@linux_only
def test_an_answer_that_cannot_be_written_is_a_failure(cli):
    cli.script(says("Hi."))
    with Path("/dev/full").open("wb") as full:
        result = cli.run("run", "Go", stdout=full)
    assert result.returncode == 1
    assert "No space left" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
