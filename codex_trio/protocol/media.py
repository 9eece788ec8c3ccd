"""The images and sounds that a model can be sent, told by their first bytes.

A provider refuses anything else, and would go on refusing the history that holds it.
"""

import base64
import re
from collections.abc import Mapping

from .errors import InvalidRequest

IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
SOUNDS = {"audio/wav": rb"RIFF....WAVE", "audio/mpeg": rb"ID3|\xff[\xe0-\xff]"}


def data_url(data: bytes, signatures: Mapping[str, bytes], name: str) -> str:
    """Raises `InvalidRequest` if `data` has none of the `signatures`."""
    for media_type, signature in signatures.items():
        if re.match(signature, data, re.DOTALL):
            return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    raise InvalidRequest(f"{name!r} is none of {', '.join(signatures)}")
