"""The agent: its instructions, its one tool, and a script that can stand in for its model."""

import json
import re
from pathlib import Path
from typing import Any

from codex_trio import ToolContext, items, tool
from codex_trio.ports import ModelRequest
from codex_trio.testing import ScriptedModel, call, say

INSTRUCTIONS = "You help the customers of a tea shop. Be brief, and write plain text."

BREWING = (
    "Warm the pot, and add two grams of leaf for each cup. Let boiled water cool for five minutes "
    "before it meets green tea, but pour it on black tea at once. Wait for three minutes, and take "
    "the leaves out. Good ones will make a second pot, which is often the better of the two."
)


@tool(approval=True)
def refund(ledger: ToolContext[Path], order_id: str, cents: int) -> str:
    """Refund an order."""
    with ledger.context.open("a") as file:
        print(json.dumps({"order_id": order_id, "cents": cents}), file=file)
    return f"Refunded {cents} cents for order {order_id}."


def scripted_model() -> ScriptedModel:
    def slowly(text: str) -> Any:
        return say(*re.findall(r"\S+\s*", text), pace=0.06)

    def reply(request: ModelRequest) -> list[Any]:
        match request.input[-1]:
            case items.FunctionCallOutput(output=output):
                return [slowly(f"The till says: {output}")]
            case items.Message(text=text) if order := re.search(r"(?i)refund\D{,20}(\d+)", text):
                return [slowly("I can do that."), call("refund", order_id=order[1], cents=1250)]
            case items.Message(text=text) if "brew" in text.lower():
                return [slowly(BREWING)]
        return [slowly("I am only a script. Ask me how to brew tea, or to refund order 42.")]

    return ScriptedModel(reply)
