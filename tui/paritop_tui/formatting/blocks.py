"""The pieces that the detail panel is built of."""

from rich.console import RenderableType
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from paritop_tui.formatting.text import printable

LABEL_WIDTH = 11


class SectionHeading(Rule):
    def __init__(self, title: str) -> None:
        super().__init__(Text(printable(title), "accent"), style="faint", align="left")


def facts(**lines: RenderableType) -> Table:
    """Labelled lines that wrap under their own start. Empty ones are left out."""
    table = Table.grid()
    table.add_column(width=LABEL_WIDTH, style="muted", no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in lines.items():
        if text:
            table.add_row(label.replace("_", " "), Text(printable(text)) if isinstance(text, str) else text)
    return table


def beside(mark: Text, text: Text) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    table.add_row(mark, text)
    return table
