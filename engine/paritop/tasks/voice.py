"""Sound that a model makes, compared by its spectra. A small change of phase ruins the decibels, and is not heard."""

import numpy as np

from paritop.core.tensors import Array
from paritop.data.preprocessing.sounds import mel_power
from paritop.results import ChangedSample, TaskKind, TaskResult
from paritop.tasks.scorer import ScoredSample, TaskScorer, certainty, changed
from paritop.verdict.chance import Tally
from paritop.verdict.limits import ALIKE_SPECTRA_DB, LENGTH_SLACK
from paritop.verdict.task_rule import TaskTallies

_RATE, _WINDOW, _HOP, _BANDS = 22050, 1024, 256, 40
"""The settings of the mel spectrogram.

At another sample rate, bands and frames differ a little, on both sides alike.
"""
_RANGE_DB = 60.0
"""Anything this much quieter than the loudest band counts as silence."""
_MOST_DRIFT = 64
"""How many frames the alignment may stray from a steady change of pace."""


class VoiceScorer(TaskScorer):
    def __init__(self) -> None:
        self._distances: list[Array] = []
        self._alike: list[int] = []
        self._length_changes: list[float] = []
        self._changed: list[ChangedSample] = []

    def add(self, sample: ScoredSample) -> None:
        source, converted = (np.nan_to_num(side[0]).ravel() for side in (sample.source, sample.converted))
        powers = [mel_power(each, _RATE, _WINDOW, _HOP, _BANDS).T for each in (source, converted)]
        floor = max(float(powers[0].max()), 1e-10) * 10 ** (-_RANGE_DB / 10)
        distances = aligned_distances(*(10 * np.log10(np.maximum(each, floor)) for each in powers))
        longer = converted.size / source.size - 1
        self._distances.append(distances)
        self._length_changes.append(longer)
        self._alike.append(int((distances <= ALIKE_SPECTRA_DB).sum()) if abs(longer) <= LENGTH_SLACK else 0)
        if differing := 1 - self._alike[-1] / len(distances):
            words = f"{differing:.0%} of its frames differ, and its length by {longer:+.1%}"
            self._changed.append(changed(sample.index, sample.item, "its sound", words, differing))

    def result(self) -> tuple[TaskResult, TaskTallies]:
        frames, alike = [len(each) for each in self._distances], self._alike
        mean = sum(float(each.sum()) for each in self._distances) / max(sum(frames), 1)
        tallies, length = TaskTallies(Tally.of(alike, frames)), max(self._length_changes, key=abs, default=0.0)
        result = TaskResult(
            kind=TaskKind.VOICE,
            samples=len(frames),
            agreement=tallies.agreement.share,
            changed=tuple(self._changed),
            summary=f"{sum(alike)} of {sum(frames)} frames have spectra within {ALIKE_SPECTRA_DB:g} dB, "
            f"and the mean distance is {mean:.1f} dB",
            figures={"spectral_distance_db": mean, "length_change": length},
            certainty=certainty(tallies, len(frames), "sounds"),
        )
        return result, tallies


def aligned_distances(source: Array, converted: Array) -> Array:
    """For each frame of the source, the RMS distance to the conversion's frame that dynamic time warping gives it.

    From one to the next, the conversion's frame stays or moves on by one or two, so that no long part is skipped.
    """
    converted = converted[: 2 * len(source) - 1]
    count, pace = len(converted), (len(converted) - 1) / max(len(source) - 1, 1)
    totals, steps = np.where(np.arange(count) == 0, 0.0, np.inf), []
    for at, frame in enumerate(source):
        near = slice(max(round(at * pace) - _MOST_DRIFT, 0), round(at * pace) + _MOST_DRIFT + 1)
        before = np.stack([np.pad(totals, (move, 0), constant_values=np.inf)[:count][near] for move in range(3)])
        own = np.sqrt(np.square(converted[near] - frame).mean(axis=1))
        totals = np.full(count, np.inf)
        totals[near] = before.min(axis=0) + own
        steps.append((near.start, before.argmin(axis=0), own))
    place, found = int(np.flatnonzero(np.isfinite(totals))[-1]), []
    for start, moves, own in reversed(steps):
        found.append(own[place - start])
        place -= moves[place - start]
    return np.array(found[::-1])
