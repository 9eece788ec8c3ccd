"""How long to wait before another attempt."""

import email.utils
import math
import random
import re
import time
from collections.abc import Mapping

FIRST_BACKOFF = 0.2
MAX_BACKOFF = 30.0

#: A service that asks for a longer wait is not tried again: the turn fails, and says why.
MAX_WAIT = 120.0


def backoff(attempt: int) -> float:
    return min(FIRST_BACKOFF * 2.0 ** min(attempt, 32), MAX_BACKOFF) * random.uniform(0.75, 1.25)


def wait_in_headers(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _duration(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    value = headers.get("retry-after", "")
    if (seconds := _duration(value)) is not None:
        return seconds
    try:
        date = email.utils.parsedate_tz(value)
        return date and max(email.utils.mktime_tz(date) - time.time(), 0.0)
    except (ValueError, OverflowError):
        return None


def wait_in_message(message: str) -> float | None:
    """An error inside a stream has no headers, so OpenAI puts the wait in its text."""
    if found := re.search(r"try again in (\d+(?:\.\d+)?) ?(ms|s)", message, re.IGNORECASE):
        return float(found[1]) / (1000 if found[2].lower() == "ms" else 1)
    return None


def _duration(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None
