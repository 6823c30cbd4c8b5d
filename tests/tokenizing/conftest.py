import asyncio
import threading

import pytest

from paritop.data.processors.pool import ProcessorPool


@pytest.fixture(scope="module")
def ask():
    """One warm worker for a module's tests. It blocks, as in a check's threads."""

    loop, pool = asyncio.new_event_loop(), ProcessorPool()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    async def for_threads():
        return pool.for_threads()

    yield asyncio.run_coroutine_threadsafe(for_threads(), loop).result()
    asyncio.run_coroutine_threadsafe(pool.close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
