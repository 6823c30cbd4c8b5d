"""The metrics that a cell can show. Where a result has several outputs, the figure is that of the worst."""

from collections.abc import Callable
from functools import partial

from paritop.results import Result
from paritop_tui.formatting.snr import median_db, snr_text
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.units import latency, share, size


def _worst(result: Result, metric: str, pick: Callable[[list[float]], float], form: str) -> str:
    values = [getattr(output.metrics, metric) for output in result.outputs if output.metrics]
    known = [value for value in values if value is not None]
    return format(pick(known), form) if known else ("n/a" if result.outputs else "")


DEFAULT_METRIC = "deciding figure"
CELL_METRICS: dict[str, Callable[[Result], str]] = {
    DEFAULT_METRIC: lambda result: printable(result.headline),
    "SNR": snr_text,
    "task agreement": lambda result: share(result.task.agreement) if result.task else ("n/a" if result.outputs else ""),
    "task score": lambda result: (
        share(result.task.converted_score) if result.task else ("n/a" if result.outputs else "")
    ),
    "median SNR": partial(snr_text, figure=median_db),
    "max abs": partial(_worst, metric="max_abs", pick=max, form=".3g"),
    "RMSE": partial(_worst, metric="rmse", pick=max, form=".3g"),
    "cosine": partial(_worst, metric="cosine", pick=min, form=".6f"),
    "top-1": partial(_worst, metric="top1", pick=min, form=".1%"),
    "latency": latency,
    "size": size,
}
JUDGED_METRICS = (DEFAULT_METRIC, "SNR")
"""Those beside which the arrow for better or worse belongs."""
