"""A decoder of one attention layer, stepped through its cache."""

import numpy as np
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

from configured import expect, noise, only
from data.support import WORDS, colour_photos, run, with_data, word_tokenizer
from tiny import write

GRAPH = """(int64[1,n] input_ids, int64[1,total] attention_mask, int64[1,n] position_ids,
            float[1,1,past,8] "past_key_values.0.key") => (float[1,n,8] logits, float[1,1,total,8] "present.0.key") {{
    words = Gather(table, input_ids) places = Gather(positions, position_ids) x = Add(words, places)
    new = Unsqueeze(x, one) keys = Concat<axis=2>("past_key_values.0.key", new) "present.0.key" = {kept}
    turned = Transpose<perm=[0,1,3,2]>(keys) scores = MatMul(new, turned)
    mask = Cast<to=1>(attention_mask) masked = Mul(scores, mask) weights = Softmax(masked)
    mixed = MatMul(weights, keys) flat = Squeeze(mixed, one) both = Add(flat, x) logits = MatMul(both, head)
}}"""


def decoder(path, kept="Identity(keys)", head=None):
    constants = {"table": noise(8, 8), "positions": noise(64, 8, seed=1), "one": [1]}
    return write(path, GRAPH.format(kept=kept), head=noise(8, 8, seed=2) if head is None else head, **constants)


def choices(path, prompt, forced=None):
    past, new, chosen = np.zeros((1, 1, 0, 8), np.float32), prompt, []
    for step in range(16):
        seen = past.shape[2]
        inputs = {"input_ids": [new], "attention_mask": [[1] * (seen + len(new))], "past_key_values.0.key": past}
        logits, past = run(path, **inputs, position_ids=[list(range(seen, seen + len(new)))])
        chosen.append(int(logits[0, -1].argmax()))
        new = [(forced or chosen)[step]]
    return chosen


def test_a_faithful_decoder_passes_with_no_data(tmp_path):
    decoder(tmp_path / "model.onnx"), decoder(tmp_path / "model_opt.onnx")
    result = only(tmp_path)
    assert result.passed and result.task is None and "through the cache" in result.inputs[0].values


def test_a_wrong_cache_fails_with_no_data(tmp_path):
    decoder(tmp_path / "model.onnx"), decoder(tmp_path / "model_opt.onnx", "Tanh(keys)")
    expect(only(tmp_path), "fail", "present.0.key")


def test_the_agreement_and_the_positions_are_those_of_plain_code(tmp_path):
    head = noise(8, 8, seed=2) / 40
    head[0, 0] = 3  # One large weight leaves few steps for the others.
    source, converted = decoder(tmp_path / "model.onnx", head=head), tmp_path / "model_int8.onnx"
    quantize_dynamic(source, converted, weight_type=QuantType.QUInt8, op_types_to_quantize=["MatMul"])
    word_tokenizer(tmp_path)
    prompts = ["good film", "awful", "meh bad great"]
    (tmp_path / "prompts.txt").write_text("\n".join(prompts))
    ids = [[WORDS.index(word) for word in prompt.split()] for prompt in prompts]
    expected = [choices(source, each) for each in ids]
    same = np.equal(expected, [choices(converted, *each) for each in zip(ids, expected, strict=True)])
    result = with_data(tmp_path, "prompts.txt")
    assert result.task.kind == "generation" and result.headline.startswith("KL ")
    assert result.task.figures["kl"] < 0.1
    assert result.passed and not result.starred  # Its changed tokens were near ties.
    own = with_data(tmp_path, "prompts.txt", 'tolerance = { rule = "task", agreement = 0.95 }')
    assert (own.verdict, own.reason) == ("inconclusive", "within_chance")  # Three prompts are too few to fail.
    assert result.task.agreement == same.mean() < 0.95
    assert [each.sample for each in result.task.changed] == [
        f"prompts.txt:{n + 1}" for n in range(3) if not all(same[n])
    ]
    for each in result.task.changed:
        texts = [" ".join(WORDS[n] for n in choices(model, ids[each.index])) for model in (source, converted)]
        assert (each.position, [each.source, each.converted]) == (same[each.index].argmin(), texts)
        sides = each.written.source, each.written.converted
        assert ["".join(token.text for token in side) for side in sides] == texts
        assert any(token.differs for token in sides[0]) and len(each.written.kl) == len(ids[each.index]) + 15


