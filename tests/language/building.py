"""Tiny Hugging Face folders, and their exports. Importing this skips a test module where transformers is missing.

Optimum needs an older transformers, so its files are written here by torch's exporter, with Optimum's names.
"""

import runpy
import shutil
import sys
import warnings
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

torch = pytest.importorskip("torch", reason="needs the transformers extra")
transformers = pytest.importorskip("transformers", reason="needs the transformers extra")

VOCABULARY, FIRST, LAST = 512, 1, 2
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_IDS = {"vocab_size": VOCABULARY, "bos_token_id": FIRST, "eos_token_id": LAST, "pad_token_id": 0}
_CAUSAL = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.1,
}
_SIZES = {
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 512, "initializer_range": 0.1},
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0},
    "whisper": {
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in (("layers", 2), ("ffn_dim", 64))},
        **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 4),
        "d_model": 32,
        "max_source_positions": 100,
        "max_target_positions": 32,
        "decoder_start_token_id": FIRST,
        "begin_suppress_tokens": [LAST],
        "init_std": 0.3,
    },
}
_CLASSES = {"t5": "AutoModelForSeq2SeqLM", "whisper": "AutoModelForSpeechSeq2Seq"}


def source(folder, model_type="llama", seed=0, **settings):
    """With random weights. Whisper takes 2 s of sound."""
    config = transformers.AutoConfig.for_model(model_type, **_IDS | _SIZES.get(model_type, _CAUSAL) | settings)
    torch.manual_seed(seed)
    model = getattr(transformers, _CLASSES.get(model_type, "AutoModelForCausalLM")).from_config(config)
    for weights in model.parameters():
        if weights.ndim == 1:
            weights.data += 0.1 * torch.randn_like(weights)
    model.save_pretrained(folder)
    tokenizer(folder)
    if model_type == "whisper":
        transformers.WhisperFeatureExtractor(chunk_length=2).save_pretrained(folder)
    return folder


def tokenizer(folder):
    """GPT-2's kind, with a chat template."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    own = Tokenizer(models.BPE())
    own.pre_tokenizer, own.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    own.train_from_iterator([resources.files("paritop.decoders").joinpath("passages.txt").read_text()], trainer)
    special = dict(zip(("pad_token", "bos_token", "eos_token"), SPECIAL, strict=True))
    transformers.PreTrainedTokenizerFast(tokenizer_object=own, chat_template=TEMPLATE, **special).save_pretrained(
        folder
    )


def load(folder, **settings):
    """`settings` change its configuration, which is one way to put a fault in an export."""
    config = transformers.AutoConfig.from_pretrained(folder, **settings)
    kind = getattr(transformers, config.architectures[0])
    return kind.from_pretrained(folder, config=config, dtype=torch.float32, attn_implementation="eager").eval()


def genai(original, folder, precision="fp32"):
    """By onnxruntime-genai's own builder."""
    if not (package := find_spec("onnxruntime_genai")):
        pytest.skip("needs onnxruntime-genai, which is in the dev extra")
    script = Path(package.origin).with_name("models") / "builder.py"
    arguments = ["-i", original, "-o", folder, "-p", precision, "-e", "cpu", "-c", folder.with_name(".genai-cache")]
    with mock.patch.multiple(sys, argv=list(map(str, [script, *arguments])), path=[str(script.parent), *sys.path]):
        runpy.run_path(str(script), run_name="__main__")
    return folder / "model.onnx"


