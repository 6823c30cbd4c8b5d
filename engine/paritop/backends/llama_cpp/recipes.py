"""The few ways in which llama.cpp's converter makes a tensor from a source's parameters.

They are tried on every tensor, whatever the architecture. One that fits may still be the wrong one for its place, and
the float copy, which follows it, then shows that.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

import gguf
import numpy as np

from paritop.backends.llama_cpp.model_file import GgufFile
from paritop.backends.llama_cpp.rounding import GgufRows, RowComparison
from paritop.core.mapped_arrays import ArrayInFile, ArrayReader
from paritop.core.tensors import Array

_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")
_JOINED = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
_VALUES: dict[str, Callable[[Array], Array]] = {
    "": lambda x: x,
    "plus 1": lambda x: x + 1,
    "-exp": lambda x: -np.exp(x),
}
_TURNED = re.compile(r"\.attn_([qk])(_norm)?\.")


@dataclass(frozen=True)
class Recipe:
    parameters: tuple[str, ...]
    """The source's parameters that are concatenated, with {} for the number of the block."""
    transposed: bool = False
    regrouped: bool = False
    """Queries, keys and values alternate by head in the source, and come one after the other here."""
    part: int = 0
    """Of a larger parameter it takes the first rows (0), the last (-1) or those before them (-2)."""
    alternate: bool = False
    """It takes every second row of a larger parameter."""
    turned: tuple[int, int, int] | None = None
    """The size of a head, how much of it RoPE turns, and how often the two halves of that are interleaved."""
    values: str = ""

    def named(self, tensor: str) -> list[str]:
        return [each.replace("{}", block_of(tensor)) for each in self.parameters]


def block_of(name: str) -> str:
    return found[0] if (found := _NUMBER.search(name)) else ""


def role_of(name: str) -> str:
    """A tensor's name with {} for the number of its block."""
    return _NUMBER.sub("{}", name, 1)


