"""The history panel: the saves of the selected cell, newest first."""

from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.text import Text

from paritop.history.changes import Direction, compare_results
from paritop.results import Cell, Run
from paritop_tui.dashboard.state.cell_state import CellState, same_save
from paritop_tui.dashboard.text.cell import badge, mark
from paritop_tui.dashboard.text.changes import against, step_between, trend_line, when
from paritop_tui.dashboard.widgets.row_list import RowList
from paritop_tui.formatting.blocks import facts
from paritop_tui.formatting.faults import fault_line
from paritop_tui.formatting.fit import as_lines, pad
from paritop_tui.formatting.language import DIVERGENCE, SAME_TOP
from paritop_tui.formatting.lead import lead_sentence
from paritop_tui.formatting.numbers import decibels
from paritop_tui.formatting.quality import SNR, closeness, measure_of_saves
from paritop_tui.formatting.snr import lowest_db, median_db
from paritop_tui.formatting.text import count, printable
from paritop_tui.formatting.units import latency, latency_title, size

_SYMBOL, _BADGE, _FIGURE = 3, 9, 7
_LEGEND = "saves, taller is better"


@dataclass(frozen=True)
class HistoryView:
    cell: Cell | None
    state: CellState
    absence: str
    """Why there are no saves."""


class HistoryPanel(RowList):
    def __init__(self) -> None:
        super().__init__()
        self.view = HistoryView(None, CellState(), "")
        self.best: Run | None = None
        self._runs: list[Run] = []
        self._chosen: int | None = None
        self._time_width = 0
        self._measure, self._title = SNR, ""

    @property
    def selection(self) -> Run | None:
        return self._runs[self.cursor] if self._runs else None

    def show(self, view: HistoryView) -> None:
        """Show a cell's saves. The baseline has a row even when its save has run again since, or is too old to list."""
        if view == self.view:
            return
        if view.cell != self.view.cell:
            self._chosen = None
        self.view, state = view, view.state
        runs = {run.id: run for run in (*state.saves, *filter(None, [state.baseline]))}
        self._runs = [runs[number] for number in sorted(runs, reverse=True)]
        self.best = _best(self._runs)
        self._measure = measure_of_saves([run.result for run in reversed(self._runs)])
        self._title = printable(self._measure.title).rjust(_FIGURE)
        self._time_width = max((len(when(run)) for run in self._runs), default=0) + 1
        ids = [run.id for run in self._runs]
        self.replace_rows(len(ids), ids.index(self._chosen) if self._chosen in ids else 0)

    def chosen(self) -> None:
        """Remember the chosen save. On the newest, the cursor stays with whichever is the newest."""
        self._chosen = self._runs[self.cursor].id if self.cursor else None

    def is_baseline(self, run: Run) -> bool:
        return self.view.state.baseline is not None and self.view.state.baseline.id == run.id

    def heading(self) -> Text:
        figures = (
            f"{self._title}{'':6}{self._second_title}{'size':>9}{latency_title(run.result for run in self._runs):>8}"
        )
        return Text(f"   {'saved':<{self._time_width}}{'':{self._badge}}{figures}  note", "muted")

    def row(self, index: int) -> Text:
        """The line of one save. The newest is grey unless it is the cell's current result."""
        run, before = self._runs[index], self._before(index)
        result = run.result
        snr = median_db(result) if self._measure is SNR else lowest_db(result)
        second = SAME_TOP.text(result) if self._measure.distance is DIVERGENCE else "" if snr is None else decibels(snr)
        verdict = badge(result) if self._badge > _SYMBOL else mark(result)
        current = self.view.state.current
        if not index and (current is None or not same_save(result, current) or result.verdict is not current.verdict):
            verdict = Text(verdict.plain, "stale")
        return Text.assemble(
            (" ◆" if self.is_baseline(run) else "  ", "accent"),
            ("★" if run is self.best else " ", "better"),
            (when(run).ljust(self._time_width), "muted"),
            pad(verdict, self._badge),
            f"{self._measure.text(result):>{len(self._title)}} ",
            pad(step_between(before.result, result, self._measure) if before else Text(), 5),
            second.rjust(_FIGURE) if self._second_title else "",
            (f"{size(result):>9}{latency(result):>8}  ", "muted"),
            printable(run.note),
        )

    def placeholder(self) -> str:
        return printable(self.view.absence)

    def foot(self) -> list[Text]:
        if (run := self.selection) is None:
            return []
        result, baseline = run.result, self.view.state.baseline
        parts: list[RenderableType] = [facts(note=run.note)]
        if baseline and not self.is_baseline(run):
            parts += against(result, baseline, "the baseline")
        elif before := self._before(self.cursor):
            parts += against(result, before, "the save before")
        runtime = " ".join(filter(None, (result.runtime, result.runtime_version)))
        how = (result.precision, runtime, f"{count(result.samples, 'sample')} from seed {result.seed}")
        problem = fault_line(result) if result.first_divergence else lead_sentence(result)
        parts.append(facts(problem="" if result.passed else problem, run=", ".join(filter(None, how))))
        saves = [each.result for each in self.view.state.saves][-max(self.width - len(_LEGEND) - 6, 1) :]
        rule = Text.assemble(("─", "faint"))
        if len(saves) > 1:
            rule += Text.assemble((f" {_LEGEND} ", "muted"), (f"{trend_line(saves, self._measure)} ", "accent"))
        rule.append("─" * (self.width - rule.cell_len), "faint")
        return [rule, *(Text(" ") + line for line in as_lines(Group(*parts), self.width - 1, self.app.console))]

    @property
    def foot_height(self) -> int:
        height = self.size.height
        return 0 if height < 9 else max(height // 3 + 1, height - self.count - 2)

    @property
    def _badge(self) -> int:
        """The width of the verdict. Without room it is only a symbol, so that the note fits."""
        return _BADGE if self._roomy else _SYMBOL

    @property
    def _second_title(self) -> str:
        """The title of the secondary figure, which stands beside the main one."""
        title = "median" if self._measure is SNR else "top" if self._measure.distance is DIVERGENCE else "dB"
        return title.rjust(_FIGURE) if self._roomy else ""

    @property
    def _roomy(self) -> bool:
        return self.width >= 74

    def _before(self, index: int) -> Run | None:
        return self._runs[index + 1] if index + 1 < len(self._runs) else None


def _best(runs: list[Run]) -> Run | None:
    """The closest to the source of the saves that had the newest one's inputs, among three or more that differ."""
    alike = (run for run in runs if compare_results(run.result, runs[0].result).same_inputs)
    ranked = sorted(
        (run for run in alike if lowest_db(run.result) is not None),
        key=lambda run: (run.result.passed, *closeness(run.result)),
    )
    ahead = len(ranked) > 2 and compare_results(ranked[0].result, ranked[-1].result).direction is Direction.BETTER
    return ranked[-1] if ahead else None
