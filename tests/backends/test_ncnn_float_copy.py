"""The constants and float copies of small ncnn models, written as pnnx and ncnn2int8 write them."""

import numpy as np
import pytest

from backends.support import close
from paritop.core.graph import NumberType
from paritop.core.mapped_arrays import store
from paritop.core.model import Precision
from paritop.core.runtime_options import RuntimeOptions

backend = pytest.importorskip("paritop.backends.ncnn.backend").BACKEND
EXACT = 3e-6


def drawn(*shape):
    return np.random.default_rng(shape).normal(0, 0.5, shape).astype(np.float32)


def plain(*arrays):
    return b"".join(np.asarray(each, np.float32).tobytes() for each in arrays)


def tagged(array, tag=0):
    return tag.to_bytes(4, "little") + array.tobytes() + bytes(-array.nbytes % 4)


def halves(array):
    cut = (array.view(np.uint32) & 0xFFFFE000).view(np.float32)
    return tagged(np.where(np.abs(cut) < 2**-14, 0, cut).astype(np.float16), 0x01306B47)


def codes(kernel, groups=None):
    """The stored kernel, and its scales."""
    rows = kernel.reshape(groups or len(kernel), -1)
    scales = 127 / np.abs(rows).max(1)
    return tagged(np.rint(rows * scales[:, None]).astype(np.int8), 0x000D4B38), scales


def opened(folder, lines, *weights):
    """The inspector and the description of a model from `in0` to `out0`."""
    lines, path = ["Input in0 0 1 in0", *lines], folder / "net.ncnn.param"
    path.write_text("\n".join(["7767517", f"{len(lines)} {sum(int(line.split()[3]) for line in lines)}", *lines, ""]))
    path.with_suffix(".bin").write_bytes(b"".join(weights))
    return backend.inspect(path, "", RuntimeOptions()), backend.describe(path)


def blob(inspector, x, name="out0", **overrides):
    return inspector.compute({"in0": x}, overrides, [name])[name]


def test_halves_are_cut_off(tmp_path):
    kernel, bias, x = drawn(3, 5), drawn(3), drawn(2, 5)
    kernel[0, :2] = 5e-5, -1e-7
    lines = [
        "InnerProduct dense 1 1 in0 a 0=3 1=1 2=15",
        "Split split 1 2 a b c",
        "BinaryOp from_two 1 1 b d 0=7 1=1 2=2.0",
        "BinaryOp times 2 1 c d out0 0=2",
    ]
    inspector, info = opened(tmp_path, lines, halves(kernel), plain(bias))
    assert info.precision is Precision.FP16
    reads = [op.operands for op in inspector.graph().ops]
    assert reads == [("in0", "dense.kernel", "dense.bias"), ("from_two.number", "a"), ("a", "d")]
    values, error = inspector.constant("dense.kernel")
    assert store(values, None).path == str(tmp_path / "net.ncnn.bin")
    assert 0.5 < (np.abs(values - kernel) / error).max() < 1
    close(blob(inspector.float_copy({}, {}), x), blob(inspector, x), EXACT)
    copy = inspector.float_copy({"dense.kernel": np.asfortranarray(kernel), "from_two.number": np.array(-0.1)}, {})
    product = x @ kernel.T + bias
    close(blob(copy, x), product * (-0.1 - product), EXACT)
    close(blob(copy, x, a=np.ones((2, 3), np.float32)), np.full((2, 3), -1.1), EXACT)
    assert np.array_equal(copy.weights("dense")["kernel"], kernel)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.ncnn.bin", "net.ncnn.param"]


