"""A model that generates, as a decoder that keeps its cache inside."""

import inspect
from typing import Any

import torch
from transformers.generation.utils import ALL_CACHE_NAMES
from transformers.modeling_outputs import BaseModelOutput

from paritop.core.decoder_layout import Role
from paritop.core.signature import Signature, SizeThreshold
from paritop.core.tensors import Array, Dim, Tensors, TensorSpec

ENCODER, DECODER = "encoder", "decoder"
_SWITCHING_ROPES = ("longrope", "dynamic")
"""The kinds of RoPE that change their factors once the context is longer than the one that they were trained on."""


def decoder_signatures(model: Any) -> tuple[Signature, ...]:
    """The signatures with which a model is stepped. There are none if it does not generate."""
    if not model.can_generate():
        return ()
    config = model.config.get_text_config(decoder=True)
    vocabulary, rows = model.get_output_embeddings().weight.shape[0], ("batch", "tokens")
    inputs = [
        TensorSpec(name=Role.TOKENS.value, dtype="int64", shape=rows, id_limit=vocabulary),
        _ids(Role.KEPT_LOGITS, 1),
    ]
    if model.config.is_encoder_decoder:
        inputs.append(TensorSpec(name=Role.ENCODED.value, dtype="float32", shape=("batch", "encoded", None)))
        inputs += [_ids(Role.ENCODER_MASK, "batch", "encoded")] * (model.main_input_name == Role.TOKENS)
    else:
        inputs.append(_ids(Role.MASK, "batch", "context"))
        inputs += [_ids(Role.POSITIONS, *rows)] * _takes(model, Role.POSITIONS)
    decoder = Signature(
        name=DECODER,
        inputs=tuple(inputs),
        outputs=(TensorSpec(name="logits", dtype="float32", shape=(*rows, vocabulary)),),
        size_thresholds=_lengths(config),
        has_attention=True,
        pair_scores=getattr(config, "num_attention_heads", 0),
    )
    return (_encoder_signature(model), decoder) if model.config.is_encoder_decoder else (decoder,)


def _encoder_signature(model: Any) -> Signature:
    name, config = model.main_input_name, model.config
    if name == Role.TOKENS:
        rows = model.get_input_embeddings().weight.shape[0]
        inputs = [TensorSpec(name=name, dtype="int64", shape=("batch", "tokens"), id_limit=rows)]
        inputs.append(_ids(Role.MASK, "batch", "tokens"))
    else:
        axes = {"input_features": (getattr(config, "num_mel_bins", None), None), "pixel_values": (3, None, None)}
        inputs = [TensorSpec(name=name, dtype="float32", shape=("batch", *axes.get(name, (None,))))]
    encoded = TensorSpec(name="last_hidden_state", dtype="float32", shape=("batch", "encoded", None))
    return Signature(name=ENCODER, inputs=tuple(inputs), outputs=(encoded,))


def _lengths(config: Any) -> tuple[SizeThreshold, ...]:
    """The windows and RoPE lengths that the configuration names, and the longest context."""
    kinds = getattr(config, "layer_types", None)
    windows = [getattr(config, "sliding_window", None)] * (not kinds or "sliding_attention" in kinds)
    windows += [getattr(config, name, None) for name in ("attention_chunk_size", "window_size")]
    found = [SizeThreshold(each) for each in windows if isinstance(each, int) and each > 0]
    longest = getattr(config, "max_target_positions", None) or getattr(config, "max_position_embeddings", None)
    ropes = getattr(config, "rope_parameters", None) or {}
    for rope in [each for each in ropes.values() if isinstance(each, dict)] or [ropes]:
        if rope.get("rope_type", "default") != "default" and (
            trained := rope.get("original_max_position_embeddings") or longest
        ):
            switches = rope["rope_type"] in _SWITCHING_ROPES
            found.append(SizeThreshold(trained, decides_branch=switches, of_positions=True))
    if distance := getattr(config, "relative_attention_max_distance", None):
        found.append(SizeThreshold(distance))
    return tuple(dict.fromkeys([*found, *([SizeThreshold(longest, is_table=True)] if longest else [])]))


def _ids(role: Role, *shape: Dim) -> TensorSpec:
    return TensorSpec(name=role.value, dtype="int64", shape=shape)


def _takes(model: Any, name: str) -> bool:
    return name in inspect.signature(model.forward).parameters


class SteppedModel:
    """Runs the signatures of `decoder_signatures`."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: dict[str, Any] = {}

    def run(self, signature: str, inputs: Tensors) -> Array:
        model, given = self._model, {name: torch.tensor(values) for name, values in inputs.items()}
        with torch.inference_mode():
            if signature == ENCODER:
                return _numpy(model.get_encoder()(**given)[0])
            kept = int(given.pop(Role.KEPT_LOGITS).item())
            if model.config.is_encoder_decoder:
                given = {
                    "decoder_input_ids": given[Role.TOKENS],
                    "encoder_outputs": BaseModelOutput(given[Role.ENCODED]),
                    "attention_mask": given.get(Role.ENCODER_MASK),
                }
            keeping = {Role.KEPT_LOGITS.value: kept} if _takes(model, Role.KEPT_LOGITS) else {}
            outputs = model(**given, **self._cache, **keeping, use_cache=True, return_dict=True)
        self._cache = {name: each for name, each in outputs.items() if name in ALL_CACHE_NAMES}
        if not self._cache:
            raise ValueError("it returns no cache, so it cannot be stepped")
        return _numpy(outputs.logits[:, -kept:])


def _numpy(tensor: Any) -> Array:
    values: Array = tensor.contiguous().numpy()
    return values
