"""Measuring how far rounding moves a result, by moving the tensors before it by as much, once up and once down.

That finds whatever magnifies rounding without knowing of it: a cancellation, a logarithm near zero, a threshold, a tie.
"""

import asyncio
import math
import zlib
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from paritop.core.graph import OpFamily
from paritop.core.tensors import Array, Tensors
from paritop.errors import ModelError, RunnerLostError
from paritop.layers.align.alignment import LayerAlignment
from paritop.layers.models.graph_index import INERT, is_selection
from paritop.layers.models.inspected_model import InspectedModel
from paritop.layers.rounding.integer_noise import TensorNoise, integer_noise
from paritop.layers.rounding.trial import Trial, compatible_groups, floats, run_on
from paritop.metrics.comparison import BLOCK, block_slices
from paritop.verdict.allowance import Allowance

_DRAWS = (2, 10)
"""A few are enough to clear most operators. One that is still in doubt gets more."""
_HOPELESS = 10.0
"""An error this many times its allowance is not down to too few draws."""
_MAX_TENSORS = 8
"""Of a longer segment only so many are moved, and they stand for the rest."""
_MOVED = 30.0
"""A pick has changed if its value moves this many times more than the scores were moved."""


@dataclass(frozen=True)
class _Nudge:
    """One cause of error in one trial: the tensors to move together, in one of the two models."""

    noises: Sequence[TensorNoise]
    weight: float = 1.0
    """How many like it this one stands for."""
    moves_kernels: bool = False


@dataclass(eq=False)
class _Spread:
    trial: Trial
    in_source: list[_Nudge]
    in_converted: list[_Nudge]
    deviation: Array | None = None
    """Of each element, as measured so far."""
    moved: Array | None = None
    base: Allowance = field(default_factory=Allowance)
    is_planned: bool = False
    """Its nudges include those of its inner tensors, which most trials never come to need."""

    @property
    def allowance(self) -> Allowance:
        return (self.base if self.deviation is None else self.base.widened(self.deviation)).excusing(self.moved)


