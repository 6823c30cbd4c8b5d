"""Folding the layers by the modules that compute them."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from paritop.results import Layer


class LayerRow(NamedTuple):
    positions: Sequence[int]
    module: str = ""
    """Set if the row stands for a folded module."""


def modules_of(layer: Layer) -> list[str]:
    """The modules around a layer, the outermost first. Other exporters than PyTorch's put them in the tensor's name."""
    if layer.module:
        return [layer.module[: end.start()] for end in re.finditer(r"\.|$", layer.module)]
    return [layer.source[: end.start()] for end in re.finditer(r"(?<=.)/", layer.source)]


def folded_rows(modules: Sequence[Sequence[str]], positions: Iterable[int], folded: Collection[str]) -> list[LayerRow]:
    """The rows of the layers. Those that follow each other in one folded module share a row.

    `modules` are those of each layer.
    """
    rows = []
    for module, run in groupby(positions, lambda at: next((each for each in modules[at] if each in folded), "")):
        members = list(run)
        rows += [LayerRow(members, module)] if module else [LayerRow([at]) for at in members]
    return rows


def next_level(modules: Sequence[Sequence[str]], folded: Collection[str]) -> set[str]:
    """The modules to fold so that fewer rows are left than now. After the outermost ones it is none again."""
    everything = range(len(modules))
    now = len(folded_rows(modules, everything, folded))
    for depth in reversed(range(max(map(len, modules), default=0))):
        level = {each[depth] for each in modules if depth < len(each)}
        if 1 < len(folded_rows(modules, everything, level)) < 0.8 * now:
            return level
    return set()
