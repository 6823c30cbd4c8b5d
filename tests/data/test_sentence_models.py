"""Embeddings are pooled as sentence-transformers' files say."""

import json

import numpy as np
import pytest

from configured import noise
from data.support import WORDS, in_fp16, save_json, with_data, word_tokenizer
from paritop.data.data_set import DataItem, DataKind
from paritop.data.model_card import ModelCard, files_beside
from paritop.errors import ModelError
from paritop.tasks.embedding import EmbeddingScorer
from paritop.tasks.scorer import ScoredSample
from tiny import write

TOKENS = np.float32([[1, 8], [2, 0], [6, 1]])


def modules(folder, *later, **pooling):
    kinds = ("Transformer", "Pooling", *later)
    listed = [
        {"path": f"{at}_{kind}" * bool(at), "type": f"sentence_transformers.models.{kind}"}
        for at, kind in enumerate(kinds)
    ]
    save_json(folder / "1_Pooling/config.json", **pooling)
    (folder / "modules.json").write_text(json.dumps(listed))
    return ModelCard.read(files_beside([folder / "onnx"]), {})


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({}, [3, 3]),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, [1, 8]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, [6, 8, 3, 3]),
        ({"pooling_mode": "lasttoken"}, [6, 1]),
        ({"pooling_mode": ["weightedmean", "mean_sqrt_len_tokens"]}, [23 / 6, 11 / 6, 27**0.5, 27**0.5]),
    ],
)
def test_poolings(tmp_path, pooling, expected):
    assert modules(tmp_path, **pooling).sentence_model().embed(TOKENS) == pytest.approx(expected)


def test_a_dense_layer_follows_unless_it_is_a_pickle(tmp_path):
    save_json(tmp_path / "2_Dense/config.json", activation_function="torch.nn.modules.activation.Tanh")
    assert modules(tmp_path, "Dense", "Normalize").sentence_model().unknown == "2_Dense"
    weights = {"linear.weight": np.float32([[0.1, 0], [0, -0.1]]), "linear.bias": np.float32([0.2, 0])}
    pytest.importorskip("safetensors.numpy").save_file(weights, tmp_path / "2_Dense/model.safetensors")
    vector = np.tanh([0.5, -0.3])
    embedded = modules(tmp_path, "Dense", "Normalize").sentence_model().embed(TOKENS)
    assert embedded == pytest.approx(vector / np.linalg.norm(vector))


def test_a_pooling_that_is_missing_is_named(tmp_path):
    card = modules(tmp_path)
    (tmp_path / "1_Pooling/config.json").unlink()
    with pytest.raises(ModelError, match=r"1_Pooling/config\.json is missing beside the model"):
        card.sentence_model()


def scored(card, spoilt):
    """Of 40 texts of 100 tokens, only those tokens are spoilt."""
    scorer, source = EmbeddingScorer(card, DataKind.TEXTS), noise(40, 1, 1, 8) + noise(40, 1, 100, 8) / 10
    converted = source.copy()
    converted[:, :, spoilt] = source[::-1, :, spoilt] * np.random.default_rng(1).choice([-1, 1], (40, 1, 1, 8))
    for index, sides in enumerate(zip(source, converted, strict=True)):
        scorer.add(ScoredSample(index=index, item=DataItem("", ("",)), source=sides[:1], converted=sides[1:]))
    return scorer.result()[0], scorer.too_few_samples


def test_the_pooling_decides_what_is_lost(tmp_path):
    assert scored(modules(tmp_path, pooling_mode="mean"), slice(1))[0].agreement > 0.99
    task, _ = scored(modules(tmp_path, pooling_mode="cls"), slice(1))
    assert task.agreement < 0.5 and task.summary.endswith("by the first token, as modules.json says")


@pytest.mark.parametrize("spoilt", [slice(1), slice(1, None)])
def test_a_guessed_pooling_neither_passes_nor_fails(spoilt):
    task, why_no_pass = scored(ModelCard(), spoilt)
    assert task.agreement > 0.99 and why_no_pass.startswith("Nothing says how its tokens are pooled")
    assert scored(ModelCard(), slice(None))[0].agreement < 0.5


def test_a_check_reads_the_files_one_folder_up(tmp_path):
    word_tokenizer(tmp_path)
    modules(tmp_path, pooling_mode="lasttoken")
    save_json(tmp_path / "config.json", max_position_embeddings=64)
    save_json(tmp_path / "sentence_bert_config.json", max_seq_length=2, do_lower_case=True)
    graph = (
        "(int64[1,n] input_ids) => (float[1,n,4] last_hidden_state) { last_hidden_state = Gather(table, input_ids) }"
    )
    in_fp16(write(tmp_path / "onnx/model.onnx", graph, table=noise(len(WORDS), 4)), tmp_path / "onnx/model_fp16.onnx")
    (tmp_path / "lines.txt").write_text("\n".join(f"film {word.upper()} meh" for word in WORDS[2:]))
    result = with_data(tmp_path, "lines.txt")
    assert "lower case, tokenized by tokenizer.json, at most 2 tokens each (sentence_bert" in result.data.preprocessing
    assert result.task.summary.endswith("by the last token, as modules.json says")
