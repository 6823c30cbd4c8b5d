"""The float copies of a pair: each model's own graph in float32, with its rounding taken out."""

import asyncio
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from paritop.core.concurrency import meanwhile
from paritop.core.graph import Op
from paritop.core.mapped_arrays import ArrayInFile
from paritop.core.model import Precision, Signature
from paritop.core.quantization import decode
from paritop.core.requests import FloatCopyPlan, to_text
from paritop.core.tensors import Tensors
from paritop.inputs.samples import Sample
from paritop.layers.constants.comparison import (
    ConstantsComparison,
    ReadConstants,
    compare_constants,
    computed_constants,
    dithered_constants,
    new_file,
)
from paritop.layers.models.graph_index import KEEP_RANGE, LIGHT, GraphIndex
from paritop.targets.inspected_model import InspectedModel

Clip = tuple[float, float]
_RELU = 0.0, math.inf
_RECTIFIERS = ("relu", "relu6", "sigmoid", "hard_sigmoid")
_FIXED_CLIPS = {"relu": _RELU, "relu6": (0.0, 6.0)}


@dataclass(frozen=True)
class Side:
    """One signature of a model, on the host's plain kernels."""

    file: InspectedModel
    signature: Signature
    graph: GraphIndex
    """With its branches still in it."""
    folder: Path
    """For the files that its copies need."""

    @classmethod
    async def of(cls, file: InspectedModel, signature: Signature, folder: Path) -> "Side":
        return cls(file, signature, await index(file, signature), folder)

    @property
    def has_copy(self) -> bool:
        """A float32 model needs none, and for some formats none can be made."""
        return self.graph.whole.has_float_copy and self.file.session.model.info.precision is not Precision.FP32

    def copy(
        self, constants: Mapping[str, ArrayInFile], clips: Mapping[str, Clip], always: bool = False
    ) -> InspectedModel:
        """The worker makes it when it is first used. With `always`, a float32 model is copied too."""
        if not (self.has_copy or (always and self.graph.whole.has_float_copy)):
            return replace(self.file, resumes=self.graph.whole.resumes)
        (plan := new_file(self.folder)).write_text(to_text(FloatCopyPlan(dict(constants), dict(clips))))
        return replace(self.file, float_copy=str(plan), resumes=self.graph.whole.resumes)

    async def graph_on(self, inputs: Tensors) -> GraphIndex:
        return await index(self.file.on(inputs), self.signature) if self.graph.whole.bodies else self.graph

    def copy_inputs(self, stored: Tensors) -> Tensors:
        """What its copies take in place of the file's own inputs."""
        if not self.has_copy:
            return stored
        real = {spec.name: decode(stored[spec.name], spec) for spec in self.signature.inputs if spec.name in stored}
        return {name: each.astype("float32") if each.dtype == "float16" else each for name, each in real.items()}


@dataclass(frozen=True)
class FloatCopies:
    source_side: Side
    converted_side: Side
    source: InspectedModel
    """The source itself, unless it rounds too."""
    constants: ConstantsComparison
    clips: Mapping[str, Clip]
    source_alternative: InspectedModel | None
    """A rounded source with its constants rounded otherwise, if the conversion may come from the originals."""

    @classmethod
    async def make(cls, source: Side, converted: Side, sample: Sample) -> "FloatCopies":
        assumed = {_RELU} if source.graph.grids else set()
        exact = source.copy({}, source_clips := _folded_clips(source.graph, converted.graph, assumed))
        async with meanwhile(converted.file.constants(new_file(converted.folder), with_lines=False)) as own:
            known = ReadConstants(source.graph.whole, await exact.constants(new_file(source.folder), with_lines=True))
            on_sample = exact.on(source.copy_inputs(sample.source))
            computed = await computed_constants(on_sample, source.graph) if converted.has_copy else {}
            found = await compare_constants(
                known, computed, await own, converted.graph, converted.file.on(sample.converted), converted.folder
            )
        other = None
        if source.has_copy and found.inexact:
            rounded = await source.file.constants(new_file(source.folder), with_lines=False)
            other = source.copy(
                await asyncio.to_thread(dithered_constants, rounded, source.graph, source.folder), source_clips
            )
        return cls(source, converted, exact, found, _folded_clips(converted.graph, source.graph, assumed), other)

    @property
    def leave_doubt(self) -> bool:
        """Whether exact outputs may hide a fault: a constant differs where no input looks, or halves are rounded."""
        return bool(self.constants.differing) or any(op.kind == "round" for op in self.source_side.graph.ops)

    @property
    def uncertain(self) -> frozenset[str]:
        """The conversion's constants that are not known to be exactly the source's in `restored`."""
        return frozenset({*self.constants.alternatives, *(self.constants.inexact if self.source_alternative else ())})

    @cached_property
    def restored(self) -> InspectedModel:
        """The conversion with the source's constants put back."""
        return self.restoring({})

    @cached_property
    def alternative(self) -> InspectedModel | None:
        """The same, with other values for those that could not be put back exactly."""
        others = self.constants.alternatives
        return self.restoring(others) if others and self.converted_side.has_copy else None

    @cached_property
    def decoded(self) -> InspectedModel:
        """The conversion with its own rounded constants, which is what its kernels are meant to compute."""
        return self.converted_side.copy({}, {})

    def on(self, sample: Sample) -> tuple[InspectedModel, InspectedModel]:
        """`source` and `restored`, on one sample."""
        source = self.source.on(self.source_side.copy_inputs(sample.source))
        # What an input's range cuts off is a cost, and no fault of the operator behind it.
        unclipped = sample.unclipped if self.converted_side.has_copy else {}
        return source, self.restored.on(self.converted_side.copy_inputs(sample.converted) | unclipped)

    async def graphs_on(self, sample: Sample) -> tuple[GraphIndex, GraphIndex]:
        """Those of the two files, with the branches that the sample takes."""
        return await self.source_side.graph_on(sample.source), await self.converted_side.graph_on(sample.converted)

    def restoring(self, others: Mapping[str, ArrayInFile]) -> InspectedModel:
        """As `restored`, but with these constants."""
        return self.converted_side.copy({**self.constants.restored, **others}, self.clips, always=bool(others))


