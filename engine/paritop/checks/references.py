"""The three kinds of reference behind one interface: a model, a Python function, and recorded data."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

import numpy as np

from paritop.checks.resources import CheckResources
from paritop.checks.runtime_errors import naming_model
from paritop.checks.spec import CheckSpec
from paritop.core.decoder_layout import DecoderLayout, Role
from paritop.core.layouts import Layout, show_shape
from paritop.core.model import Model, Precision
from paritop.core.ranked_rows import SCORE_COLUMN
from paritop.core.signature import Signature
from paritop.core.tensor_names import find_tensor
from paritop.core.tensors import Tensors, TensorSpec, spec_of
from paritop.decoders.functions import function_inputs
from paritop.decoders.script import LOGITS, Script, script_signature
from paritop.decoders.stepper import PartRun, Stepper
from paritop.errors import LoadRefusedError, ModelError, RefusedError
from paritop.formats.registry import FORMATS, format_of_model, runtimes
from paritop.inputs.samples import RunSource, Sample
from paritop.mapping.declarations import require
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.metrics.shown import show_db
from paritop.metrics.tensor_error import TensorError, agreement_db
from paritop.runners.functions import UserFunction
from paritop.targets.host import HostTarget
from paritop.targets.stepped import open_model
from paritop.targets.target import Target, ignore_stage
from paritop.verdict.limits import CURVE_ERROR, EXACT_PART_DB, LIMITS_DB
from paritop.workspace.recording import Recording

_LATENCY = ""
"""The key under which a run's latency is cached with its outputs."""


class Reference(ABC):
    """What a conversion is compared with: a model, a Python function or a recording."""

    channels_last = False
    precision = Precision.FP32
    notes: tuple[str, ...] = ()

    def __init__(self, check_spec: CheckSpec, resources: CheckResources) -> None:
        self._check_spec, self._resources = check_spec, resources
        self._timeout = check_spec.options.timeout
        self.latencies_ms: list[float] = []
        """The latency of each run that it has returned, measured by the process that ran it."""

    @abstractmethod
    async def interfaces(self) -> list[Sequence[Signature]]:
        """Its signatures. If they can only be guessed there are several guesses, likeliest first.

        A signature with no outputs learns them from its first run.
        """

    @abstractmethod
    async def run(self, signature: Signature, sample: Sample) -> Tensors:
        """The reference outputs for one sample, from the initial state."""

    async def remember(self, signature: Signature, sample: Sample, outputs: Tensors) -> None:  # noqa: B027
        """Cache outputs that are already known for this sample, so that it need not be run."""

    async def example(self) -> Tensors:
        """The inputs that it was exported with, if it holds any."""
        return {}

    @asynccontextmanager
    async def sequence(self, signatures: Sequence[Signature]) -> AsyncIterator[RunSource]:
        """Yield a function that runs samples in sequence, from the initial state, and carries the state over."""
        yield self.run


