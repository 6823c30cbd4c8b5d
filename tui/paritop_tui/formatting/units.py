"""Figures with their units, as the terminal and every report show them."""

import math
from collections.abc import Iterable

from rich.filesize import decimal

from paritop.events import Stage
from paritop.frontend import show_db, show_share
from paritop.results import Result

TOKENS_PER_SECOND = "converted_tokens_per_second"


def decibels(value: float | None) -> str:
    return "n/a" if value is None or math.isnan(value) else show_db(value)


def share(value: float | None) -> str:
    return "n/a" if value is None else show_share(value)


def size(result: Result) -> str:
    """The conversion's size in at most 8 columns. Rounding first makes 999,999 bytes 1.0 MB, not 1,000.0 kB."""
    if (count := result.converted_bytes) is None:
        return ""
    return f"{count} B" if count < 1000 else decimal(round(count, 4 - len(str(count))))


def latency(result: Result) -> str:
    """The latency as text. For a decoder it is tokens a second, since a sample may have any length."""
    return token_rate(rate) if (rate := _rate(result)) else milliseconds(result.latency_ms)


def latency_with_spread(result: Result) -> str:
    """The latency with the range of the middle half of its runs, as "1.2 ms (1.1 to 1.4)"."""
    median, quartiles = latency(result), result.latency_quartiles_ms
    if not quartiles or not all(quartiles):
        return median
    ends = [token_rate(1000 / each) for each in reversed(quartiles)] if _rate(result) else map(milliseconds, quartiles)
    (low, high), unit = ends, median[median.index(" ") :]
    if low.endswith(unit) and high.endswith(unit):
        low, high = low.removesuffix(unit), high.removesuffix(unit)
    return f"{median} ({low} to {high})"


def latency_title(results: Iterable[Result]) -> str:
    return "speed" if any(map(_rate, results)) else "latency"


def time_ms(result: Result) -> float | None:
    """The time of one inference, or of one token of a decoder."""
    return 1000 / rate if (rate := _rate(result)) else result.latency_ms


def _rate(result: Result) -> float | None:
    return result.task.figures.get(TOKENS_PER_SECOND) if result.task else None


def token_rate(rate: float) -> str:
    """Tokens a second, in at most 7 columns."""
    return f"{rate / 1000:.0f}k t/s" if rate >= 999.5 else f"{rate:.{int(rate < 9.95)}f} t/s"


def milliseconds(ms: float | None) -> str:
    """A time with its unit, in at most 7 columns."""
    if ms is None:
        return ""
    if ms >= 9999.5:
        return f"{ms / 1000:.0f} s"
    if ms < 0.1:
        return f"{ms * 1000:.0f} µs"
    return f"{ms:.0f} ms" if ms >= 99.5 else f"{ms:.1f} ms" if ms >= 1 else f"{ms:.2g} ms"


def short_precision(precision: str) -> str:
    return precision.replace("float8", "fp8").replace("_weights", "-w")


def stage_text(stage: Stage, percent: int | None) -> str:
    return str(stage) if percent is None else f"{stage} {percent}%"
