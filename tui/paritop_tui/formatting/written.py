"""What two decoders write, with the tokens that differ marked."""

import unicodedata
from collections.abc import Sequence
from itertools import groupby

from rich.text import Text

from paritop.results import WrittenTexts, WrittenToken
from paritop_tui.formatting.text import printable

SOURCE_STYLE, CONVERTED_STYLE = "better", "worse"
OPENS, CLOSES, NEW_LINE = "⟦", "⟧", "↵"
_CONTEXT = 16
"""Characters before the first difference, where there is only one line."""


def spelled(text: str, *, lines: bool = False) -> str:
    """A text made printable, with a sign for each line break.

    Invisible characters and the signs themselves are escaped: two texts may differ in just those, and terminals
    disagree about their width.
    """
    shown = "".join(each.encode("unicode_escape").decode() if _is_hidden(each) else each for each in text)
    return (NEW_LINE + "\n" * lines).join(map(printable, shown.split("\n")))


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character) in ("Cf", "Cn") or character in f"\ufe0e\ufe0f{OPENS}{CLOSES}{NEW_LINE}"


def runs(tokens: Sequence[WrittenToken], *, lines: bool = False) -> list[tuple[str, bool]]:
    """Each stretch of tokens, and whether they differ."""
    return [
        (spelled("".join(each.text for each in run), lines=lines), differs)
        for differs, run in groupby(tokens, lambda each: each.differs)
    ]


def both_marked(written: WrittenTexts, *, lines: bool = False) -> list[Text]:
    """The source's text and the conversion's, without a space that both start with."""
    sides = [_marked(written.source, SOURCE_STYLE, lines), _marked(written.converted, CONVERTED_STYLE, lines)]
    start = all(each.plain.startswith(" ") for each in sides)
    return [each[start:] or Text("nothing", "stale") for each in sides]


def from_the_difference(written: WrittenTexts) -> list[Text]:
    """Both texts on one line each, starting shortly before the first difference."""
    sides = both_marked(written)
    first = min(len(each.plain.partition(OPENS)[0]) for each in sides)
    if first <= _CONTEXT:
        return sides
    start = sides[0].plain.find(" ", first - _CONTEXT, first - 1) + 1 or first - _CONTEXT
    return [Text("…") + each[start:] for each in sides]


def _marked(tokens: Sequence[WrittenToken], style: str, lines: bool) -> Text:
    """Tokens as text, with brackets around those that differ.

    A leading space stays outside, so that lines can break.
    """
    text = Text()
    for words, differs in runs(tokens, lines=lines):
        if not differs:
            text.append(words)
            continue
        lead = " " * (words.startswith(" ") and not words.isspace())
        body = words.removeprefix(lead)
        text.append(lead).append(f"{OPENS}{body.removesuffix(chr(10))}{CLOSES}", style)
        text.append("\n" * body.endswith("\n"))
    return text


def reads_leftwards(text: str) -> bool:
    return any(unicodedata.bidirectional(each) in ("R", "AL") for each in text)
