"""A decoder's files as one session, which turns scripts into logits."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Protocol, runtime_checkable

from paritop.core.acceleration import Acceleration
from paritop.core.decoder_layout import DecoderLayout
from paritop.core.model import Model, Precision
from paritop.core.signature import Signature
from paritop.core.tensors import Array, Tensors
from paritop.decoders.script import LOGITS, Script
from paritop.decoders.stepper import HeldInputs, PartRun, Stepper
from paritop.targets.target import ReportStage, Session, Target, ignore_stage


@asynccontextmanager
async def open_model(
    target: Target, model: Model, timeout: float, stage: ReportStage, expose: Sequence[str] = ()
) -> AsyncIterator[Session]:
    """As `Target.open`, also for a model that is stepped."""
    async with AsyncExitStack() as stack:
        files = model.parts or [model]
        sessions = [await stack.enter_async_context(target.open(each, timeout, stage, expose)) for each in files]
        yield SteppedSession(model.decoder, sessions) if model.decoder else sessions[0]


async def inputs_of_files(target: Target, model: Model, inputs: Tensors, timeout: float) -> list[tuple[Model, Tensors]]:
    """Each of a model's files, with what it takes at its first run on these inputs of the model."""
    if not model.decoder:
        return [(model, inputs)]
    first: dict[int, Tensors] = {}

    async def run(part: PartRun, given: Tensors) -> Tensors:
        first.setdefault(part.file, given)
        return await sessions[part.file].run(part.signature, given, resume=not part.starts)

    async with AsyncExitStack() as stack:
        sessions = [await stack.enter_async_context(target.open(each, timeout, ignore_stage)) for each in model.parts]
        script = Script.from_tensors(inputs)
        await Stepper(model.decoder, HeldInputs(run))(replace(script, ends=script.ends[:2], first_scored=0))
    return [(model.parts[file], given) for file, given in first.items()]


@runtime_checkable
class TakingScripts(Protocol):
    """A session that keeps nothing from step to step, and so must know all of them at once."""

    async def decode(self, layout: DecoderLayout, script: Script) -> Array: ...


class SteppedSession:
    """A session that runs scripts. Its latency is that of one new token on the cache, where a script has such steps."""

    def __init__(self, layout: DecoderLayout, sessions: Sequence[Session]) -> None:
        self._layout, self._sessions, self._main = layout, sessions, sessions[layout.later.file]
        self.latency_ms: float | None = None
        self._turn = asyncio.Lock()
        """Scripts run one at a time, since a runner holds the cache of only one."""

    @property
    def runtime(self) -> str:
        return self._main.runtime

    @property
    def version(self) -> str:
        return self._main.version

    @property
    def notes(self) -> Sequence[str]:
        return list(dict.fromkeys(note for each in self._sessions for note in each.notes))

    @property
    def precision(self) -> Precision:
        return self._main.precision

    async def load(self) -> None:
        for each in self._sessions:
            await each.load()

    async def restart(self) -> None:
        for each in self._sessions:
            await each.restart()

    async def run(self, signature: Signature, inputs: Tensors, resume: bool = False) -> Tensors:
        """Run a script from the initial state, and return its logits."""
        script, layout, main = Script.from_tensors(inputs), self._layout, self._main
        async with self._turn:
            decoder = partial(main.decode, layout) if isinstance(main, TakingScripts) else Stepper(layout, self.step)
            logits = await decoder(script)
        self.latency_ms = self._main.latency_ms
        return {LOGITS: logits}

    async def acceleration(self) -> Acceleration | None:
        return await self._main.acceleration()

    async def step(self, run: PartRun) -> Tensors:
        return await self._sessions[run.file].step(run)
