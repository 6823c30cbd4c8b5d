"""Testing the operators that ordinary inputs do not exercise, by feeding them chosen values.

A model's head is its last operators, where those have no weights and magnify or hide the errors before them. On
generated inputs a last sigmoid is often almost zero, and a last ArgMax gives only one label. So the head is tested on
values that cover its range, and the cost of rounding may be measured before it. Likewise no ordinary input gives a
Round an exact half.
"""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paritop.core.graph import NumberType, Op, OpFamily
from paritop.core.tensors import Array, Tensors
from paritop.errors import ModelError, RunnerLostError
from paritop.layers.graph_check import GraphCheck
from paritop.layers.models.graph_index import INERT, GraphIndex, is_selection, is_step
from paritop.layers.operator_test import OperatorTester
from paritop.metrics.decibels import decibels, power
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits
from paritop.verdict.evidence import BeforeHead

_SATURATING = ("sigmoid", "tanh", "hard_sigmoid", "softmax", "softsign")
_BODY = (OpFamily.CONV, OpFamily.DENSE, OpFamily.RECURRENT, OpFamily.LOOKUP, OpFamily.NORM)
_FLOATS = (NumberType.FP32, NumberType.FP16, NumberType.BF16)


@dataclass(frozen=True)
class Head:
    """The last operators before one output, from the first that magnifies errors. All names are the source's."""

    output: str
    magnifier: Op
    entries: tuple[str, ...]
    """The aligned tensors that its magnifiers start from."""
    tensors: tuple[str, ...]
    """The aligned tensors after the `entries`, including the output."""


def last_magnifiers(graph: GraphIndex, output: str) -> list[Op]:
    """The operators before an output that magnify or hide errors, such as a sigmoid or an ArgMax, in order.

    Only those after the last operators with weights count.
    """
    reached, found = {output}, []
    for op in reversed(graph.ops):
        if not reached.isdisjoint(op.outputs):
            is_steep = is_step(op) or is_selection(op) or op.kind == "log"
            if is_steep or op.family is OpFamily.SOFTMAX or op.attributes.get("activation") in _SATURATING:
                found.append(op)
            if op.family not in _BODY:
                reached.update(op.inputs)
    return found[::-1]


def magnified(graph: GraphIndex, outputs: Iterable[str]) -> set[str]:
    """The results of the last magnifiers other than a softmax, and what is computed from them with no more weights."""
    magnifiers = (op for name in outputs for op in last_magnifiers(graph, name) if op.family is not OpFamily.SOFTMAX)
    found = {name for op in magnifiers for name in op.outputs}
    for op in graph.ops:
        if op.family not in _BODY and not found.isdisjoint(op.inputs):
            found.update(op.outputs)
    return found


def find_heads(checked: GraphCheck, outputs: Iterable[str]) -> list[Head]:
    graph = checked.alignment.source.graph
    return list(filter(None, (_head(checked, output, last_magnifiers(graph, output)) for output in outputs)))


def find_roundings(checked: GraphCheck) -> list[Head]:
    """Each Round that reads an aligned tensor, as a head of its own."""
    found = []
    for test in checked.tests.values():
        first = next((op for op in test.source_segment.ops if op.family not in INERT), None)
        if first and first.kind == "round":
            found.append(_head(checked, test.name, [first]))
    return list(filter(None, found))


def _head(checked: GraphCheck, output: str, magnifiers: Sequence[Op]) -> Head | None:
    graph, matches = checked.alignment.source.graph, checked.alignment.matches
    starts = [name for op in magnifiers for name in op.inputs]
    entries = {
        each for name in starts for each in ([name] if name in matches else graph.segment(name, matches).frontier)
    }
    if not (entries := {name for name in entries if not (graph.ancestors([name]) - {name}) & entries}):
        return None
    inside = (graph.descendants(entries) - entries) & graph.ancestors([output])
    return Head(output, magnifiers[0], tuple(sorted(entries)), tuple(name for name in checked.tests if name in inside))


