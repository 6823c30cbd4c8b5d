"""How a decoder is called: which of its files does what, and which of their inputs is which."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from paritop.core.signature import Signature
from paritop.core.tensors import Dim, TensorSpec


class Role(StrEnum):
    """An input other than the cache, by Hugging Face's name for it. A name that contains another comes first."""

    ENCODER_MASK = "encoder_attention_mask"
    ENCODED = "encoder_hidden_states"
    TOKENS = "input_ids"
    MASK = "attention_mask"
    POSITIONS = "position_ids"
    TOKEN_TYPES = "token_type_ids"
    CACHE_POSITIONS = "cache_position"
    USES_CACHE = "use_cache_branch"
    BEAMS = "beam_idx"
    KEPT_LOGITS = "logits_to_keep"


@dataclass(frozen=True, kw_only=True)
class EncoderPart:
    """The encoder, which runs once before the first token."""

    file: int
    """Its place in `Model.parts`."""
    signature: Signature
    content: TensorSpec
    """The input with the text, the sound or the picture."""
    mask: TensorSpec | None
    encoded: str
    presents: Mapping[str, str] = field(default_factory=dict)
    """As `DecoderPart.presents`, if the encoder computes the cross-attention's keys and values itself."""


@dataclass(frozen=True, kw_only=True)
class DecoderPart:
    """A model that turns tokens into logits. A cache entry has one key in all files, such as ".0.decoder.value"."""

    file: int
    signature: Signature
    roles: Mapping[Role, TensorSpec]
    logits: TensorSpec
    pasts: Mapping[str, TensorSpec]
    """The inputs of the cache, by their keys."""
    presents: Mapping[str, str]
    """The names of the cache's outputs, by their keys."""
    cache_dims: Mapping[str, Sequence[Dim]]
    """The dimensions of each cache input, by the keys of `pasts`. Only the batch and the token count are dynamic."""
    is_stateful: bool = False
    """It keeps the cache inside."""

    @property
    def takes_many_tokens(self) -> bool:
        return not isinstance((self.roles[Role.TOKENS].shape or (None, None))[1], int)

    @property
    def scores_every_token(self) -> bool:
        """Whether the logits cover every token. Some exports give only those of the last."""
        shape = self.logits.shape
        return shape is None or (len(shape) == 3 and shape[1] != 1) or Role.KEPT_LOGITS in self.roles


@dataclass(frozen=True, kw_only=True)
class DecoderAbilities:
    """What a decoder can be asked beyond a prompt and then single tokens."""

    batches: bool
    left_padding: bool
    positions: bool
    many_on_cache: bool
    """It accepts several new tokens at once after the prompt."""
    encoder_padding: bool

    def __and__(self, other: "DecoderAbilities") -> "DecoderAbilities":
        return DecoderAbilities(**{name: able and getattr(other, name) for name, able in vars(self).items()})


@dataclass(frozen=True, kw_only=True)
class DecoderLayout:
    encoder: EncoderPart | None = None
    first: DecoderPart
    """The part that takes the prompt."""
    later: DecoderPart
    """The part that takes the tokens after the prompt. Most exports have one part for both."""
    vocabulary: int | None = None
    """How many logits count, since some exports pad their tables."""

    @property
    def has_cache(self) -> bool:
        return self.later.is_stateful or bool(self.later.pasts)

    @property
    def _masks(self) -> bool:
        return all(Role.MASK in part.roles and not part.signature.counts_its_mask for part in (self.first, self.later))

    def abilities_with(self, other: "DecoderLayout") -> DecoderAbilities:
        """The abilities that both decoders have.

        If neither takes positions, as with ALiBi, the attention mask alone is enough for left padding.
        """
        both = self.abilities & other.abilities
        by_masks = all(each._masks and not each.abilities.positions for each in (self, other))
        return replace(both, left_padding=both.left_padding or by_masks)

    @property
    def abilities(self) -> DecoderAbilities:
        parts, encoder = (self.first, self.later), self.encoder
        contents = [*(part.roles[Role.TOKENS] for part in parts), *([encoder.content] if encoder else [])]
        positions = all(Role.POSITIONS in part.roles for part in parts)
        # A graph that is kept for the cached steps was traced on one token, and so has no causal mask.
        is_one_graph = self.first is self.later and Role.USES_CACHE not in self.later.roles and not encoder
        return DecoderAbilities(
            batches=not any(spec.shape and isinstance(spec.shape[0], int) for spec in contents),
            left_padding=self._masks and positions,
            positions=positions,
            many_on_cache=(is_one_graph and self.later.takes_many_tokens) or not self.has_cache,
            encoder_padding=bool(encoder and encoder.mask) and all(Role.ENCODER_MASK in part.roles for part in parts),
        )
