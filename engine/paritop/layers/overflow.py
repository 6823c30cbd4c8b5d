"""Finding the tensor that overflows on a target which computes in fp16, and whether that harms an output.

An infinity may do no harm, as in an attention mask. It may also be gone from the outputs and leave them wrong, as after
a division. And it may only arise under inspection, where a fused kernel must store what it would keep in float32.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paritop.core.graph import NumberType
from paritop.core.model import Precision
from paritop.core.tensors import Array, Tensors
from paritop.errors import ModelError, RunnerLostError
from paritop.layers.kernel_check import KernelCheck
from paritop.layers.operator_test import OperatorTest
from paritop.metrics.tensor_error import agreement_db
from paritop.results import Finding, FindingKind
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits
from paritop.verdict.allowance import result_allowance

_LARGEST = limits.FLOAT16_LIMITS[-1]
_HARMLESS_DB = limits.LIMITS_DB[Precision.FP16]


@dataclass(frozen=True, eq=False)
class Overflow:
    """A tensor that fp16 cannot hold."""

    test: OperatorTest
    """The test of the operator that computes the tensor, or that reads it if it is a constant or a model input."""
    tensor: str
    peak: float
    """Its largest magnitude in float32."""

    @property
    def how(self) -> str:
        what = "its result" if self.tensor == self.test.name else f"its operand {self.tensor}"
        return f"{what} reaches {self.peak:,.0f}, and fp16 ends at {_LARGEST:,.0f}"

    def finding(self, layer: OperatorTest | None) -> Finding:
        """The finding for this overflow in `layer`. It uses the source's name if the tensor is that layer's result."""
        name = layer.name if layer and layer.match.converted == self.tensor else self.tensor
        factor = 2 ** math.ceil(math.log2(self.peak / _LARGEST) + 1)
        mend = "scale the tensor down before it overflows and back up afterwards"
        if self.tensor != self.test.name:
            mend = "make that operand smaller. For a mask, -10,000 will do"
        return Finding(
            kind=FindingKind.OVERFLOW,
            message=f"{name} overflows fp16 on this target",
            evidence=f"In float32 it reaches {self.peak:,.0f} on this input, and fp16 ends at {_LARGEST:,.0f}. "
            f"Divided by {factor:,} it would fit",
            fix=f"Run this target in fp32, or {mend}",
        )


@dataclass(frozen=True)
class OverflowSearch:
    kernels: KernelCheck
    ends: Collection[str]
    """The conversion's outputs that are judged."""

    async def first_fault(self, wrong: OperatorTest | None) -> Overflow | OperatorTest | None:
        """What to blame: an overflow, `wrong`, which is the first kernel that failed its test, or nothing.

        An overflow is blamed if it spoils an output by itself, or if the outputs are wrong and that kernel reads or
        writes the tensor.
        """
        tester, order = self.kernels.tester, list(self.kernels.costs)
        overflows = await self._computed()
        operand = (await self._stored_operand(wrong) or await self._computed_operand(wrong)) if wrong else None
        if not overflows and not operand:
            return wrong
        expected = await tester.source.compute(list(self.ends), {})
        # Nothing else is exposed, so this is the run that users get.
        actual = await tester.converted.compute(list(self.ends), {})
        is_wrong = _lowest_db(expected, actual) < _HARMLESS_DB
        touched = (*wrong.source_segment.frontier, wrong.name) if wrong else ()
        for each, values in overflows.items():
            if wrong and (
                order.index(each.tensor) > order.index(wrong.name) or (operand and each.test.name == wrong.name)
            ):
                break
            spoiled = await self._outputs_with({each.tensor: values})
            ruins = spoiled is None or each.tensor in touched or _lowest_db(expected, spoiled) < _HARMLESS_DB
            if (is_wrong and ruins) or (spoiled and _shows_in_part(expected, spoiled, actual)):
                return await self._stored_operand(each.test) or each
        if is_wrong:
            return operand or wrong
        return None if operand or any(each.tensor in touched for each in overflows) else wrong

    async def _computed(self) -> dict[Overflow, Array]:
        """The tensors that really overflow on the target, in order.

        Each comes with its float32 values, in which the overflowed elements are replaced by the target's.
        """
        tester, found = self.kernels.tester, {}
        matters = tester.alignment.converted.graph.ancestors(self.ends)
        peaks = await peaks_beyond_fp16(tester.source, [name for name in self.kernels.costs if name in matters])
        for batch in tester.source.batches(list(peaks), tester.converted):
            exact, actual = await tester.source.values(batch), await tester.converted.values(batch)
            for name in batch:
                # A GPU may saturate at the largest number in place of infinity. A quantizer or the CPU does neither.
                is_at_the_end = ~np.isfinite(actual[name]) | (np.abs(actual[name]) == _LARGEST)
                if (lost := is_at_the_end & np.isfinite(exact[name]) & (np.abs(exact[name]) > _LARGEST)).any():
                    overflow = Overflow(self.kernels.costs[name], name, peaks[name])
                    found[overflow] = np.where(lost, actual[name], exact[name])
        return found

    async def _stored_operand(self, test: OperatorTest) -> Overflow | None:
        """A constant or model input that this operator reads, and that fp16 cannot hold."""
        graph, segment = self.kernels.tester.alignment.converted.graph, test.converted_segment
        stored = [
            *sorted(graph.constants_of(segment.ops)),
            *(name for name in segment.frontier if name in graph.inputs),
        ]
        return next(
            (
                Overflow(test, name, peak)
                for name, peak in (await peaks_beyond_fp16(self.kernels.tester.source, stored)).items()
            ),
            None,
        )

    async def _computed_operand(self, wrong: OperatorTest) -> Overflow | None:
        """A computed input of this operator that fp16 cannot hold.

        If it comes from an operator that fell back to the CPU, it only overflows on its way to the GPU.
        """
        costs = self.kernels.costs
        peaks = await peaks_beyond_fp16(
            self.kernels.tester.source, [name for name in wrong.converted_segment.frontier if name in costs]
        )
        return next((Overflow(costs[name], name, peak) for name, peak in peaks.items()), None)

    async def _outputs_with(self, changed: Tensors) -> Tensors | None:
        """The outputs in float32 with only these tensors changed. None if the model then fails to run."""
        try:
            return await self.kernels.tester.source.compute(list(self.ends), changed) | changed
        except RunnerLostError:
            raise
        except ModelError:  # An infinity became an index or a size.
            return None


