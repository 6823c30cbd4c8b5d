"""Talking to one runner process, wherever it is: load, run, close."""

import asyncio
from contextlib import suppress

from paritop.core import wire
from paritop.core.tensors import Tensors
from paritop.core.waiting import time_limit
from paritop.core.wire import Message, MessageKind
from paritop.errors import (
    SEE_DOCTOR,
    DiskFullError,
    ModelError,
    OtherFormatError,
    ParitopError,
    RunnerDisconnectedError,
    RunnerHungError,
    RunnerLostError,
    UnavailableError,
)
from paritop.runners.pipe import Pipe

_START_SECONDS, _RELEASE_SECONDS = 120.0, 2.0
_ERRORS: dict[str, type[ParitopError]] = {
    wire.UNAVAILABLE: UnavailableError,
    wire.OTHER_FORMAT: OtherFormatError,
    wire.DISK_FULL: DiskFullError,
}
_CRASH_STEPS = {
    False: "convert the model again",
    True: "its GPU kernels or the driver crash on this file. Report that to their makers, and `exclude` the cell",
}


class Runner:
    """One process with one runtime. Not for two users at once: lease it from a `RunnerPool`."""

    def __init__(self, runtime: str, pipe: Pipe) -> None:
        self.runtime = runtime
        self.version = ""
        self.loaded: str | None = None
        """The key of the model that is loaded and in its initial state."""
        self.held: str | None = None
        """The key of the model that it loaded last, whatever its state is."""
        self.inspected: str | None = None
        """The key of the model whose graph it read last."""
        self.notes: list[str] = []
        """What the runtime said about how it runs that model."""
        self.latency_ms: float | None = None
        self.compiled_for: tuple[object, ...] = ()
        """The signature and the shapes of the last run on a GPU, for which the model's shaders are ready."""
        self.has_run = False
        """Whether it has run since it last loaded a model."""
        self.uses_gpu = False
        self.requests = 0
        self._pipe = pipe
        self._holds_inputs = False
        self._exchange: asyncio.Task[Message] | None = None
        self._loss: RunnerLostError | None = None

    async def greet(self) -> None:
        self.version = (await self.request(None, "starting", _START_SECONDS)).texts[0]

    async def load(self, key: str, texts: list[str], timeout: float) -> None:
        if self.loaded != key:
            self.loaded, self.compiled_for, self.has_run = None, (), False
            self.notes = (await self.request(Message(MessageKind.LOAD, texts), "loading", timeout)).texts
            self.loaded = self.held = key

    async def run(self, request: Message, names: list[str], timeout: float, stateful: bool) -> Tensors:
        """Send a RUN or a STEP request, and return the outputs, which must have these names."""
        key, self.loaded = self.loaded, None  # A run that fails may leave the model unusable.
        self.has_run = True
        self._holds_inputs |= request.kind is MessageKind.STEP
        reply = await self.request(request, "running", timeout)
        self.loaded = None if stateful else key
        self.latency_ms = int(reply.texts[0]) / 1e6 if reply.texts and reply.texts[0].isdecimal() else None
        if list(reply.tensors) != names:
            raise ModelError(f"{self.runtime} returned the outputs {list(reply.tensors)} in place of {names}")
        return reply.tensors

    async def forget(self) -> None:
        """Have the runner drop a decoder's cache, unless it is busy. A runner that holds a cache is not `ready`."""
        if self._holds_inputs and self._is_listening:
            self._holds_inputs = False
            with suppress(ParitopError):
                await self.request(Message(MessageKind.STEP), "releasing its cache", _RELEASE_SECONDS)

    async def release(self) -> None:
        """Have a host worker let go of its models."""
        self.loaded = self.held = self.inspected = None
        await self.request(Message(MessageKind.RELEASE), "releasing its models", _RELEASE_SECONDS)

    async def request(self, message: Message | None, doing: str, timeout: float) -> Message:
        """Send a request and return its OK. If the caller is cancelled the exchange goes on: see `settle`."""
        while self._exchange and not self._exchange.done():  # Its answer comes first on the pipe.
            await asyncio.wait([self._exchange])
        self.requests += 1
        self._exchange = asyncio.create_task(self._ask(message, doing, timeout))
        self._exchange.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._exchange)

    @property
    def ready(self) -> bool:
        return self._is_listening and not self._holds_inputs

    @property
    def _is_listening(self) -> bool:
        """Started, still there, and not working on a request."""
        return bool(self.version) and not self._pipe.ended and (self._exchange is None or self._exchange.done())

    @property
    def memory(self) -> int:
        return self._pipe.memory

    async def settle(self, seconds: float) -> None:
        """Give an abandoned request a moment to end."""
        if self._exchange:
            await asyncio.wait([self._exchange], timeout=seconds)
        await self.forget()

    async def close(self) -> None:
        if self._exchange:
            self._exchange.cancel()
        await self._pipe.close()

    async def _ask(self, message: Message | None, doing: str, timeout: float) -> Message:
        if self._loss:  # A request that waited for its turn would otherwise blame the closed pipe.
            raise type(self._loss)(self._loss.message, self._loss.detail)
        loss = RunnerLostError
        try:
            async with time_limit(timeout):
                if message:
                    self._pipe.log.take()
                    await self._pipe.send(wire.encode(message))
                reply = await self._receive()
        except TimeoutError:
            loss = RunnerHungError
            step = "For a slow model, raise --timeout" if message else SEE_DOCTOR
            problem = f"gave no answer in {timeout:g} s while {doing} and was stopped. {step}"
        except (EOFError, OSError):
            if (ending := await self._pipe.ending()) is None:
                loss, ending = RunnerDisconnectedError, "lost its connection to the device"
            problem = f"{ending} while {doing}. Rerun, and if it recurs {_CRASH_STEPS[self.uses_gpu]}"
        except ValueError as nonsense:
            problem = f"sent a garbled answer while {doing}: {nonsense}"
        else:
            if reply.kind is MessageKind.ERROR:
                kind = _ERRORS.get(reply.texts[-1], ModelError) if reply.texts[1:] else ModelError
                raise kind(reply.texts[0], self._pipe.log.take())
            return reply
        await self._pipe.close()
        self._loss = loss(f"{self.runtime} {problem}", self._pipe.log.take())
        raise self._loss

    async def _receive(self) -> Message:
        parser = wire.decode()
        try:
            size = next(parser)
            while True:
                size = parser.send(await self._pipe.receive(size))
        except StopIteration as end:
            message: Message = end.value
            return message
