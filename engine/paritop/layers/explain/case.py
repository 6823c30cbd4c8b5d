"""An operator at fault, and the means to experiment on it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from paritop.core.graph import Op, OpFamily
from paritop.core.tensors import Array, Tensors
from paritop.layers.operator_test import OperatorTest, OperatorTester, floats
from paritop.layers.tolerance import TensorError
from paritop.metrics.decibels import show_db
from paritop.results import Finding

_GAIN_DB = 10.0
"""How much of the error a hypothesis must remove, besides leaving no more than rounding."""
Part = Any
"""An index into a tensor."""


@dataclass(frozen=True)
class Explanation:
    finding: Finding
    op: Op | None = None
    """The source's operator that it is about."""


@dataclass
class FaultyOperator:
    bench: OperatorTester
    reading: OperatorTest
    channels_last: bool
    values: Tensors
    """The source's tensors from the aligned inputs to the faulty one, computed from the conversion's inputs."""
    actual: Array
    """The conversion's tensor, in the source's layout."""
    kernels: dict[tuple[bool, str], Tensors] = field(default_factory=dict)

    @classmethod
    async def open(cls, bench: OperatorTester, reading: OperatorTest, channels_last: bool) -> "FaultyOperator":
        name = reading.match.source
        given = await bench.theirs([name, *reading.ours.frontier])
        actual = given.pop(name)
        inner = [name for op in reading.ours.ops for name in op.outputs]
        return cls(bench, reading, channels_last, given | await bench.source.probe(inner, floats(given)), actual)

    @property
    def name(self) -> str:
        return self.reading.match.source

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
            for op in self.reading.ours.ops
            if op.family in families and op.inputs and op.inputs[0] in self.values and op.outputs[0] in self.values
        ]

    def counterpart(self, *families: OpFamily) -> Op | None:
        return next((op for op in self.reading.theirs.ops if op.family in families), None)

    async def weights(self, op: Op, converted: bool = False) -> Tensors:
        if (converted, op.name) not in self.kernels:
            self.kernels[converted, op.name] = await (self.bench.converted if converted else self.bench.source).weights(
                op
            )
        return self.kernels[converted, op.name]

    async def outcome(self, tensor: str, value: Array) -> Array:
        """What the faulty tensor would be if `tensor` had this value."""
        if tensor == self.name:
            return value
        given = floats({name: self.values[name] for name in self.reading.ours.frontier})
        return (await self.bench.source.probe([self.name], given | {tensor: value.astype(self.values[tensor].dtype)}))[
            self.name
        ]

    def test(self, predicted: Array, part: Part = ..., against: Array | None = None) -> str:
        """The evidence, if the prediction is right on this part of the conversion's tensor (or of `against`)."""
        observed, gauge = self.actual if against is None else against, self.reading.gauge
        if predicted.shape != observed.shape or not observed[part].any():
            return ""
        error = (
            gauge.error(predicted[part], observed[part])
            if against is None
            else TensorError.between(observed[part], predicted[part])
        )
        # A prediction for one part must beat the source on that same part.
        on_part = part is not ... and predicted is not self.expected
        before = (TensorError.between(self.expected[part], self.actual[part]) if on_part else self.reading.whole).snr_db
        if not gauge.accepts(error) or error.snr_db <= before + _GAIN_DB:
            return ""
        return f"the agreement rises from {show_db(before)} to {show_db(error.snr_db)}"

    def best(self, options: Iterable[tuple[Any, Array]]) -> tuple[Any, str] | None:
        """The option whose prediction is nearest, with the evidence, if it is right. The first wins a near tie."""
        found = None
        for option, predicted in options:
            if evidence := self.test(predicted):
                snr = min(self.reading.gauge.error(predicted, self.actual).snr_db, 110)
                if found is None or snr > found[0] + 1:
                    found = snr, option, evidence
        return found[1:] if found else None

    def side_by_side(self, op: Op, keys: Iterable[str], *families: OpFamily) -> str:
        """These attributes of an operator and of its counterparts."""
        wanted = list(keys)

        def describe(each: Op) -> str:
            return " ".join([each.type, *(f"{key}={each.attributes[key]}" for key in wanted if key in each.attributes)])

        theirs = " then ".join(
            describe(each) for each in self.reading.theirs.ops if each.family in (op.family, *families)
        )
        return f"source: {describe(op)}" + (theirs and f"; conversion: {theirs}")


def found(kind: str, message: str, evidence: str, fix: str = "", op: Op | None = None) -> Explanation:
    return Explanation(Finding(kind=kind, message=message, evidence=evidence, fix=fix), op)
