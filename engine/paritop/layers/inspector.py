"""Inspecting the layers of a check whose samples have run."""

import asyncio
import traceback
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeGuard

from paritop.checks.check import Check
from paritop.checks.matching.tensor_mapping import TensorMapping
from paritop.checks.saturation import without_saturation
from paritop.checks.spec import CheckSpec, Source
from paritop.core import memory
from paritop.core.concurrency import meanwhile
from paritop.core.layouts import move_between
from paritop.core.model import Model
from paritop.errors import ParitopError, RunnerLostError, UnavailableError
from paritop.formats.registry import FORMATS
from paritop.inputs.samples import Sample
from paritop.layers.align.alignment import TensorMatch
from paritop.layers.extraction import extract_operators
from paritop.layers.inspection import Fault, LayerInspection
from paritop.layers.models.device_model import InspectedDeviceModel
from paritop.layers.models.inspected_model import InspectedModel, ReportStep, ignore_step
from paritop.layers.models.kernel_matches import KernelMatches
from paritop.layers.probe_inspection import ProbeInspector
from paritop.layers.repeatability import find_unrepeatable
from paritop.layers.sample_inspection import inspect_samples
from paritop.probes.probe import Probe
from paritop.results import Verdict
from paritop.runners.workers import HostWorkers
from paritop.targets.host import HostTarget
from paritop.targets.target import Target, ignore_stage
from paritop.values import Compared, Values, channel_axis
from paritop.verdict.decision import samples_are_settled
from paritop.verdict.evidence import OperatorEvidence


def needs_inspection(check: Check) -> bool:
    """Whether the operators are to be tested: for the verdict, to explain a failure, or because layers are pinned."""
    if not check.outputs.samples or not isinstance(check.check_spec.source, Model):
        return False
    if check.outputs.evidence.swapped:
        return False
    return _wants_samples(check) or bool(check.outputs.evidence.probes.differences)


def _wants_samples(check: Check) -> bool:
    failed = check.outputs.verdict is Verdict.FAIL
    return failed or not samples_are_settled(check.outputs.evidence) or check.check_spec.options.pins is not None


