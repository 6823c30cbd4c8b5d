"""A script: tokens, and the steps in which a decoder is fed them. Every decoder turns one into the same logits."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from paritop.core.decoder_layout import DecoderLayout, Role
from paritop.core.signature import Signature
from paritop.core.tensors import Array, Tensors, TensorSpec
from paritop.decoders.writing import Writing

LOGITS, ENCODER_INPUT = "logits", "encoder_input"
_ENDS, _FIRST_SCORED, _PADDING, _ENCODER_PADDING = "step_ends", "first_scored", "left_padding", "encoder_padding"
_WRITING = "writing"
STEP_INPUTS = _ENDS, _FIRST_SCORED, _PADDING
"""A script's tensors always include these, and no model's do."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Script:
    tokens: Array
    """The ids, as [batch, position]."""
    ends: tuple[int, ...]
    """Where each step ends. The first is the prompt, and the others come on its cache."""
    first_scored: int = 0
    """The logits are those from this position on."""
    padding: int = 0
    """How many of the first tokens are padding, in the last row of the batch."""
    given_positions: Array | None = None
    encoder_input: Array | None = None
    encoder_padding: int = 0
    """How many of its last tokens are padding, in the last row."""
    writing: Writing | None = None
    """If given, the decoder goes on by itself after the last step. The logits end with those of its last choice."""

    @classmethod
    def prompt(cls, tokens: Sequence[int], encoder_input: Array | None = None) -> "Script":
        return cls(tokens=np.array([tokens], np.int64), ends=(len(tokens),), encoder_input=encoder_input)

    @property
    def length(self) -> int:
        return int(self.tokens.shape[1])

    @property
    def mask(self) -> Array:
        return (np.arange(self.length) >= _in_last_row(self.padding, len(self.tokens))).astype(np.int64)

    @property
    def positions(self) -> Array:
        """The position ids. Unless they are given, they count the tokens that are not padding, as Hugging Face's do."""
        return np.maximum(self.mask.cumsum(1) - 1, 0) if self.given_positions is None else self.given_positions

    @property
    def encoder_mask(self) -> Array:
        assert self.encoder_input is not None
        length = self.encoder_input.shape[-1]
        return np.asarray(np.arange(length) < length - _in_last_row(self.encoder_padding, len(self.tokens)), np.int64)

    def followed_by(self, tokens: Sequence[int], in_last_step: int = 0) -> "Script":
        """The script with more tokens. `in_last_step` of them join its last step, and the others have a step each."""
        longer = np.concatenate([self.tokens, np.tile(np.array(tokens, np.int64), (len(self.tokens), 1))], 1)
        ends = (*self.ends[:-1], *range(self.length + min(in_last_step, len(tokens)), longer.shape[1] + 1))
        return replace(self, tokens=longer, ends=ends, given_positions=None, writing=None)

    def tensors(self) -> Tensors:
        """The inputs of `script_signature`."""
        numbers = {_ENDS: self.ends, _FIRST_SCORED: [self.first_scored], _PADDING: [self.padding]}
        found = {Role.TOKENS.value: self.tokens, Role.POSITIONS.value: self.positions}
        found |= {name: np.array(each, np.int64) for name, each in numbers.items()}
        if self.encoder_input is not None:
            found |= {ENCODER_INPUT: self.encoder_input, _ENCODER_PADDING: np.array([self.encoder_padding], np.int64)}
        if self.writing:
            found[_WRITING] = np.frombuffer(msgspec.json.encode(self.writing), np.uint8)
        return found

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "Script":
        return cls(
            tokens=tensors[Role.TOKENS],
            ends=tuple(tensors[_ENDS].tolist()),
            first_scored=tensors[_FIRST_SCORED].item(),
            padding=tensors[_PADDING].item(),
            given_positions=tensors[Role.POSITIONS],
            encoder_input=tensors.get(ENCODER_INPUT),
            encoder_padding=tensors[_ENCODER_PADDING].item() if _ENCODER_PADDING in tensors else 0,
            writing=msgspec.json.decode(tensors[_WRITING].tobytes(), type=Writing) if _WRITING in tensors else None,
        )


Decoder = Callable[[Script], Awaitable[Array]]
"""The one protocol of all decoders. It gives the logits by batch, position and token, in float32."""


def script_signature(layout: DecoderLayout) -> Signature:
    """How a check sees a decoder, whatever its files take. It has all that their graphs say about sizes."""
    own = [each.signature for each in (layout.first, layout.later)]
    rows, vocabulary = ("batch", "tokens"), layout.vocabulary
    inputs = [
        replace(layout.first.roles[Role.TOKENS], name=Role.TOKENS.value, alias="", dtype="int64", shape=rows),
        TensorSpec(name=Role.POSITIONS.value, dtype="int64", shape=rows),
        TensorSpec(name=_ENDS, dtype="int64", shape=("steps",)),
        *(TensorSpec(name=name, dtype="int64", shape=(1,)) for name in (_FIRST_SCORED, _PADDING)),
    ]
    if encoder := layout.encoder:
        content = encoder.content
        inputs += [
            TensorSpec(
                name=ENCODER_INPUT,
                dtype="float32" if content.dtype.startswith("float") else "int64",
                shape=("batch", *(each if isinstance(each, int) else None for each in (content.shape or ())[1:])),
                id_limit=content.id_limit,
            ),
            TensorSpec(name=_ENCODER_PADDING, dtype="int64", shape=(1,)),
        ]
    return Signature(
        inputs=tuple(inputs),
        outputs=(TensorSpec(name=LOGITS, dtype="float32", shape=("batch", "scored", vocabulary)),),
        named_sizes=tuple(sorted({size for each in own for size in each.named_sizes})),
        size_thresholds=tuple(dict.fromkeys(size for each in own for size in each.size_thresholds)),
        has_attention=True,
        pair_scores=max(each.pair_scores for each in own),
    )


def _in_last_row(count: int, batch: int) -> Array:
    return np.where(np.arange(batch) == batch - 1, count, 0)[:, None]