async def peaks_beyond_fp16(model: InspectedModel, names: Sequence[str]) -> dict[str, float]:
    """The largest magnitude of each of these tensors that fp16 cannot hold."""
    ranges = await model.ranges(names)
    return {name: peak for name in names if (peak := max(map(abs, ranges.get(name, (0,))))) > _LARGEST}


def _shows_in_part(expected: Tensors, spoiled: Tensors, actual: Tensors) -> bool:
    """Whether the overflow changes part of an output beyond fp16's rounding, and the target shows that change.

    The output as a whole may still agree well, as when large boxes lie beside small scores.
    """
    for name in expected.keys() & spoiled.keys() & actual.keys():
        right, moved, real = expected[name], spoiled[name], actual[name]
        if right.dtype.kind != "f" or not right.shape == moved.shape == real.shape:
            continue
        rounding = result_allowance(right, NumberType.FP16, None, is_quantized=False, sums=False, has_curve=False)
        if replace(rounding, pooled=False).excess(right, moved).within:
            continue
        with np.errstate(all="ignore"):
            there = np.abs(moved - right) > rounding.relative * np.abs(right) + rounding.absolute
        if there.any() and agreement_db(moved[there], real[there]) > agreement_db(right[there], real[there]):
            return True
    return False


def _lowest_db(expected: Tensors, actual: Tensors) -> float:
    return min(
        (agreement_db(each, actual[name]) for name, each in expected.items() if name in actual), default=math.inf
    )
