"""LiteRT's GPU accelerator through a real adbd, on a software Vulkan driver inside the device."""

from dataclasses import replace
from pathlib import Path

import ai_edge_litert
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import paritop
from gpu.support import vulkan_driver
from paritop.core.model import Precision
from paritop.errors import UnavailableError
from paritop.targets.adb.cache import archives, maven
from paritop.targets.adb.gpu_trial import android_adapter
from paritop.targets.adb.options import BUILT_IN_ACCELERATORS, DeviceOptions
from targets.adb.lab.android import attach_phone, userland
from targets.adb.models import as_model, rewrite, subtractor, tflite_model, two_signatures
from targets.adb.support import columns, monitoring, run_on
from tiny import write

A, B = np.float32([[5, 7, 9]]), np.float32([[1, 2, 3]])
ROWS = dict.fromkeys("abcd", ("float32", (1, 3)))
WHEEL, ACCELERATOR = Path(ai_edge_litert.__file__).parent, "libLiteRtWebGpuAccelerator.so"


@pytest.fixture
def device(lab):
    return lab.attach(driver=vulkan_driver())


def squarer(folder, name, gain):
    """y = sqrt((gain * (tanh(x) + 2)) ** 2) / gain, whose square is between 1 and 9 times that of the gain."""
    constants = {"two": 2, "gain": gain, "loss": 1 / gain}
    constants = {key: np.full(4, value, np.float32) for key, value in constants.items()}
    steps = "t = Tanh(x) a = Add(t, two) m = Mul(a, gain) s = Mul(m, m) r = Sqrt(s) y = Mul(r, loss)"
    write(folder / f"{name}.onnx", f"(float[1,4] x) => (float[1,4] y) {{ {steps} }}", **constants)
    operators = [("TANH", "x", "t"), ("ADD", ["t", "two"], "a"), ("MUL", ["a", "gain"], "m"), ("SQUARE", "m", "s")]
    operators += [("SQRT", "s", "r"), ("MUL", ["r", "loss"], "y")]
    tensors = dict.fromkeys("xtamsry", ("float32", (1, 4))) | constants
    tflite_model(folder / f"{name}.tflite", tensors, operators, "x", "y")


def test_an_overflow_fails_only_in_fp16_and_at_its_operator(device, tmp_path):
    squarer(tmp_path, "tame", 2)
    squarer(tmp_path, "wild", 400)
    targets = [device.serial + suffix for suffix in ("", "/gpu", "/gpu-fp16")]
    report = paritop.check(tmp_path, paritop.Settings(accelerators=["gpu", "gpu-fp16"], targets=targets))
    results = {(each.cell.pair.converted, each.target): each for each in report.results}
    overflowed = results.pop(("wild.tflite", targets[2]))
    assert [each.verdict for each in results.values()] == ["pass"] * 5
    assert (overflowed.verdict, overflowed.first_divergence.converted) == ("fail", "s")
    assert results["tame.tflite", device.serial].acceleration is None
    for result in (overflowed, results["tame.tflite", targets[1]]):
        told = result.acceleration
        assert told.adapter.startswith("llvmpipe") and told.is_software and result.latency_ms is None
        assert (told.taken, told.operators, told.fallen_back) == (6, 6, ())


async def test_it_says_what_fell_back_and_is_skipped_for_nothing(target, tmp_path):
    gpu = columns(target, tmp_path, accelerators=["gpu"])["gpu"]
    operators = [("ADD", "ab", "c"), ("ZEROS_LIKE", "c", "d"), ("ZEROS_LIKE", "d", "e")]
    model = tflite_model(tmp_path / "part.tflite", ROWS | {"e": ROWS["a"]}, operators, "ab", "cde")
    async with gpu.open(model, 60, print) as session:
        latencies = []
        for _ in range(2):
            outputs = await session.run(model.info.signatures[0], {"a": A, "b": B})
            latencies.append(session.latency_ms)
        told = await session.acceleration()
    assert_array_equal(list(outputs.values()), [A + B, A * 0, A * 0])
    assert (told.taken, told.operators, told.fallen_back) == (1, 3, ("ZEROS_LIKE",))
    assert latencies[0] is None and latencies[1] > 0  # The first run compiles shaders.
    model = tflite_model(tmp_path / "none.tflite", ROWS, [("ZEROS_LIKE", "a", "b")], "a", "b")
    with pytest.raises(UnavailableError, match="the GPU took none of the model's 1 operators"):
        await run_on(gpu, model, {"a": A})
    model = tflite_model(tmp_path / "broken.tflite", ROWS | {"b": ("float32", (1, 2))}, operators[:1], "ab", "c")
    with pytest.raises(UnavailableError, match=r"the GPU refused the model: .* not broadcastable"):
        await run_on(gpu, model, {"a": A, "b": B[:, :2]})


