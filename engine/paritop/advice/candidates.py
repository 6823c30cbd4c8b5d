"""The operators that could be kept in float, and the samples that they are tried on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from paritop.core.graph import NumberType, Op, OpFamily
from paritop.core.tensors import Array, QuantizationGrid, Tensors
from paritop.inputs.samples import Sample
from paritop.layers.align.alignment import LayerAlignment, TensorMatch
from paritop.layers.models.graph_index import INERT, GraphIndex, main_op
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.targets.inspected_model import InspectedModel

_BYTES = {
    NumberType.FP16: 2,
    NumberType.BF16: 2,
    NumberType.INT16: 2,
    NumberType.INT8: 1,
    NumberType.FP8: 1,
    NumberType.INT4: 0.5,
}


@dataclass(frozen=True, eq=False)
class Candidate:
    """A stretch of the conversion that rounds, with the source's operators that it stands for."""

    ops: Sequence[Op]
    converted_ops: Sequence[Op]
    """The main one alone, unless the tensors between them are calibrated too."""
    result: TensorMatch
    inputs: Sequence[TensorMatch]
    added_bytes: int
    """By how much the file grows if its weights are stored as fp32."""
    grid: QuantizationGrid | None
    """That of its result, if that is calibrated. It stays until the readers are in float too."""
    readers: list["Candidate"] = field(default_factory=list)


def candidates(alignment: LayerAlignment) -> list[Candidate]:
    """In the order in which they run."""
    found, graph = [], alignment.converted.graph
    for match in (each for each in alignment.in_order() if each.source in alignment.source.graph.writer):
        source, converted = alignment.segments(match)
        ops = [op for op in converted.ops if op.family not in INERT or graph.grid_of(op.outputs[0])]
        reads = (name for op in ops if op.family not in INERT for name in op.inputs)
        rounds = (
            graph.stored_as(ops).rounds
            or any(op.arithmetic.rounds for op in converted.ops if not (op.quantizes_input and op.family in INERT))
            or any(map(graph.grid_of, (*reads, match.converted)))
        )
        if rounds and any(op.family not in INERT for op in source.ops):
            op, other = main_op(source.ops), main_op(converted.ops)
            saved = 4 - _BYTES.get(graph.stored_as([other]), 4)
            inputs = [_in_float(graph, alignment.matches[name]) for name in source.frontier]
            grid = graph.grids.get(match.converted) or (
                (known := graph.grid_of(match.converted)) and replace(known, channel_spans=())
            )
            sides = [[each for each in side.ops if each.family not in INERT] for side in (source, converted)]
            is_stretch = any(graph.grid_of(name) for each in sides[1][1:] for name in each.inputs)
            own, others = sides if is_stretch else ([op], [other])
            found.append(Candidate(own, others, _in_float(graph, match), inputs, int(op.weights * saved), grid))
    writers, copies = {each.result.source: each for each in found}, alignment.source.graph.copies_before
    for each in found:
        for name in writers.keys() & {name for match in each.inputs for name in copies(match.source)}:
            writers[name].readers.append(each)
    return found


def _in_float(graph: GraphIndex, match: TensorMatch) -> TensorMatch:
    """Dynamic quantization is done for the operator that reads the tensor, and ends when that one stays in float."""
    while (op := graph.writer.get(match.converted)) and op.family is OpFamily.CAST and op.quantizes_input:
        match = replace(match, converted=op.inputs[0])
    return match


@dataclass(frozen=True)
class TrialSample:
    """Both models on one sample."""

    sample: Sample
    source: InspectedModel
    converted: InspectedModel
    tensors: Tensors
    """Those of the source's own run that the candidates need."""

    def in_source_layout(self, match: TensorMatch, converted: Tensors) -> Array:
        return match.to_source(converted[match.converted], self.tensors[match.source].shape)

    async def in_float(self, chosen: Sequence[Candidate], converted: Tensors) -> Tensors:
        """What the source's operators make of the inputs that the conversion's had."""
        given = {each.source: self.in_source_layout(each, converted) for one in chosen for each in one.inputs}
        return await self.source.compute([each.result.source for each in chosen], given)


def in_converted_layout(match: TensorMatch, values: Array, like: Array) -> Array:
    if match.axes == tuple(sorted(match.axes)):
        return values.reshape(like.shape)
    return (
        values.reshape(like.squeeze().transpose(match.axes).shape).transpose(np.argsort(match.axes)).reshape(like.shape)
    )


def converted_names(chosen: Sequence[Candidate]) -> list[str]:
    return list(dict.fromkeys(match.converted for each in chosen for match in (each.result, *each.inputs)))


def float_outputs(mapping: TensorMapping) -> list[str]:
    """The source's names for the outputs that rounding can move."""
    outputs = (each.source for each in mapping.output_mappings if each.converted)
    return [spec.name for spec in outputs if spec.dtype.startswith("float") or spec.quantized]
