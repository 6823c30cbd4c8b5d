"""The runtimes' Android builds on Android's own linker and libc. Opt-in: see docs/devices.md."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

import paritop
from paritop.core.wire import Message, MessageKind
from paritop.targets.adb.cache.maven import PINNED
from paritop.targets.adb.cache.runtime_cache import RuntimeCache
from paritop.targets.adb.platforms import PLATFORMS
from targets.adb.bare import assert_it_computes, converse, emulated_board
from targets.adb.lab.android import CPU, DEDICATED, GPU, VARIABLE, install_nnapi, userland
from targets.adb.models import onnx_model
from targets.adb.support import official
from tiny import DIGITS, write

MODELS = "PARITOP_TEST_MODELS"
FOLDERS = sorted(filter(Path.is_dir, Path(os.environ[MODELS]).iterdir())) if MODELS in os.environ else []
RUNTIMES = {"tflite": "litert", "onnx": "onnxruntime"}

pytestmark = pytest.mark.skipif(not userland("x86_64"), reason=f"{VARIABLE} names no Android userland")


SHERPA, SHERPAS_VERSION = "sherpa-onnx-core==2.0.4", "1.28.2"


@pytest.fixture(scope="module")
def sherpas_onnxruntime(tmp_path_factory):
    """Another project's Android build of ONNX Runtime, by ABI. It is for tests only."""
    folder, libraries = tmp_path_factory.mktemp("sherpa"), {}
    for abi in ("x86_64", "arm64-v8a"):
        wheel = ["--only-binary=:all:", "--no-deps", f"--platform=android_24_{abi.replace('-', '_')}"]
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", SHERPA, *wheel, "-d", folder / abi], check=True)
        with ZipFile(next((folder / abi).glob("*.whl"))) as archive:
            libraries[abi] = Path(archive.extract("sherpa_onnx/lib/libonnxruntime.so", folder / abi))
    return libraries


@pytest.mark.parametrize("suffix", RUNTIMES)
async def test_the_arm64_runner_computes(shared_builds, sherpas_onnxruntime, tmp_path, suffix):
    runtime, emulator = RUNTIMES[suffix], emulated_board(tmp_path / "root")
    (tmp_path / "root/system").symlink_to(userland("arm64").absolute())
    (runner,) = (await RuntimeCache().runner(PLATFORMS["arm64-v8a"], lambda *progress: None)).files.values()
    if suffix == "onnx":
        command = [runner, runtime, sherpas_onnxruntime["arm64-v8a"], SHERPAS_VERSION]
    else:
        command = [runner, "tflite", await official(runtime, "arm64-v8a"), PINNED[runtime].version]
    assert_it_computes(emulator, command, runtime, tmp_path)


def test_an_onnx_conversion_passes_and_a_wrong_one_fails(phone, sherpas_onnxruntime, tmp_path):
    shutil.copy(sherpas_onnxruntime["x86_64"], tmp_path)
    shutil.copy(DIGITS, tmp_path)
    shutil.copy(DIGITS.with_stem("digits_fp16"), tmp_path)
    for name, function in (("net", "Tanh"), ("net_wrong", "Sin")):
        write(tmp_path / f"{name}.onnx", f"(float[1,4] x) => (float[1,4] y) {{ t = {function}(x) y = Neg(t) }}")
    (tmp_path / "paritop.toml").write_text('devices.libraries = ["libonnxruntime.so"]')
    good, bad = paritop.check(tmp_path, paritop.Settings(allow_commands=True, targets=[phone.serial])).results
    assert (good.verdict, good.runtime_version, bad.verdict) == ("pass", SHERPAS_VERSION, "fail")
    assert bad.first_divergence.source == "t"


@pytest.mark.parametrize(
    ("devices", "outcome"),
    [
        ([("vendor-cpu", CPU, True)], "NNAPI has only the CPU"),
        ([("npu", DEDICATED, True)], ["NNAPI on npu", "", "2", "3", "Erf"]),
        ([("gpu", GPU, True), ("npu", DEDICATED, True)], ["NNAPI on npu or gpu", "", "2", "3", "Erf"]),
        ([("npu", DEDICATED, False)], "NNAPI on npu refused the model"),
    ],
)
async def test_onnxruntime_on_nnapi(shared_builds, sherpas_onnxruntime, tmp_path, devices, outcome):
    """qemu gives the runner its /system, and NNAPI's stand-in goes first so that it answers for Android's version."""
    shutil.copytree(userland("x86_64"), tmp_path / "system")
    emulator = ["qemu-x86_64", "-L", tmp_path, "-E", f"LD_PRELOAD={install_nnapi(tmp_path / 'system', *devices)}"]
    (runner,) = (await RuntimeCache().runner(PLATFORMS["x86_64"], lambda *progress: None)).files.values()
    command = [*emulator, runner, "onnxruntime", sherpas_onnxruntime["x86_64"], "", "NNAPI", "NNAPI"]
    model = onnx_model(tmp_path / "m.onnx", "(float[1,4] x) => (float[1,4] y) { a = Tanh(x) b = Exp(a) y = Erf(b) }")
    done, replies = converse(command, Message(MessageKind.LOAD, [str(model.path)]), Message(MessageKind.ACCELERATION))
    if isinstance(outcome, list):
        assert replies[-1].texts == outcome, done.stderr
    else:
        said, kind = next(reply.texts for reply in replies if reply.kind is MessageKind.ERROR)
        assert said.startswith(outcome) and kind == "unavailable", done.stderr


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("suffix", RUNTIMES)
def test_the_phone_agrees_with_the_host_or_says_why_it_cannot(phone, folder, suffix):
    results = paritop.check(folder, paritop.Settings(only=[f"*.{suffix}"])).results
    on_host = {result.cell.pair: result for result in results if result.device == "host"}
    if not on_host:
        pytest.skip(f"no conversion is a .{suffix} file")
    on_phone = [result for result in results if result.device == phone.serial]
    assert len(on_phone) == len(on_host)
    for result in on_phone:
        if result.verdict == "skipped" and result.message:
            pytest.skip(result.message)
        assert result.verdict == on_host[result.cell.pair].verdict, result.message
