"""The source's tokenizer, for feeding it texts and for showing what it writes."""

import base64
import json
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from paritop.errors import CheckCancelledError, MismatchError, ModelError, RunnerLostError
from paritop.tokenizing.files import SETTINGS, WHOLE, TokenizerFiles
from paritop.tokenizing.pool import AskTokenizer
from paritop.tokenizing.versions import compiled

_UNLIMITED = 1 << 30


class Encoded(NamedTuple):
    ids: list[int]
    type_ids: list[int]


class TextTokenizer:
    """A tokenizer that gives AutoTokenizer's ids. Making one and `encode` block, and `decode` does not."""

    def __init__(self, files: TokenizerFiles, ask: AskTokenizer | None, limit: int = _UNLIMITED) -> None:
        self._files, self._ask, self._limit = files, ask, limit
        found = _description(files, ask)
        self.name: str = found["name"]
        self.pads_left, self.has_template = bool(found.get("pads_left")), bool(found.get("has_template"))
        self._pad: int | None = found.get("pad")
        self._pieces, self._special = found.get("pieces", ()), frozenset(found.get("special", ()))
        self._library = _library(files, ask, limit) if "saved" in found else None

    def pad_id(self, token: str) -> int | None:
        """The id of the padding token. `token` names it for a tokenizer.json by itself, which names none."""
        return self._library.token_to_id(token) if self._pad is None and self._library and token else self._pad

    def encode(self, texts: Sequence[str], wrapped: bool = True) -> Encoded:
        """Tokenize one text or a pair, cut to the limit. `wrapped` adds the first and last tokens."""
        if self._library:
            given = [tuple(texts) if texts[1:] else texts[0]]
            found = self._library.encode_batch(given, add_special_tokens=wrapped)[0]
            return Encoded(list(found.ids), list(found.type_ids))
        assert self._ask
        return Encoded(*self._ask("encode", [self._files], texts, self._limit, wrapped))

    def decode(self, ids: Sequence[int], special: bool = True) -> str:
        """The text of these ids. `special` keeps special tokens, such as the last one."""
        if self._library:
            return str(self._library.decode(list(map(int, ids)), skip_special_tokens=not special))
        kept = (at for at in ids if at < len(self._pieces) and (special or at not in self._special))
        return b"".join(base64.b64decode(self._pieces[at]) for at in kept).decode(errors="replace")

    def chat(self, messages: Sequence[object]) -> str:
        """What its chat template writes."""
        assert self._ask
        return str(self._ask("chat", [self._files], messages))


@cached(LRUCache(2), key=lambda files, _: files, lock=threading.Lock())
def _description(files: TokenizerFiles, ask: AskTokenizer | None) -> dict[str, Any]:
    paths, why = files.by_name, "that needs paritop's extra, [transformers]"
    if ask and (files.is_inside or (files.has_class and find_spec("transformers"))):
        try:
            return dict(ask("describe", [files]))
        except (RunnerLostError, CheckCancelledError):
            raise
        except ModelError as problem:
            why = " ".join(problem.message.split())[:160]
    if WHOLE not in paths:
        raise MismatchError(f"the source's tokenizer cannot be loaded ({why}). Save it as a {WHOLE} beside the source")
    pads_left = files.table(SETTINGS).get("padding_side") == "left"
    try:
        return {"name": WHOLE, "saved": dict(json.loads(paths[WHOLE].read_bytes())), "pads_left": pads_left}
    except (OSError, ValueError, TypeError) as problem:
        raise _damaged(problem) from None


@cached(LRUCache(2), key=lambda files, _, limit: (files, limit), lock=threading.Lock())
def _library(files: TokenizerFiles, ask: AskTokenizer | None, limit: int) -> Any:
    """The tokenizer of the tokenizers library, truncating at `limit`.

    That is set in the file's own terms, since they are the same in every version of the library.
    """
    found = _description(files, ask)
    side = "Left" if found.get("cuts_left") else "Right"
    truncation = {"direction": side, "max_length": limit, "strategy": "LongestFirst", "stride": 0}
    try:
        return compiled(found["saved"] | {"truncation": truncation, "padding": None})
    except Exception as problem:  # The library has no exception class of its own.
        raise _damaged(problem) from None


def _damaged(problem: Exception) -> ModelError:
    return ModelError(f"{WHOLE} cannot be read: {str(problem)[:100]}. Save it again")
