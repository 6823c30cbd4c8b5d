"""Files reach a device once, whole, and do not pile up."""

import asyncio
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from paritop.errors import ModelError, RunnerLostError
from paritop.targets.adb.clean import clean
from paritop.targets.adb.connection import device_connection
from paritop.targets.adb.connection.stream import ShellStream
from paritop.targets.adb.storage import device_storage
from targets.adb.lab.lab import wait_until
from targets.adb.models import adder
from targets.adb.support import monitoring, run_on

ONE = {"x": np.float32([1])}


def copies(device, model):
    return sorted(path.name for path in device.files() if model.digest in path.parts)


def interrupt_push(monkeypatch, action):
    """Calls `action` once, between the first and the second megabyte of a push."""
    send, chunks = ShellStream.send, []

    async def interrupted(stream, parts):
        if len(parts[0]) == 1 << 20:
            chunks.append(parts)
            if len(chunks) == 2:
                await action()
        await send(stream, parts)

    monkeypatch.setattr(ShellStream, "send", interrupted)


async def test_a_kept_model_is_pushed_once_even_across_runs(device, tmp_path):
    model, runs = adder(tmp_path / "m.onnx"), []
    for _ in range(2):
        stages = []
        async with monitoring() as monitor:
            monitor.targets[device.serial].storage.keep_models = True
            assert (await run_on(monitor.targets[device.serial], model, ONE, stages.append))["y"] == 2
        runs.append(("pushing" in stages, device.files()))
    assert len(runs[0][1]) == 3
    assert runs == [(True, runs[0][1]), (False, runs[0][1])]


async def test_a_wiped_device_is_filled_again(device, target, tmp_path):
    await run_on(target, adder(tmp_path / "a.onnx"), ONE)
    await device.shell(f"rm -r {device_storage.DEVICE_ROOT}")
    assert not device.storage.exists()
    assert (await run_on(target, adder(tmp_path / "b.onnx", 2), ONE))["y"] == 3


async def test_external_data_lands_beside_the_model_whatever_its_name(device, target, tmp_path):
    name = "it's $(exit 1) `x`/-wéights; *.bin"
    model = adder(tmp_path / "m.onnx", 7, size=100, external=name)
    assert (await run_on(target, model, ONE))["y"] == 8
    assert (device.storage / "files" / model.digest / name).read_bytes() == (tmp_path / name).read_bytes()


@pytest.mark.parametrize("companion", ["../weights", "/weights"])
def test_external_data_outside_the_models_folder_is_refused(tmp_path, companion):
    model = adder(tmp_path / "m.onnx")
    with pytest.raises(ModelError, match="outside its folder"):
        device_storage.FileBundle.of_model(replace(model, info=replace(model.info, companions=(companion,))))


@pytest.mark.parametrize("limit", ["MAX_BUNDLES", "MAX_BYTES"])
async def test_the_least_recently_used_model_is_evicted(device, target, tmp_path, monkeypatch, limit):
    first, second, third = (adder(tmp_path / f"{n}.onnx", n, size=250_000) for n in range(3))
    for model in (first, second, first):
        await run_on(target, model, ONE)
    used = sum(path.stat().st_size for path in device.files())
    monkeypatch.setattr(device_storage, limit, 4 if limit == "MAX_BUNDLES" else used + 500_000)
    await run_on(target, third, ONE)
    assert [bool(copies(device, model)) for model in (first, second, third)] == [True, False, True]
    assert len(device.files()) == 4


async def test_a_full_device_says_so_and_keeps_no_partial_file(lab, tmp_path):
    device = lab.attach(storage_bytes=2 << 20)
    async with monitoring() as monitor:
        with pytest.raises(ModelError, match="No space left on device"):
            await run_on(monitor.targets[device.serial], adder(tmp_path / "m.onnx"), ONE)
    assert await device.shell(f"find {device_storage.DEVICE_ROOT}/files -type f -printf %f") == "paritop-runner"


async def test_a_push_cut_short_never_becomes_the_model(device, tmp_path, monkeypatch):
    model = adder(tmp_path / "big.onnx", 3, size=2_000_000)

    async def drop():
        await asyncio.to_thread(wait_until, lambda: copies(device, model), "the push to begin")
        device.drop()

    async with monitoring() as monitor:
        old = monitor.targets[device.serial]
        await run_on(old, adder(tmp_path / "small.onnx"), ONE)
        interrupt_push(monkeypatch, drop)
        with pytest.raises(RunnerLostError, match="disconnected while receiving"):
            await run_on(old, model, ONE)
        wait_until(lambda: not copies(device, model), "the partial file to go")
        await monitor.until(lambda: not monitor.targets)
        device.attach()
        await monitor.until(lambda: monitor.states() == {device.serial: "device"})
        assert (await run_on(monitor.targets[device.serial], model, ONE))["y"] == 4


