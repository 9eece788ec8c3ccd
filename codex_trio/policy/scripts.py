"""Reading a shell script twice: strictly to allow it, and generously to restrict it."""

import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

from attrs import frozen

from .shell_parser import ShellParser, TooIntricate

if TYPE_CHECKING:
    from tree_sitter import Node

Argv: TypeAlias = tuple[str, ...]

SHELLS = ("bash", "dash", "sh", "zsh")
#: Programs that run a command which is somewhere among their arguments.
WRAPPERS = (
    *("builtin", "busybox", "command", "doas", "env", "exec", "nice", "nohup"),
    *("setsid", "stdbuf", "sudo", "time", "timeout", "xargs"),
)

#: How far into a wrapper's arguments its command may begin.
_WRAPPER_WORDS = 16
#: Nested commands are read until their words add up to this many times the script.
_NESTING = 8
_UNCHECKED = "It is too intricate to be checked."

# The grammar takes globs, `~`, braces and backslashes for plain words, and skips characters that
# a shell does not. So the text of each command, and between commands, is checked as well.
_LITERAL_WORD = r"""(?!=)(?:[\w@%+=:,./-]|'[^']*+'|"[^"$`\\]*+")++"""
_LITERAL_COMMAND = re.compile(rf"(?![\w+]*=){_LITERAL_WORD}(?:[ \t]++{_LITERAL_WORD})*+")
_OPERATOR = re.compile(rb"[ \t]*+(?:&&|\|\|?|;|\n)[ \t\n]*+")
_RUNS_A_STRING = re.compile(r"-(?=\w*c)\w++")
_PLAIN_NODES = ("program", "list", "pipeline", "&&", "||", "|", ";")


@frozen
class Script:
    #: Its commands, if it is only literal words joined by `&&`, `||`, `;` or `|`. Else empty.
    plain: tuple[Argv, ...]
    #: Whatever looks like a command, however deep. Expansions stay as they were written.
    found: tuple[Argv, ...]
    #: Why it needs approval even in a sandbox.
    danger: str | None


def program_name(argv: Argv) -> str:
    return argv[0].rpartition("/")[2]


def read_script(text: str) -> Script:
    """The first call imports the parser, and a long script takes a while: call it off the loop."""
    found: list[Argv] = []
    parser = ShellParser()
    try:
        for argv in _nested_commands(text, parser):
            found.append(argv)  # Those before a refusal still count.
        plain = _plain_commands(text, parser)
    except TooIntricate:
        return Script((), tuple(found), _UNCHECKED)
    danger = "It removes files by force." if any(map(_removes_by_force, found)) else None
    return Script(plain, tuple(found), danger)


def _nested_commands(text: str, parser: ShellParser) -> Iterator[Argv]:
    waiting, budget = [text], _NESTING * max(len(text), 100)
    while waiting:
        script = waiting.pop().replace("\\\n", "")
        for argv in _commands_anywhere(parser.parse(script.encode(errors="replace"))):
            if (budget := budget - sum(map(len, argv))) < 0:
                raise TooIntricate
            starts = _WRAPPER_WORDS if program_name(argv) in WRAPPERS else 1
            for start in range(min(starts, len(argv))):
                yield argv[start:]
                waiting += _inner_scripts(argv[start:])


def _plain_commands(text: str, parser: ShellParser) -> tuple[Argv, ...]:
    source = text.strip(" \t\n").removesuffix(";").rstrip(" \t").encode(errors="replace")
    root = parser.parse(source)
    commands: list[Argv] = []
    waiting, end = [root], 0
    while waiting:
        node = waiting.pop()
        if node.type in _PLAIN_NODES:
            waiting += reversed(node.children)
            continue
        words, gap = _text(node), source[end : node.start_byte]
        is_joined = _OPERATOR.fullmatch(gap) if commands else not gap
        if not (node.type == "command" and is_joined and _LITERAL_COMMAND.fullmatch(words)):
            return ()
        commands.append(tuple(shlex.split(words)))
        end = node.end_byte
    return () if root.has_error or end < len(source) else tuple(commands)


def _commands_anywhere(root: "Node") -> Iterator[Argv]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        waiting += node.children
        if argv := tuple(_unquoted(_text(word)) for word in _words(node)):
            yield argv


def _words(node: "Node") -> list["Node"]:
    if node.type == "command":
        return node.children_by_field_name("name") + node.children_by_field_name("argument")
    if node.type != "redirected_statement":
        return []
    # In `git >log push`, the grammar counts `push` as part of the redirection.
    command = node.child_by_field_name("body")
    while command and command.type in ("list", "pipeline", "negated_command"):
        command = command.named_children[-1]
    if command is None or command.type != "command":
        return []
    later = [
        word
        for redirect in node.children_by_field_name("redirect")
        for word in redirect.children_by_field_name("destination")[1:]
        + redirect.children_by_field_name("argument")
    ]
    return _words(command) + later if later else []


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _unquoted(word: str) -> str:
    if not re.search(r"""['"\\]""", word):
        return word
    try:
        return " ".join(shlex.split(word[1:] if word.startswith(("$'", '$"')) else word))
    except ValueError:
        return word


def _inner_scripts(argv: Argv) -> list[str]:
    name = program_name(argv)
    operands = [word for word in argv[1:] if not word.startswith("-")]
    if name == "eval":
        return [" ".join(argv[1:])]
    if name == "trap" or (name in SHELLS and any(map(_RUNS_A_STRING.fullmatch, argv))):
        return operands
    return []


def _removes_by_force(argv: Argv) -> bool:
    options = argv[1 : argv.index("--") if "--" in argv else None]
    return program_name(argv) == "rm" and any(re.match(r"--f|-[a-zA-Z]*f", w) for w in options)
