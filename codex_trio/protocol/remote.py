"""What each client of a remote service needs: its address and headers, with keys kept safe."""

import re
from collections.abc import Mapping

OPENAI_HOST = "api.openai.com"
MAX_QUOTE_LENGTH = 400

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie")


def chosen_url(base_url: str | None, environment: Mapping[str, str]) -> str:
    return (base_url or environment.get("OPENAI_BASE_URL") or f"https://{OPENAI_HOST}/v1").strip()


def chosen_headers(
    api_key: str | None, extra: Mapping[str, str], environment: Mapping[str, str]
) -> dict[str, str]:
    """Their names are in lower case, as the functions below expect."""
    key = (environment.get("OPENAI_API_KEY", "") if api_key is None else api_key).strip()
    return {
        **({"authorization": f"Bearer {key}"} if key else {}),
        **{name.lower(): value.strip() for name, value in extra.items()},
    }


def problem_with(headers: Mapping[str, str]) -> str | None:
    """Why `headers` cannot be sent. It shows no value."""
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            what = "the API key" if name == "authorization" else f"the header {name!r}"
            return f"{what} has a character that HTTP does not allow; copy it again"
    return None


def quoted(text: str, headers: Mapping[str, str]) -> str:
    """Foreign text as one short line, with no control characters and no secret of `headers`."""
    for name, value in headers.items():
        if value and _SECRET_HEADER.search(name):
            secret = value.split()[-1]
            edge = r"\b" if len(secret) < 8 else ""  # A stand-in such as "x" is in many words.
            text = re.sub(edge + re.escape(secret) + edge, "[redacted]", text)
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if len(text) <= MAX_QUOTE_LENGTH else text[:MAX_QUOTE_LENGTH] + "…"
