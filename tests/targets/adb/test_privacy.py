"""A model on a device is for adb's user alone, and goes when paritop ends."""

import asyncio
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import numpy as np
import pytest

from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.storage.device_storage import FileBundle
from targets.adb.lab.lab import wait_until
from targets.adb.models import adder
from targets.adb.support import monitoring, run_on
from tiny import digits_folder

ONE = {"x": np.float32([1])}
PARITOP = [sys.executable, "-m", "paritop_tui"]


def names(device):
    return sorted(path.name for path in device.files())


def models(device):
    return [*device.storage.glob("files/*/*.onnx"), *device.storage.glob("files/*/*.tflite")]


async def test_models_are_private_and_only_the_runtime_stays(device, tmp_path):
    async with monitoring() as monitor:
        for model in (adder(tmp_path / "a.onnx", size=100, external="data/weights"), adder(tmp_path / "b.onnx", 2)):
            await run_on(monitor.targets[device.serial], model, ONE)
        assert len(models(device)) == 2 and "weights" in names(device) and not device.open_to_others()
        runtime = {path: inode for path, inode in device.files().items() if "lib" in path.name or "runner" in path.name}
    assert device.files() == runtime and names(device) == ["libonnxruntime.so", "paritop-runner"]
    async with monitoring() as monitor:
        assert (await run_on(monitor.targets[device.serial], model, ONE))["y"] == 3
    assert device.files() == runtime


def test_the_flag_keeps_them_until_a_run_without_it_uses_them(device, tmp_path):
    def check(*flags):
        assert subprocess.run([*PARITOP, "check", tmp_path, *flags], capture_output=True).returncode == 0

    digits_folder(tmp_path)
    check("--keep-models")
    assert len(models(device)) == 1 and not device.open_to_others()
    check()
    assert not models(device)


async def test_another_paritop_removes_neither_kept_models_nor_those_of_one_that_runs(device, tmp_path):
    kept, earlier, shared, own = (FileBundle.of_model(adder(tmp_path / f"{n}.onnx", n)) for n in range(4))

    async def provide(monitor, *bundles):
        for bundle in bundles:
            await monitor.targets[device.serial].storage.provide([bundle], print)

    async with monitoring() as keeper:
        keeper.targets[device.serial].storage.keep_models = True
        await provide(keeper, kept)
    async with monitoring() as one:
        await provide(one, earlier, shared)
        async with monitoring() as other:
            await provide(other, shared, own)
        assert {path.parent.name for path in models(device)} == {each.digest for each in (kept, earlier, shared)}
    assert [path.parent.name for path in models(device)] == [kept.digest]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_they_go_when_paritop_is_interrupted_or_killed(device, tmp_path, ending):
    command = [*PARITOP, "watch", digits_folder(tmp_path), "--jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as paritop:
        try:
            next(line for line in paritop.stdout if '"idle"' in line)
            assert models(device)
            paritop.send_signal(ending)
            paritop.wait(30)
        finally:
            paritop.kill()
    wait_until(lambda: not models(device), "the device to tidy itself")


@pytest.mark.parametrize("mishap", ["drop", "cut_power"])
async def test_a_lost_device_tidies_itself_or_is_tidied_by_the_next_run(device, tmp_path, mishap):
    async with monitoring() as monitor:
        await monitor.targets[device.serial].storage.provide([FileBundle.of_model(adder(tmp_path / "m.onnx"))], print)
        getattr(device, mishap)()
    if mishap == "cut_power":
        assert models(device)
        device.attach()
        async with monitoring():
            pass
    wait_until(lambda: not models(device), "the model to go")


async def test_what_earlier_releases_left_readable_is_closed_and_removed(device):
    await device.shell(
        "umask 022; cd /data/local/tmp; mkdir -p paritop/files/abc paritop/leases; cd paritop; echo abc >leases/1;"
        "echo weights >files/abc/abc.onnx; umask 0; mkdir -p runs/1-left; echo picture >runs/1-left/input_0.bin"
    )
    assert len(device.open_to_others()) == 9
    async with monitoring():
        await asyncio.to_thread(wait_until, lambda: not list(device.storage.glob("runs/*")), "the sweep")
        assert not device.files() and not device.open_to_others()


async def test_a_device_that_was_never_used_is_not_written_to(device):
    async with monitoring() as monitor:
        await monitor.targets[device.serial].identify()
    assert not device.storage.exists()


async def test_a_push_that_outlasts_the_last_sweep_leaves_nothing(device, target, tmp_path, monkeypatch):
    storage, command, pushes = target.storage, DeviceConnection.command, []

    @asynccontextmanager
    async def late(connection, script, activity):
        if activity.startswith("receiving"):
            pushes.append(activity)
            await storage.leave()
        async with command(connection, script, activity) as stream:
            yield stream

    monkeypatch.setattr(DeviceConnection, "command", late)
    await storage.provide([FileBundle.of_model(adder(tmp_path / "m.onnx"))], print)
    assert pushes and not device.files()
