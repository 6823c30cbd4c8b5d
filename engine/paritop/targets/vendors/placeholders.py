"""Commands as lists of arguments. Whatever fills a placeholder is never split or read again."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from paritop.config.runners import PLACEHOLDER

PlaceholderValues = Mapping[str, Sequence[str]]
_PLAIN = re.compile(r"[\w@%+=:,./{}-]+", re.ASCII)


def expand(words: Iterable[str], values: PlaceholderValues) -> list[str]:
    """Fill the placeholders. One that is a whole word, and names no separator, gives one argument for each value."""
    arguments: list[str] = []
    for word in words:
        whole = PLACEHOLDER.fullmatch(word)
        arguments += values[whole["name"]] if whole and not whole["separator"] else [fill(word, values)]
    return arguments


def fill(text: str, values: PlaceholderValues) -> str:
    return PLACEHOLDER.sub(lambda found: (found["separator"] or ",").join(values[found["name"]]), text)


def spell(words: Iterable[str]) -> str:
    """Join words for people to read, quoted so that different lists never look the same."""
    return " ".join(word if _PLAIN.fullmatch(word) else shlex.quote(word) for word in words)
