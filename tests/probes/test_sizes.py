"""The sizes that probes take from a graph's windows and thresholds."""

import numpy as np
import openvino
import pytest

import paritop
from configured import expect, noise, only
from paritop.probes import reach
from tiny import write

POOL = "MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode={}>"
LONG = """(float[1,n,4] x) => (float[1,n,4] y) { size = Shape<start=1, end=2>(x) over = Greater(size, longest)
    [long] y = If(over) <then_branch = t () => (a) { a = Sin(x) }, else_branch = e () => (b) { b = Tanh(x) }> }"""
SHORT = "(float[1,n,4] x) => (float[1,n,4] y) { y = Tanh(x) }"


@pytest.mark.parametrize("lost", [0, 1, 2, 3, None])
def test_a_ceil_mode_that_is_lost_in_any_pooling_shows(tmp_path, lost):
    def pools(rounds_up):
        steps = " ".join(f"p{at + 1} = {POOL.format(int(at == rounds_up))}(p{at})" for at in range(4))
        return f"(float[1,1,h,w] p0) => (float[1,1,1,1] y) {{ {steps} y = GlobalAveragePool(p4) }}"

    write(tmp_path / "net.onnx", pools(lost)), write(tmp_path / "net_opt.onnx", pools(None))
    result = only(tmp_path)
    assert result.verdict == ("pass" if lost is None else "fail"), result.message
    assert lost is None or result.first_divergence.source == f"p{lost + 1}"


def test_a_pooling_excuses_no_size_that_its_window_fits(tmp_path):
    graph = """(float[1,1,h,w] x) => (float[1,n] y) {{ p = MaxPool<kernel_shape=[3,3], strides=[4,4]>(x)
        f = Flatten(p) size = Shape<start=1>(f) count = {} y, places = TopK(f, count) }}"""
    write(tmp_path / "net.onnx", graph.format("Min(size, most)"), most=np.int64([20]))
    write(tmp_path / "net_opt.onnx", graph.format("Identity(most)"), most=np.int64([20]))
    expect(only(tmp_path), "fail", "refuses a size that the source takes")


def test_a_size_under_a_poolings_window_is_not_tried(tmp_path):
    graph = """(float[1,1,n] x) => (float[1,1,m] y) {
        a = AveragePool<kernel_shape=[3], strides=[2]>(x) y = MaxPool<kernel_shape=[3], strides=[2]>(a) }"""
    source = write(tmp_path / "net.onnx", graph)
    openvino.save_model(openvino.convert_model(source), tmp_path / "net.xml")
    result = paritop.compare(source, tmp_path / "net.xml")
    assert (result.verdict, result.untested) == ("pass", ()), result.message


@pytest.mark.parametrize("longest", [100, 8192, 300_000])
def test_a_branch_on_the_length_is_reached(tmp_path, longest):
    write(tmp_path / "net.onnx", LONG, longest=np.int64([longest])), write(tmp_path / "net_opt.onnx", SHORT)
    result = only(tmp_path)
    expect(result, "fail", f"On a length of {longest + 1},")
    assert [each.message for each in result.findings] == ["The branch long is missing"]


def test_a_threshold_behind_a_stride_is_reached(tmp_path):
    graph = """(float[1,1,n] x) => (float[1,1,m] y) {{ c = Conv<strides=[8]>(x, k) size = Shape<start=2>(c)
        over = Greater(size, longest) n = Neg(c) y = {} }}"""
    constants = {"k": noise(1, 1, 8), "longest": np.int64([1500])}
    write(tmp_path / "net.onnx", graph.format("Where(over, n, c)"), **constants)
    write(tmp_path / "net_opt.onnx", graph.format("Identity(c)"), **constants)
    expect(only(tmp_path), "fail", "On a length of 12008,")


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_threshold_beyond_reach_is_a_star_only_if_both_graphs_have_it(tmp_path, is_kept):
    wide, longest = ("n,4", "n,64"), np.int64([1_000_000])
    write(tmp_path / "net.onnx", LONG.replace(*wide), longest=longest)
    write(tmp_path / "net_opt.onnx", (LONG if is_kept else SHORT).replace(*wide), longest=longest)
    result = only(tmp_path)
    assert (result.verdict, result.starred) == (("pass", True) if is_kept else ("inconclusive", False))
    assert "a size of over 1000000" in result.untested[0]


@pytest.mark.parametrize(
    ("factor", "length"),
    [
        ("s = Div(f, rate) over = Greater(s, limit) k = Cast<to=1>(over)", 80001),
        ("s = Div(f, rate) k = Floor(s)", 16001),
        ("s = Log(f) over = Greater(s, nine) k = Cast<to=1>(over)", 16385),
    ],
)
def test_a_length_behind_arithmetic_is_reached(tmp_path, factor, length):
    graph = f"""(float[1,n,4] x) => (float[1,n,4] y) {{ size = Shape<start=1, end=2>(x) f = Cast<to=1>(size) {factor}
        t = Tanh(x) y = Add(t, k) }}"""
    write(tmp_path / "net.onnx", graph, rate=16000.0, limit=5.0, nine=9.0), write(tmp_path / "net_opt.onnx", SHORT)
    result = only(tmp_path)
    assert result.verdict == "fail" and length <= int(result.failing_input.description.split()[-1]) <= length * 3 // 2


def test_a_slice_that_skips_elements_is_a_stride(tmp_path):
    graph = """(float[1,1,h,w] x) => (float[1,1,1,1] y) {{ a = Slice(x, starts, ends, axes, steps)
        p = {}(a) y = GlobalAveragePool(p) }}"""
    whole = {"starts": [0, 0], "ends": [2**62] * 2, "axes": [2, 3], "steps": [8, 8]}
    for name, rounds_up in (("net", 1), ("net_opt", 0)):
        write(tmp_path / f"{name}.onnx", graph.format(POOL.format(rounds_up)), **whole)
    expect(only(tmp_path), "fail")


def test_a_threshold_on_the_batch_is_reached_beside_a_length(tmp_path):
    write(tmp_path / "net.onnx", LONG.replace("1,n", "b,n").replace("start=1, end=2", "end=1"), longest=np.int64([128]))
    write(tmp_path / "net_opt.onnx", SHORT.replace("1,n", "b,n"))
    expect(only(tmp_path), "fail", "On a batch of 129,")


def test_a_lost_window_is_passed_by_more_than_one_position(tmp_path, monkeypatch):
    """Only the larger budget reaches it, and one position too many moves the output by a millionth."""
    monkeypatch.setattr(reach, "USUAL_WORK_BYTES", 1)
    graph = """(float[1,n] x) => (float[1,1] y) {{ size = Shape<start=1>(x) over = Sub(size, {}) far = Cast<to=1>(over)
        s = Mul(far, far) e = Mul(s, tiny) m = ReduceMean(x) o = Add(m, four) y = Add(o, e) }}"""
    constants = {"tiny": 1e-6, "four": 4.0, "window": np.int64([3000])}
    write(tmp_path / "net.onnx", graph.format("kept").replace("over =", "kept = Min(size, window) over ="), **constants)
    write(tmp_path / "net_opt.onnx", graph.format("size"), **constants)
    expect(only(tmp_path), "fail", "On a length of 4500,")
