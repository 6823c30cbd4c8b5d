"""The official Android libraries on Android's own linker and libc. Opt-in: see docs/devices.md."""

import os
from pathlib import Path

import pytest

import paritop
from paritop.targets.adb.cache.maven import PINNED
from paritop.targets.adb.cache.runtime_cache import RuntimeCache
from paritop.targets.adb.platforms import PLATFORMS
from targets.adb.bare import assert_it_computes, emulated_board
from targets.adb.lab.android import VARIABLE, userland
from targets.adb.support import official

MODELS = "PARITOP_TEST_MODELS"
FOLDERS = sorted(filter(Path.is_dir, Path(os.environ[MODELS]).iterdir())) if MODELS in os.environ else []
RUNTIMES = {"tflite": "litert", "onnx": "onnxruntime"}

pytestmark = pytest.mark.skipif(not userland("x86_64"), reason=f"{VARIABLE} names no Android userland")


@pytest.mark.parametrize("suffix", RUNTIMES)
async def test_the_arm64_runner_computes(shared_builds, tmp_path, suffix):
    runtime, emulator = RUNTIMES[suffix], emulated_board(tmp_path / "root")
    (tmp_path / "root/system").symlink_to(userland("arm64").absolute())
    (runner,) = (await RuntimeCache().runner(PLATFORMS["arm64-v8a"], lambda stage: None)).files.values()
    library = await official(runtime, "arm64-v8a")
    command = [runner, runtime.replace("litert", "tflite"), library, PINNED[runtime].version]
    assert_it_computes(emulator, command, runtime, tmp_path)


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
