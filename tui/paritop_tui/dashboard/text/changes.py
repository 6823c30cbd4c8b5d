"""Better or worse, in arrows and in words. Neither is the green of a pass: a fail can get better too."""

import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime

from rich.console import RenderableType
from rich.text import Text

from paritop.history.changes import (
    AGREEMENT,
    Direction,
    SnrChange,
    figure_name,
    of_outputs,
    show_figure,
    task_directions,
    task_figures,
)
from paritop.results import Result, Run
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.state.comparison import LayerChanges, RunComparison
from paritop_tui.formatting.blocks import LABEL_WIDTH, beside, facts
from paritop_tui.formatting.numbers import decibels, sparkline
from paritop_tui.formatting.quality import SNR, Measure, points_between
from paritop_tui.formatting.snr import median_db
from paritop_tui.formatting.text import printable

_ARROWS = {Direction.BETTER: ("▲", "better"), Direction.WORSE: ("▼", "worse"), Direction.SAME: ("=", "muted")}
_MIN_SPAN_DB, _MIN_SPAN_SHARE = 6, 0.05
_LISTED_LAYERS = 4


def arrow(direction: Direction) -> Text:
    return Text.assemble(_ARROWS[direction])


def step(change: SnrChange | None, direction: Direction | None = None) -> Text:
    """An arrow, and by how many dB. A `direction` overrules the figure, which is then left out if it disagrees."""
    if change is None:
        return Text()
    direction = direction or change.direction
    symbol, style = _ARROWS[direction]
    delta = _distance(change)
    if direction is Direction.SAME or direction is not change.direction or math.isinf(delta):
        return Text.assemble((symbol, style))
    return Text.assemble((f"{symbol}{delta:.{int(delta < 99.95)}f}", style))


def _distance(change: SnrChange) -> float:
    """The difference in dB between the two figures as they are shown, with no ceiling."""
    if change.after is None or change.before is None:
        return 0
    if math.isinf(change.after) or math.isinf(change.before):
        return math.inf
    return abs(float(decibels(change.after)) - float(decibels(change.before)))


def step_between(before: Result, after: Result, measure: Measure) -> Text:
    """An arrow, and by how much the figure that matters has moved, unless something else decided the arrow."""
    changes = of_outputs(before, after)
    if measure is SNR:
        return step(changes.lowest, changes.direction)
    if measure.distance:
        old, new = (task_figures(each).get(measure.distance.key) for each in (before, after))
        return _by_factor(old, new, changes.direction)
    old, new = measure.of(before), measure.of(after)
    points = 0 if old is None or new is None else points_between(old, new)
    if changes.direction is not (Direction.BETTER if points > 0 else Direction.WORSE) or not points:
        return arrow(changes.direction)
    symbol, style = _ARROWS[changes.direction]
    return Text.assemble((f"{symbol}{abs(points):.3g}" if abs(points) >= 100 else f"{symbol}{abs(points):.1f}", style))


def _by_factor(old: float | None, new: float | None, direction: Direction) -> Text:
    """An arrow, and the factor by which a figure has changed for which lower is better."""
    factor = (new / old) ** {Direction.WORSE: 1, Direction.BETTER: -1}.get(direction, 0) if old and new else 1
    symbol, style = _ARROWS[direction]
    return Text.assemble((symbol + f"×{factor:.{int(factor < 9.95)}f}" * (1.1 < factor < 999), style))


def trend_line(results: Sequence[Result], measure: Measure) -> str:
    """A bar for each save, and the taller the better. None touches the line above.

    A save that has outputs and lacks the figure, such as one from before there was data, is a dot.
    """
    heights = [measure.of(each) if each.outputs else -math.inf for each in results]
    known = [min(each, measure.best) for each in heights if each is not None]
    bars = iter(sparkline(known, _MIN_SPAN_DB if measure is SNR else _MIN_SPAN_SHARE).replace("█", "▇"))
    return "".join("·" if each is None else next(bars) for each in heights)


def when(run: Run) -> str:
    time = datetime.fromtimestamp(run.time)
    return f"{time:%H:%M:%S}" if time.date() == date.today() else f"{time:%b %d %H:%M}"


def describe_changes(state: CellState, comparison: RunComparison | None) -> Iterator[RenderableType]:
    """How the result compares with the previous save, and then with the baseline."""
    if state.result is None:
        return
    if state.earlier and (comparison is None or comparison.run.id != state.earlier[-1].id):
        yield from against(state.result, state.earlier[-1], "the previous save")
    if comparison is not None:
        name = "the baseline" if comparison.is_baseline else "the previous save"
        yield from against(state.result, comparison.run, name)
        yield _own_errors(comparison.layers)
    if state.at_baseline:
        yield facts(baseline="this save")


def against(result: Result, run: Run, name: str) -> Iterator[RenderableType]:
    changes = of_outputs(run.result, result)
    median = SnrChange("of the samples", median_db(run.result), median_db(result))
    symbol, style = _ARROWS[changes.direction]
    line = Text(f"{'as' if changes.direction is Direction.SAME else 'than'} {name}")
    line.append(f" ({', '.join(filter(None, (when(run), printable(run.note))))})", "muted")
    if not changes.same_inputs and changes.lowest.delta_db is not None:
        line.append(", but on other inputs", "warning")
    elif not result.task and {changes.direction, median.direction} == {Direction.BETTER, Direction.WORSE}:
        line.append(f", but the median sample is {median.direction}: try more samples, or real ones", "warning")
    yield beside(Text(f"{symbol} {changes.direction}".ljust(LABEL_WIDTH - 1), style), line)
    by_task = Text("\n").join(_task_movements(run.result, result))
    answers = result.task.outputs if result.task and by_task else ()
    yield facts(
        task=by_task,
        outputs=Text("\n").join(_movements(each for each in changes.outputs if each.name not in answers)),
        median=Text().join(_movements([median] if median.delta_db is not None and not by_task else [])),
    )


def _task_movements(before: Result, after: Result) -> Iterator[Text]:
    """How each of the task's figures has moved. Beside scores, the agreement is given only where it decides."""
    old, new = task_figures(before), task_figures(after)
    directions = task_directions(old, new)
    of_scores = {direction for key, direction in directions.items() if key != AGREEMENT}
    overruling = (
        {Direction.WORSE} if directions.get(AGREEMENT) is Direction.WORSE else {Direction.WORSE, Direction.BETTER}
    )
    if of_scores & overruling or (of_scores and directions.get(AGREEMENT) is Direction.SAME):
        directions.pop(AGREEMENT, None)
    for key, direction in directions.items():
        figures = f" {show_figure(key, old[key])} → {show_figure(key, new[key])} "
        yield Text.assemble(printable(figure_name(key, after)), (figures, "muted"), arrow(direction))


def _own_errors(changes: LayerChanges) -> RenderableType:
    lines, more = list(_movements(changes.moved[:_LISTED_LAYERS])), len(changes.moved) - _LISTED_LAYERS
    if more > 0:
        lines.append(Text(f"and {more} more", "muted"))
    if lines and not changes.same_sample:
        lines.append(Text("but the layers ran on another sample", "warning"))
    return facts(alone=Text("\n").join(lines))


def _movements(changes: Iterable[SnrChange]) -> Iterator[Text]:
    for change in changes:
        unit = " dB" if change.after is not None and math.isfinite(change.after) else ""
        figures = f" {decibels(change.before)} → {decibels(change.after)}{unit} "
        yield Text.assemble(printable(change.name), (figures, "muted"), step(change))
