"""Inspecting a finished check, in workers of its own so that no verdict waits for it."""

import asyncio
import traceback
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from paritop.checks.check import Check
from paritop.checks.result_builder import WorstSample
from paritop.checks.runtime_errors import naming_model
from paritop.checks.saturation import without_saturation
from paritop.checks.spec import CheckSpec
from paritop.checks.tensor_mapping import TensorMapping
from paritop.core.layouts import move_between
from paritop.core.model import Model, Precision, Signature
from paritop.core.tensors import Tensors
from paritop.errors import ParitopError, RunnerLostError
from paritop.formats.registry import FORMATS
from paritop.inputs.samples import Sample
from paritop.inputs.tensor_files import write_proto
from paritop.layers.alignment import TensorMatch
from paritop.layers.device_model import InspectedDeviceModel
from paritop.layers.inspected_model import InspectedModel
from paritop.layers.inspection import LayerInspection, conclude
from paritop.layers.locate import OperatorTests, locate
from paritop.layers.operator_test import OperatorTest
from paritop.layers.tolerance import TensorError
from paritop.metrics.decibels import show_db
from paritop.results import Finding, Result, Verdict
from paritop.runners.workers import HostWorkers
from paritop.targets.host import HostTarget
from paritop.targets.target import Target, ignore_stage
from paritop.values import Compared, Values, channel_axis

_REPEATABLE_DB = 80.0


def wanted(check: Check, result: Result) -> bool:
    """After a failure, for a quantized model whatever its outputs say, and wherever layers are pinned."""
    if check.worst_sample is None or not isinstance(check.check_spec.source, Model):
        return False
    quantized = Precision(result.precision or "fp32").quantized
    return result.verdict is Verdict.FAIL or quantized or check.check_spec.options.pins is not None


class LayerInspector:
    """Makes the second run of a check, which tests its operators one by one."""

    def __init__(self, workers: HostWorkers) -> None:
        self._workers = HostWorkers(background_of=workers)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """One at a time on each device, so that a slow one holds up no other."""

    async def inspect(self, check: Check, result: Result, extract_to: Path | None = None) -> LayerInspection:
        """Every outcome is an inspection, if only one that says why it saw nothing."""
        async with self._turns[check.check_spec.target.device]:
            try:
                return await self._inspect(check, result, extract_to)
            except ParitopError as problem:
                note = f"Its layers could not be inspected: {problem.message}"
                if isinstance(problem, RunnerLostError):
                    return LayerInspection(notes=(note,), broke=problem.message, lost=type(problem)(problem.message))
                return LayerInspection(notes=(note,))
            except Exception as bug:
                note = f"paritop itself failed on its layers. Please report it: {traceback.format_exc()}"
                return LayerInspection(notes=(note,), broke=f"paritop itself failed ({bug!r})")

    async def aclose(self) -> None:
        await self._workers.close()

    async def _inspect(self, check: Check, result: Result, extract_to: Path | None) -> LayerInspection:
        check_spec, worst_sample = check.check_spec, check.worst_sample
        source, converted = check_spec.source, check_spec.converted
        assert isinstance(source, Model) and worst_sample
        mapping = worst_sample.mapping
        sample = await mapping.sample(worst_sample.sample)
        if result.verdict is Verdict.FAIL and (finding := await _unrepeatable(check, worst_sample, sample)):
            return LayerInspection(findings=(finding,))
        channels_last = FORMATS[source.format].channels_last
        move = move_between(channels_last, FORMATS[converted.format].channels_last)
        if result.verdict is not Verdict.FAIL:  # Only a fault in the file may overturn the outputs.
            check_spec = without_saturation(check_spec, result) or check_spec
        async with self._sides(check_spec, mapping, sample) as sides:
            operator_tests = await locate(
                *sides, mapping, Precision(result.precision or "fp32"), move, result.verdict is Verdict.FAIL
            )
            failing_db = None if check_spec.options.rule.sequence else worst_sample.snr_db
            inspection = await conclude(
                operator_tests, result, failing_db, check_spec.options.pins or (), channels_last
            )
            if extract_to and inspection.culprit:
                await _extract(operator_tests, inspection.culprit, extract_to)
        if found := inspection.divergence:
            shown = FORMATS[source.format].shown_name(found.source)
            inspection = replace(inspection, divergence=replace(found, source=shown))
        return replace(inspection, covered=inspection.covered and worst_sample.alone)

    async def values(self, check: Check, match: TensorMatch, index: int) -> Values:
        """One aligned tensor on any sample."""
        assert check.worst_sample
        sample = await check.worst_sample.mapping.sample(index)
        async with self._sides(check.check_spec, check.worst_sample.mapping, sample) as (source, converted):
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
    async def _sides(
        self, check_spec: CheckSpec, mapping: TensorMapping, sample: Sample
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
            yield (
                InspectedModel(source, mapping.source.name, sample.source),
                InspectedModel(converted, mapping.converted.name, sample.converted)
                if isinstance(check_spec.target, HostTarget)
                else InspectedDeviceModel(
                    converted, mapping.converted.name, sample.converted, check_spec.target, self._workers
                ),
            )

    def _own(self, target: Target) -> HostTarget:
        """For a device's target, the host's usual one."""
        return replace(target, workers=self._workers) if isinstance(target, HostTarget) else HostTarget(self._workers)


async def _unrepeatable(check: Check, worst_sample: WorstSample, sample: Sample) -> Finding | None:
    """Run one sample twice on the normal kernels. Layers mean nothing while the answer keeps changing."""
    check_spec, mapping = check.check_spec, worst_sample.mapping
    assert isinstance(check_spec.source, Model)
    ordinary = {spec.name for each in check_spec.source.info.signatures for spec in each.outputs}
    source = replace(mapping.source, outputs=tuple(spec for spec in mapping.source.outputs if spec.name in ordinary))
    sides: list[tuple[str, Target, Model, Signature, Tensors]] = [
        ("conversion", check_spec.target, check_spec.converted, mapping.converted, sample.converted),
        ("source", check_spec.options.reference, check_spec.source, source, sample.source),
    ]
    for side, target, model, signature, inputs in sides if source.outputs else sides[:1]:
        with naming_model(model):
            async with target.open(model, check_spec.options.timeout, ignore_stage) as session:
                first, second = await session.run(signature, inputs), await session.run(signature, inputs)
        for name, array in first.items():
            snr = TensorError.between(array, second[name]).snr_db if array.shape == second[name].shape else 0
            if snr < _REPEATABLE_DB:
                return Finding(
                    kind="unrepeatable",
                    message=f"The {side} gives another result from one run to the next",
                    evidence=f"on the same input, two runs of {name} agree to {show_db(snr)}",
                    fix="Export it in inference mode, without dropout or random operators",
                )
    return None


async def _extract(operator_tests: OperatorTests, culprit: OperatorTest, destination: Path) -> None:
    """Write the operators at fault with the source's own values for them, in the layout of ONNX's test data."""
    source = operator_tests.tester.source
    names = [name for op in culprit.source_segment.ops for name in (*op.inputs, *op.outputs)]
    values = await source.values(list(dict.fromkeys(names)))
    (folder := destination / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    for role, tensors in zip(
        ("input", "output"), await source.extract(culprit.source_segment.ops, values, str(destination)), strict=True
    ):
        for position, name in enumerate(tensors):
            write_proto(folder / f"{role}_{position}.pb", name, values[name], "")
