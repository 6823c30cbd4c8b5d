"""The second run of a check: what its layers show, and what that does to its result."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from paritop.config.load import suggest
from paritop.core.graph import Op, OpFamily
from paritop.errors import RunnerLostError
from paritop.layers.alignment import AlignedBy, TensorMatch
from paritop.layers.bisection import first_wrong
from paritop.layers.explain import explain, numerics
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator
from paritop.layers.graph_index import INERT, LIGHT, GraphSegment
from paritop.layers.locate import OperatorTests
from paritop.layers.operator_test import OperatorTest
from paritop.metrics.decibels import show_db
from paritop.results import Divergence, Finding, Layer, Operator, Reason, Result, Verdict
from paritop.verdict.default_rule import LIMITS_DB

_MAX_EXPLAINED_OPS = 40
_MAX_LISTED_OPS = 12
_COVERED_SHARE = 0.8
"""How much of the source must have been tested one heavy operator at a time for a pass to cover the layers."""


@dataclass(frozen=True, kw_only=True)
class LayerInspection:
    """What the second run of a check found in its layers."""

    layers: tuple[Layer, ...] = ()
    divergence: Divergence | None = None
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    covered: bool = False
    own_db: float = 0.0
    """The own error of the operator at fault."""
    culprit: OperatorTest | None = None
    broke: str = ""
    """Why it ended early, if a worker crashed or hung."""
    lost: RunnerLostError | None = None
    matches: Mapping[str, TensorMatch] = field(default_factory=dict)
    """For each of `layers`."""

    @property
    def in_file(self) -> bool:
        """A fault was found that does not depend on how the model is run."""
        return self.divergence is not None and not any(finding.kind == "vanishes" for finding in self.findings)

    def applied_to(self, result: Result) -> Result:
        """Inspection can turn a quantized model's pass into a fail, and never the other way."""
        result = replace(
            result,
            layers=self.layers,
            first_divergence=self.divergence,
            findings=self.findings,
            notes=(*result.notes, *self.notes),
            outputs_only=result.outputs_only and not self.covered,
        )
        if self.broke and result.outputs_only:
            message = f"its outputs agree, but rounding can hide a fault, and its layers went unchecked: {self.broke}"
            return replace(result, verdict=Verdict.INCONCLUSIVE, message=message, outputs_only=False)
        if not self.divergence or result.verdict is Verdict.FAIL:
            return result
        message = (
            f"{self.divergence.node} ({self.divergence.op}) is wrong: {show_db(self.own_db)} on its own, far beyond "
            f"rounding, which hides it at the outputs ({result.headline})"
        )
        return replace(
            result, verdict=Verdict.FAIL, message=message, headline="bad layer", reason=None, outputs_only=False
        )


async def conclude(
    operator_tests: OperatorTests, result: Result, failing_db: float | None, pins: Collection[str], channels_last: bool
) -> LayerInspection:
    """`failing_db` is the worst output's figure on the inspected sample, as the verdict saw it."""
    tester, tests, failed = operator_tests.tester, operator_tests.tests, result.verdict is Verdict.FAIL
    culprit = operator_tests.faulty[0] if operator_tests.faulty and (failed or tester.precision.quantized) else None
    explanation, divergence, findings = None, None, []
    outputs = [test for test in tests.values() if test.match.by is AlignedBy.OUTPUT]
    if (
        failed
        and failing_db is not None
        and not culprit
        and _vanished(outputs, failing_db, LIMITS_DB[tester.precision])
    ):
        findings.append(
            Finding(
                kind="vanishes",
                message="The fault vanishes under inspection",
                evidence=f"with its inner tensors exposed the outputs agree, where they had {show_db(failing_db)}",
                fix="Suspect the runtime's fusions or its delegate: add a [[target]] with other kernels",
            )
        )
        for output in outputs:
            culprit = culprit or await first_wrong(tester, tests, output)
    elif culprit and len(culprit.source_segment.ops) <= _MAX_EXPLAINED_OPS:
        explanation = await explain(await FaultyOperator.open(tester, culprit, channels_last))
    elif failed and not culprit:
        for test in outputs:
            if test.tolerance.grid and (
                explanation := await numerics.coarse_step(await FaultyOperator.open(tester, test, channels_last))
            ):
                culprit = test
                break
    if culprit:
        divergence = _divergence(operator_tests, culprit, explanation)
        divergence = replace(divergence, confirmed=False) if findings else divergence
        findings += [explanation.finding] if explanation else []
    elif operator_tests.unreached:
        divergence = _first_unreached(operator_tests)
    elif (
        not result.passed
        and not findings
        and result.reason is not Reason.NO_SIGNAL
        and (accumulated := _accumulation(list(tests.values()), outputs))
    ):
        findings.append(accumulated)
    layers, notes = _layers(operator_tests, culprit, pins)
    return LayerInspection(
        layers=layers,
        divergence=divergence,
        findings=tuple(findings),
        notes=notes,
        covered=_coverage(operator_tests) >= _COVERED_SHARE,
        own_db=culprit.whole.snr_db if culprit else 0,
        culprit=culprit,
        matches={name: test.match for name, test in tests.items()},
    )


