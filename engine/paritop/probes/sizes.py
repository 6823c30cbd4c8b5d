"""Probes for the sizes of the axes that both models declare dynamic."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from paritop.core.layouts import show_shape
from paritop.core.model import Signature
from paritop.inputs.recipes import InputRole
from paritop.inputs.samples import InputPlan, within_declared_limits
from paritop.inputs.sizes import AxisKind, axis_kinds, shared_dims
from paritop.probes.probe import Fill, Probe, ProbeKind, kept

_MAX_LENGTH = 4097
_MAX_IMAGE_GROWTH = 4
_MAX_WORK_BYTES = 4 << 30
"""The model's size times how much larger its input gets. It stands for the time of a run, and is the same anywhere."""
_MAX_ELEMENTS = 1 << 22
_MAX_NAMED, _MAX_TRIED = 12, 6
_NAMED_INPUTS = 2


@dataclass(frozen=True)
class _Axis:
    plan: InputPlan
    position: int
    kind: AxisKind
    key: object
    """Axes with the same key must have the same size."""

    @property
    def size(self) -> int:
        return self.plan.shape[self.position]


def size_probes(
    plans: Sequence[InputPlan], signatures: tuple[Signature, Signature], model_bytes: int
) -> Iterator[tuple[Probe, ...]]:
    """Of each tuple, only the first that the source takes is needed."""
    axes = _dynamic_axes(plans)
    for kind in AxisKind:
        if not (group := [axis for axis in axes if axis.kind is kind]):
            continue
        usual = max(axis.size for axis in group)
        for sizes in _sizes(kind, usual, _largest(group, usual, model_bytes), signatures):
            if probes := [_resized(plans, group, size, _words(kind, size)) for size in sizes if _allows(group, size)]:
                yield tuple(probes)
        keys = list(dict.fromkeys(axis.key for axis in group))
        if kind is not AxisKind.BATCH and len(keys) > 1:
            one = [axis for axis in group if axis.key == keys[0]]
            if _allows(one, size := usual * 3 // 2):
                yield (_resized(plans, one, size, ""),)


def probe_of_shapes(plans: Sequence[InputPlan], usual: Sequence[InputPlan]) -> Probe:
    """For other plans of the same inputs."""
    return _of_shapes([plan for plan, other in zip(plans, usual, strict=True) if plan.shape != other.shape])


def _of_shapes(changed: Sequence[InputPlan]) -> Probe:
    words = " and ".join(f"{plan.label} of shape {show_shape(plan.shape)}" for plan in changed[:_NAMED_INPUTS])
    return Probe(words, shapes=tuple((plan.name, plan.shape) for plan in changed))


def _dynamic_axes(plans: Sequence[InputPlan]) -> list[_Axis]:
    """Without those whose name one of the models, or the user, has given a size on some input."""
    axes, fixed = [], set()
    for plan in plans:
        dims, declared = shared_dims(plan.input_mapping) or (), plan.input_mapping.source.shape or ()
        fixed |= {name for name, dim in zip(declared, dims, strict=False) if isinstance(dim, int) or not plan.is_free}
    every = [shared_dims(plan.input_mapping) or () for plan in plans]
    for plan, dims, kinds in zip(plans, every, axis_kinds(every), strict=True):
        for position, (dim, kind) in enumerate(zip(dims, kinds, strict=True)):
            if plan.is_free and not isinstance(dim, int) and (dim is None or dim not in fixed):
                axes.append(_Axis(plan, position, kind, dim or (len(dims), position)))
    return axes


def _largest(group: Sequence[_Axis], usual: int, model_bytes: int) -> int:
    growth = min(_MAX_WORK_BYTES / (model_bytes or 1), _MAX_ELEMENTS / max(math.prod(a.plan.shape) for a in group))
    if group[0].kind is AxisKind.IMAGE:
        return int(usual * min(math.sqrt(growth) / 2, _MAX_IMAGE_GROWTH))
    return min(int(usual * growth), max(_MAX_LENGTH, 2 * usual + 1))


def _sizes(kind: AxisKind, usual: int, largest: int, signatures: tuple[Signature, Signature]) -> Iterator[list[int]]:
    if kind is AxisKind.BATCH:
        yield [3, 2]
        return
    yield [usual + 1 + usual % 2]
    yield [usual // 2] if kind is AxisKind.IMAGE else [1, 2, 3]
    own, other = (set(each.named_sizes) for each in signatures)
    if kind is AxisKind.IMAGE:  # Most of the constants count channels, and a picture must be large enough to pool.
        own, other = ({size for size in each if size >= usual // 2} for each in (own - other, other - own))
    # A conversion that is right up to some length is wrong at the longest that the source takes.
    longest = sorted({size + step for size in own | other for step in (0, 1)}, reverse=True)
    yield [size for size in longest if usual < size <= largest][:_MAX_TRIED]
    named = [size + step for size in (*sorted(own ^ other), *sorted(own & other)) for step in (0, 1, -1)]
    named = [size for size in dict.fromkeys(named) if 1 < size <= largest and size not in (usual, usual + 1)]
    for size, spent in list(zip(named, itertools.accumulate(named), strict=True))[:_MAX_NAMED]:
        if spent <= largest // 4:
            yield [size]


def _allows(group: Sequence[_Axis], size: int) -> bool:
    """Whether the size is new, and within the bounds that either model declares."""
    return size > 0 and any(axis.size != size for axis in group) and within_declared_limits(_at_size(group, size))


def _at_size(group: Sequence[_Axis], size: int) -> list[InputPlan]:
    changed = {(axis.plan.name, axis.position) for axis in group}
    return [
        replace(plan, shape=tuple(size if (plan.name, at) in changed else own for at, own in enumerate(plan.shape)))
        for plan in dict.fromkeys(axis.plan for axis in group)
    ]


def _words(kind: AxisKind, size: int) -> str:
    return {AxisKind.BATCH: f"a batch of {size}", AxisKind.LENGTH: f"a length of {size}"}.get(kind, "")


def _resized(plans: Sequence[InputPlan], group: Sequence[_Axis], size: int, description: str) -> Probe:
    probe = _of_shapes(_at_size(group, size))
    # All of a longer input counts, and a length cannot be more than there is.
    free = [plan for plan in plans if plan.is_free and group[0].kind is AxisKind.LENGTH]
    fills = [Fill(plan.name, (kept(plan),)) for plan in free if plan.recipe.role is InputRole.MASK]
    fills += [Fill(plan.name, (size,)) for plan in free if plan.recipe.role is InputRole.LENGTH]
    kind = ProbeKind.SMALL if all(size < axis.size for axis in group) else ProbeKind.PLAIN
    return replace(probe, description=description or probe.description, kind=kind, fills=tuple(fills))
