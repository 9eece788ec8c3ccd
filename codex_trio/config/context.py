"""The extensions that brief a coding agent, in the order of Codex's context messages."""

from pathlib import Path

from attrs import frozen

from ..ports import Extension, ThreadContext
from ..protocol.items import Message
from .agents_md import DEFAULT_MAX_BYTES, AgentsMd
from .layers import Sources
from .projects import Projects
from .situation import EnvironmentContext, PermissionsContext
from .skills import Skills
from .table import Count, Name, Table


def coding_context() -> list[Extension]:
    """The `extensions=` that go with `coding_tools()`. They read only the project's files."""
    return [PermissionsContext(), Skills(), AgentsMd(), EnvironmentContext()]


def context_of(keys: Table, sources: Sources, projects: Projects) -> list[Extension]:
    skills = keys.table("skills")
    folders = [sources.home / "skills", Path("~/.agents/skills"), sources.system / "skills"]
    skill_list = Skills(folders, disabled=_disabled(skills), projects=projects)
    agents_md = AgentsMd(
        home=sources.home,
        max_bytes=keys.get("project_doc_max_bytes", Count, DEFAULT_MAX_BYTES),
        fallbacks=keys.get("project_doc_fallback_filenames", list[Name], []),
        projects=projects,
    )
    text = keys.get("developer_instructions", str, "").strip()
    has_permissions = keys.get("include_permissions_instructions", bool, True)
    has_skills = skills.get("include_instructions", bool, True)
    has_environment = keys.get("include_environment_context", bool, True)
    return [
        PermissionsContext() if has_permissions else _Fixed("PermissionsContext"),
        _Fixed("developer_instructions", text),
        skill_list if has_skills else _Fixed("Skills"),
        agents_md,
        EnvironmentContext() if has_environment else _Fixed("EnvironmentContext"),
    ]


@frozen
class _Fixed(Extension):
    """A developer message. With no text, it clears what was under `key` before a reload."""

    key: str
    text: str = ""

    async def on_turn_start(self, thread: ThreadContext, turn_id: str) -> None:
        thread.set_preamble(self.key, *([Message.of("developer", self.text)] if self.text else []))


@frozen
class _SkillEntry:
    enabled: bool = True
    name: Name | None = None
    path: Name | None = None


def _disabled(skills: Table) -> list[str | Path]:
    """The entries of all layers count, and a later one wins."""
    enabled: dict[str | Path, bool] = {}
    skills.accept("config")
    for layer in (layer for layer in skills.layers if layer.has(("skills", "config"))):
        own = Table.of(layer).table("skills")
        for entry in own.get("config", list[_SkillEntry]):
            if (skill := own.place("config", entry.path) if entry.path else entry.name) is None:
                raise own.error("config", "each entry needs a path or a name")
            enabled[skill] = entry.enabled
    return [skill for skill, is_on in enabled.items() if not is_on]
