"""Fitting text into a number of terminal cells."""

from pathlib import Path

from rich.cells import cell_len, set_cell_size
from rich.console import Console, RenderableType
from rich.text import Text

from paritop_tui.formatting.text import printable


def elide(path: str, width: int) -> str:
    """A printable path that fits. Folders go first, then the middle of the name: its end tells variants apart."""
    path = printable(path)
    if cell_len(path) <= width:
        return path
    *folders, name = path.split("/")
    if folders and (room := width - cell_len(name) - 2) >= 0:
        if room < 6:  # a letter or two of a folder tell nothing
            return f"…/{name}"
        return f"{_head('/'.join(folders), room // 2)}…{_tail('/'.join(folders), room - room // 2)}/{name}"
    return shorten(name, width)


def shorten(name: str, width: int) -> str:
    """A printable name that fits, with its middle left out."""
    name = printable(name)
    if cell_len(name) <= width:
        return name
    head = max(width - 1, 0) // 3
    return f"{_head(name, head)}…{_tail(name, width - 1 - head)}" if width > 0 else ""


def abbreviate(path: Path) -> str:
    try:
        return str("~" / path.absolute().relative_to(Path.home()))
    except (ValueError, RuntimeError):
        return str(path.absolute())


def _head(text: str, width: int) -> str:
    return set_cell_size(text, width).rstrip()


def _tail(text: str, width: int) -> str:
    return _head(text[::-1], width)[::-1]


def pad(text: Text, width: int) -> Text:
    """The text at exactly this width."""
    if width <= 0:  # Rich would leave the ellipsis.
        return Text()
    text = text.copy()
    text.truncate(width, overflow="ellipsis", pad=True)
    return text


def spread(left: Text, right: Text, width: int) -> Text:
    """One line, with a text at each end."""
    return pad(left, width - right.cell_len) + right


def bar(share: float, width: int, style: str) -> Text:
    """A bar, exact to half a cell. Where it measures a model, longer is always better, and `bar_title` says so."""
    whole, half = divmod(round(max(0.0, min(share, 1.0)) * width * 2), 2)
    return Text.assemble(("━" * whole + "╸" * half, style), ("·" * (width - whole - half), "faint"))


def bar_title(longer_is: str) -> str:
    return f"{longer_is}→"


def first_fitting(choices: list[Text], width: int) -> Text:
    return next((choice for choice in choices if choice.cell_len <= width), choices[-1])


def as_lines(renderable: RenderableType, width: int, console: Console) -> list[Text]:
    lines = console.render_lines(renderable, console.options.update(width=max(width, 1), height=None), pad=False)
    return [Text.assemble(*((part.text, part.style or "") for part in line)) for line in lines]
