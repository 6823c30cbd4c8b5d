"""A delegate's column passes only if that delegate ran something."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from paritop import Engine, Settings, UsageError
from paritop.config.load import load
from paritop.core.model import Precision
from paritop.errors import ModelError, UnavailableError
from paritop.targets.adb.cache.maven import PINNED
from paritop.targets.adb.options import Accelerator, DeviceOptions
from targets.adb.lab.android import CPU, DEDICATED, GPU, attach_phone, install_nnapi, userland
from targets.adb.models import adder, subtractor, tflite_model, two_signatures
from targets.adb.support import columns, monitoring, official, run_on
from tiny import Listener, unary

A, B = np.float32([[5, 7, 9]]), np.float32([[1, 2, 3]])
SUB, TANH = 41, 28


def compile_library(source, output, *flags):
    """With no libc of its own, so that it loads on Android's."""
    output.parent.mkdir(exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-nostdlib", "-fno-stack-protector", "-w", source, "-o", output, *flags]
    subprocess.run(command, check=True)


@pytest.fixture
def skip_delegate(tmp_path):
    compile_library(Path(__file__).parents[2] / "backends/skip_delegate.c", tmp_path / "libs/libskip.so")
    return '[[devices.delegate]]\nname = "skip"\nlibrary = "libs/libskip.so"\n'


async def run_counting(column, model, inputs, signature=0):
    async with column.open(model, 60, print) as session:
        outputs = await session.run(model.info.signatures[signature], inputs)
        told = await session.acceleration()
        return list(outputs.values()), told and (told.adapter, told.taken, told.operators, *told.fallen_back)


async def test_xnnpack_says_how_much_it_took_and_is_skipped_for_nothing(phone_target, tmp_path):
    cpu, xnnpack = columns(phone_target, tmp_path, accelerators=["xnnpack"]).values()
    tensors = dict.fromkeys("abcd", ("float32", (1, 3)))
    model = tflite_model(tmp_path / "part.tflite", tensors, [("ADD", "ab", "c"), ("SIGN", "c", "d")], "ab", "cd")
    for column, share in ((cpu, None), (xnnpack, ("XNNPACK", 1, 2, "SIGN"))):
        for _ in range(2):
            outputs, counted = await run_counting(column, model, {"a": A, "b": B})
            assert_array_equal(outputs, [A + B, np.ones((1, 3))])
            assert counted == share
    async with cpu.open(model, 60, print) as session:
        await session.run(model.info.signatures[0], {"a": A, "b": B})
        assert session.notes == ("XNNPACK off",)
    model = tflite_model(tmp_path / "none.tflite", tensors, [("SIGN", "a", "b")], "a", "b")
    for _ in range(2):
        with pytest.raises(UnavailableError, match="XNNPACK took none of the model's 1 operators"):
            await run_on(xnnpack, model, {"a": A})


async def test_the_share_is_that_of_the_signature_and_the_shape_that_ran(phone_target, tmp_path):
    xnnpack = columns(phone_target, tmp_path, accelerators=["xnnpack"])["xnnpack"]
    model = two_signatures(tmp_path / "m.tflite")
    for batch in (1, 3):
        outputs, counted = await run_counting(xnnpack, model, {"a": A.repeat(batch, 0), "b": B.repeat(batch, 0)}, 1)
        assert_array_equal(outputs[0], (A - B).repeat(batch, 0))
        assert counted == ("XNNPACK", 2, 2)
    with pytest.raises(UnavailableError, match="took none"):
        await run_on(xnnpack, model, {"x": A})
    # This version of XNNPACK fails on tensors of more than 6 axes.
    model = subtractor(tmp_path / "m.tflite")
    await run_on(xnnpack, model, {"a": A, "b": B})
    with pytest.raises(UnavailableError, match="XNNPACK refused the model"):
        await run_on(xnnpack, model, dict.fromkeys("ab", np.ones([1] * 7, np.float32)))


async def test_accelerators_that_the_phone_lacks_are_skipped(phone, phone_target, tmp_path):
    library = await official("gpu", "x86_64")
    toml = f'[devices]\naccelerators = ["gpu-fp16", "nnapi"]\nlibraries = ["{PINNED["gpu"].coordinates}"]'
    found = columns(phone_target, tmp_path, toml, ["gpu", "nnapi"])
    assert list(found) == ["", "gpu", "gpu-fp16", "nnapi"]
    model, inputs = subtractor(tmp_path / "m.tflite"), {"a": A, "b": B}
    with pytest.raises(UnavailableError, match="NNAPI does not load"):
        await run_on(found["nnapi"], model, inputs)
    with pytest.raises(UnavailableError, match=r"the GPU does not load .*libGLESv3"):
        await run_on(found["gpu"], model, inputs)
    with pytest.raises(UnavailableError, match="TFLite models only"):
        await run_on(found["gpu"], adder(tmp_path / "m.onnx"), {})
    if userland("x86_64"):  # With drivers that fail every call, the delegate itself starts.
        names = re.findall(r" (e?gl\w+)", subprocess.check_output(["nm", "-Du", library], text=True))
        (tmp_path / "gl.c").write_text("".join(f"long {name}() {{ return 0; }}\n" for name in names))
        for name in ("libGLESv3.so", "libEGL.so"):
            compile_library(tmp_path / "gl.c", phone.root / "system/lib64" / name)
        for name in ("gpu", "gpu-fp16"):
            with pytest.raises(UnavailableError, match="found no GPU") as caught:
                await run_on(found[name], model, inputs)
            assert "refused the model" in caught.value.detail


async def test_nnapi_is_skipped_where_it_could_use_the_cpu_unnoticed(lab, android_system, tmp_path):
    phone = attach_phone(lab, android_system, sdk=28)
    async with monitoring() as monitor:
        nnapi = columns(monitor.targets[phone.serial], tmp_path, accelerators=["nnapi"])["nnapi"]
        with pytest.raises(UnavailableError, match="before Android 10"):
            await run_on(nnapi, subtractor(tmp_path / "m.tflite"), {})


@pytest.mark.parametrize(
    ("devices", "outcome"),
    [
        ([("vendor-cpu", CPU, True)], "NNAPI has only the CPU"),
        ([("gpu", GPU, True), ("npu", DEDICATED, True)], ("NNAPI on npu", 2, 2)),
        ([("gpu", GPU, True), ("npu", DEDICATED, False)], ("NNAPI on gpu", 2, 2)),
        ([("gpu", GPU, False), ("vendor-cpu", CPU, True)], "NNAPI on gpu took none"),
    ],
)
@pytest.mark.skipif(userland("x86_64"), reason="that libc does not know its version, so TFLite turns NNAPI off")
async def test_nnapi_names_the_device_that_ran_and_never_takes_a_cpu(phone, phone_target, tmp_path, devices, outcome):
    install_nnapi(phone.root / "system", *devices)
    nnapi = columns(phone_target, tmp_path, accelerators=["nnapi"])["nnapi"]
    tensors = dict.fromkeys("abcd", ("float32", (1, 3)))
    model = tflite_model(tmp_path / "m.tflite", tensors, [("TANH", "a", "c"), ("TANH", "b", "d")], "ab", "cd")
    if isinstance(outcome, str):
        with pytest.raises(UnavailableError, match=outcome):
            await run_on(nnapi, model, {"a": A, "b": B})
    else:
        assert (await run_counting(nnapi, model, {"a": A, "b": B}))[1] == outcome


async def test_an_external_delegate_computes_and_gets_its_options(phone, phone_target, tmp_path, skip_delegate):
    model, inputs = subtractor(tmp_path / "m.tflite"), {"a": A, "b": B}

    def column(toml):
        return columns(phone_target, tmp_path, toml)["skip"]

    outputs, counted = await run_counting(column(f"{skip_delegate}options.op = {SUB}"), model, inputs)
    assert_array_equal(outputs, [A, A + B])
    assert counted == ("the delegate skip", 1, 2, "ADD")
    for toml, why in {
        f"{skip_delegate}options.op = {TANH}": "took none of the model's 2 operators",
        skip_delegate: r"did not start \(the option op is required\)",
        skip_delegate.replace("libskip", "libabsent"): "does not load .*libabsent",
        skip_delegate.replace("libs/libskip", "libm"): "lacks tflite_plugin_create_delegate",
    }.items():
        with pytest.raises(UnavailableError, match=why):
            await run_on(column(toml), model, inputs)
    with pytest.raises(ModelError, match="no file at absent"):
        await run_on(column(f'{skip_delegate}files = ["absent"]'), model, inputs)
    shutil.move(tmp_path / "libs/libskip.so", phone.root / "system/lib64")
    on_device = column(skip_delegate.replace("libs/", "") + f'options.op = {SUB}\nprecision = "fp16"')
    assert_array_equal((await run_counting(on_device, model, inputs))[0][0], A)
    async with on_device.open(model, 60, print) as session:
        assert session.precision is Precision.FP16


async def test_a_delegate_finds_the_libraries_that_were_pushed_with_it(phone_target, tmp_path, skip_delegate):
    (tmp_path / "empty.c").touch()
    compile_library(tmp_path / "empty.c", tmp_path / "sdk/libhelper.so", "-Wl,-soname,libhelper.so")
    source = Path(__file__).parents[2] / "backends/skip_delegate.c"
    compile_library(source, tmp_path / "libs/libskip.so", "-Wl,--no-as-needed", tmp_path / "sdk/libhelper.so")
    toml, model = f"{skip_delegate}options.op = {SUB}\n", subtractor(tmp_path / "m.tflite")
    with pytest.raises(UnavailableError, match="libhelper"):
        await run_on(columns(phone_target, tmp_path, toml)["skip"], model, {})
    column = columns(phone_target, tmp_path, toml + 'files = ["sdk/*.so"]')["skip"]
    assert_array_equal((await run_on(column, model, {"a": A, "b": B}))["out0"], A)


async def test_a_provider_of_onnxruntime_passes_only_with_nodes_of_its_own(target, tmp_path):
    """The library for Linux has two providers: the CPU's, which takes every node, and Azure's, which takes none."""
    found = columns(target, tmp_path, accelerators=["xnnpack", "nnapi"])
    model, inputs = adder(tmp_path / "m.onnx"), {"x": np.float32([1])}

    def column(provider):
        return replace(found["xnnpack"], setup=DeviceOptions((), Accelerator(kind="", title="it", provider=provider)))

    assert await run_counting(column("CPU"), model, inputs) == ([2], ("it", 1, 1))
    for place, why in (
        (column("AZURE"), "it took none of the model's 1 operators"),
        (column("NNAPI"), "lacks OrtSessionOptionsAppendExecutionProvider_Nnapi"),
        (found["xnnpack"], "onnxruntime lacks XNNPACK here"),
        (found["nnapi"], "part of Android"),
    ):
        with pytest.raises(UnavailableError, match=why):
            await run_on(place, model, inputs)
    with pytest.raises(UnavailableError, match="takes no delegate"):
        await run_on(found["xnnpack"], subtractor(tmp_path / "m.tflite"), {})


async def test_a_delegate_needs_approval_and_then_fails_its_own_column(phone, tmp_path, skip_delegate):
    unary(tmp_path / "net.onnx")
    tensors = dict.fromkeys("xty", ("float32", (1, 4))) | {"zero": np.zeros(4, np.float32)}
    tflite_model(tmp_path / "net.tflite", tensors, [("TANH", "x", "t"), ("ADD", ["t", "zero"], "y")], "x", "y")
    (tmp_path / "paritop.toml").write_text(f"{skip_delegate}options.op = {TANH}")
    async with Engine(tmp_path, Settings(accelerators=["xnnpack"])) as engine:
        listener = Listener(engine)
        verdicts = {result.target: result.verdict for result in await listener.round()}
        assert verdicts.pop(f"{phone.serial}/skip") != "pass"
        assert verdicts == dict.fromkeys(("host", phone.serial, f"{phone.serial}/xnnpack"), "pass")
        assert not any(phone.storage.rglob("libskip.so"))
        engine.approve([f"the delegate `libs/libskip.so op={TANH}` on devices"])
        (result,) = await listener.round()
        assert (result.target, result.verdict) == (f"{phone.serial}/skip", "fail")


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('[devices]\naccelerators = ["npu"]', "line 2.*'npu' is not known"),
        ('[[devices.delegate]]\nname = "gpu"\nlibrary = "a.so"', "line 2.*built-in"),
        ('[[devices.delegate]]\nname = "a"\nlibrary = "a.so"\n' * 2, "given twice"),
    ],
)
def test_a_mistake_in_the_table_is_named(tmp_path, toml, message):
    (tmp_path / "paritop.toml").write_text(toml)
    with pytest.raises(UsageError, match=message):
        load(tmp_path)
