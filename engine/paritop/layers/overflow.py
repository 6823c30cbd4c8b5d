"""Finding the tensor that overflows on a target which computes in fp16, and whether that harms an output.

An infinity may do no harm, as in an attention mask. It may also be gone from the outputs and leave them wrong, as after
a division. And it may only arise under inspection, where a fused kernel must store what it would keep in float32.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from paritop.core.model import Precision
from paritop.core.tensors import Array, Tensors
from paritop.errors import ModelError, RunnerLostError
from paritop.layers.kernel_check import KernelCheck
from paritop.layers.operator_test import OperatorTest
from paritop.metrics.tensor_error import agreement_db
from paritop.results import Finding
from paritop.verdict import limits

_LARGEST = limits.FLOAT16_LIMITS[-1]
_HARMLESS_DB = limits.LIMITS_DB[Precision.FP16]


@dataclass(frozen=True, eq=False)
class Overflow:
    """A tensor that fp16 cannot hold."""

    test: OperatorTest
    """Of the operator that computes it, or else of the one that reads it as a constant or an input of the model."""
    tensor: str
    peak: float
    """Its largest magnitude in float32."""

    @property
    def how(self) -> str:
        what = "its result" if self.tensor == self.test.name else f"its operand {self.tensor}"
        return f"{what} reaches {self.peak:,.0f}, and fp16 ends at {_LARGEST:,.0f}"

    def finding(self, layer: OperatorTest | None) -> Finding:
        """`layer` is the source's that it lies in. Its name is the one that the user knows, if it is that tensor."""
        name = layer.name if layer and layer.match.converted == self.tensor else self.tensor
        factor = 2 ** math.ceil(math.log2(self.peak / _LARGEST) + 1)
        mend = "scale the tensor down before it overflows and back up afterwards"
        if self.tensor != self.test.name:
            mend = "make that operand smaller. For a mask, -10,000 will do"
        return Finding(
            kind="overflow",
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
        """Return what is to blame, given the first kernel that contradicts its graph, if one does.

        That is an overflow if the outputs are wrong, and it spoils them by itself or that kernel reads or computes it.
        """
        tester, order = self.kernels.tester, list(self.kernels.costs)
        overflows = await self._computed()
        operand = await self._operand_of(wrong) if wrong else None
        if not overflows and not operand:
            return wrong
        expected = await tester.source.compute(list(self.ends), {})
        touched = (*wrong.source_segment.frontier, wrong.name) if wrong else ()
        # Nothing else is exposed, so this is the run that users get.
        if _lowest_db(expected, await tester.converted.compute(list(self.ends), {})) >= _HARMLESS_DB:
            return None if operand or any(each.tensor in touched for each in overflows) else wrong
        for each, values in overflows.items():
            if wrong and (
                order.index(each.tensor) > order.index(wrong.name) or (operand and each.test.name == wrong.name)
            ):
                break
            if each.tensor in touched or await self._db_with({each.tensor: values}, expected) < _HARMLESS_DB:
                return each
        return operand or wrong

    async def _peaks(self, names: Sequence[str]) -> dict[str, float]:
        """Of those of these tensors that are beyond the range."""
        ranges = await self.kernels.tester.source.ranges(names)
        return {name: peak for name in names if (peak := max(map(abs, ranges.get(name, (0,))))) > _LARGEST}

    async def _computed(self) -> dict[Overflow, Array]:
        """Those that the target really loses, in order, as float32 values with the target's in the lost places."""
        tester, found = self.kernels.tester, {}
        matters = tester.alignment.converted.graph.ancestors(self.ends)
        peaks = await self._peaks([name for name in self.kernels.costs if name in matters])
        for batch in tester.source.batches(list(peaks), tester.converted):
            exact, actual = await tester.source.values(batch), await tester.converted.values(batch)
            for name in batch:
                # A GPU may stop at the largest number, in place of infinity. A quantizer or the CPU does neither.
                is_at_the_end = ~np.isfinite(actual[name]) | (np.abs(actual[name]) == _LARGEST)
                if (lost := is_at_the_end & np.isfinite(exact[name]) & (np.abs(exact[name]) > _LARGEST)).any():
                    overflow = Overflow(self.kernels.costs[name], name, peaks[name])
                    found[overflow] = np.where(lost, actual[name], exact[name])
        return found

    async def _operand_of(self, wrong: OperatorTest) -> Overflow | None:
        """One of its constants, or an input of the model, that the target cannot even store."""
        graph, segment = self.kernels.tester.alignment.converted.graph, wrong.converted_segment
        stored = [
            *sorted(graph.constants_of(segment.ops)),
            *(name for name in segment.frontier if name in graph.inputs),
        ]
        return next((Overflow(wrong, name, peak) for name, peak in (await self._peaks(stored)).items()), None)

    async def _db_with(self, changed: Tensors, expected: Tensors) -> float:
        """What the outputs reach in float32, if these values are all that goes wrong."""
        try:
            return _lowest_db(expected, await self.kernels.tester.source.compute(list(self.ends), changed) | changed)
        except RunnerLostError:
            raise
        except ModelError:  # An infinity became an index or a size.
            return -math.inf


def _lowest_db(expected: Tensors, actual: Tensors) -> float:
    return min(
        (agreement_db(each, actual[name]) for name, each in expected.items() if name in actual), default=math.inf
    )
