"""The samples whose answers changed, worst first, each with its text or its picture."""

from functools import lru_cache
from pathlib import Path
from typing import ClassVar

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import ModalScreen

from paritop import ParitopError, frontend
from paritop.results import TaskResult
from paritop_tui.dashboard.widgets.row_list import RowList
from paritop_tui.formatting.blocks import facts
from paritop_tui.formatting.fit import as_lines, elide, pad
from paritop_tui.formatting.task import worst_first
from paritop_tui.formatting.text import printable


class ChangedSampleList(RowList):
    def __init__(self, task: TaskResult) -> None:
        super().__init__()
        self._changes = worst_first(task)

    def on_mount(self) -> None:
        self.replace_rows(len(self._changes), 0)

    @property
    def foot_height(self) -> int:
        return max(self.size.height * 3 // 5, self.size.height - self.count - 1)

    def heading(self) -> Text:
        return self._line("sample", Text("source", "muted"), Text("conversion", "muted"), "muted")

    def row(self, index: int) -> Text:
        change = self._changes[index]
        return self._line(change.sample, Text(printable(change.source)), Text(printable(change.converted), "fail"), "")

    def _line(self, name: str, source: Text, converted: Text, style: str) -> Text:
        first = min(max(len(each.sample) for each in self._changes[:200]), self.width // 3)
        half = (self.width - first - 4) // 2
        return Text.assemble(" ", pad(Text(elide(name, first), style), first), "  ", pad(source, half), " ", converted)

    def foot(self) -> list[Text]:
        change = self._changes[self.cursor]
        about = facts(
            sample=change.sample,
            text=change.text,
            source=change.source,
            conversion=Text(printable(change.converted), "fail"),
            differs="" if change.position is None else f"from token {change.position} on",
        )
        lines = as_lines(Group(about), self.width - 2, self.app.console)
        lines += _thumbnail(change.file, self.width - 2, self.foot_height - len(lines) - 1) if change.file else []
        return [Text("─" * self.width, "faint"), *(Text(" ") + line for line in lines)]


@lru_cache(16)
def _thumbnail(file: str, width: int, height: int) -> list[Text]:
    """Each cell holds two pixels, one above the other. A file that is no picture gives none."""
    try:
        picture = frontend.open_picture(Path(file), grey=False).convert("RGB")
    except ParitopError:
        return []
    ratio = min(width / picture.width, 2 * height / picture.height)
    columns, rows = max(int(picture.width * ratio), 1), max(int(picture.height * ratio) // 2, 1)
    colours = [
        f"#{pixel}" for pixel in picture.resize((columns, 2 * rows), reducing_gap=2).tobytes().hex(" ", 3).split()
    ]
    return [
        Text.assemble(*(("▀", f"{colours[at]} on {colours[at + columns]}") for at in range(start, start + columns)))
        for start in range(0, len(colours), 2 * columns)
    ]


class ChangedSamplesDialog(ModalScreen[None]):
    AUTO_FOCUS = "ChangedSampleList"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,x", "dismiss", "Close")]

    def __init__(self, model: str, task: TaskResult) -> None:
        super().__init__()
        self._model, self._scored = model, task

    def compose(self) -> ComposeResult:
        panel, task = ChangedSampleList(self._scored), self._scored
        panel.border_title = Content(f"{len(task.changed)} of {task.samples} changed · {elide(self._model, 40)}")
        panel.border_subtitle = "worst first · ↑↓ select · esc close"
        yield panel
