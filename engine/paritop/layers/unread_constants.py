"""Elements of a constant that differ from the source's, and that no input has read."""

from typing import NamedTuple

from paritop.errors import ModelError, RunnerLostError
from paritop.layers.constants.comparison import DifferingConstant
from paritop.layers.float_copies import FloatCopies
from paritop.layers.graph_check import GraphCheck
from paritop.layers.operator_test import OperatorTest
from paritop.metrics.tensor_error import agreement_db
from paritop.verdict import limits


class UnreadDifference(NamedTuple):
    constant: DifferingConstant
    reader: OperatorTest | None
    """The test of the layer that reads it. None if it could not be tried, as in a branch that no sample takes."""


async def first_unread_difference(copies: FloatCopies, checked: GraphCheck) -> UnreadDifference | None:
    """The first constant that differs from the source's without changing any result, given a faithful graph.

    A difference that does change a result must be one that the converter compensates for elsewhere. One that changes
    nothing is simply wrong: no input has read those elements, or a norm almost cancels the factor.
    """
    graph, copy = checked.alignment.converted.graph, checked.tester.converted
    found = []
    for constant in copies.constants.differing:
        readers = [op for op in graph.ops if constant.name in graph.constants_of([op])]
        tests = [test for test in checked.tests.values() if any(op in test.converted_segment.ops for op in readers)]
        names = [test.match.converted for test in tests] if constant.is_rescaled else [op.outputs[0] for op in readers]
        given = await copy.values([name for test in tests for name in test.converted_segment.frontier])
        try:
            mended = copies.restoring({constant.name: constant.source_values}).on(copy.inputs)
            own = (
                copy
                if constant.is_rescaled
                else copies.restoring({constant.name: constant.with_differences}).on(copy.inputs)
            )
            before, after = await own.compute(names, given), await mended.compute(names, given)
        except RunnerLostError:
            raise
        except ModelError:
            before = after = {}
        least = limits.SAME_TENSOR_DB if constant.is_rescaled else limits.EXACT_DB
        if (before or not constant.is_rescaled) and all(
            agreement_db(each, after[name]) >= least for name, each in before.items()
        ):
            found.append(
                UnreadDifference(constant, tests[0] if before and tests and graph.whole.has_float_copy else None)
            )
    return min(found, key=lambda each: each.reader is None, default=None)
