"""What a search found, as text."""

import textwrap
from collections.abc import Iterable

from ..testing import Report


def account_of(report: Report) -> str:
    """The actions, the broken rule, the timeline and the replay string."""
    actions = "".join(f"  {action}\n" for action in report.actions)
    return f"Actions:\n{actions}\n{report}" if actions else str(report)


def paragraph(label: str, words: Iterable[str]) -> str:
    text = f"{label}: {', '.join(words) or 'none'}"
    return textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)
