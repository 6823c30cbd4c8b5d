"""An operator at fault, and the means to experiment on it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from paritop.core.graph import Op, OpFamily
from paritop.core.graph_walk import ordered
from paritop.core.tensors import Array, Tensors
from paritop.layers.models.graph_index import LIGHT, GraphIndex
from paritop.layers.operator_test import OperatorTest, OperatorTester
from paritop.metrics.shown import show_db
from paritop.metrics.tensor_error import TensorError
from paritop.results import Finding, FindingKind
from paritop.targets.inspected_model import floats

_GAIN_DB = 10.0
"""How much of the error a hypothesis must remove, besides leaving no more than rounding."""
Part = Any
"""An index into a tensor."""


@dataclass(frozen=True)
class Explanation:
    """A cause that was tested and holds."""

    finding: Finding
    op: Op | None = None
    """The source's operator that it is about."""
    is_specific: bool = True
    """False if it only says that the weights differ."""


@dataclass
class FaultyOperator:
    """An operator that failed its test, with the means to try out causes on it."""

    tester: OperatorTester
    test: OperatorTest
    channels_last: bool
    values: Tensors
    """The source's tensors from the aligned inputs to the faulty one, computed from the conversion's inputs."""
    actual: Array
    """The conversion's tensor, in the source's layout."""
    kernels: dict[tuple[bool, str], Tensors] = field(default_factory=dict)
    predictions_db: list[float] = field(default_factory=list)
    """How well each prediction that held agrees with the conversion."""

    @classmethod
    async def open(cls, tester: OperatorTester, test: OperatorTest, channels_last: bool) -> "FaultyOperator":
        name = test.match.source
        given = await tester.converted_values([name, *test.source_segment.frontier])
        actual = given.pop(name)
        inner = [name for op in test.source_segment.ops for name in op.outputs]
        return cls(tester, test, channels_last, given | await tester.source.compute(inner, floats(given)), actual)

    @property
    def name(self) -> str:
        return self.test.match.source

    @property
    def expected(self) -> Array:
        return self.values[self.name]

    @property
    def channel_axis(self) -> int:
        return self.expected.ndim - 1 if self.channels_last or self.expected.ndim < 3 else 1

    def ops(self, *families: OpFamily) -> list[Op]:
        """The source's operators of these families, if their tensors could be read."""
        return [
            op
            for op in self.test.source_segment.ops
            if op.family in families and op.inputs and op.inputs[0] in self.values and op.outputs[0] in self.values
        ]

    def counterpart(self, *families: OpFamily) -> Op | None:
        return next((op for op in self.test.converted_segment.ops if op.family in families), None)

    def lacks(self, op: Op) -> bool:
        """Whether the conversion has fewer operators like this one here than the source has. A fused one counts."""

        def count(ops: Iterable[Op]) -> int:
            if op.family is OpFamily.ARITHMETIC:
                return sum(each.family is op.family and len(each.inputs) == len(op.inputs) for each in ops)
            return sum(each.family is op.family or (_has_activation(op) and _has_activation(each)) for each in ops)

        return count(self.test.converted_segment.ops) < count(self.test.source_segment.ops)

    def has_moved_activation(self) -> bool:
        """Whether the conversion applies the activation earlier, and has lost none since the last heavy operator."""
        alignment, match = self.tester.alignment, self.test.match
        own = _activations_before(alignment.converted.graph, match.converted)
        is_earlier = bool(own - {name for op in self.test.converted_segment.ops for name in op.outputs})
        return is_earlier and len(own) >= len(_activations_before(alignment.source.graph, match.source))

    async def weights(self, op: Op, converted: bool = False) -> Tensors:
        if (converted, op.name) not in self.kernels:
            self.kernels[converted, op.name] = await (
                self.tester.converted if converted else self.tester.source
            ).weights(op)
        return self.kernels[converted, op.name]

    async def outcome(self, tensor: str, value: Array) -> Array:
        """What the faulty tensor would be if `tensor` had this value."""
        if tensor == self.name:
            return value
        given = floats({name: self.values[name] for name in self.test.source_segment.frontier})
        return (
            await self.tester.source.compute([self.name], given | {tensor: value.astype(self.values[tensor].dtype)})
        )[self.name]

    def evidence(self, predicted: Array, part: Part = ..., against: Array | None = None) -> str:
        """A sentence of evidence if `predicted` matches this part of `actual` (or of `against`), or else ""."""
        observed, tolerance = self.actual if against is None else against, self.test.tolerance
        if predicted.shape != observed.shape or not observed[part].any():
            return ""
        error = (
            tolerance.error(predicted[part], observed[part])
            if against is None
            else TensorError.between(observed[part], predicted[part])
        )
        # A prediction for one part must beat the source on that same part.
        on_part = part is not ... and predicted is not self.expected
        before = (
            TensorError.between(self.expected[part], self.actual[part]) if on_part else self.test.local_with_clipping
        ).snr_db
        if not tolerance.accepts(error) or error.snr_db <= before + _GAIN_DB:
            return ""
        self.predictions_db.append(error.snr_db)
        return f"its agreement with the source rises from {show_db(before)} to {show_db(error.snr_db)}"

    def best(self, options: Iterable[tuple[Any, Array]]) -> tuple[Any, str] | None:
        """The option whose prediction is nearest, with the evidence, if it is right. The first wins a near tie."""
        found = None
        for option, predicted in options:
            if evidence := self.evidence(predicted):
                snr = min(self.test.tolerance.error(predicted, self.actual).snr_db, 110)
                if found is None or snr > found[0] + 1:
                    found = snr, option, evidence
        return found[1:] if found else None

    def side_by_side(self, op: Op, keys: Iterable[str], *families: OpFamily) -> str:
        """A sentence with these attributes of an operator and of its counterparts."""
        wanted = list(keys)

        def describe(each: Op) -> str:
            return " ".join([each.type, *(f"{key}={each.attributes[key]}" for key in wanted if key in each.attributes)])

        converted = " then ".join(
            describe(each) for each in self.test.converted_segment.ops if each.family in (op.family, *families)
        )
        return f"the source has {describe(op)}" + (converted and f"; the conversion has {converted}")


def _activations_before(graph: GraphIndex, tensor: str) -> set[str]:
    """The results of the activations since the last heavy operator. A range that starts at zero counts as a ReLU."""
    light = ordered([tensor], lambda name: op.inputs if (op := graph.writer.get(name)) and op.family in LIGHT else ())
    found = {name for name in light if name in graph.writer and _has_activation(graph.writer[name])}
    return found or {name for name in light if name in graph.grids and graph.grids[name].span[0] >= 0}


def _has_activation(op: Op) -> bool:
    return op.attributes.get("activation") not in (None, "", "linear", "none")


def found(kind: FindingKind, message: str, evidence: str, fix: str = "", op: Op | None = None) -> Explanation:
    return Explanation(Finding(kind=kind, message=message, evidence=evidence[:1].upper() + evidence[1:], fix=fix), op)
