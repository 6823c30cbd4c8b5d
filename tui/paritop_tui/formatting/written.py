"""What two decoders write, with the tokens that differ marked."""

import unicodedata
from collections.abc import Sequence
from itertools import groupby

from rich.text import Text

from paritop.results import WrittenToken
from paritop_tui.formatting.text import printable

OPENS, CLOSES, NEW_LINE = "⟦", "⟧", "↵"
_CONTEXT = 16
"""Characters before the first difference, where there is only one line."""


def spelled(text: str, *, lines: bool = False) -> str:
    """Printable, with a sign for each line break. What has no shape of its own, or is one of the signs, is spelled out.

    Two texts may differ in just that, and terminals disagree about its width.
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


def marked(tokens: Sequence[WrittenToken], style: str = "", *, lines: bool = False) -> Text:
    """A word's leading space stays outside its brackets, so that lines break between words."""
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


def from_the_difference(tokens: Sequence[WrittenToken], style: str = "") -> Text:
    """On one line, which starts shortly before the first token that differs, or else before the end."""
    text = marked(tokens, style)
    first = text.plain.index(OPENS) if OPENS in text.plain else len(text)
    if first <= _CONTEXT:
        return text[len(text) - len(text.plain.lstrip()) :]
    return Text("…") + text[text.plain.find(" ", first - _CONTEXT, first) + 1 or first - _CONTEXT :]


def reads_leftwards(text: str) -> bool:
    return any(unicodedata.bidirectional(each) in ("R", "AL") for each in text)
