"""GGUF files of tiny Hugging Face folders. Importing this skips a test module where the gguf extra is missing.

convert_hf_to_gguf.py is in no package, so its work is done here with the gguf package. llama.cpp itself quantizes.
"""

import ctypes
import json

import numpy as np
import pytest

from language import building

gguf = pytest.importorskip("gguf", reason="needs the gguf extra")
llama_cpp = pytest.importorskip("llama_cpp", reason="needs the gguf extra")

WIDE = {"hidden_size": 256, "intermediate_size": 256, "initializer_range": 0.04, "tie_word_embeddings": False}
"""K-quants take rows of 256."""
_ARCHITECTURES = {"mistral": "llama", "mixtral": "llama"}


def permuted(rows, heads):
    return rows.reshape(heads, 2, -1, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def read(original):
    """The architecture, the settings and the tensors that the converter gives."""
    model = building.load(original)
    config, kind = model.config, _ARCHITECTURES.get(model.config.model_type, model.config.model_type)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], config.num_hidden_layers)
    heads, tensors = config.num_attention_heads, {}
    keys = getattr(config, "num_key_value_heads", heads)
    for name, each in model.named_parameters():
        values, block = each.detach().numpy(), "".join(name.split(".")[2:3])
        if name.endswith("experts.gate_up_proj"):
            halves = zip(("gate", "up"), np.split(values, 2, 1), strict=True)
            tensors |= {f"blk.{block}.ffn_{half}_exps.weight": part for half, part in halves}
            continue
        if kind == "llama" and ("q_proj" in name or "k_proj" in name):
            values = permuted(values, heads if "q_proj" in name else keys)
        values = values.T if kind == "gpt2" and ".c_" in name else values
        values = values + 1 if kind == "gemma2" and "norm" in name else values
        tensors[names.get_name(name + ".weight" * ("experts" in name), (".weight", ".bias"))] = values
    size = getattr(config, "head_dim", None) or config.hidden_size // heads
    epsilon = "layer_norm_epsilon" if kind == "gpt2" else "layer_norm_rms_epsilon"
    settings = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": getattr(config, "intermediate_size", 4 * config.hidden_size),
        "attention.head_count": heads,
        "attention.head_count_kv": keys,
        "attention.key_length": size,
        "attention.value_length": size,
        f"attention.{epsilon}": getattr(config, "rms_norm_eps", 1e-5),
        "attention.sliding_window": getattr(config, "sliding_window", None) if kind != "llama" else None,
        "attn_logit_softcapping": getattr(config, "attn_logit_softcapping", None),
        "final_logit_softcapping": getattr(config, "final_logit_softcapping", None),
        "expert_count": getattr(config, "num_local_experts", None),
        "expert_used_count": getattr(config, "num_experts_per_tok", None),
    }
    if rope := getattr(config, "rope_parameters", None):
        settings["rope.freq_base"] = float(rope["rope_theta"])
        if rope["rope_type"] == "longrope":
            settings["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
            settings["rope.scaling.attn_factor"] = model.model.rotary_emb.attention_scaling
            tensors |= {f"rope_factors_{x}.weight": np.float32(rope[f"{x}_factor"]) for x in ("long", "short")}
    return kind, {key: each for key, each in settings.items() if each is not None}, tensors


def write(original, path, kind="F16", settings=None, tensors=None, **splitting):
    """`settings` replace the converter's, and `tensors` has functions that rewrite its tensors. None drops one."""
    architecture, own, values = read(original)
    half = path if kind in ("F16", "F32") else path.with_suffix(".half")
    path.parent.mkdir(exist_ok=True)
    writer = gguf.GGUFWriter(half, architecture, **splitting)
    for key, each in (own | (settings or {})).items():
        (writer.add_float32 if isinstance(each, float) else writer.add_uint32)(f"{architecture}.{key}", each)
    _add_tokenizer(writer, original)
    writer.add_file_type(int(kind != "F32"))
    for name, each in values.items():
        if (each := (tensors or {}).get(name, np.array)(each.copy())) is not None:
            is_narrow = each.ndim > 1 and kind != "F32" and "gate_inp" not in name and "position" not in name
            writer.add_tensor(name, np.ascontiguousarray(each, np.float16 if is_narrow else np.float32))
    finish(writer)
    if half != path:
        quantize(half, path, kind)
        half.unlink()
    return path


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source, path, kind):
    chosen = llama_cpp.llama_model_quantize_default_params()
    chosen.ftype, chosen.nthread = gguf.LlamaFileType[f"MOSTLY_{kind}"], 1
    assert not llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(chosen))
    return path


def spoil(path, name, change):
    """Rewrite a tensor's stored rows in place."""
    rows = next(each for each in gguf.GGUFReader(path, "r+").tensors if each.name == name).data
    change(rows)
    rows.flush()


def _add_tokenizer(writer, original):
    model = json.loads((original / "tokenizer.json").read_text())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if each in building.SPECIAL else "NORMAL"] for each in tokens])
    writer.add_token_merges([" ".join(each) for each in model["merges"]])
    writer.add_bos_token_id(building.FIRST)
    writer.add_eos_token_id(building.LAST)
    writer.add_add_bos_token(False)
    writer.add_chat_template(building.TEMPLATE)
