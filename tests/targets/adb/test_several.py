"""Devices that die or hang hold up nothing else, and catch up when they return."""

import asyncio
import shutil

import numpy as np
import pytest

from paritop import Engine
from paritop.errors import RunnerLostError
from paritop.events import DevicesChanged, Finished
from paritop.targets.adb.connection import device_connection, heartbeat
from paritop.targets.adb.connection.stream import ShellStream
from targets.adb.models import adder
from targets.adb.support import monitoring, run_on
from tiny import BAD, Listener, digits_folder

ONE = {"x": np.float32([1])}


@pytest.fixture
def quick_heartbeat(monkeypatch):
    for module, name in (
        (heartbeat, "BEAT_SECONDS"),
        (heartbeat, "ALARM_SECONDS"),
        (device_connection, "LATE_SECONDS"),
    ):
        monkeypatch.setattr(module, name, 0.05)


def in_mid_push(monkeypatch, actions):
    """Calls each device's action, by serial, between the first and the second megabyte of a push."""
    start, send, serials, counts = device_connection.DeviceConnection.start, ShellStream.send, {}, {}

    async def starting(self, *arguments):
        stream = await start(self, *arguments)
        serials[stream] = self.serial
        return stream

    async def sending(stream, parts):
        counts[stream] = counts.get(stream, 0) + (len(parts[0]) == 1 << 20)
        if counts[stream] == 2 and serials[stream] in actions:
            actions.pop(serials[stream])()
        await send(stream, parts)

    monkeypatch.setattr(device_connection.DeviceConnection, "start", starting)
    monkeypatch.setattr(ShellStream, "send", sending)


async def verdict_on(listener, place, test=lambda verdict: True):
    def is_it(event):
        return isinstance(event, Finished) and event.result.device == place and test(event.result.verdict)

    return (next(filter(is_it, listener.seen), None) or await listener.until(Finished, is_it)).result.verdict


async def test_one_device_is_killed_and_one_stopped_in_mid_push(lab, tmp_path, monkeypatch):
    killed, stopped, healthy = (lab.attach() for _ in range(3))
    actions = {killed.serial: killed.drop, stopped.serial: stopped.freeze}
    in_mid_push(monkeypatch, actions)
    async with Engine(digits_folder(tmp_path)) as engine:
        listener = Listener(engine)
        assert [await verdict_on(listener, place) for place in ("host", healthy.serial)] == ["pass", "pass"]
        shutil.copy(BAD, tmp_path / "net.tflite")
        for place in ("host", healthy.serial):
            await verdict_on(listener, place, lambda verdict: verdict == "fail")
        assert not actions and not any(stopped.storage.rglob("libLiteRt.so"))
        stopped.thaw()
        assert await verdict_on(listener, stopped.serial) == "fail"
        assert {result.device for result in engine.report().results} == {"host", stopped.serial, healthy.serial}


async def test_a_device_that_was_given_up_on_catches_up_when_it_answers(device, tmp_path, monkeypatch, quick_heartbeat):
    async with Engine(digits_folder(tmp_path)) as engine:
        listener = Listener(engine)
        await listener.round()
        with monkeypatch.context() as patch:
            device.freeze()
            await listener.until(DevicesChanged, lambda event: "not answering" in event.devices[0].problem)
            patch.setattr(device_connection, "STALL_SECONDS", 0.3)
            shutil.copy(BAD, tmp_path / "net.tflite")
            await verdict_on(listener, device.serial, lambda verdict: verdict == "error")
        device.thaw()
        await verdict_on(listener, device.serial, lambda verdict: verdict == "fail")


async def test_a_silent_device_is_waited_for_only_once(device, tmp_path, quick_heartbeat):
    model = adder(tmp_path / "m.onnx")
    async with monitoring() as monitor:
        target = monitor.targets[device.serial]
        await run_on(target, model, ONE)
        async with target.open(model, 0.3, print) as session:
            device.freeze()
            await monitor.until(lambda: monitor.statuses[0].problem)
            with pytest.raises(RunnerLostError, match=f"{device.serial} did not answer while running"):
                await session.run(model.info.signatures[0], ONE)
        with pytest.raises(RunnerLostError, match="did not answer"):
            await asyncio.wait_for(run_on(target, model, ONE), device_connection.STALL_SECONDS / 2)
        device.thaw()
        await monitor.until(lambda: monitor.targets[device.serial] is not target)
        assert (await run_on(monitor.targets[device.serial], model, ONE))["y"] == 2


async def test_checks_go_on_after_the_adb_server_restarts(lab, device, tmp_path):
    async with Engine(digits_folder(tmp_path)) as engine:
        listener = Listener(engine)
        await listener.round()
        runtime = {path: inode for path, inode in device.files().items() if path.suffix != ".tflite"}
        lab.stop_server()
        await listener.until(DevicesChanged, lambda event: "adb connect" in event.hint)
        shutil.copy(BAD, tmp_path / "net.tflite")
        lab.start_server()
        device.attach()
        await verdict_on(listener, device.serial, lambda verdict: verdict == "fail")
        assert runtime.items() < device.files().items()