def quantized(folder, outlier):
    """The larger its one large weight is, the fewer steps the others have."""
    head = noise(8, 8, seed=2) * (1 + outlier // 1000)
    head[0, 0] = outlier
    table = noise(8, 8) * (np.arange(8) > 0)  # Nothing reaches that weight.
    source = write(
        folder / "model.onnx",
        GRAPH.format(kept="Identity(keys)"),
        head=head,
        table=np.float32(table),
        positions=np.float32(noise(64, 8, seed=1) * (np.arange(8) > 0)),
        one=[1],
    )
    quantize_dynamic(source, folder / "model_int8.onnx", weight_type=QuantType.QUInt8, op_types_to_quantize=["MatMul"])
    word_tokenizer(folder)
    ids = np.random.default_rng(0).integers(2, 8, (30, 6))
    (folder / "texts.txt").write_text("\n".join(" ".join(WORDS[n] for n in row) for row in ids))
    return ids


def test_the_figures_are_those_of_plain_code(tmp_path):
    ids, rows = quantized(tmp_path, 40), []
    for row in ids:
        inputs = {"input_ids": [row], "attention_mask": [[1] * 6], "position_ids": [list(range(6))]}
        inputs["past_key_values.0.key"] = np.zeros((1, 1, 0, 8), np.float32)
        sides = (np.float64(run(tmp_path / name, **inputs)[0][0, :-1]) for name in ("model.onnx", "model_int8.onnx"))
        p, q = (each - np.logaddexp.reduce(each, axis=1, keepdims=True) for each in sides)
        losses = (-each[range(5), row[1:]] for each in (p, q))
        rows.append([(np.exp(p) * (p - q)).sum(1), p.argmax(1) == q.argmax(1), *losses])
    kl, same_top, *losses = np.mean(rows, axis=(0, 2))
    task = with_data(tmp_path, "texts.txt").task
    found = [task.figures[key] for key in ("kl", "same_top", "source_perplexity", "converted_perplexity")]
    assert found == pytest.approx([kl, same_top, *np.exp(losses)], 1e-4)
    assert task.figures["kl_p99"] == pytest.approx(np.percentile(np.array(rows)[:, 0], 99), 1e-4)
    assert task.kl_by_position[:5] == pytest.approx(np.mean(rows, axis=0)[0], 1e-2) and len(task.kl_by_position) == 21
    assert min(task.figures["source_tokens_per_second"], task.figures["converted_tokens_per_second"]) > 0


@pytest.mark.parametrize(
    ("outlier", "tolerance", "verdict"),
    [
        (40, "", "pass"),
        (40, "kl = 0.001", "fail"),
        (250, "", "inconclusive"),
        (250, "kl = 1", "pass"),
        (3000, "", "fail"),
    ],
)
def test_a_faithful_decoder_is_judged_by_its_kl_divergence(tmp_path, outlier, tolerance, verdict):
    quantized(tmp_path, outlier)
    result = with_data(tmp_path, "texts.txt", tolerance and f'tolerance = {{ rule = "task", {tolerance} }}')
    assert result.verdict == verdict and result.headline.startswith("KL ") and "dB" not in result.message


def test_the_shipped_passages_are_not_the_users_data_and_fail_nothing(tmp_path):
    quantized(tmp_path, 3000)
    result = only(tmp_path)
    assert (result.verdict, result.reason) == ("inconclusive", "costly") and "own passages" in result.message
    assert result.task.figures["kl"] > 0.15 and result.data is None and result.generated_inputs


def test_logits_that_are_shifted_as_a_whole_are_the_same(tmp_path):
    decoder(tmp_path / "model.onnx")
    graph = GRAPH.replace("logits = MatMul(both, head)", "raw = MatMul(both, head) logits = LogSoftmax(raw)")
    constants = {"table": noise(8, 8), "positions": noise(64, 8, seed=1), "one": [1], "head": noise(8, 8, seed=2)}
    write(tmp_path / "model_opt.onnx", graph.format(kept="Identity(keys)"), **constants)
    result = only(tmp_path)
    assert result.passed and result.headline == "KL 0"


def test_pictures_are_no_data_for_it(tmp_path):
    decoder(tmp_path / "model.onnx"), decoder(tmp_path / "model_opt.onnx"), colour_photos(tmp_path / "photos")
    expect(with_data(tmp_path, "photos"), "inconclusive", "photos holds pictures")
