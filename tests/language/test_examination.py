"""The four questions on stepped pairs. One check covers all the exports of a source."""

import shutil
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import configured
import converting
import paritop
from language import building
from tiny import Listener


def edited(path, name, change):
    """A copy of an export, in which `change` has rewritten the graph of this file."""
    folder = shutil.copytree(path.parent, path.parent.with_name(name))
    model = onnx.load(path)
    change(model.graph)
    onnx.save(model, folder / path.name)
    (folder / f"{path.name}.data").unlink(missing_ok=True)
    return folder / path.name


def constant(name, change):
    def edit(graph):
        (tensor,) = (each for each in graph.initializer if name in each.name)
        tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor).copy()), tensor.name))

    return edit


def attribute(node_name, **values):
    def edit(graph):
        for node in (each for each in graph.node if node_name in each.name):
            for each in node.attribute:
                if each.name in values:
                    each.CopyFrom(onnx.helper.make_attribute(each.name, values[each.name]))

    return edit


def at(place, change):
    def edit(values):
        values[place] = change(values[place])
        return values

    return edit


def changed(original, change):
    model = building.load(original)
    change(model)
    return model


def int8(path, name):
    from onnxruntime.quantization import quantize_dynamic

    folder = shutil.copytree(path.parent, path.parent.with_name(name))
    for each in folder.glob("*.onnx"):
        quantize_dynamic(each, each, op_types_to_quantize=["MatMul", "Gather"], extra_options={"EnableSubgraph": True})


def fp16(path, name):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    folder = shutil.copytree(path.parent, path.parent.with_name(name))
    onnx.save(convert_float_to_float16(onnx.load(path)), folder / path.name)


def equalise(undone, model):
    """As AWQ does, which has the norm before these kernels undo their factors."""
    block, factors = model.model.layers[1], building.torch.linspace(0.5, 2, 64)
    block.post_attention_layernorm.weight.data /= factors**undone
    for each in (block.mlp.gate_proj, block.mlp.up_proj):
        each.weight.data *= factors


def by_folder(folder):
    return {each.converted.partition("/")[0]: each for each in configured.check(folder).results}


def llama(folder):
    original = building.source(folder / "original", rope_parameters={"rope_type": "default", "rope_theta": 50000.0})
    plain, small = building.genai(original, folder / "genai"), building.genai(original, folder / "int4", "int4")
    edited(plain, "cos_tail", constant("cos_cache", at(slice(500, None), np.zeros_like)))
    edited(plain, "unread_row", constant("embed_tokens", at(300, np.negative)))
    edited(plain, "faint", constant("layers.1.mlp.down_proj", lambda each: each * np.float32(1.0001)))
    edited(small, "int4_epsilon", attribute("layers.1/post_attention_layernorm", epsilon=1e-3))
    edited(small, "int4_scales", constant("layers.1.mlp.up_proj.MatMul.weight_scale", lambda each: each * 1.25))
    edited(small, "int4_pairing", attribute("layers.1/attn", rotary_interleaved=1))
    edited(small, "int4_window", attribute("layers.1/attn", local_window_size=100))
    fp16(exported := building.optimum(original, folder / "optimum"), "fp16")
    int8(exported, "int8")
    for name, undone in (("awq", 1.0), ("awq_not_undone", 0.0)):
        tuned = building.optimum(original, folder / name, changed(original, partial(equalise, undone)))
        converting.int4(onnx.load(tuned), tuned)
    base = building.load(original, rope_parameters={"rope_type": "default", "rope_theta": 10000.0})
    building.optimum(original, folder / "base", base)
    tied = changed(original, lambda model: setattr(model.lm_head, "weight", model.model.embed_tokens.weight))
    building.optimum(original, folder / "tied", tied)
    stateful = building.openvino(original, folder / "openvino")
    swapped = shutil.copytree(stateful.parent, folder / "state") / stateful.name
    start, names = 'type="Assign" version="opset6">\n\t\t\t<data variable_id="', "past_key_values.1.{0}present.1.{0}"
    text = swapped.read_text()
    for old, new in (("key", "other"), ("value", "key"), ("other", "value")):
        text = text.replace(start + names.format(old), start + names.format(new))
    swapped.write_text(text)


