"""The tools of a shop's support agent."""

from typing import Annotated, Protocol

import msgspec
import trio

from codex_trio import ToolContext, tool

OrderId = Annotated[str, msgspec.Meta(examples=["42"])]
Cents = Annotated[int, msgspec.Meta(ge=1, examples=[500])]


class Shop(Protocol):
    """Two remote services. Each ignores a key that it has seen before."""

    async def record(self, key: str, order_id: str, cents: int) -> None:
        """Write to the ledger, or raise `ToolError` if the order has less than that left."""

    async def pay_out(self, key: str, cents: int) -> None:
        """Have the bank send the money."""


@tool(approval=True, idempotent=True)
async def refund(shop: ToolContext[Shop], order_id: OrderId, cents: Cents) -> None:
    """Refund an order."""
    with trio.fail_after(30, shield=True):
        await shop.context.record(shop.idempotency_key, order_id, cents)
        await shop.context.pay_out(shop.idempotency_key, cents)


# The first attempt, kept so that the tests have a failure to show.
@tool(name="refund", approval=True, idempotent=True)
async def hasty_refund(shop: ToolContext[Shop], order_id: OrderId, cents: Cents) -> None:
    """Refund an order."""
    await shop.context.record(shop.idempotency_key, order_id, cents)
    await shop.context.pay_out(shop.idempotency_key, cents)
