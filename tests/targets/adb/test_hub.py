"""Devices coming and going, and the ones that cannot run anything."""

import asyncio
import os
import shlex
import socket
import subprocess
import sys

import numpy as np
import pytest

from paritop.errors import RunnerLostError, UnavailableError
from paritop.targets.adb.connection import server
from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.device_info import identify
from paritop.targets.adb.monitor import list_devices
from targets.adb.models import adder
from targets.adb.support import monitoring, run_on

ONE = {"x": np.float32([1])}


@pytest.fixture
def adb_calls(tmp_path, monkeypatch):
    """The file in which a stand-in for adb records its arguments, on a machine with no USB device."""
    calls, adb = tmp_path / "calls", tmp_path / "adb"
    adb.write_text(f'#!/bin/sh\necho "$@" >>{shlex.quote(str(calls))}\necho no luck\nexit 1\n')
    adb.chmod(0o755)
    monkeypatch.setenv("ADBUTILS_ADB_PATH", str(adb))
    monkeypatch.setattr(server, "USB_DEVICES", tmp_path / "usb")
    return calls


def plug_in(subclass):
    """Show a USB interface on the machine of `adb_calls`. Subclass 42 is adb's."""
    interface = server.USB_DEVICES / "1-2:1.0"
    interface.mkdir(parents=True)
    for name, value in {"Class": "ff", "SubClass": subclass, "Protocol": "01"}.items():
        (interface / f"bInterface{name}").write_text(f"{value}\n")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows USB devices without a server")
@pytest.mark.parametrize(("subclass", "started"), [("06", False), ("42", True)])
async def test_a_server_is_started_quietly_and_only_for_an_adb_interface(adb_calls, capfd, subclass, started):
    plug_in(subclass)
    found = await list_devices()
    assert found.devices == ()
    assert adb_calls.exists() == started
    if started:
        assert adb_calls.read_text() == f"-P {os.environ['ANDROID_ADB_SERVER_PORT']} start-server\n"
    assert ("no luck" if started else "No adb server is running") in found.hint
    assert capfd.readouterr() == ("", "")


async def test_a_failed_connection_does_not_let_adbutils_start_a_server(adb_calls):
    with pytest.raises(RunnerLostError, match="Reconnect"):
        await DeviceConnection(server.AdbServer.from_environment(), "board").run("true", "testing")
    assert not adb_calls.exists()


async def test_a_bad_port_or_a_foreign_server_is_a_hint(monkeypatch):
    monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", "fifty")
    assert "ANDROID_ADB_SERVER_PORT is 'fifty'" in (await list_devices()).hint

    def babble(reader, writer):
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(babble, "127.0.0.1", 0) as foreign:
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(foreign.sockets[0].getsockname()[1]))
        assert "does not answer as adb does" in (await list_devices()).hint


async def test_an_empty_list_of_serials_never_touches_adb(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(listener.getsockname()[1]))
        async with monitoring([]) as monitor:
            assert monitor.targets == {}
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_devices_that_adb_cannot_use_say_what_to_do(tmp_path, monkeypatch):
    # Debian's adbd never asks for authorization, so these states need a scripted server.
    rows = b"a\tunauthorized\nb\toffline\nc\tno permissions (missing udev rules?); see [help]\nd\trecovery\n"

    async def serve(reader, writer):
        writer.write(b"OKAY%04x%s" % (len(rows), rows))
        await reader.read()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as scripted:
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(scripted.sockets[0].getsockname()[1]))
        async with monitoring() as monitor:
            for serial, advice in {"a": "accept", "b": "Reconnect", "c": "udev", "d": "recovery mode"}.items():
                with pytest.raises(UnavailableError, match=advice):
                    await run_on(monitor.targets[serial], adder(tmp_path / "m.onnx"), ONE)
            assert all(status.problem for status in monitor.statuses)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"machine": "armv7l"}, "no runner"),
        ({"machine": "x86_64"}, "no 64-bit glibc"),
        ({"libc": "glibc 2.24"}, "too old"),
        ({"writable": None}, "does not let adb write"),
        ({"libc": ""}, ""),
    ],
)
def test_what_stands_in_a_linux_devices_way(change, problem):
    facts = {"system": "Linux", "machine": "aarch64", "libc": "glibc 2.36", "writable": "yes"}
    facts = facts | {"/lib/ld-linux-aarch64.so.1": "yes"} | change
    identity = identify("board", {key: value for key, value in facts.items() if value is not None})
    assert problem in identity.problem
    assert (identity.platform is None) == bool(problem)


