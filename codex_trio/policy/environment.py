"""The environment of a command."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Literal, get_args

from attrs import field, frozen

Inherit = Literal["core", "all", "none"]

#: An allow-list, since a secret can go by any name.
_CORE = ("HOME", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR", "TZ", "USER")
_SECRETS = ("*KEY*", "*SECRET*", "*TOKEN*", "*PASSWORD*", "*PASSWD*", "*CREDENTIAL*")

#: Codex's way to ask programs for plain UTF-8, with no colour or pager.
_NON_INTERACTIVE = {
    "CODEX_CI": "1",
    "COLORTERM": "",
    "GH_PAGER": "cat",
    "GIT_PAGER": "cat",
    "LANG": "C.UTF-8",
    "LC_ALL": "C.UTF-8",
    "LC_CTYPE": "C.UTF-8",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "TERM": "dumb",
}


@frozen
class EnvironmentPolicy:
    """Codex's `shell_environment_policy`, applied in the order of these fields.

    Patterns are globs that ignore case. Names such as `*TOKEN*` are excluded too, unless
    `ignore_default_excludes`.
    """

    inherit: Inherit = "core"
    exclude: Sequence[str] = ()
    set: Mapping[str, str] = field(factory=dict, repr=False)
    include_only: Sequence[str] = ()
    ignore_default_excludes: bool = False

    def __attrs_post_init__(self) -> None:
        if self.inherit not in get_args(Inherit):
            raise ValueError(f'inherit must be "core", "all" or "none", not {self.inherit!r}')
        if isinstance(self.exclude, str) or isinstance(self.include_only, str):
            raise TypeError("exclude and include_only take a list of patterns, not a string")


DEFAULT_ENVIRONMENT = EnvironmentPolicy()


def command_environment(
    host: Mapping[str, str],
    extra: Mapping[str, str],
    thread_id: str,
    policy: EnvironmentPolicy = DEFAULT_ENVIRONMENT,
) -> dict[str, str]:
    """What `policy` takes from `host`, then our own variables, what it sets, and `extra`."""
    names = {"core": _CORE, "all": host, "none": ()}[policy.inherit]
    excluded = [*policy.exclude, *(() if policy.ignore_default_excludes else _SECRETS)]
    inherited = {n: host[n] for n in names if n in host and not _matches(n, excluded)}

    def included(variables: Mapping[str, str]) -> dict[str, str]:
        return {n: v for n, v in variables.items() if _matches(n, policy.include_only or ["*"])}

    ours = {**_NON_INTERACTIVE, "CODEX_THREAD_ID": thread_id}
    return {**included(inherited), **ours, **included(policy.set), **extra}


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
