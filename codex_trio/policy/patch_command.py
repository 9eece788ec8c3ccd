"""Recognising a patch that a model gave as a shell command."""

import re

_COMMAND = re.compile(
    r"""
    (?: cd [ \t]+ (?P<folder> [\w./][\w./+-]* | '[^']+' | "[^"$`\\]+" ) [ \t]* && [ \t]* )?
    apply_?patch [ \t]* << [ \t]* (?P<quote> ['"]? ) (?P<end> \w+ ) (?P=quote) \s*
    """,
    re.VERBOSE,
)


def patch_in_command(script: str) -> tuple[str, str] | None:
    """The folder and the patch, if all of `script` is `[cd FOLDER &&] apply_patch <<EOF ...`.

    The patch is taken as written: nothing in it is expanded, even under an unquoted `EOF`.
    """
    first, _, rest = script.strip().partition("\n")
    if not (command := _COMMAND.fullmatch(first)):
        return None
    *body, last = rest.split("\n")
    if last != command["end"] or last in body:
        return None
    folder = command["folder"] or "."
    return folder[1:-1] if folder[0] in "'\"" else folder, "\n".join(body)