class ModelReference(Reference):
    """A source model, run on the host."""

    def __init__(self, model: Model, check_spec: CheckSpec, resources: CheckResources) -> None:
        super().__init__(check_spec, resources)
        self._model, self._target = model, check_spec.options.reference
        self.channels_last = FORMATS[model.format].channels_last
        self.precision = model.info.precision

    @property
    def runtime(self) -> str:
        chosen = self._target.runtime if isinstance(self._target, HostTarget) else ""
        return chosen or self._model.info.runtime or FORMATS[self._model.format].runtime

    async def interfaces(self) -> list[Sequence[Signature]]:
        info = self._model.info
        return [(each,) for each in info.signatures] if info.is_open else [info.signatures]

    async def run(self, signature: Signature, sample: Sample) -> Tensors:
        target = self._target
        try:
            return await self._run_on(target, signature, sample)
        except LoadRefusedError as refusal:
            if not (plain := self._without_optimiser(target)):
                raise
            try:
                outputs = await self._run_on(plain, signature, sample)
            except LoadRefusedError:
                raise refusal from None
            self._use(plain, "cannot load it")
            return outputs

    async def example(self) -> Tensors:
        async def read() -> Tensors:
            assert isinstance(self._target, HostTarget)
            with naming_model(self._model):
                async with self._target.open(self._model, self._timeout, ignore_stage) as session:
                    return await session.example()

        has_one = any(spec.example_shape is not None for spec in self._model.info.signatures[0].inputs)
        if not has_one or not isinstance(self._target, HostTarget):
            return {}
        return await self._resources.cache.outputs(self._model, "its example", {}, read)

    async def distrust_optimiser(self, mapping: TensorMapping, sample: Sample) -> bool:
        """Turn the source's optimiser off if it changes the outputs on this sample. Returns whether it is then off."""
        if not (plain := self._without_optimiser(self._target)):
            return False
        # Without packed weights it loads at once, but sums in another order. So it can only clear the optimiser.
        for target in (replace(plain, options=replace(plain.options, sparing=True)), plain):
            try:
                agreement = await self._agreement_db(target, mapping, sample)
            except RefusedError:
                return False
            if agreement >= min(LIMITS_DB[self.precision], EXACT_PART_DB):
                return self._target == plain
        self._use(plain, f"changes its outputs, which then agree to {show_db(agreement)}")
        return True

    async def _agreement_db(self, other: Target, mapping: TensorMapping, sample: Sample) -> float:
        """How well the source's worst output on another target agrees with that on its own."""
        usual, own = await self.run(mapping.source, sample), await self._run_on(other, mapping.source, sample)
        for ranked in (each.source.name for each in mapping.output_mappings if each.has_ranked_rows):
            # Either of two rows with equal scores may be selected, so only the scores are compared.
            usual, own = (each | {ranked: each[ranked][..., SCORE_COLUMN]} for each in (usual, own))
        # Fused kernels add in another order, and differ where a sigmoid is all but zero. Neither is a change.
        changed = [
            agreement_db(own[name], usual[name])
            for name in own
            if own[name].shape != usual[name].shape
            or TensorError.between(own[name], usual[name]).max_abs > 2 * CURVE_ERROR
        ]
        return min(changed, default=math.inf)

    def _without_optimiser(self, target: Target) -> HostTarget | None:
        """The same target with its runtime's optimiser off, if it has one."""
        if not isinstance(target, HostTarget) or not target.options.optimise:
            return None
        runtime = runtimes()[self.runtime]
        return replace(target, options=replace(target.options, optimise=False)) if runtime.has_optimiser else None

    def _use(self, plain: Target, why: str) -> None:
        self._target, self.notes = plain, (f"The source ran with its runtime's optimiser off, since that {why}.",)

    async def _run_on(self, target: Target, signature: Signature, sample: Sample) -> Tensors:
        async def compute() -> Tensors:
            loaded = False
            try:
                with naming_model(self._model, advice=lambda: sample.advice * loaded):
                    async with open_model(
                        target, self._model, self._timeout, ignore_stage, self._model.info.inner_tensors([signature])
                    ) as session:
                        await session.load()
                        loaded = True
                        outputs = await session.run(signature, sample.source, resume=True)
                        return outputs | ({_LATENCY: np.array(session.latency_ms)} if session.latency_ms else {})
            except RefusedError as refusal:
                raise refusal if loaded else LoadRefusedError(refusal.message, refusal.detail) from None

        outputs = dict(await self._cached(target, signature, sample, compute))
        if _LATENCY in outputs:
            self.latencies_ms.append(outputs.pop(_LATENCY).item())
        return outputs

    async def remember(self, signature: Signature, sample: Sample, outputs: Tensors) -> None:
        async def known() -> Tensors:
            return outputs

        await self._cached(self._target, signature, sample, known)

    async def _cached(
        self, target: Target, signature: Signature, sample: Sample, compute: Callable[[], Awaitable[Tensors]]
    ) -> Tensors:
        how = repr((target, signature.name, [spec.name for spec in signature.outputs]))
        return await self._resources.cache.outputs(self._model, how, sample.source, compute, sample.is_streamed)

    @asynccontextmanager
    async def sequence(self, signatures: Sequence[Signature]) -> AsyncIterator[RunSource]:
        async def run(signature: Signature, sample: Sample) -> Tensors:
            with naming_model(self._model):
                return await session.run(signature, sample.source, resume=True)

        # The mapping has run it by now, and so has found out whether its optimiser can load it.
        async with open_model(
            self._target, self._model, self._timeout, ignore_stage, self._model.info.inner_tensors(signatures)
        ) as session:
            with naming_model(self._model):
                await session.load()
            yield run


class FunctionReference(Reference):
    """A Python function as the reference.

    It takes the conversion's inputs dequantized, with channels first as in PyTorch, or else in the conversion's layout.
    """

    def __init__(self, function: UserFunction, check_spec: CheckSpec, resources: CheckResources) -> None:
        super().__init__(check_spec, resources)
        self._function = function

    async def interfaces(self) -> list[Sequence[Signature]]:
        converted = self._check_spec.converted
        guesses = [
            (
                Signature(
                    inputs=tuple(self._input(spec, flip) for spec in converted.info.signatures[0].inputs), outputs=()
                ),
            )
            for flip in (FORMATS[converted.format].channels_last, False)
        ]
        return list(dict.fromkeys(guesses))

    def _input(self, spec: TensorSpec, channels_first: bool) -> TensorSpec:
        rule = self._check_spec.options.rule
        name = next(
            (source for source, converted in rule.names.items() if find_tensor(converted, [spec])),
            spec.alias or spec.name,
        )
        shape = spec.shape
        if shape and len((declared := rule.layouts.get(name, ("", "")))[0]) == len(shape):
            shape = Layout.of_letters(*declared).restore(shape)
        elif shape and channels_first and len(shape) >= 3:
            shape = (shape[0], shape[-1], *shape[1:-1])
        return TensorSpec(
            name=name, shape=shape, dtype="float32" if spec.quantized or spec.dtype == "float16" else spec.dtype
        )

    async def run(self, signature: Signature, sample: Sample) -> Tensors:
        async def compute() -> Tensors:
            async with self._resources.functions.caller(self._function, self._timeout) as call:
                return await call(sample.source)

        outputs = await self._resources.cache.outputs(self._function, "", sample.source, compute, sample.is_streamed)
        known = [*signature.inputs, *(spec_of(*item) for item in outputs.items())]
        for key in ("names", "layouts", "output_tolerance"):
            require(key, getattr(self._check_spec.options.rule, key), known, (), "function")
        return outputs

    @asynccontextmanager
    async def sequence(self, signatures: Sequence[Signature]) -> AsyncIterator[RunSource]:
        async with self._resources.functions.caller(self._function, self._timeout, fresh=True) as call:
            yield lambda _, sample: call(sample.source)


