"""Reviews, the guardian and sub-agents, on the command line."""

import json

import pytest

from codex_trio import ReviewOutput, from_json

from ..children.support import DENY, FINDINGS, Repository
from ..loopback import Gate, Status, calls, completed, error, function_call, says
from .test_run import HOSTILE, assert_one_line, resume_arguments
from .test_terminal import CTRL_D, IDLE, QUESTION, open_chat

SPAWN = {"task_name": "scout", "message": "Look around."}


@pytest.fixture
def repo(cli):
    repo = Repository(cli.folder)
    repo.commit({"shop.py": "price = 1\n"})
    repo.git("switch", "--create", "work")
    repo.commit({"shop.py": "price = 2\n"})
    repo.write({"shop.py": "price = 3\n"})
    return repo


def script_agents(cli, root, scout):
    def reply(request):
        return (scout if "You are the sub-agent" in str(request.json) else root).pop(0)

    cli.script(*[reply] * (len(root) + len(scout)))


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ([], "-price = 2\n+price = 3"),
        (["--base", "main"], "-price = 1\n+price = 3"),
        (["--commit", "HEAD"], "-price = 1\n+price = 2"),
        (["Check the prices."], "Check the prices."),
    ],
)
def test_each_target_is_reviewed(cli, repo, arguments, shown):
    cli.script(says(FINDINGS))
    result = cli.call("review", "--json", *arguments)
    assert result.returncode == 0
    assert from_json(result.stdout, ReviewOutput).findings[0].title == "The price is negative"
    assert shown in cli.user_texts()[-1]


def test_findings_go_to_stdout_as_inert_text_and_the_thread_can_go_on(cli, repo):
    cli.script(says(FINDINGS.replace('"It loses money."', json.dumps(HOSTILE))), says("Fixed."))
    result = cli.call("review")
    assert result.stdout.count("[P0] The price is negative (/work/shop.py:1-2)") == 1
    assert "\x1b" not in result.stdout + result.stderr
    assert "price is negative" not in result.stderr
    assert "15 tokens" in result.stderr
    resume = resume_arguments(result.stderr)
    assert "review │ " in cli.call("threads", "show", resume[-1]).stdout
    assert cli.call(*resume, "Fix it.").stdout == "Fixed.\n"
    assert "The price is negative" in str(cli.server.requests[-1].json)


@pytest.mark.parametrize(("flags", "model"), [([], "strict"), (["-m", "other"], "other")])
def test_the_flag_beats_review_model(cli, flags, model):
    cli.configure('review_model = "strict"')
    cli.script(says("Fine."))
    assert cli.call("review", "Look.", *flags).stdout == "Fine.\n"
    assert cli.server.requests[0].json["model"] == model


def test_a_review_that_cannot_be_done_says_why_in_one_line(cli):
    assert_one_line(cli.call("review"), "not a git repository")
    Repository(cli.folder).commit({"shop.py": ""})
    assert_one_line(cli.call("review", "--json"), "nothing to review")
    assert_one_line(cli.call("review", "--base=--output=x"), "there is no branch '--output=x'")
    assert not cli.rollouts()
    for arguments in (["--base", "main", "--commit", "HEAD"], ["--base", ""], [" "]):
        assert cli.call("review", *arguments).returncode == 2


def test_a_reviewer_that_fails_gives_no_findings(cli):
    cli.script(Status(400, error("no such model")))
    result = cli.call("review", "--json", "Look.")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.count("no such model") == 1


def test_sub_agents_are_shown_but_not_listed(cli):
    root = [calls("spawn_agent", **SPAWN), calls("wait_agent"), says("All done."), says("Again.")]
    script_agents(cli, root, [calls("exec_command", cmd="true"), says(HOSTILE)])
    result = cli.call("run", "-a", "never", "-c", "features.multi_agent=true", "Go")
    assert result.stdout == "All done.\n"
    assert "[/root/scout] Started.\n[/root/scout] $ true\n[/root/scout] Done: " in result.stderr
    assert "\x1b" not in result.stderr
    assert "75 tokens" in result.stderr

    [listed] = json.loads(cli.call("threads", "list", "--json").stdout)
    [child] = [path for path in cli.rollouts() if path.stem != listed["id"]]
    child.touch()  # It is now the most recently written.
    assert not cli.call("threads", "list", "--limit", "1").stderr
    assert_one_line(cli.call("run", "--resume", child.stem, "Hi"), "is a sub-agent")
    assert cli.call("run", "--last", "More").stdout == "Again.\n"


def test_a_sub_agent_asks_while_the_chat_is_idle(cli):
    asks = [gate := Gate(), function_call("exec_command", cmd="touch made"), completed()]
    script_agents(cli, [calls("spawn_agent", **SPAWN), says("Sent off.")], [asks, says("Made.")])
    chat = open_chat(cli, "-c", "features.multi_agent=true")
    chat.type("Go\r")
    chat.expect(f"(?s)Sent off.*{IDLE}")
    chat.type("/agents\r")
    chat.expect("/root/scout  running")
    gate.open()
    chat.expect(f"(?s)The sub-agent /root/scout wants to run.*{QUESTION}")
    chat.type("y\r")
    chat.expect(r"\[/root/scout\] Done: Made.")
    assert (cli.folder / "made").exists()


def test_the_chat_reviews_and_overrules_the_guardian(cli, repo):
    remove = {"cmd": "rm -f shop.py"}
    cli.script(says(FINDINGS), calls("exec_command", **remove), says(DENY), says("I may not."))
    cli.script(calls("exec_command", **remove), says("Removed."))
    chat = open_chat(cli, "-a", "on-request", "-c", "approvals_reviewer=auto_review")
    chat.expect("answered by the guardian")
    for line, answer in [
        ("/approve", "has denied nothing"),
        ("/review --base", "use /review alone"),
        ("/review --base mian", "there is no branch 'mian'"),
        ("/review --base main", r"\[P0\] The price is negative\n +/work/shop.py:1-2"),
        ("Remove it", r"guardian denied: rm -f shop.py\n  Nobody asked for it.*I may not"),
        ("/approve", "may now try this once"),
        ("Again", "guardian allowed: rm -f shop.py.*Removed"),
    ]:
        chat.type(f"{line}\r")
        chat.expect(f"(?s){answer}.*{IDLE}")
    chat.type(CTRL_D)
    assert chat.exit_status() == 0
    assert chat.text.count("The price is negative") == chat.text.count("no branch") == 1
    assert not (cli.folder / "shop.py").exists()
