"""Wrapping a pair of decoders in one interface, tokens to logits, where their files take different inputs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from blake3 import blake3

from paritop.core.decoder_layout import DecoderLayout, Role
from paritop.core.model import Model
from paritop.core.paths import StampedFiles
from paritop.data.model_card import ModelCard
from paritop.decoders.functions import function_layout, with_named_lengths
from paritop.decoders.layout_reader import Callee, HeadShape, encoder_part, read_layout
from paritop.decoders.script import script_signature
from paritop.errors import MismatchError
from paritop.runners.functions import UserFunction

Side = tuple[tuple[Model, ...], StampedFiles]
"""A model's files, the one that names it first, and what lies beside them."""
_KEPT = 256
_GENERATION = "generation_config.json"


def as_decoders(source: Side, converted: Side) -> tuple[Model, Model] | None:
    """Both sides as stepped decoders, or None unless both are decoders.

    Also None for two files with the same inputs, which are compared as they are, cache and all.
    """
    if (own_info := source[0][0].info).is_open and not own_info.decoder_signatures:
        return None
    sides = [_with_decoder_signatures(models) for models, _ in (source, converted)]
    if not all(read_layout(_callees(models), HeadShape()) for models in sides):
        return None
    heads = [_card(files).head_shape for _, files in (source, converted)]
    own, other = (read_layout(_callees(models), head) for models, head in zip(sides, heads, strict=True))
    if not own or not other or bool(own.encoder) != bool(other.encoder) or _take_the_same(own, other):
        return None
    vocabulary = _vocabulary(own)
    if not vocabulary or not _gives_logits(own) or not _gives_logits(other):
        return None
    return _stepped(sides[0], replace(own, vocabulary=vocabulary)), _stepped(
        sides[1], replace(other, vocabulary=vocabulary)
    )


def as_decoder(side: Side) -> Model | None:
    """One model as a stepped decoder, for a recording of scripts. None if it is not a decoder."""
    models = _with_decoder_signatures(side[0])
    layout = read_layout(_callees(models), _card(side[1]).head_shape)
    return _stepped(models, replace(layout, vocabulary=_vocabulary(layout))) if layout else None


def as_decoder_for(function: UserFunction, converted: Side, names_tensors: bool) -> Model | None:
    """The conversion as a stepped decoder, or None unless the source function can be stepped with it.

    Where the user names the conversion's own tensors and the function takes them, both are run as they are.
    """
    models = _with_decoder_signatures(converted[0])
    layout = read_layout(_callees(models), HeadShape()) and read_layout(
        _callees(models), _card(converted[1]).head_shape
    )
    if not layout or not _gives_logits(layout) or not function_layout(function.parameters, layout):
        return None
    if names_tensors and function.parameters and function.parameters.fit(len(layout.first.signature.inputs)):
        return None
    layout = with_named_lengths(layout, _card(converted[1]).generation)
    return _stepped(models, replace(layout, vocabulary=_vocabulary(layout)))


def _with_decoder_signatures(models: Sequence[Model]) -> list[Model]:
    return [
        replace(each, info=replace(each.info, signatures=each.info.decoder_signatures, stateful=True))
        if each.info.decoder_signatures
        else each
        for each in models
    ]


def _callees(models: Sequence[Model]) -> list[Callee]:
    return [Callee(at, one, each.info.stateful) for at, each in enumerate(models) for one in each.info.signatures]


def require_decoder(source: Model, converted: Model, own_files: tuple[StampedFiles, StampedFiles]) -> None:
    """Raise MismatchError if an encoder-decoder source was exported for generation, but its decoder is missing.

    An encoder without settings for generation is fine, since that is how an embedder ships.
    """
    if converted.decoder or len(source.info.decoder_signatures) < 2:
        return
    exported = {path.name for path, _ in set(own_files[1]) - set(own_files[0])}
    if _GENERATION in exported and encoder_part(Callee(0, converted.info.signatures[0])):
        raise MismatchError(
            f"{converted.name} is only the encoder of its source. Put its decoder beside it, "
            f"or remove its {_GENERATION} if it is meant to have none"
        )


@lru_cache(_KEPT)
def _card(files: StampedFiles) -> ModelCard:
    return ModelCard.read(files, {})


def _take_the_same(own: DecoderLayout, other: DecoderLayout) -> bool:
    parts = own.first, other.first
    is_one_file = own.first is own.later and other.first is other.later and not own.encoder
    alike = parts[0].roles.keys() == parts[1].roles.keys() and len(parts[0].pasts) == len(parts[1].pasts)
    return is_one_file and alike and not any(each.is_stateful or each.signature.windowed_caches for each in parts)


def _vocabulary(layout: DecoderLayout) -> int | None:
    declared = (layout.first.logits.shape or (None,))[-1]
    return declared if isinstance(declared, int) else layout.first.roles[Role.TOKENS].id_limit


def _gives_logits(layout: DecoderLayout) -> bool:
    """Whether the output is logits over the vocabulary, and not hidden states or a classifier's few labels."""
    width, rows = (layout.first.logits.shape or (None,))[-1], layout.first.roles[Role.TOKENS].id_limit
    if isinstance(width, int) and rows:
        return 2 * width > rows
    return "logits" in f"{layout.first.logits.name} {layout.first.logits.alias}"


def _stepped(parts: Sequence[Model], layout: DecoderLayout) -> Model:
    main = parts[0]
    info = replace(
        main.info,
        signatures=(script_signature(layout),),
        precision=max((each.info.precision for each in parts), key=lambda each: each.coarseness),
        stateful=False,
        may_saturate=any(each.info.may_saturate for each in parts),
    )
    digest = blake3("".join(each.digest for each in parts).encode()).hexdigest() if parts[1:] else main.digest
    size = sum(each.size for each in parts)
    return replace(main, digest=digest, info=info, size=size, parts=tuple(parts), decoder=layout)
