"""The metrics of one output, as a grid of figures."""

from collections.abc import Callable, Collection, Iterator

from rich.text import Text

from paritop.results import Metrics, Result, TaskKind
from paritop_tui.formatting.fit import pad
from paritop_tui.formatting.numbers import number
from paritop_tui.formatting.units import decibels

NOT_OF_LOGITS = "mean abs", "std abs", "max rel", "RMSE", "byte RMSE", "cosine", "top-1", "top-5"
_FIGURE_WIDTH = 11


def ranks_classes(result: Result) -> bool:
    """Whether a top-1 or a top-5 can mean anything for it."""
    return result.task is None or result.task.kind is TaskKind.CLASSIFICATION


def metric_lines(
    metrics: Metrics, width: int, label_width: int, style: str = "", without: Collection[str] = ()
) -> Iterator[Text]:
    """Lines with as many labelled figures as fit. `without` has the labels to leave out."""
    figures = [each for each in _figures(metrics) if each[0] not in without]
    columns = max(1, min(width // (label_width + _FIGURE_WIDTH), 4))
    for start in range(0, len(figures), columns):
        line = Text()
        for label, figure, alarming in figures[start : start + columns]:
            line.append(label.ljust(label_width), "muted")
            shown = Text(f"{figure} ", style or ("fail" if alarming else ""))
            line.append(pad(shown, max(width // columns - label_width, shown.cell_len)))
        line.rstrip()
        yield line


def worst_element(metrics: Metrics | None, sample_name: Callable[[int], str]) -> str:
    if metrics is None or (worst := metrics.worst) is None:
        return ""
    return f"{worst.converted:.8g} for {worst.source:.8g} at {list(worst.index)}, {sample_name(worst.sample)}"


def _figures(metrics: Metrics) -> Iterator[tuple[str, str, bool]]:
    yield "max abs", number(metrics.max_abs), False
    yield "mean abs", number(metrics.mean_abs), False
    yield "std abs", number(metrics.std_abs), False
    yield "max rel", number(metrics.max_rel), False
    yield "RMSE", number(metrics.rmse), False
    yield "byte RMSE", number(metrics.byte_rmse), False
    yield "SNR", decibels(metrics.snr_db), False
    yield "cosine", number(metrics.cosine, ".6f"), False
    for label, share in (("top-1", metrics.top1), ("top-5", metrics.top5)):
        if share is not None:
            yield label, f"{share:.0%}" if share == 1 or share < 0.995 else ">99%", False
    counts = ("NaN", metrics.nan_converted, metrics.nan_source), ("infinite", metrics.inf_converted, metrics.inf_source)
    for label, converted, source in counts:
        yield label, f"{converted} for {source}" if converted or source else "none", converted != source
