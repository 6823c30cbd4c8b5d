"""The lines of the variants panel. In each bar, longer is better."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from posixpath import basename

from rich.cells import cell_len
from rich.text import Text

from paritop.results import Cell
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.state.variants import Variants
from paritop_tui.dashboard.text.cell import CANCELLED, mark
from paritop_tui.formatting.distinct_names import distinct_names, telling_names
from paritop_tui.formatting.fit import bar, bar_title, elide, pad, shorten
from paritop_tui.formatting.language import LanguageFigure, qualities_of
from paritop_tui.formatting.quality import MeasureKind
from paritop_tui.formatting.task import points
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.unbeaten import star
from paritop_tui.formatting.units import latency, short_precision, size, time_ms

_GOOD_NAME, _MIN_NAME = 24, 14
_PRECISION, _FIGURE, _POINTS, _SIZE, _TARGET = 8, 7, 6, 9, 13
_MIN_BAR, _MAX_BAR = 9, 21
"""The least and the greatest width of a bar, with the space before it."""


@dataclass(frozen=True)
class _Columns:
    """Widths, of which 0 leaves the column out."""

    name: int
    precision: int
    points: int
    quality_bar: int
    cost_bar: int
    targets: Sequence[str]
    figures: Mapping[LanguageFigure, int]
    """The widths of a language model's figures, after the one that the files are ranked by."""


