"""What each call of a model takes and gives, found by running it on zeros in place of its weights."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from paritop.backends.transformers.calls import CONTENTS, DECODER_TOKENS, HIDDEN, MASK, TOKENS, ModelCall
from paritop.backends.transformers.decoder import _lengths
from paritop.backends.transformers.recording import EagerMode, RunRecorder, Values
from paritop.core.signature import Signature
from paritop.core.tensors import Dim, TensorSpec

Dims = tuple[Dim, ...]
_SIZES = (
    {"batch": 2, "tokens": 12, "decoder_tokens": 5, "height": 224, "width": 224, "samples": 8000, "frames": 96},
    {"batch": 1, "tokens": 20, "decoder_tokens": 7, "height": 448, "width": 448, "samples": 12000, "frames": 160},
)
"""Two sets of sizes to try. An axis is dynamic if the model takes both."""
_PRODUCTS = {"linear", "matmul", "addmm", "bmm", "conv1d", "conv2d", "conv3d", "conv_transpose2d"}


class _WithoutProducts(EagerMode):
    """A mode that skips matrix products and only works out their shapes, since that is where the time goes."""

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.overloadpacket.__name__ not in _PRODUCTS:
            return function(*args, **kwargs or {})
        shaped = function(*pytree.tree_map_only(torch.Tensor, lambda each: each.to("meta"), args), **kwargs or {})
        return torch.zeros(shaped.shape, dtype=shaped.dtype)


def traced_signature(name: str, call: ModelCall) -> Signature:
    """A call's signature, from a run on the first shapes of inputs that the model takes."""
    problems: list[Exception] = []
    for shapes in _input_shapes(call):
        try:
            with _WithoutProducts(), torch.inference_mode():
                resized = call.run(_example(shapes, _SIZES[1]))
                recording = RunRecorder(call.model, call.run, _example(shapes, _SIZES[0]))
        except Exception as problem:  # A model refuses a size with any class.
            problems.append(problem)
            continue
        found = recording.reader().signature(name)
        names = {(size, _SIZES[1][axis]): axis for axis, size in _SIZES[0].items() if axis not in ("height", "width")}

        def output(spec: TensorSpec, resized: Values = resized, names: Any = names) -> TensorSpec:
            sizes = zip(spec.shape or (), resized[spec.name].shape, strict=False)
            return replace(spec, shape=tuple(own if own == other else names.get((own, other)) for own, other in sizes))

        return replace(
            found,
            inputs=tuple(replace(spec, shape=shapes[spec.name]) for spec in found.inputs),
            outputs=tuple(map(output, found.outputs)),
            named_sizes=(),  # Those in the graph are mostly the example's.
            cuts=(),
            size_thresholds=_lengths(call.model.config.get_text_config()) if TOKENS in shapes else (),
        )
    cause = " ".join(str(problems[0]).split())[:150].rstrip(".") if problems else "none is of a known kind"
    raise ValueError(
        f"paritop cannot work out its inputs ({cause}). Export it with torch.export, or name a function as the `source`"
    )


def stated_signature(name: str, call: ModelCall, stepped: tuple[Signature, ...]) -> Signature:
    """The signature of a model that generates, derived from its `stepped` ones without a run."""
    shapes, (logits,) = next(_input_shapes(call), {}), stepped[-1].outputs
    limits = {TOKENS: stepped[0].inputs[0].id_limit, DECODER_TOKENS: stepped[-1].inputs[0].id_limit}
    inputs = tuple(
        TensorSpec(name=key, dtype=_dtype(key), shape=shape, id_limit=limits.get(key), moves_outputs=True)
        for key, shape in shapes.items()
        if key != "token_type_ids"
    )
    hidden = TensorSpec(name=HIDDEN, dtype="float32", shape=("batch", None, None))
    outputs = [logits, hidden] if DECODER_TOKENS in shapes or len(stepped) == 1 else [hidden]
    if DECODER_TOKENS in shapes:
        outputs.append(replace(hidden, name=f"encoder_{HIDDEN}"))
    elif TOKENS in shapes:
        outputs += [
            replace(hidden, name="token_embeddings"),
            replace(hidden, name="sentence_embedding", shape=("batch", None)),
        ]
    return replace(stepped[-1], name=name, inputs=inputs, outputs=tuple(outputs))


def _input_shapes(call: ModelCall) -> Iterator[dict[str, Dims]]:
    """The sets of input shapes to try, with dynamic ones first."""
    contents = [name for name in call.inputs if name in CONTENTS]
    for chosen in (
        itertools.product(*(_content_shapes(name, call.model.config) for name in contents)) if contents else ()
    ):
        shapes = dict(zip(contents, chosen, strict=True))
        row = shapes.get(TOKENS) or tuple(dim for dim in chosen[-1] if isinstance(dim, str))
        others = {
            "pixel_mask": ("batch", *shapes.get("pixel_values", ())[-2:]),
            DECODER_TOKENS: ("batch", "decoder_tokens"),
            "bbox": (*row, 4),
        }
        yield {name: (others | shapes).get(name, row) for name in call.inputs if name != MASK or len(row) == 2}


def _content_shapes(name: str, config: Any) -> list[Dims]:
    def setting(*keys: str) -> Any:
        levels = [getattr(config, key, None) for key in ("vision_config", "encoder")]
        return next(filter(None, (getattr(level, key, None) for key in keys for level in (*levels, config))), None)

    found: list[Dims] = [("tokens",)]
    if name == "pixel_values":
        timm = (setting("pretrained_cfg") or {}).get("input_size")
        channels, size = setting("num_channels") or 3, timm[1:] if timm else setting("image_size") or 224
        fixed = (channels, *([size] * 2 if isinstance(size, int) else size))
        found = [(channels, "height", "width"), fixed, (setting("num_frames"), *fixed)]
        found = found[1:] if config.is_encoder_decoder and setting("image_size") else found
    elif name != TOKENS:
        bins = setting("feature_projection_input_dim", "num_mel_bins", "input_feat_per_channel")
        frames = 2 * (setting("max_source_positions") or 0) if setting("num_mel_bins") else 0
        found = [(bins, frames), ("frames", bins), (setting("max_length"), bins), ("samples",), (1, "samples")]
    return [("batch", *dims) for dims in found if all(dims)]


def _dtype(name: str) -> str:
    return "float32" if name in CONTENTS and name != TOKENS else "int64"


def _example(shapes: Mapping[str, Dims], sizes: Mapping[str, int]) -> Values:
    """Example inputs of these sizes. The masks hide something, since a model may skip one that does not."""
    found = {}
    for name, dims in shapes.items():
        shape = [sizes[dim] if isinstance(dim, str) else dim or 0 for dim in dims]
        found[name] = torch.zeros(shape, dtype=getattr(torch, _dtype(name)))
        if name.endswith("mask"):
            found[name][..., :-1] = 1
        elif name == "position_ids":
            found[name] += torch.arange(shape[-1])
    return found
