"""Writing a mix as a real file, and judging that as any other conversion is judged."""

import math
import shutil
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from paritop.advice.checked_cell import inspected
from paritop.advice.mixes import Mix
from paritop.advice.progress import Progress
from paritop.checks.check import Check
from paritop.checks.resources import CheckResources
from paritop.checks.spec import CheckSpec
from paritop.checks.usual_kernels import as_users_run_it
from paritop.core.activations import Activations
from paritop.core.graph import NumberType
from paritop.core.mixing import MixPlan
from paritop.core.model import Model
from paritop.core.runtime_options import RuntimeOptions
from paritop.errors import ModelError
from paritop.events import Pending, Stage
from paritop.formats.registry import FORMATS
from paritop.layers.float_copies import FloatCopies
from paritop.metrics.decibels import decibels
from paritop.results import OutputResult, Result, Verdict
from paritop.runners.workers import HostWorkers
from paritop.targets.host import HostTarget
from paritop.targets.inspected_model import InspectedModel
from paritop.targets.target import ignore_stage
from paritop.verdict.decision import decide, decide_on_samples
from paritop.verdict.evidence import FaultPlace, OperatorEvidence, OutputEvidence

_TIMED_RUNS, _MOST_TIMED_RUNS, _TIMED_MS = 4, 64, 100.0
"""The least and the most timed runs. Between the two, a model is run until this much time is spent."""
_OF_BIASES = (NumberType.FP32, NumberType.INT32)
_RUNS_FOR_A_SAMPLE, _RUNS_FOR_A_FILE, _RUNS_FOR_AN_INSPECTION = 1.2, 30, 200


@dataclass(frozen=True)
class Judged:
    """The evaluation of a mixed file, or of the unchanged conversion."""

    mix: Mix
    result: Result | None
    """None for an estimate."""
    snr_db: float
    size: int
    latency_ms: float | None = None
    model: Model | None = None
    """It is kept only once it has had the whole check."""
    passes_on_exact_kernels: bool = False
    """It passes without the runtime's shortcuts. If it fails with them, its message says how to turn them off."""

    @property
    def passed(self) -> bool:
        return bool(self.result)


def pooled_db(evidence: OutputEvidence) -> float:
    """The signal-to-noise ratio over all outputs and samples, on the kernels that users get."""
    outputs = (evidence.on_usual_kernels.evidence if evidence.on_usual_kernels else evidence).outputs
    if not outputs or any(each.broken for each in outputs):
        return -math.inf
    return decibels(sum(each.signal for each in outputs), sum(each.noise for each in outputs))


def _is_settled_by_task(output: OutputResult) -> bool:
    return output.verdict is Verdict.PASS or (output.tolerance is not None and output.tolerance.rule == "task")


def runs_for_file(samples: int, whole_check: bool = False) -> float:
    return _RUNS_FOR_A_FILE + _RUNS_FOR_A_SAMPLE * samples + _RUNS_FOR_AN_INSPECTION * whole_check


