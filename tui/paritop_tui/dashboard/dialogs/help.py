"""The help screen. Its keys come from the bindings, so the two cannot drift apart."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from rich.console import Group
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Static

from paritop_tui.dashboard.key import key_display
from paritop_tui.dashboard.widgets.scroll_panel import ScrollPanel
from paritop_tui.formatting.blocks import SectionHeading
from paritop_tui.formatting.formats import formats_text
from paritop_tui.formatting.tally import STARRED

_LEGEND = (
    ("pass", "pass", "It is faithful, and within its tolerance or its task's"),
    ("pass*", "pass", STARRED.capitalize()),
    ("fail", "fail", "An output differs, is missing, or is NaN or infinite"),
    ("inconclusive", "inconclusive", "It ran, but nothing was proved"),
    ("error", "error", "A model could not be loaded or run"),
    ("skipped", "skipped", "The target cannot take this model"),
    ("excluded", "skipped", "Skipped because paritop.toml says so: no gap"),
    ("reference", "skipped", "The other targets are compared with this one: no gap"),
    ("stale", "stale", "The last result, kept until the next one is ready"),
    ("old", "stale", "From the history, until a check confirms it"),
    ("cancelled", "stale", "Its check was stopped: unproven, whatever it was before"),
    ("layers", "pending", "The outputs pass, and the verdict waits for the layers"),
    ("off", "skipped", "The target is switched off"),
    ("▲ ▼ =", "bold", "Better than the previous save, worse, or the same"),
    ("▁▃▅█", "accent", "The last saves: taller is better"),
    ("━━━╸··", "accent", "A model's figure: longer is better"),
    ("◆", "accent", "A pinned layer, or the baseline"),
    ("★", "better", "The best save, or a variant that no other beats"),
    ("☆", "muted", "A variant that no other beats, and that does not pass"),
    ("dB", "bold", "Signal against error: more is closer"),
)


class HelpDialog(ModalScreen[None]):
    AUTO_FOCUS = "ScrollPanel"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,question_mark,q", "dismiss", "Close")]

    def __init__(self, groups: Mapping[str, Iterable[Binding]]) -> None:
        super().__init__()
        self._groups = groups

    def compose(self) -> ComposeResult:
        with ScrollPanel() as panel:
            panel.border_title = "Help"
            panel.border_subtitle = "↑↓ scroll · esc close"
            for title, keys in self._groups.items():
                table = _table((key_display(each.key), "key", each.tooltip) for each in keys)
                yield Static(Group(SectionHeading(title), table, Text()))
            yield Static(
                Group(SectionHeading("Cells"), _table(_LEGEND), Text(), SectionHeading("Formats"), Text(formats_text()))
            )


def _table(rows: Iterable[tuple[str, str, str]]) -> Table:
    table = Table.grid()
    table.add_column(width=14, no_wrap=True)
    for term, style, meaning in rows:
        table.add_row(Text(term, style), Text(meaning))
    return table
