"""Which of a source's modules is at fault, from the inner tensors of both sides at one step."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paritop.core.tensors import Array
from paritop.core.watching import KEPT_ELEMENTS, InnerTensor
from paritop.layers.stepped.watched import Seen
from paritop.metrics.tensor_error import TensorError
from paritop.verdict import limits

Runs = Sequence[Sequence[Seen]]
_SKETCH = 256
_SOME_LIKENESS_DB = 6.0
"""Unrelated tensors of one size agree to about -3 dB."""
_SURELY_ALIKE_DB = 40.0


@dataclass(frozen=True)
class Counterpart:
    """A tensor of the source, and the conversion's that comes nearest."""

    own: Seen
    other: Seen | None
    error: TensorError
    noise_db: float
    """What rounding leaves of it."""
    in_other_order: bool = False

    @property
    def tensor(self) -> InnerTensor:
        return self.own.tensor

    @property
    def allowed_db(self) -> float:
        return allowed_db(self.noise_db)

    @property
    def agrees(self) -> bool:
        return self.other is not None and self.error.snr_db >= self.allowed_db

    @property
    def is_alike(self) -> bool:
        return self.error.snr_db >= _SOME_LIKENESS_DB


@dataclass(frozen=True)
class Culprit:
    module: str
    first: Counterpart
    """The first tensor that neither agrees nor leads to one that does."""
    is_sure: bool
    """The conversion is known to have a counterpart of it."""


def allowed_db(noise_db: float) -> float:
    """An error is a fault if it is far beyond what rounding, drawn at random, does to the same tensor."""
    return min(noise_db - limits.BEYOND_CHANCE_DB, limits.EXACT_DB)


def error_of(expected: Array, actual: Array) -> TensorError:
    """Where the source has no number, anything will do."""
    known = np.isfinite(expected)
    return TensorError.between(expected[known], actual[known])


def find_counterparts(source: Runs, jittered: Runs, copy: Runs, alternative: Runs) -> list[list[Counterpart]]:
    """`alternative` is empty, or the copy with other values for the constants that are not known exactly."""
    by_size: defaultdict[int, list[Seen]] = defaultdict(list)
    for each in (each for run in copy for each in run):
        by_size[math.prod(each.tensor.shape)].append(each)
    pools = {size: _Pool(found) for size, found in by_size.items()}
    moved = {(each.file, each.tensor.name): each.values for run in alternative for each in run}

    def counterpart(own: Seen, shaken: Seen | None) -> Counterpart:
        is_same = shaken is not None and shaken.values.shape == own.values.shape
        noise_db = error_of(own.values, shaken.values).snr_db if shaken and is_same else math.inf
        if not (pool := pools.get(math.prod(own.tensor.shape))):
            return Counterpart(own, None, TensorError(-math.inf, math.inf, math.inf), noise_db)
        found = pool.nearest(own, noise_db, in_other_order=False)
        if not found.agrees and math.prod(own.tensor.shape) <= KEPT_ELEMENTS and np.isfinite(own.values).all():
            # Sorting brings any two tensors nearer, so only float32's own agreement counts.
            ordered = pool.nearest(own, noise_db, in_other_order=True)
            found = ordered if ordered.error.snr_db >= max(ordered.allowed_db, limits.EXACT_PART_DB) else found
        if found.other and (other := moved.get((found.other.file, found.other.tensor.name))) is not None:
            uncertain_db = with_uncertainty(noise_db, error_of(found.other.values, other).snr_db)
            return Counterpart(own, found.other, found.error, uncertain_db, found.in_other_order)
        return found

    with np.errstate(all="ignore"):
        return [
            [counterpart(own, shaken[at] if at < len(shaken) else None) for at, own in enumerate(run)]
            for run, shaken in zip(source, jittered, strict=True)
        ]


