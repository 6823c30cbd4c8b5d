"""Greedy decoding: which token a model writes next, and when it stops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from paritop.core.tensors import Array


@dataclass(frozen=True, kw_only=True)
class Writing:
    most: int
    """How many tokens it writes, unless one of `ends` comes first."""
    ends: tuple[int, ...] = ()
    opening: tuple[tuple[int, ...], ...] = ()
    """For each of the first tokens, those that it may be. Whisper starts with a language and a task."""
    suppressed: tuple[int, ...] = ()
    suppressed_first: tuple[int, ...] = ()
    """Also these, right after the opening."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], most: int) -> "Writing":
        """As transformers' `generate` goes by these entries of generation_config.json."""
        opening = [_ids(settings.get("forced_bos_token_id"))]
        if "no_timestamps_token_id" in settings:
            languages, tasks = settings.get("lang_to_id") or {}, settings.get("task_to_id") or {}
            opening = [_ids([*languages.values()]), _ids(tasks.get("transcribe"))]
            opening.append(_ids(settings["no_timestamps_token_id"]))
        return cls(
            most=most,
            ends=_ids(settings.get("eos_token_id")),
            opening=tuple(filter(None, opening)),
            suppressed=_ids(settings.get("suppress_tokens")),
            suppressed_first=_ids(settings.get("begin_suppress_tokens")),
        )

    def choose(self, logits: Array, written: int) -> int:
        """The next token, after so many."""
        if written < len(self.opening):
            allowed = [each for each in self.opening[written] if each < len(logits)] or [0]
            return allowed[int(logits[allowed].argmax())]
        banned = (*self.suppressed, *self.suppressed_first * (written == len(self.opening)))
        scores = logits.astype(np.float32)
        scores[[each for each in banned if each < len(scores)]] = -np.inf
        return int(scores.argmax())

    def choices(self, rows: Array) -> list[int]:
        """One for each row of logits, from the first token on."""
        return [self.choose(row, written) for written, row in enumerate(rows)]

    def is_over(self, written: Sequence[int]) -> bool:
        return len(written) >= self.most or (len(written) > len(self.opening) and written[-1] in self.ends)


def _ids(value: Any) -> tuple[int, ...]:
    return tuple(each for each in (value if isinstance(value, list) else [value]) if type(each) is int and each >= 0)
