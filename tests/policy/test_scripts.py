"""What is read out of a shell script."""

import random
import shutil
import subprocess

import pytest

from codex_trio.policy import read_script


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("ls", [["ls"]]),
        (" ls -l\t'a b'\"c\"d;\n", [["ls", "-l", "a bcd"]]),
        ("a && b --x=1 || c | d; e\nf ''", [["a"], ["b", "--x=1"], ["c"], ["d"], ["e"], ["f", ""]]),
        ("echo '$(a) é' \"b; #c\"", [["echo", "$(a) é", "b; #c"]]),
    ],
)
def test_plain_scripts(text, commands):
    assert [list(argv) for argv in read_script(text).plain] == commands


@pytest.mark.parametrize(
    "text",
    [
        *("", "ls > a", "ls $A", 'ls "$A"', "ls $(a)", "ls `a`", "ls <(a)", "A=1 ls", "ls &"),
        *("(ls)", "{ ls; }", "ls *", "ls ~", "ls {a,b}", "ls a\\ b", "l\\\ns", "ls\r\nls", "ls #a"),
        *("ls &&", "ls 'a", "! ls", "ls |& a", "ls =a", "ls\x0ba", "ls\u00a0a", "f() { ls; }"),
    ],
)
def test_anything_else_is_not_plain(text):
    assert read_script(text).plain == ()


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_runs_exactly_the_words_of_a_plain_script(tmp_path):
    pieces = ["a", "b", "-", "=", "1", ",", " ", " ", " ", "\t", "\n", ";", "&&", "''", '""']
    pieces += ["'", '"', "\\", "$", "#", "*", "{", "}", "\r", "é", "+", ":", "@", "!"]
    draw = random.Random(5)
    texts = {"a" + "".join(draw.choices(pieces, k=draw.randint(1, 7))) for _ in range(4000)}
    plain = {text: read_script(text).plain for text in sorted(texts)}
    plain = {text: commands for text, commands in plain.items() if commands}
    plain = {t: cs for t, cs in plain.items() if all(c[0] not in ("", ":") for c in cs)}
    # With no PATH, each command reaches this function in place of a program.
    prelude = "PATH=/none; command_not_found_handle() { printf '%s\\0' \"$@\" END; }\n"
    script = prelude + "\n".join(plain)
    printed = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True).stdout
    expected = [word for commands in plain.values() for argv in commands for word in (*argv, "END")]
    assert len(plain) > 300
    assert printed.decode().split("\0")[:-1] == expected


@pytest.mark.parametrize(
    "text",
    [
        *("rm -f a", "rm a -Rf", "/bin/rm --force a", "r\\\nm -f a", "\\rm '-f' a", "A=1 rm -f $A"),
        *("sudo -u me rm -f a", "env A=1 nice rm -f a", "ls | xargs rm -f", "echo $(rm -f a)"),
        *("bash -lc 'rm -f a'", "trap 'rm -f a' EXIT", "eval rm -f a", "if a; then rm -f b; fi"),
        *("rm >log -f a", "ls && rm 2>log -f a", "sh -c \"sh -c 'rm -f a'\"", "rm -f a; ("),
        "eval " * 50 + "ls",
        pytest.param("cat <<E " * 16_000, id="heredocs"),
        pytest.param("cat <<E\n" + "$a " * 40_000 + "\nE", id="expansions"),
    ],
)
def test_dangerous(text):
    assert read_script(text).danger


@pytest.mark.parametrize(
    "text", ["rm a", "rm -r a", "rm -- -f", "echo rm -f", "git rm -f a", "cat <<E\nrm -f a\nE"]
)
def test_not_dangerous(text):
    assert not read_script(text).danger


@pytest.mark.parametrize(
    "text", ["$(" * 30_000 + "a" + ")" * 30_000, "a && " * 3000 + "a", "\ud800"], ids=range(3)
)
def test_extreme_scripts_are_read(text):
    assert read_script(f"rm -f b; {text}").danger
