"""A tokenizer in one vocabulary for all the ways to store one. Tokens are spelled as Hugging Face spells them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Ids = tuple[int, ...]
Encode = Callable[[str], Ids | None]
"""Turns a text into ids, without adding special tokens. Returns None for a text that it cannot take."""
FIRST, LAST, START = "bos_token_id", "eos_token_id", "decoder_start_token_id"
DEFAULT_TEMPLATE = "default"


class Wrapping(NamedTuple):
    """The tokens that are added to every text."""

    before: Ids = ()
    after: Ids = ()

    @classmethod
    def of(cls, bare: Sequence[int], whole: Sequence[int]) -> "Wrapping":
        places = range(len(whole) - len(bare) + 1)
        at = next((at for at in places if list(whole[at : at + len(bare)]) == list(bare)), 0)
        return cls(tuple(whole[:at]), tuple(whole[at + len(bare) :]))


class Rival(NamedTuple):
    """The same vocabulary in the same format, with another setting."""

    mend: str
    encode: Encode


@dataclass(frozen=True, kw_only=True, eq=False)
class TokenizerReading:
    """What one library makes of a tokenizer's files. What it cannot tell is None, or empty.

    One that cannot `encode` is a single file's, which may lack the added tokens.
    """

    name: str
    encode: Encode | None = None
    decode: Callable[[Sequence[int]], str] | None = None
    wrapping: Wrapping | None = None
    flags: tuple[str, str] | None = None
    """The settings that decide whether a first and a last token are added."""
    pair: tuple[Ids, Ids] | None = None
    """The ids and the token types of two short texts together."""
    tokens: Mapping[int, str] = field(default_factory=dict)
    added: Collection[int] = frozenset()
    """The ids of the added tokens, which are found in a text before it is split."""
    spare: Collection[int] = frozenset()
    """The ids that only fill rows of the embedding, or that transformers adds to mask words in training."""
    merges: Sequence[str] | None = None
    derives_merges: bool = False
    """Its merges are derived from a SentencePiece model, which has none.

    Their order varies with transformers' version.
    """
    scores: Mapping[int, float] = field(default_factory=dict)
    has_character_map: bool | None = None
    rivals: Callable[[Sequence[str]], Iterable[Rival]] | None = None
    """Makes `Rival`s, if the format cannot express every tokenizer. They need only be right for the given texts."""


class NamedIds(NamedTuple):
    """A setting that names a first or a last token."""

    role: str
    place: str
    """Where the setting is stored. Empty for a default."""
    ids: frozenset[int]


@dataclass(frozen=True, kw_only=True)
class Tokenizer:
    """All that a model brings to turn texts and chats into tokens."""

    readings: Sequence[TokenizerReading] = ()
    """The first is what its users usually get."""
    unreadable: Mapping[str, str] = field(default_factory=dict)
    """By a reading's name, why there is none."""
    templates: Mapping[str, str] | None = None
    """The chat templates by name. None if the format has no place for one."""
    special: Mapping[str, str] = field(default_factory=dict)
    """What a template is given, such as `bos_token`."""
    named: Sequence[NamedIds] = ()
    stops: NamedIds | None = None
    """The tokens that end a generation."""
    turn_end: int | None = None
    """The tokenizer's own last token, which a chat's answers end with."""
    guesses_stops: bool = False
    """The format names only one stop token, and the runtime finds the others by their texts."""
    rows: int | None = None
    """The number of rows in the model's embedding."""
