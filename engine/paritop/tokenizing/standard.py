"""The source's tokenizer, as what a conversion's readings are held against and shown beside."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice

from paritop.core.tokenizer import Ids, Tokenizer, TokenizerReading
from paritop.results import Finding, FindingKind

CONVERT_AGAIN = "Convert it again, from a folder with the source's own tokenizer files"
_SHOWN_TOKENS, _SHOWN_CHARACTERS = 8, 200


def fault(does: str, evidence: str, fix: str = CONVERT_AGAIN) -> Finding:
    """A tokenizer finding. The history keeps all but the `evidence`, so only that may quote a text."""
    return Finding(kind=FindingKind.TOKENIZER, message=f"Its tokenizer {does}", evidence=evidence, fix=fix)


def shared_start(own: Sequence[object], other: Sequence[object]) -> int:
    return next((at for at, each in enumerate(own) if at == len(other) or each != other[at]), len(own))


def quoted(token: str | None) -> str:
    return "no token" if token is None else repr(token)


class Standard:
    """The source's readings. A conversion's is right where it matches any of them, since exporters may save any."""

    def __init__(self, source: Tokenizer) -> None:
        self.source, self.readings, self.main = source, source.readings, source.readings[0]
        self._encoders = [cache(each.encode) for each in source.readings if each.encode]
        self.notes: list[str] = []

    def ids(self, text: str) -> Ids:
        return self._encoders[0](text) or ()

    def agrees(self, text: str, ids: Ids | None) -> bool:
        return any(ids == encode(text) for encode in self._encoders)

    def differing(self, reading: TokenizerReading, texts: Iterable[str]) -> list[str]:
        return [text for text in texts if reading.encode and not self.agrees(text, reading.encode(text))]

    def text_of(self, at: int) -> str:
        return self.main.decode([at]) if self.main.decode else self.main.tokens[at]

    def witness(self, reading: TokenizerReading, texts: Iterable[str]) -> str:
        """A sentence to follow another, if one of these texts shows a difference."""
        wrong = (text for text in texts if self.differing(reading, [text]))
        return "".join(f". {self.both(reading, text)}" for text in islice(wrong, 1))

    def both(self, reading: TokenizerReading, text: str, ids: tuple[Ids, Ids] | None = None) -> str:
        """The tokens of each side, from shortly before the first that differs."""
        own, other = ids or (self.ids(text), (reading.encode(text) if reading.encode else None) or ())
        same = shared_start(own, other)
        start = same - 2 if same > _SHOWN_TOKENS // 2 else 0

        def part(ids: Ids, by: TokenizerReading) -> str:
            end = start + _SHOWN_TOKENS
            return "… " * bool(start) + (self.show(ids[start:end], by) or "nothing") + " …" * (len(ids) > end)

        shown = repr(text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS))
        return f"{shown} is {part(own, self.main)} in the source, and {part(other, reading)} in {reading.name}"

    def show(self, ids: Sequence[int] | frozenset[int], by: TokenizerReading | None = None) -> str:
        tokens = by.tokens if by and by.tokens else self.main.tokens
        return " ".join(f"{quoted(tokens.get(at))}={at}" for at in (sorted(ids) if isinstance(ids, frozenset) else ids))
