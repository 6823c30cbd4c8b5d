"""Inspecting a finished check, in workers of its own so that no verdict waits for it."""

import asyncio
import traceback
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from paritop.checks.check import Check
from paritop.checks.result_builder import RankedSample
from paritop.checks.runtime_errors import naming_model
from paritop.checks.saturation import without_saturation
from paritop.checks.spec import CheckSpec
from paritop.checks.tensor_mapping import TensorMapping
from paritop.core.layouts import ChannelMove, move_between
from paritop.core.model import Model, Precision, Signature
from paritop.core.tensors import Tensors
from paritop.errors import ParitopError, RunnerLostError
from paritop.formats.registry import FORMATS
from paritop.inputs.masks import AttentionMask
from paritop.inputs.samples import Sample
from paritop.layers.align.alignment import TensorMatch
from paritop.layers.device_model import InspectedDeviceModel
from paritop.layers.extraction import extract_operators
from paritop.layers.head import HeadEntry, measure_entry
from paritop.layers.inspected_model import InspectedModel
from paritop.layers.inspection import Fault, LayerInspection, SampleInspection
from paritop.layers.locate import locate
from paritop.layers.probe_inspection import ProbeInspector
from paritop.metrics.decibels import show_db
from paritop.metrics.tensor_error import TensorError
from paritop.probes.probe import Probe
from paritop.results import Finding, Reason, Verdict
from paritop.runners.workers import HostWorkers
from paritop.targets.host import HostTarget
from paritop.targets.target import Target, ignore_stage
from paritop.values import Compared, Values, channel_axis
from paritop.verdict.decision import samples_are_settled
from paritop.verdict.evidence import BeforeHead, OperatorEvidence

_REPEATABLE_DB = 80.0
_MAX_SAMPLES = 4
_FURTHER_SAMPLES_BYTES = 160 << 20
"""Samples beyond those that a verdict needs are inspected until the source's tensors come to this."""


def wanted(check: Check) -> bool:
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

    def __init__(self, workers: HostWorkers) -> None:
        self._workers = HostWorkers(background_of=workers)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """One at a time on each device, so that a slow one holds up no other."""

    async def inspect(self, check: Check, extract_to: Path | None = None) -> LayerInspection:
        """Every outcome is an inspection, if only one that says why it saw nothing."""
        async with self._turns[check.check_spec.target.device]:
            try:
                return await self._inspect(check, extract_to)
            except ParitopError as problem:
                note = f"Its layers could not be inspected: {problem.message}"
                if isinstance(problem, RunnerLostError):
                    evidence = OperatorEvidence(broke=problem.message)
                    return LayerInspection(evidence=evidence, notes=(note,), lost=type(problem)(problem.message))
                return LayerInspection(notes=(note,))
            except Exception as bug:
                note = f"paritop itself failed on its layers. Please report it: {traceback.format_exc()}"
                return LayerInspection(
                    evidence=OperatorEvidence(broke=f"paritop itself failed ({bug!r})"), notes=(note,)
                )

    async def aclose(self) -> None:
        await self._workers.close()

    async def _inspect(self, check: Check, extract_to: Path | None) -> LayerInspection:
        async def extract(fault: Fault) -> None:
            if extract_to:
                await extract_operators(fault.tested, fault.test, extract_to)

        if check.outputs.verdict is Verdict.FAIL and (finding := await _unrepeatable(check, check.outputs.samples[0])):
            return LayerInspection(findings=(finding,))
        # What this processor's int8 kernels do is no fault of the file.
        check_spec = without_saturation(check.check_spec, check.outputs.evidence.base.runtime) or check.check_spec
        move = move_between(check.reference.channels_last, FORMATS[check_spec.converted.format].channels_last)
        found = await self._on_samples(check, check_spec, move, extract) if _wants_samples(check) else LayerInspection()
        if not (found.evidence.fault or found.divergence):
            found = await ProbeInspector(check, partial(self.sides, check_spec), move, extract).inspect(found)
        return _in_users_names(found, check)

    async def _on_samples(
        self, check: Check, check_spec: CheckSpec, move: ChannelMove, on_fault: Callable[[Fault], Awaitable[None]]
    ) -> LayerInspection:
        outputs, pins, channels_last = (
            check.outputs.evidence,
            check_spec.options.pins or (),
            check.reference.channels_last,
        )
        samples, needed = _samples_to_inspect(check)
        faithful: list[LayerInspection] = []
        entries: defaultdict[str, list[HeadEntry | None]] = defaultdict(list)
        proved_heads: set[str] = set()
        captured, too_narrow = 0, list[LayerInspection | None]()
        for count, ranked in enumerate(samples):
            if count >= needed and captured > _FURTHER_SAMPLES_BYTES:
                break
            sample, mapping = await ranked.sample(), ranked.mapping
            async with self.sides(check_spec, mapping, sample) as sides:
                mask = AttentionMask.of(mapping.source, sample.source)
                tested = await locate(*sides, mapping, check.precisions, mask, move)
                inspection = SampleInspection(tested, ranked, outputs, channels_last, proved_heads)
                is_first = all(each.mapping is not mapping for each in samples[:count])
                if fault := await inspection.fault(excite_heads=is_first):
                    await on_fault(fault)
                    return inspection.blaming(fault, pins)
                if tested.unreached:
                    return inspection.misshapen(pins)
                comparable = not (outputs.may_saturate or check_spec.options.rule.sequence)
                if comparable and (vanishing := await inspection.vanishing(pins)):
                    return vanishing
                for head in () if ranked.stress else inspection.heads:
                    entries[head.output].append(await measure_entry(tested, head))
                if all(too_narrow) and (fault := await inspection.ruinous_range()):
                    if not too_narrow:
                        await on_fault(fault)
                    too_narrow.append(inspection.blaming(fault, pins))
                else:
                    too_narrow.append(None)
                faithful.append(inspection.faithful(pins))
                captured += sides[0].captured_bytes
        if too_narrow[0] and all(each and each.divergence == too_narrow[0].divergence for each in too_narrow):
            return too_narrow[0]
        shown = next((each for each, ranked in zip(faithful, samples, strict=False) if not ranked.stress), faithful[0])
        covered = all(each.evidence.covered for each in faithful[:needed])
        in_part = any(each.evidence.in_part for each in faithful[:needed])
        if check_spec.options.rule.sequence and check.outputs.verdict is not Verdict.PASS:
            covered = in_part = False  # Only the first step was inspected, and the error may be in the state.
        evidence = replace(
            shown.evidence,
            covered=covered,
            in_part=in_part,
            before_head=_before_heads({name: entries[name] for name in proved_heads}, check),
        )
        return replace(shown, evidence=evidence, cost=shown.cost if covered else None)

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


