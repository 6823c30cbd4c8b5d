"""A decoder of one attention layer, stepped through its cache."""

import numpy as np
from onnxruntime.quantization import QuantType, quantize_dynamic

from configured import expect, noise, only
from data.support import WORDS, run, with_data, word_tokenizer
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
    assert (result.verdict, result.task.kind) == ("inconclusive", "generation")  # Three prompts are too few to fail.
    assert result.task.agreement == same.mean() < 0.95
    assert [each.sample for each in result.task.changed] == [
        f"prompts.txt:{n + 1}" for n in range(3) if not all(same[n])
    ]
    for each in result.task.changed:
        texts = [" ".join(WORDS[n] for n in choices(model, ids[each.index])) for model in (source, converted)]
        assert (each.position, [each.source, each.converted]) == (same[each.index].argmin(), texts)
