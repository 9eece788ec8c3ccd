"""Stored threads: listing them, recovering their turns, and where they are kept."""

import json
import shlex
from pathlib import Path

import pytest
import trio

from codex_trio import events, open_thread
from codex_trio.stores import FileStore
from codex_trio.testing import ScriptedModel, call, say
from codex_trio.tools import coding_tools

from ..loopback import says
from ..postgres import postgres  # noqa: F401 (a fixture)
from .test_run import HOSTILE
from .test_terminal import CTRL_D, IDLE, QUESTION, USED


def store_thread(cli, id, prompt, *, suspended=False):
    """If `suspended`, its turn is waiting for leave to run `touch made`."""

    async def main():
        model = ScriptedModel(
            [call("exec_command", cmd="touch made") if suspended else say(prompt)]
        )
        store = FileStore(Path(cli.env["CODEX_HOME"], "codex-trio"))
        options = {"model": model, "tools": coding_tools(), "cwd": cli.folder}
        options |= {"approval_policy": "untrusted", "sandbox": "danger-full-access"}
        async with open_thread(id=id, store=store, **options) as thread:
            with thread.events() as stream:
                await thread.start_if_idle(prompt)
                async for event in stream:
                    if isinstance(event.msg, events.Request | events.TerminalEvent):
                        break
            await thread.suspend()

    trio.run(main)


def test_list_show_and_delete(cli):
    assert "no threads" in cli.call("threads", "list").stderr
    store_thread(cli, "old", HOSTILE + "\nyou")
    store_thread(cli, "broken", "B")
    store_thread(cli, "new", "C", suspended=True)
    [broken] = [path for path in cli.rollouts() if path.stem == "broken"]
    broken.write_text(broken.read_text().replace("\n", "\n?\n", 1))

    rows = {row["id"]: row for row in json.loads(cli.call("threads", "list", "--json").stdout)}
    assert {id: row["state"] for id, row in rows.items()} == {
        "old": "completed",
        "broken": "unreadable",
        "new": "unfinished",
    }
    assert rows["old"]["prompt"] == HOSTILE + "\nyou"
    table, shown = cli.call("threads", "list").stdout, cli.call("threads", "show", "old").stdout
    assert len(table.splitlines()) == 4
    assert "line 2" in table
    assert (table + shown).replace("\n", "").isprintable()
    assert "model │ [red][/a/b]:smile:\\x1b]0;" in shown
    assert "asks │ touch made" in cli.call("threads", "show", "new").stdout
    as_data = json.loads(cli.call("threads", "show", "old", "--json").stdout)
    assert as_data["turns"][0]["last_agent_message"] == HOSTILE + "\nyou"
    assert "raise --limit" in cli.call("threads", "list", "--limit", "2").stderr

    assert cli.call("threads", "delete", "broken").returncode == 0
    assert {path.stem for path in cli.rollouts()} == {"old", "new"}


def test_show_lists_the_users_own_commands(cli):
    async def main():
        store = FileStore(Path(cli.env["CODEX_HOME"], "codex-trio"))
        async with open_thread(id="t", store=store, model=ScriptedModel([])) as thread:
            for command in ("echo '<result>'; exit 3", "echo gone"):
                await thread.wait((await thread.shell(command)).turn_id)
            await thread.rollback(1)

    trio.run(main)
    shown = cli.call("threads", "show", "t").stdout
    assert "you │ !echo '<result>'; exit 3 (exit code 3)\n   output │ <result>" in shown
    assert "gone" not in shown


@pytest.mark.parametrize("command", ["show", "delete"])
@pytest.mark.parametrize("id", ["nobody", "../up"])
def test_an_unknown_thread(cli, command, id):
    result = cli.call("threads", command, id)
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert id in line


def test_with_no_terminal_and_no_prompt_the_turn_is_recovered(cli):
    assert "no threads" in cli.call("run", "--last", "Go").stderr
    store_thread(cli, "t", "Make it", suspended=True)
    cli.script(says("I was not allowed."))
    result = cli.call("run", "--last")
    assert (result.returncode, result.stdout) == (0, "I was not allowed.\n")
    assert result.stderr.count("touch made") == 1
    assert cli.user_texts() == ["Make it"]

    again = cli.call("run", "--last")
    assert again.returncode == 2
    assert "no turn to recover" in again.stderr