def _vanished(outputs: Sequence[OperatorTest], failing_db: float, limit: float) -> bool:
    return (
        bool(outputs)
        and failing_db < limit
        and min(each.total.snr_db for each in outputs) >= max(limit, failing_db + 10)
    )


def _main_op(ops: Sequence[Op]) -> Op:
    return min(ops, key=lambda op: (op.family in LIGHT, op.family in INERT, op.family is OpFamily.CAST))


def _divergence(operator_tests: OperatorTests, culprit: OperatorTest, explanation: Explanation | None) -> Divergence:
    in_source, alignment = culprit.source_segment, operator_tests.tester.alignment
    op = explanation.op if explanation and explanation.op else _main_op(in_source.ops)
    source, converted = culprit.match.source, culprit.match.converted
    known = bool(explanation and explanation.op) or len(in_source.heavy) <= 1
    if op not in in_source.ops or any(
        later.family not in LIGHT for later in in_source.ops[in_source.ops.index(op) + 1 :]
    ):
        # Nothing in the conversion stands for its result, so name what comes nearest.
        source = op.outputs[0]
        if op not in in_source.ops:
            converted = culprit.converted_segment.frontier[0]
        elif known and (before := alignment.matches.get(op.inputs[0])):
            converted = before.converted
        elif culprit.converted_segment.ops:
            converted = _main_op(culprit.converted_segment.ops).outputs[0]
    elif explanation and explanation.op and source not in op.outputs:
        source = op.outputs[0]
    return Divergence(source=source, converted=converted, op=op.type, node=op.name, confirmed=known)


def _first_unreached(operator_tests: OperatorTests) -> Divergence | None:
    """Where the shapes part ways: the first operators after the last tensors that align."""
    output, alignment = operator_tests.unreached[0], operator_tests.tester.alignment
    assert output.converted
    source = alignment.source.graph.segment(output.source.name, alignment.matches)
    converted = alignment.converted.graph.segment(output.converted.name, alignment.twins)
    if not source.ops or not converted.ops:
        return None
    op = _main_op(source.ops)
    return Divergence(
        source=op.outputs[0], converted=_main_op(converted.ops).outputs[0], op=op.type, node=op.name, confirmed=False
    )


def _accumulation(tests: list[OperatorTest], outputs: Sequence[OperatorTest]) -> Finding | None:
    ranked = sorted(tests, key=lambda test: test.whole.snr_db)[:5]
    if len(tests) < 3 or not outputs or min(each.total.snr_db for each in outputs) > ranked[0].whole.snr_db + 20:
        return None
    listed = ", ".join(f"{_main_op(test.source_segment.ops).name} ({show_db(test.whole.snr_db)})" for test in ranked)
    return Finding(
        kind="accumulates",
        message="No single operator is at fault: the error accumulates",
        evidence=f"each of {len(tests)} layers is within rounding when tested alone. These add most: {listed}",
        fix="Keep those in higher precision, or judge it on real inputs with a tolerance of your own",
    )


def _coverage(operator_tests: OperatorTests) -> float:
    heavy = [op for op in operator_tests.tester.alignment.source.graph.ops if op.family not in LIGHT]
    tested = {
        op.name
        for test in operator_tests.tests.values()
        if len(test.source_segment.heavy) <= 2
        for op in test.source_segment.heavy
    }
    return len(tested) / len(heavy) if heavy else float(bool(operator_tests.tests))


def _operators(segment: GraphSegment) -> tuple[Operator, ...]:
    return tuple(
        Operator(name=op.name, type=op.type, attributes={key: str(value) for key, value in op.attributes.items()})
        for op in segment.ops[-_MAX_LISTED_OPS:]
    )


def _layers(
    operator_tests: OperatorTests, culprit: OperatorTest | None, pins: Collection[str]
) -> tuple[tuple[Layer, ...], tuple[str, ...]]:
    """Also returns a note for each pin that names nothing."""
    view = operator_tests.tester.alignment.source
    by_op = {op.name: op.outputs[0] for op in view.graph.ops}
    pinned = {name if name in view.graph.position else by_op.get(name, "") for name in pins}
    layers = []
    for name, op in view.graph.writer.items():
        shape = view.sketches[name].shape if name in view.sketches else ()
        if test := operator_tests.tests.get(name):
            axes = test.match.axes
            layers.append(
                Layer(
                    source=name,
                    converted=test.match.converted,
                    op=_main_op(test.source_segment.ops).type,
                    shape=shape,
                    match=test.match.by.value + ", transposed" * (axes != tuple(sorted(axes))),
                    snr_db=test.total.snr_db,
                    own_snr_db=test.whole.snr_db,
                    max_abs=test.total.max_abs,
                    at_fault=test is culprit,
                    pinned=name in pinned,
                    source_ops=_operators(test.source_segment),
                    converted_ops=_operators(test.converted_segment),
                )
            )
        elif name in pinned:
            layers.append(
                Layer(
                    source=name,
                    converted=None,
                    op=op.type,
                    shape=shape,
                    match="fused away in the conversion",
                    pinned=True,
                )
            )
    unknown = [name for name in pins if name not in view.graph.position and name not in by_op]
    return tuple(layers), tuple(
        f"The source has no layer {name}. {suggest(name, view.graph.writer)}" for name in unknown
    )
