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

_UNITS = {"ms": 0.001, "h": 3600, "m": 60, "s": 1}
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?(ms|h|m|s)(?:(?:our|in|inute|ec|econd)s?)?(?![a-z])"
_WAIT = re.compile(rf"(?:try again|retry) (?:in|after) (?:{_AMOUNT} ?)+")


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
    """An error inside a stream has no headers, so its text has the wait: `1m30s`, `6 seconds`."""
    if found := _WAIT.search(message.lower()):
        return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, found[0]))
    return None


def _duration(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None
