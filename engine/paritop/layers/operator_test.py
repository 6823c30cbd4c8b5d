"""Testing each operator alone: the reference's, on the very inputs that its counterpart had.

The same test serves twice. A float copy is held against the source, and a target's kernels against a float copy.
"""

import asyncio
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from paritop.core.graph import NumberType, OpFamily, coarsest
from paritop.core.tensors import Array, QuantizationGrid, Tensors
from paritop.inputs.masks import AttentionMask
from paritop.layers.align.alignment import LayerAlignment, TensorMatch
from paritop.layers.align.by_structure import comparable_definitions, computed_alike
from paritop.layers.models.graph_index import INERT, GraphSegment, is_selection
from paritop.layers.sensitivity import Sensitivity, measure_sensitivity
from paritop.layers.tolerance import OperatorTolerance
from paritop.metrics.tensor_error import TensorError
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits
from paritop.verdict.allowance import Allowance, Excess, result_allowance

_PIECEWISE_LINEAR = (None, "relu", "relu6", "leaky_relu", "prelu", "clip")
_KEEP_NEGATIVES = ("leaky_relu", "prelu", "elu", "celu", "selu")
_CURVES = ("erf", "erfc", "exp", "expm1", "log", "log1p", "sin", "cos")
_LONG_SUMS = (OpFamily.NORM, OpFamily.REDUCE)
_SOME_ELEMENTS = 2048
_DRAWS = (1, 4)
"""How many random perturbations to try in each round. One clears most operators, and the rest get more."""


@dataclass(frozen=True)
class OperatorTest:
    """The result of testing the operators that compute one aligned tensor."""

    match: TensorMatch
    source_segment: GraphSegment
    converted_segment: GraphSegment
    arithmetic: NumberType
    """The type whose rounding is allowed for."""
    excess: Excess
    measured: bool
    """The allowance includes the measured sensitivity. Until it does, an excess only makes the operator a suspect."""
    is_uncertain: bool
    """It failed, and reads a constant that could not be put back exactly."""
    tolerance: OperatorTolerance
    accumulated: TensorError
    """The tensor's error in a run of the whole model, including all that comes from upstream."""
    local_with_clipping: TensorError
    """The error that these operators add, given the same inputs on both sides."""
    local: TensorError
    """The error that these operators add, leaving out what a calibrated range clips."""
    spread: float
    """The standard deviation of the source's values, or the magnitude of a single one."""

    @property
    def name(self) -> str:
        return self.match.source

    @property
    def faithful(self) -> bool:
        return self.excess.within


@dataclass(eq=False)
class _Trial:
    """The tensors of one test while it is being made, in the source's layout."""

    match: TensorMatch
    segments: tuple[GraphSegment, GraphSegment]
    arithmetic: NumberType
    expected: Array
    actual: Array
    allowance: Allowance
    excess: Excess = field(init=False)

    def __post_init__(self) -> None:
        self.judge(self.allowance)

    def judge(self, allowance: Allowance) -> None:
        self.excess = allowance.excess(self.expected, self.actual)


