"""Probes for the sizes of the axes that both models declare dynamic."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from paritop.core.signature import SizeThreshold
from paritop.inputs.probe import Fill, Probe, probe_with_shapes
from paritop.inputs.recipes import InputRole
from paritop.inputs.samples import InputPlan, within_declared_limits
from paritop.inputs.sizes import AxisKind, axis_kinds, shared_dims
from paritop.probes.reach import Reach, out_of_reach
from paritop.verdict.evidence import Untested

_USUAL_LONGEST = 4097
"""The longest size tried for any constant of a graph.

Most are not lengths, so beyond this only those that the graph slices at or compares with are tried.
"""
_MAX_IMAGE_GROWTH = 4
_LONG = 16385
"""A long input that is always tried, since a graph can hide a length limit in any arithmetic."""
_LARGEST_BATCH = 64
"""A larger threshold is likely to be about another axis, if there is one. It is tried as a batch only if cheap."""
_MAX_ELEMENTS = 1 << 22
_MAX_NAMED = 12
_LONG_FOR_SPEECH = 301
"""The long input for text-to-speech, where each token becomes hundreds of audio samples."""
_LEAST_MARGIN = 16
"""A probe must exceed a threshold by at least one part in this many."""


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


@dataclass(frozen=True)
class _Group:
    """Axes of one kind that are resized together."""

    axes: Sequence[_Axis]
    plans: Sequence[InputPlan]
    reach: Reach

    @property
    def kind(self) -> AxisKind:
        return self.axes[0].kind

    @property
    def usual(self) -> int:
        return max(axis.size for axis in self.axes)

    @property
    def least(self) -> int:
        return 1 if self.kind is AxisKind.BATCH else max(each.windows.least for each in self.reach.signatures)

    def each_alone(self) -> list["_Group"]:
        keys = dict.fromkeys(axis.key for axis in self.axes)
        return [replace(self, axes=[axis for axis in self.axes if axis.key == key]) for key in keys]

    def largest(self, for_threshold: bool) -> int:
        elements = max(math.prod(axis.plan.shape) for axis in self.axes)
        growth = min(self.reach.growth(for_threshold), _MAX_ELEMENTS / elements)
        tokens = self.reach.most_tokens(for_threshold)
        if self.kind is AxisKind.IMAGE:
            sides = max(sum(other.plan is axis.plan for other in self.axes) for axis in self.axes)
            # Attention over a picture's patches grows with the square of its area.
            side = min(growth, math.inf if tokens == math.inf else _MAX_IMAGE_GROWTH**2) ** (1 / sides)
            return int(self.usual * (side if for_threshold else min(growth ** (1 / 2) / 2, _MAX_IMAGE_GROWTH)))
        longest = self.longest_attended(for_threshold) if self.kind is AxisKind.LENGTH else _MAX_ELEMENTS
        return int(min(self.usual * growth, longest))

    def longest_attended(self, for_threshold: bool) -> int:
        stride = max(each.windows.stride for each in self.reach.signatures)
        return int(min(self.reach.most_tokens(for_threshold) * stride, _MAX_ELEMENTS))

    def probes(self, *sizes: int) -> tuple[Probe, ...]:
        """A probe for each of these sizes that is new, and within the bounds that both models declare."""
        new = (size for size in sizes if size >= self.least and any(axis.size != size for axis in self.axes))
        return tuple(self._probe(size) for size in new if self.is_claimed(size))

    def is_claimed(self, size: int) -> bool:
        return within_declared_limits(self._at_size(size))

    def _at_size(self, size: int) -> list[InputPlan]:
        changed = {(axis.plan.name, axis.position) for axis in self.axes}
        return [
            replace(plan, shape=tuple(size if (plan.name, at) in changed else own for at, own in enumerate(plan.shape)))
            for plan in dict.fromkeys(axis.plan for axis in self.axes)
        ]

    def _probe(self, size: int) -> Probe:
        probe = probe_with_shapes(self._at_size(size))
        # Unmask the whole of the resized input, and set any length input to its new size.
        free = [plan for plan in self.plans if plan.is_free and self.kind is AxisKind.LENGTH]
        fills = [Fill(plan.name, (plan.kept,)) for plan in free if plan.recipe.role is InputRole.MASK]
        fills += [Fill(plan.name, (size,)) for plan in free if plan.recipe.role is InputRole.LENGTH]
        is_whole = len(self.axes) == sum(axis.kind is self.kind for axis in _dynamic_axes(self.plans))
        words = {AxisKind.BATCH: f"a batch of {size}", AxisKind.LENGTH: f"a length of {size}"}.get(self.kind)
        return replace(probe, description=words if words and is_whole else probe.description, fills=tuple(fills))


def size_probes(plans: Sequence[InputPlan], reach: Reach) -> Iterator[tuple[Probe, ...] | Untested]:
    """The probes of all dynamic axes. Of each tuple, only the first that the source accepts is needed."""
    axes = _dynamic_axes(plans)
    groups = [_Group(own, plans, reach) for kind in AxisKind if (own := [axis for axis in axes if axis.kind is kind])]
    for group in groups:
        yield from (group.probes(*sizes) for sizes in _usual_sizes(group))
        if group.kind is not AxisKind.BATCH and len(alone := group.each_alone()) > 1:
            yield alone[0].probes(group.usual * 3 // 2)
        for threshold, is_shared in reach.thresholds():
            if group.kind is not AxisKind.BATCH:
                yield from _around(threshold, is_shared, group)
            elif threshold.is_table:
                continue
            elif len(groups) == 1 or threshold.value < (
                _LARGEST_BATCH if is_shared else group.largest(for_threshold=False)
            ):
                yield from _around(replace(threshold, stride=1), is_shared, group)
        if group.kind is AxisKind.LENGTH:
            long = min(_LONG, group.largest(for_threshold=False), group.longest_attended(for_threshold=False) // 2)
            specs = [axis.plan.input_mapping.source for axis in group.axes]
            long = min(long, _LONG_FOR_SPEECH) if any(spec.sets_sizes and spec.id_limit for spec in specs) else long
            yield group.probes(*(size for times in (1, 4, 16) if (size := int(long // times)) > 4 * group.usual))


def _dynamic_axes(plans: Sequence[InputPlan]) -> list[_Axis]:
    """The axes that can be resized, leaving out any whose name a model or the user has fixed on some input."""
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


def _usual_sizes(group: _Group) -> Iterator[Sequence[int]]:
    if group.kind is AxisKind.BATCH:
        yield 3, 2
        return
    usual, largest, signatures = group.usual, group.largest(for_threshold=False), group.reach.signatures
    yield [usual + 1 + usual % 2]
    yield [max(usual // 2, group.least)] if group.kind is AxisKind.IMAGE else range(group.least, group.least + 3)
    by_windows = {size for each in signatures for size in each.windows.sizes_near(usual)}
    yield from (
        [size] for size in sorted(by_windows, reverse=True) if size <= max(group.largest(for_threshold=True), 2 * usual)
    )
    own, other = (set(each.named_sizes) for each in signatures)
    cuts = set(signatures[0].cuts) - other | set(signatures[1].cuts) - own
    if group.kind is AxisKind.IMAGE:  # Most of the constants count channels.
        own, other = ({size for size in each if size >= usual // 2} for each in (own - other, other - own))
    ordinary = min(largest, max(_USUAL_LONGEST, 2 * usual + 1))
    # A conversion that is right up to some length is wrong at the longest that the source takes.
    ends = {
        size + step for size in own | other for step in (0, 1) if size + step <= (largest if size in cuts else ordinary)
    }
    yield sorted((size for size in ends if size > usual), reverse=True)
    named = [size + step for size in (*sorted(own ^ other), *sorted(own & other)) for step in (0, 1, -1)]
    named = [size for size in dict.fromkeys(named) if 1 < size <= ordinary and size not in (usual, usual + 1)]
    for size, spent in list(zip(named, itertools.accumulate(named), strict=True))[:_MAX_NAMED]:
        if spent <= ordinary // 4:
            yield [size]


def _around(threshold: SizeThreshold, is_shared: bool, group: _Group) -> Iterator[tuple[Probe, ...] | Untested]:
    """Probes on both sides of a size threshold. In a picture it may count the rows, the columns, or all positions."""
    stride, readings = threshold.stride, [(threshold.value, group)]
    if len(alone := group.each_alone()) > 1:
        readings += [(threshold.value, each) for each in alone]
    if group.kind is AxisKind.IMAGE and not threshold.is_table:
        readings.append((math.isqrt(threshold.value), group))
        yield group.probes(*(max(group.least, stride) * times for times in (1, 2)))
    is_reached = False
    for count, axes in readings:
        at, largest = count * stride, axes.largest(for_threshold=not is_shared)
        beyond = at + stride + group.least - 1
        # One position beyond a window differs too faintly to be seen, so a probe must go well past a threshold.
        further = min(at * 3 // 2, largest)
        is_reached |= max(beyond, at + at // _LEAST_MARGIN) <= largest or not axes.is_claimed(beyond)
        for size in (beyond, further, at, at - stride):
            if beyond <= largest:
                yield tuple(replace(each, reaches_new_code=not is_shared) for each in axes.probes(size))
    if not is_reached:
        yield out_of_reach(f"a size of over {threshold.value * stride}", is_shared)
