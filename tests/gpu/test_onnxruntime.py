"""ONNX Runtime's real WebGPU plugin, on a software driver."""

from importlib.util import find_spec

import onnx
import pytest

import paritop
from configured import HOST_ONLY, PAIR, check, expect
from converting import KERNELS, ROWS, fp16, model, normal, save_pair, to_ort
from gpu.support import ON_GPUS, by_target

pytestmark = pytest.mark.skipif(not find_spec("onnxruntime_ep_webgpu"), reason="this test needs paritop[webgpu]")

TAME = ROWS + " { [first] a = MatMul(x, u) [bend] t = Softsign(a) [second] y = MatMul(t, v) }"
WILD = ROWS + " { [first] a = MatMul(x, big) [square] s = Mul(a, a) [root] r = Sqrt(s) [last] y = Mul(r, small) }"
CONVOLUTION = "(float[1,4,8,8] x) => (float[1,4,8,8] y) { a = Conv(x, w) y = Sin(a) }"
PLUGIN = "target = [{{ name = 'web', plugin = '{}', plugin_options = {{ {} }} }}]\n"


def on_gpus(folder):
    report = check(folder, PAIR, ON_GPUS)
    return by_target(report), report


def test_a_float32_file_runs_in_fp32_and_is_never_called_fp16(tmp_path):
    save_pair(tmp_path, model(TAME, **KERNELS))
    found, _ = on_gpus(tmp_path)
    expect(found["host/gpu"], "pass")
    ran = found["host/gpu"].acceleration
    assert (ran.taken, ran.operators, ran.fallen_back) == (2, 3, ("Softsign",))
    assert ran.is_software and "llvmpipe" in ran.adapter and found["host/gpu"].precision == "fp32"
    expect(found["host/gpu-fp16"], "skipped", "has no fp16 operator")
    assert found["host/gpu-fp16"].reason == "other_format" and found["host"].acceleration is None


def test_fp16_weights_alone_do_not_make_an_fp16_run(tmp_path):
    stored = model(ROWS + " { w = Cast<to = 1>(u) y = MatMul(x, w) }", u=KERNELS["u"].astype("float16"))
    save_pair(tmp_path, model(ROWS + " { y = MatMul(x, u) }", **KERNELS), stored)
    found, _ = on_gpus(tmp_path)
    assert [each.verdict for each in found.values()] == ["pass", "pass", "skipped"]


def test_a_tame_fp16_file_passes_in_fp16(tmp_path):
    save_pair(tmp_path, model(TAME, **KERNELS), convert=fp16)
    found, _ = on_gpus(tmp_path)
    expect(found["host/gpu-fp16"], "pass")
    expect(found["host/gpu"], "skipped", "--accelerator gpu-fp16")


def test_an_overflow_that_the_cpu_hides_fails_at_its_operator(tmp_path):
    save_pair(tmp_path, model(WILD, big=KERNELS["u"] * 400, small=0.0025), convert=fp16)
    found, _ = on_gpus(tmp_path)
    expect(found["host"], "pass")
    expect(found["host/gpu-fp16"], "fail")
    assert [each.kind for each in found["host/gpu-fp16"].findings] == ["overflow"]
    assert found["host/gpu-fp16"].first_divergence.node == "square"


def test_a_model_that_all_falls_back_is_skipped(tmp_path):
    save_pair(tmp_path, model(ROWS + " { y = Softsign(x) }"))
    expect(on_gpus(tmp_path)[0]["host/gpu"], "skipped", "took none")


def test_an_ort_file_runs_on_the_gpu_only_whole(tmp_path):
    onnx.save(model(CONVOLUTION, w=normal(4, 4, 1, 1)), tmp_path / "whole.onnx")
    onnx.save(model(TAME, **KERNELS), tmp_path / "split.onnx")
    to_ort(tmp_path, "Fixed")
    found = {each.converted: each for each in check(tmp_path, "", ON_GPUS).results if each.target == "host/gpu"}
    expect(found["whole.ort"], "pass")
    assert found["whole.ort"].acceleration.taken == 2
    expect(found["split.ort"], "skipped", "lacks Softsign")


def test_with_no_driver_it_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "absent.json"))
    save_pair(tmp_path, model(TAME, **KERNELS))
    (tmp_path / "paritop.toml").write_text(PAIR)
    expect(by_target(paritop.check(tmp_path, ON_GPUS))["host/gpu"], "skipped", "found no GPU")


@pytest.mark.parametrize("kind", ["package", "library"])
def test_a_target_names_a_plugin_with_its_options(tmp_path, kind):
    import onnxruntime_ep_webgpu

    save_pair(tmp_path, model(TAME, **KERNELS))
    (tmp_path / "provider.so").symlink_to(onnxruntime_ep_webgpu.get_library_path())
    name = "onnxruntime-ep-webgpu" if kind == "package" else "provider.so"
    text = PLUGIN.format(name, "forceCpuNodeNames = 'first'") + PAIR
    expect(by_target(check(tmp_path, text, HOST_ONLY))["web"], "error", "the plugin", name, "forceCpuNodeNames=first")
    result = by_target(check(tmp_path, text))["web"]
    expect(result, "pass")
    assert result.acceleration.is_software and result.acceleration.fallen_back == ("MatMul", "Softsign")


@pytest.mark.parametrize("name", ["absent_package", "json", "./absent.so", "net.onnx"])
def test_what_is_no_plugin_is_skipped(tmp_path, name):
    save_pair(tmp_path, model(TAME, **KERNELS))
    expect(by_target(check(tmp_path, PLUGIN.format(name, "") + PAIR))["web"], "skipped", "did not load", "Check its")
