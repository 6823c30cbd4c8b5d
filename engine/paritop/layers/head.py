"""A model's head: its last operators, where those have no weights and magnify or hide what comes before them.

On generated inputs a last sigmoid is often all but zero, and a last ArgMax gives one label only. So the agreement is
also measured before the head, and the head is tested on values that reach all of its range.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from paritop.core.graph import Op, OpFamily
from paritop.core.tensors import Array, Tensors
from paritop.errors import ModelError, RunnerLostError
from paritop.layers.locate import OperatorTests
from paritop.layers.models.graph_index import GraphIndex, is_selection
from paritop.layers.operator_test import OperatorTester
from paritop.layers.rounding.declared import Grid
from paritop.metrics.decibels import decibels, power

_SATURATING = ("sigmoid", "tanh", "hard_sigmoid", "softmax", "softsign")
_STEEP = ("round", "floor", "ceil", "log", "greater", "less", "sign")
_BODY = (OpFamily.CONV, OpFamily.DENSE, OpFamily.RECURRENT, OpFamily.LOOKUP, OpFamily.NORM)
_TELLING = 8.0
_REACH = 10.0
"""Of the values that a head is tested on. A sigmoid is flat beyond it."""


def is_magnifier(op: Op) -> bool:
    """Whether the operator turns a small error into a large one, or a large one into none."""
    steep = op.family is OpFamily.ARITHMETIC and op.type.lower().startswith(_STEEP) and "logical" not in op.type.lower()
    return steep or op.family is OpFamily.SOFTMAX or is_selection(op) or op.attributes.get("activation") in _SATURATING


@dataclass(frozen=True)
class Head:
    """The head of one output. All names are the source's."""

    output: str
    magnifier: Op
    entries: tuple[str, ...]
    """The aligned tensors that its magnifiers start from."""
    tensors: tuple[str, ...]
    """The aligned ones after those, the output among them."""


def find_heads(tested: OperatorTests, outputs: Iterable[str]) -> list[Head]:
    graph, matches = tested.tester.alignment.source.graph, tested.tester.alignment.matches
    heads = []
    for output in outputs:
        magnifiers = _last_magnifiers(graph, output)
        starts = [name for op in magnifiers for name in op.inputs]
        entries = {
            entry for name in starts for entry in ([name] if name in matches else graph.segment(name, matches).frontier)
        }
        entries = {name for name in entries if not (graph.ancestors([name]) - {name}) & entries}
        if entries:
            after, before = graph.descendants(entries) - entries, graph.ancestors([output])
            tensors = tuple(name for name in tested.tests if name in after and name in before)
            heads.append(Head(output, magnifiers[0], tuple(sorted(entries)), tensors))
    return heads


def _last_magnifiers(graph: GraphIndex, output: str) -> list[Op]:
    """Those between the output and the last operators with weights, in order."""
    reached, found = {output}, []
    for op in reversed(graph.ops):
        if not reached.isdisjoint(op.outputs):
            if is_magnifier(op):
                found.append(op)
            if op.family not in _BODY:
                reached.update(op.inputs)
    return found[::-1]


@dataclass(frozen=True)
class HeadEntry:
    """What went into a head on one sample."""

    magnifier: Op
    snr_db: float
    """Against the spread of the values, since a large constant part flatters the ratio."""
    fingerprint: int
    """Of the source's values."""


async def measure_entry(tested: OperatorTests, head: Head) -> HeadEntry | None:
    """None if the head is itself quantized: what that costs cannot be seen before it."""
    tester = tested.tester
    if not is_selection(head.magnifier) and not all(tested.tests[name].rounding.is_float for name in head.tensors):
        return None
    expected, actual = await tester.source.values(head.entries), await tester.converted_values(head.entries)
    figures, fingerprint = [], 0
    for name in head.entries:
        first, second = expected[name].astype(np.float64), actual[name].astype(np.float64)
        with np.errstate(all="ignore"):
            kept = np.isfinite(first) | np.isfinite(second)
            first, second = first[kept], second[kept]
            spread = first - first.mean() if first.size > 1 else first
            figures.append(decibels(power(spread), power(second - first)))
        fingerprint = zlib.crc32(first.tobytes(), fingerprint)
    return HeadEntry(head.magnifier, min(figures), fingerprint)


async def excite(tested: OperatorTests, head: Head) -> OperatorTests | None:
    """The tests of a head on values of its whole range, if it can be given those."""
    tester = tested.tester
    if head.output not in head.tensors or not (forced := await _forced(tester, head)):
        return None
    excited = replace(tester, converted=tester.converted.forcing(forced))
    # Tensors that were saturated may have been aligned by chance, so the head is first tested as a whole.
    whole = replace(excited, alignment=tester.alignment.without(set(head.tensors) - {head.output}))
    try:
        if not await _keeps_shapes(excited, head) or not _starts_alike(whole, head):
            return None
        merged = await whole.test([head.output])
        tests = {} if merged[head.output].faithful else await excited.test(head.tensors)
    except RunnerLostError:
        raise
    except ModelError:
        return None  # A model refused the values, which therefore show nothing.
    if all(test.faithful for test in tests.values()):
        excited, tests = whole, merged
    return OperatorTests(excited, {name: replace(test, total=test.own) for name, test in tests.items()}, [])


def is_proved(tested: OperatorTests, head: Head) -> bool:
    """Whether the test of the head's output could have shown a fault: its values spread well beyond their allowance."""
    if not (test := tested.tests.get(head.output)) or not test.faithful or not test.excess.signal_rms:
        return False
    spread = float(test.alone.own.std()) if test.alone.size > 1 else abs(float(test.alone.own[0]))
    return is_selection(head.magnifier) or spread > _TELLING * test.tolerance.allowed_rms


async def _forced(tester: OperatorTester, head: Head) -> Tensors:
    """New values for the conversion's tensors at the head's entries."""
    view = tester.alignment.converted
    names = {view.origin[tester.alignment.matches[name].converted] for name in head.entries}
    forced = {}
    for name, seen in (await tester.converted.values(sorted(names))).items():
        if seen.dtype.kind == "f" and np.isfinite(seen).all() and name not in view.graph.inputs:
            values = _wide_values(seen, name)
            forced[name] = Grid.of(view.graph, name, values).round(values) if view.graph.is_quantized(name) else values
    return forced


def _wide_values(seen: Array, name: str) -> Array:
    """Most are small and a few are large, so that any class can win. They fit float16."""
    random = np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
    values = np.clip(random.laplace(0, _REACH / 5, seen.shape), -_REACH, _REACH)
    return np.asarray(np.abs(values) if seen.min() >= 0 else values, np.float16).astype(seen.dtype)


async def _keeps_shapes(tester: OperatorTester, head: Head) -> bool:
    """How many boxes are kept, for one, depends on the values."""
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