async def index(model: InspectedModel, signature: Signature) -> GraphIndex:
    inputs, outputs = ([spec.name for spec in specs] for specs in (signature.inputs, signature.outputs))
    return GraphIndex(await model.graph(), inputs, outputs)


def _folded_clips(graph: GraphIndex, other: GraphIndex, assumed: Collection[Clip]) -> dict[str, Clip]:
    """Quantizers leave out a ReLU or a ReLU6 whose work a range does. So a range stands for the narrowest clip that
    holds it, of those that the other model has more of. The file cuts off more than that, so no fault can hide here.
    """
    missing = {*assumed, *_without_limits(_clips_in(other.ops) - _clips_in(graph.ops), graph, other)}
    missing |= {_RELU for low, _ in missing if low == 0}
    # An input's range starts at zero because its calibration data did, unless the other model clips it there too.
    at_input, clips_at_input = {op.name for op in _before_any_kernel(graph)}, _clips_in(_before_any_kernel(other))
    found: dict[str, Clip] = {}
    rectified: set[str] = set()  # These are never negative anyway.
    for op in graph.ops if missing else ():
        keeps_signs = op.family in KEEP_RANGE or op.kind in ("add", "mul")
        if op.attributes.get("activation") in _RECTIFIERS or (
            keeps_signs and op.inputs and rectified.issuperset(op.inputs)
        ):
            rectified.update(op.outputs)
        elif grid := graph.grids.get(op.outputs[0]):
            low, high = grid.span[0] + grid.scale / 2, grid.span[1] - grid.scale
            possible = missing & clips_at_input.keys() if op.name in at_input else missing
            if holding := [clip for clip in possible if clip[0] <= low and high <= clip[1]]:
                found[op.outputs[0]] = clip = min(holding, key=lambda clip: (-clip[0], clip[1]))
                rectified.update(op.outputs if clip[0] >= 0 else ())
    return found


def _before_any_kernel(graph: GraphIndex) -> Iterator[Op]:
    reached = set(graph.inputs)
    for op in graph.ops:
        if op.family in LIGHT | KEEP_RANGE and all(name in reached for name in op.inputs if name in graph.position):
            reached.update(op.outputs)
            yield op


def _clips_in(ops: Iterable[Op]) -> Counter[Clip]:
    found: Counter[Clip] = Counter()
    for attributes in (op.attributes for op in ops):
        if (activation := attributes.get("activation")) in _FIXED_CLIPS:
            found[_FIXED_CLIPS[activation]] += 1
        elif activation == "clip":
            low, high = attributes.get("min"), attributes.get("max")
            found[-math.inf if low is None else low, math.inf if high is None else high] += 1
    return found


def _without_limits(clips: Counter[Clip], graph: GraphIndex, other: GraphIndex) -> Counter[Clip]:
    """Less those that `graph` does as a maximum with one number, which its quantizer may have rounded."""
    own, others = ([op for op in each.ops if op.kind == "maximum" and len(op.inputs) == 1] for each in (graph, other))
    left = Counter(clips)
    for op in own[len(others) :]:
        floors = [value for name in graph.constants_of([op]) for value in graph.whole.constants[name].values]
        grid = graph.grid_of(op.outputs[0])
        near = (clip for clip in +left if clip[1] == math.inf and len(floors) == 1)
        left.subtract(islice((clip for clip in near if abs(clip[0] - floors[0]) <= (grid.scale if grid else 0)), 1))
    return +left