ATTENTION = {
    f"{role}_{part}": shape
    for role, size in {"query": (8, 4), "key": (8, 4), "value": (8, 4), "output": (4, 8)}.items()
    for part, shape in (("kernel", size), ("bias", size[:1]))
}


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        ("LSTM 0=3 1=96 2=2", {"kernel": (2, 12, 4), "bias": (2, 12), "recurrent_kernel": (2, 12, 3)}),
        (
            "LSTM 0=2 1=48 3=3",
            {"kernel": (1, 12, 4), "bias": (1, 12), "recurrent_kernel": (1, 12, 2), "projection": (1, 2, 3)},
        ),
        ("GRU 0=3 1=36", {"kernel": (1, 9, 4), "bias": (1, 12), "recurrent_kernel": (1, 9, 3)}),
        ("Gemm 3=1 5=1 6=1 8=3 9=4 10=4", {"kernel": (3, 4), "bias": (3,)}),
        ("Gemm 5=1 6=1 8=3 9=4 10=-1", {"kernel": (4, 3)}),
        ("MultiHeadAttention 0=8 1=2 2=32 3=4 4=4", ATTENTION),
    ],
)
def test_the_copy_of_halves_is_the_float_model(tmp_path, layer, shapes):
    (kind, settings), x = layer.split(" ", 1), drawn(1, 5, 4)
    source = {f"it.{role}": drawn(*shape) for role, shape in shapes.items()}
    inspectors = []
    for write in (tagged, halves):
        (folder := tmp_path / write.__name__).mkdir()
        stored = (plain(each) if name.endswith("_bias") else write(each) for name, each in source.items())
        inspectors.append(opened(folder, [f"{kind} it 1 1 in0 out0 {settings}"], *stored)[0])
    exact, rounded = inspectors
    assert {name: each.shape for name, each in rounded.graph().constants.items()} == {
        name: each.shape for name, each in source.items()
    }
    assert np.abs(blob(rounded, x) - blob(exact, x)).max() > 10 * EXACT
    close(blob(rounded.float_copy(source, {}), x), blob(exact, x), EXACT)
    if kind == "Gemm":
        weights = exact.weights("it")
        close(x @ weights["kernel"].T + weights.get("bias", 0), blob(exact, x), EXACT)


def test_an_lstm_has_its_gates_in_the_common_order(tmp_path):
    stored, x = map(tagged, (drawn(12, 4), drawn(12), drawn(12, 3))), drawn(1, 1, 4)
    inspector, _ = opened(tmp_path, ["LSTM it 1 1 in0 out0 0=3 1=48"], *stored)
    weights = inspector.weights("it")
    enter, _, cell, leave = np.split(x @ weights["kernel"].T + weights["bias"], 4, -1)
    close(np.tanh(np.tanh(cell) / (1 + np.exp(-enter))) / (1 + np.exp(-leave)), blob(inspector, x), EXACT)


@pytest.mark.parametrize(("layer", "count"), [("BatchNorm 0=4 1=0.01", 4), ("Scale 0=4 1=1", 2), ("Bias 0=4", 1)])
def test_factor_and_shift(tmp_path, layer, count):
    (kind, settings), x = layer.split(" ", 1), drawn(1, 4, 1, 1)
    inspector, _ = opened(tmp_path, [f"{kind} it 1 1 in0 out0 {settings}"], plain(np.abs(drawn(count, 4))))
    found = inspector.weights("it")
    assert found["factor"].dtype == found["shift"].dtype == np.float64
    close(x.ravel() * found["factor"] + found["shift"], blob(inspector, x).ravel(), EXACT)


def test_a_large_input_arrives_whole(tmp_path):
    inspector, _ = opened(tmp_path, ["AbsVal it 1 1 in0 out0"])
    x = drawn(2, 3, 32, 48)
    assert np.array_equal(blob(inspector, x), np.abs(x))


def test_memory_data_is_a_constant(tmp_path):
    table, x = drawn(2, 4), drawn(1, 2, 4)
    lines = ["MemoryData table 0 1 t 0=4 1=2 21=0", "BinaryOp add 2 1 in0 t out0"]
    inspector, _ = opened(tmp_path, lines, halves(table))
    assert [op.name for op in inspector.graph().ops] == ["add"] and inspector.graph().constants["t"].shape == (2, 4)
    close(blob(inspector.float_copy({"t": table}, {}), x), x + table, 0)


FIRST, GROUPED, LAST, IMAGE = drawn(8, 3, 1, 1), drawn(8, 4, 1, 1), drawn(2, 32), drawn(1, 3, 2, 2)
SOURCE = {"first.kernel": FIRST, "grouped.kernel": GROUPED, "last.kernel": LAST}