async def test_the_share_is_that_of_the_signature_and_the_shape_that_ran(target, tmp_path):
    def without_kernel(model):
        model.operatorCodes[0].builtinCode = model.operatorCodes[0].deprecatedBuiltinCode = 93  # ZEROS_LIKE
        model.subgraphs[0].tensors[1].type = 0

    gpu = columns(target, tmp_path, accelerators=["gpu"])["gpu"]
    info = two_signatures(path := tmp_path / "m.tflite").info
    rewrite(path, without_kernel)
    model = replace(as_model(path, (), ()), info=info)
    async with gpu.open(model, 60, print) as session:
        for batch in (1, 3, 1):
            outputs = await session.run(info.signatures[1], {"a": A.repeat(batch, 0), "b": B.repeat(batch, 0)})
            assert_array_equal(outputs["out0"], (A - B).repeat(batch, 0))
            told = await session.acceleration()
            assert (told.taken, told.operators) == (2, 2)
        with pytest.raises(UnavailableError, match="took none of the model's 1 operators"):
            await session.run(info.signatures[0], {"x": A})


async def test_a_gpu_that_is_missing_or_keeps_to_fp32_is_skipped(lab, device, tmp_path):
    bare, model = lab.attach(), subtractor(tmp_path / "m.tflite")
    async with monitoring() as monitor:
        with pytest.raises(UnavailableError, match=f"found no GPU on {bare.serial} that works.*Vulkan"):
            await run_on(columns(monitor.targets[bare.serial], tmp_path, accelerators=["gpu"])["gpu"], model, {})
        half = columns(monitor.targets[device.serial], tmp_path, accelerators=["gpu-fp16"])["gpu-fp16"]
        keeping_to_fp32 = replace(BUILT_IN_ACCELERATORS["gpu"], precision=Precision.FP16)
        with pytest.raises(UnavailableError, match="does not compute in fp16"):
            await run_on(replace(half, setup=DeviceOptions((), keeping_to_fp32)), model, {})


@pytest.mark.skipif(userland("x86_64"), reason="Linux's libraries stand in for Android's, and need glibc")
async def test_a_phone_gets_litert_2_and_its_accelerator_from_their_archives(lab, android_system, google, tmp_path):
    for role, name in (("litert", "libLiteRt.so"), ("gpu", ACCELERATOR)):
        google(maven.NEWEST[role], name, (WHEEL / name).read_bytes())
    phone, model = attach_phone(lab, android_system, driver=vulkan_driver()), subtractor(tmp_path / "m.tflite")
    own = [maven.NEWEST[role].coordinates for role in ("litert", "gpu")]
    async with monitoring() as monitor:
        for toml in ("", f"[devices]\nlibraries = {own}"):
            column = columns(monitor.targets[phone.serial], tmp_path, toml, ["gpu-fp16"])["gpu-fp16"]
            async with column.open(model, 60, print) as session:
                outputs = await session.run(model.info.signatures[0], {"a": A + 1e-3, "b": B})
                assert_allclose(outputs["out0"], A - B, rtol=1e-6)
                assert (session.version, (await session.acceleration()).taken) == ("2.4.0", 2)


def test_androids_accelerator_is_known_by_its_name(tmp_path):
    (tmp_path / "libLiteRtClGlAccelerator.so").write_bytes(b"\x7fELF")
    (found,) = archives.natives_in(tmp_path / "libLiteRtClGlAccelerator.so")
    assert found.role == "gpu" and found.is_litert_2


@pytest.mark.parametrize(
    ("maker", "name", "is_software"),
    [
        ("Qualcomm", "Adreno (TM) 740", False),
        ("Google (Google Inc.)", "Android Emulator OpenGL ES Translator (Google SwiftShader)", True),
    ],
)
async def test_a_phones_gpu_is_the_one_that_draws_its_screen(lab, maker, name, is_software):
    phone = lab.attach(programs={"dumpsys": f"echo 'EGL: 1.5'; echo 'GLES: {maker}, {name}, OpenGL ES 3.2 V@1'"})
    async with monitoring() as monitor:
        found = await android_adapter(monitor.targets[phone.serial].connection)
    assert (found.adapter, found.is_software) == (name, is_software)
