"""All the constants of a pair, compared. What is to be put back into the float copy is left in files."""

import asyncio
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paritop.core.coded_array import CodedArray
from paritop.core.graph import Graph, NumberType, OpFamily
from paritop.core.mapped_arrays import ArrayInFile, ArrayReader, store
from paritop.core.requests import StoredConstants
from paritop.core.tensors import Array, Tensors
from paritop.layers.constants.bias_correction import CorrectableBias, correctable_biases
from paritop.layers.constants.folds import Line, folded_lines
from paritop.layers.constants.low_rank_correction import low_rank_corrections
from paritop.layers.constants.matching import Mismatch, Relation, match_constant
from paritop.layers.constants.search import SourceConstants
from paritop.layers.constants.stored import StoredConstant
from paritop.layers.models.graph_index import GraphIndex
from paritop.targets.inspected_model import InspectedModel

_LISTED_ROWS = 8


class ReadConstants(NamedTuple):
    """One model's stored constants, with its graph."""

    graph: Graph
    stored: StoredConstants
    found_before: set[bytes] | None = None
    """The digests of the constants of earlier float32 conversions that were found among these, which are added to.

    Converting again seldom changes a weight, and hashing one is several times quicker than finding it.
    """


@dataclass(frozen=True)
class DifferingConstant:
    """A constant that is surely one of the source's, and has other values in some of its elements."""

    name: str
    source_name: str
    source_values: ArrayInFile
    with_differences: ArrayInFile
    """The source's values, with the conversion's in the elements that differ."""
    count: int
    size: int
    rows: tuple[int, ...]
    """The first few rows that have a differing element. Empty if every row has one."""
    largest: float
    is_rescaled: bool


class _BorderShift(NamedTuple):
    """A bias shift that counts as bias correction, if its convolution's input turns out to be small enough."""

    bias: CorrectableBias
    least_border_share: float
    exact: ArrayInFile
    own: ArrayInFile


@dataclass
class ConstantsComparison:
    restored: dict[str, ArrayInFile] = field(default_factory=dict)
    alternatives: dict[str, ArrayInFile] = field(default_factory=dict)
    """Other plausible values for the constants that are not known exactly. See `ConstantMatch.alternative`."""
    differing: list[DifferingConstant] = field(default_factory=list)
    rewritten: dict[str, ArrayInFile] = field(default_factory=dict)
    """The constants that were taken to be tuned by a quantizer, each with the alternative to use if that is wrong."""

    inexact: set[str] = field(default_factory=set)
    """The constants that are not simply the source's, rounded or not."""
    unmatched: list[str] = field(default_factory=list)
    """The constants that could not be traced to the source's."""

    def without_rewrites(self) -> "ConstantsComparison":
        restored = {name: place for name, place in self.restored.items() if name not in self.rewritten}
        return ConstantsComparison(restored, self.alternatives | self.rewritten, self.differing, inexact=self.inexact)


def new_file(folder: Path) -> Path:
    return folder / uuid.uuid4().hex


async def computed_constants(source: InspectedModel, graph: GraphIndex) -> Tensors:
    """The tensors that the source computes from constants and shapes on every run, which a converter folds."""
    writers = {name: op for op in graph.whole.ops for name in op.outputs}
    on_inputs = set(graph.inputs)
    for op in graph.whole.ops:
        on_inputs.update(() if on_inputs.isdisjoint(op.operands) else op.outputs)
    ends = {name for op in graph.ops for name in op.operands}
    ends.update(name for op in graph.whole.ops if on_inputs & {*op.outputs} for name in {*op.inputs} - on_inputs)

    def is_new(name: str) -> bool:
        while name in writers and (writers[name].family is OpFamily.CAST or writers[name].kind == "transpose"):
            name = next(iter(writers[name].inputs), "")
        return name in writers and name not in graph.writer

    values = await source.compute_once(sorted(filter(is_new, ends)))
    return {name: each for name, each in values.items() if each.dtype.kind == "f" and each.size}


async def compare_constants(
    source: ReadConstants,
    computed: Tensors,
    converted: StoredConstants,
    graph: GraphIndex,
    on_sample: InspectedModel,
    folder: Path,
) -> ConstantsComparison:
    """Compare every constant of the conversion with the source's. `graph` and `on_sample` are the conversion's."""
    found, shifts = await asyncio.to_thread(compare_stored, source, computed, converted, graph, new_file(folder))
    inputs = await on_sample.sketches(list({each.bias.op.inputs[0]: None for each in shifts.values()}))
    for name, shift in shifts.items():
        if (read := inputs.get(shift.bias.op.inputs[0])) and shift.bias.border_share(
            read.shape
        ) >= shift.least_border_share:
            found.restored[name], found.rewritten[name] = shift.exact, shift.own
            found.alternatives.pop(name, None)
            found.differing = [each for each in found.differing if each.name != name]
    return found


