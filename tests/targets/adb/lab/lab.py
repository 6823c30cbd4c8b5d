"""The lab as tests see it. They stay outside its namespaces: only the adb server's listening socket crosses."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import adbutils
import psutil

from paritop.targets.adb.connection.client import QuietClient
from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.connection.server import AdbServer
from paritop.targets.adb.storage.layout import DEVICE_ROOT
from targets.adb.lab.adbd import PROGRAM, LabUnavailableError

PATIENCE_SECONDS = 30


class Lab:
    """An adb server on `port`, to which devices can be attached."""

    def __init__(self, folder: Path, adbd: Path):
        self.folder = folder
        self.adbd = adbd
        self.host, self.port = "127.0.0.1", 0
        self.devices: list[Device] = []
        bundled = Path(adbutils.__file__).with_name("binaries") / "adb"
        self._adb = str(bundled) if bundled.exists() else shutil.which("adb")
        if not self._adb or not shutil.which("unshare"):
            raise LabUnavailableError("the lab needs the programs adb and unshare")
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.settimeout(PATIENCE_SECONDS)
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        unshare = ["unshare", *user, "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        inside = [
            Path(__file__).with_name("inside.py"),
            str(theirs.fileno()),
            str(Path("/proc/self/ns/net").stat().st_ino),
        ]
        with theirs, (folder / "log").open("w") as log:
            self._holder = psutil.Popen(
                [*unshare, sys.executable, "-I", *inside],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._wait_until_ready()
        (self._init,) = self._holder.children()

    @property
    def client(self) -> adbutils.AdbClient:
        return QuietClient(self.host, self.port)

    def attach(
        self, storage_bytes: int | None = None, programs: dict[str, str] | None = None, driver: Path | None = None
    ) -> "Device":
        """A new device. `programs` are shell scripts, by name, that go first on its PATH.

        `driver` is the manifest of its only Vulkan driver, in PREFIX/share/vulkan/icd.d.
        """
        device = Device(self, 7001 + len(self.devices), storage_bytes, programs or {}, driver)
        self.devices.append(device)
        device.attach()
        return device

    def start_server(self) -> None:
        with socket.create_server((self.host, self.port)) as listener:
            self.port = listener.getsockname()[1]
            self._server = self.spawn(listener.fileno(), adb=self._adb, home=str(self.folder))
        self.client.server_version()

    def stop_server(self) -> None:
        self._server.kill()
        wait_for_exit([self._server])

    def processes(self) -> list[psutil.Process]:
        return [process for process in self._init.children(recursive=True) if _alive(process)]

    def spawn(self, *descriptors: int, **request) -> psutil.Process:
        before = set(self._init.children())
        socket.send_fds(self._control, [json.dumps(request).encode()], descriptors)
        self._wait_until_ready()
        return max(set(self._init.children()) - before, key=psutil.Process.create_time)

    def close(self) -> None:
        self._control.close()
        self._holder.wait(PATIENCE_SECONDS)

    def _wait_until_ready(self) -> None:
        if not self._control.recv(16):
            self.close()
            raise LabUnavailableError(f"private namespaces failed: {(self.folder / 'log').read_text()[-500:]}")


class Device:
    def __init__(self, lab: Lab, port: int, storage_bytes: int | None, programs: dict[str, str], driver: Path | None):
        self.serial = f"127.0.0.1:{port}"
        self.root = lab.folder / f"device-{port}"
        self.storage = self.root / DEVICE_ROOT.lstrip("/")
        """Its /data/local/tmp/paritop, which outlasts `drop`."""
        self._lab = lab
        self._request = {"port": port, "storage_bytes": storage_bytes, "adbd": str(lab.adbd), "program": PROGRAM}
        self._request["driver"] = str(driver or "")
        self.sys_class = self.root / "class"
        """Its /sys/class."""
        self._daemon = None
        self.sys_class.mkdir(parents=True)
        self.storage.parent.mkdir(parents=True)
        (self.root / "data/bin").mkdir()
        for name, script in programs.items():
            (self.root / "data/bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.root / "data/bin" / name).chmod(0o755)

    def attach(self) -> None:
        """Returns once the server lists the device as ready."""
        if self._daemon is None:
            self._daemon = self._lab.spawn(root=str(self.root), **self._request)
        client = self._lab.client
        wait_until(lambda: "connected to" in client.connect(self.serial), "adbd to listen")
        client.wait_for(self.serial, timeout=PATIENCE_SECONDS)

    def drop(self) -> None:
        """Kill adbd, which so cannot tidy up, and remove the device from the server's list."""
        self._daemon.kill()
        wait_for_exit([self._daemon])
        self._daemon = None
        self._lab.client.disconnect(self.serial)

    def cut_power(self) -> None:
        """`drop`, and no shell gets to tidy up either."""
        self.freeze()
        running = [process for process in self._processes() if process != self._daemon]
        for action in (psutil.Process.suspend, psutil.Process.kill):
            for process in running:
                with suppress(psutil.Error):
                    action(process)
        self.drop()

    def freeze(self) -> None:
        self._daemon.suspend()

    def thaw(self) -> None:
        self._daemon.resume()

    async def shell(self, script: str) -> str:
        return await DeviceConnection(AdbServer(self._lab.host, self._lab.port), self.serial).run(
            script, "running a test's script"
        )

    def runners(self) -> list[psutil.Process]:
        """paritop's live runner processes on this device."""
        return self._processes("paritop-runner")

    def _processes(self, name: str = "") -> list[psutil.Process]:
        found = []
        for process in self._lab.processes():
            with suppress(psutil.Error, OSError):
                if name in ("", process.name()) and self.root.samefile(f"/proc/{process.pid}/root"):
                    found.append(process)
        return found

    def open_to_others(self) -> list[Path]:
        """What is in /data/local/tmp and gives any right to a group or to other users."""
        return [path for path in self.storage.parent.rglob("*") if path.stat().st_mode & 0o077]

    def files(self) -> dict[Path, int]:
        """paritop's files, each with its inode, which a second push would change."""
        paths = (path for path in self.storage.rglob("*") if path.parent != self.storage / "leases")
        return {path: path.stat().st_ino for path in paths if path.is_file()}


def wait_until(condition, what: str) -> None:
    """For states of other processes that send no event."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s for {what}"
        time.sleep(0.01)


def wait_for_exit(processes: list[psutil.Process]) -> None:
    wait_until(lambda: not any(map(_alive, processes)), f"{processes} to exit")


def _alive(process: psutil.Process) -> bool:
    """A process whose first thread has ended holds its sockets until the others have too."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False
