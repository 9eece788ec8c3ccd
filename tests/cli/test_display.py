"""What commands, patches, plans and images look like, with nobody to ask."""

import re

import pytest

from ..loopback import calls, completed, function_call, says
from .test_run import HOSTILE

# The smallest PNG: one pixel.
PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010100000000376ef924"
    "0000000a49444154789c636000000002000148afa4710000000049454e44ae426082"
)


def patch(*lines):
    return calls("apply_patch", input="\n".join(["*** Begin Patch", *lines, "*** End Patch"]))


def shown(cli, *replies, policy="never"):
    cli.script(*replies, says("Done."))
    result = cli.call("run", "Go", "--ask-for-approval", policy)
    assert (result.returncode, result.stdout) == (0, "Done.\n")
    assert result.stderr.replace("\n", "").isprintable()
    return re.sub(r"after [\d.]+ s", "after a while", result.stderr)


def indented(*lines):
    return "".join(f"  {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("count", "middle"), [(15, []), (16, ["… 1 more line"]), (500_000, ["… more output"])]
)
def test_long_output_keeps_its_start_and_its_end(cli, count, middle):
    output = indented(*range(1, 11), *middle, *range(count - 4, count + 1))
    text = shown(cli, calls("exec_command", cmd=f"seq {count}; exit 2"))
    assert text.startswith(f"$ seq {count}; exit 2\n{output}└ exit code 2 after a while\n")


def test_one_endless_line_is_cut_too(cli):
    text = shown(cli, calls("exec_command", cmd="seq -s , 50000"))
    assert len(text) < 4000
    assert re.search(r"\n  1,2,3,.*\n  … more output\n  .*,50000\n└ exit code 0", text)


def test_colours_go_and_other_controls_are_spelled_out(cli):
    (cli.folder / "sub\x1b").mkdir()
    script = r"printf '\033[31mred\033[0m\n1%%\r2%%\r\n\033[2J\342\200\256'"
    text = shown(cli, calls("exec_command", cmd=script, workdir="sub\x1b"))
    assert indented(r"(in sub\x1b)", "red", "1%", "2%", r"\x1b[2J\u202e") in text


def test_parallel_output_is_headed_by_its_command(cli):
    first, second = "mkfifo a; echo one; cat a", "until test -p a; do :; done; echo two > a"
    both = [function_call("exec_command", cmd=script) for script in (first, second)]
    blocks = shown(cli, [*both, completed()]).split("\n\n")
    assert all(block.startswith(f"$ {first}") for block in blocks if re.search("\n  \\w", block))
    assert sum("└ exit code 0" in block for block in blocks) == 2


def test_a_background_terminal_and_what_the_model_types_into_it(cli):
    def type_into_it(request):
        [session] = re.findall(r"session ID (\d+)", cli.call_outputs()[-1])
        return calls("write_stdin", session_id=int(session), chars="hi\x1b\n")

    text = shown(cli, calls("exec_command", cmd="cat", tty=True, yield_time_ms=1), type_into_it)
    assert text.startswith("$ cat\n└ still running, in the background\n")
    assert "└ the model types: 'hi\\x1b\\n'\n" in text
    assert "$ cat (continued)\n└ stopped after a while\n" in text


def test_a_patch_shows_its_diff_with_line_numbers(cli):
    (cli.folder / "old").write_bytes(b"".join(b"%d\r\n" % n for n in range(1, 10)))
    (cli.folder / "junk").write_text("-- x\n" * 100)
    update = ["*** Update File: old", "*** Move to: a to b", "@@", " 8", "-9", "+nine\u202e"]
    text = shown(cli, patch(*update, "*** Delete File: junk", "*** Add File: a\u202e", "+@@ -9 +9"))
    assert "  move old to 'a to b' (+1 -1)\n    6 │  6␍\n" in text
    assert "    9 │ -9␍\n    9 │ +nine\\u202e␍\n" in text
    assert "  delete junk (+0 -100)\n    1 │ --- x\n" in text
    assert "… 90 more lines" in text
    assert "  add a\\u202e (+1 -0)\n    1 │ +@@ -9 +9\n" in text


def test_a_patch_is_cut_short_only_once_it_is_applied(cli):
    long = ["*** Add File: long", *(f"+line {n}" for n in range(100))]
    asked = shown(cli, patch(*long), policy="untrusted")
    assert "+line 99\nApply it (1 file, 101 lines above)? Declined" in asked
    assert not (cli.folder / "long").exists()
    assert "+line 39\n  … 60 more lines\n" in shown(cli, patch(*long))


def test_a_patch_that_does_not_apply_says_why(cli):
    text = shown(cli, patch("*** Update File: missing", "@@", "-a", "+b"))
    assert re.match("The model's call to apply_patch failed: .*missing", text)


def test_plans_images_and_tokens(cli):
    (cli.folder / "shot.png").write_bytes(PIXEL)
    steps = {"Look": "completed", "Fix": "in_progress", HOSTILE: "pending"}
    plan = [{"step": step, "status": status} for step, status in steps.items()]
    text = shown(
        cli,
        calls("update_plan", plan=plan, explanation="Why"),
        calls("view_image", path="shot.png"),
    )
    assert text.startswith("Plan: Why\n  ✓ Look\n  → Fix\n  · [red]")
    assert "\nViewed the image shot.png\n" in text
    assert "\n45 tokens: 30 in, 15 out · context 0% full\n" in text
