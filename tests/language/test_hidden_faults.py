"""Faults that an allowance or a missing test could hide, beside right exports that look much like them."""

import shutil

import onnx
import pytest

import configured
import converting
from language import building
from language.test_examination import by_folder, edited

torch = building.torch


def rescaled(model, spread):
    """As AWQ does in every block. A norm undoes the factors of the kernels after it, and up_proj those of down_proj."""
    torch.manual_seed(1)
    for block in model.model.layers:
        attention, mlp = block.self_attn, block.mlp
        for before, kernels in (
            (block.input_layernorm, (attention.q_proj, attention.k_proj, attention.v_proj)),
            (block.post_attention_layernorm, (mlp.gate_proj, mlp.up_proj)),
            (mlp.up_proj, (mlp.down_proj,)),
        ):
            factors = (spread * torch.randn(len(before.weight))).exp()
            before.weight.data /= factors if before.weight.ndim == 1 else factors[:, None]
            for each in kernels:
                each.weight.data *= factors
    return model


@pytest.fixture(scope="module")
def awq(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awq")
    original = building.source(folder / "original")
    models = {f"by_{spread}": rescaled(building.load(original), spread) for spread in (0.03, 0.1, 0.4)}
    models |= {name: rescaled(building.load(original), 0.4) for name in ("epsilon", "half_undone")}
    models["epsilon"].model.norm.variance_epsilon = 1e-2
    models["half_undone"].model.layers[1].mlp.gate_proj = building.load(original).model.layers[1].mlp.gate_proj
    for name, model in models.items():
        path = building.optimum(original, folder / name, model)
        converting.int4(onnx.load(path), path)
    return by_folder(folder)


@pytest.mark.parametrize("spread", [0.03, 0.1, 0.4])
def test_factors_that_cancel_are_faithful_however_small(awq, spread):
    assert awq[f"by_{spread}"].passed, awq[f"by_{spread}"].message


def test_rescaled_weights_hide_no_fault(awq):
    configured.expect(awq["epsilon"], "fail", "model.norm")
    assert "an epsilon of 0.01" in awq["epsilon"].findings[0].message
    configured.expect(awq["half_undone"], "fail", "model.layers.1")


def test_a_cache_that_holds_only_its_window_is_stepped(tmp_path):
    settings = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 24}
    path = building.genai(building.source(tmp_path / "original", "gemma2", **settings), tmp_path / "right")

    def widen(graph):
        attributes = [each for node in graph.node for each in node.attribute]
        assert any(each.name == "sliding_window_cache" for each in attributes)
        next(each for each in attributes if each.name == "local_window_size" and each.i > 0).i = 25

    edited(path, "wider", widen)
    found = by_folder(tmp_path)
    assert found["right"].passed, found["right"].message
    assert "has 25 tokens, where the source has 24" in found["wider"].findings[0].message


class Unpositioned(torch.nn.Module):
    """Bloom takes no positions, and counts them along its mask."""

    def __init__(self, model, ignores_padding):
        super().__init__()
        self.model, self.ignores_padding = model, ignores_padding

    def forward(self, input_ids, attention_mask):
        body = self.model.transformer
        kept = attention_mask.clamp(min=1) if self.ignores_padding else attention_mask
        alibi = body.build_alibi_tensor(kept, body.num_heads, torch.float32)
        hidden = body.word_embeddings_layernorm(body.word_embeddings(input_ids))
        for block in body.h:
            hidden = block(hidden, alibi=alibi, attention_mask=building._mask(kept, input_ids.shape[1]))[0]
        return self.model.lm_head(body.ln_f(hidden))


def test_padding_is_tried_where_neither_side_takes_positions(tmp_path):
    original, ids = building.source(tmp_path / "original", "bloom"), torch.arange(3, 8).repeat(2, 1)
    for name in ("right", "unmasked"):
        folder = shutil.copytree(original, tmp_path / name, ignore=shutil.ignore_patterns("*.safetensors"))
        model = Unpositioned(building.load(original), name == "unmasked")
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        building._export(model, lambda given, run=model: {"logits": run(**given)}, inputs, folder / "model.onnx")
    found = by_folder(tmp_path)
    assert found["right"].passed, found["right"].message
    configured.expect(found["unmasked"], "fail", "padding on the left")


def test_an_overlooked_setting_is_named(tmp_path):
    original = building.source(tmp_path / "original", "gpt_neox")
    rope = {"rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": 1.0}
    causes = {
        "use_parallel_residual set to false": {"use_parallel_residual": False},
        "RoPE turns 100% of each head, where the source turns 25%": {"rope_parameters": rope},
    }
    for at, settings in enumerate(causes.values()):
        building.optimum(original, tmp_path / str(at), building.load(original, **settings))
    found = by_folder(tmp_path)
    for at, words in enumerate(causes):
        assert words in found[str(at)].findings[0].message
        assert "paritop's own passages" in found[str(at)].failing_input.description


def test_a_ggufs_settings_are_held_against_the_sources(tmp_path):
    """The allowance for llama.cpp's table of GELU is wider than what a soft cap does to small logits."""
    from language.gguf_building import write

    original = building.source(tmp_path / "original", "gemma2", head_dim=16, query_pre_attn_scalar=16)
    write(original, tmp_path / "cap" / "a.gguf", "Q8_0", settings={"final_logit_softcapping": 31.0})
    write(original, tmp_path / "short" / "b.gguf", "Q8_0", settings={"context_length": 128})
    found = by_folder(tmp_path)
    assert found["cap"].verdict == "fail"
    assert found["cap"].findings[0].message == "Its final_logit_softcapping is 31, where the source has 30"
    assert found["short"].passed
    assert "Its context_length is 128 tokens, where the source takes 512." in found["short"].notes
