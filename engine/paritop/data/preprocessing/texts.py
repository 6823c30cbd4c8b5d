"""A text as the inputs of a model, through its own tokenizer."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from paritop.data.data_set import DataItem, UnreadableSampleError
from paritop.data.preprocessing.feeder import Choice, FedSample, Feeder, FeedRequest, InputSlot
from paritop.errors import CheckCancelledError, MismatchError, ModelError, RunnerLostError
from paritop.tokenizing.text_tokenizer import TextTokenizer

_USUAL_LIMIT = 512
_CHOSEN_LIMIT = (
    f"paritop cut the texts at {_USUAL_LIMIT} tokens, since no file gives a limit. "
    "Put its config.json or tokenizer_config.json beside it"
)
_NO_LIMIT = 1 << 20
"""A length limit from this size on means none. Hugging Face writes 1e30 where it knows none."""
_ROLES = {"mask": "attention_mask", "type": "type_ids", "segment": "type_ids", "position": "positions"}
_MESSAGES = Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
_IN_ORDER = ("ids", "attention_mask", "type_ids")


def text_feeder(request: FeedRequest, room_for: int = 0, longest: int = _NO_LIMIT) -> Feeder:
    """A feeder that tokenizes texts.

    `room_for` is how many tokens are to be generated after each text, which is cut at `longest` in any case.
    """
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
    tokenizer, are_chats = _tokenizer(request, limit), request.data.are_chats
    pad = _pad_id(tokenizer, card.tokenizer_config, card.config)
    rows = min((spec.id_limit for spec in slot.specs if spec.id_limit), default=_NO_LIMIT << 10)
    ranks = {each.name: len(each.dims) for each in request.slots}

    def read(item: DataItem) -> FedSample:
        assert isinstance(item.content, tuple)
        texts = [_chat(tokenizer, item.content[0])] if are_chats else item.content
        # A chat template writes the first and last tokens itself.
        ids, types = tokenizer.encode([text.lower() if lowers else text for text in texts], wrapped=not are_chats)
        if not ids:
            raise UnreadableSampleError("it has no tokens")
        if max(ids) >= rows:
            raise ModelError(f"{tokenizer.name} gives the id {max(ids)}, and the model has {rows}. Use its own")
        padding = max(fixed - len(ids), 0)
        sides = (padding, 0) if tokenizer.pads_left else (0, padding)
        values = {
            "ids": np.pad(ids, sides, constant_values=pad),
            "attention_mask": np.pad([1] * len(ids), sides),
            "type_ids": np.pad(types, sides),
            "positions": np.maximum(np.arange(len(ids) + padding) - sides[0], 0),
        }
        rows_of = {name: values[role].astype(np.int64) for name, role in roles.items()}
        return FedSample(
            {name: row if ranks[name] == 1 else np.tile(row, (slot.batch, 1)) for name, row in rows_of.items()}
        )

    length = f"cut or padded {'on the left ' * tokenizer.pads_left}to {fixed}" if fixed else f"at most {limit}"
    origin = " (sentence_bert_config.json)" if own == limit else ""
    first = "through the chat template, " * are_chats + "in lower case, " * lowers
    return Feeder(
        inputs=list(roles),
        description=f"{first}tokenized by {tokenizer.name}, {length} tokens each{origin}",
        choice=Choice(
            f"The texts were tokenized by {tokenizer.name}, from the files beside it. Check that they are its own"
        ),
        chosen_shape="" if limits or largest or fixed else _CHOSEN_LIMIT,
        read=read,
        decode=tokenizer.decode,
    )


def _roles(slots: Sequence[InputSlot]) -> dict[str, str]:
    """Each input's role: by its name, else by its use in the graph, else in Hugging Face's order."""
    roles = {slot.name: role for slot in slots for word, role in _ROLES.items() if word in slot.words}
    rest = [slot for slot in slots if slot.name not in roles and (not slot.is_float or slot.specs[0].id_limit)]
    tables = {slot.name: max(spec.id_limit or 0 for spec in slot.specs) for slot in rest}
    rest.sort(key=lambda slot: ("ids" not in slot.words, -tables[slot.name] * (tables[slot.name] > 16)))
    like_ids = [slot for slot in rest if len(slot.dims) == len(rest[0].dims)]
    open_roles = [role for role in _IN_ORDER if role not in roles.values()]
    return roles | {slot.name: role for slot, role in zip(like_ids, open_roles, strict=False)}


def _tokenizer(request: FeedRequest, limit: int) -> TextTokenizer:
    if request.card.tokenizer is None:
        raise MismatchError(
            f"{request.data.name} holds texts, and no tokenizer.json lies beside the source or one folder above it. "
            "Save it there, with tokenizer.save_pretrained"
        )
    tokenizer = request.card.tokenizer(limit)
    if request.data.are_chats and not tokenizer.has_template:
        raise MismatchError(
            f"{request.data.name} holds chats, and the source has no chat template, or transformers is not installed. "
            'Give the prompts in a column named "text"'
        )
    return tokenizer


def _chat(tokenizer: TextTokenizer, cell: str) -> str:
    try:
        return tokenizer.chat(msgspec.json.decode(cell, type=_MESSAGES))
    except msgspec.DecodeError:
        raise UnreadableSampleError("its messages are no list of objects with a role and a content") from None
    except (RunnerLostError, CheckCancelledError):
        raise
    except ModelError as refusal:
        raise UnreadableSampleError(f"the chat template refuses it ({refusal.message[:100]})") from None


def _pad_id(tokenizer: TextTokenizer, tokenizer_config: Mapping[str, Any], config: Mapping[str, Any]) -> int:
    token = tokenizer_config.get("pad_token")
    token = token.get("content") if isinstance(token, dict) else token
    found = tokenizer.pad_id(token if isinstance(token, str) else "")
    return int((config.get("pad_token_id") or 0) if found is None else found)
