"""What a drawing is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

from rich.text import Text
from textual.color import Color

from paritop_tui.figures.summary import TensorFigures


class PlotColours(NamedTuple):
    background: Color
    foreground: Color
    ink: Color
    muted: Color
    faint: Color
    fail: Color
    warm: Color
    broken: Color
    plain: bool
    """Whether NO_COLOR is set."""

    @classmethod
    def of(cls, variables: Mapping[str, str], plain: bool) -> Self:
        meanings = "pending", "muted", "faint", "fail", "inconclusive", "error"
        names = "background", "foreground", *(f"parity-{name}" for name in meanings)
        return cls._make([*(Color.parse(variables[name]) for name in names), plain])


class Canvas(NamedTuple):
    width: int
    height: int
    palette: PlotColours


class Drawing(NamedTuple):
    title: str
    body: Text
    captions: Sequence[str] = ()
    """Alternative captions, of which the first that fits is shown."""


Painter = Callable[[TensorFigures, Canvas], Drawing]
"""A pure function, which is run off the event loop."""


def sentence_drawing(title: str, sentence: str, canvas: Canvas) -> Drawing:
    """A sentence in place of a plot."""
    above = "\n" * max(canvas.height // 2 - 1, 0)
    return Drawing(title, Text(above + sentence, canvas.palette.muted.hex, justify="center"))
