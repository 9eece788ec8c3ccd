import dataclasses
import datetime
import enum
import json
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import attrs
import jsonschema
import msgspec
import pydantic
import pytest

from codex_trio.protocol.shapes import Shape, dump


class Colour(enum.Enum):
    RED = "red"


@attrs.frozen
class Order:
    """An order."""

    cents: int = attrs.field(validator=attrs.validators.gt(0))
    colour: Colour | None = None


@dataclasses.dataclass
class Tree:
    children: list["Tree"]


class Point(TypedDict):
    x: float
    label: NotRequired[str]


class Address(pydantic.BaseModel, strict=True):
    zip_code: str = pydantic.Field(alias="zip", min_length=5)
    since: datetime.date


class Customer(pydantic.BaseModel):
    address: Address


class Chain(pydantic.BaseModel):
    next: "Chain | None"


OtherAddress = pydantic.create_model("Address", port=int)
OtherCustomer = pydantic.create_model("Customer", address=OtherAddress)
Numbers = pydantic.RootModel[list[int]]

ADDRESS = {"zip": "12345", "since": "2020-01-02"}
CUSTOMER = Customer(address=Address(zip="12345", since=datetime.date(2020, 1, 2)))


@pytest.mark.parametrize(
    ("hint", "data", "value"),
    [
        (Order, {"cents": 5, "colour": "red"}, Order(5, Colour.RED)),
        (Tree, {"children": [{"children": []}]}, Tree([Tree([])])),
        (Point, {"x": 1.5}, {"x": 1.5}),
        (Customer, {"address": ADDRESS}, CUSTOMER),
        (Chain, {"next": {"next": None}}, Chain(next=Chain(next=None))),
        (dict[str, int], {"a": 1}, {"a": 1}),
        (int, {"value": 3}, 3),
        (Any, {"value": [None]}, [None]),
        (Colour, {"value": "red"}, Colour.RED),
        (Path, {"value": "a/b"}, Path("a/b")),
        (Literal["a", "b"], {"value": "b"}, "b"),
        (list[Tree], {"value": [{"children": []}]}, [Tree([])]),
        (Customer | None, {"value": None}, None),
        (Numbers, {"value": [1]}, Numbers([1])),
        (Annotated[int, msgspec.Meta(ge=1)], {"value": 1}, 1),
        (
            tuple[Customer, OtherCustomer],
            {"value": [{"address": ADDRESS}, {"address": {"port": 80}}]},
            (CUSTOMER, OtherCustomer(address=OtherAddress(port=80))),
        ),
    ],
)
def test_what_fits_the_schema_is_parsed(hint, data, value):
    shape = Shape(hint)
    assert shape.schema["type"] == "object"
    assert "$ref" not in shape.schema
    jsonschema.validate(data, shape.schema)
    assert shape.parse(json.dumps(data)) == value
    assert json.loads(dump(value)) == data.get("value", data)


@pytest.mark.parametrize(
    ("hint", "data", "problem"),
    [
        (Order, {}, "missing required field `cents`"),
        (Order, {"cents": "5"}, r"Expected `int`, got `str` - at `\$.cents`"),
        (Tree, {"children": [{"children": [1]}]}, r"children\[0\].children\[0\]"),
        (Customer, {"address": ADDRESS | {"zip": "1"}}, "^address.zip: .* 5 characters$"),
        (Chain, {"next": {"next": 1}}, "^next.next: "),
        (list[Customer], {"value": [{}]}, r"address: Field required - at `\$.value\[0\]`"),
        (Path, {"value": 1}, "Expected `str`"),
        (int, 3, "Expected `object`"),
        (int, {"value": 3, "unit": "m"}, "unknown field `unit`"),
        (Annotated[int, msgspec.Meta(ge=1)], {"value": 0}, ">= 1"),
    ],
)
def test_what_breaks_the_schema_is_explained(hint, data, problem):
    shape = Shape(hint)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data, shape.schema)
    with pytest.raises(ValueError, match=problem):
        shape.parse(json.dumps(data))


@pytest.mark.parametrize(
    "text",
    ["", "Sure!", '{"value": 1} ok', '{"value": NaN}', '"\ud800"', '{"value":' + "[" * 100_000],
    ids=["empty", "prose", "trailing", "nan", "surrogate", "deep"],
)
def test_text_that_is_not_json_is_explained(text):
    with pytest.raises(ValueError, match="Expected one JSON object"):
        Shape(Any).parse(text)


def test_a_class_s_own_validators_run():
    with pytest.raises(ValueError, match="'cents' must be > 0"):
        Shape(Order).parse('{"cents": 0}')


def test_the_root_is_repeated_only_if_it_is_recursive():
    assert list(Shape(Order).schema["$defs"]) == ["Colour"]
    assert list(Shape(Tree).schema["$defs"]) == ["Tree"]


def test_changing_a_schema_does_not_reach_the_next_shape():
    Shape(Point).schema["properties"].clear()
    assert "x" in Shape(Point).schema["properties"]


@pytest.mark.parametrize("hint", [complex, list[complex], Order | Tree, {"type": "object"}])
def test_a_type_with_no_json_form_is_refused(hint):
    with pytest.raises(TypeError, match=r"no JSON form|union|expected a type"):
        Shape(hint)
