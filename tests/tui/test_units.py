"""Sizes and latencies fit their columns, so that neighbouring figures never run together."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from paritop.results import Result, Verdict
from paritop_tui.formatting.units import latency_with_spread, milliseconds, size, token_rate


@pytest.mark.parametrize(
    ("count", "shown"),
    [(198, "198 B"), (1000, "1.0 kB"), (123_449, "123.4 kB"), (999_999, "1.0 MB"), (46_800_000, "46.8 MB")],
)
def test_size(count, shown):
    assert size(SimpleNamespace(converted_bytes=count)) == shown


@pytest.mark.parametrize(
    ("ms", "shown"),
    [(0.0042, "4 µs"), (0.045, "45 µs"), (0.45, "0.45 ms"), (45, "45.0 ms"), (9999, "9999 ms"), (12_345, "12 s")],
)
def test_latency(ms, shown):
    assert milliseconds(ms) == shown


def test_no_figure_is_wider_than_its_column():
    for value in (lead * 10.0**power for power in range(-4, 8) for lead in (1, 1.2345, 9.94, 9.96, 9.9994, 9.9999)):
        assert len(milliseconds(value)) <= 7
        assert len(token_rate(min(value, 99_000))) <= 7
        assert len(size(SimpleNamespace(converted_bytes=int(value * 10_000)))) <= 8


@pytest.mark.parametrize(
    ("median", "quartiles", "shown"),
    [
        (1.2, (1.1, 1.44), "1.2 ms (1.1 to 1.4)"),
        (0.11, (0.09, 0.2), "0.11 ms (90 µs to 0.2 ms)"),
        (3.0, None, "3.0 ms"),
    ],
)
def test_latency_with_its_spread(median, quartiles, shown):
    result = Result(source="a", converted="b", verdict=Verdict.PASS, message="")
    assert latency_with_spread(replace(result, latency_ms=median, latency_quartiles_ms=quartiles)) == shown
