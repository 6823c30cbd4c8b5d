"""The float copies of a pair: each model's own graph in float32, with its rounding taken out."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from paritop.core.concurrency import meanwhile
from paritop.core.mapped_arrays import ArrayInFile
from paritop.core.model import Precision
from paritop.core.quantization import decode
from paritop.core.requests import FloatCopyPlan, to_text
from paritop.core.signature import Signature
from paritop.core.tensors import Tensors
from paritop.inputs.samples import Sample
from paritop.layers.clips import RELU, Clip, folded_clips
from paritop.layers.constants.comparison import (
    ConstantsComparison,
    ReadConstants,
    compare_constants,
    computed_constants,
    dithered_constants,
    new_file,
)
from paritop.layers.models.graph_index import GraphIndex
from paritop.targets.inspected_model import InspectedModel


@dataclass(frozen=True)
class Side:
    """One signature of a model, on the host's plain kernels."""

    file: InspectedModel
    signature: Signature
    graph: GraphIndex
    """The graph with all its branches, whichever an input takes."""
    folder: Path
    """The folder for the files that its float copies need."""

    @classmethod
    async def of(cls, file: InspectedModel, signature: Signature, folder: Path, inputs: Tensors) -> "Side":
        """Read the model's graph. If that is recorded from a run, it is recorded on these inputs."""
        if (graph := await index(file, signature)).whole.is_recorded:
            graph = await index(file := file.on(inputs), signature)
        return cls(file, signature, graph, folder)

    @property
    def has_copy(self) -> bool:
        """Whether it has a separate float copy. A float32 model needs none, and some formats cannot make one."""
        return self.graph.whole.has_float_copy and self.file.session.model.info.precision is not Precision.FP32

    def copy(
        self, constants: Mapping[str, ArrayInFile], clips: Mapping[str, Clip], always: bool = False
    ) -> InspectedModel:
        """A float copy with these constants and clips, which the worker builds on first use.

        With `always`, a float32 model is copied too.
        """
        if not (self.has_copy or (always and self.graph.whole.has_float_copy)):
            return replace(self.file, resumes=self.graph.whole.resumes)
        (plan := new_file(self.folder)).write_text(to_text(FloatCopyPlan(dict(constants), dict(clips))))
        return replace(self.file, float_copy=str(plan), resumes=self.graph.whole.resumes)

    async def graph_on(self, inputs: Tensors) -> GraphIndex:
        varies = self.graph.whole.bodies or self.graph.whole.is_recorded
        return await index(self.file.on(inputs), self.signature) if varies else self.graph

    def copy_inputs(self, stored: Tensors) -> Tensors:
        """The file's inputs as its float copies take them: dequantized, and in float32."""
        if not self.has_copy:
            return stored
        real = {spec.name: decode(stored[spec.name], spec) for spec in self.signature.inputs if spec.name in stored}
        return {name: each.astype("float32") if each.dtype == "float16" else each for name, each in real.items()}


@dataclass(frozen=True)
class FloatCopies:
    source_side: Side
    converted_side: Side
    source: InspectedModel
    """The source itself, or its float copy if it is quantized or in 16 bits too."""
    constants: ConstantsComparison
    clips: Mapping[str, Clip]
    source_alternative: InspectedModel | None
    """For a rounded source, a copy with dithered constants, since the conversion may come from the unrounded ones."""

    @classmethod
    async def make(
        cls, source: Side, converted: Side, sample: Sample, found_before: set[bytes] | None
    ) -> "FloatCopies":
        """See `ReadConstants.found_before`."""
        assumed = {RELU} if source.graph.grids else set()
        exact = source.copy({}, source_clips := folded_clips(source.graph, converted.graph, assumed))
        async with meanwhile(
            converted.file.constants(new_file(converted.folder), with_lines=False, as_codes=True)
        ) as own:
            stored = await exact.constants(new_file(source.folder), with_lines=True)
            known = ReadConstants(source.graph.whole, stored, None if converted.has_copy else found_before)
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
        return cls(source, converted, exact, found, folded_clips(converted.graph, source.graph, assumed), other)

    @property
    def leave_doubt(self) -> bool:
        """Whether exact outputs could hide a fault: a constant differs, or a Round may treat exact halves otherwise."""
        return bool(self.constants.differing) or any(op.kind == "round" for op in self.source_side.graph.ops)

    @property
    def uncertain(self) -> frozenset[str]:
        """The conversion's constants that are not known to be exactly the source's in `restored`."""
        return frozenset({*self.constants.alternatives, *(self.constants.inexact if self.source_alternative else ())})

    @cached_property
    def restored(self) -> InspectedModel:
        """The conversion's float copy, with the source's unrounded constants put back."""
        return self.restoring({})

    @cached_property
    def alternative(self) -> InspectedModel | None:
        """As `restored`, with other plausible values for the constants that could not be put back exactly."""
        others = self.constants.alternatives
        return self.restoring(others) if others and self.converted_side.has_copy else None

    @cached_property
    def decoded(self) -> InspectedModel:
        """The conversion's float copy with its own dequantized constants: what its kernels are meant to compute."""
        return self.converted_side.copy({}, {})

    def on(self, sample: Sample) -> tuple[InspectedModel, InspectedModel]:
        """`source` and `restored`, on one sample."""
        source = self.source.on(self.source_side.copy_inputs(sample.source))
        # Clipping to an input's range is a cost of rounding, and no fault of the first operator.
        unclipped = sample.unclipped if self.converted_side.has_copy else {}
        return source, self.restored.on(self.converted_side.copy_inputs(sample.converted) | unclipped)

    async def graphs_on(self, sample: Sample) -> tuple[GraphIndex, GraphIndex]:
        """The graphs of both files, with the branches that the sample takes."""
        return await self.source_side.graph_on(sample.source), await self.converted_side.graph_on(sample.converted)

    def restoring(self, others: Mapping[str, ArrayInFile]) -> InspectedModel:
        """As `restored`, but with `others` overriding its constants."""
        return self.converted_side.copy({**self.constants.restored, **others}, self.clips, always=bool(others))


async def index(model: InspectedModel, signature: Signature) -> GraphIndex:
    inputs, outputs = ([spec.name for spec in specs] for specs in (signature.inputs, signature.outputs))
    return GraphIndex(await model.graph(), inputs, outputs)
