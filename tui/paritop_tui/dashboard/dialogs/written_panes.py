"""A decoder's changed sample: the prompt, both texts side by side, and KL by position."""

from itertools import zip_longest

from rich.console import Console
from rich.text import Text

from paritop.results import ChangedSample, WrittenTexts
from paritop_tui.dashboard.text.kl_plot import kl_plot
from paritop_tui.formatting.blocks import LABEL_WIDTH
from paritop_tui.formatting.fit import pad
from paritop_tui.formatting.written import both_marked, reads_leftwards, spelled

_NARROWEST = 24
_PLOT_LINES = 3, 8


def written_lines(change: ChangedSample, width: int, height: int, console: Console, *, whole: bool) -> list[Text]:
    """The lines that show a decoder's changed sample.

    Unless `whole` is set, a long prompt gives way to the texts. They are never cut, so there may be more lines.
    """
    written = change.written
    assert written
    sides, rest = _sides(written, width, console), width - LABEL_WIDTH
    reference = _labelled("reference", _wrapped(Text(spelled(written.reference)), rest, console))
    prompt = _wrapped(Text(spelled(change.text) if change.text != written.reference else ""), rest, console)
    room = height - len(sides) - len(reference) - 2
    if not whole and len(prompt) > (kept := max(room - _PLOT_LINES[0] - 1, 1)):
        prompt = _wrapped(Text(spelled(change.text)), rest - 1, console)[-kept:]
        prompt[0] = Text("…") + prompt[0]
    plot_lines = max(_PLOT_LINES[0], min(room - len(prompt), _PLOT_LINES[1]))
    plot = _labelled("KL", kl_plot(written.kl, rest, plot_lines, written.prompt_tokens))
    above = [*_labelled("prompt", prompt), *reference]
    return [*above, *[Text()] * bool(above), *sides, *[Text()] * bool(plot), *plot]


def _sides(written: WrittenTexts, width: int, console: Console) -> list[Text]:
    """Both texts side by side, or one above the other if the screen is narrow or they read from right to left.

    A terminal that reorders Arabic or Hebrew would swap two columns.
    """
    source, converted = both_marked(written, lines=True)
    half = (width - 3) // 2
    if half < _NARROWEST or reads_leftwards(source.plain + converted.plain):
        upper, lower = (_wrapped(each, width - LABEL_WIDTH, console) for each in (source, converted))
        return [*_labelled("source", upper), *_labelled("conversion", lower)]
    left, right = (
        [Text(title, "bold"), *_wrapped(text, half, console)]
        for title, text in (("source", source), ("conversion", converted))
    )
    pairs = zip_longest(left, right, fillvalue=Text())
    return [Text.assemble(pad(ours, half), (" │ ", "faint"), theirs) for ours, theirs in pairs]


def _wrapped(text: Text, width: int, console: Console) -> list[Text]:
    return list(text.wrap(console, max(width, 2), overflow="fold")) if text else []


def _labelled(label: str, lines: list[Text]) -> list[Text]:
    return [Text.assemble((("" if at else label).ljust(LABEL_WIDTH), "muted"), line) for at, line in enumerate(lines)]
