from ..config.conftest import machine  # noqa: F401
from ..providers.conftest import plain_environment  # noqa: F401
