"""Measuring and cutting text."""

BYTES_PER_TOKEN = 4


def valid_unicode(text: str) -> str:
    """Replace lone surrogates, which neither a store nor a provider accepts, with U+FFFD."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def estimate_tokens(size_in_bytes: int) -> int:
    return -(-size_in_bytes // BYTES_PER_TOKEN)


def truncate(text: str, max_tokens: int) -> str:
    """Keep the head and the tail of `text`, and say how much was cut between them."""
    text = valid_unicode(text)
    data, half = text.encode(), max_tokens * BYTES_PER_TOKEN // 2
    cut = len(data) - 2 * half
    if cut <= 0:
        return text
    head, tail = data[:half].decode(errors="ignore"), data[half + cut :].decode(errors="ignore")
    return f"{head}…{estimate_tokens(cut)} tokens truncated…{tail}"
