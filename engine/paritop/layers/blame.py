"""From the operators that failed their tests to the one that is named."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace

from paritop.core.graph import Op, OpFamily
from paritop.core.origin import shared_origin
from paritop.layers.align.alignment import ALIKE_DB
from paritop.layers.explain.faulty_operator import Explanation
from paritop.layers.head import is_magnifier
from paritop.layers.locate import OperatorTests
from paritop.layers.models.graph_index import INERT, LIGHT
from paritop.layers.operator_test import OperatorTest
from paritop.layers.rounding.declared import FP32_ROUNDOFF
from paritop.results import Divergence

_SHRUNK = 0.95
_GROSS = 100.0
"""An excess that measuring seldom clears. It decides only what is measured first."""
_BEYOND_A_ROUGH_ESTIMATE = 4.0
"""A stretch that is too long to be proved right is too long to be condemned by a narrow margin."""
_MAX_DEPTH = 3
"""How many operators further on a converter may make up for what it changed."""


async def first_fault(tested: OperatorTests, outputs: Collection[str]) -> OperatorTest | None:
    """The first operator before one of these outputs that is not faithful, alone or together with those after it.

    If there is none, every test has been measured.
    """
    matters, names = tested.tester.alignment.source.graph.ancestors(outputs), list(tested.tests)
    likeliest = next((at for at, name in enumerate(names) if tested.tests[name].excess.overall > _GROSS), len(names))
    await tested.measure(names[: likeliest + 1])
    excused: set[str] = set()
    for at, name in enumerate(names):
        if not tested.tests[name].measured:
            await tested.measure(names[at:])
        test = tested.tests[name]
        if _proves_nothing(test):
            continue
        if test.is_suspect and name in matters and name not in excused and not await _began_earlier(tested, test):
            if not (stretch := await _made_up_for(tested, test, outputs)):
                return test
            excused |= stretch
    return None


def _proves_nothing(test: OperatorTest) -> bool:
    """Where rounding alone leaves a long stretch's result unlike the source's, it may do anything to one slice."""
    is_lost_to_rounding = test.whole.snr_db < ALIKE_DB and test.excess.overall <= 1
    return test.is_rough and (test.excess.worst < _BEYOND_A_ROUGH_ESTIMATE or is_lost_to_rounding)


async def _began_earlier(tested: OperatorTests, suspect: OperatorTest) -> bool:
    """Whether it is faithful together with the operators before it, and nearer the source's than alone.

    A real error can only grow with more roundings before it. One that shrinks comes from an input wrongly aligned.
    """
    alignment = tested.tester.alignment
    origins = {alignment.source.origin[name] for name in suspect.source_segment.frontier}
    dropped = {name for name in tested.tests if alignment.source.origin[name] in origins} - {suspect.name}
    if not dropped:
        return False
    (merged,) = (await replace(tested.tester, alignment=alignment.without(dropped)).test([suspect.name])).values()
    return merged.faithful and merged.whole.rms < _SHRUNK * suspect.whole.rms


async def _made_up_for(tested: OperatorTests, suspect: OperatorTest, outputs: Collection[str]) -> set[str]:
    """The tensors of a stretch that begins with the suspect and is faithful as a whole, if there is one.

    Converters move scales and shifts from one operator to the next, and drop what the next one ignores.
    """
    tests, alignment = tested.tests, tested.tester.alignment
    origin = alignment.source.origin
    dropped: set[str] = set()
    wrong, undone = [suspect.name], False
    for depth in range(1, _MAX_DEPTH + 1):
        origins = {origin[name] for name in wrong}
        dropped |= {name for name in tests if origin[name] in origins}
        after = [
            name for name, test in tests.items() if name not in dropped and dropped & {*test.source_segment.frontier}
        ]
        if not after or not dropped.isdisjoint(outputs):
            break
        later = [*after, *(name for name in tests if name in dropped and name != suspect.name)]
        await tested.measure(later)
        undone = undone or any(not tests[name].faithful for name in later)
        tester = replace(tested.tester, alignment=alignment.without(dropped))
        if depth == _MAX_DEPTH and not undone:  # Only ignoring is left, and that needs no allowance to be ruled out.
            glance = await tester.test(after, measure=False)
            if not all(_ignores(tests[name], test, _GROSS) for name, test in glance.items()):
                break
        merged = await tester.test(after)
        if not (wrong := [name for name, test in merged.items() if not test.faithful]):
            ignored = all(_ignores(tests[name], test) for name, test in merged.items())
            return dropped | set(after) if undone or ignored else set()
    return set()


def _ignores(alone: OperatorTest, merged: OperatorTest, slack: float = 1.0) -> bool:
    """Whether an operator's result is as good with the difference before it as without, and not by saturation."""
    floor = FP32_ROUNDOFF * merged.excess.signal_rms
    hides = any(is_magnifier(op) and op.family is not OpFamily.SOFTMAX for op in alone.source_segment.ops)
    is_swamped = not merged.excess.signal_rms and merged.total.rms > 0  # As by a mask that has spread everywhere.
    return merged.whole.rms <= slack * (1.1 * alone.whole.rms + floor) and not (hides or is_swamped)


