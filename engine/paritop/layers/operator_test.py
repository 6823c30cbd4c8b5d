"""Testing each operator alone: the source's, on the very inputs that the conversion's had.

Its error is held to an allowance, which is worked out only as far as it has to be: first the rounding of the result,
then the roundings that can be replayed in the source, and last the spread that the others cause.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from paritop.core.concurrency import meanwhile
from paritop.core.graph import OpFamily
from paritop.core.model import Precisions
from paritop.core.reductions.sketch import TensorSketch
from paritop.core.tensors import Array, Tensors
from paritop.inputs.masks import AttentionMask
from paritop.layers.align.alignment import LayerAlignment, TensorMatch
from paritop.layers.models.graph_index import GraphSegment
from paritop.layers.models.inspected_model import InspectedModel
from paritop.layers.rounding.declared import DeclaredRounding, Grid, declared_rounding
from paritop.layers.rounding.jitter import Jitter
from paritop.layers.rounding.kernels import SMALLEST_HALF
from paritop.layers.rounding.replay import grid_in_source_layout, replay
from paritop.layers.rounding.trial import Trial, run_on
from paritop.layers.tolerance import OperatorTolerance
from paritop.metrics.tensor_error import TensorError
from paritop.verdict.allowance import Allowance, Excess

RECOVERY_DB = 6.0
"""An error that is real cannot be this much smaller in the whole run than in the operator alone."""
_STEPS, _SHARED_STEPS = 0.75, 0.4
"""Integer kernels may round twice. A source with the same grid differs only where a value falls the other way."""
_CURVE_ERROR = 5e-7
"""Runtimes approximate sigmoid, tanh, erf and exp to an absolute error, however small the result."""
_PIECEWISE_LINEAR = (None, "relu", "relu6", "leaky_relu", "prelu", "clip")
_DENORMAL, _MARKER = 1e-30, 5e3


@dataclass(frozen=True)
class OperatorTest:
    """What one aligned tensor shows."""

    match: TensorMatch
    source_segment: GraphSegment
    converted_segment: GraphSegment
    rounding: DeclaredRounding
    excess: Excess
    measured: bool
    """Its allowance is complete. Until then an excess only makes it a suspect."""
    tolerance: OperatorTolerance
    total: TensorError
    """With all that has built up before it."""
    whole: TensorError
    """What its own operators add: their rounding, and what the calibrated range cuts off."""
    own: TensorError
    """What is left of that once the range and the replayed roundings are allowed for."""
    alone: TensorSketch
    """What the source makes of the conversion's inputs."""

    @property
    def name(self) -> str:
        return self.match.source

    @property
    def faithful(self) -> bool:
        return self.excess.within

    @property
    def is_rough(self) -> bool:
        """It spans so many quantized operators that its allowance is only a rough estimate."""
        return len(self.source_segment.heavy) > 2 and not self.rounding.is_float

    @property
    def is_suspect(self) -> bool:
        """It is not faithful, and that does not come from an input that was wrongly aligned."""
        return not self.faithful and self.total.snr_db <= self.own.snr_db + RECOVERY_DB


