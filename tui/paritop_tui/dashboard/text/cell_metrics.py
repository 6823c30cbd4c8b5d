"""The metrics that a cell can show. Where a result has several outputs, the figure is that of the worst."""

from collections.abc import Callable, Sequence
from functools import partial

from paritop.results import Result
from paritop_tui.dashboard.text.metrics import ranks_classes
from paritop_tui.formatting.language import QUALITIES, holds_logits
from paritop_tui.formatting.quality import AGREEMENT, SCORE, MeasureKind, measure_of
from paritop_tui.formatting.snr import median_db, snr_text
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.units import latency, size


def _worst(result: Result, metric: str, pick: Callable[[list[float]], float], form: str) -> str:
    values = [
        getattr(output.metrics, metric)
        for output in result.outputs
        if output.metrics and not holds_logits(result, output)
    ]
    known = [value for value in values if value is not None]
    return format(pick(known), form) if known else ""


DEFAULT_METRIC = "deciding figure"
_MEASURES = {MeasureKind.SCORE: "task score", MeasureKind.AGREEMENT: "task agreement", MeasureKind.SNR: "SNR"}
_METRICS: dict[str, Callable[[Result], str]] = {
    DEFAULT_METRIC: lambda result: printable(result.headline),
    **{figure.title: figure.text for figure in QUALITIES},
    _MEASURES[MeasureKind.SCORE]: SCORE.text,
    _MEASURES[MeasureKind.AGREEMENT]: AGREEMENT.text,
    _MEASURES[MeasureKind.SNR]: snr_text,
    "median SNR": partial(snr_text, figure=median_db),
    "max abs": partial(_worst, metric="max_abs", pick=max, form=".3g"),
    "RMSE": partial(_worst, metric="rmse", pick=max, form=".3g"),
    "cosine": partial(_worst, metric="cosine", pick=min, form=".6f"),
    "top-1": lambda result: _worst(result, "top1", min, ".1%") if ranks_classes(result) else "",
    "latency": latency,
    "size": size,
}
"""The text of each metric, which is empty for a result that lacks it."""


def metric_text(metric: str, result: Result) -> str:
    return _METRICS[metric](result) or ("n/a" if result.outputs else "")


def metrics_of(results: Sequence[Result], keeping: str) -> list[str]:
    """The names of the metrics that any of these results has, and always the default and `keeping`."""
    return [name for name, text in _METRICS.items() if name in (DEFAULT_METRIC, keeping) or any(map(text, results))]


def is_judged_by(metric: str, result: Result) -> bool:
    """Whether the arrow for better or worse belongs beside it."""
    measure = measure_of([result])
    return metric in (DEFAULT_METRIC, _MEASURES.get(measure.kind, measure.title))
