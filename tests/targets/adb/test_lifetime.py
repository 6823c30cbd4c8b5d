"""A runner stays warm while it is well, and never outlives its connection."""

import asyncio
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest

from paritop.errors import RunnerLostError
from paritop.formats.registry import QUIET_ENVIRONMENT
from targets.adb.lab.lab import wait_for_exit, wait_until
from targets.adb.models import adder, endless, subtractor
from targets.adb.support import monitoring, run_on

ONE = {"x": np.float32([1])}
BRIEFLY, FOR_EVER = ({"turns": np.array(turns), **ONE} for turns in (1, 2**62))


def wait_until_spinning(runner):
    start = runner.cpu_times().user
    wait_until(lambda: runner.cpu_times().user > start + 0.1, "the inference to begin")


async def hang(device, target, tmp_path):
    """A check that is stuck in an inference, and its runner."""
    model = endless(tmp_path / "loop.onnx")
    await run_on(target, model, BRIEFLY)
    (runner,) = device.runners()
    check = asyncio.create_task(run_on(target, model, FOR_EVER))
    await asyncio.to_thread(wait_until_spinning, runner)
    return check, runner


async def test_runners_stay_warm_and_end_with_the_hub(device, tmp_path):
    async with monitoring() as monitor:
        target = monitor.targets[device.serial]
        await run_on(target, adder(tmp_path / "a.onnx"), ONE)
        await run_on(target, subtractor(tmp_path / "m.tflite"), dict.fromkeys("ab", np.ones((1, 3), np.float32)))
        runners = device.runners()
        assert (await run_on(target, adder(tmp_path / "b.onnx", 5), ONE))["y"] == 6
        assert len(runners) == 2 and device.runners() == runners
        assert all(QUIET_ENVIRONMENT.items() <= runner.environ().items() for runner in runners)
    wait_for_exit(runners)
    assert list(device.storage.parent.iterdir()) == [device.storage]


async def test_a_runner_that_died_while_idle_is_replaced(device, target, tmp_path):
    model = adder(tmp_path / "m.onnx")
    await run_on(target, model, ONE)
    (runner,) = device.runners()
    runner.kill()
    await asyncio.to_thread(wait_for_exit, [runner])
    assert (await run_on(target, model, ONE))["y"] == 2


async def test_a_hang_costs_one_check(device, target, tmp_path):
    model = endless(tmp_path / "loop.onnx")
    await run_on(target, model, BRIEFLY)
    runners = device.runners()
    with pytest.raises(RunnerLostError, match="no answer"):
        await run_on(target, model, FOR_EVER, timeout=0.3)
    await asyncio.to_thread(wait_for_exit, runners)
    assert (await run_on(target, model, BRIEFLY))["y"] == -1


async def test_a_crash_is_named_and_costs_one_check(device, target, tmp_path):
    check, runner = await hang(device, target, tmp_path)
    runner.send_signal(signal.SIGSEGV)
    with pytest.raises(RunnerLostError, match=r"onnxruntime crashed \(SIGSEGV\)"):
        await check
    assert (await run_on(target, adder(tmp_path / "m.onnx"), ONE))["y"] == 2


async def test_a_device_lost_in_an_inference_fails_the_check_and_ends_the_runner(device, target, tmp_path):
    check, runner = await hang(device, target, tmp_path)
    device.drop()
    with pytest.raises(RunnerLostError, match=rf"{device.serial} was disconnected while running loop\.onnx"):
        await check
    wait_for_exit([runner])


async def test_a_cancelled_check_does_not_leave_its_runner_spinning(device, target, tmp_path):
    check, runner = await hang(device, target, tmp_path)
    check.cancel()
    await asyncio.to_thread(wait_for_exit, [runner])


def test_a_hung_runner_ends_when_paritop_is_killed(device, tmp_path):
    script = """if True:
        import asyncio, pickle, sys
        from paritop.targets.adb.monitor import DeviceMonitor
        async def main(model, briefly, for_ever):
            listed = asyncio.Event()
            monitor = DeviceMonitor(None, listed.set)
            following = asyncio.create_task(monitor.run())
            await listed.wait()
            async with next(iter(monitor.targets.values())).open(model, 600, lambda *progress: None) as session:
                await session.run(model.info.signatures[0], briefly)
                print(*{"onnx", "onnxruntime", "ai_edge_litert", "tensorflow"} & set(sys.modules), "up", flush=True)
                await session.run(model.info.signatures[0], for_ever)
        asyncio.run(main(*pickle.load(sys.stdin.buffer)))
    """
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as paritop:
        try:
            pickle.dump((endless(tmp_path / "loop.onnx"), BRIEFLY, FOR_EVER), paritop.stdin)
            paritop.stdin.close()
            assert paritop.stdout.readline() == b"up\n", "it imported a runtime, or printed"
            (runner,) = device.runners()
            wait_until_spinning(runner)
        finally:
            paritop.kill()
    wait_for_exit([runner])
