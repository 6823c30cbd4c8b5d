"""Placing a fault that vanishes when all tensors are exposed, by cutting the conversion short at one at a time."""

from collections.abc import Mapping

from paritop.layers.operator_test import OperatorTest, OperatorTester
from paritop.layers.tolerance import TensorError

_WORSE_DB = 10.0


async def first_wrong(
    bench: OperatorTester, readings: Mapping[str, OperatorTest], output: OperatorTest
) -> OperatorTest | None:
    """The tensor that is wrong as the only output, while those that it is computed from are right."""
    known: dict[str, bool] = {}

    async def is_wrong(reading: OperatorTest) -> bool:
        match = reading.match
        if match.source not in known:
            expected = (await bench.source.values([match.source]))[match.source]
            alone = (await bench.converted.probe([match.converted], {}))[match.converted]
            snr = TensorError.between(expected, match.to_source(alone, expected.shape)).snr_db
            known[match.source] = snr < min(reading.gauge.limit_db, reading.total.snr_db - _WORSE_DB)
        return known[match.source]

    ordered, suspect = list(readings.values()), output
    if not await is_wrong(suspect):
        return None
    while True:
        low, high = 0, list(readings).index(suspect.match.source)
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if await is_wrong(ordered[middle]) else (middle + 1, high)
        before = [readings[name] for name in ordered[high].ours.frontier if name in readings]
        if not (wrong := [reading for reading in before if await is_wrong(reading)]):
            return ordered[high]
        suspect = wrong[0]  # The search ended on a branch that is only fed by the fault.
