"""When to paint. It takes time from the checks, so the verdicts go first and the other panels wait their turn."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from paritop_tui.dashboard.text.cell import SPIN_SECONDS

_FRAME_SECONDS = 1 / 120
_QUICK_SECONDS = 0.08
"""Work that is over by then shows in the other panels only as its result."""
_PROGRESS_SECONDS = 0.3
"""How often those panels follow a check that has no news but one more sample."""


async def paint(
    news: asyncio.Event,
    running: Callable[[], bool],
    working: Callable[[], bool],
    verdicts: Callable[[], None],
    panels: Callable[[], None],
) -> None:
    began: float | None = None
    painted, behind = 0.0, False
    while running():  # On the way out the widgets go before the workers.
        behind |= news.is_set()
        news.clear()
        verdicts()
        began = (began or time.monotonic()) if working() else None
        await asyncio.sleep(_FRAME_SECONDS)
        if not running():
            return
        due = max((began or 0) + _QUICK_SECONDS, painted + (_QUICK_SECONDS if behind else _PROGRESS_SECONDS))
        if time.monotonic() >= due or not (began or news.is_set()):
            panels()
            painted, behind = time.monotonic(), False
        with suppress(TimeoutError):
            async with asyncio.timeout(SPIN_SECONDS - _FRAME_SECONDS if began else None):
                await news.wait()
