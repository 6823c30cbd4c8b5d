"""Reading how a decoder is called off its signatures, and off the configuration that its exporter wrote."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from paritop.core.decoder_layout import DecoderLayout, DecoderPart, EncoderPart, Role
from paritop.core.signature import Signature
from paritop.core.tensors import Dim, TensorSpec

_PAST = re.compile(r"past(_key_values?)?(?![a-z])", re.IGNORECASE)
_PRESENT = re.compile(r"(present|past)(_key_values?)?(?![a-z])", re.IGNORECASE)
_ENCODED = "hidden_state"
_OF_ENCODER = re.compile("encoder|cross")


class Callee(NamedTuple):
    """One signature of one of a model's files."""

    file: int
    signature: Signature
    is_stateful: bool = False


class HeadShape(NamedTuple):
    """The number and the size of the attention heads, for a cache whose file leaves them dynamic."""

    heads: int | None = None
    size: int | None = None

    @classmethod
    def of(cls, config: Mapping[str, Any], genai_config: Mapping[str, Any]) -> "HeadShape":
        """From config.json, and from onnxruntime-genai's genai_config.json, which wins."""
        given = {**config.get("text_config", config), **genai_config.get("model", {}).get("decoder", {})}
        queries, width = given.get("num_attention_heads"), given.get("hidden_size")
        size = given.get("head_size") or given.get("head_dim") or (width and queries and width // queries)
        return cls(given.get("num_key_value_heads") or queries, size or None)


def read_layout(callees: Sequence[Callee], head: HeadShape) -> DecoderLayout | None:
    """The layout of the decoder that these signatures make.

    None unless it is complete and every input is understood.
    """
    decoders = [part for each in callees if (part := decoder_part(each, head))]
    starting = [part for part in decoders if can_start(part)]
    first = next((part for part in starting if part.pasts or part.is_stateful), next(iter(starting), None))
    if first is None:
        return None
    continuing = (part for part in decoders if part.pasts and part.pasts.keys() <= first.presents.keys())
    later = first if first.pasts or first.is_stateful else next(continuing, first)
    encoder = next(filter(None, map(encoder_part, callees)), None) if needs_encoder(first) else None
    given = {*first.presents, *(encoder.presents if encoder else ())}
    if (needs_encoder(first) and not encoder) or not given >= later.pasts.keys():
        return None
    return DecoderLayout(encoder=encoder, first=first, later=later)


def is_of_encoder(key: str) -> bool:
    """Whether an entry of the cache holds the encoder's keys or values, which no later step changes."""
    return bool(_OF_ENCODER.search(key))


def needs_encoder(part: DecoderPart) -> bool:
    return Role.ENCODED in part.roles or any(map(is_of_encoder, part.pasts))


def can_start(part: DecoderPart) -> bool:
    """Whether a part can take the prompt. Optimum's decoder_with_past cannot: it needs another file's cache."""
    is_handed_keys = Role.USES_CACHE not in part.roles and any(map(is_of_encoder, part.pasts))
    return part.takes_many_tokens and not is_handed_keys


def decoder_part(callee: Callee, head: HeadShape) -> DecoderPart | None:
    signature = callee.signature
    pasts, presents = _by_key(signature.inputs, _PAST), _by_key(signature.outputs, _PRESENT)
    named = [spec for spec in signature.inputs if spec not in pasts.values()]
    roles = {role: spec for spec in named if (role := _role(spec))}
    others = [spec for spec in signature.outputs if spec not in presents.values()]
    if len(roles) != len(named) or Role.TOKENS not in roles or not others:
        return None
    if len(tokens := roles[Role.TOKENS].shape or ()) != 2 or (isinstance(tokens[0], int) and tokens[0] != 1):
        return None
    logits = next((spec for spec in others if "logits" in _words(spec)), others[0])
    if _ENCODED in _words(logits) and not pasts:
        return None
    if len(pasts) == len(presents) and pasts.keys() != presents.keys():
        presents = dict(zip(pasts, presents.values(), strict=True))
    cache_dims = {key: _with_heads(spec.shape or (), head) for key, spec in pasts.items()}
    if pasts and all(math.prod(cache_shape(dims, 1, 0)) for dims in cache_dims.values()):
        return None  # Its cache has a fixed length.
    windows = dict(signature.windowed_caches)
    for key, dims in cache_dims.items():
        if (window := windows.get(pasts[key].name)) and len(dims) == 4 and not isinstance(dims[2], int):
            cache_dims[key] = (*dims[:2], window, dims[3])
    return DecoderPart(
        file=callee.file,
        signature=signature,
        roles=roles,
        logits=logits,
        pasts=pasts,
        presents={key: spec.name for key, spec in presents.items()},
        cache_dims=cache_dims,
        is_stateful=callee.is_stateful and not pasts,
    )


def encoder_part(callee: Callee) -> EncoderPart | None:
    signature = callee.signature
    masks = [spec for spec in signature.inputs if Role.MASK in _words(spec)]
    contents, presents = [spec for spec in signature.inputs if spec not in masks], _by_key(signature.outputs, _PRESENT)
    encoded = next((spec for spec in signature.outputs if _ENCODED in _words(spec)), None)
    if len(contents) != 1 or len(masks) > 1 or not encoded:
        return None
    return EncoderPart(
        file=callee.file,
        signature=signature,
        content=contents[0],
        mask=next(iter(masks), None),
        encoded=encoded.name,
        presents={key: spec.name for key, spec in presents.items()},
    )


def cache_shape(dims: Sequence[Dim], batch: int, tokens: int) -> list[int]:
    """The shape of a cache entry. Its last dynamic axis counts the earlier tokens, and any other is the batch."""
    last = max((axis for axis, dim in enumerate(dims) if not isinstance(dim, int) and axis), default=-1)
    return [dim if isinstance(dim, int) else tokens if axis == last else batch for axis, dim in enumerate(dims)]


def _with_heads(dims: Sequence[Dim], head: HeadShape) -> Sequence[Dim]:
    """Fill in the number and the size of the heads, for a cache in the usual [batch, heads, tokens, head size]."""
    if len(dims) != 4 or isinstance(dims[2], int):
        return dims
    known = None, head.heads, None, head.size
    return [dim if isinstance(dim, int) else size or dim for dim, size in zip(dims, known, strict=True)]


def _by_key(specs: Iterable[TensorSpec], prefix: re.Pattern[str]) -> dict[str, TensorSpec]:
    return {prefix.sub("", name, 1): spec for spec in specs if prefix.match(name := spec.alias or spec.name)}


def _role(spec: TensorSpec) -> Role | None:
    return next((role for role in Role if role in _words(spec)), None)


def _words(spec: TensorSpec) -> str:
    return f"{spec.name} {spec.alias}"