def mistral(folder):
    original = building.source(folder / "original", "mistral", sliding_window=150)
    built = building.genai(original, folder / "built", "int4")
    for name, size in (("int4", 150), ("int4_window", -1), ("int4_wider", 151)):
        edited(built, name, attribute("attn", local_window_size=size))
    shutil.rmtree(built.parent)


def gpt2(folder):
    original = building.source(folder / "original", "gpt2")
    int8(building.optimum(original, folder / "optimum"), "int8")
    unbiased = changed(original, lambda model: model.transformer.h[1].attn.c_proj.bias.data.zero_())
    int8(building.optimum(original, folder / "bias", unbiased), "int8_bias")
    building.optimum(original, folder / "gelu", building.load(original, activation_function="gelu"))


def softmax_axis(index):
    def edit(graph):
        cached = next(each.g for each in graph.node[0].attribute if each.name == "then_branch")
        [node for node in cached.node if node.op_type == "Softmax"][index].attribute[0].i = 1

    return edit


def t5(folder):
    original = building.source(folder / "original", "t5", max_position_embeddings=200)
    building.optimum(original, folder / "separate", merged=False)
    merged = building.optimum(original, folder / "merged")
    int8(edited(merged, "cross", softmax_axis(3)), "int8_cross")
    loose = changed(
        original, lambda model: setattr(model.encoder.block[1].layer[1].layer_norm, "variance_epsilon", 1e-2)
    )
    building.optimum(original, folder / "encoder", loose, merged=False)


def whisper(folder):
    original = building.source(folder / "original", "whisper")
    int8(merged := building.optimum(original, folder / "merged"), "int8")
    edited(merged, "cached", softmax_axis(2))
    scaled = changed(original, lambda model: model.model.encoder.conv2.weight.data.mul_(1.05))
    int8(building.optimum(original, folder / "conv", scaled), "int8_conv")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    known = {}

    def of(build):
        if build not in known:
            build(folder := tmp_path_factory.mktemp(build.__name__))
            known[build] = by_folder(folder)
        return known[build]

    return of


RIGHT = {
    llama: ("genai", "optimum", "openvino", "fp16", "int8", "int4", "awq"),
    mistral: ("int4",),
    gpt2: ("optimum", "int8"),
    t5: ("merged", "separate"),
    whisper: ("merged", "int8"),
}
WRONG = [
    (llama, "cos_tail", "model.rotary_emb", "from position 500 on"),
    (llama, "unread_row", "model.embed_tokens", "in row 300"),
    (llama, "faint", "model.layers.1.mlp.down_proj", None),
    (llama, "int4_epsilon", "model.layers.1.post_attention_layernorm", "an epsilon of 0.001"),
    (llama, "int4_scales", "model.layers.1.mlp.up_proj", "differs from the source's"),
    (llama, "int4_pairing", "model.layers.1.self_attn", "RoPE turns neighbouring features"),
    (llama, "int4_window", "model.layers.1.self_attn", None),
    (llama, "awq_not_undone", "model.layers.1.mlp.gate_proj", "differs from the source's"),
    (llama, "base", "model.layers.0.self_attn", "RoPE's base is 10,000, where the source has 50,000"),
    (llama, "tied", "lm_head", "does not tie its embeddings"),
    (llama, "state", "model.layers.1.self_attn", "The cache of block 1 holds its keys as values"),
    (mistral, "int4_window", "model.layers.0.self_attn", "The sliding window of 150 tokens is lost"),
    (mistral, "int4_wider", "model.layers.0.self_attn", "has 151 tokens, where the source has 150"),
    (gpt2, "bias", "transformer.h.1.attn.c_proj", "transformer.h.1.attn.c_proj.bias is lost"),
    (gpt2, "int8_bias", "transformer.h.1.attn.c_proj", "transformer.h.1.attn.c_proj.bias is lost"),
    (gpt2, "gelu", "transformer.h.0.mlp.act", "It applies GELU, where the source has gelu_new"),
    (t5, "cross", "decoder.block.1.layer.1.EncDecAttention", "is taken over axis 1"),
    (t5, "int8_cross", "decoder.block.1.layer.1.EncDecAttention", "is taken over axis 1"),
    (t5, "encoder", "encoder.block.1.layer.1.layer_norm", "an epsilon of 0.01"),
    (whisper, "cached", "model.decoder.layers.1.self_attn", "is taken over axis 1"),
    (whisper, "int8_conv", "model.encoder.conv2", None),
]