def with_uncertainty(noise_db: float, alternative_db: float) -> float:
    """A rewrite may be a few times as far off as other values for its constants are, and must still be alike."""
    rewrite_db = max(alternative_db - 20 * math.log10(limits.REWRITE_FACTOR), limits.ALIKE_DB)
    return min(noise_db, rewrite_db + limits.BEYOND_CHANCE_DB)


class _Pool:
    """The conversion's tensors of one size."""

    def __init__(self, tensors: Sequence[Seen]) -> None:
        self._tensors, size = tensors, len(tensors[0].values)
        self._places = np.linspace(0, size - 1, min(size, _SKETCH)).astype(int)
        self._sketches: dict[bool, Array] = {}

    def nearest(self, own: Seen, noise_db: float, in_other_order: bool) -> Counterpart:
        def arranged(each: Seen) -> Array:
            return np.sort(each.values) if in_other_order else each.values

        if in_other_order not in self._sketches:
            self._sketches[in_other_order] = np.stack([arranged(each)[self._places] for each in self._tensors])
        expected = arranged(own)
        sketch = expected[self._places].astype(np.float64)
        gaps = np.square(self._sketches[in_other_order] - sketch).sum(1, where=np.isfinite(sketch))
        other = self._tensors[int(np.nan_to_num(gaps, nan=np.inf).argmin())]
        return Counterpart(own, other, error_of(expected, arranged(other)), noise_db, in_other_order)


def find_culprit(runs: Sequence[Sequence[Counterpart]], logits_differ: bool) -> Culprit | None:
    """Unless the logits differ, only a tensor that is surely a counterpart is evidence."""
    cleared = [_cleared(run) for run in runs]
    kinds: defaultdict[str, list[bool]] = defaultdict(list)
    for run, flags in zip(runs, cleared, strict=True):
        for each in (each for each, is_cleared in zip(run, flags, strict=True) if is_cleared):
            kinds[_kind(each.tensor)].append(each.agrees)
    for run, flags in zip(runs, cleared, strict=True):
        read = {at for each in run for at in each.tensor.reads}
        for at, each in ((at, each) for at, each in enumerate(run) if not flags[at]):
            tensor, elsewhere = each.tensor, kinds[_kind(each.tensor)]
            is_sure = any(elsewhere) if elsewhere else each.is_alike
            is_own = tensor.name == tensor.module  # And not what its own code gives to another module.
            is_aside = at not in read or (not tensor.reads and (not is_own or "Rotary" in tensor.op))
            if not logits_differ:
                if is_sure and each.error.snr_db >= _SURELY_ALIKE_DB and _persists(run, at):
                    return Culprit(tensor.module, each, True)
            elif is_sure or not is_aside or at == len(run) - 1:
                is_inner = is_own and tensor.reads and at in read and not _has_parts(run, tensor.module)
                widens = is_inner and not is_sure
                return Culprit(tensor.module.rpartition(".")[0] if widens else tensor.module, each, is_sure)
    return None


def _cleared(run: Sequence[Counterpart]) -> list[bool]:
    """Those that agree, or soon lead to one that does. The conversion has fused these away, or scales them later."""
    steps = [0 if each.agrees else math.inf for each in run]
    for at in reversed(range(len(run))):
        for read in run[at].tensor.reads:
            # What lies between may be a tensor that is no counterpart, but never one that is wrong.
            steps[read] = min(steps[read], steps[at] + 1)
    return [each <= limits.IGNORED_WITHIN for each in steps]


def _persists(run: Sequence[Counterpart], at: int) -> bool:
    """Whether what is computed from it is off too, which it is not behind a tensor that only looks like another."""
    return any(at in each.tensor.reads and not each.agrees and each.is_alike for each in run)


def _has_parts(run: Sequence[Counterpart], module: str) -> bool:
    return any(each.tensor.module.startswith(f"{module}.") for each in run)


def _kind(tensor: InnerTensor) -> str:
    """The same for the same tensor of every block."""
    return re.sub(r"\.\d+", "", tensor.name, count=1)
