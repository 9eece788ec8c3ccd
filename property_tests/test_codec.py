"""Every Op, event and record survives the wire."""

import functools
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codex_trio.protocol import events, inputs, ops, records
from codex_trio.protocol.codec import checked_copy, decoder_for, from_json, to_json
from codex_trio.protocol.errors import InvalidRequest
from codex_trio.protocol.settings import Keep
from codex_trio.protocol.tagged import Tagged

TEXT = st.text(max_size=8)
INTEGERS = st.integers(-(2**63), 2**63 - 1)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
JSON = st.recursive(
    st.none() | st.booleans() | INTEGERS | FLOATS | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
SIMPLE = {
    Any: JSON,
    str: TEXT,
    int: INTEGERS,
    float: FLOATS,
    bool: st.booleans(),
    bytes: st.binary(max_size=8),
    NoneType: st.none(),
    Keep: st.just(Keep.KEEP),
}


def variants(family):
    ours = {cls for cls in family.variants.values() if cls.__module__.startswith("codex_trio")}
    return sorted((cls for cls in ours if issubclass(cls, family)), key=lambda cls: cls.tag)


@functools.cache
def values(hint):
    origin, args = get_origin(hint), get_args(hint)
    if origin is Literal:
        return st.sampled_from(args)
    if origin in (Union, UnionType):
        return st.one_of([values(arg) for arg in args])
    if origin is tuple:
        return st.lists(values(args[0]), max_size=2).map(tuple)
    if origin is Mapping:
        return st.dictionaries(TEXT, values(args[1]), max_size=2)
    if hint in SIMPLE:
        return SIMPLE[hint]
    if issubclass(hint, Tagged) and not getattr(hint, "tag", ""):
        return st.sampled_from(variants(hint)).flatmap(values)  # Lazily: an event may hold one.
    on_the_wire = [field for field in attrs.fields(hint) if field.metadata.get("wire", True)]
    return st.builds(hint, **{field.name: values(field.type) for field in on_the_wire})


FAMILIES = (ops.Op, events.EventMsg, records.Record)


@pytest.mark.parametrize(
    ("family", "cls"),
    [
        *((family, cls) for family in FAMILIES for cls in variants(family)),
        (ops.Submission, ops.Submission),
        (events.Event, events.Event),
    ],
    ids=lambda cls: cls.__name__,
)
@settings(max_examples=15)
@given(data=st.data())
def test_round_trip(family, cls, data):
    value = data.draw(values(cls))
    assert b"\n" not in to_json(value)
    assert from_json(to_json(value), family) == value
    assert checked_copy(value) == value
    assert decoder_for(cls)(to_json(value)) == value


@settings(max_examples=500)
@given(data=st.data())
def test_a_damaged_field_decodes_or_gives_a_typed_error(data):
    family = data.draw(st.sampled_from(FAMILIES))
    cls = data.draw(st.sampled_from(variants(family)))
    damaged = {"type": cls.tag} | {field.name: data.draw(JSON) for field in attrs.fields(cls)}
    try:
        value = from_json(to_json(damaged), family)
    except InvalidRequest:
        return
    assert from_json(to_json(value), family) == value


def test_a_tag_among_other_keys_is_refused_by_its_shape():
    with pytest.raises(InvalidRequest, match="exactly one key"):
        from_json('{"steer": {}, "start_if_idle": {}}', inputs.TurnInputMode)
