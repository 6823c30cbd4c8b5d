"""Placing a fault that vanishes when all tensors are exposed, by cutting the conversion short at one at a time."""

from collections.abc import Mapping

from paritop.layers.operator_test import OperatorTest, OperatorTester
from paritop.metrics.tensor_error import TensorError

_WORSE_DB = 10.0


async def first_wrong(
    tester: OperatorTester, tests: Mapping[str, OperatorTest], output: OperatorTest
) -> OperatorTest | None:
    """The tensor that is wrong as the only output, while those that it is computed from are right."""
    known: dict[str, bool] = {}

    async def is_wrong(test: OperatorTest) -> bool:
        match = test.match
        if match.source not in known:
            expected = (await tester.source.values([match.source]))[match.source]
            alone = (await tester.converted.compute([match.converted], {}))[match.converted]
            snr = TensorError.between(expected, match.to_source(alone, expected.shape)).snr_db
            known[match.source] = snr < min(test.tolerance.limit_db, test.total.snr_db - _WORSE_DB)
        return known[match.source]

    ordered, suspect = list(tests.values()), output
    if not await is_wrong(suspect):
        return None
    while True:
        low, high = 0, list(tests).index(suspect.match.source)
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if await is_wrong(ordered[middle]) else (middle + 1, high)
        before = [tests[name] for name in ordered[high].source_segment.frontier if name in tests]
        if not (wrong := [test for test in before if await is_wrong(test)]):
            return ordered[high]
        suspect = wrong[0]  # The search ended on a branch that is only fed by the fault.
