"""The rearrangements that converters make on purpose, and no others."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from paritop.core.tensors import Array, Dim

Shape = tuple[int, ...]
_SPACE = {3: "W", 4: "HW", 5: "DHW"}


class ChannelMove(Enum):
    """Which way the channel axis may have gone between two formats."""

    TO_LAST = auto()
    TO_FIRST = auto()
    NONE = auto()
    """Both formats have their channels in one place, so they moved only if the shapes leave no other choice."""
    NEVER = auto()
    """Two files of one format have one layout."""


def move_between(before: bool, after: bool) -> ChannelMove:
    """The channel move between two formats. The arguments say whether each has its channels last."""
    return ChannelMove.NONE if before == after else ChannelMove.TO_LAST if after else ChannelMove.TO_FIRST


@dataclass(frozen=True)
class Layout:
    """The conversion holds the source's tensor transposed by `axes`, perhaps with other axes of size 1."""

    axes: Shape | None = None
    label: str = ""
    adds_batch: bool = False
    """The whole tensor is one item, so the conversion gets it as a batch of one."""

    @classmethod
    def of_letters(cls, source: str, converted: str) -> "Layout":
        return cls(tuple(map(source.index, converted)), f"{source} to {converted} as declared")

    @property
    def moves_axes(self) -> bool:
        return self.axes is not None and not are_in_order(self.axes)

    def fits(self, source: Sequence[Dim] | None, converted: Sequence[Dim] | None) -> bool:
        if self.axes and any(dims is not None and len(dims) != len(self.axes) for dims in (source, converted)):
            return False
        return source is None or converted is None or fit(self.arrange(source), converted) >= 0

    def to_converted(self, array: Array) -> Array:
        return array.transpose(self.axes) if self.axes else array[None] if self.adds_batch else array

    def to_source(self, array: Array, shape: Shape) -> Array:
        if not self.axes:
            return array.reshape(shape)
        return array.transpose([self.axes.index(axis) for axis in range(array.ndim)])

    def arrange(self, dims: Sequence[Dim]) -> tuple[Dim, ...]:
        return tuple(dims[axis] for axis in self.axes) if self.axes else tuple(dims)

    def restore(self, dims: Sequence[Dim]) -> tuple[Dim, ...]:
        """The inverse of `arrange`."""
        return tuple(dims[self.axes.index(axis)] for axis in range(len(dims))) if self.axes else tuple(dims)


SAME = Layout()
SQUEEZED = Layout(label="axes of size 1 differ")


def layouts(source: Sequence[Dim] | None, converted: Sequence[Dim] | None, move: ChannelMove) -> list[Layout]:
    """Every layout that fits the two shapes, likeliest first."""
    if source is None or converted is None:
        return [SAME]
    options = [SAME]
    if (rank := len(source)) >= 3:
        space = _SPACE.get(rank, "." * (rank - 2))
        last = Layout((0, *range(2, rank), 1), f"NC{space} to N{space}C")
        first = Layout((0, rank - 1, *range(1, rank - 1)), f"N{space}C to NC{space}")
        if move in (ChannelMove.TO_LAST, ChannelMove.TO_FIRST):
            options.insert(0, last if move is ChannelMove.TO_LAST else first)
        elif move is ChannelMove.NONE and fit(source, converted) < 0:
            options = [last] if rank == 3 else [last, first]
    fits = {option: fit(option.arrange(source), converted) for option in options}
    if (best := max(fits.values())) >= 0:
        found = [option for option, fit in fits.items() if fit == best]
        return [SAME] if SAME in found and sum(dim != 1 for dim in source[1:]) <= 1 else found
    solid, solid_converted = ([dim for dim in dims if dim != 1] for dims in (source, converted))
    return [SQUEEZED] if solid == solid_converted and all(isinstance(dim, int) for dim in solid) else []


def batch_layouts(source: Sequence[Dim], item_ranks: Sequence[int]) -> list[Layout]:
    """The ways to bring the batch first, for a conversion that takes one item at a time. The likeliest is first."""
    whole = [Layout(label="with no batch axis", adds_batch=True)] if max(len(source), 1) in item_ranks else []
    if len(source) - 1 not in item_ranks:
        return whole
    if source[0] == 1 or not isinstance(source[0], int):
        return [SAME, *whole]
    second = [Layout((1, 0, *range(2, len(source))), "batch second to batch first")] if source[1] == 1 else []
    return [*whole, *second, SAME]


def fit(source: Sequence[Dim], converted: Sequence[Dim]) -> int:
    """How many fixed sizes agree, or -1 if the shapes cannot be the same."""
    if len(source) != len(converted):
        return -1
    fixed = [a == b for a, b in zip(source, converted, strict=True) if isinstance(a, int) and isinstance(b, int)]
    return len(fixed) if all(fixed) else -1


def picture_size(shape: Shape) -> tuple[int, int]:
    """The width and the height of a batch of pictures in either layout. It has fewer channels than rows or columns."""
    height, width = shape[2:] if shape[1] <= shape[3] else shape[1:3]
    return width, height


def letters(rank: int, channels_last: bool) -> str:
    """The usual names of the axes."""
    if rank not in _SPACE:
        return "ABCDEFGH"[:rank]
    return f"N{_SPACE[rank]}C" if channels_last else f"NC{_SPACE[rank]}"


def show_shape(dims: Sequence[Dim] | None) -> str:
    if dims is None:
        return "any shape"
    return "x".join(str(dim) if isinstance(dim, int) else "?" for dim in dims) or "scalar"


def are_in_order(axes: Shape) -> bool:
    """Whether transposing by these axes moves nothing."""
    return axes == tuple(sorted(axes))