async def excite(checked: GraphCheck, head: Head) -> GraphCheck | None:
    """Test a head on values that cover its whole range. None if it cannot be given those."""
    tester = checked.tester
    if head.output not in head.tensors or not (forced := await _forced(tester, head)):
        return None
    excited = replace(tester, converted=tester.converted.forcing(forced))
    # Tensors that were saturated may have been aligned by chance, so the head is first tested as a whole.
    whole = replace(excited, alignment=tester.alignment.without(set(head.tensors) - {head.output}))
    try:
        if not await _keeps_shapes(excited, head) or not _starts_alike(whole, head):
            return None
        tests = await whole.test([head.output])
        apart = {} if tests[head.output].faithful else await excited.test(head.tensors)
        if not all(each.faithful for each in apart.values()):
            whole, tests = excited, apart
    except RunnerLostError:
        raise
    except ModelError:
        return None  # A model refused the values, which therefore show nothing.
    return GraphCheck(whole, {name: replace(test, accumulated=test.local) for name, test in tests.items()})


def is_proved(checked: GraphCheck, head: Head) -> bool:
    """Whether the test of the head's output could have shown a fault: its values spread well beyond their allowance."""
    if not (test := checked.tests.get(head.output)) or not test.faithful or not test.excess.signal_rms:
        return False
    margin_db = 2 * decibels(test.spread, test.tolerance.allowed_rms)
    return is_selection(head.magnifier) or margin_db > limits.BEYOND_CHANCE_DB


async def _forced(tester: OperatorTester, head: Head) -> Tensors:
    """The test values for the conversion's tensors at the head's entries."""
    view = tester.alignment.converted
    names = {view.origin[tester.alignment.matches[name].converted] for name in head.entries}
    return {
        name: _test_values(seen, name, halves=head.magnifier.kind == "round")
        for name, seen in (await tester.converted.values(sorted(names))).items()
        if seen.dtype.kind == "f" and np.isfinite(seen).all() and name not in view.graph.inputs
    }


def _test_values(seen: Array, name: str, halves: bool) -> Array:
    """Random values, mostly small with a few large, so that any class can win. With `halves`, half end in .5."""
    random = np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
    values = np.clip(random.laplace(0, limits.HEAD_REACH / 5, seen.shape), -limits.HEAD_REACH, limits.HEAD_REACH)
    if halves:
        values = np.where(np.arange(seen.size).reshape(seen.shape) % 2, values, np.floor(values) + 0.5)
    return np.asarray(np.abs(values) if seen.min() >= 0 else values, seen.dtype)


async def _keeps_shapes(tester: OperatorTester, head: Head) -> bool:
    """Whether the head's tensors keep their shapes on the new values. The number of boxes kept may not."""
    names = [tester.alignment.matches[name].converted for name in head.tensors]
    values, sketches = await tester.converted.values(names), tester.alignment.converted.sketches
    return all(name in values and values[name].shape == sketches[name].shape for name in names)


def _starts_alike(tester: OperatorTester, head: Head) -> bool:
    """Whether the conversion computes the output from the same tensors as the source, and from no earlier ones."""
    alignment = tester.alignment
    source, converted = alignment.segments(alignment.matches[head.output])
    origin = alignment.converted.origin
    counterparts = {origin[alignment.matches[name].converted] for name in source.frontier}
    return counterparts >= {origin[name] for name in converted.frontier}


async def cost_before(
    checked: GraphCheck, head: Head, runs: Sequence[tuple[InspectedModel, InspectedModel]], must_move: bool
) -> BeforeHead | None:
    """How well the source and the real file agree at a head's entries, on the worst of these runs.

    None if the head is itself quantized, since that cost cannot be seen before it. With `must_move`, for an output that
    is constant, it is also None unless the entries vary between the runs.
    """
    ops = (op for name in head.tensors for op in checked.tests[name].converted_segment.ops)
    if not is_selection(head.magnifier) and any(op.arithmetic not in _FLOATS for op in ops):
        return None
    matches, figures, seen = [checked.alignment.matches[name] for name in head.entries], [], set()
    for source, real in runs:
        expected, actual = (
            await source.compute(head.entries, {}),
            await real.compute([each.converted for each in matches], {}),
        )
        if any(
            each.converted not in actual or actual[each.converted].size != expected[each.source].size
            for each in matches
        ):
            return None
        for match in matches:
            first = expected[match.source].astype(np.float64)
            second = match.to_source(actual[match.converted], first.shape).astype(np.float64)
            with np.errstate(all="ignore"):
                first, second = (each[np.isfinite(first) | np.isfinite(second)] for each in (first, second))
                # The signal is the variance, since a large constant part would inflate the ratio.
                figures.append(
                    decibels(power(first - first.mean() if first.size > 1 else first), power(second - first))
                )
        seen.add(tuple(zlib.crc32(each.tobytes()) for each in expected.values()))
    return BeforeHead(operator=head.magnifier.type, snr_db=min(figures)) if len(seen) > must_move else None
