"""A conversion whose files hold graphs that can be read and changed, as those of ONNX and OpenVINO do."""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from paritop.core.decoder_layout import DecoderLayout
from paritop.core.graph import Op, OpFamily
from paritop.core.graph_walk import ordered
from paritop.core.mapped_arrays import ArrayInFile
from paritop.core.signature import Signature
from paritop.core.tensors import Array, Tensors
from paritop.core.watching import InnerTensor, Modules
from paritop.decoders.layout_reader import is_of_encoder
from paritop.decoders.script import Script
from paritop.decoders.stepper import PartRun
from paritop.layers.clips import RELU, Clip, folded_clips
from paritop.layers.constants.comparison import new_file
from paritop.layers.float_copies import Side
from paritop.layers.inspection import LayerInspection
from paritop.layers.models.graph_index import INERT, GraphIndex
from paritop.layers.stepped.conversion import CopyMend, FloatCopy, OpenFiles
from paritop.layers.stepped.kernels import as_declared, judge_kernels
from paritop.layers.stepped.parameters import compare_parameters
from paritop.layers.stepped.watched import Seen, WatchedDecoder
from paritop.results import Finding, FindingKind
from paritop.targets.inspected_model import BUDGET_BYTES, InspectedModel

_WIDER = 4
"""An inner tensor is at most about this many times as wide as a square kernel of the median size."""
_MOST_EPSILON, _MOST_SOFTMAXES = 0.1, 4


@dataclass(frozen=True)
class SteppedGraphs:
    """A decoder that runs one copy of each of the conversion's files, perhaps with a suspected fault corrected."""

    layout: DecoderLayout
    sides: Mapping[int, Side]
    models: Mapping[int, InspectedModel]
    swapped: tuple[int, ...] = ()
    """The indices in `cache` of two entries to swap."""
    softmax: str = ""
    """The result of a softmax to recompute over its last axis, whatever the file says."""

    def decoder(self) -> WatchedDecoder:
        return WatchedDecoder(self.layout, partial(self._run, {}))

    async def _run(self, state: Tensors, part: PartRun, inputs: Tensors, watches: bool) -> tuple[Tensors, list[Seen]]:
        side = self.sides[part.file]
        model, kept = self.models[part.file], side.graph.whole.state
        inputs = side.copy_inputs(inputs) if model.float_copy else as_declared(inputs, side.signature)
        overrides = {} if part.starts else dict(state)
        if self.swapped and part.file == self.layout.later.file and not part.starts:
            (first, second), given = (self.cache[at] for at in self.swapped), overrides if kept else inputs
            given[first], given[second] = given[second], given[first]
        model = model.on(inputs)
        if self.softmax:
            overrides |= await self._on_last_axis(model, await side.graph_on(inputs), overrides)
        outputs = await model.compute([*part.wanted, *part.carried, *(stored for stored, _ in kept)], overrides)
        state |= {read: outputs[stored] for stored, read in kept}
        return outputs, await _inner(model, await side.graph_on(inputs), overrides, part.file) if watches else []

    async def _on_last_axis(self, model: InspectedModel, graph: GraphIndex, overrides: Tensors) -> Tensors:
        if not (op := graph.writer.get(self.softmax)):
            return {}
        scores = (await model.compute(op.inputs[:1], overrides))[op.inputs[0]]
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return {self.softmax: weights / weights.sum(-1, keepdims=True)}

    @property
    def cache(self) -> list[str]:
        """The names of the tensors that hold the key-value cache, block by block."""
        part = self.layout.later
        graph = self.sides[part.file].graph
        depth: defaultdict[str, int] = defaultdict(int)
        for op in graph.whole.ops:
            depth |= dict.fromkeys(op.outputs, 1 + max((depth[name] for name in op.inputs), default=0))
        # The other states hold the encoder's keys and values.
        growing = (each for each in graph.whole.state if each[0] != each[1])
        state = [read for _, read in sorted(growing, key=lambda each: depth[each[0]])]
        return state or [spec.name for key, spec in part.pasts.items() if not is_of_encoder(key)]


