"""Does a target compute what the file says? Its real kernels are held against the file's own graph in float32.

Both have the same tensors under the same names, so nothing has to be aligned.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from paritop.core.graph import NumberType, OpFamily
from paritop.core.model import Precision
from paritop.core.sketch import TensorSketch
from paritop.inputs.masks import AttentionMask
from paritop.layers.align.alignment import AlignedBy, LayerAlignment, SketchedGraph, TensorMatch
from paritop.layers.fused_away import fused_away
from paritop.layers.models.graph_index import GraphIndex
from paritop.layers.operator_test import OperatorTest, OperatorTester
from paritop.metrics.tensor_error import TensorError
from paritop.targets.inspected_model import InspectedModel, floats
from paritop.verdict import limits

_FLOATS = (NumberType.FP32, NumberType.FP16)
_FP16_DB = limits.LIMITS_DB[Precision.FP16]


class TargetRun(NamedTuple):
    """The conversion on its target and on one input, with the sketches of its tensors."""

    model: InspectedModel
    graph: GraphIndex
    sketches: dict[str, TensorSketch]

    @classmethod
    async def of(cls, model: InspectedModel, graph: GraphIndex) -> "TargetRun":
        return cls(model, graph, await model.sketches(_exposable(graph), step="reading the target's tensors"))


def _exposable(graph: GraphIndex) -> list[str]:
    return [name for name in graph.settled() if not graph.awaits_bias(name)]


@dataclass(frozen=True)
class KernelCheck:
    tester: OperatorTester
    """Tests the kernels against the float copy that has the file's own constants."""
    costs: dict[str, OperatorTest]
    """Tests against the float copy with the source's constants. Their errors are the cost of each rounding."""

    @classmethod
    async def run(
        cls,
        restored: InspectedModel,
        known: Mapping[str, TensorSketch],
        decoded: InspectedModel,
        on_target: TargetRun,
        mask: AttentionMask,
        arithmetic: NumberType,
        has_equal_values: bool,
    ) -> "KernelCheck":
        """Measure what each operator's rounding costs in a run on the target.

        `known` has the sketches of `restored`, if there are any yet. `arithmetic` is the coarsest type that the target
        computes in, whatever the file says.
        """
        real, graph, sketches = on_target
        names = _exposable(graph)
        own = known or await restored.sketches(names)
        sketches = {
            name: sketches[name]
            for name in names
            if name in own and name in sketches and own[name].shape == sketches[name].shape
        }
        unwritten = await fused_away(real, graph, sketches, own)
        view = SketchedGraph(graph, {name: each for name, each in sketches.items() if name not in unwritten})
        same = {
            name: TensorMatch(name, name, next(iter(each.views)), AlignedBy.VALUE)
            for name, each in view.sketches.items()
        }
        tester = OperatorTester(
            restored,
            real,
            LayerAlignment(SketchedGraph(graph, own), view, same),
            mask,
            target_arithmetic=arithmetic,
            has_equal_values=has_equal_values,
        )
        decoded.sizes = restored.sizes
        return cls(replace(tester, source=decoded), await tester.test_all({}))

    def rounding_as(self, arithmetic: NumberType) -> "KernelCheck":
        """The same check, with every operator allowed the rounding of this type."""
        return replace(self, tester=replace(self.tester, target_arithmetic=arithmetic))

    async def first_fault(self, outputs: Collection[str]) -> OperatorTest | None:
        """The first kernel before these outputs of the conversion that contradicts its graph."""
        matters = self.tester.alignment.converted.graph.ancestors(outputs)
        suspects = [
            name for name, test in self.costs.items() if name in matters and not test.faithful and self._can_judge(test)
        ]
        for batch in self.tester.source.batches(suspects, self.tester.converted):
            if wrong := [test for test in (await self.tester.test(batch)).values() if not test.faithful]:
                return wrong[0]
        return None

    async def first_worse_than(self, plain: InspectedModel, outputs: Collection[str]) -> OperatorTest | None:
        """The first quantized operator that is far off, on a target that computes such operators in floats.

        That target uses no lookup tables or fixed point, so it gets only fp16's allowance, provided that the `plain`
        kernels meet it.
        """
        matters, tester = self.tester.alignment.converted.graph.ancestors(outputs), replace(self.tester, in_floats=True)
        suspects = [
            name
            for name, test in self.costs.items()
            if name in matters
            and test.arithmetic not in _FLOATS
            and test.local.snr_db < _FP16_DB
            and self._can_judge(test)
        ]
        for batch in tester.source.batches(suspects, tester.converted):
            wrong = {name: test for name, test in (await tester.test(batch)).items() if not test.faithful}
            for name, test in (await replace(tester, converted=plain).test(list(wrong))).items():
                if test.faithful and test.local.snr_db > wrong[name].local.snr_db + limits.BEYOND_CHANCE_DB:
                    return wrong[name]
        return None

    def _can_judge(self, test: OperatorTest) -> bool:
        """Whether a kernel can be tested.

        One that draws noise cannot, nor one whose quantization range is unknown, such as a mask's infinite one.
        """
        ops, grids = test.converted_segment.ops, self.tester.alignment.converted.graph.grids
        quantizers = (op for op in ops if op.kind in ("quantize", "fakequantize") and not op.quantizes_input)
        return all(op.outputs[0] in grids for op in quantizers) and all(op.family is not OpFamily.RANDOM for op in ops)

    async def is_faithful_on(self, other: InspectedModel, test: OperatorTest) -> bool:
        """Whether the same operator passes its test on other kernels."""
        return (await replace(self.tester, converted=other).test([test.name]))[test.name].faithful

    def first_not_finite(self) -> OperatorTest | None:
        """The first tensor with a NaN or an infinity that the float copy does not have."""
        return next((test for test in self.costs.values() if test.accumulated.max_abs == math.inf), None)

    async def leaves_float16(self) -> bool:
        """Whether the first NaN or infinity arises among values whose squares float16 cannot hold."""
        if not (test := self.first_not_finite()) or test.arithmetic is not NumberType.FP16:
            return False
        names = [name for op in test.source_segment.ops for name in (*op.inputs, *op.outputs)]
        squares = [
            float(np.abs(each).max(initial=0)) ** 2 for each in floats(await self.tester.source.values(names)).values()
        ]
        return any(0 < each < limits.FLOAT16_LIMITS[0] or each > limits.FLOAT16_LIMITS[-1] for each in squares)

    async def first_wrong_alone(self, output: str) -> OperatorTest | None:
        """Locate a fault that vanishes when all tensors are exposed, by bisecting with one tensor exposed at a time.

        Returns the tensor that is wrong as the only output, while those that it is computed from are right.
        """
        known: dict[str, bool] = {}

        async def is_wrong(test: OperatorTest) -> bool:
            if (name := test.name) not in known:
                expected = (await self.tester.source.values([name]))[name]
                alone = (await self.tester.converted.compute([name], {}))[name]
                snr = TensorError.between(expected, alone).snr_db if expected.shape == alone.shape else -math.inf
                known[name] = snr < min(test.tolerance.limit_db, test.accumulated.snr_db - limits.WORSE_DB)
            return known[name]

        ordered, suspect = list(self.costs.values()), self.costs[output]
        if not await is_wrong(suspect):
            return None
        while True:
            low, high = 0, list(self.costs).index(suspect.name)
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if await is_wrong(ordered[middle]) else (middle + 1, high)
            before = [self.costs[name] for name in ordered[high].source_segment.frontier if name in self.costs]
            if not (wrong := [test for test in before if await is_wrong(test)]):
                return ordered[high]
            suspect = wrong[0]  # The bisection ended downstream of the fault, so search again from there.
