"""Which of a check's samples the ranking is tried on. A few often hold most of the error, and those say most."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from paritop.checks.result_builder import RankedSample
from paritop.results import HarmedClass
from paritop.verdict.limits import EXACT_DB

_EVEN_SHARE = 0.1
"""The share of the weight that is spread evenly over all samples."""
_MOST_WEIGHT = 20.0
"""The cap on a sample's error, as a multiple of the median, so that one outlier does not dominate."""
_HARMED_SAMPLE_STRIDE = 4


def error_weights(samples: Sequence[RankedSample], signature: str) -> dict[int, float]:
    """A weight for each sample, by its number: about its error divided by the mean error."""
    own = [each for each in samples if each.mapping.source.name == signature]
    noise = {
        each.position: 10 ** (-float(np.clip(min(each.snr_db.values(), default=0), 0, EXACT_DB)) / 10)
        for each in [each for each in own if not each.stress] or own
    }
    most = _MOST_WEIGHT * statistics.median(noise.values())
    noise = {number: min(each, most) for number, each in noise.items()}
    mean = statistics.fmean(noise.values())
    return {number: _EVEN_SHARE + (1 - _EVEN_SHARE) * noise[number] / mean for number in sorted(noise)}


def telling_first(weights: Mapping[int, float], harmed: Iterable[HarmedClass]) -> list[int]:
    """The order in which to use samples: drawn by their weights, with every fourth from a class that is harmed."""
    examples = list(dict.fromkeys(index for each in harmed for index in each.examples if index in weights))
    waits = dict(zip(weights, np.random.default_rng(0).exponential(size=len(weights)), strict=True))
    order = sorted(weights.keys() - examples, key=lambda number: waits[number] / weights[number])
    for at, number in enumerate(examples):
        order.insert(_HARMED_SAMPLE_STRIDE * at, number)
    return order