def main_op(ops: Sequence[Op]) -> Op:
    return min(ops, key=lambda op: (op.family in LIGHT, op.family in INERT, op.family is OpFamily.CAST))


def _other_size(tested: OperatorTests, culprit: OperatorTest) -> Op | None:
    """A slice or a pooling that both models have, and whose result has another size in each. It cannot be aligned."""
    alignment, ops = tested.tester.alignment, culprit.converted_segment.ops
    names = (*culprit.converted_segment.frontier, *(name for op in ops for name in op.outputs))
    sizes = {sketch.size for name in names if (sketch := alignment.converted.sketches.get(name))}
    shared = {op.family for op in ops} & {OpFamily.MOVE, OpFamily.POOL}
    for op in (each for each in culprit.source_segment.ops if each.family in shared):
        if (sketch := alignment.source.sketches.get(op.outputs[0])) and sketch.size not in sizes:
            return op
    return None


def _lost_connection(tested: OperatorTests, culprit: OperatorTest) -> Op | None:
    """The sum or product that takes in a tensor which the conversion's operators do not read, such as a residual."""
    alignment, in_source = tested.tester.alignment, culprit.source_segment
    origin = alignment.source.origin
    read = {origin[twin.source] for name in culprit.converted_segment.frontier if (twin := alignment.twins.get(name))}
    given = {origin[name] for name in in_source.frontier}
    if not read or not read < given:
        return None
    joins = (op for op in in_source.ops if op.family is OpFamily.ARITHMETIC and len(set(op.inputs)) > 1)
    return next((op for op in joins if any(origin.get(name) in given - read for name in op.inputs)), None)


def divergence_at(tested: OperatorTests, culprit: OperatorTest, explanation: Explanation | None) -> Divergence:
    in_source, alignment = culprit.source_segment, tested.tester.alignment
    shown = explanation.op if explanation else _other_size(tested, culprit) or _lost_connection(tested, culprit)
    op = shown or main_op(in_source.ops)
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
            converted = main_op(culprit.converted_segment.ops).outputs[0]
    elif explanation and explanation.op and source not in op.outputs:
        source = op.outputs[0]
    delegate = next((each.delegate for each in culprit.converted_segment.ops if each.delegate), None)
    if delegate and not (explanation and explanation.op) and len(in_source.ops) > 1:
        stretch = shared_origin(each.origin for each in in_source.ops if each.origin)
        return replace(_divergence(source, converted, replace(op, origin=stretch), False), delegate=delegate)
    return _divergence(source, converted, op, known)


def _divergence(source: str, converted: str, op: Op, confirmed: bool) -> Divergence:
    known = {key: value or None for key, value in asdict(op.origin).items()} if op.origin else {}
    return Divergence(source=source, converted=converted, op=op.type, node=op.name, confirmed=confirmed, **known)


def first_unreached(tested: OperatorTests) -> Divergence | None:
    """Where the shapes part ways: the first operators after the last tensors that align."""
    output, alignment = tested.unreached[0], tested.tester.alignment
    assert output.converted
    source = alignment.source.graph.segment(output.source.name, alignment.matches)
    converted = alignment.converted.graph.segment(output.converted.name, alignment.twins)
    if not source.ops or not converted.ops:
        return None
    op = main_op(source.ops)
    return _divergence(op.outputs[0], main_op(converted.ops).outputs[0], op, confirmed=False)
