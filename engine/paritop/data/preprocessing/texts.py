"""A text as the inputs of a model, through its own tokenizer."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paritop.data.data_set import DataItem, UnreadableSampleError
from paritop.data.preprocessing.feeder import Choice, FedSample, Feeder, FeedRequest, InputSlot
from paritop.data.preprocessing.tokenizer_formats import in_version_1
from paritop.errors import MismatchError, ModelError

_USUAL_LIMIT = 512
_CHOSEN_LIMIT = (
    f"paritop cut the texts at {_USUAL_LIMIT} tokens, since no file gives a limit. "
    "Put its config.json or tokenizer_config.json beside it"
)
_NO_LIMIT = 1 << 20
"""Hugging Face writes 1e30 where it knows none."""
_ROLES = {"mask": "attention_mask", "type": "type_ids", "segment": "type_ids", "position": "positions"}
_IN_ORDER = ("ids", "attention_mask", "type_ids")


def text_feeder(request: FeedRequest, room_for: int = 0, longest: int = _NO_LIMIT) -> Feeder:
    """`room_for` is how many tokens are to be generated after each text, which is cut at `longest` in any case."""
    roles = _roles([slot for slot in request.slots if len(slot.dims) in (1, 2)])
    if not (slot := next((each for each in request.slots if roles.get(each.name) == "ids"), None)):
        raise request.misfit()
    card = request.card
    own = card.sentence_config.get("max_seq_length")  # It may also be more than the tokenizer's.
    declared = [own or card.tokenizer_config.get("model_max_length"), card.config.get("max_position_embeddings")]
    lowers = card.sentence_config.get("do_lower_case") is True
    limits = [
        each for each in (*declared, card.config.get("n_positions")) if isinstance(each, int) and each < _NO_LIMIT
    ]
    fixed = slot.dims[-1] if isinstance(slot.dims[-1], int) else 0
    largest = [spec.size_limits[-1][1] for spec in slot.specs if spec.size_limits]
    limit = min(max(min([*(limits or [_USUAL_LIMIT]), *largest, fixed or _NO_LIMIT]) - room_for, 1), longest)
    tokenizer = _tokenizer(request, limit)
    filling = {"ids": _pad_id(tokenizer, card.tokenizer_config, card.config)}
    rows = min((spec.id_limit for spec in slot.specs if spec.id_limit), default=_NO_LIMIT << 10)
    ranks = {each.name: len(each.dims) for each in request.slots}

    def read(item: DataItem) -> FedSample:
        assert isinstance(item.content, tuple)
        texts = tuple(text.lower() if lowers else text for text in item.content)
        encoding = tokenizer.encode_batch([texts if len(texts) > 1 else texts[0]])[0]
        if not encoding.ids:
            raise UnreadableSampleError("it has no tokens")
        if max(encoding.ids) >= rows:
            raise ModelError(f"tokenizer.json gives the id {max(encoding.ids)}, and the model has {rows}. Use its own")
        padding = max(fixed - len(encoding.ids), 0)
        values = {role: getattr(encoding, role) + [filling.get(role, 0)] * padding for role in _IN_ORDER} | {
            "positions": range(len(encoding.ids) + padding)
        }
        rows_of = {name: np.asarray(values[role], np.int64) for name, role in roles.items()}
        return FedSample(
            {name: row if ranks[name] == 1 else np.tile(row, (slot.batch, 1)) for name, row in rows_of.items()}
        )

    length = f"cut or padded to {fixed}" if fixed else f"at most {limit}"
    origin = " (sentence_bert_config.json)" if own == limit else ""
    return Feeder(
        inputs=list(roles),
        description=f"{'in lower case, ' * lowers}tokenized by tokenizer.json, {length} tokens each{origin}",
        choice=Choice("The texts were tokenized by the tokenizer.json beside it. Check that this is the source's own"),
        chosen_shape="" if limits or largest or fixed else _CHOSEN_LIMIT,
        read=read,
        decode=lambda ids: str(tokenizer.decode(list(ids), skip_special_tokens=False)),
    )


def _roles(slots: Sequence[InputSlot]) -> dict[str, str]:
    """By their names, or else by what the graph does with them, or else in Hugging Face's order."""
    roles = {slot.name: role for slot in slots for word, role in _ROLES.items() if word in slot.words}
    rest = [slot for slot in slots if slot.name not in roles and (not slot.is_float or slot.specs[0].id_limit)]
    tables = {slot.name: max(spec.id_limit or 0 for spec in slot.specs) for slot in rest}
    rest.sort(key=lambda slot: ("ids" not in slot.words, -tables[slot.name] * (tables[slot.name] > 16)))
    like_ids = [slot for slot in rest if len(slot.dims) == len(rest[0].dims)]
    open_roles = [role for role in _IN_ORDER if role not in roles.values()]
    return roles | {slot.name: role for slot, role in zip(like_ids, open_roles, strict=False)}


def _tokenizer(request: FeedRequest, limit: int) -> Any:
    if request.card.tokenizer is None:
        raise MismatchError(
            f"{request.data.name} holds texts, and no tokenizer.json lies beside the source or one folder above it. "
            "Save it there, with tokenizer.save_pretrained"
        )
    return load_tokenizer(request.card.tokenizer, limit)


def load_tokenizer(path: Path, limit: int | None) -> Any:
    """Truncation is set in the file's own terms, since they are the same in every version of the library."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Or it would warn on the screen at every fork.
    from tokenizers import Tokenizer

    try:
        truncation = {"direction": "Right", "max_length": limit, "strategy": "LongestFirst", "stride": 0}
        saved = json.loads(path.read_bytes())
        if saved.get("version") == "2.0" and not hasattr(Tokenizer, "compile"):
            saved = in_version_1(saved)
        tokenizer: Any = Tokenizer.from_str(
            json.dumps(saved | {"truncation": truncation if limit else None, "padding": None})
        )
        return tokenizer if hasattr(tokenizer, "encode_batch") else tokenizer.compile()  # From version 1 on.
    except Exception as problem:  # It raises no class of its own.
        raise ModelError(f"tokenizer.json cannot be read: {str(problem)[:100]}. Save it again") from None


def _pad_id(tokenizer: Any, tokenizer_config: Mapping[str, Any], config: Mapping[str, Any]) -> int:
    token = tokenizer_config.get("pad_token")
    token = token.get("content") if isinstance(token, dict) else token
    found = tokenizer.token_to_id(token) if isinstance(token, str) else None
    return int((config.get("pad_token_id") or 0) if found is None else found)
