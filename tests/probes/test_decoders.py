"""A causal decoder with a cache, a sliding window and rotary positions."""

import numpy as np
import pytest

from configured import expect, noise, only
from data.support import in_fp16, with_data, word_tokenizer
from tiny import write

GRAPH = """(int64[b,s] input_ids, int64[b,t] attention_mask, int64[b,s] position_ids,
    float[b,p,8] "past_key_values.0.key") => (float[b,s,8] logits, float[b,t,8] "present.0.key") {{
    words = Gather(table, input_ids) sizes = Shape(attention_mask) total = Gather(sizes, one)
    own = Shape(input_ids) new = Gather(own, one) seen = Sub(total, new)
    first = Gather(position_ids, zero) at = Range(seen, total, one) every = Range(zero, total, one)
    places = Cast<to=1>({positions}) column = Unsqueeze(places, last) angles = Mul(column, rates) turn = Cos(angles)
    x = Mul(words, turn) "present.0.key" = Concat<axis=1>("past_key_values.0.key", x)
    turned = Transpose<perm=[0,2,1]>("present.0.key") scores = MatMul(x, turned)
    rows = Unsqueeze(at, last) back = Sub(rows, every) causal = GreaterOrEqual(back, zero) near = Less(back, window)
    band = And(causal, {band}) real = Cast<to=9>(attention_mask) keys = Unsqueeze(real, second) open = And(band, {keys})
    masked = Where(open, scores, low) weights = Softmax(masked) mixed = MatMul(weights, "present.0.key")
    both = Add(mixed, words) logits = MatMul(both, head)
}}"""
RIGHT = {"positions": "position_ids", "band": "near", "keys": "keys"}


def decoder(path, window=64, **changes):
    constants = {"table": noise(8, 8), "head": noise(8, 8, seed=1), "rates": noise(8, seed=2), "low": -1e4}
    whole = {"zero": 0, "one": 1, "last": [-1], "second": [1], "window": window}
    return write(path, GRAPH.format(**RIGHT | changes), **constants, **{k: np.int64(v) for k, v in whole.items()})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"band": "causal"}, "On a context of"),
        ({"keys": "band"}, "padding on the left"),
        ({"positions": "first"}, "padding on the left"),
        ({"positions": "at"}, "position_ids moves the source's logits"),
    ],
)
@pytest.mark.parametrize("has_prompts", [False, True])
def test_what_short_unpadded_prompts_hide_fails(tmp_path, changes, words, has_prompts):
    decoder(tmp_path / "model.onnx"), decoder(tmp_path / "model_opt.onnx", **changes)
    if has_prompts:
        word_tokenizer(tmp_path), (tmp_path / "prompts.txt").write_text("good film\nmeh bad great")
    expect(with_data(tmp_path, "prompts.txt") if has_prompts else only(tmp_path), "fail", words)


def test_a_window_that_no_prompt_could_fill_is_reached_through_the_cache(tmp_path):
    decoder(tmp_path / "model.onnx", 131072), decoder(tmp_path / "model_opt.onnx", 131072, band="causal")
    expect(only(tmp_path), "fail", "On a context of 196608 tokens")


def test_a_faithful_one_in_fp16_passes_with_nothing_left_untested(tmp_path):
    in_fp16(decoder(tmp_path / "model.onnx"), tmp_path / "model_fp16.onnx")
    result = only(tmp_path)
    assert (result.verdict, result.untested) == ("pass", ()) and result.probes > 10, result.message
