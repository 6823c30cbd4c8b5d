"""Text encoders and decoders, and vision and audio models, from transformers with small configurations."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import nn

from architectures import inputs, pytorch
from architectures.catalogue import Architecture
from faults.converters import Feeds

_SIZES = {
    64: "hidden_size embedding_size d_model n_embd emb_dim word_embed_proj_dim pooler_hidden_size image_size",
    96: "intermediate_size ffn_dim ffn_hidden_size encoder_ffn_dim decoder_ffn_dim dff d_inner n_inner",
    2: "num_hidden_layers encoder_layers decoder_layers num_key_value_heads eos_token_id",
    4: "num_attention_heads encoder_attention_heads decoder_attention_heads",
    16: "head_dim d_head patch_size",
    128: "max_position_embeddings",
    inputs.VOCABULARY: "vocab_size",
    0: "pad_token_id",
    1: "bos_token_id",
}
_OUTPUTS = ("last_hidden_state", "pooler_output", "logits", "pred_boxes", "predicted_depth", "reconstruction")


class _Plain(nn.Module):
    """Takes tensors by position and returns the main outputs as a tuple, as exporters need."""

    def __init__(self, model: nn.Module, batch: dict[str, np.ndarray]) -> None:
        super().__init__()
        self.model, self.inputs = model, list(batch)
        result = model.eval()(**{name: torch.from_numpy(values[:1]) for name, values in batch.items()})
        self.outputs = [name for name in _OUTPUTS if name in result][:2]

    def forward(self, first: torch.Tensor, second: torch.Tensor | None = None) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, (first, second), strict=False)))
        return tuple(result[name] for name in self.outputs)


def _model(
    batch: Callable[[], dict[str, np.ndarray]],
    head: str,
    kind: str,
    added_to: str | None = None,
    **options: object,
) -> Architecture:
    def write(folder: Path, turn: int) -> tuple[Path, Feeds]:
        torch.manual_seed(0)
        usual = transformers.AutoConfig.for_model(kind)
        small = {
            usual.attribute_map.get(name, name): size
            for size, names in _SIZES.items()
            for name in names.split()
            if isinstance(vars(usual).get(usual.attribute_map.get(name, name), ()), int | None)
        }
        config = transformers.AutoConfig.for_model(kind, **small | options)
        config.use_cache = False
        model = getattr(transformers, f"AutoModel{head}").from_config(config, attn_implementation="eager")
        plain = _Plain(model.get_encoder() if config.is_encoder_decoder else model, samples := batch())
        return pytorch.write(plain, samples, plain.outputs, folder, turn)

    return Architecture(f"hf_{kind}".replace("-", "_"), write, added_to)


def _signals(name: str, shape: tuple[int, ...], *axes: int) -> Callable[[], dict[str, np.ndarray]]:
    return lambda: {name: inputs.signals(shape, axes)}


_WORDS = partial(inputs.sentences, 24)
_PICTURES = _signals("pixel_values", (3, 64, 64), 1, 2)
_encoder = partial(_model, _WORDS, "")
_classifier = partial(_model, _WORDS, "ForTokenClassification", num_labels=9)
_decoder = partial(_model, _WORDS, "ForCausalLM")
_vision = partial(_model, _PICTURES, "")
_waves = partial(
    _model,
    _signals("input_values", (1600,), 0),
    "",
    conv_dim=(24, 24, 24),
    conv_stride=(5, 4, 2),
    conv_kernel=(10, 4, 3),
    num_conv_pos_embeddings=8,
    num_conv_pos_embedding_groups=4,
)

ARCHITECTURES = (
    _encoder("bart"),
    _encoder("clip_text_model"),
    _encoder("convbert"),
    _classifier("electra"),
    _encoder("esm", position_embedding_type="rotary", mask_token_id=3),
    _encoder("eurobert"),
    _encoder("m2m_100"),
    _encoder("megatron-bert"),
    _classifier("mobilebert", embedding_size=32, intra_bottleneck_size=32, num_feedforward_networks=2),
    _encoder("modernbert", local_attention=8, cls_token_id=1, sep_token_id=2),
    _encoder("mpnet"),
    _encoder("nomic_bert"),
    _encoder("pegasus"),
    _encoder("squeezebert"),
    _classifier("xlm"),
    _decoder("biogpt"),
    _decoder("bloom"),
    _decoder("codegen", rotary_dim=8),
    _decoder("cohere"),
    _decoder("ctrl"),
    _decoder("falcon"),
    _decoder("glm4"),
    _decoder("gpt_bigcode"),
    _decoder("gpt_neo", attention_types=[[["global", "local"], 1]], window_size=8),
    _decoder("gptj", rotary_dim=8),
    _decoder("lfm2", full_attn_idxs=[1]),
    _decoder("mpt", max_seq_len=128),
    _decoder("nemotron"),
    _decoder("olmo2"),
    _decoder("opt"),
    _decoder("persimmon"),
    _decoder("phi"),
    _decoder("qwen3"),
    _decoder("stablelm"),
    _decoder("starcoder2", sliding_window=8),
    _vision("aimv2_vision_model"),
    _vision("bit", embedding_size=16, hidden_sizes=[32, 64, 96, 128], depths=[1, 2, 1, 1], num_groups=4),
    _vision("clip_vision_model"),
    _vision("cvt", embed_dim=[16, 32, 48], num_heads=[1, 2, 3], depth=[1, 2, 3]),
    _model(_PICTURES, "ForDepthEstimation", "glpn", hidden_sizes=[16, 32, 40, 64], depths=[1, 1, 1, 1]),
    _model(_PICTURES, "ForSemanticSegmentation", "segformer", depths=[1, 1, 1, 1], decoder_hidden_size=32),
    _vision("siglip_vision_model"),
    _model(_PICTURES, "ForObjectDetection", "yolos", image_size=[64, 64], num_detection_tokens=10),
    _model(
        _signals("input_values", (64, 32), 0, 1), "", "audio-spectrogram-transformer", max_length=64, num_mel_bins=32
    ),
    _waves("data2vec-audio"),
    _waves("hubert"),
    _waves("sew"),
    _waves("wav2vec2-conformer", conv_depthwise_kernel_size=7),
    _waves("wavlm"),
    _model(
        _signals("input_features", (48, 80), 0, 1), "", "speech_to_text", conv_channels=64, max_source_positions=128
    ),
    _model(_signals("input_features", (24, 160), 0, 1), "", "wav2vec2-bert", conv_depthwise_kernel_size=7),
)
