"""GGUF files against their Hugging Face folder, and against each other. One check covers a folder of them."""

import shutil

import numpy as np
import pytest

import configured
from language import building
from language.gguf_building import WIDE, finish, gguf, permuted, quantize, spoil, write
from paritop.backends.llama_cpp.backend import BACKEND
from paritop.core.runtime_options import RuntimeOptions
from paritop.errors import UnavailableError
from paritop.results import Verdict


def by_stem(folder):
    return {each.converted.rpartition("/")[2].partition(".")[0]: each for each in configured.check(folder).results}


def unpermuted(heads):
    return lambda rows: rows[permuted(np.arange(len(rows)), heads).argsort()]


def assert_faithful(result):
    """Random weights have no favourite tokens, so their rounding may cost too much."""
    assert result.first_divergence is None, result.message
    assert result.verdict is Verdict.PASS or [each.kind for each in result.findings] == ["accumulates"], result.message
    assert not result.untested


def assert_fault(result, module, kind, words):
    assert (result.verdict, result.first_divergence and result.first_divergence.module) == (Verdict.FAIL, module)
    assert result.findings[0].kind == kind
    assert words in result.findings[0].message


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    rope = {"rope_type": "default", "rope_theta": 50000.0}
    return building.source(tmp_path_factory.mktemp("llama") / "original", rope_parameters=rope, **WIDE)


@pytest.fixture(scope="module")
def llama(original):
    def made(name, kind="Q8_0", **changes):
        return write(original, original.parent / "export" / f"{name}.gguf", kind, **changes)

    made("f16", "F16")
    made("q4", "Q4_K_M")
    made("split", "F16", split_max_tensors=8, small_first_shard=True)
    made("base", settings={"rope.freq_base": 20000.0})
    made("epsilon", settings={"attention.layer_norm_rms_epsilon": 1e-5})
    made("unpermuted", "Q4_K_M", tensors={"blk.1.attn_q.weight": unpermuted(4)})
    made("key_heads", tensors={f"blk.{at}.attn_k.weight": lambda x: permuted(unpermuted(2)(x), 4) for at in (0, 1)})
    made("tied", tensors={"output.weight": lambda rows: None})
    made("scaled", tensors={"blk.1.ffn_down.weight": lambda rows: rows * 1.02})
    made("all_scaled", tensors={f"blk.{at}.ffn_down.weight": lambda rows: rows * 2 for at in (0, 1)})
    noise = np.random.default_rng(0).normal(0, 0.001, (256, 256))
    made("other_lora", "Q4_K_M", tensors={"blk.1.attn_output.weight": lambda rows: rows + noise})
    scales = np.random.default_rng(0).lognormal(0, 0.5, 256)
    awq = {"ffn_up": lambda rows: rows / scales[:, None], "ffn_down": lambda rows: rows * scales}
    made("awq", tensors={f"blk.{at}.{name}.weight": each for at in (0, 1) for name, each in awq.items()})
    spoil(made("unread_row", "Q4_K_M"), "token_embd.weight", lambda rows: rows[300].fill(0))
    return by_stem(original.parent)


@pytest.mark.parametrize("name", ["f16", "q4", "split-00001-of-00004"])
def test_a_right_file_is_faithful(llama, name):
    assert_faithful(llama[name])


@pytest.mark.parametrize(
    ("name", "module", "kind", "words"),
    [
        ("base", "model.layers.0.self_attn", "rope", "20,000, where the source has 50,000"),
        ("epsilon", "model.layers.0.input_layernorm", "epsilon", "1e-05, where the source has 1e-06"),
        ("unpermuted", "model.layers.1.self_attn", "rope", "rows of blk.1.attn_q.weight are not permuted"),
        ("key_heads", "model.layers.0.self_attn", "rope", "blk.0.attn_k.weight and blk.1.attn_k.weight"),
        ("tied", "lm_head", "weights", "does not tie its embeddings"),
        ("scaled", "model.layers.1.mlp.down_proj", "weights", "times 1.02"),
        ("all_scaled", "model.layers.0.mlp", "weights", "times 2"),
        ("unread_row", "model.embed_tokens", "weights", "first in row 300"),
    ],
)
def test_a_fault_has_its_module_and_its_cause(llama, name, module, kind, words):
    assert_fault(llama[name], module, kind, words)