class Recipes:
    def __init__(self, file: GgufFile, parameters: Mapping[str, ArrayInFile]) -> None:
        self._file, self._parameters = file, parameters
        self._by_block = defaultdict[str, list[str]](list)
        for name in parameters:
            self._by_block[block_of(name)].append(role_of(name))

    def follow(self, recipe: Recipe, stored: GgufRows, read: ArrayReader) -> RowComparison | None:
        """Compare a tensor with what a recipe makes of the source. None if that has another shape."""
        places = [self._parameters.get(name) for name in recipe.named(stored.name)]
        tables = [_as_table(read(each), stored.width, recipe.transposed) if each else None for each in places]
        if not (found := [each for each in tables if each is not None]) or len(found) < len(tables):
            return None
        ends = np.cumsum([each.size // stored.width for each in found])
        if (order := self._order(recipe, stored, int(ends[-1]))) is None:
            return None

        def rows(which: Array | slice) -> Array:
            wanted = order[which]
            if len(found) == 1:
                return _VALUES[recipe.values](_take(found[0], wanted))
            values, holders = np.empty((len(wanted), stored.width), np.float32), ends.searchsorted(wanted, "right")
            for at in np.unique(holders):
                values[holders == at] = _take(found[at], wanted[holders == at] - (ends[at - 1] if at else 0))
            return values

        return RowComparison(stored, rows, len(order))

    def _order(self, recipe: Recipe, stored: GgufRows, count: int) -> Array | None:
        """Which of the source's rows each of the tensor's is."""
        experts = stored.shape[0] if len(stored.shape) == 3 else 1
        if count % experts:
            return None
        order, size = np.arange(count).reshape(experts, -1), stored.count // experts
        if recipe.regrouped:
            queries, keys = (self._heads(kind, stored) for kind in "qk")
            if not keys or count % (queries + 2 * keys) or queries % keys or experts > 1:
                return None
            heads = order.reshape(keys, queries // keys + 2, -1)
            order = np.concatenate([heads[:, :-2], heads[:, -2], heads[:, -1]], None)[None]
        if (spare := order.shape[1] - size) < 0:  # A vocabulary is padded.
            is_padded = not block_of(stored.name) and stored.count == self._file.vocabulary
            return order[0] if is_padded and recipe == Recipe(recipe.parameters) else None
        start = order.shape[1] + recipe.part * size if recipe.part else 0
        if start < 0 or (recipe.part and not spare) or (recipe.alternate and spare != size):
            return None
        order = order[:, -recipe.part :: 2] if recipe.alternate else order[:, start : start + size]
        if order.size != stored.count or (recipe.turned and size % recipe.turned[0]):
            return None
        if recipe.turned:
            head, turned, times = recipe.turned
            places, woven = np.arange(head), np.arange(turned).reshape(2, -1).T.ravel()
            for _ in range(abs(times)):
                places[:turned] = places[woven if times > 0 else woven.argsort()]
            order = order.reshape(-1, head)[:, places]
        return order.ravel()

    def _heads(self, kind: str, stored: GgufRows) -> int:
        queries = self._file.setting("attention.head_count", 0)
        count = queries if kind == "q" else self._file.setting("attention.head_count_kv", queries)
        return int(count[int(block_of(stored.name) or 0)] if isinstance(count, list) else count)

    def usual_turn(self, stored: GgufRows) -> tuple[int, int, int] | None:
        """How the converter orders these rows for a RoPE that turns neighbours."""
        if not (kind := _TURNED.search(stored.name)) or not (heads := self._heads(kind[1], stored)):
            return None
        head = (
            stored.count
            if kind[2] and stored.count == self._file.setting("attention.key_length")
            else stored.count // heads
        )
        turned = min(self._file.setting("rope.dimension_count", head), head)
        return (head, turned, 1) if turned and turned % 2 == 0 else None

    def named_for(self, stored: GgufRows) -> list[Recipe]:
        """The recipes that copy, unchanged, a parameter that the gguf package maps to this tensor."""
        kind, _, suffix = role_of(stored.name).rpartition(".")
        tails = _source_names().get(kind, set())
        names = self._by_block[block_of(stored.name)]
        return [Recipe((each,)) for each in names if _tail(each.removesuffix(f".{suffix}")) in tails]

    def all_for(self, stored: GgufRows) -> Iterator[Recipe]:
        """All the recipes to try for a tensor, the likeliest first."""
        names = dict.fromkeys([*self._by_block[block_of(stored.name)], *self._by_block[""]])
        groups = [each.parameters for each in self.named_for(stored)] + [(each,) for each in names]
        for first, *others in _JOINED:
            groups += [(each, *(each.replace(first, other) for other in others)) for each in names if first in each]
        experts = defaultdict[str, list[str]](list)
        for name in (each for each in names if "expert" in each and block_of(each)):
            experts[role_of(name)].append(name)
        groups += [tuple(sorted(each, key=lambda name: int(block_of(name)))) for each in experts.values()]
        turns: list[tuple[int, int, int] | None] = [None]
        if usual := self.usual_turn(stored):  # And the ways in which that has gone wrong.
            heads = (stored.count // max(self._heads(kind, stored), 1) for kind in "qk")
            turns += [(*usual[:2], times) for times in (1, -1, 2)]
            turns += [(each, each, 1) for each in heads if each and each % 2 == 0]
        parts = ((0, False), (-1, False), (-2, False), (0, True), (-1, True))
        for group, transposed in itertools.product(dict.fromkeys(groups), (False, True)):
            plain = Recipe(group, transposed)
            if not self._has_width(plain, stored):
                continue
            values = list(_VALUES) if stored.kind.name == "F32" and len(group) == 1 else [""]
            for regrouped, (part, alternate), turned, how in itertools.product((False, True), parts, turns, values):
                yield replace(plain, regrouped=regrouped, part=part, alternate=alternate, turned=turned, values=how)

    def _has_width(self, recipe: Recipe, stored: GgufRows) -> bool:
        place = self._parameters.get(recipe.named(stored.name)[0])
        shaped = np.broadcast_to(0, place.shape) if place else None
        return shaped is not None and _as_table(shaped, stored.width, recipe.transposed) is not None


def _as_table(values: Array, width: int, transposed: bool) -> Array | None:
    """A parameter with rows of this width on its last axis. None if it has no such axis."""
    if width == 1:
        return values.reshape(-1, 1) if values.squeeze().ndim < 2 and not transposed else None
    if transposed:
        return values.swapaxes(-1, -2) if values.ndim > 1 and values.shape[-2] == width else None
    return np.atleast_2d(values) if values.shape[-1:] == (width,) else None


def _take(table: Array, rows: Array) -> Array:
    is_run = table.ndim == 2 and bool((np.diff(rows) == 1).all())
    found = table[rows[0] : rows[-1] + 1] if is_run else table[np.unravel_index(rows, table.shape[:-1])]
    return np.ascontiguousarray(found, np.float32)


def _tail(name: str) -> str:
    """The end of a parameter's name. What comes before depends on the class that the model was saved from."""
    return name.partition("{}.")[2] or name.rpartition(".")[2]


@cache
def _source_names() -> dict[str, set[str]]:
    known = gguf.TensorNameMap.mappings_cfg | gguf.TensorNameMap.block_mappings_cfg
    return {
        gguf.TENSOR_NAMES[kind].replace("{bid}", "{}"): {_tail(each.replace("{bid}", "{}")) for each in names}
        for kind, names in known.items()
        if kind in gguf.TENSOR_NAMES
    }
