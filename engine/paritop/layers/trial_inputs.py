"""The samples and the probes that a float copy is run on, and which of them need their operators tested."""

import asyncio
import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paritop.checks.check import Check
from paritop.checks.result_builder import RankedSample
from paritop.core.concurrency import meanwhile
from paritop.core.counterparts import OutputMapping
from paritop.core.graph import NumberType
from paritop.core.tensors import Array, QuantizationGrid, Tensors
from paritop.errors import ModelError, RunnerLostError
from paritop.inputs.masks import AttentionMask
from paritop.inputs.probe import Probe, ProbeKind
from paritop.inputs.samples import Sample
from paritop.layers.align.by_structure import comparable_definitions
from paritop.layers.float_copies import FloatCopies
from paritop.layers.inspection import LayerInspection
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.metrics.decibels import decibels
from paritop.metrics.tensor_error import TensorError
from paritop.settings import DEFAULT_SAMPLES
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits
from paritop.verdict.allowance import result_allowance

_PART_EXCESS = 10 ** ((limits.EXACT_DB - limits.EXACT_PART_DB) / 20)


@dataclass(frozen=True, eq=False)
class TrialInput:
    """One sample or probe of one signature."""

    mapping: TensorMapping
    origin: RankedSample | Probe

    @property
    def probe(self) -> Probe | None:
        return self.origin if isinstance(self.origin, Probe) else None

    @property
    def is_ordinary(self) -> bool:
        return isinstance(self.origin, RankedSample) and not self.origin.stress

    @property
    def has_equal_values(self) -> bool:
        return bool(self.probe and self.probe.kind in (ProbeKind.CONSTANT, ProbeKind.STEERED, ProbeKind.EMPTY))

    def showing(self, fault: LayerInspection) -> LayerInspection:
        """The fault, with this as the input that shows it if this is a sample."""
        if isinstance(self.origin, RankedSample):
            return replace(fault, evidence=replace(fault.evidence, sample=self.origin.describe()))
        return fault

    def ends(self, outputs: Collection[str]) -> dict[str, str]:
        """The conversion's names for these outputs of the source."""
        mapped = (each for each in self.mapping.output_mappings if each.source.name in outputs)
        return {each.source.name: each.converted.name for each in mapped if each.converted}

    async def sample(self) -> Sample:
        return await (
            self.mapping.probe_sample(self.origin) if isinstance(self.origin, Probe) else self.origin.sample()
        )

    def mask(self, sample: Sample) -> AttentionMask:
        return AttentionMask.of(self.mapping.feeds, sample.source)


@dataclass(frozen=True)
class CopyOutputs:
    """How the float copy's worst output does on one input."""

    excess: float = 0.0
    """Its error as a multiple of what float32's rounding explains."""
    output: str = ""
    snr_db: float = math.inf
    moves: bool = True
    """Every output varies by far more than its error. Labels and saturated outputs do not."""

    @property
    def is_exact(self) -> bool:
        """Whether it agrees to float32's rounding, by the same limits as the outputs of a float32 conversion."""
        return self.excess <= 1 or (self.snr_db >= limits.EXACT_DB and self.excess <= _PART_EXCESS)


def samples_of(check: Check, signature: str) -> list[TrialInput]:
    """The worst ordinary samples of this signature, worst first, and then the stress sample."""
    own = [each for each in check.outputs.samples if each.mapping.source.name == signature]
    chosen = [*[each for each in own if not each.stress][:DEFAULT_SAMPLES], *[each for each in own if each.stress][:1]]
    return [TrialInput(each.mapping, each) for each in chosen]


def probes_of(check: Check, signature: str, every: bool) -> list[TrialInput]:
    """The probes whose outputs differ, worst first. `every` adds the others, since rounding can drown a difference."""
    probes = check.outputs.evidence.probes
    chosen = [each.probe for each in probes.differences if each.is_inspectable]
    chosen += sorted(probes.compared, key=repr) if every else ()
    own = (each for each in dict.fromkeys(chosen) if each.signature == signature and each.kind is not ProbeKind.STEPS)
    return [TrialInput(check.mapping_of(each), each) for each in own]


async def run_copy(check: Check, copies: FloatCopies, trial: TrialInput, outputs: Sequence[str]) -> CopyOutputs:
    """Compare the float copy's outputs with the source's on one input. `outputs` are the source's names for them."""
    mapping, sample = trial.mapping, await trial.sample()
    wanted = [each for each in mapping.output_mappings if each.converted and each.source.name in outputs]
    if not wanted or (trial.probe and trial.probe.kind is ProbeKind.EMPTY and mapping.source.has_attention):
        return CopyOutputs()
    source, copy = copies.on(sample)
    try:
        if copies.source_side.has_copy or sample.is_streamed:
            expected = await source.compute([each.source.name for each in wanted], {})
        else:
            expected = await check.reference.run(mapping.source, sample)
        actual = await _copy_outputs(check, copies, trial, (source, copy), trial.ends(outputs), expected)
    except RunnerLostError:
        raise
    except ModelError:
        if not trial.probe:
            raise
        return CopyOutputs()  # The probe has already been judged on the real file, including any refusal.
    found = [await asyncio.to_thread(_compared, each, (expected, actual), trial, trial.mask(sample)) for each in wanted]
    worst = max(found, key=lambda each: (not each.is_exact, each.excess))
    return replace(worst, moves=all(each.moves for each in found))


