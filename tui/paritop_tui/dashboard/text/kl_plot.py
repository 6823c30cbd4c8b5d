"""KL divergence by position, as bars in a few lines."""

import math
from collections.abc import Sequence
from itertools import pairwise

from rich.text import Text

from paritop.history.changes import FLOORS, KL
from paritop_tui.formatting.language import DIVERGENCE

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_WIDEST_BAR = 3


def kl_plot(kl: Sequence[float], width: int, height: int, prompt_tokens: int = 0) -> list[Text]:
    """The lines of the plot. `height` includes the axis.

    Positions that share a bar show their worst, and those of the prompt are grey.
    """
    top = max(filter(math.isfinite, kl), default=0)
    label = DIVERGENCE.show(top)
    if (room := width - len(label) - 1) < 8 or len(kl) < 2 or all(each <= FLOORS[KL] for each in kl):
        return []
    columns = len(kl) * min(room // len(kl), _WIDEST_BAR) or room
    starts = [len(kl) * column // columns for column in range(columns + 1)]
    shared = (kl[start : max(end, start + 1)] for start, end in pairwise(starts))
    bars = [max(each) / (top or 1) if all(map(math.isfinite, each)) else None for each in shared]
    in_prompt = sum(start < prompt_tokens - 1 for start in starts[:-1])  # Its last position chooses the first token.
    lines = []
    for row in reversed(range(height - 1)):
        eighths = (None if each is None else round(each * (height - 1) * 8) - 8 * row for each in bars)
        drawn = "".join("×" if each is None else _EIGHTHS[max(row == 0, min(each, 8))] for each in eighths)
        axis = f"{label}┤" if row == height - 2 else "│".rjust(len(label) + 1)
        lines.append(Text.assemble((axis + drawn[:in_prompt], "muted"), (drawn[in_prompt:], "accent")))
    return [*lines, Text("0└".rjust(len(label) + 1) + _axis(len(kl), columns, in_prompt, room), "muted")]


def _axis(count: int, columns: int, in_prompt: int, room: int) -> str:
    prompt = (" prompt " * (in_prompt > 10)).center(in_prompt, "─") + "┴" * bool(in_prompt)
    end = f" token {count}"
    width = columns if columns + len(end) <= room else room - len(end)
    written = " written " * (bool(in_prompt) and width - len(prompt) > 10)
    return (prompt + written.center(width - len(prompt), "─"))[: max(width, 0)] + end
