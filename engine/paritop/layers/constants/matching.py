"""What one constant of the conversion is: the source's, rounded; rewritten on purpose; or something else.

A value is only ever put back if it is about as near to the file's as rounding leaves it. So a wrong guess here can hide
no fault: a kernel that is transposed or scaled comes back transposed or scaled, and the test of the graph finds that.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from paritop.core.tensors import Array
from paritop.layers.constants import factors
from paritop.layers.constants.bias_correction import CorrectableBias
from paritop.layers.constants.search import Origin, SourceConstants
from paritop.layers.constants.stored import StoredConstant
from paritop.metrics.decibels import power
from paritop.metrics.tensor_error import agreement_db
from paritop.verdict import limits

_LARGEST_TO_COPY = 1 << 26
"""A larger constant is only compared as it is, since each other attempt takes several copies of it."""
_VALUES_LOOKED_AT = 4096


class Relation(Enum):
    ROUNDED = auto()
    """It is the source's, perhaps rearranged or with a norm folded in, and rounded to the nearest or not at all."""
    REWRITTEN = auto()
    """A quantizer has tuned it, and left it about as near to the source's as rounding would."""
    RESCALED = auto()
    """It is the source's with factors that the source does not have, which other constants may undo."""
    UNMATCHED = auto()
    """The converter has worked it out in some other way, or it is wrong. What it computes decides."""


@dataclass(frozen=True)
class Mismatch:
    """A constant that is surely one of the source's, and differs from it in some elements."""

    source_name: str
    source_values: Array
    """The source's values, in the conversion's shape."""
    differs: Array
    is_rescaled: bool = False
    """It is the source's times one factor."""


@dataclass(frozen=True)
class ConstantMatch:
    relation: Relation
    restored: Array | None = None
    """The values before rounding. None if the file's own values are exact, or are all that is known."""
    alternative: Array | None = None
    """Other values that are as plausible, if the unrounded ones are not known exactly."""
    mismatch: Mismatch | None = None


def match_constant(
    name: str, constant: StoredConstant, source: SourceConstants, as_bias: CorrectableBias | None = None
) -> ConstantMatch:
    rounds, origins = constant.stored_as.rounds, source.likeliest(constant.held)
    if fitting := [each for each in origins if constant.reshaped(each.values.shape).is_rounding_of(each.values)]:
        return _match_nearest(constant, fitting) if rounds else ConstantMatch(Relation.ROUNDED)
    values = constant.values
    if values.size > 1 and values.min() == values.max() and rounds:  # A scalar that the converter has broadcast.
        single = StoredConstant(values.ravel()[:1], constant.stored_as, constant.half_steps().ravel()[:1])
        found = match_constant(name, single, source)
        restored, other = (
            None if each is None else np.full(values.shape, each[0]) for each in (found.restored, found.alternative)
        )
        return ConstantMatch(found.relation, restored, other)
    if as_bias and (exact := as_bias.by_rounding(origins)) is not None:
        return ConstantMatch(Relation.REWRITTEN, exact)
    if not rounds and origins and _is_plainly_folded(constant, origins[0], source):
        return ConstantMatch(Relation.ROUNDED)
    untried, tried = itertools.tee(each for origin in origins for each in _with_folds(constant, origin, source))
    if match := _match_rounded_or_tuned(constant, untried):
        return match
    candidates = list(tried)
    mismatch = _mismatch(constant, candidates) or _mismatch_by_name(name, constant, source)
    if not rounds:
        return ConstantMatch(Relation.UNMATCHED, mismatch=mismatch)
    if values.size <= _LARGEST_TO_COPY:
        if match := _rescaled(constant, origins):
            return replace(match, mismatch=_scaled(constant, candidates) or mismatch)
        for origin in source.assembled(values):
            match = _match_rounded_or_tuned(constant, [*_with_folds(constant, origin, source)]) or _rescaled(
                constant, [origin]
            )
            if match:
                return replace(match, mismatch=mismatch)
    restored, alternative = None, constant.dithered()
    if mismatch:
        restored = np.where(mismatch.differs, values, mismatch.source_values)
        alternative = np.where(mismatch.differs, alternative, restored)
    return ConstantMatch(Relation.UNMATCHED, restored, alternative, mismatch)


def _match_nearest(constant: StoredConstant, fitting: Sequence[Origin]) -> ConstantMatch:
    """Restore the nearest of the source's constants that fit, with another as the alternative if that is unsure.

    A few numbers can fit by chance, and so can the wrong one of two constants that differ by less than a step.
    """
    shape = constant.held.shape
    nearest, *others = (each.values.reshape(shape) for each in fitting)
    others += [constant.values] if constant.held.size < limits.LEAST_SLICE else []
    if not others:
        return ConstantMatch(Relation.ROUNDED, nearest)
    distances = [power(np.nan_to_num(each - nearest, posinf=0, neginf=0).clip(-1, 1)) for each in others]
    if max(distances) <= (limits.FP32_ROUNDOFF * limits.CANCELLATION) ** 2 * power(nearest.clip(-1, 1)):
        return ConstantMatch(Relation.ROUNDED, nearest)
    return ConstantMatch(Relation.ROUNDED, nearest, others[int(np.argmax(distances))])


