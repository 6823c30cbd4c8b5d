"""Reading a GGUF file's interface and precision."""

from collections import Counter
from dataclasses import replace

import gguf
import numpy as np

from paritop.backends.llama_cpp.float_copy import float_tensors
from paritop.backends.llama_cpp.model_file import GgufFile
from paritop.core.decoder_layout import Role
from paritop.core.model import ModelInfo, Precision
from paritop.core.signature import Signature, SizeThreshold
from paritop.core.tensors import TensorSpec
from paritop.core.weight_sample import LONGEST, WeightSample
from paritop.errors import UnavailableError

ENCODER, DECODER = "encoder", "decoder"
_FLOATS = {"F32": Precision.FP32, "F16": Precision.FP16, "BF16": Precision.BF16}
_OTHER_KINDS = {
    "adapter": "it is a LoRA adapter. Merge it with llama-export-lora, and check that against the merged source",
    "mmproj": "it is a multimodal projector, and paritop checks only the language model beside it",
    "imatrix": "it is an importance matrix, and no model",
}


def describe(file: GgufFile) -> ModelInfo:
    if problem := _why_no_decoder(file):
        raise UnavailableError(problem)
    signatures = _signatures(file)
    return ModelInfo(
        signatures=signatures,
        decoder_signatures=signatures,
        precision=precision_of(file),
        companions=tuple(file.parts),
        weights=sum(each.n_elements for each in file.tensors.values()) * file.is_whole,
    )


def sample_weights(file: GgufFile) -> WeightSample:
    tensors = float_tensors(file)
    lines = (line for each in tensors for line in (each.rows(slice(1))[0], each.first_column(LONGEST)))
    return WeightSample.of((each.shape for each in tensors), lines)


def precision_of(file: GgufFile) -> Precision:
    """The precision of most of the blocks' weights. A quantization keeps some tensors finer than its name says."""
    if not file.is_whole:
        named = gguf.LlamaFileType(file.get("general.file_type", 0)).name.partition("_")[2]
        return _FLOATS.get(named, Precision.DYNAMIC if named == "Q8_0" else Precision.INT4_WEIGHTS)
    counts = Counter[Precision]()
    for name, tensor in file.tensors.items():
        elements, size = gguf.GGML_QUANT_SIZES[tensor.tensor_type]
        rounded = Precision.DYNAMIC if size >= elements else Precision.INT4_WEIGHTS
        counts[_FLOATS.get(tensor.tensor_type.name, rounded)] += tensor.n_elements if "blk." in name else 1
    quantized = [each for each, _ in counts.most_common() if each.quantized]
    return quantized[0] if quantized else max(counts, key=lambda each: each.coarseness, default=Precision.FP32)


def _why_no_decoder(file: GgufFile) -> str:
    kind = "mmproj" if file.architecture == "clip" else file.get("general.type")
    if kind in _OTHER_KINDS:
        return _OTHER_KINDS[kind]
    if not file.is_whole:
        return ""
    if not file.tensors:
        return "it holds only a vocabulary. Convert the model without --vocab-only"
    is_encoder = file.architecture == "t5encoder" or not file.setting("attention.causal", True)
    if is_encoder or file.setting("pooling_type") or not file.vocabulary:
        return (
            "it does not generate text, and paritop runs only GGUF models that do. Check it through a Python function"
        )
    return ""


def _signatures(file: GgufFile) -> tuple[Signature, ...]:
    """A GGUF file's signatures. llama.cpp keeps the encoder's result inside, so the ids are handed on in its place."""
    size = file.vocabulary or None
    tokens = TensorSpec(name=Role.TOKENS.value, dtype="int64", shape=(1, "tokens"), id_limit=size)
    kept = TensorSpec(name=Role.KEPT_LOGITS.value, dtype="int64", shape=(1,))
    encoded = TensorSpec(name=Role.ENCODED.value, dtype="float32", shape=(1, "encoded", 1))
    decoder = Signature(
        name=DECODER,
        inputs=(tokens, kept, *[encoded] * file.has_encoder),
        outputs=(TensorSpec(name="logits", dtype="float32", shape=(1, "tokens", size)),),
        size_thresholds=_lengths(file),
        has_attention=True,
        pair_scores=int(np.max(file.setting("attention.head_count", 0))),
    )
    encoder = Signature(name=ENCODER, inputs=(tokens,), outputs=(replace(encoded, name="last_hidden_state"),))
    return (encoder, decoder) if file.has_encoder else (decoder,)


def _lengths(file: GgufFile) -> tuple[SizeThreshold, ...]:
    found = []
    if window := file.setting("attention.sliding_window"):
        found.append(SizeThreshold(window))
    if trained := file.setting("rope.scaling.original_context_length"):
        found.append(SizeThreshold(trained, decides_branch=bool(file.switching_length), of_positions=True))
    if table := file.tensors.get("position_embd.weight"):
        found.append(SizeThreshold(int(table.shape[1]), is_table=True))
    return tuple(found)
