"""Patches between random trees, and the parser on garbage."""

import difflib
import subprocess
import tempfile
from pathlib import Path

import trio
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from codex_trio import events
from codex_trio.tools.patching.syntax import PatchError, parse_patch
from tests.coding.test_patches import Patching, needs_git, patch, read_tree, write_tree

pytestmark = needs_git

# Lines that repeat, differ only in whitespace, or look like the format's own.
AWKWARD = [
    "",
    " ",
    "x",
    " x",
    "x ",
    "y",
    "@@",
    "+x",
    "-",
    "*** End Patch",
    "\f",
    "\u2028",
    "\u2013",
]
LINES = st.lists(
    st.sampled_from(AWKWARD)
    | st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff"), max_size=5),
    max_size=12,
)
PATHS = st.sampled_from(["a", "b.txt", "c d", "é", "src/a", "src/deep/b", 'lib/"q"'])
TREES = st.dictionaries(PATHS, LINES, max_size=4)
STYLES = st.tuples(st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n"]))
PLAIN = "", "\n"


def render(lines, style):
    bom, ending = style
    return (bom + "".join(line + ending for line in lines)).encode()


def chunks(old, new, cuts):
    """All of both files' lines, so that each chunk can match in only one place."""
    lines = []
    for tag, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            lines += [" " + line for line in old[i:i_end]]
        else:
            lines += ["-" + line for line in old[i:i_end]] + ["+" + line for line in new[j:j_end]]
    old_lines = [index for index, line in enumerate(lines) if line[0] != "+"]
    for index in sorted(cuts.intersection(old_lines[1:]), reverse=True):
        lines.insert(index, "@@")
    return lines


@settings(max_examples=settings().max_examples // 3)
@given(TREES, TREES, STYLES, st.sets(st.integers(0, 20)), st.booleans())
def test_the_patch_between_two_trees_turns_one_into_the_other(first, second, style, cuts, moves):
    assume(first != second)
    styles = {path: style if lines else PLAIN for path, lines in first.items()}
    before = {path: render(lines, styles[path]) for path, lines in first.items()}
    gone, lines = [path for path in first if path not in second], []
    for path, new in second.items():
        if path in first:
            if first[path] != new:
                lines += [f"*** Update File: {path}", *chunks(first[path], new, cuts)]
        elif moves and gone:
            source = gone.pop()
            styles[path] = styles[source]
            lines += [f"*** Update File: {source}", f"*** Move to: {path}"]
            lines += chunks(first[source], new, cuts)
        else:
            styles[path] = PLAIN
            lines += [f"*** Add File: {path}", *("+" + line for line in new)]
    lines += [f"*** Delete File: {path}" for path in gone]
    after = {path: render(lines, styles[path]) for path, lines in second.items()}

    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as gits:
        write_tree(Path(ours), before)
        patching = Patching(Path(ours))
        trio.run(patching.apply, patch(*lines))
        assert read_tree(Path(ours)) == after

        write_tree(Path(gits), before)
        [diff] = patching.seen(events.TurnDiff)
        subprocess.run(["git", "apply"], input=diff.unified_diff.encode(), cwd=gits, check=True)
        assert read_tree(Path(gits)) == after


MARKERS = [
    *("*** Begin Patch", "*** End Patch", "*** End of File", "***", "<<EOF", "EOF"),
    *("*** Add File:", "*** Delete File:", "*** Update File:", "*** Move to:"),
    *("@@", "+", "-", " ", ""),
]
GARBAGE = st.lists(
    st.tuples(st.sampled_from(MARKERS), st.sampled_from(["", " a", "\r"]) | st.text()).map("".join)
)


@given(st.text(st.characters()) | GARBAGE.map("\n".join) | GARBAGE.map(lambda rows: patch(*rows)))
def test_garbage_is_parsed_or_refused_with_a_reason(text):
    try:
        outcome = [section.path for section in parse_patch(text)]
    except PatchError as error:
        outcome = [str(error)]
    assert outcome
    assert all(outcome)
