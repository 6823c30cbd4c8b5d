"""How a cell reads. Verdict colours are for current results only: whatever is stale is grey, and says so."""

from functools import partial

from rich.text import Text

from paritop.events import Pending, Stage
from paritop.frontend import show_share
from paritop.results import Result, Verdict
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.text.cell_metrics import DEFAULT_METRIC, is_judged_by, metric_text
from paritop_tui.dashboard.text.changes import arrow, step_between, trend_line
from paritop_tui.formatting.fit import first_fitting, pad
from paritop_tui.formatting.language import SAME_TOP
from paritop_tui.formatting.skips import skip_label
from paritop_tui.formatting.tally import verdict_word
from paritop_tui.formatting.units import latency, stage_text

SYMBOLS = {Verdict.PASS: "✓", Verdict.FAIL: "✗", Verdict.ERROR: "!", Verdict.INCONCLUSIVE: "?", Verdict.SKIPPED: "-"}
CANCELLED = "■"
SPIN_SECONDS = 0.125
COMPACT, PLAIN, TIMED, FULL, AMPLE = 13, 20, 28, 34, 38
"""The widths of a cell. They add in turn: the verdict's word, the latency, a sparkline, and the size of the change."""
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


def badge(result: Result) -> Text:
    return Text.assemble((f" {SYMBOLS[result.verdict]} {verdict_word(result):<5} ", f"tint.{result.verdict}"))


def mark(result: Result) -> Text:
    """The badge without its word."""
    star = "*" if result.starred else " "
    return Text.assemble((f" {SYMBOLS[result.verdict]}{star}", f"tint.{result.verdict}"))


def progress_bar(pending: Pending, width: int) -> Text:
    filled = width * pending.done // max(pending.total, 1)
    return Text.assemble(("━" * filled, "pending"), ("─" * (width - filled), "faint"))


def cell_text(state: CellState, width: int, frame: int = 0, headline: str = DEFAULT_METRIC) -> Text:
    """As much about the cell as fits."""
    result, pending, figure = state.result, state.pending, partial(metric_text, headline)
    if state.cancelled:
        return _cancelled(result, "" if result is None else figure(result), width)
    spinner = Text.assemble((f" {_SPINNER[frame % len(_SPINNER)] if state.moving else '·'} ", "pending"))
    if pending is None:
        assert result is not None
        if why := skip_label(result):
            return first_fitting([badge(result) + Text(f" {why}", "muted"), Text(f" - {why}", "muted")], width)
        return _settled(state, result, figure(result), width, is_judged_by(headline, result))

    if pending.stage == Stage.TESTING and pending.partial is not None:
        waiting = spinner + Text("layers", "pending")
        return first_fitting([waiting + Text(f" {figure(pending.partial):>8}", "muted"), waiting], width)
    stage = f"{pending.done}/{pending.total}" if pending.total else stage_text(pending.stage, pending.percent)
    progress = spinner + Text(stage, "pending")
    if result is not None:
        stale = Text(f"{state.age} {verdict_word(result)}", "stale")
        in_full = stale + Text(f" {figure(result)}".rstrip(), "stale")
        choices = [
            progress + " " + in_full,
            *([spinner + in_full] if state.old else []),
            progress + " " + stale,
            spinner + stale,
        ]
        return first_fitting([*choices, spinner + Text(state.age, "stale")], width)
    if not pending.total:
        return progress
    bar = progress + " " + progress_bar(pending, 6)
    so_far = Text(figure(pending.partial) if pending.partial is not None else "", "muted")
    return first_fitting([bar + " " + so_far, bar, progress], width)


def _cancelled(last: Result | None, figure: str, width: int) -> Text:
    choices = ["cancelled"]
    if last is not None:
        was = f"was {verdict_word(last)}"
        choices = [
            f"cancelled, {was} {figure}".rstrip(),
            f"cancelled, {was}",
            f"{was} {figure}".rstrip(),
            was,
            *choices,
        ]
    return first_fitting([Text.assemble((f" {CANCELLED} ", "muted"), (each, "stale")) for each in choices], width)


def _settled(state: CellState, result: Result, figure: str, width: int, shows_trend: bool) -> Text:
    """A cell with a current result.

    Each part has a fixed place for a given width, so that a column reads as a table.
    """
    trend = state.trend if shows_trend else None
    turn = Text(" ") + (arrow(trend.direction) if trend else " ")
    if width < PLAIN:
        words = pad(Text(f"{figure or result.verdict:>8}"), width - 5)
        if len(figure) > words.cell_len:  # "bad layer", "no signal"
            return mark(result) + figure
        return mark(result) + words + turn
    line = badge(result) + f"{figure:>9}"
    if not result.outputs or line.cell_len + turn.cell_len > PLAIN:
        return first_fitting([badge(result) + f" {figure}".rstrip() + turn, badge(result) + turn], width)
    saves = [run.result for run in state.earlier]
    if width >= AMPLE:
        turn = pad(Text(" ") + (step_between(saves[-1], result, state.measure) if trend else ""), 6)
    line += turn
    if width >= TIMED:
        same_top = SAME_TOP.of(result)
        line.append(f"{latency(result):>8}" if same_top is None else f"{show_share(same_top, 0):>4} top", "muted")
    if width >= FULL and saves:
        line.append(f" {trend_line([*saves[line.cell_len + 2 - width :], result], state.measure)}", "accent")
    return line