async def _inner(model: InspectedModel, graph: GraphIndex, overrides: Tensors, file: int) -> list[Seen]:
    """The inner tensors of one run, without attention scores, which grow quadratically and are no module's output."""

    def before_product(name: str) -> Sequence[str]:
        op = graph.writer.get(name)
        return op.inputs if op and op.family is not OpFamily.DENSE else ()

    softmaxes = [op for op in graph.ops if op.family is OpFamily.SOFTMAX]
    scores = set(ordered((op.outputs[0] for op in softmaxes), before_product))
    names = [
        name
        for name, op in graph.writer.items()
        if name not in scores
        and (op.family not in INERT or name in graph.outputs or any(x.family not in INERT for x in graph.readers[name]))
    ]
    tokens = max(
        math.prod(each.shape[:2]) if each.ndim == 2 else max(each.shape, default=1) for each in model.inputs.values()
    )
    kernels = sorted(op.weights for op in graph.ops if op.weights) or [1]
    count = max(BUDGET_BYTES // (4 * _WIDER * tokens * math.isqrt(kernels[len(kernels) // 2])), 1)
    found = []
    for start in range(0, len(names), count):
        for name, (shape, values) in (await model.kept(names[start : start + count], overrides)).items():
            found.append(Seen(InnerTensor(name, shape, graph.writer[name].type), values, file))
    return found


class GraphFiles:
    """The `SteppedConversion` for formats that hold graphs."""

    def __init__(self, files: OpenFiles) -> None:
        assert files.spec.converted.decoder
        self._files, self._layout = files, files.spec.converted.decoder
        self._sides: dict[int, Side] = {}
        self._clips: dict[int, dict[str, Clip]] = {}

    async def float_copy(self, source: Modules) -> FloatCopy:
        files, found = self._files, {}
        for at, signature in signatures_of(self._layout).items():
            file = InspectedModel(files.plain[at], signature.name, pair_scores=signature.pair_scores)
            side = self._sides[at] = await Side.of(file, signature, files.folder, {})
            stored = await file.constants(new_file(files.folder), with_lines=False)
            found[at] = await asyncio.to_thread(compare_parameters, source, stored, side.graph, files.folder)
        assumed = {RELU} if "ReLU" in source.types.values() or not source.types else set()
        self._clips = {at: folded_clips(side.graph, side.graph, assumed) for at, side in self._sides.items()}
        restored = self._copy(lambda at: found[at].compared.restored)
        other = self._copy(lambda at: found[at].compared.restored | found[at].compared.alternatives)
        is_uncertain = any(each.compared.alternatives and self._sides[at].has_copy for at, each in found.items())
        graphs = [side.graph for side in self._sides.values()]
        tables = [name for each in found.values() for name in each.unproved_tables]
        tuned = sum(len(each.compared.rewritten) for each in found.values())
        rounding = next((op for each in graphs for op in each.ops if each.left_rounding([op])), None)
        notes = [f"Its quantizer has tuned {tuned} of its constants, within rounding error. That is no fault."] * bool(
            tuned
        )
        notes += [f"paritop does not know how {rounding.type} rounds."] if rounding else []
        return FloatCopy(
            decoder=None if rounding else restored.decoder(),
            alternative=other.decoder() if is_uncertain else None,
            wrong=[replace(one, file=at) for at, each in found.items() for one in each.wrong],
            suspects=[replace(one, file=at) for at, each in found.items() for one in each.suspects],
            doubt=f"its table {tables[0]} is none of the source's, and no input reads all its rows" if tables else "",
            stated=_stated(graphs),
            mends=partial(_mends, restored),
            notes=notes,
        )

    def _copy(self, constants: Callable[[int], Mapping[str, ArrayInFile]]) -> SteppedGraphs:
        return SteppedGraphs(
            self._layout,
            self._sides,
            {at: side.copy(constants(at), self._clips[at]) for at, side in self._sides.items()},
        )

    async def kernels(self, script: Script, real: Array) -> LayerInspection:
        decoded = self._copy(lambda _: {})
        plain = replace(decoded, models={at: side.file for at, side in self._sides.items()})
        return await judge_kernels(
            self._files.spec, self._sides, decoded.models, decoded.decoder(), plain.decoder(), script, real
        )


def signatures_of(layout: DecoderLayout) -> dict[int, Signature]:
    return {part.file: part.signature for part in (layout.encoder, layout.first, layout.later) if part}


def _ops(graph: GraphIndex) -> tuple[Op, ...]:
    return *graph.whole.ops, *graph.whole.bodies


def _stated(graphs: Sequence[GraphIndex]) -> dict[str, Any]:
    attributes = [op.attributes for graph in graphs for op in _ops(graph)]
    numbers = (each.values[0] for graph in graphs for each in graph.whole.constants.values() if len(each.values) == 1)
    epsilons = [*(each["epsilon"] for each in attributes if "epsilon" in each), *numbers]
    windows = [each["local_window_size"] for each in attributes if each.get("local_window_size", 0) > 0]
    return {
        "epsilon": list(dict.fromkeys(each for each in epsilons if 0 < each < _MOST_EPSILON)),
        "sliding_window": list(dict.fromkeys(windows)),
    }


def _mends(copy: SteppedGraphs, module: str) -> Iterator[CopyMend]:
    softmaxes = (op for side in copy.sides.values() for op in _ops(side.graph) if op.family is OpFamily.SOFTMAX)
    for op in [each for each in softmaxes if each.attributes.get("axis") not in (-1, 3)][:_MOST_SOFTMAXES]:
        message = f"Its softmax {op.name} is taken over axis {op.attributes.get('axis')}, and not over the last"
        yield CopyMend(
            Finding(kind=FindingKind.AXIS, message=message, evidence=""), replace(copy, softmax=op.outputs[0]).decoder()
        )
    if (number := re.search(r"\.(\d+)\b", module)) and 2 * (block := int(number[1])) + 1 < len(copy.cache):
        message = f"The cache of block {block} holds its keys as values, and its values as keys"
        swapped = replace(copy, swapped=(2 * block, 2 * block + 1))
        yield CopyMend(Finding(kind=FindingKind.CACHE, message=message, evidence=""), swapped.decoder())
