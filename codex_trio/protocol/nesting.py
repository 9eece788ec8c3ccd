"""How deep foreign data may be. Parsers take far more than can then be stored, merged or shown."""

MAX_DEPTH = 100
TOO_DEEP = f"it is nested too deeply: more than {MAX_DEPTH} levels"


def check_depth(data: object, levels: int = MAX_DEPTH) -> None:
    """Raises `ValueError`."""
    if isinstance(data, dict | list):
        if not levels:
            raise ValueError(TOO_DEEP)
        for inner in data.values() if isinstance(data, dict) else data:
            check_depth(inner, levels - 1)
