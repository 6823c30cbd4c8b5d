"""What the dashboard knows: a plain class, fed by engine events."""

from collections import deque
from dataclasses import dataclass, replace
from datetime import datetime
from posixpath import basename

from paritop.events import (
    Activity,
    ConverterOutput,
    DevicesChanged,
    Event,
    Finished,
    Inspected,
    Inspecting,
    Pending,
    Planned,
    Reading,
    Remembered,
    Stage,
    Unapproved,
)
from paritop.history.changes import Direction
from paritop.results import HOST, Cell, Pair, Reason, Result, Unpaired, Verdict
from paritop_tui.dashboard.state.cell_counts import CellCounts
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.state.layer_index import NO_LAYERS, LayerIndex
from paritop_tui.formatting.faults import fault_line
from paritop_tui.formatting.quality import telling_figure
from paritop_tui.formatting.tally import VerdictTally, verdict_word
from paritop_tui.formatting.text import model_name

LOG_LIMIT = 500
CONVERTER_LIMIT = 200
_NOTHING = CellState()


@dataclass(frozen=True, eq=False)
class LogLine:
    time: datetime
    text: str
    style: str = ""
    verdict: str = ""
    """Such as "fail" or "pass → fail". The style then colours this and not the text."""
    live: bool = False
    """A converter's latest line, which its next one replaces."""


