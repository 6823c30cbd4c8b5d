"""A device that is throttled or charging says so in a note, and one that will not tell holds nothing up."""

import asyncio

import numpy as np
import pytest

from paritop.targets.adb import condition
from targets.adb.models import adder
from targets.adb.support import monitoring

ANDROID = "case $1 in thermalservice) echo 'Thermal Status: {}';; battery) printf 'Battery:\\n  status: {}\\n';; esac"


async def notes_of(device, tmp_path, waits=True):
    model = adder(tmp_path / "m.onnx")
    async with monitoring() as monitor, monitor.targets[device.serial].open(model, 60, print) as session:
        assert (await session.run(model.info.signatures[0], {"x": np.float32([1])}))["y"] == 2
        if waits:
            await asyncio.wait([monitor.targets[device.serial]._condition._reading])
        return session.notes


async def test_a_phone_tells_through_its_services(lab, tmp_path):
    (note,) = await notes_of(lab.attach(programs={"dumpsys": ANDROID.format(3, 2)}), tmp_path)
    assert "throttled (thermal status severe) and charging" in note


async def test_a_board_tells_through_sysfs(device, tmp_path):
    for name, content in {
        "power_supply/BAT0/status": "Charging",
        "thermal/cooling_device0/type": "cpufreq-cpu0",
        "thermal/cooling_device0/cur_state": "2",
    }.items():
        (device.sys_class / name).parent.mkdir(parents=True, exist_ok=True)
        (device.sys_class / name).write_text(f"{content}\n")
    (note,) = await notes_of(device, tmp_path)
    assert "throttled and charging" in note


async def test_a_service_that_hangs_holds_nothing_up(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(condition, "READ_SECONDS", 3600)
    assert await notes_of(lab.attach(programs={"dumpsys": "exec sleep 3600"}), tmp_path, waits=False) == ()


@pytest.mark.parametrize(
    ("said", "is_noted"),
    [
        ("Thermal Status: 0\n  USB powered: true\n  status: 5\n  health: 2\n", False),
        ("cooling:pwm-fan:3\ncooling:cpufreq-cpu0:0\nbattery:Device:Charging\nbattery::Full\n", False),
        ("firmware:50000\n", False),
        ("firmware:50005\n", True),
    ],
)
def test_only_what_is_so_now_and_bears_on_speed_is_noted(said, is_noted):
    assert bool(condition.describe(said)) == is_noted