@pytest.mark.parametrize(("build", "name"), [(build, name) for build, names in RIGHT.items() for name in names])
def test_nothing_is_blamed_in_a_right_export(results, build, name):
    result = results(build)[name]
    assert result.first_divergence is None and not result.outputs_only, result.message
    assert result.passed or result.reason in ("costly", "untested"), result.message


@pytest.mark.parametrize(("build", "name", "module", "cause"), WRONG)
def test_a_fault_is_placed_on_its_module(results, build, name, module, cause):
    result = results(build)[name]
    assert result.verdict == "fail" and result.first_divergence, (result.message, result.notes)
    assert result.first_divergence.module == module, result.message
    assert [cause in each.message for each in result.findings] == [True] * bool(cause), result.findings


def test_a_pinned_module_is_listed_and_changes_no_verdict(tmp_path):
    building.optimum(building.source(tmp_path / "original"), tmp_path / "export")
    result = configured.only(tmp_path, settings=paritop.Settings(devices=(), layers=["model.layers.1.mlp.up_proj"]))
    (pinned,) = (each for each in result.layers if each.pinned)
    assert result.passed and pinned.module == "model.layers.1.mlp.up_proj" and pinned.snr_db > 110


async def test_a_modules_values_can_be_read(tmp_path):
    building.optimum(building.source(tmp_path / "original"), tmp_path / "export")
    settings = paritop.Settings(devices=(), layers=["model.layers.1.mlp.up_proj"])
    async with paritop.Engine(tmp_path, settings, watch=False) as engine:
        await Listener(engine).round()
        (result,) = engine.report().results
        (pinned,) = (each for each in result.layers if each.pinned)
        (found,) = (await engine.values(result.cell, 0, pinned.source)).tensors
    assert found.source.shape[found.channel_axis] == 128
    np.testing.assert_allclose(found.converted, found.source, atol=1e-5)


def test_the_last_bit_of_ropes_angles_is_not_held_against_the_kernels(tmp_path):
    original = building.source(tmp_path / "original", max_position_embeddings=131072, num_attention_heads=2)
    building.openvino(original, tmp_path / "export")
    assert configured.only(tmp_path).passed


def test_a_source_without_modules_still_tells_rounding_from_a_fault(tmp_path):
    original = building.source(tmp_path / "original")
    building.genai(original, tmp_path / "pair" / "source")
    for name, epsilon in (("int4", 1e-6), ("wrong", 1e-2)):
        path = building.optimum(original, tmp_path / "pair" / name, building.load(original, rms_norm_eps=epsilon))
        converting.int4(onnx.load(path), path)
    configured.configure(
        tmp_path / "pair",
        "".join(
            f'[[pair]]\nsource = "source/model.onnx"\nconverted = "{name}/model.onnx"\n' for name in ("int4", "wrong")
        ),
    )
    found = by_folder(tmp_path / "pair")
    assert found["int4"].passed and not found["int4"].outputs_only, found["int4"].message
    configured.expect(found["wrong"], "fail", "Its graph is wrong")
