"""The one warm process in which tokenizers are read."""

import asyncio
import json
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from paritop.core.wire import Message, MessageKind
from paritop.errors import CheckCancelledError
from paritop.runners.pool import RunnerPool
from paritop.runners.worker_pipe import WorkerPipe
from paritop.tokenizing.files import TokenizerFiles

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "TRANSFORMERS_OFFLINE": "1"}
_SECONDS = 120.0
AskTokenizer = Callable[..., Any]
"""`TokenizerPool.ask`, for a thread. It blocks."""


class TokenizerPool:
    """Holds the worker that reads tokenizers. It does not start before it is needed."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", "paritop.tokenizing.worker", str(os.getpid())]
        environment = OFFLINE | {"TOKENIZERS_PARALLELISM": "false", "TRANSFORMERS_VERBOSITY": "error"}
        self._pool = RunnerPool("the tokenizer", partial(WorkerPipe.spawn, command, None, environment), keep=1)
        self._turn = asyncio.Lock()
        self._is_closed = False

    async def ask(self, function: str, files: Sequence[TokenizerFiles], *arguments: object) -> Any:
        """Call a function of `worker.py`."""
        async with self._turn:
            if self._is_closed:  # A thread may still read a sample for a check that has ended.
                raise CheckCancelledError("paritop has stopped")
            async with self._pool.lease() as runner:
                request = Message(MessageKind.RUN, [function, json.dumps([files, arguments])])
                return json.loads((await runner.request(request, "running", _SECONDS)).texts[0])

    async def close(self) -> None:
        self._is_closed = True
        await self._pool.close()
