"""A changed sample's picture in characters: a pane for each side, and a table of what each has where."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from rich.cells import cell_len
from rich.text import Text

from paritop_tui.figures import overlay
from paritop_tui.figures.overlay import Overlay, Photo, Window
from paritop_tui.figures.places import SIDES, Place, caption, name_of
from paritop_tui.formatting.fit import pad, shorten

_SHADES = "  ░▒▓██"
_NAMED_FROM = 36
"""The least width of a pane in which objects are named. In a narrower one, a name would cover its object."""
_TABLE_LINES = 4, 8
_TABLE_COLUMN = 20
_GAP = 2


class PaneView(NamedTuple):
    side: int | None = None
    """The side that is shown alone, and so larger."""
    close_up: int | None = None
    """The position of the place that fills the panes, without those that overlap it."""


def sample_lines(
    photo: Photo, places: Sequence[Place], view: PaneView, width: int, height: int, *, plain: bool
) -> list[Text]:
    """The lines that show a sample's picture and its objects. `plain` draws in shades, for NO_COLOR."""
    if not places:
        drawing = overlay.draw(photo, (), 0, _size(photo, width, height), Window())
        return [] if photo.problem else _characters(drawing, 0, plain)
    drawn = places if view.close_up is None else [places[view.close_up]]
    window = Window() if view.close_up is None else overlay.close_up(drawn[0])
    listed, sides = places[view.close_up or 0 :], range(len(places[0].objects))

    def pane(side: int, columns: int, lines: int) -> list[Text]:
        drawing = overlay.draw(photo, drawn, side, _size(photo, columns, lines - 1), window)
        return [Text(SIDES[side], "bold"), *_characters(drawing, drawing.image.width * lines // 24, plain)]

    if view.side is not None:
        shown = pane(view.side, max(width - _TABLE_COLUMN - 12, width // 2), height)
        left = max(line.cell_len for line in shown)
        room = width - left - _GAP
        table = [Text(), *_table(listed, [view.side], room, height - 1)]
        return _beside([shown, table], [left, room])
    table_lines = min(len(places), max(_TABLE_LINES[0], min(height // 5, _TABLE_LINES[1])))
    most = max((width - _GAP * (len(sides) - 1)) // len(sides), 1)
    panes = [pane(side, most, height - table_lines) for side in sides]
    columns = min(max(panes[0][-1].cell_len, _TABLE_COLUMN + 6), most)
    return [*_beside(panes, [columns] * len(sides)), *_table(listed, sides, columns, height - len(panes[0]))]


def _size(photo: Photo, columns: int, lines: int) -> tuple[int, int]:
    """The size in pixels of a picture that fits. Each character cell holds two pixels, one above the other."""
    width, height = overlay.fitted(photo, max(columns, 1), 2 * max(lines, 1))
    return width, height + height % 2


def _characters(drawing: Overlay, most_tags: int, plain: bool) -> list[Text]:
    """A drawing as lines of text.

    A tag stands above its corner where that is free, so that it hides none of its box.
    """
    lines, width = _pixels(drawing.image, plain), drawing.image.width
    taken = np.zeros((len(lines), width), bool)
    written: list[tuple[int, int, Text]] = []
    for across, down, place, found in drawing.tags[:most_tags]:
        row = round(down * (drawing.image.height - 1)) // 2
        named = [f"{place.tag} {shorten(name_of(found), width // 3)}"] * (width >= _NAMED_FROM)
        rows = [at for at in (row - bool(found.corners), row, row + 1) if 0 <= at < len(lines)]
        for at, words in ((at, words) for at in rows for words in (*named, place.tag)):
            start = min(round(across * (width - 1)), width - cell_len(words))
            if start >= 0 and not taken[at, max(start - 1, 0) : start + cell_len(words) + 1].any():
                taken[at, start : start + cell_len(words)] = True
                written.append((start, at, Text(words, _tag_style(place))))
                break
    for start, at, tag in sorted(written, key=lambda each: -each[0]):  # A wide character moves those after it.
        lines[at] = Text.assemble(lines[at][:start], tag, lines[at][start + tag.cell_len :])
    return lines


def _tag_style(place: Place) -> str:
    return f"{'bold ' * place.differs}#000000 on {overlay.colour_of(place)}"


def _pixels(image: Image.Image, plain: bool) -> list[Text]:
    if plain:
        lightest = np.asarray(image.convert("L"), int).reshape(-1, 2, image.width).max(axis=1)
        return [Text("".join(_SHADES[at] for at in row)) for row in lightest * len(_SHADES) // 256]
    colours, columns = [f"#{pixel}" for pixel in image.tobytes().hex(" ", 3).split()], image.width
    return [
        Text.assemble(*(("▀", f"{colours[at]} on {colours[at + columns]}") for at in range(start, start + columns)))
        for start in range(0, len(colours), 2 * columns)
    ]


def _table(places: Sequence[Place], sides: Sequence[int], columns: int, lines: int) -> list[Text]:
    shown = places if len(places) <= lines else places[: max(lines - 1, 0)]
    cells = [[_entry(place, side, columns) for place in shown] for side in sides]
    more = [Text(f"and {len(places) - len(shown)} more, which n steps through", "muted")]
    return _beside(cells, [columns] * len(sides)) + more * (len(shown) < len(places))


def _entry(place: Place, side: int, columns: int) -> Text:
    """A table entry for one side's object. A long name is shortened to leave room for its confidence."""
    found, tag = place.objects[side], place.tag.rjust(2)
    words = caption(found)
    if found and (over := len(tag) + 1 + cell_len(words) - columns) > 0:
        name = name_of(found)
        words = shorten(name, cell_len(name) - over) + words.removeprefix(name)
    style = "muted" if found is None else "bold" if place.differs else ""
    return Text.assemble((tag, _tag_style(place)), " ", (words, style))


def _beside(blocks: Sequence[Sequence[Text]], widths: Sequence[int]) -> list[Text]:
    return [
        Text(" " * _GAP).join(
            pad(block[at] if at < len(block) else Text(), width) for block, width in zip(blocks, widths, strict=True)
        )
        for at in range(max(map(len, blocks)))
    ]