async def test_a_stalled_push_times_out_and_the_device_can_recover(device, target, tmp_path, monkeypatch):
    model = adder(tmp_path / "m.onnx")
    with monkeypatch.context() as patch:

        async def freeze():
            patch.setattr(device_connection, "STALL_SECONDS", 0.2)
            device.freeze()

        interrupt_push(patch, freeze)
        with pytest.raises(RunnerLostError, match="did not answer"):
            await run_on(target, model, ONE)
    device.thaw()
    assert (await run_on(target, model, ONE))["y"] == 2


async def test_the_push_of_a_runtime_outlives_a_cancelled_check(device, target, tmp_path, monkeypatch):
    async def cancel():
        check.cancel()

    interrupt_push(monkeypatch, cancel)
    check = asyncio.create_task(run_on(target, adder(tmp_path / "m.onnx"), ONE))
    await asyncio.wait([check])
    assert check.cancelled()
    await asyncio.to_thread(wait_until, lambda: any(device.storage.rglob("libonnxruntime.so")), "the library")


async def test_what_another_paritop_is_using_is_neither_evicted_nor_cleaned(device, tmp_path, monkeypatch):
    used, idle, new, newer = (adder(tmp_path / f"{n}.onnx", n) for n in range(4))
    monkeypatch.setattr(device_storage, "MAX_BUNDLES", 1)
    async with monitoring() as other:
        async with monitoring() as one, one.targets[device.serial].open(used, 60, print) as session:
            await run_on(one.targets[device.serial], adder(tmp_path / "meanwhile.onnx", 9), ONE)
            for model in (idle, new):
                await run_on(other.targets[device.serial], model, ONE)
            assert [bool(copies(device, model)) for model in (used, idle, new)] == [True, False, True]
            (outcome,) = await clean()
            assert outcome.kept_bytes and not outcome.problem
            assert (await session.run(used.info.signatures[0], ONE))["y"] == 1
        await asyncio.to_thread(wait_until, lambda: len(list(device.storage.glob("leases/*"))) == 1, "a lease to end")
        (device.storage / "leases/1").write_text(f"{used.digest}\n")  # As after a reboot: process 1 is no paritop.
        await run_on(other.targets[device.serial], newer, ONE)
        assert not copies(device, used)


async def test_a_lease_waits_for_a_removal_that_is_under_way(device, tmp_path):
    model = adder(tmp_path / "m.onnx")
    (device.root / "data/bin/rm").write_text(
        '#!/bin/sh\n[ "$1" = -rf ] && touch /data/removing && read go </data/gate\nexec /bin/rm "$@"\n'
    )
    (device.root / "data/bin/rm").chmod(0o755)
    os.mkfifo(device.root / "data/gate")
    bundle = device_storage.FileBundle.of_model(model)
    async with monitoring() as one, monitoring() as other:
        remover, user = (monitor.targets[device.serial].storage for monitor in (one, other))
        await remover.provide([bundle], print)
        await remover.provide([], print)
        removal = asyncio.create_task(remover.clean())
        await asyncio.to_thread(wait_until, (device.root / "data/removing").exists, "the removal")
        providing = asyncio.create_task(user.provide([bundle], print))
        leases = device.storage / "leases"
        await asyncio.to_thread(wait_until, lambda: len(list(leases.iterdir())) == 3, "the lease")
        (device.root / "data/gate").write_text("\n")
        await asyncio.gather(removal, providing)
        assert copies(device, model)


async def test_a_full_device_first_loses_what_nobody_is_using(lab, tmp_path):
    device = lab.attach(storage_bytes=3 << 20)
    old, new = (device_storage.FileBundle.of_model(adder(tmp_path / f"{n}.onnx", n, size=500_000)) for n in range(2))
    async with monitoring() as monitor:
        for bundle in (old, new):
            await monitor.targets[device.serial].storage.provide([bundle], print)
        assert (await device.shell(f"ls {device_storage.DEVICE_ROOT}/files")).split() == [new.digest]


async def test_clean_removes_everything_from_the_devices_named(lab, device, phone, tmp_path):
    def paritop(*arguments):
        command = [sys.executable, "-m", "paritop_tui", "devices", "clean", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    for each in (device, phone):
        root = device_storage.DEVICE_ROOT
        await each.shell(f"mkdir -p {root}/runs/1 {root}/files/a; cp /bin/ls {root}/files/a")
    (report,) = json.loads(paritop("--device", phone.serial, "--json").stdout)["devices"]
    assert report["freed_bytes"] > 50_000 and (report["kept_bytes"], report["problem"]) == (0, "")
    assert (device.storage.exists(), phone.storage.exists()) == (True, False)
    done = paritop()
    assert done.returncode == 0 and f"{device.serial}: removed" in done.stdout
    assert not device.storage.exists() and not phone.storage.exists()
    done = paritop("--device", "absent")
    assert done.returncode == 3 and "absent is not attached" in done.stdout


async def test_two_paritops_can_fill_one_device_at_once(device, tmp_path):
    model = adder(tmp_path / "m.onnx", size=500_000)
    async with monitoring() as one, monitoring() as other:
        results = await asyncio.gather(
            *(run_on(monitor.targets[device.serial], model, ONE) for monitor in (one, other))
        )
        assert [result["y"] for result in results] == [2, 2]
        assert len(device.files()) == 3
