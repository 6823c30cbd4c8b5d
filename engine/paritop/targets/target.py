"""The one interface that a check needs from the host or from a device."""

import json
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol

from paritop.core.acceleration import Acceleration
from paritop.core.model import Model, Precision
from paritop.core.requests import to_text
from paritop.core.runtime_options import RuntimeOptions, Shortcut
from paritop.core.signature import Signature
from paritop.core.tensors import Tensors
from paritop.core.wire import ALL_ROWS, Message, MessageKind
from paritop.decoders.stepper import PartRun
from paritop.events import Stage
from paritop.formats.registry import runtimes
from paritop.runners.runner import Runner

_COMPILING_SECONDS = 600.0
"""The extra time that a driver gets to compile shaders. It only keeps a hung driver from blocking for ever."""


class ReportStage(Protocol):
    """Tells the user what is taking time."""

    def __call__(self, stage: Stage, percent: int | None = None, /) -> None: ...


def ignore_stage(stage: Stage, percent: int | None = None, /) -> None:
    """The `ReportStage` for work that no cell shows."""


class Session(Protocol):
    """A model that is ready to be loaded and run. What it says of itself is read after a run."""

    @property
    def runtime(self) -> str: ...

    @property
    def version(self) -> str: ...

    @property
    def notes(self) -> Sequence[str]:
        """What really runs the model, where that is worth telling."""

    @property
    def precision(self) -> Precision:
        """What the runtime computes in, where it is told. This one is read first."""

    @property
    def latency_ms(self) -> float | None:
        """How long the last inference took by the runner's own clock, if it has one."""

    async def acceleration(self) -> Acceleration | None:
        """Which accelerator ran the model and how much of it, if one is in use."""

    async def load(self) -> None:
        """Bring the model to its initial state."""

    async def restart(self) -> None:
        """If the model has run since it was loaded, load it anew, so that the next run is its first."""

    async def run(self, signature: Signature, inputs: Tensors, resume: bool = False) -> Tensors:
        """One inference: from the model's initial state, or with `resume` from where the last one left it."""

    async def step(self, run: PartRun) -> Tensors:
        """One inference of a decoder. It is a `RunPart`."""


def load_key(model: Model, options: RuntimeOptions) -> str:
    """What a runner is known by while it has this model loaded."""
    return model.digest if options == RuntimeOptions() else model.digest + to_text(options)


@dataclass(frozen=True)
class RunnerSession:
    """A model on a leased runner."""

    runner: Runner
    model: Model
    path: str
    """Where the runner finds the model."""
    timeout: float
    options: RuntimeOptions = field(default_factory=RuntimeOptions)
    compiles_shaders: bool = False
    """If set, loading and any run on new shapes get more time, and such a run has no latency."""

    @property
    def runtime(self) -> str:
        return self.runner.runtime

    @property
    def version(self) -> str:
        return self.runner.version

    @property
    def notes(self) -> Sequence[str]:
        return self.runner.notes

    @property
    def precision(self) -> Precision:
        in_fp16 = self.options.gpu == "fp16" or runtimes()[self.runtime].computes_in_fp16(self.options)
        return Precision.FP16 if in_fp16 else Precision.FP32

    @property
    def latency_ms(self) -> float | None:
        return self.runner.latency_ms

    @property
    def compiling_timeout(self) -> float:
        return self.timeout + _COMPILING_SECONDS * self.compiles_shaders

    async def load(self) -> None:
        # A runner on a device knows no options, and is never given any.
        texts = [self.path] if self.options == RuntimeOptions() else [self.path, to_text(self.options)]
        self.runner.uses_gpu = self.compiles_shaders
        await self.runner.load(load_key(self.model, self.options), texts, self.compiling_timeout)

    async def restart(self) -> None:
        if self.runner.has_run:
            await self.runner.release()
        await self.load()

    async def acceleration(self) -> Acceleration | None:
        texts = (await self.runner.request(Message(MessageKind.ACCELERATION), "running", self.timeout)).texts
        return Acceleration.from_texts(texts) if texts else None

    async def shortcuts(self, inputs: Tensors) -> list[Shortcut]:
        await self.load()
        reply = await self.runner.request(Message(MessageKind.SHORTCUTS, [self.path], inputs), "running", self.timeout)
        return [Shortcut(*json.loads(text)) for text in reply.texts]

    async def example(self) -> Tensors:
        return (await self.runner.request(Message(MessageKind.EXAMPLE, [self.path]), "loading", self.timeout)).tensors

    async def run(self, signature: Signature, inputs: Tensors, resume: bool = False) -> Tensors:
        if not resume:
            await self.load()
        names = [spec.name for spec in signature.outputs]
        ordered = {spec.name: inputs[spec.name] for spec in signature.inputs}
        return await self._infer(Message(MessageKind.RUN, [signature.name, *names], ordered), names)

    async def step(self, run: PartRun) -> Tensors:
        if run.starts:
            await self.load()
        texts, sent = [run.signature.name, "starts" * run.starts], []
        for name in (spec.name for spec in run.signature.outputs):
            texts += name, run.carried.get(name, ""), str(run.scored.get(name, ALL_ROWS) if name in run.wanted else 0)
            sent += [name] * (name in run.wanted)
        names = [spec.name for spec in run.signature.inputs] if run.starts else run.inputs
        return await self._infer(Message(MessageKind.STEP, texts, {name: run.inputs[name] for name in names}), sent)

    async def _infer(self, request: Message, names: list[str]) -> Tensors:
        runner, shapes = self.runner, (request.texts[0], *(each.shape for each in request.tensors.values()))
        compiles = self.compiles_shaders and shapes != runner.compiled_for
        timeout = self.compiling_timeout if compiles else self.timeout
        outputs = await runner.run(request, names, timeout, self.model.info.stateful)
        if compiles:
            runner.compiled_for, runner.latency_ms = shapes, None
        return outputs


class Target(Protocol):
    """Where and how a model runs. Targets that are equal give equal results."""

    @property
    def name(self) -> str:
        """One of "host", the name of a [[target]], an adb serial, or SERIAL/NAME for another way to run there."""

    @property
    def device(self) -> str:
        """Either "host" or an adb serial."""

    @property
    def slots(self) -> int:
        """How many checks may run on its device at once."""

    @property
    def approval(self) -> str:
        """The commands or native code that paritop.toml has it run, in words for the user to approve. Often empty."""

    def open(
        self, model: Model, timeout: float, stage: ReportStage, expose: Sequence[str] = ()
    ) -> AbstractAsyncContextManager[Session]:
        """Bring the model to a runner, without loading it yet. `expose` names inner tensors to make readable.

        Raises UnavailableError if this target cannot take the model, and ModelError if it broke while trying.
        """
