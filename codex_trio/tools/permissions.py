"""Working out a call's `Access` from its settings, its grants and the disk."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from attrs import evolve

from ..policy import FULL_ACCESS, PROTECTED_NAMES, Access, is_planning
from ..ports import ToolContext
from ..protocol import answers
from ..protocol.errors import ToolError
from ..protocol.settings import Settings
from .files import read_file, resolved
from .grants import granted_to
from .nested import as_they_stand, nested_places
from .rule_files import RuleFiles
from .trusted_files import host_code, import_folders, linked_settings, start_up_files

#: Hidden until the user grants them. Relative ones are in the home folder.
CREDENTIALS = (
    *(".ssh", ".gnupg", ".password-store", ".netrc", ".git-credentials", ".pgpass", ".my.cnf"),
    *(".aws", ".azure", ".oci", ".kube", ".docker", ".vault-token", ".terraform.d"),
    *(".npmrc", ".pypirc", ".gem/credentials", ".cargo/credentials", ".cargo/credentials.toml"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".cache/huggingface/token"),
    *(".bash_history", ".zsh_history", ".claude", ".claude.json", ".mozilla"),
    # A shell's profile is where most people export their API keys.
    *(".profile", ".bash_profile", ".bash_login", ".bashrc", ".bash_aliases", ".config/fish"),
    *(".zshenv", ".zprofile", ".zshrc", ".zlogin"),
    *(".local/share/keyrings", "Library/Keychains"),
    *("/etc/shadow", "/etc/gshadow", "/etc/ssl/private", "/run/secrets"),
)
#: The same, in `~/.config` and `$XDG_CONFIG_HOME`.
CONFIG_CREDENTIALS = (
    *("gcloud", "gh", "glab-cli", "git/credentials", "op", "rclone", "sops"),
    *("chromium", "google-chrome"),
)

_MAX_LINKS = 40
_REMEMBERED_SEARCHES = 1024


class Permissions:
    """`unreadable` is hidden and the files of `rules` are read-only, on top of the defaults."""

    def __init__(
        self,
        unreadable: Iterable[str | os.PathLike[str]] = (),
        rules: RuleFiles | None = None,
        codex_home: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(unreadable, str):
            raise TypeError("unreadable takes a list of paths, not a string")
        self._unreadable = [Path(path).expanduser() for path in unreadable]
        self._rules = rules or RuleFiles([])
        self._codex_home = codex_home
        # Once for each thread: the search is slow, and a repository that it makes is its own.
        self._nested = lru_cache(_REMEMBERED_SEARCHES)(lambda thread_id, root: nested_places(root))

    async def access(self, context: ToolContext[Any]) -> Access:
        """Raises `ToolError` if a writable root cannot be trusted."""
        settings = context.settings
        if _is_unrestricted(settings) and not (self._unreadable or is_planning(settings)):
            return FULL_ACCESS
        grants = await granted_to(context)
        return await context.run_blocking(partial(self._survey, context, grants))

    def is_private(self, path: Path, context: ToolContext[Any]) -> bool:
        """Whether no grant can open this resolved path. This reads the disk."""
        return any(path.is_relative_to(resolved(place)) for place in self._private(context))

    def hidden_by_default(self) -> tuple[str, ...]:
        hidden = [*self._unreadable, *self._codex_homes(), *_credentials()]
        # Interned, since each thread may have its own tools.
        return tuple(sys.intern(str(path)) for path in hidden)

    def _private(self, context: ToolContext[Any]) -> list[Path]:
        chosen = [Path(context.settings.cwd, path) for path in self._unreadable]
        store = [Path(path).absolute() for path in context.private_paths]
        return [Path("/proc"), *self._codex_homes(), *store, *chosen]

    def _codex_homes(self) -> list[Path]:
        chosen = filter(None, [self._codex_home, os.environ.get("CODEX_HOME")])
        usual = (home / ".codex" for home in _homes())
        return [*(Path(home).expanduser().absolute() for home in chosen), *usual]

    def _survey(self, context: ToolContext[Any], grants: Sequence[answers.Permissions]) -> Access:
        settings, cwd = context.settings, Path(context.settings.cwd)
        codex_homes = [resolved(home) for home in self._codex_homes()]
        hidden = [*self._private(context), *_credentials()]
        really_hidden = [resolved(path) for path in hidden]
        projects, temporary = _roots(settings)

        def usable(paths: Iterable[str]) -> list[Path]:
            return [p for p in map(Path, paths) if _is_real(p) and not self.is_private(p, context)]

        reads = usable(path for grant in grants for path in grant.file_system.read)
        writes = usable(path for grant in grants for path in grant.file_system.write)
        writes = [] if is_planning(settings) else writes
        network = _is_unrestricted(settings) or settings.sandbox_policy.network_access
        network = network or any(grant.network.enabled for grant in grants)

        # Where two steps name the same place, the later wins.
        access = Access(network=network, sealed=bool(self._unreadable))
        access = access.with_level("none", really_hidden)
        # Skills are for the model to read, and a workspace may be a worktree in Codex's home.
        access = _revealing(access, [cwd, *(home / "skills" for home in codex_homes)])
        access = _with_roots(access, projects + temporary).with_level("none", really_hidden)
        access = _revealing(access, reads).with_level("write", writes)

        roots = [resolved(root) for root in projects + writes if root.parent != root]
        above = list(resolved(cwd).parents) if roots else []
        guarded = [path for root in roots for path in _guarded_in(root)]
        guarded += [folder / ".codex" for folder in above if os.path.lexists(folder / ".git")]
        guarded = [path for path in guarded if path not in projects]
        guarded += self._rules.places
        settings_folders = [*codex_homes, *guarded] if roots else []
        guarded += linked_settings(path for path in settings_folders if path.name != ".git")
        guarded = [path for path in guarded if resolved(path) not in writes]
        # These are protected if they exist, but it would be rude to hold their names.
        trusted = [*host_code(), *start_up_files(_homes())] if roots else []
        trusted = [path for path in trusted if resolved(path) not in roots]
        around = [*above, *temporary] if roots else []
        nearby = [folder / name for folder in around for name in PROTECTED_NAMES]
        nearby += as_they_stand(p for root in roots for p in self._nested(context.thread_id, root))
        nearby += import_folders(roots, temporary) if roots else []
        nearby = [path for path in nearby if path not in projects + writes]
        read_only = [*map(resolved, guarded + trusted), *nearby]
        access = access.with_level("read", [p for p in read_only if access.level(p) == "write"])

        links = [link for path in guarded + trusted + hidden for link in _links_on(path)]
        return evolve(
            access,
            reserved=(*map(resolved, guarded), *codex_homes),
            loose_links=tuple(link for link in links if access.level(link.parent) == "write"),
        )


def _is_unrestricted(settings: Settings) -> bool:
    return settings.sandbox_policy.mode in ("danger-full-access", "external-sandbox")


def _roots(settings: Settings) -> tuple[list[Path], list[Path]]:
    """The writable folders: those of projects, and those for temporary files."""
    policy = settings.sandbox_policy
    if policy.mode == "read-only" or is_planning(settings):
        return [], []
    if _is_unrestricted(settings):
        return [Path("/")], []
    temporary = [] if policy.exclude_slash_tmp else [Path("/tmp")]
    if not policy.exclude_tmpdir_env_var and os.environ.get("TMPDIR", "").startswith("/"):
        temporary.append(Path(os.environ["TMPDIR"]))
    return [Path(settings.cwd), *map(Path, policy.writable_roots)], temporary


def _with_roots(access: Access, roots: list[Path]) -> Access:
    """A command can plant a link where it may write, so such a link must open nothing new."""
    everything = access.with_level("write", map(resolved, roots))
    doubtful = {
        root: link
        for root in roots
        for link in _links_on(root)
        if everything.level(link.parent) == "write"
    }
    access = access.with_level("write", (resolved(root) for root in roots if root not in doubtful))
    for root, link in doubtful.items():
        if not access.can_write(resolved(root)):
            raise ToolError(
                f"The writable root {str(root)!r} goes through the symbolic link {str(link)!r}, "
                "which a command could have made. The user must give the real path instead."
            )
    return access


def _revealing(access: Access, paths: list[Path]) -> Access:
    return access.with_level(
        "read", (p for p in paths if access.level(p) == "none" and _is_real(p))
    )


def _is_real(path: Path) -> bool:
    return resolved(path) == path


def _guarded_in(root: Path) -> Iterator[Path]:
    if os.path.isdir(root):  # noqa: PTH112  (`Path.is_dir` can raise.)
        yield from (root / name for name in PROTECTED_NAMES)
    with suppress(OSError, ValueError):  # In a worktree, `.git` is a file that names the folder.
        git = root / _first_line(root / ".git").removeprefix("gitdir: ")
        yield git
        yield git / _first_line(git / "commondir")


def _first_line(path: Path) -> str:
    line = os.fsdecode(read_file(resolved(path), 8192).data).partition("\n")[0].strip()
    if not line or "\0" in line:
        raise ValueError("not a path")
    return line


def _links_on(path: Path) -> list[Path]:
    """Each symbolic link that resolving `path` goes through."""
    links: list[Path] = []
    here, names = Path("/"), list(path.absolute().parts)
    while names and len(links) < _MAX_LINKS:
        name = names.pop(0)
        here = here.parent if name == ".." else here / name
        with suppress(OSError):
            names[:0] = here.readlink().parts
            links.append(here)
            here = here.parent
    return links


def _homes() -> list[Path]:
    """`$HOME`, and the account's own, which is where ssh looks."""
    import pwd  # Windows has none, and can import this module.

    homes = [os.environ.get("HOME", "")]
    with suppress(KeyError):  # A container's user may have no account.
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return [Path(home) for home in dict.fromkeys(homes) if home] or [Path("/")]


def _credentials() -> list[Path]:
    homes = _homes()
    configs = [home / ".config" for home in homes]
    if config := os.environ.get("XDG_CONFIG_HOME"):
        configs.append(Path(config))
    return [
        *(home / name for home in homes for name in CREDENTIALS),
        *(folder / name for folder in configs for name in CONFIG_CREDENTIALS),
    ]
