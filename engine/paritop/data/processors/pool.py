"""The one warm process in which transformers runs. Importing it takes seconds, and it logs to the terminal."""

import asyncio
import importlib.util
import os
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple

from paritop.core.tensors import Array, Tensors
from paritop.core.wire import Message, MessageKind
from paritop.errors import CheckCancelledError, RunnerLostError
from paritop.runners.pool import RunnerPool
from paritop.runners.worker_pipe import WorkerPipe
from paritop.tokenizing.pool import OFFLINE, AskTokenizer, TokenizerPool

_ENVIRONMENT = OFFLINE | {"USE_TF": "0", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
_SECONDS = 300.0
"""The timeout of a request. The first one imports PyTorch, perhaps from a cold disk."""


class Answer(NamedTuple):
    version: str
    """The version of transformers."""
    name: str
    settings: str
    """The processor's settings as JSON, with the defaults of its class."""
    outputs: Tensors


class Ask(NamedTuple):
    """The blocking calls with which a thread asks the workers for processors and tokenizers."""

    processor: Callable[[tuple[str, ...], Array | None, str], Answer]
    """It takes the texts of the worker's LOAD, a sample or None to only load, and the arguments as JSON."""
    tokenizer: AskTokenizer


def is_installed() -> bool:
    return importlib.util.find_spec("transformers") is not None


class ProcessorPool:
    """Holds the workers of processors and tokenizers. None starts before it is needed."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", "paritop.data.processors.worker", str(os.getpid())]
        self._pool = RunnerPool("transformers", partial(WorkerPipe.spawn, command, None, _ENVIRONMENT), keep=1)
        self._turn = asyncio.Lock()
        self._is_closed = False
        self.tokenizers = TokenizerPool()

    def for_threads(self) -> Ask:
        """Blocking forms of the requests. Call this in the event loop, and what it returns from another thread."""
        loop = asyncio.get_running_loop()

        def blocking(ask: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
            return lambda *request: asyncio.run_coroutine_threadsafe(ask(*request), loop).result()

        return Ask(blocking(self._ask), blocking(self.tokenizers.ask))

    async def _ask(self, loaded: tuple[str, ...], sample: Array | None, arguments: str) -> Answer:
        async with self._turn:
            if self._is_closed:  # A thread may still read a sample for a check that has ended.
                raise CheckCancelledError("paritop has stopped")
            try:
                async with self._pool.lease() as runner:
                    await runner.load(repr(loaded), list(loaded), _SECONDS)
                    outputs = {}
                    if sample is not None:
                        request = Message(MessageKind.RUN, [arguments], {"sample": sample})
                        outputs = (await runner.request(request, "preprocessing", _SECONDS)).tensors
                    return Answer(runner.version, runner.notes[0], runner.notes[1], outputs)
            except RunnerLostError as loss:
                message = "transformers crashed or hung while it preprocessed the data. Rerun, or reinstall it"
                raise type(loss)(message, f"{loss.message}\n{loss.detail}") from None

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.gather(self._pool.close(), self.tokenizers.close())
