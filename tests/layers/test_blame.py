"""One fault at a time in a small network: the right operator is blamed, for the right reason."""

import numpy as np
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, quantize_static

import paritop
from tiny import BAD, DIGITS, SAMPLES, write

NETWORK = """(float[1,3,24,24] image) => (float[1,10] logits) {
    stem = Conv<pads=[1,1,1,1]>(image, w1, b1)
    norm = BatchNormalization<epsilon=0.00001>(stem, gain, b1, b2, variance)
    act = Relu(norm)
    down = Conv<pads=[1,1,1,1], strides=[2,2]>(act, w2, b2)
    leak = LeakyRelu<alpha=0.1>(down)
    pool = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(leak)
    sum = Add(pool, leak)
    up = Resize<mode="linear", coordinate_transformation_mode="half_pixel">(sum, , twice)
    both = Concat<axis=1>(up, act)
    mix = Conv(both, w3)
    shares = Softmax<axis=1>(mix)
    scaled = Mul(shares, half)
    flat = Flatten(scaled)
    logits = Gemm<transB=1>(flat, w4)
}"""
RANDOM = np.random.default_rng(0)
SHAPES = {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (8, 16, 1, 1), "w4": (10, 4608), "b1": (8,), "b2": (8,)}
WEIGHTS = {name: RANDOM.normal(0, 0.25, shape).astype("f") for name, shape in SHAPES.items()} | {
    "gain": RANDOM.uniform(0.5, 1.5, 8).astype("f"),
    "variance": RANDOM.uniform(0.5, 1.5, 8).astype("f"),
    "twice": np.float32([1, 1, 2, 2]),
    "half": 0.5,
}
# The tensor at fault, the kind of finding, words of its message, and the change to the text or to the weights.
FAULTS = {
    "padding side": ("down", "padding", "wrong side", ("pads=[1,1,1,1], strides", "pads=[0,0,2,2], strides")),
    "pool counts": ("pool", "padding", "counts the padding", ("count_include_pad=1", "count_include_pad=0")),
    "max pool": (
        "pool",
        "pooling",
        "maximum",
        (
            "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1",
            "MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]",
        ),
    ),
    "epsilon": ("norm", "epsilon", "0.001", ("0.00001", "0.001")),
    "no activation": ("act", "activation", "missing", ("Relu(norm)", "Identity(norm)")),
    "other activation": ("act", "activation", "tanh", ("Relu(norm)", "Tanh(norm)")),
    "slope": ("leak", "activation", "slope 0.3", ("alpha=0.1", "alpha=0.3")),
    "residual": ("sum", "missing", "Add", ("Add(pool, leak)", "Identity(pool)")),
    "resize": ("up", "resize", "align_corners", ("half_pixel", "align_corners")),
    "operands": ("both", "operand_order", "act, up", ("(up, act)", "(act, up)")),
    "softmax axis": ("shares", "axis", "axis 3", ("Softmax<axis=1>", "Softmax<axis=3>")),
    "flatten": (
        "flat",
        "flatten_order",
        "order",
        ("flat = Flatten(scaled)", "t = Transpose<perm=[0,2,3,1]>(scaled) flat = Flatten(t)"),
    ),
    "NaN": ("act", "nan", "NaN", ("Relu(norm)", "Sqrt(norm)")),
    "bias": ("down", "missing", "bias", ("w2, b2)", "w2)")),
    "scale": ("scaled", "scale", "times 3", {"half": 1.5}),
    "BGR": ("stem", "input", "BGR", {"w1": WEIGHTS["w1"][:, ::-1].copy()}),
    "input scale": ("stem", "input", "by 255", {"w1": WEIGHTS["w1"] / 255}),
    "kernel": ("down", "weights_order", "transposed", {"w2": WEIGHTS["w2"].swapaxes(2, 3).copy()}),
    "weights": ("mix", "weights", "differ", {"w3": RANDOM.normal(0, 0.25, SHAPES["w3"]).astype("f")}),
}


def faulty(path, change):
    if isinstance(change, dict):
        return write(path, NETWORK, **WEIGHTS | change)
    assert change[0] in NETWORK
    return write(path, NETWORK.replace(*change), **WEIGHTS)


