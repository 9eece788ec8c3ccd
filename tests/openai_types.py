"""Checking JSON against the types of the official `openai` package."""

import functools
from collections.abc import Iterator

import pydantic


def assert_conforms(data, kind):
    """`data` fits `kind`, and has no field that `kind` does not know."""
    assert _plain(_adapter(kind).validate_python(data)) == data


@functools.cache
def _adapter(kind):
    return pydantic.TypeAdapter(kind)


def _plain(value):
    """Validation drops unknown keys, and checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | Iterator) else value