def int8_network(folder, read_scale=50, stores_codes=True):
    """Its first layer writes int8, with a scale of 50."""
    lines = [
        "Convolution first 1 1 in0 a 0=8 1=1 5=1 6=24 8=102 9=1",
        "ConvolutionDepthWise grouped 1 1 a b 0=8 1=1 6=32 7=2 8=1",
        "InnerProduct last 1 1 b out0 0=2 2=64 8=2",
    ]
    (first, first_scales), (grouped, grouped_scales), (last, last_scales) = codes(FIRST), codes(GROUPED, 2), codes(LAST)
    stored = [
        (first if stores_codes else tagged(FIRST)) + plain(drawn(8), first_scales, 80, 50),
        grouped + plain(grouped_scales, read_scale),
        last + plain(last_scales, 40),
    ]
    return opened(folder, lines, *stored)


def hidden():
    return np.maximum(np.einsum("oi,ihw->ohw", FIRST[..., 0, 0], IMAGE[0]) + drawn(8)[:, None, None], 0)[None]


def rest(a):
    return LAST @ np.einsum("goi,gis->gos", GROUPED.reshape(2, 4, 4), a.reshape(2, 4, 4)).ravel()


@pytest.mark.parametrize("stores_codes", [True, False])
def test_int8_layers_are_lifted(tmp_path, stores_codes):
    inspector, info = int8_network(tmp_path, stores_codes=stores_codes)
    graph = inspector.graph()
    assert info.precision is Precision.INT8 and {op.arithmetic for op in graph.ops} == {NumberType.INT8}
    close(graph.grids["a"].span, (-2.54, 2.54))
    for name, kernel in SOURCE.items():
        values, error = inspector.constant(name)
        assert 0.5 < (np.abs(values - kernel) / error).max() <= 1
    assert inspector.weights("first") == {}
    close(blob(inspector, IMAGE, "a"), hidden(), 0.03)
    close(blob(inspector, IMAGE, a=hidden() / 2)[0], rest(hidden() / 2), 0.05)
    close(blob(inspector.float_copy({}, {}), IMAGE), blob(inspector, IMAGE), 0.05)
    copy = inspector.float_copy(SOURCE, {})
    close(blob(copy, IMAGE, "a"), hidden(), EXACT)
    close(blob(copy, IMAGE)[0], rest(hidden()), EXACT)
    assert np.array_equal(copy.weights("first")["kernel"], FIRST)
    close(blob(inspector.float_copy(SOURCE, {"a": (-np.inf, 0.25)}), IMAGE)[0], rest(hidden().clip(0, 0.25)), EXACT)


def test_a_wrong_scale_is_not_mended(tmp_path):
    inspector, _ = int8_network(tmp_path, read_scale=100)
    close(blob(inspector.float_copy(SOURCE, {}), IMAGE)[0], rest(hidden() / 2), EXACT)
    for overrides in ({}, {"a": hidden()}):
        close(blob(inspector, IMAGE, **overrides)[0], rest(hidden() / 2), 0.05)


def test_other_quantized_layers_stay_as_they_are(tmp_path):
    kernel, x = drawn(4, 4), drawn(1, 2, 4)
    lines = [
        "InnerProduct dense 1 1 in0 a 0=4 2=16",
        "Gemm gemm 1 1 a b 3=1 5=1 6=1 8=3 9=4 10=-1 18=2",
        "TanH squash 1 1 b c",
        "InnerProduct last 1 1 c out0 0=2 2=6",
    ]
    stored, scales = codes(drawn(3, 4), 1)
    inspector, info = opened(tmp_path, lines, halves(kernel), stored, plain(scales), halves(drawn(2, 3)))
    assert [op.arithmetic for op in inspector.graph().ops] == [NumberType.FP32, NumberType.UNKNOWN] * 2
    assert info.precision is Precision.UNKNOWN
    copy = inspector.float_copy({"dense.kernel": kernel}, {})
    close(blob(copy, x, "a"), x @ kernel.T, EXACT)
    close(blob(copy, x, a=x), blob(inspector, x, a=x), EXACT)
