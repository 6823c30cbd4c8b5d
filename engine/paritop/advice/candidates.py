"""The operators that could be kept in float, and the samples that they are tried on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from paritop.checks.matching.tensor_mapping import TensorMapping
from paritop.core.graph import FloatType, Op, OpFamily
from paritop.core.tensors import Array, Tensors
from paritop.inputs.samples import Sample
from paritop.layers.align.alignment import LayerAlignment, TensorMatch
from paritop.layers.blame import main_op
from paritop.layers.models.graph_index import INERT, GraphIndex
from paritop.layers.models.inspected_model import InspectedModel
from paritop.layers.rounding.declared import Grid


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
    grid: Grid | None
    """That of its result, if that is calibrated. It stays until the readers are in float too."""
    readers: list["Candidate"] = field(default_factory=list)


def candidates(alignment: LayerAlignment) -> list[Candidate]:
    """In the order in which they run."""
    found, graph = [], alignment.converted.graph
    for match in (each for each in alignment.in_order() if each.source in alignment.source.graph.writer):
        source, converted = alignment.segments(match)
        ops = [op for op in converted.ops if op.family not in INERT or graph.is_calibrated(op.outputs[0])]
        reads = (name for op in ops if op.family not in INERT for name in op.inputs)
        rounds = any(map(_rounds, ops)) or any(map(graph.is_calibrated, (*reads, match.converted)))
        if rounds and any(op.family not in INERT for op in source.ops):
            op, other = main_op(source.ops), main_op(converted.ops)
            saved = 3 if other.numerics.kernel_step else 2 * (other.numerics.constants is not FloatType.FP32)
            inputs = [_in_float(graph, alignment.matches[name]) for name in source.frontier]
            grid = Grid.of(graph, match.converted, np.zeros(0)) if graph.is_calibrated(match.converted) else None
            sides = [[each for each in side.ops if each.family not in INERT] for side in (source, converted)]
            is_stretch = any(graph.is_calibrated(name) for each in sides[1][1:] for name in each.inputs)
            own, others = sides if is_stretch else ([op], [other])
            found.append(Candidate(own, others, _in_float(graph, match), inputs, op.weights * saved, grid))
    writers, copies = {each.result.source: each for each in found}, alignment.source.graph.copies_before
    for each in found:
        for name in writers.keys() & {name for match in each.inputs for name in copies(match.source)}:
            writers[name].readers.append(each)
    return found


def _in_float(graph: GraphIndex, match: TensorMatch) -> TensorMatch:
    """Dynamic quantization is done for the operator that reads the tensor, and ends when that one stays in float."""
    while (op := graph.writer.get(match.converted)) and op.family is OpFamily.CAST and op.numerics.quantizes_input:
        match = replace(match, converted=op.inputs[0])
    return match


def _rounds(op: Op) -> bool:
    numerics = op.numerics
    is_fp32 = numerics.arithmetic is numerics.constants is FloatType.FP32
    return not is_fp32 or bool(numerics.kernel_step or numerics.constant_step or numerics.quantizes_input)


@dataclass(frozen=True)
class TrialSample:
    """Both models on one sample."""

    sample: Sample
    source: InspectedModel
    converted: InspectedModel
    tensors: Tensors
    """Those of the source's own run that the candidates need."""

    def in_source_layout(self, match: TensorMatch, converted: Tensors) -> Array:
        values, shape = converted[match.converted], self.tensors[match.source].shape
        is_moved = match.axes != tuple(sorted(match.axes))
        return match.to_source(values, shape) if is_moved else values.reshape(shape)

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
