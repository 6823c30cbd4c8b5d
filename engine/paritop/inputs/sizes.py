"""Giving sizes to dynamic axes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from paritop.core.counterparts import InputMapping
from paritop.core.layouts import SQUEEZED, Shape
from paritop.core.tensors import Dim, TensorSpec

_MAX_NAMED = 12


class AxisKind(Enum):
    BATCH = auto()
    IMAGE = auto()
    LENGTH = auto()


class DynamicSizes(NamedTuple):
    """What dynamic axes are set to."""

    batch: int
    image: int
    length: int
    later_inputs_are_state: bool = False
    """Only the first input has a length. The others' dynamic axes follow the batch, as in a recurrent state."""
    named: tuple[tuple[str, int], ...] = ()
    """The sizes of axes that have these names."""


USUAL_SIZES = (
    DynamicSizes(1, 64, 16),
    DynamicSizes(1, 224, 128),
    DynamicSizes(1, 3, 1024),
    DynamicSizes(1, 640, 16000),
    DynamicSizes(1, 1, 1),
    *(DynamicSizes(1, size, size) for size in (512, 256, 400, 320, 160, 80, 32)),
)


def first_sizes(named: Iterable[int], inputs: Sequence[TensorSpec]) -> Iterator[DynamicSizes]:
    """The sizes to try in turn until both models run. `named` are the constants in their graphs."""
    pairs = (each for spec in inputs for each in zip(spec.shape or (), spec.example_shape or (), strict=False))
    if of_example := {name: size for name, size in pairs if isinstance(name, str)}:
        yield USUAL_SIZES[0]._replace(named=tuple(of_example.items()))
    from_graphs = [DynamicSizes(1, min(size, 1024), size) for size in sorted(set(named), reverse=True)[:_MAX_NAMED]]
    for later_inputs_are_state in (False, True):
        for sizes in (*USUAL_SIZES, *from_graphs):
            yield sizes._replace(later_inputs_are_state=later_inputs_are_state)


def second_sizes(first: DynamicSizes) -> list[DynamicSizes]:
    """Other sizes to try in turn, for the samples that show whether a size was baked into the conversion."""
    if first.named:
        scaled = [
            first._replace(named=tuple((name, math.ceil(size * factor)) for name, size in first.named))
            for factor in (1.5, 2, 0.5)
        ]
        return [*scaled, *second_sizes(first._replace(named=())), first._replace(named=())]
    return [
        first._replace(batch=2, image=first.image * 3 // 2, length=first.length * 3 // 2),
        first._replace(batch=2),
        first._replace(image=first.image * 2, length=first.length * 2),
    ]


def shared_dims(input_mapping: InputMapping) -> tuple[Dim, ...] | None:
    """The source's dimensions, with the sizes that the conversion has fixed and the names that only it has."""
    own, other = input_mapping.source.shape, input_mapping.converted.shape if input_mapping.converted else None
    if own is not None and input_mapping.converted and input_mapping.converted.item_ranks:
        # The conversion declares no sizes, so it promises only those that it was converted with.
        return input_mapping.source.example_shape or tuple(
            1 if kind is AxisKind.BATCH and not isinstance(dim, int) else dim
            for dim, kind in zip(own, axis_kinds([own])[0], strict=True)
        )
    if other is None or input_mapping.layout is SQUEEZED:
        return own
    converted = input_mapping.layout.restore(other)
    if own is None:
        return converted
    return tuple(b if isinstance(b, int) or a is None else a for a, b in zip(own, converted, strict=True))


def axis_kinds(inputs: Sequence[Sequence[Dim]]) -> list[list[AxisKind]]:
    """What each axis of each input is taken for."""
    batches = {dims[0] for dims in inputs if len(dims) > 1 and isinstance(dims[0], str)}

    def kind(dims: Sequence[Dim], axis: int) -> AxisKind:
        is_first = axis == 0 and (len(dims) > 1 or (len(inputs) > 1 and dims[0] is None))
        if is_first or dims[axis] in batches or (axis == 0 and "batch" in str(dims[axis]).lower()):
            return AxisKind.BATCH
        return AxisKind.IMAGE if len(dims) >= 4 else AxisKind.LENGTH

    return [[kind(dims, axis) for axis in range(len(dims))] for dims in inputs]


def sized(inputs: Sequence[Sequence[Dim]], known: dict[str, int], sizes: DynamicSizes) -> list[Shape]:
    """Concrete shapes for the inputs. `known` has the sizes of named axes, and gains those that are chosen here."""
    by_kind = {AxisKind.BATCH: sizes.batch, AxisKind.IMAGE: sizes.image, AxisKind.LENGTH: sizes.length}
    shapes: list[Shape] = []
    known.update(dict(sizes.named) | known)
    for dims, kinds in zip(inputs, axis_kinds(inputs), strict=True):
        defaults = [sizes.batch if shapes and sizes.later_inputs_are_state else by_kind[kind] for kind in kinds]
        shapes.append(
            tuple(
                dim if isinstance(dim, int) else known.setdefault(dim, default) if dim else default
                for dim, default in zip(dims, defaults, strict=True)
            )
        )
    return shapes