def optimum(original, folder, model=None, merged=True):
    """Returns the file that takes the prompt. `model` stands in for the folder's own."""
    model = model or load(original)
    shutil.copytree(original, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors", folder.name))
    return _seq2seq(model, folder, merged) if model.config.is_encoder_decoder else _causal(model, folder / "model.onnx")


def openvino(original, folder, model=None):
    """Stateful, as optimum-intel leaves it: the cache is state, which `beam_idx` reorders."""
    ov = pytest.importorskip("openvino", reason="needs the openvino extra")
    from openvino import opset13 as ops

    exported = optimum(original, folder, model)
    graph = ov.convert_model(exported)
    exported.unlink()
    beams = ops.parameter([-1], np.int32, name="beam_idx")
    beams.output(0).get_tensor().set_names({"beam_idx"})
    graph.add_parameters([beams])
    batch = ops.gather(ops.shape_of(graph.input("input_ids")), [0], 0)
    for past in [each for each in graph.inputs if each.any_name.startswith("past")]:
        name, shape = past.any_name.replace("past_key_values", "present"), past.get_partial_shape()
        info = ov.op.util.VariableInfo()
        info.data_shape, info.data_type, info.variable_id = shape, ov.Type.f32, past.any_name + name
        variable, result = ov.op.util.Variable(info), graph.output(name).get_node()
        empty = ops.concat([batch, ops.constant([shape[1].get_length(), 0, shape[3].get_length()], np.int64)], 0)
        state = ops.read_value(ops.broadcast(np.float32(0), empty), variable)
        past.replace(ops.gather(state, beams, 0).output(0))
        graph.add_variables([variable])
        graph.add_sinks([ops.assign(result.input_value(0).get_node(), variable)])
        graph.remove_result(result)
        graph.remove_parameter(past.get_node())
    graph.validate_nodes_and_infer_types()
    ov.save_model(graph, folder / "openvino_model.xml", compress_to_fp16=False)
    return folder / "openvino_model.xml"


class _Call(torch.nn.Module):
    def __init__(self, model, names, call):
        super().__init__()
        self.model, self.names, self.call = model, names, call

    def forward(self, *values):
        return tuple(self.call(dict(zip(self.names, values, strict=True))).values())


def _export(model, call, inputs, path):
    """`call` takes and gives tensors by their names in the file. Returns its outputs."""
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outputs = call(inputs)
        axes = {
            name: {0: "batch"} | ({} if name == "input_features" else {1 + (each.ndim == 4): f"{name}_length"})
            for name, each in (inputs | outputs).items()
        }
        arguments = {"input_names": [*inputs], "output_names": [*outputs], "dynamic_axes": axes, "opset_version": 18}
        torch.onnx.export(_Call(model, [*inputs], call).eval(), (*inputs.values(),), path, dynamo=False, **arguments)
    return outputs


def _cache(given, part=""):
    cache, keys = transformers.DynamicCache(), [name for name in given if name.endswith(f"{part}.key")]
    for at, name in enumerate(keys):
        cache.update(given[name], given[name.removesuffix("key") + "value"], at)
    return cache


def _presents(cache, part=""):
    halves = (("key", "keys"), ("value", "values"))
    layers = enumerate(cache.layers)
    return {f"present.{at}{part}.{name}": getattr(layer, field) for at, layer in layers for name, field in halves}


def _pasts(outputs):
    return {name.replace("present", "past_key_values"): each for name, each in outputs.items() if "present" in name}


def _mask(kept, new, window=None):
    """Built here, as Optimum builds it, since transformers' own cannot be traced."""
    keys = torch.arange(kept.shape[1])
    queries = keys[kept.shape[1] - new :, None]
    seen = (keys <= queries) & (keys > queries - window) if window else keys <= queries
    return torch.where(seen & kept[:, None, None].bool(), 0.0, torch.finfo(torch.float32).min)


def _causal(model, path):
    def call(given):
        ids, window = given["input_ids"], getattr(model.config, "sliding_window", None)
        mask = _mask(given["attention_mask"], ids.shape[1], window)
        found = model(ids, attention_mask=mask, position_ids=given["position_ids"], past_key_values=_cache(given))
        return {"logits": found.logits, **_presents(found.past_key_values)}

    def step(start, end):
        ids = torch.arange(start, end).repeat(2, 1)
        return {"input_ids": ids, "attention_mask": torch.ones(2, end, dtype=torch.int64), "position_ids": ids + 0}

    with torch.no_grad():
        _export(model, call, step(3, 8) | _pasts(call(step(0, 3))), path)
    return path


def _seq2seq(model, folder, merged):
    ids, takes_text = torch.arange(3, 8).repeat(2, 1), model.main_input_name == "input_ids"

    def encode(given):
        mask = {"attention_mask": hiding(given["attention_mask"])} if takes_text else {}
        return {"last_hidden_state": model.get_encoder()(**given | mask)[0]}

    def hiding(kept):
        return (1.0 - kept[:, None, None].float()) * torch.finfo(torch.float32).min

    def decode(given):
        tokens, has_past = given["input_ids"], any("past" in name for name in given)
        cache = transformers.EncoderDecoderCache(_cache(given, ".decoder"), _cache(given, ".encoder"))
        found = model(
            decoder_input_ids=tokens,
            encoder_outputs=transformers.modeling_outputs.BaseModelOutput(given["encoder_hidden_states"]),
            attention_mask=hiding(given["encoder_attention_mask"]) if takes_text else None,
            decoder_attention_mask=torch.zeros(1, 1, 1, 1) if has_past else _mask(tokens >= 0, tokens.shape[1]),
            past_key_values=cache,
        )
        cross = {} if has_past else _presents(cache.cross_attention_cache, ".encoder")
        return {"logits": found.logits, **_presents(cache.self_attention_cache, ".decoder"), **cross}

    content = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    content = content if takes_text else {"input_features": torch.randn(2, 80, 200)}
    encoded = _export(model, encode, content, folder / "encoder_model.onnx")["last_hidden_state"]
    given = {"input_ids": ids[:, :3], "encoder_hidden_states": encoded}
    given |= {"encoder_attention_mask": torch.ones_like(ids)} if takes_text else {}
    first, later = folder / "decoder_model.onnx", folder / "decoder_with_past_model.onnx"
    pasts = _pasts(_export(model, decode, given, first))
    _export(model, decode, given | {"input_ids": ids[:, 3:4]} | pasts, later)
    return _merge(first, later, folder / "decoder_model_merged.onnx") if merged else first


def _merge(first, later, path):
    """One `If`, whose cached branch gives nothing for the encoder's keys and values. The two files are deleted."""
    helper, (plain, cached) = onnx.helper, (onnx.load(each).graph for each in (first, later))
    opsets, empty = onnx.load(first).opset_import, onnx.numpy_helper.from_array(np.zeros((0, 1, 1, 1), np.float32))
    given = {each.name for each in cached.output}
    cached.node.extend(
        helper.make_node("Constant", [], [each.name], value=empty) for each in plain.output if each.name not in given
    )
    branches = {
        name: helper.make_graph(graph.node, name, [], plain.output, graph.initializer)
        for name, graph in (("then_branch", cached), ("else_branch", plain))
    }
    switch = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    inputs = {each.name: each for each in (*cached.input, *plain.input, switch)}
    choice = helper.make_node("If", [switch.name], [each.name for each in plain.output], "optimum::if", **branches)
    graph = helper.make_graph([choice], "merged", inputs.values(), plain.output)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    first.unlink(), later.unlink()
    return path
