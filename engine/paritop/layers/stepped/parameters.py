"""The constants of one file of a decoder, against the source's parameters."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from paritop.core.graph import Graph, NumberType
from paritop.core.mapped_arrays import ArrayReader, store
from paritop.core.requests import StoredConstants
from paritop.core.tensors import Array, Tensors
from paritop.core.watching import Modules
from paritop.layers.constants import comparison
from paritop.layers.constants.comparison import ConstantsComparison, ReadConstants, new_file
from paritop.layers.faults import differing_constant
from paritop.layers.models.graph_index import GraphIndex
from paritop.layers.stepped.conversion import WrongConstant
from paritop.layers.stepped.rescaling import restore_rescaled
from paritop.layers.stepped.tables import match_table, ropes_of

_JOINED = (("q", "k", "v"), ("k", "v"), ("gate", "up"))
"""The name prefixes of the projections that converters fuse into one."""
_VARIANT_MARK = "#"
"""Separates a parameter's name from a suffix that says how it was rearranged."""


@dataclass(frozen=True)
class FileConstants:
    compared: ConstantsComparison
    wrong: list[WrongConstant]
    suspects: list[WrongConstant]
    unproved_tables: list[str]
    """Embedding tables that match no parameter. A run tests all of a kernel, but only a few rows of a table."""


def compare_parameters(source: Modules, stored: StoredConstants, graph: GraphIndex, folder: Path) -> FileConstants:
    read, ropes, constants = ArrayReader(), ropes_of(source), comparison.stored_constants(stored, graph)
    windows = {each for key, each in source.text_config.items() if "window" in key and type(each) is int}
    tables = {name: fit for name, one in constants.items() if (fit := match_table(name, one, ropes, windows))}
    places = {place: name for name, place in reversed(source.parameters.items())}  # Tied ones count once.
    own = StoredConstants({name: place for place, name in places.items()}, {}, {})
    others = {name: place for name, place in stored.values.items() if name not in tables}
    stored_values = {name: constants[name].values for name in others if name in constants}
    parameters = {name: read(place) for name, place in own.values.items()}
    rearranged = dict(_rearranged(source, parameters, stored_values))
    compared, _ = comparison.compare_stored(
        ReadConstants(Graph(ops=()), own),
        rearranged,
        StoredConstants(others, stored.max_errors, {}),
        graph,
        new_file(folder),
    )
    restore_rescaled(compared, constants, parameters | rearranged, new_file(folder))
    wrong, suspects = list[WrongConstant](), list[WrongConstant]()
    with new_file(folder).open("wb") as file:
        for name, table in tables.items():
            if table.finding:
                wrong.append(WrongConstant(name=name, parameter=table.parameter, finding=table.finding))
            elif table.exact is not None and constants[name].stored_as.rounds:
                compared.restored[name] = store(table.exact.reshape(constants[name].values.shape), file)
    for each in compared.differing:
        named = replace(each, source_name=each.source_name.partition(_VARIANT_MARK)[0])
        found = WrongConstant(name=each.name, parameter=named.source_name, finding=differing_constant(named))
        is_tunable = constants[each.name].max_error is not None
        # A constant that differs all over may have been folded or tuned, so what it computes decides.
        (wrong if 2 * each.count < each.size and (each.rows or not is_tunable) else suspects).append(found)
    looked_up = {op.operands[0] for op in (*graph.whole.ops, *graph.whole.bodies) if op.ids}
    unproved = [name for name in compared.unmatched if name in looked_up and _holds_weights(graph, name)]
    return FileConstants(compared, wrong, suspects, unproved)


def _holds_weights(graph: GraphIndex, name: str) -> bool:
    constant = graph.whole.constants[name]
    return constant.stored_as is not NumberType.WHOLE and len(constant.shape) > 1


def _rearranged(source: Modules, parameters: Tensors, stored: Tensors) -> Iterator[tuple[str, Array]]:
    """The forms that converters give parameters: plus one, padded, split or fused. Each has a made-up name."""
    sizes = {each.size for each in stored.values()}
    siblings: defaultdict[tuple[str, str], dict[str, Array]] = defaultdict(dict)
    for name, values in parameters.items():
        path, _, role = name.rpartition(".")
        parent, _, module = path.rpartition(".")
        siblings[parent, role][module.split("_")[0]] = values
        kind = source.types.get(path, "")
        if "Norm" in kind and role == "weight":  # Gemma stores its norms' weights minus one.
            yield f"{name}{_VARIANT_MARK}plus one", values + np.float32(1)
        elif "Embedding" in kind or module == "lm_head":
            for other, padded in stored.items() if values.ndim == 2 else ():
                for table in (each for each in (padded, padded.T) if each.shape[1:] == values.shape[1:]):
                    if len(values) < len(table) < 1.1 * len(values):
                        yield f"{name}{_VARIANT_MARK}{other}", np.concatenate([values, table[len(values) :]], dtype="f")
        elif module.startswith(("qkv", "gate_up")):
            config = source.text_config
            heads = config.get("num_attention_heads") or 1
            shares = (heads, *[config.get("num_key_value_heads") or heads] * 2) if "qkv" in module else (1, 1)
            ends = [len(values) * each // sum(shares) for each in itertools.accumulate(shares)]
            yield from ((f"{name}{_VARIANT_MARK}{at}", part) for at, part in enumerate(np.split(values, ends[:-1])))
    for ((parent, role), found), names in itertools.product(siblings.items(), _JOINED):
        parts = [found[each] for each in names if each in found]
        fits = len(parts) == len(names) and len({each.shape[1:] for each in parts}) == 1
        if fits and sum(math.prod(each.shape) for each in parts) in sizes:
            yield f"{parent}.{''.join(names)} {role}", np.concatenate(parts)
