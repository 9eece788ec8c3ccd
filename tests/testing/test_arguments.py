import datetime
import enum
import json
import uuid
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import pydantic
import pytest

from codex_trio import tool
from codex_trio.testing import ScriptedModel, call, explore, say
from codex_trio.testing.machine.arguments import arguments_for


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Tree:
    children: "list[Tree]"
    parent: "Tree | None"


class Order(pydantic.BaseModel):
    due: datetime.datetime
    share: float = pydantic.Field(gt=0, lt=1)


TYPES = [
    Any,
    Colour,
    Decimal,
    Literal["a", 1],
    Order,
    Path,
    Tree,
    datetime.date,
    Annotated[datetime.datetime, msgspec.Meta(tz=True)],
    Annotated[datetime.time, msgspec.Meta(tz=True)],
    datetime.timedelta,
    uuid.UUID,
    int | str | None,
    set[int],
    tuple[int, str],
    dict[str, int],
    Annotated[dict[str, int], msgspec.Meta(min_length=1)],
    Annotated[int, msgspec.Meta(gt=3, le=9)],
    Annotated[int, msgspec.Meta(ge=1, le=99, multiple_of=5)],
    Annotated[float, msgspec.Meta(gt=0, lt=1)],
    Annotated[str, msgspec.Meta(min_length=3, max_length=4)],
    Annotated[str, msgspec.Meta(pattern=r"^A\d+$", examples=["A1"])],
    Annotated[list[int], msgspec.Meta(min_length=1, max_length=2)],
]


@pytest.mark.parametrize("kind", TYPES, ids=str)
@explore(schedules=1)
async def test_the_tool_accepts_each_variant(sim, kind):
    accepted = []

    @tool
    def work(value: kind) -> None:
        accepted.append(value)

    variants = [arguments_for(work.spec.parameters, variant) for variant in range(8)]
    model = ScriptedModel([[call("work", **arguments) for arguments in variants], say("Done.")])
    async with sim.open_thread(model=model, tools=[work]) as thread:
        await thread.run("Go")
    assert len(accepted) == 8, json.dumps([work.spec.parameters, variants])


def test_a_mapping_is_not_always_empty():
    schema = {"type": "object", "additionalProperties": {"type": "integer"}}
    assert any(arguments_for(schema, variant) for variant in range(8))