class LayerInspector:
    """Makes the second run of a check, which tests its operators one by one."""

    def __init__(self, workers: HostWorkers, in_background: bool = False) -> None:
        """`in_background` it has workers of its own, at a low priority, so that no save waits for it."""
        self._foreground, self._workers = workers, HostWorkers(background_of=workers) if in_background else workers
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """One at a time on each device, so that a slow one holds up no other."""

    async def inspect(
        self, check: Check, extract_to: Path | None = None, report: ReportStep = ignore_step
    ) -> LayerInspection:
        """Every outcome is an inspection, if only one that says why it saw nothing."""
        async with self._turns[check.check_spec.target.device]:
            try:
                return await self._inspect(check, extract_to, report)
            except ParitopError as problem:
                note = f"Its layers could not be inspected: {problem.message}"
                if isinstance(problem, RunnerLostError):
                    evidence = OperatorEvidence(aborted=problem.message)
                    return LayerInspection(evidence=evidence, notes=(note,), lost=problem.bare())
                return LayerInspection(notes=(note,))
            except Exception as bug:
                note = f"paritop itself failed on its layers. Please report it: {traceback.format_exc()}"
                return LayerInspection(
                    evidence=OperatorEvidence(aborted=f"paritop itself failed ({bug!r})"), notes=(note,)
                )
            finally:
                await self._workers.shed()
                memory.return_freed()

    async def aclose(self) -> None:
        if self._workers is not self._foreground:
            await self._workers.close()

    async def _inspect(self, check: Check, extract_to: Path | None, report: ReportStep) -> LayerInspection:
        async def extract(fault: Fault) -> None:
            if extract_to:
                await extract_operators(fault.tested, fault.test, extract_to)

        if check.outputs.verdict is Verdict.FAIL and (
            finding := await find_unrepeatable(check, check.outputs.samples[0])
        ):
            return LayerInspection(findings=(finding,))
        if self._workers is self._foreground:  # Otherwise those stay warm for the next save.
            await self._workers.shed()
        await self._start_workers(check.check_spec)
        # What this processor's int8 kernels do is no fault of the file.
        check_spec = without_saturation(check.check_spec, check.outputs.evidence.base.runtime) or check.check_spec
        move = move_between(check.reference.channels_last, FORMATS[check_spec.converted.format].channels_last)
        sides = partial(self.sides, check_spec, report=report, kernel_matches=KernelMatches())
        found = await inspect_samples(check, sides, move, extract) if _wants_samples(check) else LayerInspection()
        if not (found.evidence.fault or found.divergence):
            found = await ProbeInspector(check, sides, move, extract).inspect(found)
        return _in_users_names(found, check)

    async def _start_workers(self, check_spec: CheckSpec) -> None:
        """Side by side, where `sides` would start one after the other."""

        async def start(target: Target, model: Source) -> None:
            assert isinstance(model, Model)
            with suppress(UnavailableError):
                async with self._own(target).open(model, check_spec.options.timeout, ignore_stage):
                    pass

        async with meanwhile(start(check_spec.options.reference, check_spec.source)) as other:
            await start(check_spec.target, check_spec.converted)
            await other

    async def values(self, check: Check, match: TensorMatch, which: int | Probe) -> Values:
        """One aligned tensor on any sample, or on a probe."""
        mapping = check.outputs.samples[0].mapping if isinstance(which, int) else check.mapping_of(which)
        sample = await (mapping.sample(which) if isinstance(which, int) else mapping.probe_sample(which))
        async with self.sides(check.check_spec, mapping, sample) as (source, converted):
            expected = (await source.values([match.source])).get(match.source)
            actual = (await converted.values([match.converted])).get(match.converted)
        if expected is None:
            raise ParitopError(f"{match.source} is not computed for this sample. Choose another")
        with suppress(ValueError):  # At another size, other axes may be of size 1.
            actual = None if actual is None else match.to_source(actual, expected.shape)
        axis = channel_axis(expected.ndim, check.reference.channels_last)
        compared = Compared(name=match.source, source=expected, converted=actual, channel_axis=axis)
        return Values(inputs=sample.source, converted_inputs=sample.converted, tensors=(compared,))

    @asynccontextmanager
    async def sides(
        self,
        check_spec: CheckSpec,
        mapping: TensorMapping,
        sample: Sample,
        report: ReportStep = ignore_step,
        kernel_matches: KernelMatches | None = None,
    ) -> AsyncIterator[tuple[InspectedModel, InspectedModel]]:
        assert isinstance(check_spec.source, Model)
        async with (
            self._own(check_spec.options.reference).open(
                check_spec.source, check_spec.options.timeout, ignore_stage
            ) as source,
            self._own(check_spec.target).open(
                check_spec.converted, check_spec.options.timeout, ignore_stage
            ) as converted,
        ):
            inspected = InspectedModel(source, mapping.source.name, sample.source, report)
            inspected.kernel_matches = kernel_matches or KernelMatches()
            yield (
                inspected,
                InspectedModel(converted, mapping.converted.name, sample.converted, report)
                if _can_inspect(check_spec.target)
                else InspectedDeviceModel(
                    converted, mapping.converted.name, sample.converted, check_spec.target, self._workers, report
                ),
            )

    def _own(self, target: Target) -> HostTarget:
        """For a target that only runs models, the host's usual one."""
        return replace(target, workers=self._workers) if _can_inspect(target) else HostTarget(self._workers)


def _can_inspect(target: Target) -> TypeGuard[HostTarget]:
    return isinstance(target, HostTarget) and not target.python


def _in_users_names(inspection: LayerInspection, check: Check) -> LayerInspection:
    source, found = check.check_spec.source, inspection.divergence
    assert isinstance(source, Model)
    return replace(
        inspection, divergence=found and replace(found, source=FORMATS[source.format].shown_name(found.source))
    )
