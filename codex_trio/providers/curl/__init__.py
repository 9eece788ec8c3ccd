"""libcurl as the transport of an httpx2 client, on Linux.

httpx2's own transport parses HTTP in Python, which costs more than the rest of a turn.
"""

from .transport import CurlTransport

__all__ = ["CurlTransport"]
