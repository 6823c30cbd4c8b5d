"""Testing the operators on the probes whose outputs differ, to tell a fault from rounding that an input magnifies."""

import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace

import numpy as np

from paritop.checks.check import Check
from paritop.checks.matching.tensor_mapping import TensorMapping
from paritop.checks.result_builder import RankedSample
from paritop.core.graph import OpFamily
from paritop.core.layouts import ChannelMove
from paritop.errors import ModelError, RunnerLostError
from paritop.inputs.masks import AttentionMask
from paritop.inputs.samples import Sample
from paritop.layers.align.alignment import LayerAlignment
from paritop.layers.inspection import Fault, LayerInspection, SampleInspection
from paritop.layers.locate import OperatorTests, locate
from paritop.layers.models.inspected_model import InspectedModel
from paritop.layers.operator_test import OperatorTest
from paritop.layers.rounding.trial import floats
from paritop.probes.probe import Probe, ProbeKind, padding_of
from paritop.verdict.evidence import OperatorEvidence, ProbeDifference, ProbeSign

OpenSides = Callable[[TensorMapping, Sample], AbstractAsyncContextManager[tuple[InspectedModel, InspectedModel]]]
_MAX_GROSS, _MAX_SMALL = 16, 6
_SQUARES_IN_FP16 = 2.5e-4, 255.0
"""The magnitudes whose squares fp16 can hold."""
_LONG_SUM_DB = 60.0
_CLOSE_TOGETHER = (ProbeKind.CONSTANT, ProbeKind.STEERED, ProbeKind.EMPTY)
_INSPECTABLE = (ProbeSign.VALUES, ProbeSign.SHAPE, ProbeSign.NOT_FINITE)


@dataclass(frozen=True)
class ProbeInspector:
    check: Check
    open_sides: OpenSides
    move: ChannelMove
    on_fault: Callable[[Fault], Awaitable[None]]
    """Awaited while the models are still open."""
    _alignments: dict[str, LayerAlignment] = field(default_factory=dict, init=False)

    async def inspect(self, on_samples: LayerInspection) -> LayerInspection:
        """Adds to what the ordinary samples have shown, which is no fault."""
        differences = self.check.outputs.evidence.probes.differences
        wanted = [each for each in differences if each.sign in _INSPECTABLE and each.probe.kind is not ProbeKind.STEPS]
        gross = [each for each in wanted if each.is_gross][:_MAX_GROSS]
        small = [each for each in wanted if not each.is_gross][:_MAX_SMALL]
        chosen = [each for each in wanted if each in gross or each in small]
        cleared: set[Probe] = set()
        in_part: set[Probe] = set()
        notes = on_samples.notes
        for difference in chosen[:1] if differences and differences[0].is_certain else chosen:
            try:
                found = await self._one(difference)
            except ModelError as problem:
                if isinstance(problem, RunnerLostError):
                    raise
                continue  # The probe stays unexplained, and its outputs decide.
            if found.divergence:
                return replace(found, evidence=replace(found.evidence, probe=difference))
            if found.evidence.in_part and not difference.is_certain:
                in_part.add(difference.probe)
            if found.evidence.covered:
                cleared.add(difference.probe)
                if difference.sign is ProbeSign.NOT_FINITE and not difference.is_gross:
                    words = difference.probe.description
                    notes += (f"On {words} it gives NaN or infinity: fp16's range ends there.",)
        return replace(
            on_samples,
            notes=notes,
            evidence=replace(
                on_samples.evidence, cleared_probes=frozenset(cleared), partly_cleared_probes=frozenset(in_part)
            ),
        )

    async def _one(self, difference: ProbeDifference) -> LayerInspection:
        check, probe = self.check, difference.probe
        mapping = check.mapping_of(probe)
        known = None if probe.shapes else await self._usual_alignment(mapping)
        sample, pins = await mapping.probe_sample(probe), check.check_spec.options.pins or ()
        async with self.open_sides(mapping, sample) as sides:
            padding, exact = padding_of(mapping.feeds, sample), probe.kind is ProbeKind.EXACT
            tested = await locate(*sides, mapping, check.precisions, padding, self.move, known, exact)
            if difference.sign is ProbeSign.NOT_FINITE and not difference.is_gross and await _leaves_fp16(tested):
                return LayerInspection(evidence=OperatorEvidence(covered=True))
            if probe.kind in _CLOSE_TOGETHER:
                await tested.measure(tested.tests)
                tested = replace(tested, tests={name: _for_equal_values(test) for name, test in tested.tests.items()})
            ranked = RankedSample(mapping, probe.draw, {}, stress=False)
            outputs, channels_last = check.outputs.evidence, check.reference.channels_last
            inspection = SampleInspection(tested, ranked, outputs, channels_last, set(), only=difference.output)
            if fault := await inspection.fault(excite_heads=False):
                await self.on_fault(fault)
                return inspection.blaming(fault, pins)
            if difference.sign is ProbeSign.NOT_FINITE:
                return inspection.first_not_finite(pins)
            return inspection.misshapen(pins) if tested.unreached else inspection.faithful(pins)

    async def _usual_alignment(self, mapping: TensorMapping) -> LayerAlignment:
        """A probe's own values may be too alike to align by, or too unlike after a fault."""
        if mapping.source.name not in self._alignments:
            sample = await mapping.sample(0)
            async with self.open_sides(mapping, sample) as sides:
                mask = AttentionMask.of(mapping.source, sample.source)
                tested = await locate(*sides, mapping, self.check.precisions, mask, self.move)
            self._alignments[mapping.source.name] = tested.tester.alignment
        return self._alignments[mapping.source.name]


def _for_equal_values(test: OperatorTest) -> OperatorTest:
    """In a long sum of equal values every rounding goes the same way, and a norm then divides that by almost zero."""
    families = {op.family for op in test.source_segment.ops}
    sums = OpFamily.NORM in families or (OpFamily.REDUCE in families and test.own.snr_db > _LONG_SUM_DB)
    return replace(test, excess=replace(test.excess, worst=0.0)) if sums and test.own.max_abs < math.inf else test


async def _leaves_fp16(tested: OperatorTests) -> bool:
    """Whether the first NaN or infinity arises where the source has values that fp16 cannot work with."""
    test = next((each for each in tested.tests.values() if each.total.max_abs == math.inf), None)
    if test is None or not test.rounding.has_halves:
        return False
    names = [name for op in test.source_segment.ops for name in (*op.inputs, *op.outputs)]
    peaks = [np.abs(each).max(initial=0) for each in floats(await tested.tester.source.values(names)).values()]
    return any(0 < peak < _SQUARES_IN_FP16[0] or peak > _SQUARES_IN_FP16[1] for peak in peaks)
