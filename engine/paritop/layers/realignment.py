"""Correcting an alignment by the tests that it leads to. A wrong counterpart looks like a faulty operator."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from paritop.core.graph import OpFamily
from paritop.core.layouts import Shape
from paritop.layers.align.alignment import (
    ALIKE_DB,
    AlignedBy,
    LayerAlignment,
    TensorMatch,
    chance_db,
    is_as_alike,
    nearest,
)
from paritop.layers.models.graph_index import INERT
from paritop.layers.operator_test import RECOVERY_DB, OperatorTest, OperatorTester

_ROUNDS = 6
_MAX_REALIGNED = 200


async def corrected(
    tester: OperatorTester, known: Mapping[str, OperatorTest], outputs: Collection[str]
) -> dict[str, OperatorTest]:
    """The tests, once the alignments that they contradict have been changed or dropped."""
    alignment, tests = tester.alignment, await tester.read(known)
    for _ in range(_ROUNDS):
        suspects = [test for test in tests.values() if test.is_suspect]
        if not (await asyncio.to_thread(_realign, alignment, tests) or _follow_reads(alignment, suspects)):
            if not (mistaken := _misaligned(suspects, tests, outputs)):
                break
            for name in mistaken:
                alignment.remove(name)
        tests = await tester.read(tests)
    return tests


def _realign(alignment: LayerAlignment, tests: Mapping[str, OperatorTest]) -> bool:
    """Noise from earlier layers can make a neighbour look like the counterpart. Without that noise it shows."""
    failed = [test for test in tests.values() if not test.faithful]
    before = {name: tests[name] for test in failed for name in test.source_segment.frontier if name in tests}
    changed = False
    for test in [*failed, *(each for each in before.values() if each.faithful)][:_MAX_REALIGNED]:
        old = test.match
        if old.by is not AlignedBy.OUTPUT and (found := nearest(alignment, old.source, test.alone)):
            snr, match = found
            origin = alignment.converted.origin
            is_copy = origin[match.converted] == origin[old.converted]
            is_other = not is_copy if test.faithful else (match.converted, match.axes) != (old.converted, old.axes)
            moves = all(op.family in INERT for op in test.source_segment.ops)  # These match their own input.
            gain = chance_db(test.alone) / 2 if test.faithful else RECOVERY_DB
            ops = (*test.source_segment.ops, *test.converted_segment.ops)
            # Where nothing moves an element, another order of the axes can only be the alignment's own mistake.
            is_reordered = is_copy and all(op.family is not OpFamily.MOVE for op in ops)
            needed = ALIKE_DB if is_reordered else max(ALIKE_DB, test.tolerance.limit_db)
            is_nearer = snr >= max(needed, test.whole.snr_db + gain)
            if is_other and is_nearer and not moves and not alignment.is_out_of_step(match):
                alignment.remove(old.source)
                alignment.add(match)
                changed = True
                if is_reordered:
                    _pass_on_order(alignment, old, match.axes)
    return changed


def _pass_on_order(alignment: LayerAlignment, wrong: TensorMatch, axes: Shape) -> None:
    """Tensors that were aligned by structure took their order of the axes from those before them."""
    for name in alignment.source.graph.descendants([wrong.source]) & alignment.matches.keys():
        match = alignment.matches[name]
        sketch = alignment.converted.sketches[match.converted]
        inherited = match.by is AlignedBy.STRUCTURE and match.axes == wrong.axes
        if inherited and axes in sketch.views and sketch.dims(axes) == sketch.dims(wrong.axes):
            alignment.remove(name)
            alignment.add(replace(match, axes=axes))


def _follow_reads(alignment: LayerAlignment, suspects: Sequence[OperatorTest]) -> bool:
    """Of two tensors that are all but equal, the counterpart is the one that the conversion's operator reads."""
    origin, changed = alignment.converted.origin, False
    for test in suspects:
        given = {origin[alignment.matches[name].converted]: name for name in test.source_segment.frontier}
        read = {origin[name]: name for name in test.converted_segment.frontier}
        for unread, other in itertools.product(given.keys() - read.keys(), read.keys() - given.keys()):
            old = alignment.matches[given[unread]]
            new = replace(old, converted=read[other])
            if old.by is not AlignedBy.OUTPUT and is_as_alike(alignment, new, old):
                alignment.add(new)
                changed = True
    return changed


def _misaligned(
    suspects: Sequence[OperatorTest], tests: dict[str, OperatorTest], outputs: Collection[str]
) -> list[str]:
    """A tensor that only seems to be the other's counterpart spoils what the source computes from it."""
    following: dict[str, list[OperatorTest]] = defaultdict(list)
    for test in tests.values():
        for name in test.source_segment.frontier:
            following[name].append(test)
    wrong = {test.match.source for test in suspects}
    mistaken = []
    for test in suspects:
        name = test.match.source
        after = [
            each for each in following[name] if not all(op.family in INERT for op in each.source_segment.ops)
        ] or following[name]
        spoiled = any(each.total.snr_db > each.own.snr_db + RECOVERY_DB for each in after)
        guessed_move = test.match.by is AlignedBy.STRUCTURE and all(
            op.family in INERT for op in test.source_segment.ops
        )
        unhelpful = guessed_move and after and all(each.match.source in wrong for each in after)
        if name not in outputs and (spoiled or unhelpful or _is_past_a_norm(test)):
            mistaken.append(name)
    return mistaken


def _is_past_a_norm(test: OperatorTest) -> bool:
    """A tensor whose spread is about 1 is like its own normalised self, but no converter makes a norm of nothing."""
    may_be_norm = any(op.family in (OpFamily.NORM, OpFamily.REDUCE) for op in test.source_segment.ops)
    return not may_be_norm and any(op.family is OpFamily.NORM for op in test.converted_segment.ops[-2:])