class VariantsTable:
    """The table of variants. The quality that it shows is that on the selected target."""

    def __init__(self, variants: Variants, target: str, width: int) -> None:
        self._variants, self._target = variants, target
        self._title = printable(variants.measure.title).rjust(_FIGURE + bool(variants.measure.distance))
        paths = [pair.converted for pair in variants.pairs]
        bases = Counter(map(basename, paths))
        names = [basename(path) if bases[basename(path)] == 1 else path for path in paths]
        names = telling_names(paths) if variants.measure.distance else names
        self._columns = self._fitting(max(cell_len(printable(name)) for name in names) + 1, width - 1)
        self._names = _fitted(names, self._columns.name - 1, _cut_file)

    def _fitting(self, wanted: int, width: int) -> _Columns:
        """The column widths that fit. The targets get room first, then the names, and then the rest."""
        targets, room = self._variants.targets, width - len(self._title) - _SIZE
        shown = max(1, min(len(targets), (room - _MIN_NAME) // _TARGET))
        first = max(targets.index(self._target) - shown + 1, 0)
        name = max(min(wanted, _GOOD_NAME, room - shown * _TARGET), 2)
        room -= shown * _TARGET + name

        def take(amount: int, times: int = 1) -> int:
            nonlocal room
            amount *= amount * times <= room
            room -= amount * times
            return amount

        change = take(_POINTS * (self._variants.measure.kind is MeasureKind.SCORE))
        others = (each for each in qualities_of(self._variants.results) if each is not self._variants.measure.distance)
        figures = {each: taken for each in others if (taken := take(max(len(each.title), _FIGURE) + 1))}
        quality_bar = take(_MIN_BAR)
        name += take(max(min(wanted - name, room), 0))
        precision = take(_PRECISION)
        cost_bar = take(_MIN_BAR, 1 + shown)
        more = min(max(room, 0) // (1 + (1 + shown) * bool(cost_bar)), _MAX_BAR - _MIN_BAR)
        bars = (each and each + more for each in (quality_bar, cost_bar))
        return _Columns(name, precision, change, next(bars), next(bars), targets[first : first + shown], figures)

    def heading(self) -> Text:
        columns, targets = self._columns, self._variants.targets
        line = pad(Text(" file"), 1 + columns.name + columns.precision) + self._title + " " * columns.points
        line += pad(Text(f" {bar_title('better')}"), columns.quality_bar)
        line += "".join(figure.title.rjust(width) for figure, width in columns.figures.items()) + "size".rjust(_SIZE)
        line += pad(Text(f" {bar_title('smaller')}"), columns.cost_bar)
        line.stylize("muted")
        for target, name in zip(columns.targets, _fitted(columns.targets, _TARGET - 2, elide), strict=True):
            before = "‹" * (target == columns.targets[0] != targets[0])
            after = "›" * (target == columns.targets[-1] != targets[-1])
            style = "bold" if target == self._target and len(targets) > 1 else "muted"
            title = Text.assemble((before, "warning"), (name, style), (after, "warning"))
            line += Text(" " * (_TARGET - title.cell_len)) + title
            line += pad(Text(f" {bar_title('faster')}", "muted"), columns.cost_bar)
        return line

    def row(self, index: int) -> Text:
        pair, columns, variants = self._variants.pairs[index], self._columns, self._variants
        state = variants.state(Cell(pair, self._target))
        known = (variants.state(Cell(pair, target)).result for target in (self._target, *variants.targets))
        ran = next((each for each in known if each is not None and each.outputs), None)
        line = pad(Text(f" {self._names[index]}"), 1 + columns.name)
        precision = short_precision(ran.precision or "") if ran is not None else ""
        line += pad(Text(f" {precision}", "muted"), columns.precision)
        line += self._quality(state)
        for figure, width in columns.figures.items():
            text = "" if state.result is None else figure.text(state.result)
            line.append(text.rjust(width), "stale" if state.current is None else "")
        line += (size(ran) if ran is not None else "").rjust(_SIZE)
        line += _ratio_bar(variants.smallest, ran.converted_bytes if ran is not None else None, columns.cost_bar)
        for target in columns.targets:
            line += self._on_target(Cell(pair, target))
        return line

    def _quality(self, state: CellState) -> Text:
        result, measure, columns = state.result, self._variants.measure, self._columns
        if result is None or (figure := measure.of(result)) is None:
            return Text(" " * (len(self._title) + columns.points + columns.quality_bar))
        score = measure.score(result) if columns.points else None
        line = Text(measure.text(result).rjust(len(self._title)))
        line.append((points(score.source, figure) if score else "").rjust(columns.points), "muted")
        line += _spaced_bar(figure / measure.best, columns.quality_bar)
        return _greyed(line) if state.current is None else line

    def _on_target(self, cell: Cell) -> Text:
        """A cell's mark, its verdict and its latency."""
        state, width = self._variants.state(cell), self._columns.cost_bar
        result, words = state.result, _TARGET - 5
        if state.current is None:
            sign, word = (CANCELLED, "cancelled") if state.cancelled else ("·", "waiting")
            word = word if result is None or state.cancelled else state.age
            return pad(Text.assemble((f"{sign} {word}".rjust(_TARGET), "stale")), _TARGET + width)
        assert result is not None
        unbeaten = star(result), "better" if result.passed else "muted"
        line = Text.assemble(" ", unbeaten if cell in self._variants.unbeaten else " ", mark(result))
        if not result.outputs:
            return pad(line + Text(shorten(result.verdict, words).rjust(words), "muted"), _TARGET + width)
        return line + latency(result).rjust(words) + _ratio_bar(self._variants.fastest, time_ms(result), width)


def _fitted(names: Sequence[str], width: int, cut: Callable[[str, int], str]) -> list[str]:
    short = [cut(each, width) for each in names]
    return short if len(set(short)) == len(short) else distinct_names(names, width)


def _cut_file(name: str, width: int) -> str:
    """Shorten a file's name. A path, such as `best_int8_openvino_model/best.xml`, keeps its start, which tells most."""
    return pad(Text(printable(name)), width).plain if "/" in name else shorten(name, width)


def _ratio_bar(least: float, cost: float | None, width: int) -> Text:
    """A bar that is full for the least cost, and half full for twice that."""
    return _spaced_bar(least / cost, width) if cost else Text(" " * width)


def _spaced_bar(share: float, width: int) -> Text:
    return Text(" ") + bar(share, width - 1, "pending") if width else Text()


def _greyed(line: Text) -> Text:
    return Text.assemble((line.plain, "stale"))
