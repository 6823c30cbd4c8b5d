"""Greedy decoding: which token a model writes next, and when it stops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from paritop.core.tensors import Array

_NO_TIMESTAMPS = "no_timestamps_token_id"
"""A key that only Whisper's settings have."""


@dataclass(frozen=True, kw_only=True)
class Writing:
    most: int
    """How many tokens it writes, unless one of `ends` comes first."""
    ends: tuple[int, ...] = ()
    least: int = 0
    """How many tokens it writes before one of `ends` is allowed."""
    opening: tuple[tuple[int, ...], ...] = ()
    """For each of the first tokens, those that it may be. Whisper starts with a language and a task."""
    in_prompt: int = 0
    """How many opening tokens are then fed with the prompt, in one step.

    A dynamic quantizer's scales depend on that.
    """
    suppressed: tuple[int, ...] = ()
    suppressed_first: tuple[int, ...] = ()
    """Tokens that are suppressed only right after the opening."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], most: int, is_encoded: bool = False) -> "Writing":
        """The rules that transformers' `generate` takes from generation_config.json, without penalties or beams."""
        banned = [each[0] for each in settings.get("bad_words_ids") or () if len(each) == 1]
        least = settings.get("min_new_tokens") or (settings.get("min_length", 0) - 1) * is_encoded
        opening = tuple(filter(None, map(_ids, _opening(settings))))
        return cls(
            most=most,
            least=max(least, 0),
            ends=_ids(settings.get("eos_token_id")),
            opening=opening,
            in_prompt=min(len(opening), most - 1) if settings.get(_NO_TIMESTAMPS) is not None else 0,
            suppressed=_ids(settings.get("suppress_tokens")) + _ids(banned),
            suppressed_first=_ids(settings.get("begin_suppress_tokens")),
        )

    def choose(self, logits: Array, written: int) -> int:
        """The next token for a row of logits, after `written` tokens."""
        if written < len(self.opening):
            allowed = [each for each in self.opening[written] if each < len(logits)] or [0]
            return allowed[int(logits[allowed].argmax())]
        banned = (*self.suppressed, *self.suppressed_first * (written == len(self.opening)))
        banned += self.ends * (written < self.least)
        scores = logits.astype(np.float32)
        scores[[each for each in banned if each < len(scores)]] = -np.inf
        return int(scores.argmax())

    def choices(self, rows: Array) -> list[int]:
        """The chosen token for each row of logits, from the first token on."""
        return [self.choose(row, written) for written, row in enumerate(rows)]

    def said(self, written: Sequence[int]) -> list[int]:
        """The written tokens without the opening and the end."""
        return [each for each in written[len(self.opening) :] if each not in self.ends]

    def is_over(self, written: Sequence[int]) -> bool:
        return len(written) >= self.most or (len(written) > len(self.opening) and written[-1] in self.ends)


def _opening(settings: Mapping[str, Any]) -> list[Any]:
    """The forced first tokens. Whisper's are a language, which it may detect, perhaps a task, and "no timestamps"."""
    forced = [token for _, token in settings.get("forced_decoder_ids") or ()]
    if (plain := settings.get(_NO_TIMESTAMPS)) is None:
        return forced or [settings.get("forced_bos_token_id")]
    languages, language, task = settings.get("lang_to_id") or {}, settings.get("language"), settings.get("task")
    if language or task:
        named = languages.get(f"<|{str(language).lower().strip('<|>')}|>")
        forced = [named, (settings.get("task_to_id") or {}).get(task or "transcribe")]
    if languages and not (forced and forced[0]):
        forced[:1] = [list(languages.values())]
    return [*(each for each in forced if each != plain), plain]


def _ids(value: Any) -> tuple[int, ...]:
    return tuple(each for each in (value if isinstance(value, list) else [value]) if type(each) is int and each >= 0)