@dataclass(frozen=True)
class Jitter:
    source: InspectedModel
    converted: InspectedModel
    alignment: LayerAlignment
    exact: Container[str] = ()
    """The source's tensors that no rounding has touched."""

    async def widen(self, trials: Sequence[Trial], until_cleared: bool = True) -> None:
        """Add the measured spread to each trial's allowance. Usually that ends as soon as the trial is within it."""
        for group in compatible_groups(trials):
            spreads = await self._plan(group)
            doubtful = spreads
            for draws in _DRAWS if until_cleared else _DRAWS[:1]:
                for spread in doubtful:
                    spread.deviation = None
                for turn in range(2 * _MAX_TENSORS + 1):
                    for in_source in (False, True):
                        open_ = [each for each in doubtful if not (until_cleared and each.trial.excess.within)]
                        if turn:
                            await self._plan_inner([each for each in open_ if not each.is_planned])
                        await self._measure(open_, in_source, turn, draws)
                doubtful = [each for each in doubtful if each.trial.excess.worst > 1]
                doubtful = [each for each in doubtful if each.trial.excess.overall < _HOPELESS]
            for spread in spreads:
                spread.trial.allowance = spread.allowance

    async def _plan(self, trials: Sequence[Trial]) -> list[_Spread]:
        spreads = []
        for trial in trials:
            rounding, base = trial.rounding, trial.allowance
            grids = await integer_noise(
                self.converted, self.alignment.converted.graph, rounding.converted, trial.replayed
            )
            for noise in (each for each in grids if each.name == trial.match.converted):
                deviation = np.broadcast_to(noise.deviation, noise.values.shape)
                base = base.widened(trial.match.to_source(deviation, trial.actual.shape))
            if base is not trial.allowance:
                await asyncio.to_thread(trial.judge, base)
            inputs = _Nudge(await asyncio.to_thread(self._noises, trial.inputs, trial), moves_kernels=True)
            in_converted = _some([each for each in grids if each.name != trial.match.converted], ())
            spreads.append(_Spread(trial, [inputs], in_converted, base=base))
        return spreads

    async def _plan_inner(self, spreads: Sequence[_Spread]) -> None:
        trials = [spread.trial for spread in spreads]
        names = dict.fromkeys(name for trial in trials for name in _inner_tensors(trial))
        values = await run_on(self.source, list(names), _given(trials), _kernels(trials, 0))
        for spread, trial in zip(spreads, trials, strict=True):
            inner = {name: values[name] for name in _inner_tensors(trial) if name in values}
            own = await asyncio.to_thread(self._noises, inner, trial)
            grids = await integer_noise(self.source, self.alignment.source.graph, trial.rounding.source, ())
            spread.in_source += [*_some(own, _scores(trial)), *_some(grids, ())]
            spread.is_planned = True

    def _noises(self, tensors: Tensors, trial: Trial) -> list[TensorNoise]:
        scores = _scores(trial)
        rounded = (item for item in floats(tensors).items() if item[0] in scores or item[0] not in self.exact)
        return list(filter(None, (_float_noise(name, values, trial, name in scores) for name, values in rounded)))

    async def _measure(self, spreads: Sequence[_Spread], in_source: bool, turn: int, draws: int) -> None:
        """Make each trial's nudge of this turn. They share the runs, since each starts from its own inputs."""
        nudges = {
            each: own[turn] for each in spreads if turn < len(own := each.in_source if in_source else each.in_converted)
        }
        if not nudges:
            return
        run = self._run_source if in_source else self._run_converted
        for draw in range(draws):
            try:
                up, down = await run(nudges, draw, 1), await run(nudges, draw, -1)
            except RunnerLostError:
                raise
            except ModelError:
                return  # The model refused the experiment, which therefore excuses nothing.
            for spread, nudge in nudges.items():
                results = up.get(spread.trial.name), down.get(spread.trial.name)
                await asyncio.to_thread(_add, spread, *results, nudge.weight / draws, in_source)
            del up, down, results  # Before the next come in.
        for spread in nudges:
            await asyncio.to_thread(spread.trial.judge, spread.allowance)

    async def _run_source(self, nudges: dict[_Spread, _Nudge], draw: int, sign: int) -> Tensors:
        def moved() -> Tensors:
            given: Tensors = {}
            for spread, nudge in nudges.items():
                given |= spread.trial.as_read(spread.trial.inputs | _moved(nudge, draw, sign))
            return given

        trials = [spread.trial for spread in nudges]
        shifts = any(nudge.moves_kernels for nudge in nudges.values())
        given = await asyncio.to_thread(moved)
        return await run_on(self.source, [each.name for each in trials], given, _kernels(trials, sign * shifts))

    async def _run_converted(self, nudges: dict[_Spread, _Nudge], draw: int, sign: int) -> Tensors:
        trials = [spread.trial for spread in nudges]
        nudged = {noise.name for nudge in nudges.values() for noise in nudge.noises}
        inputs = [name for each in trials for name in each.converted_segment.frontier]
        copies = self.alignment.converted.graph.copies_before
        given = await self.converted.values([name for name in inputs if nudged.isdisjoint(copies(name))])
        for nudge in nudges.values():
            given |= await asyncio.to_thread(_moved, nudge, draw, sign)
        results = await run_on(self.converted, list({each.match.converted: None for each in trials}), given)
        return {
            each.name: each.match.to_source(result, each.actual.shape)
            for each in trials
            if (result := results.get(each.match.converted)) is not None and result.size == each.actual.size
        }


def _given(trials: Sequence[Trial]) -> Tensors:
    return {name: value for trial in trials for name, value in trial.as_read(trial.inputs).items()}


def _kernels(trials: Sequence[Trial], sign: int) -> Tensors:
    return {
        op: kernel.values if kernel.doubt is None or not sign else (kernel.values * (1 + sign * kernel.doubt))
        for trial in trials
        for op, kernel in trial.kernels.items()
    }


def _scores(trial: Trial) -> set[str]:
    return {name for op in trial.source_segment.ops if is_selection(op) for name in op.inputs}


def _inner_tensors(trial: Trial) -> list[str]:
    ops, scores = trial.source_segment.ops, _scores(trial)
    return [
        name for op in ops for name in op.outputs if name != trial.name and (op.family not in INERT or name in scores)
    ]


def _some(noises: Sequence[TensorNoise], needed: Sequence[str] | set[str]) -> list[_Nudge]:
    """One nudge for each, since a moved tensor hides what was done to those before it."""
    stride = math.ceil(len(noises) / _MAX_TENSORS) or 1
    chosen = [each for at, each in enumerate(noises) if at % stride == 0 or each.name in needed]
    return [_Nudge([each], stride) for each in sorted(chosen, key=lambda each: each.name not in needed)[:_MAX_TENSORS]]


