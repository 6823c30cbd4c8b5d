"""The lines of the layers panel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Self

from rich.console import Console
from rich.text import Text

from paritop.history.changes import CEILING_DB, SnrChange
from paritop.results import Layer, Operator
from paritop_tui.dashboard.state.layer_index import LayerIndex
from paritop_tui.dashboard.text.changes import step
from paritop_tui.formatting import numbers
from paritop_tui.formatting.fit import bar, bar_title, elide, pad, shorten
from paritop_tui.formatting.text import printable

_MARKS, _FIGURE, _MIN_BAR, _MAX_BAR = 4, 6, 9, 24
_MIN_OP, _MAX_OP = 6, 11


@dataclass(frozen=True)
class LayerColumns:
    name: int
    op: int
    bar: int
    change: int
    ceiling_db: float
    """The dB that a full bar stands for. An empty one is 0 dB: an error as large as the signal."""

    @classmethod
    def fitting(cls, layers: LayerIndex, width: int, *, compared: bool) -> Self:
        op = min(max(layers.op_width, _MIN_OP), _MAX_OP) + 1
        change = 6 * compared
        room = width - _MARKS - op - 2 * (_FIGURE + 2 + change)
        wanted = layers.name_width + 2
        length = max(_MIN_BAR, room // 5, min((room - wanted) // 2, _MAX_BAR))
        return cls(max(room - 2 * length, 0), op, length, change, min(max(layers.highest_db, 30), CEILING_DB))


def heading(columns: LayerColumns) -> Text:
    """The heading line. Each figure's title ends where the figure does."""
    line, end = Text(f"{'':{_MARKS}}{'layer':{columns.name}}op", "muted"), _MARKS + columns.name + columns.op + _FIGURE
    for title in "dB so far", "dB alone":
        line.append(f"{title:>{max(end - line.cell_len, 0)}} {bar_title('better')}")
        end += columns.bar + _FIGURE + 2 + columns.change
    return line


def layer_line(
    layer: Layer,
    name: str,
    columns: LayerColumns,
    changes: Sequence[SnrChange | None],
    *,
    pinned: bool,
    downstream: bool,
) -> Text:
    """One layer's line.

    `changes` are those of its total error and of its own. `downstream` layers come after the first divergence.
    """
    line = Text.assemble(" ", ("✗" if layer.at_fault else " ", "fail"), ("◆" if pinned else " ", "accent"), " ")
    line += pad(Text(shorten(name, columns.name - 1), "fail" if layer.at_fault else ""), columns.name)
    line += pad(Text(shorten(layer.op, columns.op - 1), "muted"), columns.op)
    if layer.converted is None:
        return line + Text(f" {printable(layer.match)}", "muted")
    styles = ("fail", "fail") if layer.at_fault else ("inconclusive" if downstream else "pending", "pending")
    for snr, style, change in zip((layer.snr_db, layer.own_snr_db), styles, changes, strict=True):
        share = 0 if snr is None or math.isnan(snr) else snr / columns.ceiling_db
        line += Text(f"{numbers.decibels(snr):>{_FIGURE}} ") + bar(share, columns.bar, style) + " "
        line += pad(step(change), columns.change) if columns.change else ""
    if layer.at_fault:
        line.stylize("bold")
    return line


def both_sides(layer: Layer, width: int, height: int, console: Console) -> list[Text]:
    """The operators that lead to the tensor: the source's on the left, the conversion's on the right."""
    half = (width - 4) // 2
    about = [numbers.shape(layer.shape), printable(layer.match), f"max abs {numbers.number(layer.max_abs)}"]
    title = Text.assemble((" ✗ first divergence " * layer.at_fault, "fail"), (f" {' · '.join(about)} ", "muted"))
    sides = [
        [
            Text.assemble((f"{side} ", "muted"), (shorten(name or "nothing", half - len(side) - 1), "bold")),
            *_operators(ours, theirs, half, height - 2, console),
        ]
        for side, name, ours, theirs in (
            ("source", layer.source, layer.source_ops, layer.converted_ops),
            ("conversion", layer.converted, layer.converted_ops, layer.source_ops),
        )
    ]
    pairs = zip_longest(*sides, fillvalue=Text())
    lines = [Text.assemble(" ", pad(left, half), (" │ ", "faint"), right) for left, right in pairs]
    return [Text.assemble(("─", "faint"), title, ("─" * (width - 1 - title.cell_len), "faint")), *lines]


def _operators(
    ours: Sequence[Operator], theirs: Sequence[Operator], width: int, height: int, console: Console
) -> list[Text]:
    """One side's operators, with the attributes highlighted for which the other side has other values.

    Where room is short the names go first, and then the attributes on which the two sides agree.
    """
    others = {item for op in theirs for item in op.attributes.items()}
    shared = {key for key, _ in others}

    def describe(op: Operator, *, named: bool = False, brief: bool = False) -> Text:
        text = Text.assemble((printable(op.type), "accent"), f" {elide(op.name, width - 2)}" if named else "")
        for key, value in op.attributes.items():
            if not (agreed := (key, value) in others) or not brief:
                style = "differs" if key in shared and not agreed else "muted"
                text += Text.assemble(" ", (printable(f"{key}={value.replace(', ', ',')}"), style))
        return text

    for paragraphs in (
        [describe(op, named=True) for op in ours],
        [describe(op) for op in ours],
        [Text(" → ").join(describe(op, brief=True) for op in ours)],
    ):
        wrapped = (paragraph.wrap(console, max(width - 2, 1), overflow="fold") for paragraph in paragraphs)
        lines = [Text("  " if index else "") + line for each in wrapped for index, line in enumerate(each)]
        if len(lines) <= height:
            return lines
    return [*lines[: height - 1], lines[height - 1] + "…"]
