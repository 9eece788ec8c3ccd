import os
from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture(scope="module")
def observations(request):
    """The module's `observe(name)` for each selected test, several at a time."""
    tests = (item for item in request.session.items if item.path == request.path)
    names = [item.callspec.params["name"] for item in tests]
    pool = ThreadPoolExecutor(min(8, 3 * os.cpu_count()))
    yield {name: pool.submit(request.module.observe, name) for name in names}
    pool.shutdown(cancel_futures=True)