@pytest.mark.parametrize(
    ("flags", "statuses", "words"),
    [
        ([], ["interrupted", "completed"], "closes it as interrupted"),
        (["--recover"], ["completed", "completed"], "Recovering"),
    ],
)
def test_a_new_prompt_closes_the_turn_unless_told_to_recover(cli, flags, statuses, words):
    store_thread(cli, "t", "Make it", suspended=True)
    cli.script(says("One."), says("Two."))
    assert words in cli.call("run", "--resume", "t", *flags, "Next").stderr
    stored = json.loads(cli.call("threads", "show", "t", "--json").stdout)
    assert [turn["status"] for turn in stored["turns"]] == statuses


def test_the_chat_offers_to_recover_and_can_compact_and_roll_back(cli):
    store_thread(cli, "t", "Make it", suspended=True)
    declining = cli.on_terminal("run", "--last")
    declining.expect(r"never finished: Make it\nRecover it\?.*\n>")
    declining.type("n\r")
    declining.expect(IDLE)
    declining.type(CTRL_D)
    assert declining.exit_status() == 0
    assert "wants to run" not in declining.text

    cli.script(says("Made."), says("A summary."), says("A file."))
    chat = cli.on_terminal("run", "--last")
    chat.expect(r"Recover it\?.*\n>")
    chat.type("y\r")
    chat.expect(QUESTION)
    chat.type("/compact\r")
    chat.expect("needs an idle thread")
    for line, outcome in [
        ("y", rf"Made\.{USED}"),
        ("/compact", f"now a summary.\n.*{USED}"),
        ("/rollback x", "a number of turns"),
        ("/rollback 3", "this thread has 2"),
        ("/rollback 2", "Took back: Make it\n.*\n.*stays changed."),
        ("/etc/hosts?", rf"A file\.{USED}"),
    ]:
        chat.type(f"{line}\r")
        chat.expect(f"{outcome}\n\n.*{IDLE}")
    assert (cli.folder / "made").exists()
    assert cli.user_texts() == ["/etc/hosts?"]


def test_the_printed_command_names_the_folder(cli, tmp_path):
    cli.script(says("One."), says("Two."))
    first = cli.call("run", "A", "--store", str(tmp_path / "my threads"))
    resume = shlex.split(first.stderr.partition("To continue: codex-trio ")[2])
    assert cli.call(*resume, "B").stdout == "Two.\n"
    assert cli.rollouts() == []


def test_postgresql_and_its_password(cli, postgres):  # noqa: F811
    cli.script(says("One."), says("Two."))
    results = [cli.call("run", "A", "--store", postgres.url)]
    cli.env["CODEX_TRIO_STORE"] = postgres.url
    results += [cli.call("run", "--last", "B"), cli.call("threads", "list")]
    assert [result.returncode for result in results] == [0, 0, 0]
    assert cli.user_texts() == ["A", "B"]
    assert "completed" in results[-1].stdout

    results.append(cli.call("run", "--resume", "nobody", "C"))
    for mistake in [
        postgres.url + "_missing",
        postgres.url + "?nonsense=1",
        postgres.url.replace("postgresql:", "postgresql+psycopg:"),
        postgres.url.replace("://", ":/"),
        f"host=127.0.0.1 password={postgres.password}",
    ]:
        results.append(cli.call("threads", "list", "--store", mistake))
        assert results[-1].returncode != 0
    assert not any(postgres.password in result.stdout + result.stderr for result in results)
    assert cli.rollouts() == []


@pytest.mark.parametrize("command", ["show", "delete"])
def test_a_missing_thread_names_the_store(cli, command):
    done = cli.call("threads", command, "nothing", "--store", "elsewhere")
    assert (done.returncode, f"'nothing' in '{cli.folder}/elsewhere'" in done.stderr) == (1, True)


@pytest.mark.parametrize("command", [("threads", "list"), ("run", "Hi.")])
def test_a_file_is_no_store(cli, command):
    (cli.folder / "thread.jsonl").touch()
    done = cli.call(*command, "--store", "thread.jsonl")
    assert (done.returncode, "'thread.jsonl' is a file" in done.stderr) == (2, True)
