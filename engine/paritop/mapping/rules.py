"""What may be matched with what: the converters' habits, overruled by whatever the user has declared."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from paritop.core.layouts import SAME, ChannelMove, Layout, batch_layouts, fit, layouts
from paritop.core.tensors import Dim, TensorSpec
from paritop.mapping import names

MAX_SEARCHED_RANK = 6


@dataclass(frozen=True)
class MappingRules:
    """Which names and layouts may be matched, given the two formats and paritop.toml."""

    move: ChannelMove
    names: Mapping[str, str] = field(default_factory=dict)
    """The declared name in the conversion for each tensor of the source."""
    declared: Mapping[str, Layout] = field(default_factory=dict)
    any_order: frozenset[str] = frozenset()
    """Tensors for which every order of the axes is tried. That only ever serves to explain a failure."""
    ignores_names: bool = False
    """Shapes and values alone decide. That too only serves to explain a failure."""
    bridges_squares: bool = True
    """Whether to try moved channels even for a tensor whose shape already fits, as when its axes are equally long."""

    def for_outputs(self, inputs_moved: bool, any_output_moved: bool) -> "MappingRules":
        """The rules for outputs. Their channels may only have moved if the conversion shows a change of layout."""
        move = ChannelMove.NEVER if self.move is ChannelMove.NONE and not inputs_moved else self.move
        return replace(self, move=move, bridges_squares=inputs_moved or any_output_moved)

    def bind(self, sources: Sequence[TensorSpec], converted: Sequence[TensorSpec]) -> dict[str, TensorSpec]:
        """The counterparts that names settle, by source name."""
        if self.ignores_names:
            return {}
        by_name = {spec.name: spec for spec in converted}
        given = {spec.name: by_name[self.names[spec.name]] for spec in sources if self.names.get(spec.name) in by_name}
        rest = [spec for spec in sources if spec.name not in given]
        taken = {spec.name for spec in given.values()}
        return given | names.bind(rest, [spec for spec in converted if spec.name not in taken])

    def input_layouts(self, source: TensorSpec, converted: TensorSpec) -> list[Layout]:
        if converted.item_ranks and source.shape is not None and source.name not in self.declared:
            return batch_layouts(source.example_shape or source.shape, converted.item_ranks)
        return self.layouts(source.name, source.shape, converted.shape)

    def layouts(self, name: str, source: Sequence[Dim] | None, converted: Sequence[Dim] | None) -> list[Layout]:
        if layout := self.declared.get(name):
            return [layout] if layout.fits(source, converted) else []
        usual = layouts(source, converted, self.move)
        if not self.bridges_squares and SAME in usual:
            usual = [SAME]
        if name in self.any_order and source is not None and converted is not None:
            return usual + permutations(source, converted)
        return usual


def permuted(axes: tuple[int, ...] | None) -> Layout:
    """An order of the axes that no converter chooses on purpose."""
    return Layout(axes, "permuted")


def permutations(source: Sequence[Dim], converted: Sequence[Dim]) -> list[Layout]:
    """Every order of the source's axes that gives the conversion's shape."""
    if not 2 <= len(source) <= MAX_SEARCHED_RANK:
        return []
    every = (permuted(axes) for axes in itertools.permutations(range(len(source))))
    return [layout for layout in every if fit(layout.arrange(source), converted) >= 0]
