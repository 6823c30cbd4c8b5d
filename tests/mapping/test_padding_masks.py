"""What a mask means is asked of the source, and never read off its name."""

import numpy as np
import pytest

from configured import expect, noise, only
from data.support import in_fp16, with_data, word_tokenizer
from tiny import write

ENCODER = """(int64[1,n] ids, int64[1,n] {name}) => (float[1,n,8] y) {{
    x = Gather(table, ids) flags = Cast<to=9>({name}) real = {polarity}(flags) keys = Unsqueeze(real, one)
    turned = Transpose<perm=[0,2,1]>(x) scores = MatMul(x, turned) masked = Where(keys, scores, low)
    weights = Softmax(masked) mixed = MatMul(weights, x) t = Add(x, mixed) o = Cos(x) rows = Unsqueeze(real, two)
    y = {last}
}}"""
NAMES = ["attention_mask", "padding_mask", "flags_in"]


def encoder(path, name, polarity, last="Identity(t)"):
    constants = {"table": noise(8, 8), "low": -1e4, "one": np.int64([1]), "two": np.int64([2])}
    return write(path, ENCODER.format(name=name, polarity=polarity, last=last), **constants)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("polarity", "fed"), [("Identity", "ones, then zeros"), ("Not", "zeros, then ones")])
def test_only_the_hidden_positions_do_not_count(tmp_path, name, polarity, fed):
    source = encoder(tmp_path / "net.onnx", name, polarity)
    in_fp16(source, tmp_path / "net_opt.onnx")
    result = only(tmp_path)
    assert (result.verdict, result.inputs[1].values) == ("pass", f"a mask: {fed}"), result.message
    encoder(tmp_path / "net_opt.onnx", name, polarity, "Where(rows, t, o)")
    expect(only(tmp_path), "pass")
    encoder(tmp_path / "net_opt.onnx", name, polarity, "Where(rows, o, t)")
    expect(only(tmp_path), "fail")


def test_a_name_alone_hides_nothing(tmp_path):
    graph = """(float[1,16,4] x, int64[1,16] attention_mask) => (float[1,16,4] y) {{
        k = Cast<to=9>(attention_mask) u = Unsqueeze(k, axis) t = Sin(x) o = Cos(x) y = Where(u, t, {}) }}"""
    write(tmp_path / "net.onnx", graph.format("o"), axis=np.int64([2]))
    write(tmp_path / "net_opt.onnx", graph.format("t"), axis=np.int64([2]))
    expect(only(tmp_path), "fail")


def test_texts_are_fed_with_the_mask_that_the_source_means(tmp_path):
    encoder(tmp_path / "net.onnx", "padding_mask", "Not")
    encoder(tmp_path / "net_opt.onnx", "padding_mask", "Not", "Where(rows, t, o)")
    word_tokenizer(tmp_path), (tmp_path / "texts.txt").write_text("good film meh bad\nmeh bad great")
    result = with_data(tmp_path, "texts.txt")
    assert (result.verdict, result.headline) == ("pass", "exact"), result.message


def test_positions_that_a_model_fills_in_count(tmp_path):
    graph = """(float[1,12,4] x, int64[1,12] mask) => (float[1,12,4] y) {{
        k = Cast<to=9>(mask) known = Unsqueeze(k, two) seen = Where(known, x, zero) mean = ReduceMean(seen, one)
        placed = Add(mean, places) guess = {}(placed) small = Mul(guess, tenth) y = Where(known, x, small) }}"""
    constants = {"places": noise(12, 4), "zero": 0.0, "tenth": 0.1, "one": np.int64([1]), "two": np.int64([2])}
    write(tmp_path / "net.onnx", graph.format("Tanh"), **constants)
    write(tmp_path / "net_opt.onnx", graph.format("Sin"), **constants)
    result = only(tmp_path)
    assert (result.verdict, result.first_divergence.source) == ("fail", "guess"), result.message