@dataclass(frozen=True)
class OperatorTester:
    """Runs the source's operators on the inputs that their counterparts had, and measures the difference."""

    source: InspectedModel
    converted: InspectedModel
    alignment: LayerAlignment
    mask: AttentionMask = field(default_factory=AttentionMask)
    alternative: InspectedModel | None = None
    source_alternative: InspectedModel | None = None
    """Both models with other plausible values for the constants that are not known exactly."""
    uncertain: frozenset[str] = frozenset()
    """The conversion's constants that are not known exactly."""
    target_arithmetic: NumberType | None = None
    """Set if `converted` is the file itself on a target, which then rounds as its operators' types say."""
    has_equal_values: bool = False
    """The input is all one value, or nearly. Every rounding in a long sum then goes the same way."""
    in_floats: bool = False
    """Quantized operators are allowed only fp16's rounding and their result's step, and not that of integer kernels."""

    async def converted_values(self, names: Iterable[str], one_run: bool = False) -> Tensors:
        """The conversion's values for these tensors of the source, in the source's layout."""
        matches = [self.alignment.matches[name] for name in dict.fromkeys(names)]
        read = self.converted.values_of_one_run if one_run else self.converted.values
        values = await read([match.converted for match in matches])
        sketches = self.alignment.source.sketches
        return {each.source: each.to_source(values[each.converted], sketches[each.source].shape) for each in matches}

    def untested(self) -> dict[str, OperatorTest]:
        """Passing tests for all aligned tensors, made without running any operator.

        It replaces `test_all` where the outputs agree to float32's rounding.
        """
        return {match.source: self._passed(match) for match in self.alignment.in_order()}

    def _passed(self, match: TensorMatch, local: TensorError | None = None) -> OperatorTest:
        """A passing test that took no run. Without a `local` error, the accumulated one stands for it."""
        error, segments = self.alignment.sketched_error(match), self.alignment.segments(match)
        tolerance, cleared, local = OperatorTolerance(0, 0, self._grid(match)), Excess(0, 0, 0, 0), local or error
        return OperatorTest(match, *segments, NumberType.FP32, cleared, True, False, tolerance, error, local, local, 0)

    async def _unchanged(self, names: Sequence[str]) -> dict[str, OperatorTest]:
        """Passing tests for the tensors that both sides compute with the very same operators and constants.

        Outputs are left to be run, since the proof of a head needs their values.
        """
        if self.target_arithmetic or not (definitions := await comparable_definitions(self.source, self.converted)):
            return {}
        inner = [name for name in names if name not in self.alignment.source.graph.outputs]

        def passed(name: str) -> OperatorTest:
            values = self.alignment.source.sketches[name].own
            return self._passed(self.alignment.matches[name], TensorError.between(values, values))

        alike = partial(computed_alike, self.alignment, definitions, inner)
        return await asyncio.to_thread(lambda: {name: passed(name) for name in alike()})

    async def test_all(self, known: Mapping[str, OperatorTest]) -> dict[str, OperatorTest]:
        """Test every aligned tensor in order, reusing those in `known` whose alignment and inputs are unchanged."""
        alignment = self.alignment
        segments = await asyncio.to_thread(
            lambda: {each.source: alignment.segments(each) for each in alignment.in_order()}
        )
        moved = {name for name, old in known.items() if old.match != alignment.matches.get(name)}
        tests = {
            name: old
            for name, old in known.items()
            if (old.source_segment, old.converted_segment) == segments.get(name)
            and not moved.intersection((name, *old.source_segment.frontier))
        }
        tests |= await self.test([name for name in segments if name not in tests], measure=False)
        return {name: tests[name] for name in segments}

    async def test(self, names: Sequence[str], measure: bool = True) -> dict[str, OperatorTest]:
        """Test these tensors. With `measure`, any that fails gets a wider allowance, measured in further runs."""
        tests = await self._unchanged(names)
        for batch in self.source.batches([name for name in names if name not in tests], self.converted):
            self.source.report("testing operators", len(tests) / len(names))
            trials, given, original = await self._trials(batch, one_run=measure)
            if measure:
                await self._allow_for_uncertain_constants([each for each in trials if not each.excess.within], given)
                await self._allow_for_sensitivity(trials, given)
                await self._compare_with_own_run([each for each in trials if not each.excess.within])
            tests |= await asyncio.to_thread(self._summaries, trials, original, measure)
        return {name: tests[name] for name in names}

    async def agrees_in_float64(self, test: OperatorTest) -> bool:
        """Whether the test passes in float64, which shows that the difference is a runtime's own error."""
        (trial,), given, _ = await self._trials([test.name], one_run=True)
        match, frontier = test.match, await self.converted.values(test.converted_segment.frontier)
        source = (await self.source.compute([match.source], given, in_float64=True)).get(match.source, trial.expected)
        converted = (await self.converted.compute([match.converted], frontier, in_float64=True)).get(match.converted)
        actual = trial.actual if converted is None else match.to_source(converted, trial.actual.shape)
        return source.shape == actual.shape and trial.allowance.excess(source, actual).within

    async def _trials(self, names: Sequence[str], one_run: bool) -> tuple[list[_Trial], Tensors, Tensors]:
        """The trials for these tensors, the inputs that the source was given, and their values in its own run."""
        segments = {name: self.alignment.segments(self.alignment.matches[name]) for name in names}
        cuts = [name for source, _ in segments.values() for name in source.frontier]
        values = await self.converted_values([*names, *cuts], one_run)
        given = {name: values[name] for name in cuts}
        alone = await self.source.compute(names, given)
        # A sketch can stand in for the source's own run, unless it would hide a NaN.
        needed = (
            name
            for name in names
            if name not in alone or alone[name].shape != values[name].shape or not _is_finite(values[name])
        )
        original = self.source.at_hand(names) | await self.source.values(list(needed))

        def trial(name: str) -> _Trial:
            match, actual = self.alignment.matches[name], values[name]
            expected = alone[name] if name in alone and alone[name].shape == actual.shape else original[name]
            arithmetic = NumberType.FP32
            if self.target_arithmetic:
                arithmetic = coarsest(
                    [self.target_arithmetic, self.alignment.converted.graph.may_round_to(segments[name][1])]
                )
            if self.in_floats and arithmetic.rounds:
                arithmetic = NumberType.FP16
            if arithmetic.rounds and actual.dtype.kind == "f" and np.isneginf(actual.min(initial=0)):
                # A mask's fill value is near float16's limit, and masks a position just as well if it overflows to
                # -inf.
                actual = np.where(np.isneginf(actual) & (expected <= -limits.FLOAT16_LIMITS[1]), expected, actual)
            if self.target_arithmetic is NumberType.FP16 and actual.dtype.kind == "f":
                # No kernel can hold these. layers/overflow.py finds out whether that harms an output.
                actual = np.where(np.abs(expected) > limits.FLOAT16_LIMITS[-1], expected, actual)
            if self.has_equal_values and any(op.family in _LONG_SUMS for op in segments[name][0].ops):
                arithmetic = coarsest([arithmetic, NumberType.FP16])
            allowance = result_allowance(
                expected,
                arithmetic,
                grid=self._grid(match),
                is_quantized=self.target_arithmetic is not None,
                sums=_may_cancel(segments[name][0]),
                has_curve=_has_curve(segments[name][0]),
            )
            hidden = self.mask.hidden(expected) if expected.ndim == 3 else None
            return _Trial(match, segments[name], arithmetic, expected, actual, allowance.excusing(hidden))

        return await asyncio.to_thread(lambda: [trial(name) for name in names]), given, original

    def _grid(self, match: TensorMatch) -> QuantizationGrid | None:
        graph = self.alignment.converted.graph
        if self.target_arithmetic:
            return graph.grid_ahead(match.converted)
        # A range may stand for a ReLU or a clip, and for no other activation.
        if grid := None if match.box_scale else graph.grid_of(match.converted):
            own, other = (
                {op.attributes.get("activation") for op in each.ops} for each in self.alignment.segments(match)
            )
            if grid.span[0] >= 0 and not (own - other).isdisjoint(_KEEP_NEGATIVES):
                return None
        return grid

    def _is_uncertain(self, trial: _Trial) -> bool:
        return bool(
            self.uncertain and self.uncertain & self.alignment.converted.graph.constants_of(trial.segments[1].ops)
        )

    async def _allow_for_uncertain_constants(self, trials: Sequence[_Trial], given: Tensors) -> None:
        """Widen each allowance by about as much as other plausible values for its constants change the result."""
        if not (trials := list(filter(self._is_uncertain, trials))):
            return
        own: Tensors = {}
        other: Tensors = {}
        if self.source_alternative:
            own = await self.source_alternative.compute([each.match.source for each in trials], given)
        if self.alternative:
            starts = await self.converted.values([name for each in trials for name in each.segments[1].frontier])
            other = await self.alternative.compute([each.match.converted for each in trials], starts)
        for trial in trials:
            moved = []
            if (values := own.get(trial.match.source)) is not None and values.shape == trial.expected.shape:
                moved.append(TensorError.between(trial.expected, values).rms)
            if (values := other.get(trial.match.converted)) is not None and values.size == trial.actual.size:
                moved.append(TensorError.between(trial.actual, trial.match.to_source(values, trial.actual.shape)).rms)
            if moved:
                trial.allowance = trial.allowance.for_a_rewrite(math.hypot(*moved), trial.expected)
                trial.judge(trial.allowance)

    async def _allow_for_sensitivity(self, trials: Sequence[_Trial], given: Tensors) -> None:
        for draws in _DRAWS:
            trials = [each for each in trials if not each.excess.within]
            for arithmetic in {each.arithmetic for each in trials}:
                group = {each.match.source: each for each in trials if each.arithmetic is arithmetic}
                asked = {name: Sensitivity(each.segments, each.expected) for name, each in group.items()}
                await measure_sensitivity(self.source, asked, given, arithmetic, draws)
                for name, trial in group.items():
                    widened = trial.allowance.widened(asked[name].spread).excusing(asked[name].tied)
                    await asyncio.to_thread(trial.judge, widened)
            # A flipped tie is a gross error in integers and in what they select, and one perturbation may not flip it.
            trials = [
                each
                for each in trials
                if not each.excess.is_gross
                or each.actual.dtype.kind != "f"
                or any(map(is_selection, each.segments[0].ops))
            ]

    async def _compare_with_own_run(self, trials: Sequence[_Trial]) -> None:
        """Pass a failed trial if its tensor agrees in a run of the whole model.

        An operator that divides one rounding error by another may give anything when it is run alone.
        """
        trials = [each for each in trials if self.alignment.sketched_error(each.match).snr_db >= limits.EXACT_DB]
        original = await self.source.values([each.match.source for each in trials]) if trials else {}
        for trial in trials:
            if (excess := trial.allowance.excess(original[trial.match.source], trial.actual)).within:
                trial.expected, trial.excess = original[trial.match.source], excess

    def _summaries(self, trials: Sequence[_Trial], original: Tensors, measured: bool) -> dict[str, OperatorTest]:
        return {each.match.source: self._summary(each, original.get(each.match.source), measured) for each in trials}

    def _summary(self, trial: _Trial, original: Array | None, measured: bool) -> OperatorTest:
        expected, actual, allowance = trial.expected, trial.actual, trial.allowance
        if allowance.excused is not None:
            expected, actual = (np.where(allowance.excused, 0, each) for each in (expected, actual))
        whole, grid = TensorError.between(expected, actual), self._grid(trial.match)
        if original is None or original.shape != actual.shape:
            total = self.alignment.sketched_error(trial.match)
        else:
            total = TensorError.between(
                original if allowance.excused is None else np.where(allowance.excused, 0, original), actual
            )
        return OperatorTest(
            match=trial.match,
            source_segment=trial.segments[0],
            converted_segment=trial.segments[1],
            arithmetic=trial.arithmetic,
            excess=trial.excess,
            measured=measured,
            is_uncertain=not trial.excess.within and self._is_uncertain(trial),
            tolerance=OperatorTolerance(trial.excess.allowed_rms, trial.excess.signal_rms, grid),
            accumulated=total,
            local_with_clipping=whole,
            local=TensorError.between(*map(allowance.within_range, (expected, actual))) if grid else whole,
            spread=_spread(expected),
        )


def _is_finite(values: Array) -> bool:
    return values.dtype.kind != "f" or bool(np.isfinite([values.min(initial=0), values.max(initial=0)]).all())


def _spread(values: Array) -> float:
    with np.errstate(all="ignore"):
        some = values.flat[:: values.size // _SOME_ELEMENTS | 1]
        return float(np.std(some) if some.size > 1 else np.abs(some).sum())


def _may_cancel(segment: GraphSegment) -> bool:
    """Whether the segment sums intermediate terms, which may cancel.

    Cancellation among the inputs of one element-wise operator is found by perturbing them instead.
    """
    computing = [op for op in segment.ops if op.family not in (*INERT, OpFamily.CONCAT, OpFamily.PAD)]
    return len(computing) > 1 or any(op.family not in (OpFamily.ARITHMETIC, OpFamily.ACTIVATION) for op in computing)


def _has_curve(segment: GraphSegment) -> bool:
    return any(
        op.attributes.get("activation") not in _PIECEWISE_LINEAR
        or op.family in (OpFamily.SOFTMAX, OpFamily.RECURRENT, OpFamily.OTHER)
        or op.kind in _CURVES
        for op in segment.ops
    )