def _samples_to_inspect(check: Check) -> tuple[list[RankedSample], int]:
    """The samples in order, and how many of them a verdict needs: the worst of each signature and of each output."""
    samples, outputs = check.outputs.samples, check.outputs.evidence.outputs
    ordinary = [each for each in samples if not each.stress]
    needed = [samples[0], *{id(each.mapping): each for each in reversed(ordinary)}.values()]
    for output in (each.alone for each in outputs if each.alone.verdict is not Verdict.PASS):
        ranked = sorted(
            (each for each in ordinary if output.source in each.snr_db), key=lambda each: each.snr_db[output.source]
        )
        needed += ranked[: 2 if output.reason is Reason.NO_SIGNAL else 1]
    if check.precisions.converted is Precision.INT8 and any(each.as_cost.verdict is Verdict.FAIL for each in outputs):
        needed += ordinary[-1:]  # A range is only wrong if the best sample shows it too.
    stress = [each for each in samples if each.stress][:1]
    if check.outputs.verdict is Verdict.FAIL:
        needed += stress
    chosen = {id(each): each for each in needed}
    count = len(chosen)
    if not samples_are_settled(check.outputs.evidence):
        chosen |= {id(each): each for each in (*stress, *ordinary)}
    return list(chosen.values())[: max(count, _MAX_SAMPLES)], count


def _before_heads(entries: Mapping[str, Sequence[HeadEntry | None]], check: Check) -> dict[str, BeforeHead]:
    """An output that never moves is proved before its head only if something moves there."""
    still = {each.as_cost.source for each in check.outputs.evidence.outputs if each.as_cost.reason is Reason.NO_SIGNAL}
    found = {}
    for output, each in entries.items():
        measured = [entry for entry in each if entry]
        moves = len({entry.fingerprint for entry in measured}) > 1
        if len(measured) == len(each) > 0 and (moves or output not in still):
            found[output] = BeforeHead(
                operator=measured[0].magnifier.type, snr_db=min(entry.snr_db for entry in measured)
            )
    return found


def _in_users_names(inspection: LayerInspection, check: Check) -> LayerInspection:
    source, found = check.check_spec.source, inspection.divergence
    assert isinstance(source, Model)
    return replace(
        inspection, divergence=found and replace(found, source=FORMATS[source.format].shown_name(found.source))
    )


async def _unrepeatable(check: Check, worst: RankedSample) -> Finding | None:
    """Run one sample twice on the normal kernels. Layers mean nothing while the answer keeps changing."""
    check_spec, mapping, sample = check.check_spec, worst.mapping, await worst.sample()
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
                    evidence=f"On the same input, two runs of {name} agree to {show_db(snr)}",
                    fix="Export it in inference mode, without dropout or random operators",
                )
    return None