@pytest.mark.parametrize(
    ("change", "problem", "usable"),
    [
        ({}, "", True),
        ({"page": ""}, "", True),
        ({"page": "16384"}, "", True),
        ({"sdk": "23"}, "Android 7 or newer", False),
        ({"abi": "riscv64"}, "has the ABI riscv64", False),
        ({"/system/bin/linker64": None}, "has no /system/bin/linker64", False),
    ],
)
def test_what_stands_in_a_phones_way(change, problem, usable):
    facts = {"sdk": "35", "abi": "arm64-v8a", "page": "4096", "writable": "yes", "/system/bin/linker64": "yes"} | change
    identity = identify("phone", {key: value for key, value in facts.items() if value is not None})
    assert problem in identity.problem and bool(identity.problem) == bool(problem)
    assert (identity.platform is not None) == usable


async def test_survey_describes_each_device_and_writes_nothing(lab, tmp_path):
    assert "No device is attached" in (await list_devices()).hint
    board = lab.attach()
    getprop = "case $1 in *sdk) echo 34;; *release) echo 14;; *abi) echo armeabi-v7a;; *model) echo Phone;; esac"
    phone = lab.attach(programs={"getprop": getprop})
    linux, android = (await list_devices()).devices
    assert (linux.serial, linux.platform, linux.problem) == (board.serial, f"Linux {os.uname().machine}", "")
    assert [runtime.split()[0] for runtime in linux.runtimes] == ["onnxruntime", "litert"]
    assert (android.name, android.platform, android.runtimes) == ("Phone", "Android 14 armeabi-v7a", ())
    async with monitoring() as monitor:
        with pytest.raises(UnavailableError, match="has the ABI armeabi-v7a, so there is no runner"):
            await run_on(monitor.targets[phone.serial], adder(tmp_path / "m.onnx"), ONE)
    assert not board.storage.exists() and not phone.storage.exists()


async def test_a_target_lasts_as_long_as_its_connection(lab, device, tmp_path):
    model = adder(tmp_path / "m.onnx")
    async with monitoring() as monitor:
        first = monitor.targets[device.serial]
        other = lab.attach()
        await monitor.until(lambda: monitor.states().get(other.serial) == "device")
        assert monitor.targets[device.serial] is first
        device.drop()
        device.attach()
        await monitor.until(
            lambda: monitor.states().get(device.serial) == "device" and monitor.targets[device.serial] is not first
        )
        assert (await run_on(monitor.targets[device.serial], model, ONE))["y"] == 2
        with pytest.raises(RunnerLostError, match="disconnected"):
            await run_on(first, model, ONE)


async def test_only_wanted_serials_take_part_even_when_absent(lab, device, tmp_path):
    lab.attach()
    async with monitoring([device.serial, "missing"]) as monitor:
        assert monitor.states() == {device.serial: "device", "missing": "absent"}
        with pytest.raises(UnavailableError, match="missing is not attached"):
            await run_on(monitor.targets["missing"], adder(tmp_path / "m.onnx"), ONE)


async def test_a_server_may_come_late_and_be_restarted(lab, device, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "RETRY_SECONDS", 0.05)
    lab.stop_server()
    async with monitoring() as monitor:
        for _ in range(2):
            await monitor.until(lambda: not monitor.targets)
            assert "adb server" in monitor.hint
            lab.start_server()
            device.attach()
            await monitor.until(lambda: monitor.states() == {device.serial: "device"})
            assert (await run_on(monitor.targets[device.serial], adder(tmp_path / "m.onnx"), ONE))["y"] == 2
            lab.stop_server()


async def test_a_server_on_another_host_is_used_and_never_started(lab, tmp_path, monkeypatch, adb_calls):
    monkeypatch.setenv("ADBUTILS_ADB_PATH", str(adb_calls.with_name("adb")))
    plug_in("42")  # For which a local server would be started.
    lab.stop_server()
    lab.host = "127.0.0.2"
    monkeypatch.setenv("ANDROID_ADB_SERVER_HOST", lab.host)
    assert f"No adb server answers at 127.0.0.2:{lab.port}" in (await list_devices()).hint
    lab.start_server()
    device = lab.attach()
    async with monitoring() as monitor:
        assert (await run_on(monitor.targets[device.serial], adder(tmp_path / "m.onnx"), ONE))["y"] == 2
    assert not adb_calls.exists()


def test_a_frozen_device_does_not_hold_up_the_exit(device):
    device.freeze()
    script = """if True:
        import asyncio, sys, threading
        from paritop.targets.adb.monitor import DeviceMonitor
        async def main():
            task = asyncio.create_task(DeviceMonitor(None, lambda: None).run())
            while "paritop.targets.adb.connection.client" not in sys.modules:
                await asyncio.sleep(0.01)
            task.cancel()
        asyncio.run(main())
        assert threading.active_count() > 1
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=15)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
