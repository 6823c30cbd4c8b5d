"""Finding the cheapest mix that passes, with few real files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from paritop.advice.mixed_files import Judged, MixedFiles, runs_for_file
from paritop.advice.mixes import Mix
from paritop.core.activations import Activations
from paritop.errors import ModelError, RunnerLostError
from paritop.metrics.decibels import decibels
from paritop.results import Verdict

EXPECTED_FILES = 5
_STEP_DB, _LEAST_STEP_DB = 3.0, 1.0
_SHORT_STEPS = 4
"""After so many files the steps grow."""
_MAX_STEP_PRICE = 1.0
"""A step ends early once it has cost this much."""
_SLOWDOWN = 1.5
"""How many times slower than float a 16-bit mix may be. It saves no size, so a slower one is of no use."""
_BEST_FIRST = (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL, Verdict.SKIPPED, Verdict.ERROR)


def best_of(points: Sequence[Judged]) -> Judged:
    """Of those with the best verdict, the cheapest that comes near the best."""

    def rank(point: Judged) -> int:
        return _BEST_FIRST.index(point.result.verdict if point.result else Verdict.INCONCLUSIVE)

    if not any(each.passed for each in points) and (right := [each for each in points if each.passes_on_exact_kernels]):
        return right[0]
    alike = [each for each in points if rank(each) == min(map(rank, points))]
    return next(each for each in alike if each.snr_db >= max(each.snr_db for each in alike) - _LEAST_STEP_DB)


@dataclass
class Search:
    files: MixedFiles
    mixes: Sequence[Mix]
    """The mixes by rising price. The first is the unchanged conversion."""
    points: dict[int, Judged]
    """The mixes that were judged, by their index in `mixes`."""
    others: list[Judged] = field(default_factory=list, init=False)

    @property
    def curve(self) -> list[Judged]:
        found = [self.points[at] for at in sorted(self.points)]
        for other in self.others:
            found.insert(next(at for at, each in enumerate(found) if each.mix.ops == other.mix.ops), other)
        return found

    async def all_of_them(self) -> Judged:
        for at in range(1, len(self.mixes) - 1):
            await self._try(at, len(self.mixes) - at - 2)
        return await self._finish(len(self.mixes) - 1)

    async def cheapest(self) -> Judged:
        """Search for the cheapest mix that passes.

        One file among several may pass by luck, so a pass counts only if the next, with less rounding, passes too.
        """
        while True:
            tried = sorted(self.points)
            failed = max(at for at in tried if not self.points[at].passed)
            passed = [at for at in tried if at > failed]
            if passed and (between := self._between(failed, passed[0])):
                await self._try(between, 1)
            elif len(passed) < 2 and tried[-1] < len(self.mixes) - 1:
                await self._try(self._after(tried[-1]), 1 if passed else max(EXPECTED_FILES - len(tried), 2))
            elif not passed:
                if (best := best_of([self.points[at] for at in tried])).model:
                    return best
                await self._finish(next(at for at in tried if self.points[at] is best))
            elif (found := await self._in_16_bits(passed[0])) or (found := await self._finish(passed[0])).passed:
                return found

    def _gain_db(self, start: int, end: int) -> float:
        return decibels(self.mixes[start].noise, self.mixes[end].noise)

    def _stops(self, start: int, end: int) -> list[int]:
        """The mixes between these two that are worth trying.

        New ranges cost little, so a run of them is tried as one.
        """
        mixes = self.mixes
        return [at for at in range(start + 1, end) if at == len(mixes) - 1 or not self._only_adds_range(at + 1)]

    def _only_adds_range(self, at: int) -> bool:
        before, mix = self.mixes[at - 1 : at + 1]
        return (before.ops, before.weights) == (mix.ops, mix.weights) and not mix.is_all_float

    def _after(self, start: int) -> int:
        result = self.points[start].result
        is_far = result is not None and result.verdict is Verdict.FAIL
        step = _STEP_DB * (1 + is_far) * 2 ** max(len(self.points) - _SHORT_STEPS, 0)
        for at in self._stops(start, len(self.mixes)):
            mix, gain = self.mixes[at], self._gain_db(start, at)
            is_costly = mix.price - self.mixes[start].price > _MAX_STEP_PRICE and len(self.points) <= _SHORT_STEPS
            if gain >= (_LEAST_STEP_DB if is_costly or not mix.ops else step):
                return at
        return len(self.mixes) - 1

    def _between(self, failed: int, passed: int) -> int | None:
        """A mix about halfway between a failure and a pass, if they are far apart."""
        middle = min(self._gain_db(failed, passed) / 2, _SHORT_STEPS * _STEP_DB)
        near = _STEP_DB * 3 / 4
        stops = self._stops(failed, passed)
        stops = [at for at in stops if min(self._gain_db(failed, at), self._gain_db(at, passed)) >= near]
        return min(stops, key=lambda at: abs(self._gain_db(failed, at) - middle), default=None)

    def _begin(self, step: str, further: int) -> None:
        samples, progress = self.files.check.outputs.evidence.base.samples, self.files.progress
        progress.expect((1 + further) * runs_for_file(samples) + runs_for_file(samples, whole_check=True))
        progress.begin(step)

    async def _try(self, at: int, further: int) -> None:
        self._begin(f"trying mixed file {len(self.points)}", further)
        self.points[at] = _judged(await self.files.judge(self.mixes[at]))

    async def _finish(self, at: int) -> Judged:
        if at and not (at in self.points and self.points[at].model):
            self._begin("checking the best file", -1)
            self.points[at] = _judged(await self.files.judge(self.mixes[at], whole_check=True))
        return self.points[at]

    async def _in_16_bits(self, at: int) -> Judged | None:
        """The same mix with integers throughout, if that passes too."""
        mix, is_calibrated = self.mixes[at], bool(self.files.copies.converted_side.graph.grids)
        if mix.is_all_float or not (self.files.has_16_bits and is_calibrated and mix.ops - mix.with_float_weights):
            return None
        mix, slowest = replace(mix, activations=Activations.INT16), _SLOWDOWN * (self.points[at].latency_ms or math.inf)
        self._begin("trying 16 bits in place of float", 0)
        try:
            found = await self.files.judge(mix, slowest_ms=slowest)
            if found and found.passed:
                self._begin("checking the best file", -1)
                found = await self.files.judge(mix, whole_check=True)
        except RunnerLostError:
            raise
        except ModelError:  # Its runtime lacks a kernel.
            return None
        self.others += filter(None, [found])
        return found if found and found.passed else None


def _judged(found: Judged | None) -> Judged:
    assert found
    return found
