"""The pictures that are lists: the top classes, the parts of a detector's output and the worst elements."""

import math
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from paritop_tui.dashboard.pictures.canvas import Canvas, Drawing, sentence_drawing
from paritop_tui.figures import charts
from paritop_tui.figures.charts import number
from paritop_tui.figures.summary import ElementError, TensorFigures
from paritop_tui.formatting.fit import pad, shorten

_LONGEST_BAR = 40


def classes(figures: TensorFigures, canvas: Canvas) -> Drawing:
    assert figures.classes
    palette, half = canvas.palette, (canvas.width - 3) // 2
    sides = [side[: max(canvas.height - 1, 1)] for side in (figures.classes.source, figures.classes.converted)]
    entries = [*sides[0], *sides[1]]
    scores = [score for _, score in entries if math.isfinite(score)]
    low, high = min([0, *scores]), max([0, *scores])
    digits = max(len(number(score, 4)) for _, score in entries)
    names = {at: shorten(figures.classes.name(at), max(half - digits - 3, 4)) for at, _ in entries}
    widths = max(map(cell_len, names.values())), digits
    room = min(half - sum(widths) - 3, _LONGEST_BAR)
    half = min(half, room + sum(widths) + 3)

    def entry(at: int, score: float) -> Text:
        length = round(room * (score - low) / (high - low)) if math.isfinite(score) and high > low else 0
        figure = f"  {number(score, 4):>{widths[1]}} "
        return Text.assemble(
            pad(Text(names[at], "bold"), widths[0]), figure, (("━" * length).ljust(room), palette.ink.hex)
        )

    lines = [Text(f"{'source':<{half + 3}}converted", palette.muted.hex)]
    for ours, theirs in zip(*sides, strict=True):
        sign = (" = ", palette.muted.hex) if ours[0] == theirs[0] else (" ≠ ", f"bold {palette.fail.hex}")
        lines.append(Text.assemble(entry(*ours), sign, entry(*theirs)))
    return Drawing("Top classes", Text("\n", no_wrap=True).join(lines), [charts.class_caption(figures.classes)])


def parts(whole: TensorFigures, figures: TensorFigures, canvas: Canvas) -> Drawing:
    """The table of the error by part. `figures` is the part that the other plots show, or the whole."""
    rows = charts.part_rows(whole)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths = widths if sum(widths) + 2 * len(widths) <= canvas.width else widths[:-1]
    lines = []
    for part, (name, *values) in zip((None, *whole.parts), rows, strict=True):
        line = "  ".join([name.ljust(widths[0]), *map(str.rjust, values, widths[1:])])
        style = canvas.palette.muted.hex if part is None else "bold" if part is figures else ""
        lines.append(Text(("▸" if part is figures else " ") + line, style))
    return Drawing("Error by part", Text("\n", no_wrap=True).join(lines), ["p plots each alone"])


def positions(figures: TensorFigures, canvas: Canvas) -> Drawing:
    assert figures.positions
    rows = charts.position_rows(figures.positions)[: max(canvas.height, 2)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    gap = " " * min(max((canvas.width - sum(widths)) // len(widths), 1), 3)
    lines = [
        Text(gap.join(map(str.rjust, row, widths)), "" if at else canvas.palette.muted.hex)
        for at, row in enumerate(rows)
    ]
    body = Text("\n", no_wrap=True, overflow="ellipsis").join(lines)
    body.highlight_words(["≠"], f"bold {canvas.palette.fail.hex}")
    return Drawing("Worst positions", body, ["each side's likeliest token, and its probability", "likeliest tokens"])


def worst(figures: TensorFigures, canvas: Canvas) -> Drawing:
    title, elements = "Worst elements", figures.worst[: max(canvas.height - 1, 1)]
    if not elements:
        return sentence_drawing(title, charts.without_errors(figures), canvas)
    for digits, columns in ((8, 4), (6, 4), (8, 3), (6, 3), (4, 3)):  # the error gives way before the digits do
        rows = [row[:columns] for row in _rows(elements, digits)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        told_apart = all(row[1] != row[2] for row in rows)
        if (spare := canvas.width - sum(widths)) >= columns - 1 and (told_apart or digits == 8):
            break
    gap = " " * min(max(spare // (columns - 1), 1), 4)
    lines = []
    for position, (place, *values) in enumerate(rows):
        line = gap.join([place.ljust(widths[0]), *map(str.rjust, values, widths[1:])])
        broken = position and math.isinf(elements[position - 1].error)
        lines.append(Text(line, canvas.palette.broken.hex if broken else "" if position else canvas.palette.muted.hex))
    return Drawing(title, Text("\n", no_wrap=True, overflow="ellipsis").join(lines))


def _rows(elements: Sequence[ElementError], digits: int) -> list[tuple[str, ...]]:
    return [
        ("index", "source", "converted", "error"),
        *(
            (f"[{','.join(map(str, place))}]", number(source, digits), number(converted, digits), number(error))
            for place, source, converted, error in elements
        ),
    ]