class SteppedFunctionReference(FunctionReference):
    """A function that gives a decoder's logits."""

    @property
    def _layout(self) -> DecoderLayout:
        assert self._check_spec.layouts
        return self._check_spec.layouts[0]

    async def interfaces(self) -> list[Sequence[Signature]]:
        return [(script_signature(self._layout),)]

    async def run(self, signature: Signature, sample: Sample) -> Tensors:
        async def compute() -> Tensors:
            return {LOGITS: await Stepper(self._layout, self._run_part)(Script.from_tensors(sample.source))}

        return await self._cached(sample, compute)

    async def _run_part(self, run: PartRun) -> Tensors:
        part, name = self._layout.first, self._layout.first.logits.name
        inputs, rows = function_inputs(part, run.inputs), run.scored[name]
        logits = await self._resources.functions.logits(self._function, inputs, rows, self._timeout)
        batch = len(run.inputs[part.roles[Role.TOKENS].name])
        if logits.shape[:-1] != (batch, rows) and (part.scores_every_token or logits.shape[:-1] != (batch,)):
            raise RefusedError(
                f"{self._function.name} gave {show_shape(logits.shape)}. "
                "Return the logits of all tokens, by batch, position and vocabulary"
            )
        return {name: logits}

    async def remember(self, signature: Signature, sample: Sample, outputs: Tensors) -> None:
        async def known() -> Tensors:
            return outputs

        await self._cached(sample, known)

    async def _cached(self, sample: Sample, compute: Callable[[], Awaitable[Tensors]]) -> Tensors:
        how = repr([spec.name for spec in self._layout.first.signature.inputs])
        return await self._resources.cache.outputs(self._function, how, sample.source, compute, sample.is_streamed)


class RecordedReference(Reference):
    """Outputs that were recorded earlier, read from files in place of running a source."""

    def __init__(self, recording: Recording, check_spec: CheckSpec, resources: CheckResources) -> None:
        super().__init__(check_spec, resources)
        self.recording = recording
        self._last: tuple[int, tuple[Tensors, Tensors]] | None = None

    def read(self, index: int) -> tuple[Tensors, Tensors]:
        if self.recording.problem:
            raise ModelError(self.recording.problem)
        last = self._last
        if last is None or last[0] != index:
            model, renamed = self._check_spec.converted.info.signatures[0], self._check_spec.options.rule.names
            last = self._last = index, self.recording.read(index, model, renamed)
        return last[1]

    async def interfaces(self) -> list[Sequence[Signature]]:
        inputs, outputs = (
            tuple(spec_of(*item) for item in side.items()) for side in await asyncio.to_thread(self.read, 0)
        )
        made_from = await asyncio.to_thread(self.recording.made_from)
        self.channels_last = bool(made_from) and format_of_model(made_from).channels_last
        # Nothing says whether the model uses a recorded input, so it may be left out.
        return [(Signature(inputs=tuple(replace(spec, connected=False) for spec in inputs), outputs=outputs),)]

    async def run(self, signature: Signature, sample: Sample) -> Tensors:
        outputs = (await asyncio.to_thread(self.read, sample.index))[1]
        if lacking := [spec.name for spec in signature.outputs if spec.name not in outputs]:
            raise ModelError(f"sample {sample.index} of {self.recording.name} lacks {lacking[0]}. Record it again")
        return outputs


def reference_for(check_spec: CheckSpec, resources: CheckResources) -> Reference:
    if isinstance(check_spec.source, Recording):
        return RecordedReference(check_spec.source, check_spec, resources)
    if isinstance(check_spec.source, UserFunction):
        kind = SteppedFunctionReference if check_spec.layouts else FunctionReference
        return kind(check_spec.source, check_spec, resources)
    return ModelReference(check_spec.source, check_spec, resources)