@dataclass(frozen=True, kw_only=True)
class MixedFiles:
    check: Check
    """The check of the unchanged conversion."""
    operators: OperatorEvidence
    """What the conversion's inspection has shown, which also holds for a file that only rounds less."""
    copies: FloatCopies
    resources: CheckResources
    workers: HostWorkers
    folder: Path
    name: str
    """The name of the main file. External data is named after it."""
    progress: Progress
    _latencies: dict[Mix, float | None] = field(default_factory=dict)

    @property
    def has_16_bits(self) -> bool:
        return Activations.INT16 in FORMATS[self.check.check_spec.converted.format].mixed_activations

    async def judge(self, mix: Mix, whole_check: bool = False, slowest_ms: float = math.inf) -> Judged | None:
        """Write a mix, and check it on all the cell's samples by its rule. None if it is slower than `slowest_ms`.

        `whole_check` adds the probes and the tests of the operators.
        """
        async with self._written(mix, is_kept=whole_check) as model:
            latency = self._latencies[mix] = self._latencies.get(mix) or await self.latency_ms(model, slowest_ms)
            self.progress.advance(_RUNS_FOR_A_FILE)
            if latency and latency > slowest_ms:
                return None
            spec = self._spec(model, probes=whole_check and self.check.check_spec.options.probes)
            check = Check(self.check.outputs.evidence.base.cell, spec, self.resources, None, self._follower())
            await check.run()
            if check.lost:
                raise check.lost
            result = decide(check.outputs.evidence, self.operators)
            # Unless a task decides, an inspection may measure the cost before a last sigmoid, or on other inputs.
            if whole_check or not (result.passed or all(map(_is_settled_by_task, result.outputs))):
                _, inspection, result = await inspected(check, self.workers)
                if (fault := inspection.evidence.fault) and fault.place in (FaultPlace.CONSTANT, FaultPlace.GRAPH):
                    raise ModelError(f"the one that paritop wrote is wrong. Please report it: {result.message}")
            self.progress.advance(_RUNS_FOR_AN_INSPECTION * whole_check)
        evidence, kept = check.outputs.evidence, model if whole_check else None
        on_exact = bool(evidence.on_usual_kernels) and decide_on_samples(evidence, self.operators).passed
        return Judged(
            mix, result, pooled_db(evidence), model.size, latency, kept, on_exact and not result.first_divergence
        )

    async def latency_ms(self, model: Model, slowest_ms: float = math.inf) -> float | None:
        """Time a file by itself, in the same way for all. A check's own latency has the source running beside it."""
        spec, mapping, times = self._spec(model, probes=False), self.check.mappings[0], list[float]()
        sample = await mapping.sample(0)
        async with as_users_run_it(spec.target).open(model, spec.options.timeout, ignore_stage) as session:
            for run in range(1, _MOST_TIMED_RUNS + 1):
                await session.run(mapping.converted, sample.converted)
                times += filter(None, [session.latency_ms])
                is_too_slow = times[1:] and min(times) > _TIMED_RUNS * slowest_ms
                if is_too_slow or (run >= _TIMED_RUNS and sum(times) > _TIMED_MS):
                    break
        return min(times, default=None)

    def _follower(self) -> Callable[[Pending], None]:
        done = 0

        def follow(event: Pending) -> None:
            nonlocal done
            if event.stage is Stage.RUNNING and event.done > done:
                self.progress.advance(_RUNS_FOR_A_SAMPLE * (event.done - done))
                done = event.done

        return follow

    def _spec(self, model: Model, probes: bool) -> CheckSpec:
        spec = self.check.check_spec
        assert isinstance(spec.target, HostTarget)
        options = replace(spec.options, probes=probes, pins=None)
        return replace(spec, converted=model, options=options, target=replace(spec.target, workers=self.workers))

    def _plan(self, mix: Mix) -> MixPlan:
        """The `MixPlan` for a mix.

        A bias that was tuned for rounding is restored once its operator computes in float.
        """
        graph, found = self.copies.converted_side.graph, self.copies.constants
        read = graph.constants_of(op for op in graph.ops if op.name in mix.ops)
        tuned = read & found.rewritten.keys() & found.restored.keys()
        biases = {name for name in tuned if graph.whole.constants[name].stored_as in _OF_BIASES}
        return MixPlan(
            activations=dict.fromkeys(sorted(mix.ops), mix.activations)
            | dict.fromkeys(mix.with_float_weights, Activations.FLOAT),
            constants={name: found.restored[name] for name in sorted(mix.constants | biases)},
            ranges={name: each.change.fitted for each in mix.refits for name in each.tensors},
            clips=dict(self.copies.clips),
        )

    @asynccontextmanager
    async def _written(self, mix: Mix, is_kept: bool) -> AsyncIterator[Model]:
        original, timeout = self.check.check_spec.converted, self.check.check_spec.options.timeout
        folder, plain = Path(tempfile.mkdtemp(dir=self.folder)), RuntimeOptions(optimise=False)
        try:
            async with HostTarget(self.workers, options=plain).open(original, timeout, ignore_stage) as session:
                writer = InspectedModel(session, self.copies.converted_side.signature.name)
                files = await writer.write_mixed(self._plan(mix), folder / self.name)
            info = await self.workers.describe(files[0], FORMATS[original.format], timeout, original.python)
            size = sum(each.stat().st_size for each in files)
            yield replace(original, digest=uuid.uuid4().hex, path=files[0], info=info, size=size)
        finally:
            if not is_kept:
                shutil.rmtree(folder, ignore_errors=True)
