"""The API page, the generated pages, each module's `__all__` and the manual's imports agree."""

import ast
import importlib
import importlib.util
import inspect
import re

import pytest

from .blocks import DOCS, PAGES, blocks_of


def promised():
    """The names in the first column under each module's heading."""
    _, *parts = re.split(r"^## \[`([\w.]+)`\].*", (DOCS / "api.md").read_text(), flags=re.M)
    return {
        module: re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", text, re.M)))
        for module, text in zip(parts[::2], parts[1::2], strict=True)
    }


PROMISED = promised()


@pytest.mark.parametrize("module", PROMISED)
def test_a_module_exports_what_the_page_lists(module):
    assert sorted(PROMISED[module]) == sorted(exports_of(module))


def exports_of(name):
    module = importlib.import_module(name)
    return {export: getattr(module, export) for export in module.__all__}


@pytest.mark.parametrize("module", PROMISED)
def test_each_class_and_function_has_a_docstring(module):
    bare = [
        name
        for name, value in exports_of(module).items()
        if (inspect.isfunction(value) or inspect.isclass(value)) and not value.__doc__
    ]
    assert bare == []


def test_each_module_has_a_generated_page():
    pages = "".join(page.read_text() for page in DOCS.glob("api/*.md"))
    assert set(re.findall(r"^::: (\S+)", pages, re.M)) >= PROMISED.keys()


def is_public(dotted):
    """A promised module, or a path through a promised name."""
    parts = dotted.split(".")
    splits = ((".".join(parts[:at]), parts[at]) for at in range(1, len(parts)))
    *_, (module, name) = ("", ""), *(split for split in splits if split[0] in PROMISED)
    return dotted in PROMISED or name in PROMISED.get(module, ())


def imports_of(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_the_manual_and_its_examples_use_only_promised_names():
    sources = [block.source for page in PAGES for block in blocks_of(page, "python")]
    sources += [path.read_text() for path in DOCS.glob("examples/**/*.py")]
    used = {name for source in sources for name in imports_of(source)}
    for page in set(PAGES) - {DOCS / "api.md"}:
        used.update(re.findall(r"`(codex_trio(?:\.\w+)+)[`(]", page.read_text()))
    assert {name for name in used if name.startswith("codex_trio") and not is_public(name)} == set()


def names_used_by(path):
    """What it imports, and the attributes that it takes from those names."""
    package = ".".join(path.relative_to(DOCS.parent).parts[:-1])
    nodes, imported = list(ast.walk(ast.parse(path.read_text()))), {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            imported |= {one.asname or one.name: f"{module}.{one.name}" for one in node.names}
    yield from imported.values()
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(name), attribute) if name in imported:
                yield f"{imported[name]}.{attribute}"


@pytest.mark.parametrize(
    ("host", "private"), [("cli", set()), ("app_server", {"protocol.nesting.check_depth"})]
)
def test_the_programs_use_only_promised_names(host, private):
    """The import rules see modules; a module such as `turns` holds more than it promises."""
    paths = (DOCS.parent / "codex_trio" / host).rglob("*.py")
    used = {name for path in paths for name in names_used_by(path) if not is_public(name)}
    ours = {name.partition(".")[2] for name in used if name.startswith("codex_trio.")}
    assert {name for name in ours if not name.startswith(f"{host}.")} == private
