"""A patch derived from two random trees turns the first into the second."""

import difflib
import tempfile
from pathlib import Path

import trio
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from .test_patches import Patching, patch, read_tree, write_tree

AWKWARD = [
    "",
    " ",
    "x",
    " x",
    "x ",
    "+x",
    "-x",
    "@@",
    "*** End Patch",
    "\f",
    "\u2028",
    "é",
    "—",
    "-",
]
# A chunk takes its first match, so no line stands twice in a file.
LINES = st.lists(st.sampled_from([*AWKWARD, *"abcdefgh"]), unique=True)
TREES = st.dictionaries(st.sampled_from(["a", "b c", "d/e", "d/f/é"]), LINES)


def sections(old, new):
    for name in sorted(old.keys() | new.keys()):
        if name not in new:
            yield f"*** Delete File: {name}"
        elif name not in old:
            yield from (f"*** Add File: {name}", *(f"+{line}" for line in new[name]))
        elif old[name] != new[name]:
            yield f"*** Update File: {name}"
            diff = list(difflib.unified_diff(old[name], new[name], n=1))[2:]
            yield from ("@@" if line.startswith("@@") else line for line in diff)


@settings(deadline=None, max_examples=60, derandomize=True)
@given(old=TREES, new=TREES, windows=st.booleans())
def test_a_derived_patch_gives_the_second_tree(old, new, windows):
    assume(old != new)

    def saved(tree):
        """A file keeps the form that it had; one with no lines shows no line ending."""
        return {
            name: (
                "\ufeff" * (windows and name in old)
                + "".join(line + ("\r\n" if windows and old.get(name) else "\n") for line in lines)
            ).encode()
            for name, lines in tree.items()
        }

    with tempfile.TemporaryDirectory() as folder:
        cwd = Path(folder).resolve()
        write_tree(cwd, saved(old))
        assert "Success." in trio.run(Patching(cwd).apply, patch(*sections(old, new)))
        assert read_tree(cwd) == saved(new)
