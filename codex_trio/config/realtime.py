"""The realtime service that the keys describe."""

from ..providers.base import HttpModel
from ..services.realtime import Realtime
from ..services.realtime.messages import INSTRUCTIONS
from ..services.realtime.service import DEFAULT_MODEL, DEFAULT_VOICE
from .table import Name, Table


def realtime_of(keys: Table, provider: HttpModel) -> Realtime:
    """It goes where `provider` goes, with the same key."""
    return Realtime(
        keys.get("experimental_realtime_ws_model", Name, DEFAULT_MODEL),
        voice=keys.table("realtime").get("voice", Name, DEFAULT_VOICE),
        instructions=keys.get("experimental_realtime_ws_backend_prompt", str, INSTRUCTIONS),
        base_url=keys.get("experimental_realtime_ws_base_url", Name, provider.base_url),
        api_key=provider.api_key,
        extra_headers=provider.extra_headers,
    )
