"""Checks what a server sent against Codex's own schema, if $CONFORMANCE_SCHEMA names its folder."""

import functools
import json
import os
from pathlib import Path

FOLDER = os.environ.get("CONFORMANCE_SCHEMA")
ADDED = {"thread/suspend", "turn/recover", "turn/inputReturned"}


def check_messages(messages, methods):
    for message in messages if FOLDER else ():
        method = message.get("method") or methods.get(message["id"])
        if method not in ADDED and "error" not in message and method is not None:
            validator = _validator(method, "result" in message)
            validator.validate(message.get("result", message.get("params")))


@functools.cache
def _validator(method, is_result):
    import jsonschema

    schema = json.loads(Path(FOLDER, "codex_app_server_protocol.schemas.json").read_text())
    kinds = ["ClientRequest"] if is_result else ["ServerRequest", "ServerNotification"]
    (reference,) = (
        variant["properties"]["params"]["$ref"]
        for kind in kinds
        for variant in schema["definitions"][kind]["oneOf"]
        if variant["properties"]["method"]["enum"] == [method]
    )
    if is_result:
        reference = reference.removesuffix("Params") + "Response"
    return jsonschema.Draft7Validator({"$ref": reference, "definitions": schema["definitions"]})