@pytest.mark.parametrize(("name", "words"), [("other_lora", "blk.1.attn_output.weight"), ("awq", "cannot tell how")])
def test_weights_of_unknown_origin_neither_pass_nor_fail(llama, name, words):
    assert llama[name].verdict is Verdict.INCONCLUSIVE
    assert words in llama[name].message


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    factors = {"short_factor": [1.1] * 32, "long_factor": np.linspace(1, 8, 32).tolist()}
    longrope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 64, **factors}
    kinds = {
        "gemma2": WIDE | {"head_dim": 64, "query_pre_attn_scalar": 64, "sliding_window": 24},
        "gpt2": {"n_embd": 256, "initializer_range": 0.04},
        "mixtral": WIDE | {"num_local_experts": 3},
        "mistral": WIDE | {"sliding_window": 48},
        "phi3": WIDE | {"rope_parameters": longrope, "original_max_position_embeddings": 64},
    }
    kinds["gemma2"]["tie_word_embeddings"], folder = True, tmp_path_factory.mktemp("families")
    for seed, (kind, settings) in enumerate(kinds.items()):
        write(building.source(folder / kind, kind, seed, **settings), folder / kind / f"{kind}.gguf", "Q8_0")
    write(folder / "phi3", folder / "phi3/factors.gguf", tensors={"rope_factors_long.weight": np.ones_like})
    expert = shutil.copy(folder / "mixtral/mixtral.gguf", folder / "mixtral/expert.gguf")
    spoil(expert, "blk.1.ffn_up_exps.weight", lambda rows: rows[2, 5].fill(0))
    windowed = building.source(folder / "windowed", "phi3", 9, sliding_window=48, **WIDE)
    write(windowed, windowed / "ignored_window.gguf")
    return by_stem(folder)


@pytest.mark.parametrize("name", ["gemma2", "gpt2", "mixtral", "phi3"])
def test_what_llama_cpp_does_on_purpose_is_faithful(families, name):
    assert_faithful(families[name])


def test_faults_of_other_families(families):
    assert_fault(families["mistral"], "model.layers.0.self_attn", "window", "48 tokens is lost")
    assert_fault(families["factors"], "model.rotary_emb", "rope", "rope_factors_long.weight")
    assert_fault(families["expert"], "model.layers.1.mlp.experts", "weights", "row 5 of expert 2")


def test_a_window_that_llama_cpp_ignores_is_not_the_files_fault(families):
    assert_fault(families["ignored_window"], "model.layers.0.self_attn", "window", "llama.cpp ignores")
    assert "The file is right, but llama.cpp is not" in families["ignored_window"].message


def test_a_gguf_is_the_source_of_its_quantizations(original, tmp_path):
    quantize(write(original, tmp_path / "model-F16.gguf"), tmp_path / "model-Q4_K_M.gguf", "Q4_K_M")
    write(original, tmp_path / "model-Q8_0.gguf", "Q8_0", settings={"rope.freq_base": 20000.0})
    write(original, tmp_path / "model-Q6_K.gguf", "Q6_K", tensors={"blk.1.attn_q.weight": unpermuted(4)})
    found = by_stem(tmp_path)
    assert {each.source for each in found.values()} == {"model-F16.gguf"}
    assert_faithful(found["model-Q4_K_M"])
    assert_fault(found["model-Q8_0"], None, "rope", "rope.freq_base is 20000, where the source has 50000")
    assert_fault(found["model-Q6_K"], None, "weights", "blk.1.attn_q.weight")


def test_the_cache_survives_a_larger_context(original, tmp_path):
    model, ids = BACKEND.load(write(original, tmp_path / "a.gguf", "F32"), RuntimeOptions()), np.arange(1300) % 500
    steps = ({"input_ids": each[None], "logits_to_keep": np.array([600])} for each in (ids[:100], ids[100:]))
    logits = [model.run("decoder", each, ["logits"])[0] for each in steps][-1]
    expected = building.load(original)(building.torch.tensor(ids[None])).logits[:, -600:].detach()
    np.testing.assert_allclose(logits, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("architecture", "kind", "words"),
    [
        ("clip", "mmproj", "projector"),
        ("llama", "adapter", "LoRA"),
        ("llama", "", "only a vocabulary"),
        ("bert", "model", "not generate"),
    ],
)
def test_what_is_no_decoder_is_refused_plainly(tmp_path, architecture, kind, words):
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", architecture)
    writer.add_causal_attention(architecture != "bert")
    if kind:
        writer.add_type(kind)
        writer.add_tensor("token_embd.weight", np.zeros((4, 4), np.float32))
    finish(writer)
    with pytest.raises(UnavailableError, match=words):
        BACKEND.describe(tmp_path / "a.gguf")


@pytest.mark.parametrize("kept", [10, 3000, -1000])
def test_a_file_that_is_cut_short_says_so(original, tmp_path, kept):
    path = write(original, tmp_path / "a.gguf")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="cut short"):
        BACKEND.describe(path)