@dataclass(frozen=True)
class OperatorTester:
    """Runs the source's operators on the inputs that their counterparts had, and measures the difference."""

    source: InspectedModel
    converted: InspectedModel
    alignment: LayerAlignment
    precisions: Precisions
    mask: AttentionMask = field(default_factory=AttentionMask)
    exact_inputs: bool = False
    """The model's inputs lie on a threshold on purpose, and no rounding can take them off it."""

    async def converted_values(self, names: Iterable[str], one_run: bool = True) -> Tensors:
        """The conversion's values for these tensors of the source, in the source's layout."""
        matches = [self.alignment.matches[name] for name in dict.fromkeys(names)]
        read = self.converted.values_of_one_run if one_run else self.converted.values
        values = await read([match.converted for match in matches])
        sketches = self.alignment.source.sketches
        return {each.source: each.to_source(values[each.converted], sketches[each.source].shape) for each in matches}

    async def read(self, known: Mapping[str, OperatorTest]) -> dict[str, OperatorTest]:
        """Every aligned tensor in order. One in `known` is run again only if its alignment or its inputs' changed."""
        alignment = self.alignment
        matches = [match for match in alignment.in_order() if match.source in alignment.source.graph.writer]
        segments = await asyncio.to_thread(lambda: {match.source: alignment.segments(match) for match in matches})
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
        """With `measure`, those that exceed their allowance also get the spread of a jitter, which takes more runs."""
        tests: dict[str, OperatorTest] = {}
        doubtful: list[Trial] = []
        original: Tensors = {}
        step = "measuring what rounding explains" if measure else "testing operators"
        for batch in self.source.batches(names, self.converted):
            self.source.report(step, (len(tests) + len(doubtful)) / len(names))
            # Trials that are over are summed up while the workers compute the next.
            async with meanwhile(asyncio.to_thread(self._summaries, doubtful, original, measure)) as summaries:
                del doubtful, original
                trials, original = await self._trials(batch, one_run=measure)
                tests |= await summaries
            cleared = [trial for trial in trials if trial.excess.within]
            doubtful = [trial for trial in trials if not trial.excess.within]
            async with meanwhile(asyncio.to_thread(self._summaries, cleared, original, measure)) as summaries:
                del trials, cleared
                await replay(self.source, self.converted, self.alignment, doubtful)
                if measure:
                    await self._jitter.widen([trial for trial in doubtful if not trial.excess.within])
                tests |= await summaries
        tests |= await asyncio.to_thread(self._summaries, doubtful, original, measure)
        return {name: tests[name] for name in names}

    def _summaries(self, trials: Sequence[Trial], original: Tensors, measured: bool) -> dict[str, OperatorTest]:
        return {trial.name: self._summary(trial, original[trial.name], measured) for trial in trials}

    async def sensitivity_db(self, name: str) -> float:
        """The signal-to-noise ratio that rounding alone can bring this tensor down to."""
        (trial,), original = await self._trials([name])
        await self._jitter.widen([trial], until_cleared=False)
        return self._summary(trial, original[name], True).tolerance.allowed_db

    @property
    def _jitter(self) -> Jitter:
        exact = self.alignment.source.graph.unrounded() if self.exact_inputs else set()
        return Jitter(self.source, self.converted, self.alignment, exact)

    async def _trials(self, names: Sequence[str], one_run: bool = True) -> tuple[list[Trial], Tensors]:
        """Also returns what these tensors are in the source's own run."""
        segments = {name: self.alignment.segments(self.alignment.matches[name]) for name in names}
        cuts = [name for source, _ in segments.values() for name in source.frontier]
        async with meanwhile(self.source.values(names)) as own_run:
            values, original = await self.converted_values([*names, *cuts], one_run), await own_run
        alone = await run_on(self.source, names, {name: values[name] for name in cuts})

        def trial(name: str) -> Trial:
            match, actual = self.alignment.matches[name], values[name]
            source, converted = segments[name]
            plain = alone[name] if name in alone and alone[name].shape == actual.shape else original[name]
            rounding = declared_rounding(self.alignment, match, segments[name], self.precisions)
            inputs = {each: values[each] for each in source.frontier}
            allowance = self._of_result(match, segments[name], rounding, inputs, plain, actual)
            return Trial(
                match=match,
                source_segment=source,
                converted_segment=converted,
                rounding=rounding,
                inputs=inputs,
                actual=actual,
                plain=plain,
                expected=plain,
                allowance=allowance,
                excess=allowance.excess(plain, actual),
            )

        return await asyncio.to_thread(lambda: [trial(name) for name in names]), original

    def _of_result(
        self,
        match: TensorMatch,
        segments: tuple[GraphSegment, GraphSegment],
        rounding: DeclaredRounding,
        inputs: Tensors,
        expected: Array,
        actual: Array,
    ) -> Allowance:
        """The allowance for the rounding of the result itself."""
        hidden = self.mask.hidden(expected) if expected.ndim == 3 else None
        if expected.dtype.kind not in "fc":
            return Allowance(excused=hidden)
        floor = _DENORMAL + _CURVE_ERROR * _has_curve(segments[0])
        if rounding.has_halves:
            floor += SMALLEST_HALF * (1 + max(map(_peak, inputs.values()), default=0.0))
        if rounding.unseen:
            floor += rounding.unseen * Allowance().excess(expected, expected).signal_rms
        allowance = Allowance(rounding.roundoff, floor, excused=hidden)
        for at, name in enumerate(rounding.converted.result):
            grid = grid_in_source_layout(self.alignment, name, match, actual)
            steps = _SHARED_STEPS if rounding.shares_grid and not at else _STEPS
            low, high = np.maximum(allowance.low, grid.low), np.minimum(allowance.high, grid.high)
            allowance = Allowance(allowance.relative, allowance.absolute + steps * grid.step, low, high, hidden)
        for name in rounding.source.result:
            allowance = allowance.widened(_STEPS * Grid.of(self.alignment.source.graph, name, expected).step.max())
        return allowance

    def _summary(self, trial: Trial, original: Array, measured: bool) -> OperatorTest:
        actual = trial.actual
        if trial.allowance.excused is not None and (hidden := self.mask.hidden(actual)) is not None:
            original, trial.plain, trial.expected, actual = (
                np.where(hidden, 0, each) for each in (original, trial.plain, trial.expected, actual)
            )
        whole = TensorError.between(trial.plain, actual)
        expected = trial.allowance.within_range(trial.expected)
        replayed = 0.0
        if trial.expected is not trial.plain and not trial.excess.within:
            replayed = TensorError.between(trial.allowance.within_range(trial.plain), expected).rms
        grid = self.alignment.converted.graph.grids.get(trial.match.converted)
        return OperatorTest(
            match=trial.match,
            source_segment=trial.source_segment,
            converted_segment=trial.converted_segment,
            rounding=trial.rounding,
            excess=trial.excess,
            measured=measured or trial.excess.within,
            tolerance=OperatorTolerance(max(trial.excess.allowed_rms, replayed), trial.excess.signal_rms, grid),
            total=TensorError.between(original, actual) if original.shape == actual.shape else whole,
            whole=whole,
            own=whole if expected is trial.plain else TensorError.between(expected, actual),
            alone=TensorSketch.of(trial.plain),
        )


def _has_curve(segment: GraphSegment) -> bool:
    return any(
        op.attributes.get("activation") not in _PIECEWISE_LINEAR
        or op.family in (OpFamily.SOFTMAX, OpFamily.RECURRENT, OpFamily.OTHER)
        or (op.type.lower().startswith(("erf", "exp", "log", "sin", "cos")) and op.family is OpFamily.ARITHMETIC)
        for op in segment.ops
    )


def _peak(values: Array) -> float:
    """The largest magnitude, short of what only marks a masked position."""
    if values.dtype.kind == "f" and (peak := float(np.max([values.max(initial=0), -values.min(initial=0)]))) < _MARKER:
        return peak
    sizes = np.abs(values.astype(np.float32) if values.dtype.kind in "iub" else values)
    return float(sizes.max(initial=0, where=sizes < _MARKER))
