"""What waits for approval, for the dashboard and for `paritop approve`. No character of it may go unseen."""

from collections.abc import Sequence
from itertools import groupby

from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

WARNING = "This runs with your rights. Read the scripts that it names too."


def numbered(texts: Sequence[str]) -> Table:
    """Each text in full, folded under its number."""
    table = Table.grid(padding=(0, 1))
    table.add_column(justify="right", style="muted", no_wrap=True)
    table.add_column(overflow="fold")
    for number, text in enumerate(texts, 1):
        table.add_row(f"{number}.", revealed(text))
    return table


def revealed(text: str) -> Text:
    """The text with invisible characters escaped, in reverse video to tell them from a typed backslash."""
    shown = Text()
    for visible, run in groupby(text, lambda character: character.isprintable() and cell_len(character) > 0):
        part = "".join(run)
        shown.append(part if visible else part.encode("unicode_escape").decode(), None if visible else "reverse")
    return shown