class Board:
    def __init__(self) -> None:
        self.plan: Planned | None = None
        self.unread = 0
        """How many new models are still being read."""
        self.cells: dict[Cell, CellState] = {}
        self.counts = CellCounts()
        self.revision = 0
        """It rises when a cell gets another result or its result goes stale, and not as a check advances."""
        self.devices: DevicesChanged | None = None
        self.log: deque[LogLine] = deque(maxlen=LOG_LIMIT)
        self.unapproved: tuple[str, ...] = ()
        self.converter_output: dict[str, deque[str]] = {}
        """For each source, the end of what its last conversion printed."""
        self.pins: dict[Pair, dict[str, bool]] = {}
        """The pairs whose layers the user has asked for, and the tensors that they have pinned or unpinned."""
        self.history_problem = ""
        self.turns = 0
        """How many times a verdict has changed."""
        self._remembered: dict[Cell, Remembered] = {}
        self._recalled: Planned | None = None
        self._verdicts: dict[Cell, Verdict] = {}
        self._live_lines: dict[str, LogLine] = {}

    def apply(self, event: Event) -> None:
        match event:
            case Planned():
                self.plan = event
                self._lay_out(event)
            case Remembered(cell, saves, baseline):
                self._remembered[cell], self._recalled = event, None
                if self.plan is not None and cell in self.cells:
                    self._put(cell, replace(self.cells[cell], saves=saves, baseline=baseline))
            case Pending(cell, stage) if cell in self.cells:
                if stage == Stage.CONVERTING:
                    self._begin_conversion(cell.pair.source)
                self._put(cell, replace(self.cells[cell], pending=event, inspecting=False, step="", cancelled=False))
            case Inspecting(cell, step, percent) if cell in self.cells:
                self._put(cell, replace(self.cells[cell], step=f"{step} {percent}%"))
            case Finished(result) | Inspected(result) if result.reason is Reason.CANCELLED:
                self._cancel(result.cell)
            case Finished(result, unchanged, inspecting) if result.cell in self.cells:
                self._take(result, ran=not unchanged, inspecting=inspecting)
            case Inspected(result) if result.cell in self.cells and not self.cells[result.cell].pending:
                self._take(result, ran=False, inspecting=False)
            case DevicesChanged():
                self.devices = event
            case Activity(text, warning):
                self.log.append(LogLine(datetime.now(), text, "warning" if warning else ""))
            case ConverterOutput(source, line):
                self._add_converter_line(source, line.expandtabs(4))
            case Reading(paths):
                self.unread = len(paths)
            case Unapproved(texts):
                self.unapproved = texts

    def outline(self) -> Planned:
        """The plan. Until the first scan is over, the cells of the history stand in for it."""
        if self.plan is not None:
            return self.plan
        if self._recalled is None:
            pairs = dict.fromkeys(cell.pair for cell in self._remembered)
            targets = sorted({HOST, *(cell.target for cell in self._remembered)}, key=lambda name: (name != HOST, name))
            self._recalled = Planned(tuple(pairs), tuple(targets), ())
            self._lay_out(self._recalled)
        return self._recalled

    def state(self, cell: Cell | Unpaired | None) -> CellState:
        return self.cells.get(cell, _NOTHING) if isinstance(cell, Cell) else _NOTHING

    @property
    def config_problem(self) -> str:
        return self.plan.config_problem if self.plan else ""

    @property
    def working(self) -> bool:
        return bool(self.counts.moving)

    def only_advances(self, event: Event) -> bool:
        """Whether the event is just one more sample of a check that already shows figures, or one more line."""
        if isinstance(event, ConverterOutput):
            return self.working
        if not isinstance(event, Pending) or event.partial is None:
            return False
        shown = self.state(event.cell).pending
        return shown is not None and shown.partial is not None and shown.stage == event.stage

    def tally(self) -> VerdictTally:
        tally = self.counts.tally(unpaired=len(self.plan.unpaired) if self.plan else 0)
        return replace(
            tally,
            pending=tally.pending + self.unread,
            config_problem=bool(self.config_problem),
            awaiting_devices=self.devices is None,
        )

    def _put(self, cell: Cell, state: CellState) -> None:
        before, self.cells[cell] = self.cells[cell], state
        self.counts.count(cell, before, -1)
        self.counts.count(cell, state, 1)
        is_news = state.result is not before.result or state.current is not before.current
        self.revision += is_news or state.cancelled != before.cancelled

    def _lay_out(self, plan: Planned) -> None:
        cells = (Cell(pair, target) for pair in plan.pairs for target in plan.targets)
        self.cells = {cell: self._state_at_first(cell) for cell in cells}
        self.counts, self.revision = CellCounts(), self.revision + 1
        for cell, state in self.cells.items():
            self.counts.count(cell, state, 1)

    def _state_at_first(self, cell: Cell) -> CellState:
        known, past = self.cells.get(cell), self._remembered.get(cell)
        if known and (known.saves or known.result is not None or known.cancelled or not past):
            return known
        if not past or not past.saves:
            return CellState(None, Pending(cell, Stage.QUEUED))
        result = past.saves[-1].result
        self._verdicts.setdefault(cell, result.verdict)
        return CellState(result, Pending(cell, Stage.QUEUED), old=True, saves=past.saves, baseline=past.baseline)

    def _take(self, result: Result, *, ran: bool, inspecting: bool) -> None:
        """Store a cell's new result, and log it.

        An inspection that ends while its file is being saved again is told only with the `Finished` after that.
        """
        before = self.cells[result.cell]
        if result.layers and result.layers is not before.layers:
            inspection = LayerIndex(result.layers)
        else:
            inspection = before.inspection if result.layers or inspecting else NO_LAYERS
        state = CellState(
            result, inspecting=inspecting, inspection=inspection, saves=before.saves, baseline=before.baseline
        )
        self._put(result.cell, state)
        turned = self._verdicts.get(result.cell) is not result.verdict
        if ran or turned:
            self._log_verdict(result)
        if result is not before.result:
            self._note_fault(result)

    def _cancel(self, cell: Cell) -> None:
        """Mark a cell as cancelled. That says nothing about the models, so its last verdict stays."""
        if (before := self.cells.get(cell)) and not before.cancelled:
            self._put(cell, replace(before, pending=None, inspecting=False, step="", cancelled=True))
            text = f"{model_name(cell.pair.converted)} on {cell.target}"
            self.log.append(LogLine(datetime.now(), text, "muted", "cancelled"))

    def _begin_conversion(self, source: str) -> None:
        """Forget the last run's output, unless this is one more cell joining a run that is under way."""
        if source in self.converter_output and not self.counts.converting[source]:
            del self.converter_output[source], self._live_lines[source]

    def _add_converter_line(self, source: str, line: str) -> None:
        """Add a line of a converter's output. A run takes one line of the log, so that it pushes no verdict out."""
        self.converter_output.setdefault(source, deque(maxlen=CONVERTER_LIMIT)).append(line)
        if (previous := self._live_lines.get(source)) and previous in self.log:
            self.log.remove(previous)
        self._live_lines[source] = LogLine(datetime.now(), f"{source} │ {line}", "muted", live=True)
        self.log.append(self._live_lines[source])

    def _log_verdict(self, result: Result) -> None:
        verdict, previous = verdict_word(result), self._verdicts.get(result.cell, result.verdict)
        if previous is not result.verdict:
            verdict = f"{previous} → {verdict}"
            self.turns += Verdict.SKIPPED not in (previous, result.verdict)
        self._verdicts[result.cell] = result.verdict
        text = f"{model_name(result.converted)} on {result.cell.target} · {telling_figure(result) or result.message}"
        if (trend := self.cells[result.cell].trend) and trend.direction is not Direction.SAME:
            text += f" · {trend.direction} than the previous save"
        self.log.append(LogLine(datetime.now(), text, result.verdict.value, verdict))

    def _note_fault(self, result: Result) -> None:
        """Log a result's fault. One in the file shows on every target, and is logged for the host alone."""
        line, host = fault_line(result), self.state(Cell(result.cell.pair, HOST)).result
        if line and (result.cell.target == HOST or host is None or fault_line(host) != line):
            where = "" if result.cell.target == HOST else f" on {result.cell.target}"
            self.log.append(LogLine(datetime.now(), f"{basename(result.converted)}{where} · {line}", "fail"))
