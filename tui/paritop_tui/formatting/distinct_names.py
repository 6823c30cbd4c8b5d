"""Shortening many long names to one width, so that no two read the same."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

from paritop_tui.formatting.fit import shorten
from paritop_tui.formatting.text import printable

_PART = re.compile(r"([-./]*)([^-./]+)")
_WORD = re.compile(r"\d+|[^\W\d_]+|[\W_]")


def distinct_names(names: Sequence[str], width: int) -> list[str]:
    """Shorten names to one width, dropping first the words that most share, and numbers last.

    A name that still reads as another is numbered.
    """
    words = [_WORD.findall(printable(name)) for name in names]
    shared = Counter(word for each in words for word in set(each))
    chosen = ["".join(each) for each in words]
    taken = set(chosen)
    for position, each in enumerate(words):
        kept = [word if word.isalnum() else None for word in each]
        order = sorted(
            (at for at, word in enumerate(kept) if word), key=lambda at: (each[at].isdigit(), -shared[each[at]])
        )
        dropped: set[int] = set()
        for at in order[:-1]:
            if cell_len(chosen[position]) <= width:
                break
            if (shorter := _without(each, dropped | {at})) not in taken:
                dropped.add(at)
                taken.add(shorter)
                chosen[position] = shorter
    return _numbered([shorten(name, width) for name in chosen], width)


def telling_names(paths: Sequence[str]) -> list[str]:
    """Paths without the parts that all share: `Q8_0` and `F16` for `llama-1b-Q8_0.gguf` and `llama-1b-F16.gguf`."""
    parts = [_PART.findall(path) for path in paths]
    shared = set.intersection(*({word for _, word in each} for each in parts)) if parts else set()
    names = ["".join(mark + word for mark, word in each if word not in shared).lstrip("-./") for each in parts]
    names = [name or path for name, path in zip(names, paths, strict=True)]
    return names if len(set(names)) == len(names) else list(paths)


def _without(words: Sequence[str], dropped: set[int]) -> str:
    text = "".join("…" if at in dropped else word for at, word in enumerate(words))
    return re.sub(r"[\W_]*…[\W_]*", "…", text)


def _numbered(names: list[str], width: int) -> list[str]:
    counts, seen = Counter(names), Counter[str]()
    for position, name in enumerate(names):
        if counts[name] > 1:
            seen[name] += 1
            names[position] = shorten(name, width - len(number := f"#{seen[name]}")) + number
    return names