def dithered_constants(stored: StoredConstants, graph: GraphIndex, folder: Path) -> dict[str, ArrayInFile]:
    """For each rounded constant of a model, random values that would have been rounded to the same."""
    with new_file(folder).open("wb") as file:
        return {
            name: store(each.dithered().reshape(graph.whole.constants[name].shape), file)
            for name, each in stored_constants(stored, graph).items()
            if each.stored_as.rounds
        }


def stored_constants(stored: StoredConstants, graph: GraphIndex) -> dict[str, StoredConstant]:
    read, errors = ArrayReader(), stored.max_errors
    used = graph.constants_of(op for op in graph.ops if op.family is not OpFamily.CAST)

    def held(name: str) -> Array | CodedArray:
        values, coding = np.atleast_1d(read(stored.values[name])), stored.codings.get(name)
        return CodedArray(values, *map(read, coding)) if coding else values

    return {
        name: StoredConstant.of(
            held(name),
            graph.whole.constants[name].stored_as,
            read(errors[name]) if name in errors else None,
        )
        for name, place in stored.values.items()
        if name in used and place.dtype not in ("complex64", "complex128")
    }


def compare_stored(
    source: ReadConstants, computed: Tensors, converted: StoredConstants, graph: GraphIndex, path: Path
) -> tuple[ConstantsComparison, dict[str, _BorderShift]]:
    read, found, extra, shifts = ArrayReader(), ConstantsComparison(), set[str](), {}
    small = {name: np.reshape(each.values, each.shape) for name, each in source.graph.constants.items() if each.values}
    exact = small | {name: read(place) for name, place in source.stored.values.items()} | computed
    own_lines = {name: Line.of(*map(read, places)) for name, places in source.stored.lines.items()}
    with np.errstate(all="ignore"), path.open("wb") as file:
        constants, found_before = stored_constants(converted, graph), source.found_before
        known = SourceConstants(exact, folded_lines(source.graph, exact, own_lines))
        corrections = correctable_biases(graph, constants)
        for name, constant in constants.items():
            constant = replace(constant)  # What is decoded for this copy is freed with it.
            if constant.held.size == 1 and constant.stored_as is NumberType.FP32 and name not in corrections:
                continue
            digest = None if found_before is None else constant.digest()
            if found_before and digest in found_before:
                continue
            match, shape = (
                match_constant(name, constant, known, corrections.get(name)),
                graph.whole.constants[name].shape,
            )
            if match.relation is not Relation.ROUNDED:
                found.inexact.add(name)
            elif found_before is not None and digest and not constant.stored_as.rounds:
                found_before.add(digest)
            if match.relation is Relation.REWRITTEN:
                found.rewritten[name] = store(constant.dithered().reshape(shape), file)
            for kept, values in ((found.restored, match.restored), (found.alternatives, match.alternative)):
                if values is not None:
                    kept[name] = store(values.astype(np.float32, copy=False).reshape(shape), file)
            if mismatch := match.mismatch:
                values = mismatch.source_values.astype(
                    constant.values.dtype if constant.stored_as is NumberType.WHOLE else np.float32, copy=False
                )
                changed = np.where(mismatch.differs, constant.values, values).astype(values.dtype, copy=False)
                places = store(values.reshape(shape), file), store(changed.reshape(shape), file)
                found.differing.append(_differing(name, constant, mismatch, *places))
            if match.relation is Relation.UNMATCHED:
                found.unmatched.append(name)
                if not (origins := known.likeliest(constant.values)):
                    extra.add(name)
                elif (bias := corrections.get(name)) and (shifted := bias.by_border(origins)):
                    both = (store(each.astype("f").reshape(shape), file) for each in (shifted[0], constant.dithered()))
                    shifts[name] = _BorderShift(bias, shifted[1], *both)
        file.flush()
        read = ArrayReader()  # The file has grown since it was mapped.
        restored = {name: read(place) for name, place in found.restored.items()} if extra else {}
        for name in low_rank_corrections(graph, constants, restored, extra):
            found.restored[name] = store(np.zeros(graph.whole.constants[name].shape, np.float32), file)
            found.rewritten[name] = found.alternatives.get(name) or store(constants[name].values, file)
            found.alternatives.pop(name, None)
    corrects_biases = not found.rewritten.keys().isdisjoint(corrections)
    return found, shifts if corrects_biases else {}


def _differing(
    name: str, constant: StoredConstant, mismatch: Mismatch, place: ArrayInFile, changed: ArrayInFile
) -> DifferingConstant:
    differs = mismatch.differs
    by_row = differs.reshape(len(np.atleast_1d(differs.squeeze())), -1).any(axis=1)
    gaps = np.abs(constant.values[differs].astype(np.float64) - mismatch.source_values[differs])
    return DifferingConstant(
        name=name,
        source_name=mismatch.source_name,
        source_values=place,
        with_differences=changed,
        count=len(gaps),
        size=differs.size,
        rows=() if by_row.all() else tuple(np.flatnonzero(by_row)[:_LISTED_ROWS].tolist()),
        largest=float(gaps.max(initial=0)),
        is_rescaled=mismatch.is_rescaled,
    )
