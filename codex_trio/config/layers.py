"""Finding the layers of configuration, in Codex's order."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from ..protocol.errors import ConfigError
from ..protocol.text import valid_unicode
from ..protocol.toml import read_toml
from ..tools.files import resolved
from .files import read_data
from .projects import Projects, Trust
from .table import OVERRIDE, Layer, Name, Table, dotted

#: A repository does not choose where credentials go, what the host runs, or what is trusted.
_NOT_FOR_PROJECTS = (
    "apps_mcp_product_sku",
    "chatgpt_base_url",
    "experimental_realtime_webrtc_call_base_url",
    "experimental_realtime_ws_base_url",
    "model_provider",
    "model_providers",
    "notify",
    "openai_base_url",
    "otel",
    "profile",
    "profiles",
    "project_root_markers",
    "projects",
    "responses_api_metadata",
)
#: Keys that can give the agent more, each with the value, if any, that cannot.
_WIDENING = {
    "allow_login_shell": False,
    "approval_policy": "untrusted",
    "approvals_reviewer": "user",
    "default_permissions": ":read-only",
    "features": None,
    "mcp_servers": None,
    "sandbox_mode": "read-only",
    "sandbox_workspace_write": None,
    "shell_environment_policy": None,
    "tools": None,
}


@frozen
class Sources:
    """The arguments of `load_config`, with absolute paths."""

    cwd: Path
    profile: str | None
    overrides: tuple[str, ...]
    home: Path
    system: Path


class Stack:
    """Reads every layer. `folders` are those of the active ones, where rules and hooks live."""

    def __init__(self, sources: Sources) -> None:
        self.files: list[Path] = []
        self.warnings: list[str] = []
        self.folders = [sources.system, sources.home]
        self.required = self.read(sources.system / "requirements.toml")
        base = [layer for folder in self.folders for layer in self.read(folder / "config.toml")]
        overrides = [_override(text, sources.cwd) for text in sources.overrides]
        self.managed = self.read(sources.system / "managed_config.toml")
        top = [*overrides, *self.managed]
        base += self._profile(sources, Table.of(*base, *top))
        self.projects = _projects(Table.of(*base, *top))
        self.layers = [*base, *self._project(sources), *top]

    def read(self, path: Path, parse: Callable[[str], Any] = read_toml) -> list[Layer]:
        """One layer, or none if the file is missing (MISC-8)."""
        if (data := read_data(path, parse)) is None:
            return []
        self.files.append(path)
        return [Layer(str(path), path.parent, data)]

    def _profile(self, sources: Sources, keys: Table) -> list[Layer]:
        name = keys.get("profile", Name) if sources.profile is None else sources.profile
        if name is None:
            return []
        tables = keys.table("profiles").table(name)
        layers = [
            Layer(f"{layer.source} [{dotted(tables.path)}]", layer.folder, own.table(name).data)
            for layer in keys.layers
            if layer.has(tables.path) and (own := Table.of(layer).table("profiles"))
        ]
        path = sources.home / f"{name}.config.toml"
        # To read a name that is too long for a file would blame that file.
        if re.fullmatch(r"[\w.-]+", name) and os.path.lexists(path):
            layers += self.read(path)
        if layers:
            return layers
        problem = f"there is neither {path} nor [{dotted(tables.path)}] in config.toml"
        if sources.profile is None:
            raise keys.error("profile", problem)
        raise ConfigError(f"unknown profile {name!r}: {problem}")

    def _project(self, sources: Sources) -> Iterator[Layer]:
        folders = self.projects.folders(sources.cwd)
        is_shunned = self.projects.trust_of(sources.cwd) == "untrusted"
        for folder in folders:
            own = folder / ".codex"
            if not os.path.isdir(own) or resolved(own) == resolved(sources.home):  # noqa: PTH112
                continue
            if is_shunned or self.projects.trust_of(folder) != "trusted":
                self.warnings.append(
                    f"The settings and rules in {own} are off, as the project is not trusted. "
                    f"To use them, {_how_to_trust(folders[0], sources)}."
                )
                continue
            self.folders.append(own)
            for layer in self.read(own / "config.toml"):
                for key in sorted(layer.data.keys() & _NOT_FOR_PROJECTS):
                    del layer.data[key]
                    self.warnings.append(f"{layer.source}: {key}: a project cannot set this.")
                if folder != folders[0] and not self.projects.decisions_on(folder):
                    _refuse_widening(layer, _how_to_trust(folder, sources))
                yield evolve(layer, project=folders[0])


def _how_to_trust(folder: Path, sources: Sources) -> str:
    key = dotted(("projects", str(folder), "trust_level"))
    return f'set {key} = "trusted" in {sources.home / "config.toml"}'


def _refuse_widening(layer: Layer, fix: str) -> None:
    """The sandbox guards `.codex` at a project's root, but not in each folder below it."""
    for key, harmless in _WIDENING.items():
        if layer.data.get(key, harmless) != harmless:
            problem = "could give the agent more, and its commands can write to this file"
            raise Table.of(layer).error(key, f"{problem}. If it is as you want it, {fix}.")


def _projects(keys: Table) -> Projects:
    entries = keys.table("projects")
    trust: dict[str | Path, Trust] = {}
    for path in entries.data:
        if level := entries.table(path).get("trust_level", Trust):
            if "\0" in path:
                raise entries.error(path, "is not a path")
            trust[entries.place(path, path)] = level
        entries.table(path).refuse_misspelled("trust_level")
    return Projects(keys.get("project_root_markers", tuple[Name, ...], (".git",)), trust)


def override_key(text: str) -> str:
    """The key of `key=value`, as written: what comes before the first `=` outside quotes."""
    found = re.match(r"""((?:"[^"]*"|'[^']*'|[^=])*+)=""", text)
    return (found[1] if found else text.partition("=")[0]).strip()


def _override(text: str, cwd: Path) -> Layer:
    """`key=value`, where a value that is not TOML is a string. Errors leave the value out."""
    key = override_key(text)
    _, equals, value = (part.strip() for part in text.lstrip().removeprefix(key).partition("="))
    path = _key_path(key)
    if not (equals and all(path)):
        raise ConfigError(f"the override {key!r} is not of the form key=value")
    if valid_unicode(text) != text:
        raise ConfigError(f"the override {key!r} is not UTF-8")
    try:
        (data,) = read_toml(f"value = {value}").values()
    except ValueError:
        is_quoted = len(value) > 1 and value[0] == value[-1] in "\"'"
        data = value[1:-1] if is_quoted else value
    for name in reversed(path):
        data = {name: data}
    return Layer(OVERRIDE, cwd, data)


def _key_path(key: str) -> list[str]:
    """Split at the dots that are outside quotes."""
    names = re.findall(r"""(?:^|\.)\s*(?:"([^"]*)"|'([^']*)'|([^.]*))""", key)
    return ["".join(name).strip() for name in names]
