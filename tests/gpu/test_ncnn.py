"""ncnn's real Vulkan kernels, on a software driver."""

from importlib.util import find_spec

import onnx
import pytest

import paritop
from configured import check, expect
from converting import model, normal
from gpu.support import ON_GPUS, by_target

pytestmark = pytest.mark.skipif(not find_spec("ncnn"), reason="this test needs paritop[ncnn]")

ITEM = "(float[1,4,8,8] x) => (float[1,4,8,8] y)"
CONVOLUTION = "Convolution conv 1 1 in0 a 0=4 1=1 6=16"
PAIR = '[[pair]]\nsource = "net.onnx"\nconverted = "net.param"\n'


def save(folder, nodes, layers, gain=1.0):
    """A convolution and then these, in ONNX and in ncnn."""
    kernel = normal(4, 4, 1, 1, spread=gain / 2)
    onnx.save(model(f"{ITEM} {{ [conv] a = Conv(x, w) {nodes} }}", w=kernel, axis=3), folder / "net.onnx")
    lines = ["Input in0 0 1 in0", CONVOLUTION, *layers]
    (folder / "net.param").write_text("\n".join(["7767517", f"{len(lines)} {len(lines)}", *lines, ""]))
    (folder / "net.bin").write_bytes(bytes(4) + kernel.tobytes())
    (folder / "paritop.toml").write_text(PAIR)


def test_a_faithful_model_passes_in_both_precisions_and_says_what_fell_back(tmp_path):
    save(tmp_path, "b = Sigmoid(a) y = CumSum(b, axis)", ["Sigmoid s 1 1 a b", "CumulativeSum c 1 1 b out0 0=2"])
    found = by_target(check(tmp_path, settings=ON_GPUS))
    assert [(each.verdict, each.precision) for each in found.values()] == [("pass", "fp32")] * 2 + [("pass", "fp16")]
    assert found["host/gpu"].outputs[0].metrics.snr_db > 110 > 80 > found["host/gpu-fp16"].outputs[0].metrics.snr_db
    for target in ("host/gpu", "host/gpu-fp16"):
        ran = found[target].acceleration
        assert (ran.taken, ran.operators, ran.fallen_back) == (2, 3, ("CumulativeSum",))
        assert ran.is_software and "llvmpipe" in ran.adapter


def test_an_overflow_fails_only_in_fp16_and_at_its_layer(tmp_path):
    layers = ["UnaryOp square 1 1 a s 0=4", "UnaryOp root 1 1 s out0 0=5"]
    save(tmp_path, "[square] s = Mul(a, a) [root] y = Sqrt(s)", layers, gain=400)
    found = by_target(check(tmp_path, settings=ON_GPUS))
    assert [each.verdict for each in found.values()] == ["pass", "pass", "fail"]
    assert [each.kind for each in found["host/gpu-fp16"].findings] == ["overflow"]
    assert found["host/gpu-fp16"].first_divergence.node == "square"


def test_a_result_of_the_cpu_that_overflows_on_its_way_to_the_gpu_is_named(tmp_path):
    layers = ["UnaryOp square 1 1 a s 0=4 31=17", "UnaryOp root 1 1 s out0 0=5"]  # In fp32, and off Vulkan.
    save(tmp_path, "[square] s = Mul(a, a) [root] y = Sqrt(s)", layers, gain=400)
    there = by_target(check(tmp_path, settings=ON_GPUS))["host/gpu-fp16"]
    assert there.acceleration.fallen_back == ("UnaryOp",)
    assert (there.verdict, there.findings[0].kind, there.first_divergence.node) == ("fail", "overflow", "square")


def test_a_model_that_all_falls_back_is_skipped(tmp_path):
    save(tmp_path, "y = CumSum(a, axis)", ["CumulativeSum c 1 1 a out0 0=2"])
    text = (tmp_path / "net.param").read_text()
    (tmp_path / "net.param").write_text(text.replace(CONVOLUTION, f"{CONVOLUTION} 31=16"))  # Keeps it off Vulkan.
    expect(by_target(check(tmp_path, settings=ON_GPUS))["host/gpu"], "skipped", "none of the model's layers")


def test_with_no_driver_it_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "absent.json"))
    save(tmp_path, "y = Sigmoid(a)", ["Sigmoid s 1 1 a out0"])
    expect(by_target(paritop.check(tmp_path, ON_GPUS))["host/gpu"], "skipped", "found no GPU")
