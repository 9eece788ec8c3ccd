"""The environment of a command."""

from collections.abc import Mapping

#: An allow-list, since a secret can go by any name.
_INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR", "TZ", "USER")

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


def command_environment(
    host: Mapping[str, str], extra: Mapping[str, str], thread_id: str
) -> dict[str, str]:
    """The harmless part of the `host` environment, our own variables, and `extra` over both."""
    inherited = {name: host[name] for name in _INHERITED if name in host}
    return {**inherited, **_NON_INTERACTIVE, "CODEX_THREAD_ID": thread_id, **extra}
