"""What the user must see to before all else: a mistake in paritop.toml, and what waits for approval."""

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Static

from paritop_tui.formatting.text import count, printable


class NoticeBar(VerticalGroup):
    _shown = "", 0

    def compose(self) -> ComposeResult:
        yield Static(id="config-problem")
        yield Static(id="unapproved")

    def show(self, config_problem: str, unapproved: int) -> None:
        if (config_problem, unapproved) == self._shown:
            return
        self._shown = config_problem, unapproved
        mistake = Text.assemble((printable(config_problem), "bold"), "\nThe last good configuration stays in use.")
        self._fill("#config-problem", mistake if config_problem else None)
        request = Text.assemble(
            f"This folder asks to run {count(unapproved, 'thing')}, which you have not approved. Press ",
            (" a ", "bold reverse"),
            " to review.",
        )
        self._fill("#unapproved", request if unapproved else None)

    def _fill(self, selector: str, text: Text | None) -> None:
        notice = self.query_one(selector, Static)
        notice.display = text is not None
        notice.update(text or "")