async def _copy_outputs(
    check: Check,
    copies: FloatCopies,
    trial: TrialInput,
    models: tuple[InspectedModel, InspectedModel],
    ends: Mapping[str, str],
    expected: Tensors,
) -> Tensors:
    """Run the float copy, unless its structure shows what it gives. `ends` maps the source's outputs to the copy's.

    It may be the source itself, operator for operator, and then gives what is `expected`. Or it may be the float copy
    of an earlier conversion, since new ranges or another rounding of the weights leave that as it was.
    """
    source, copy = models
    run = partial(copy.compute, list(ends.values()), {})
    if not copies.converted_side.has_copy:
        return await run()
    if await comparable_definitions(source, copy) and ends.keys() <= expected.keys():
        fed = {
            each.converted.name: each.source.name
            for each in (plan.input_mapping for plan in trial.mapping.feeds)
            if each.converted and _are_equal(source.inputs.get(each.source.name), copy.inputs.get(each.converted.name))
        }
        as_source = await source.structural_hash([*ends], {name: name for name in source.inputs})
        if as_source and as_source == await copy.structural_hash([*ends.values()], fed):
            return {own: expected[name] for name, own in ends.items()}
    if own := await copy.structural_hash([*ends.values()], {name: name for name in copy.inputs}):
        structure = repr((own, [*ends.values()]))
        return await check.cache.float_copy_outputs(check.check_spec.source, structure, copy.inputs, run)
    return await run()


def _are_equal(first: Array | None, second: Array | None) -> bool:
    return first is not None and second is not None and first.dtype == second.dtype and np.array_equal(first, second)


async def runs_as_written(copies: FloatCopies, real: InspectedModel, trial: TrialInput, outputs: Sequence[str]) -> bool:
    """Whether the file's outputs on its target are those of its own graph in float32, which clears every kernel."""
    stored, names = (await trial.sample()).converted, list(trial.ends(outputs).values())
    async with meanwhile(real.on(stored).compute(names, {})) as on_target:
        expected = await copies.decoded.on(copies.converted_side.copy_inputs(stored)).compute(names, {})
        actual = await on_target

    def is_exact(name: str) -> bool:
        if name not in expected or name not in actual or expected[name].shape != actual[name].shape:
            return False
        return _against(expected[name], actual[name], None, name).is_exact

    return await asyncio.to_thread(all, map(is_exact, names))


def _compared(
    output: OutputMapping, run: tuple[Tensors, Tensors], trial: TrialInput, mask: AttentionMask
) -> CopyOutputs:
    assert output.converted
    if output.source.name not in run[0] or output.converted.name not in run[1]:
        return CopyOutputs(moves=False)
    expected, actual = run[0][output.source.name], output.align(run)
    if actual is None:
        return CopyOutputs(math.inf, output.source.name, -math.inf)
    actual = output.in_source_units(actual)
    if trial.probe and expected.dtype.kind in "fc" and not np.isfinite(expected).all():
        return CopyOutputs()
    if (hidden := mask.hidden_in(output.source.name, expected)) is not None:
        actual = np.where(hidden, expected, actual)
    return _against(expected, actual, None if output.box_scale else output.converted.grid, output.source.name)


def _against(expected: Array, actual: Array, grid: QuantizationGrid | None, output: str) -> CopyOutputs:
    allowance = result_allowance(expected, NumberType.FP32, grid, is_quantized=False, sums=True, has_curve=True)
    error = TensorError.between(*map(allowance.within_range, (expected, actual)))
    with np.errstate(all="ignore"):
        moves = (
            expected.dtype.kind == "f"
            and expected.size > 0
            and 2 * decibels(float(expected.std()), error.rms + limits.CURVE_ERROR) > limits.EXACT_PART_DB
        )
    return CopyOutputs(allowance.excess(expected, actual).worst, output, error.snr_db, moves)


def needs_tests(found: CopyOutputs, on_ordinary_samples: Sequence[CopyOutputs]) -> bool:
    """Whether an input needs its own operator tests: it is not exact, and clearly worse than the ordinary samples."""
    usual = statistics.median_low([each.excess for each in on_ordinary_samples] or [0.0])
    return not found.is_exact and (found.excess > usual * 10 ** (limits.WORSE_DB / 20) or math.isinf(usual))
