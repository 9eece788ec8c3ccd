"""The manual's pages, and the Python blocks in them."""

import ast
import inspect
import re
import sys
import types
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]

_HEADING_OR_BLOCK = re.compile(
    r"^#+ (?P<heading>[^\n]+)"
    r"|^```(?P<language>\w*)\n(?P<source>.*?)^```\n"
    r"(?:\nIt prints:\n\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Block:
    page: Path
    heading: str
    line: int
    language: str
    source: str
    output: str | None

    @property
    def is_a_test(self):
        return bool(re.search(r"^(async )?def test_|\.TestCase$|^class Test", self.source, re.M))

    def replace(self, old, new):
        """For an address that only a reader has."""
        assert old in self.source
        self.source = self.source.replace(old, new)

    def save(self):
        """Under the name in its first line if it has one, so that later blocks can import it."""
        named = re.match(r"# (\w+\.py)\n", self.source)
        path = Path(named[1] if named else f"test_line_{self.line}.py")
        path.write_text(self.source)
        return path

    def run(self, **given):
        """Run it as a program that starts with the names `given`, and return its names."""
        module = types.ModuleType("__main__")
        vars(module).update(given)
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "__main__", module)  # Where annotations are looked up.
            exec(self._code(), vars(module))
        return vars(module)

    async def run_async(self, **given):
        """The same for a fragment with an `await` outside any function."""
        code = self._code(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        assert code.co_flags & inspect.CO_COROUTINE
        await eval(code, given)
        return given

    def _code(self, flags=0):
        """Padded, so that a traceback has the page's own line numbers."""
        return compile("\n" * self.line + self.source, self.page, "exec", flags)


def blocks_of(page, language=None):
    text, heading, blocks = page.read_text(), "", []
    for found in _HEADING_OR_BLOCK.finditer(text):
        if found["heading"]:
            heading = found["heading"]
        elif language in (None, found["language"]):
            line = text.count("\n", 0, found.start()) + 1
            blocks.append(Block(page, heading, line, *found.group("language", "source", "output")))
    return blocks