def _is_plainly_folded(constant: StoredConstant, origin: Origin, source: SourceConstants) -> bool:
    """Whether every element of a float32 kernel is the source's with one norm folded in, as most are."""
    if not _may_fold(origin):
        return False
    own = constant.reshaped(origin.values.shape)
    return any(map(own.is_rounding_of, factors.folded_at_a_glance(origin.values, own.values, source)))


def _may_fold(origin: Origin) -> bool:
    return origin.values.ndim > 1 and origin.values.dtype.kind == "f" and origin.values.size <= _LARGEST_TO_COPY


def _with_folds(constant: StoredConstant, origin: Origin, source: SourceConstants) -> Iterator[Origin]:
    yield origin
    if _may_fold(origin):
        rounded = constant.values.reshape(origin.values.shape)
        yield from (Origin(origin.name, each) for each in factors.folded(origin.values, rounded, source))


def _match_rounded_or_tuned(constant: StoredConstant, candidates: Iterable[Origin]) -> ConstantMatch | None:
    shape, rounds = constant.values.shape, constant.stored_as.rounds
    one_by_one, candidates = itertools.tee(candidates)  # Each takes time to make, and the first ones usually fit.
    for exact in (each.values for each in one_by_one):
        if constant.reshaped(exact.shape).is_rounding_of(exact):
            return ConstantMatch(Relation.ROUNDED, exact.reshape(shape) if rounds else None)
    for name, exact in candidates if rounds and constant.values.size <= _LARGEST_TO_COPY else ():
        if (wrong := constant.reshaped(exact.shape).blocks_beyond_tuning(exact)) is not None:
            exact, wrong = exact.reshape(shape), wrong.reshape(shape)
            if not wrong.any():
                return ConstantMatch(Relation.REWRITTEN, exact)
            mismatch = Mismatch(name, exact, wrong) if name else None
            return ConstantMatch(Relation.UNMATCHED, np.where(wrong, constant.values, exact), mismatch=mismatch)
    return None


def _rescaled(constant: StoredConstant, origins: Sequence[Origin]) -> ConstantMatch | None:
    """Match a constant with fitted factors, as cross-layer equalisation and AWQ leave it.

    There may be one factor, or one for each output channel, each input channel or both.
    """
    for exact in (each.values.astype(np.float32) for each in origins[:2]):
        own, shape = constant.reshaped(exact.shape), constant.values.shape
        long = [axis for axis, size in enumerate(exact.shape) if exact.size >= limits.LEAST_SLICE * size]
        pairs = [(first, second) for first in long for second in long if first < second]
        for axes in ((None,), *((axis,) for axis in long), *pairs):
            if (wrong := own.blocks_beyond_tuning(fit := factors.fitted(exact, own.values, axes))) is not None:
                fits = fit, factors.refitted(fit, own.half_steps(), axes)
                restored, alternative = (np.where(wrong, own.values, each).reshape(shape) for each in fits)
                return ConstantMatch(Relation.RESCALED, restored, alternative)
    return None


def _mismatch(constant: StoredConstant, candidates: Sequence[Origin]) -> Mismatch | None:
    """Identify a constant that differs in part: most of it, or a whole row, agrees with one of the source's."""
    shape = constant.values.shape
    for name, exact in (each for each in candidates if each.name):
        agrees = constant.reshaped(exact.shape).agreement(exact)
        lines = [agrees.all(axis, keepdims=True) for axis in {0, agrees.ndim - 1}]
        sure = agrees if agrees.mean() > 1 / 2 else agrees & max(lines, key=np.count_nonzero)
        counts = np.unique(exact[sure][:_VALUES_LOOKED_AT], return_counts=True)[1]
        is_all_but_equal = (
            agrees.mean() >= 1 - limits.OUTLIER_SHARE and counts.sum() - counts.max() >= limits.ENOUGH_VALUES
        )
        if len(counts) >= limits.DISTINCT_VALUES or is_all_but_equal:
            return Mismatch(name, exact.reshape(shape), ~agrees.reshape(shape))
    return None


def _scaled(constant: StoredConstant, candidates: Sequence[Origin]) -> Mismatch | None:
    """Identify a kernel that is the source's times one factor, which is clearly not 1 and is not the source's own."""
    for name, exact in (each for each in candidates[:1] if each.name and each.values.ndim > 1):
        own = constant.reshaped(exact.shape)
        scaled = factors.fitted(exact, own.values, [None])
        if own.is_rewriting_of(scaled) and agreement_db(exact, scaled) < limits.ALIKE_DB + limits.WORSE_DB:
            return Mismatch(
                name, exact.reshape(constant.values.shape), ~own.agreement(exact).reshape(constant.values.shape), True
            )
    return None


def _mismatch_by_name(name: str, constant: StoredConstant, source: SourceConstants) -> Mismatch | None:
    """Identify a constant by its name and shape, since a table may share no values with the source's."""
    exact = source.constants.get(name)
    if exact is None or exact.shape != constant.values.shape or exact.size < limits.ENOUGH_VALUES:
        return None
    return Mismatch(name, exact, ~constant.agreement(exact))