def _float_noise(name: str, values: Array, trial: Trial, is_score: bool) -> TensorNoise | None:
    with np.errstate(all="ignore"):
        sizes = _finite(np.abs(values))
        typical = float(np.median(sizes[sizes > 0])) if (is_score or trial.rounding.unseen) and sizes.any() else 0.0
        if is_score:  # Even scores that are equal, or zero, may be taken in any order.
            return TensorNoise(name, values, trial.rounding.roundoff * (sizes + (typical or 1e-20)))
        if _is_exact(values.ravel()[:BLOCK], trial) and _is_exact(values, trial) and not _only_sums_products(trial):
            return None  # Masks, counts and ids are exact in any float type.
    sizes *= trial.rounding.roundoff
    sizes += trial.rounding.unseen * typical
    return TensorNoise(name, values, sizes)


def _finite(sizes: Array) -> Array:
    return np.asarray(sizes if np.isfinite(sizes.max(initial=0)) else np.nan_to_num(sizes, posinf=0))


def _is_exact(values: Array, trial: Trial) -> bool:
    is_whole = values.dtype.kind == "f" and np.array_equal(values, np.rint(values))
    return (is_whole and not trial.rounding.has_halves) or bool(np.isin(_finite(np.abs(values)), (0, 1)).all())


def _only_sums_products(trial: Trial) -> bool:
    """Such a sum rounds by the size of its terms, even if its input is exact and they cancel."""
    ops = [op for op in trial.source_segment.ops if op.family not in INERT]
    return bool(ops) and all(op.family in (OpFamily.CONV, OpFamily.DENSE) and op.weights for op in ops)


def _moved(nudge: _Nudge, draw: int, sign: int) -> Tensors:
    """Half of the noise is the same for all elements, as the rounding of a constant or of equal values is."""
    moved = {}
    for noise in nudge.noises:
        random = np.random.default_rng([draw, zlib.crc32(noise.name.encode(errors="replace"))])
        unit = random.standard_normal(noise.values.shape, np.float32)
        unit += np.float32(random.choice((-1, 1)))
        unit *= sign
        with np.errstate(all="ignore"):  # An attention mask is already at the end of its type's range.
            step = np.asarray(noise.deviation * unit)
            in_place = step if step.dtype == noise.values.dtype else None
            moved[noise.name] = np.asarray(np.add(noise.values, step, out=in_place), noise.values.dtype)
    return moved


def _with_whole_jumps(half: Array, up: Array, down: Array, unmoved: Array) -> Array:
    """A slope moves a result both ways, by half of the difference each. A tie jumps one way, by all of it."""
    nearer = np.minimum(*(np.abs(np.subtract(each, unmoved, dtype=half.dtype)) for each in (up, down)))
    return np.asarray(np.fmax(half, 2 * half - nearer))


def _add(spread: _Spread, up: Array | None, down: Array | None, weight: float, in_source: bool) -> None:
    trial = spread.trial
    if up is None or down is None or not up.shape == down.shape == trial.actual.shape:
        return
    if spread.deviation is None:
        spread.deviation = np.zeros(up.shape, np.float64 if up.dtype.itemsize > 4 else np.float32)
    picks, wide = any(map(is_selection, trial.source_segment.ops)), np.result_type(up, np.float32)
    for block in block_slices(up.shape, 2 * BLOCK):
        place: Any = (*block, ...)  # Even of a scalar, that gives an array.
        moved: Any = np.False_
        with np.errstate(all="ignore"):
            half = np.abs(np.subtract(up[place], down[place], dtype=wide)) / 2
            if in_source and trial.expected.dtype.kind == "f":
                half = _with_whole_jumps(half, up[place], down[place], trial.expected[place])
            if not np.isfinite(half.max(initial=0)):
                half, moved = np.nan_to_num(half, posinf=0), ~np.isfinite(half) & np.isfinite(trial.expected[place])
            if picks:
                sizes = np.abs(trial.expected[place]) + trial.excess.signal_rms if up.dtype.kind == "f" else 0
                moved = moved | (half > _MOVED * trial.rounding.roundoff * sizes)
                half = np.where(moved, 0, half)
            before = np.square(spread.deviation[place], dtype=np.float64)
            spread.deviation[place] = np.sqrt(before + weight * np.square(half, dtype=np.float64))
        if moved.any():
            spread.moved = np.zeros(up.shape, bool) if spread.moved is None else spread.moved
            spread.moved[place] |= moved
