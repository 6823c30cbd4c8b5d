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
from paritop.metrics.tensor_error import TensorError
from paritop.results import Finding
from paritop.targets.inspected_model import floats
from paritop.verdict import limits

_LARGEST = limits.FLOAT16_LIMITS[-1]
_HARMLESS_DB = limits.LIMITS_DB[Precision.FP16]


@dataclass(frozen=True)
class Overflow:
    """A tensor that fp16 cannot hold, and that the target really gets wrong there."""

    test: OperatorTest
    peak: float
    """Its largest magnitude in float32."""
    beyond: int
    on_target: Array
    """Its float32 values, with the target's in place of those that are beyond the range."""

    @property
    def how(self) -> str:
        return f"its result reaches {self.peak:,.0f}, and fp16 ends at {_LARGEST:,.0f}"

    def finding(self, outputs_db: float) -> Finding:
        size, factor = self.on_target.size, 2 ** math.ceil(math.log2(self.peak / _LARGEST) + 1)
        effect = "NaN or infinity in an output" if outputs_db == -math.inf else f"an output at {outputs_db:.1f} dB"
        return Finding(
            kind="overflow",
            message=f"{self.test.name} overflows fp16 on this target",
            evidence=f"In float32 it reaches {self.peak:,.0f}, and fp16 ends at {_LARGEST:,.0f}. "
            f"{self.beyond:,} of its {size:,} values are beyond that, which leaves {effect}. "
            f"Divided by {factor:,} it would fit",
            fix="Run this target in fp32, or scale the tensor down before it overflows and back up afterwards",
        )


@dataclass(frozen=True)
class OverflowSearch:
    kernels: KernelCheck
    ends: Collection[str]
    """The conversion's outputs that are judged."""

    async def first_harmful(self, wrong: OperatorTest | None) -> tuple[Overflow, float] | None:
        """Return it with what the outputs reach. `wrong` is the first kernel that contradicts its graph, if one does.

        An overflow comes before that kernel only if it harms the outputs by itself, or gives the kernel an infinity.
        """
        if not (overflows := await self._overflows()):
            return None
        tester, order = self.kernels.tester, list(self.kernels.costs)
        expected = await tester.source.compute(list(self.ends), {})
        # Nothing else is exposed, so this is the run that users get.
        if (reached := _lowest_db(expected, await tester.converted.compute(list(self.ends), {}))) >= _HARMLESS_DB:
            return None
        feeding = wrong.source_segment.frontier if wrong else ()
        for each in overflows:
            if wrong and order.index(each.test.name) > order.index(wrong.name):
                break
            if each.test.name in feeding or await self._db_with(each, expected) < _HARMLESS_DB:
                return each, reached
        return None

    async def _overflows(self) -> Sequence[Overflow]:
        tester, found = self.kernels.tester, []
        matters = tester.alignment.converted.graph.ancestors(self.ends)
        for batch in tester.source.batches([name for name in self.kernels.costs if name in matters], tester.converted):
            exact = floats(await tester.source.values(batch))
            beyond = {name: np.isfinite(values) & (np.abs(values) > _LARGEST) for name, values in exact.items()}
            for name, actual in (
                await tester.converted.values([name for name in beyond if beyond[name].any()])
            ).items():
                # A GPU may stop at the largest number, in place of infinity. An operator on the CPU does neither.
                if (lost := beyond[name] & ~(np.isfinite(actual) & (np.abs(actual) > _LARGEST))).any():
                    peak = float(np.abs(exact[name][lost]).max())
                    values = np.where(lost, actual, exact[name])
                    found.append(Overflow(self.kernels.costs[name], peak, int(lost.sum()), values))
        return found

    async def _db_with(self, overflow: Overflow, expected: Tensors) -> float:
        """What the outputs reach in float32, if that overflow is all that goes wrong."""
        changed = {overflow.test.name: overflow.on_target}
        try:
            return _lowest_db(expected, await self.kernels.tester.source.compute(list(self.ends), changed) | changed)
        except RunnerLostError:
            raise
        except ModelError:  # An infinity became an index or a size.
            return -math.inf


def _lowest_db(expected: Tensors, actual: Tensors) -> float:
    errors = (
        TensorError.between(values, actual[name]) if values.shape == actual[name].shape else None
        for name, values in expected.items()
        if name in actual
    )
    return min((each.snr_db if each and each.max_abs < math.inf else -math.inf for each in errors), default=math.inf)
