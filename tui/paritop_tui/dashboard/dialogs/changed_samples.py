"""The samples whose answers changed, worst first, each with its text or its picture."""

import asyncio
import sys
from typing import ClassVar, NamedTuple

from rich.cells import cell_len
from rich.table import Table
from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import ModalScreen

from paritop.results import ChangedSample, TaskResult
from paritop_tui.dashboard.dialogs.sample_panes import PaneView, sample_lines
from paritop_tui.dashboard.dialogs.written_panes import written_lines
from paritop_tui.dashboard.widgets.row_list import RowList
from paritop_tui.figures.overlay import Photo, has_photo, open_photo
from paritop_tui.figures.places import DIFFERS, Place, places_of
from paritop_tui.formatting.blocks import facts
from paritop_tui.formatting.fit import as_lines, elide, pad
from paritop_tui.formatting.task import worst_first
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.written import CLOSES, OPENS, from_the_difference

_MEASURED_ROWS = 200
_ROWS_OVER_A_PICTURE = 3
_TEXTS_HEIGHT = 32


class _OpenSample(NamedTuple):
    change: ChangedSample
    photo: Photo
    places: list[Place]


class ChangedSampleList(RowList):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,z", "enlarge", "Enlarge"),
        Binding("n", "close_up", "Close-up"),
    ]

    def __init__(self, task: TaskResult) -> None:
        super().__init__()
        self._changes = worst_first(task)
        self.has_photos, self.has_objects = has_photo(self._changes[0]), self._changes[0].objects is not None
        self._open: _OpenSample | None = None
        self._view = PaneView()
        measured = self._changes[:_MEASURED_ROWS]
        self._longest_name = max(cell_len(each.sample) for each in measured)
        self._longest_source = max(cell_len(each.source) for each in measured)

    def on_mount(self) -> None:
        self.replace_rows(len(self._changes), 0)
        self.chosen()

    def chosen(self) -> None:
        self._view = self._view._replace(close_up=None)
        if has_photo(change := self._changes[self.cursor]):
            self._load(change)

    @work(exclusive=True)
    async def _load(self, change: ChangedSample) -> None:
        self._open = await asyncio.to_thread(
            lambda: _OpenSample(change, open_photo(change), places_of(change.objects) if change.objects else [])
        )
        self._show(self._view)

    def action_move(self, rows: int, columns: int) -> None:
        if not columns:
            super().action_move(rows, columns)
        elif places := self._places:
            side = min(columns, 0) if self._side is None else self._side + columns
            self._show(self._view._replace(side=side % len(places[0].objects)))

    def action_enlarge(self) -> None:
        self._show(self._view._replace(side=0 if self._view.side is None and self.has_photos else None))

    def action_close_up(self) -> None:
        following = 0 if self._view.close_up is None else self._view.close_up + 1
        self._show(self._view._replace(close_up=following if following < len(self._places) else None))

    def _show(self, view: PaneView) -> None:
        self._view = view
        self.replace_rows(self.count, self.cursor)

    @property
    def _shown(self) -> _OpenSample | None:
        """The selected sample with its picture. None until that has been read."""
        return self._open if self._open and self._open.change is self._changes[self.cursor] else None

    @property
    def _places(self) -> list[Place]:
        return self._shown.places if self._shown else []

    @property
    def _side(self) -> int | None:
        """The side that is shown alone, limited to those that this sample has. One without labels has one fewer."""
        side, places = self._view.side, self._places
        return min(side, len(places[0].objects) - 1) if side and places else side

    @property
    def foot_height(self) -> int:
        height = self.size.height
        rows = max(_ROWS_OVER_A_PICTURE, height // 6) if self.has_photos else height - height * 3 // 5 - 1
        return height - 1 - (min(rows, self.count) if self._view.side is None else 1)

    def heading(self) -> Text:
        return self._line("sample", Text("source", "muted"), Text("conversion", "muted"), "muted")

    def row(self, index: int) -> Text:
        change = self._changes[index]
        return self._line(change.sample, Text(printable(change.source)), Text(printable(change.converted), "fail"), "")

    @property
    def _columns(self) -> tuple[int, int, int]:
        first = min(max(self._longest_name, len("sample")), self.width // 3)
        second = min(max(self._longest_source, len("source")), (self.width - first - 5) // 2)
        return first, second, self.width - first - second - 5

    def _line(self, name: str, source: Text, converted: Text, style: str) -> Text:
        first, second, _ = self._columns
        name_cell = pad(Text(elide(name, first), style), first)
        return Text.assemble(" ", name_cell, "  ", pad(source, second), "  ", converted)

    def foot(self) -> list[Text]:
        change, width, shown = self._changes[self.cursor], self.width - 1, self._shown
        lines = as_lines(self._about(change), width, self.app.console)
        key = ""
        if shown:
            lines += [Text(shown.photo.problem, "warning")] * bool(shown.photo.problem)
            view, height = self._view._replace(side=self._side), self.foot_height - len(lines) - 1
            lines += sample_lines(shown.photo, shown.places, view, width, height, plain=self.app.no_color)
            if shown.places:
                key = f" {DIFFERS} marks where the models differ "
                key = key if view.close_up is None else f" close-up {view.close_up + 1} of {len(shown.places)} "
        return [self._rule(key), *(Text(" ") + line for line in lines)]

    def _rule(self, key: str) -> Text:
        return Text.assemble(("─" * (self.width - len(key) - 1), "faint"), (key, "muted"), ("─", "faint"))

    def _about(self, change: ChangedSample) -> Table:
        """The facts about a sample. Above a picture, which needs the room, only those that its row has had to cut."""
        texts = change.sample, change.source, change.converted
        sample, source, converted = (
            text * (not self.has_photos or cell_len(text) > room)
            for text, room in zip(texts, self._columns, strict=True)
        )
        return facts(
            sample=sample,
            text=change.text,
            source="" if change.objects else source,
            conversion=Text(printable(converted), "fail"),
            differs="" if change.position is None else f"from token {change.position} on",
        )


class WrittenSampleList(ChangedSampleList):
    """The changed samples of a decoder. The view that shows one side alone shows the selected sample's whole prompt."""

    def __init__(self, task: TaskResult) -> None:
        super().__init__(task)
        self._longest_source = sys.maxsize
        self._skipped = 0
        """Lines that are scrolled out above."""

    def chosen(self) -> None:
        self._skipped = 0

    def action_move(self, rows: int, columns: int) -> None:
        self._skipped += columns * max(self.foot_height - 2, 1)
        self.choose(self.cursor + rows) if rows else self._show(self._view)

    def action_enlarge(self) -> None:
        self._skipped = 0
        self._show(PaneView(side=0 if self._view.side is None else None))

    @property
    def foot_height(self) -> int:
        rows = max(_ROWS_OVER_A_PICTURE, self.size.height // 5) if self._view.side is None else 1
        return self.size.height - 1 - min(rows, self.count)

    def row(self, index: int) -> Text:
        if not (written := (change := self._changes[index]).written):
            return super().row(index)
        source, converted = from_the_difference(written)
        return self._line(change.sample, source, converted, "")

    def foot(self) -> list[Text]:
        if not (change := self._changes[self.cursor]).written:
            return super().foot()
        height = self.foot_height - 1
        lines = written_lines(change, self.width - 1, height, self.app.console, whole=self._view.side is not None)
        self._skipped = max(0, min(self._skipped, len(lines) - height))
        key = f" {OPENS} {CLOSES} marks what differs "
        key = f"{key}· ←→ scrolls " if len(lines) > height else key
        return [self._rule(key), *(Text(" ") + line for line in lines[self._skipped :])]


class ChangedSamplesDialog(ModalScreen[None]):
    AUTO_FOCUS = "ChangedSampleList"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,x", "dismiss", "Close")]

    def __init__(self, model: str, task: TaskResult) -> None:
        super().__init__()
        self._model, self._scored = model, task

    def compose(self) -> ComposeResult:
        task = self._scored
        has_texts = any(each.written for each in task.changed)
        panel = WrittenSampleList(task) if has_texts else ChangedSampleList(task)
        title = f"{len(task.changed)} of {task.samples} changed, worst first · {elide(self._model, 36)}"
        keys = ["↑↓ sample", *["enter larger"] * panel.has_photos, *["←→ side", "n close-up"] * panel.has_objects]
        keys += ["enter whole prompt"] * any(
            each.text and each.written and not each.written.reference for each in task.changed
        )
        panel.border_title, panel.border_subtitle = Content(title), " · ".join([*keys, "esc close"])
        if panel.has_objects:
            panel.styles.width = panel.styles.height = "100%"
        elif has_texts:
            panel.styles.height = _TEXTS_HEIGHT
        yield panel
