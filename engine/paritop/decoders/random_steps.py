"""A step on random tokens, which is what a decoder's probes are made of."""

import math
from dataclasses import dataclass, replace

import numpy as np

from paritop.core.decoder_layout import DecoderPart
from paritop.core.tensors import Array, Tensors
from paritop.decoders.layout_reader import cache_shape
from paritop.decoders.script import Script
from paritop.decoders.stepper import step_inputs

USUAL_VOCABULARY = 100
"""The vocabulary size to assume for ids whose table cannot be found."""
MOST_SCORED = 16
"""A long step is judged by its last tokens, which have seen all the others."""
_CHUNK = 256


@dataclass(frozen=True)
class DecoderStep:
    seen: int = 0
    """How many tokens the cache holds."""
    new: int = 1
    batch: int = 1
    padded: int = 0
    """How many of the first tokens are padding, in the last row of the batch."""
    repeats_positions: bool = False
    last_id: int | None = None
    last_position: int | None = None
    """The positions of the new tokens jump ahead, to end here."""
    singles: int = 0
    """How many more tokens follow, one at a time."""
    encoder_length: int | None = None
    """If set, the encoder gets this many random ids in place of its usual input."""
    encoder_padded: int = 0

    def plain(self) -> "DecoderStep":
        return DecoderStep(self.seen, self.new, self.batch, singles=self.singles)

    def script(self, vocabulary: int, seed: int, encoder_input: Array | None, in_chunks: bool) -> Script:
        """The step as a script, in which both sides take all of its tokens.

        `in_chunks` feeds the earlier tokens in several steps, which needs less memory.
        """
        random, end = np.random.default_rng([seed, self.seen, self.new]), self.seen + self.new
        tokens = random.integers(0, vocabulary, (self.batch, end + self.singles))
        if self.last_id is not None:
            tokens[:, end - 1] = self.last_id
        if self.encoder_length:
            encoder_input = random.integers(0, vocabulary, (self.batch, self.encoder_length))
        elif encoder_input is not None:  # Rows that are equal would hide one that is taken for another.
            encoder_input = np.concatenate([np.roll(encoder_input, row, -1) for row in range(self.batch)])
        earlier = (*(range(_CHUNK, self.seen, _CHUNK) if in_chunks else ()), *filter(None, [self.seen]))
        script = Script(
            tokens=tokens,
            ends=(*earlier, *range(end, end + self.singles + 1)),
            first_scored=max(self.seen, self.padded, end - MOST_SCORED),
            padding=self.padded,
            encoder_input=encoder_input,
            encoder_padding=self.encoder_padded,
        )
        positions = script.positions // (1 + self.repeats_positions)
        if self.last_position is not None:
            positions[:, self.seen :] += self.last_position - positions.max()
        return replace(script, given_positions=positions)

    def on_random_cache(self, part: DecoderPart, vocabulary: int, seed: int) -> Tensors:
        """The inputs of this step alone, on a random cache.

        That reaches a long context far quicker than a prompt does.
        """
        script, random = self.script(vocabulary, seed, None, False), np.random.default_rng([seed, self.seen])
        shapes = {key: cache_shape(dims, self.batch, self.seen) for key, dims in part.cache_dims.items()}
        cache = {part.pasts[key].name: random.standard_normal(shape, np.float32) for key, shape in shapes.items()}
        return step_inputs(part, script, self.seen, self.seen + self.new, self.new) | cache


def cache_bytes_for_each_token(part: DecoderPart) -> int:
    return max(4 * sum(math.prod(cache_shape(dims, 1, 1)) for dims in part.cache_dims.values()), 1)
