"""Which of a source's modules is at fault, from the inner tensors of both sides at one step."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from paritop.core.tensors import Array
from paritop.core.watching import KEPT_ELEMENTS, InnerTensor
from paritop.layers.stepped.watched import Seen
from paritop.metrics.tensor_error import TensorError
from paritop.verdict import limits

Runs = Sequence[Sequence[Seen]]
_SKETCH = 256
_SOME_LIKENESS_DB = 6.0
"""The least agreement at which two tensors count as alike. Unrelated ones of one size have about -3 dB."""
_SURELY_ALIKE_DB = 40.0


@dataclass(frozen=True)
class Counterpart:
    """A tensor of the source, and the conversion's that comes nearest."""

    own: Seen
    other: Seen | None
    error: TensorError
    noise_db: float
    """The agreement that rounding alone would leave."""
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
    """The module's first tensor that neither agrees nor leads to one that does."""
    is_sure: bool
    """The conversion is known to have a counterpart of that tensor."""


def allowed_db(noise_db: float) -> float:
    """The agreement below which an error is a fault: far below `noise_db`, which random rounding leaves."""
    return min(noise_db - limits.BEYOND_CHANCE_DB, limits.EXACT_DB)


def error_of(expected: Array, actual: Array) -> TensorError:
    """The error over the elements where the source is finite."""
    known = np.isfinite(expected)
    return TensorError.between(expected[known], actual[known])


def find_counterparts(source: Runs, jittered: Runs, copy: Runs, alternative: Runs) -> list[list[Counterpart]]:
    """For each of the source's inner tensors, the float copy's nearest. `jittered` is the source with rounding noise.

    `alternative` is empty, or the copy with other values for the constants that are not known exactly.
    """
    by_size: defaultdict[int, list[Seen]] = defaultdict(list)
    for each in (each for run in copy for each in run):
        by_size[math.prod(each.tensor.shape)].append(each)
    pools = {size: _Pool(found) for size, found in by_size.items()}
    moved = {(each.file, each.tensor.name): each.values for run in alternative for each in run}

    taken: set[int] = set()

    def counterpart(own: Seen, shaken: Seen) -> Counterpart:
        noise_db, size = error_of(own.values, shaken.values).snr_db, math.prod(own.tensor.shape)
        nothing = Counterpart(own, None, TensorError(-math.inf, math.inf, math.inf), noise_db)
        if not (pool := pools.get(size)):
            return nothing
        found = pool.nearest(own, noise_db, in_other_order=False)
        if not found.agrees and size <= KEPT_ELEMENTS and np.isfinite(own.values).all():
            # Sorting brings any two tensors nearer, so only float32's own agreement counts.
            ordered = pool.nearest(own, noise_db, in_other_order=True)
            found = ordered if ordered.error.snr_db >= max(ordered.allowed_db, limits.EXACT_DB) else found
        assert found.other
        if (other := moved.get((found.other.file, found.other.tensor.name))) is not None:
            found = replace(found, noise_db=with_uncertainty(noise_db, error_of(found.other.values, other).snr_db))
        if found.agrees:
            taken.add(id(found.other))
        return found if found.agrees or id(found.other) not in taken else nothing

    with np.errstate(all="ignore"):
        runs = zip(source, jittered, strict=True)
        return [[counterpart(*pair) for pair in zip(*run, strict=True)] for run in runs]


def with_uncertainty(noise_db: float, alternative_db: float) -> float:
    """`noise_db`, lowered to allow for uncertain constants.

    A tuned constant may cause a few times the error that the alternative values do, but the tensors must still be
    alike.
    """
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
    """The first module at fault. Unless the logits differ, only a tensor that surely has a counterpart counts."""
    cleared = [_cleared(run) for run in runs]
    kinds: defaultdict[str, list[bool]] = defaultdict(list)
    for run, flags in zip(runs, cleared, strict=True):
        for each in (each for each, is_cleared in zip(run, flags, strict=True) if is_cleared):
            kinds[_kind(each.tensor)].append(each.agrees)

    def is_sure(each: Counterpart) -> bool:
        """Whether the conversion is known to have a counterpart of this tensor, if only from another block."""
        return any(elsewhere) if (elsewhere := kinds[_kind(each.tensor)]) else each.is_alike

    for run, flags in zip(runs, cleared, strict=True):
        read = {at for each in run for at in each.tensor.reads}
        left = [(at, each) for at, each in enumerate(run) if not flags[at]]
        for at, each in left:
            tensor = each.tensor
            if not logits_differ:
                if is_sure(each) and each.error.snr_db >= _SURELY_ALIKE_DB and _persists(run, at):
                    return Culprit(tensor.module, each, True)
                continue
            is_own = tensor.name == tensor.module  # The module's output, and not a tensor that it passes to another.
            # Positions and masks come in many forms, and a fault in them shows in attention.
            is_aside = not tensor.module or (not tensor.reads and (not is_own or "Rotary" in tensor.op))
            if at == len(run) - 1 or is_sure(each) or (at in read and not is_aside):
                module, parent = tensor.module, tensor.module.rpartition(".")[0]
                if parent and is_own and tensor.reads and not is_sure(each) and not _has_parts(run, module):
                    module = parent  # It may be fused with what follows it.
                inside = (
                    one for place, one in left if place >= at and f"{one.tensor.module}.".startswith(f"{module}.")
                )
                shown = next(filter(is_sure, inside), None)
                return Culprit(module, shown or each, shown is not None)
    return None


def _cleared(run: Sequence[Counterpart]) -> list[bool]:
    """Whether each tensor agrees, or soon leads to one that does, as when it is fused away or scaled later."""
    steps = [0 if each.agrees else math.inf for each in run]
    for at in reversed(range(len(run))):
        for read in run[at].tensor.reads:
            steps[read] = min(steps[read], steps[at] + 1)
    return [each <= limits.IGNORED_WITHIN for each in steps]


def _persists(run: Sequence[Counterpart], at: int) -> bool:
    """Whether a tensor computed from this one is off too. After a false match, none is."""
    return any(at in each.tensor.reads and not each.agrees and each.is_alike for each in run)


def _has_parts(run: Sequence[Counterpart], module: str) -> bool:
    return any(each.tensor.module.startswith(f"{module}.") for each in run)


def _kind(tensor: InnerTensor) -> str:
    """A tensor's name without its block's number."""
    return re.sub(r"\.\d+", "", tensor.name, count=1)
