"""A speech model's tokens as text."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from paritop.data.model_card import ModelCard
from paritop.errors import ModelError


@dataclass(frozen=True)
class Vocabulary:
    text: Callable[[Sequence[int]], str]
    blank: int
    """The token of a CTC model's frame in which nothing new is heard."""
    is_known: bool = True

    @classmethod
    def of(cls, card: ModelCard, is_ctc: bool) -> "Vocabulary":
        """The vocabulary from a CTC model's vocab.json, which holds its characters, or else from the tokenizer."""
        blank = card.config.get("pad_token_id") or 0
        if is_ctc and card.vocabulary:
            tokens = _characters(card.vocabulary, card)
            return cls(lambda ids: "".join(tokens.get(each, "") for each in ids), blank)
        if tokenizer := card.usable_tokenizer():
            return cls(partial(tokenizer.decode, special=False), blank)
        return cls(lambda ids: " ".join(map(str, ids)), blank, is_known=False)


def _characters(path: Path, card: ModelCard) -> dict[int, str]:
    settings = card.tokenizer_config
    space = settings.get("word_delimiter_token") or "|"
    space = space.get("content") if isinstance(space, dict) else space
    between = " " * ("phone_delimiter_token" in settings)
    try:
        ids = json.loads(path.read_bytes())
        ids = ids[settings["target_lang"]] if settings.get("target_lang") else ids
        return {int(each): " " if token == space else token + between for token, each in ids.items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise ModelError("vocab.json, which lies with the model, is no table of tokens. Save it again") from None
