"""The whole engine with a real adb device attached."""

import shutil

from paritop import Engine, Settings
from paritop.events import Finished, Planned
from targets.adb.lab.lab import wait_for_exit
from tiny import BAD, SAMPLES, Listener, digits_folder


def verdicts(results):
    return {(result.converted, result.device): result.verdict for result in results}


async def test_a_save_turns_the_cells_of_host_and_device(device, tmp_path):
    shutil.copy(SAMPLES / "digits/digits_int8.onnx", digits_folder(tmp_path) / "net_int8.onnx")
    places = ("host", device.serial)
    async with Engine(tmp_path) as engine:
        listener = Listener(engine)
        assert verdicts(await listener.round()) == {
            (name, place): "pass" for name in ("net.tflite", "net_int8.onnx") for place in places
        }
        runners = device.runners()
        assert len(runners) == 2
        shutil.copy(BAD, tmp_path / "net.tflite")
        assert verdicts(await listener.round()) == {("net.tflite", place): "fail" for place in places}
        assert device.runners() == runners
    wait_for_exit(runners)


async def test_a_device_that_returns_catches_up(device, tmp_path):
    async with Engine(digits_folder(tmp_path), Settings(devices=[device.serial])) as engine:
        listener = Listener(engine)
        await listener.round()
        assert engine.report().exit_status == 0
        device.drop()
        assert (await listener.until(Finished)).result.verdict == "skipped"
        assert engine.report().exit_status == 3
        shutil.copy(BAD, tmp_path / "net.tflite")
        await listener.until(Finished, lambda event: event.result.verdict == "fail")
        device.attach()
        caught_up = await listener.until(Finished, lambda event: event.result.verdict != "skipped")
        assert (caught_up.result.device, caught_up.result.verdict) == (device.serial, "fail")
        assert [event.targets for event in listener.seen if isinstance(event, Planned)][-1] == ("host", device.serial)
