"""Users' Python functions, in warm processes of the interpreter that they name."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from paritop.config.schema import FUNCTION
from paritop.core.model import UserPython
from paritop.core.paths import FileStamp
from paritop.core.tensors import Array, Tensors
from paritop.core.wire import Message, MessageKind
from paritop.decoders.functions import Parameters
from paritop.errors import ModelError, RefusedError, RunnerLostError
from paritop.runners.pool import RunnerPool
from paritop.runners.runner import Runner
from paritop.runners.worker_pipe import WorkerPipe

MAX_GENERATED_BYTES = 2 << 30


@dataclass(frozen=True)
class UserFunction:
    name: str
    """As in paritop.toml: "reference.py:forward"."""
    folder: Path
    python: str
    files: tuple[tuple[Path, FileStamp | None], ...]
    """Its file, and those that it depends on. A change to any starts a new process."""

    @property
    def text(self) -> str:
        """What the user approves."""
        return f"`{self.name}` in {self.python or 'Python'}"

    @property
    def place(self) -> tuple[Path, str]:
        """The function's file, and its name in that file."""
        parts = FUNCTION.fullmatch(self.name)
        assert parts
        return self.folder / parts["file"], parts["name"]

    @property
    @lru_cache(64)  # noqa: B019 (equal ones are made at each planning)
    def parameters(self) -> Parameters | None:
        return Parameters.read(*self.place)


class FunctionRunners:
    def __init__(self) -> None:
        self._pools: dict[UserFunction, RunnerPool] = {}

    @asynccontextmanager
    async def caller(
        self, function: UserFunction, timeout: float, fresh: bool = False
    ) -> AsyncIterator[Callable[[Tensors], Awaitable[Tensors]]]:
        """A context that gives a way to call the function. `fresh` reloads its file first, which resets its state."""

        async def call(inputs: Tensors) -> Tensors:
            with _blame(function):
                return (await runner.request(Message(MessageKind.RUN, ["call"], inputs), "running", timeout)).tensors

        async with self._lease(function, timeout, fresh) as runner:
            yield call

    async def logits(self, function: UserFunction, inputs: Tensors, rows: int, timeout: float) -> Array:
        """Call a function that is a decoder, and return the logits of the last `rows` tokens."""
        async with self._lease(function, timeout, fresh=False) as runner:
            with _blame(function):
                reply = await runner.request(Message(MessageKind.RUN, ["score", str(rows)], inputs), "running", timeout)
        return reply.tensors["logits"]

    async def generate(self, function: UserFunction, seed: int, count: int, timeout: float) -> list[Tensors]:
        """The first `count` samples of a generator, or all of them if it has fewer."""
        samples: list[Tensors] = []
        size = 0
        async with self._lease(function, timeout, fresh=False) as runner:
            with _blame(function):
                await runner.request(Message(MessageKind.RUN, ["start", str(seed)]), "running", timeout)
                while len(samples) < count:
                    reply = await runner.request(Message(MessageKind.RUN, ["next"]), "running", timeout)
                    if not reply.texts:
                        break
                    samples.append(reply.tensors)
                    size += sum(array.nbytes for array in reply.tensors.values())
                    if size > MAX_GENERATED_BYTES:
                        raise ModelError("its samples are past the limit of 2 GB, so lower `samples`")
        if not samples:
            raise ModelError(f"{function.name} yields nothing. Make it yield a dict of arrays for each sample")
        return samples

    async def keep_only(self, wanted: set[UserFunction]) -> None:
        await asyncio.gather(*(self._pools.pop(function).close() for function in self._pools.keys() - wanted))

    async def close(self) -> None:
        await self.keep_only(set())

    @asynccontextmanager
    async def _lease(self, function: UserFunction, timeout: float, fresh: bool) -> AsyncIterator[Runner]:
        if function not in self._pools:
            python = UserPython(function.python, str(function.folder)).program if function.python else sys.executable
            command = [python, "-B", str(Path(__file__).with_name("function_worker.py")), str(os.getpid())]
            self._pools[function] = RunnerPool("Python", partial(WorkerPipe.spawn, command, function.folder), keep=1)
        async with AsyncExitStack() as stack:
            with _blame(function):
                runner = await stack.enter_async_context(self._pools[function].lease())
                runner.loaded = None if fresh else runner.loaded
                await runner.load(function.name, list(map(str, function.place)), timeout)
            yield runner


@contextmanager
def _blame(function: UserFunction) -> Iterator[None]:
    try:
        yield
    except RunnerLostError as problem:
        last = problem.detail.rpartition("\n")[2]
        cause = f"its interpreter needs NumPy ({last})" if "numpy" in last else problem.message
        raise type(problem)(f"{function.name}: {cause}", problem.detail) from None
    except ModelError as problem:
        message = f"{function.name} failed: {problem.message[:300]}. Correct it, and save it"
        raise RefusedError(message, problem.detail) from None