def quantized(path, extra_options=None, quant_format=QuantFormat.QDQ):
    class Reader(CalibrationDataReader):
        samples = iter(np.random.default_rng(1).random((32, 1, 3, 24, 24), "f"))

        def get_next(self):
            return None if (sample := next(self.samples, None)) is None else {"image": sample}

    quantize_static(path, path, Reader(), quant_format=quant_format, extra_options=extra_options or {})
    return path


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    write(folder / "net.onnx", NETWORK, **WEIGHTS)
    for name, (*_, change) in FAULTS.items():
        faulty(folder / f"net_{name}.onnx", change)
    quantized(write(folder / "net_int8.onnx", NETWORK, **WEIGHTS))
    quantized(write(folder / "net_int8 operators.onnx", NETWORK, **WEIGHTS), quant_format=QuantFormat.QOperator)
    for name in ("padding side", "operands", "kernel"):
        quantized(faulty(folder / f"net_int8 {name}.onnx", FAULTS[name][-1]))
    narrow = {"TensorQuantOverrides": {"sum": [{"rmin": np.float32(-0.1), "rmax": np.float32(0.1)}]}}
    quantized(write(folder / "net_int8 clipped.onnx", NETWORK, **WEIGHTS), narrow)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PARITOP_HOME", str(tmp_path_factory.mktemp("home")))
        report = paritop.check(folder, paritop.Settings(devices=()))
    return {result.converted.removeprefix("net_").removesuffix(".onnx"): result for result in report.results}


@pytest.mark.parametrize("name", [*FAULTS, "int8 padding side", "int8 operands", "int8 kernel"])
def test_the_fault_is_placed_and_explained(results, name):
    tensor, kind, words, _ = FAULTS[name.removeprefix("int8 ")]
    result = results[name]
    assert (result.verdict, result.first_divergence.source, result.first_divergence.confirmed) == ("fail", tensor, True)
    (finding,) = result.findings
    assert finding.kind == kind and words in finding.message and finding.evidence
    assert sum(layer.at_fault for layer in result.layers) == 1


def test_a_narrow_range_is_blamed(results):
    result = results["int8 clipped"]
    assert (result.first_divergence.source, result.findings[0].kind) == ("sum", "saturation")


@pytest.mark.parametrize("name", ["int8", "int8 operators"])
def test_a_faithful_quantization_is_inspected_and_blamed_for_nothing(results, name):
    result = results[name]
    assert result.passed and not result.outputs_only
    assert len(result.layers) >= 10 and (result.first_divergence, result.findings) == (None, ())


def test_tensors_after_the_fault_are_still_aligned_and_cleared(results):
    layers = {layer.source: layer for layer in results["kernel"].layers}
    assert all(layer.source == layer.converted for layer in layers.values()) and len(layers) == 14
    assert layers["pool"].snr_db < 20 and layers["pool"].own_snr_db > 100


def test_both_operators_attributes_are_shown(results):
    evidence = results["padding side"].findings[0].evidence
    assert "padding=[1, 1, 1, 1]" in evidence and "padding=[0, 0, 2, 2]" in evidence


def test_real_converters_output_is_aligned_through_fusion_and_layout():
    result = paritop.compare(DIGITS, BAD)
    assert (result.first_divergence.node, result.findings[0].kind) == ("down_conv/Conv", "padding")
    folder = SAMPLES / "segmenter"
    result = paritop.compare(folder / "segmenter.onnx", folder / "saved_model/segmenter_align_corners.tflite")
    assert (result.first_divergence.op, result.findings[0].kind) == ("Resize", "resize")


def test_a_tight_budget_of_memory_changes_nothing(tmp_path, monkeypatch, results):
    monkeypatch.setattr("paritop.targets.inspected_model.BUDGET_BYTES", 40_000)
    source = write(tmp_path / "a.onnx", NETWORK, **WEIGHTS)
    result = paritop.compare(source, faulty(tmp_path / "b.onnx", FAULTS["padding side"][-1]))
    assert result.first_divergence == results["padding side"].first_divergence
    assert [layer.source for layer in result.layers] == [layer.source for layer in results["padding side"].layers]
