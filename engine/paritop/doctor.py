"""`paritop doctor`: what this installation has, what is wrong with it, and the command that mends each problem."""

import asyncio
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from ctypes.util import find_library
from dataclasses import dataclass
from enum import StrEnum
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from paritop.core import system
from paritop.core.acceleration import Acceleration
from paritop.core.home import cache_dir, state_dir
from paritop.core.programs import command_line
from paritop.core.wire import Message, MessageKind
from paritop.errors import SEE_DOCTOR, ParitopError
from paritop.events import DeviceStatus
from paritop.formats.description import Runtime
from paritop.formats.registry import runtimes
from paritop.formats.runtimes.litert import LITERT
from paritop.results import HOST
from paritop.runners.installation import is_installed, overwritten_builds, pip_install, usable
from paritop.runners.workers import HostWorkers
from paritop.targets.adb.connection.adb_program import find_adb, install_command
from paritop.targets.adb.host_programs import run_on_host
from paritop.targets.adb.monitor import list_devices
from paritop.targets.host import GPU_OPTIONS

_LEAST_FREE_BYTES = 1 << 30
_ANSWER_SECONDS = 60.0


class Health(StrEnum):
    OK = "ok"
    ABSENT = "absent"
    """It is optional, or another part does its work."""
    PROBLEM = "problem"


@dataclass(frozen=True)
class Checkup:
    """What was found about one part."""

    topic: str
    name: str
    health: Health
    detail: str
    command: str = ""
    """What installs or mends it, where a command can."""


async def examine(devices: bool) -> list[Checkup]:
    """Check the installation by starting each runtime. Nothing is installed, downloaded or pushed."""
    workers = HostWorkers()
    try:
        started = await asyncio.gather(*(_runtime(runtime, workers) for runtime in runtimes().values()))
        gpus = await _gpus(workers)
    finally:
        await workers.close()
    machine = f"{platform.python_version()} on {platform.system()} {platform.machine()}, in {sys.prefix}"
    return [
        Checkup("paritop", "version", Health.OK, metadata.version("paritop")),
        Checkup("paritop", "Python", Health.OK, machine),
        *started,
        *(Checkup("runtimes", "ONNX Runtime", Health.PROBLEM, *build) for build in overwritten_builds()),
        *gpus,
        _webgpu_plugin(),
        *([await _compiler(), await _adb(), *await _devices()] if devices else []),
        _folder("cache", lambda: cache_dir("")),
        _folder("state", state_dir),
    ]


async def _runtime(runtime: Runtime, workers: HostWorkers) -> Checkup:
    def found(health: Health, detail: str, command: str = "") -> Checkup:
        return Checkup("runtimes", runtime.title, health, detail, command)

    name = runtime.distribution or runtime.package
    wanted = _requirement(name, runtime.extra)
    others = list(filter(None, (_requirement(each, runtime.extra) for each in runtime.installed_with)))
    if (base := runtime.built_on) and not is_installed(base):
        both = filter(None, (wanted, _requirement(base.package, runtime.extra)))
        return found(Health.ABSENT, f"it needs {base.title}, which is not installed", pip_install(*both, *others))
    if not is_installed(runtime):
        why = "is not installed" if wanted else "had no build for this machine and Python when paritop was released"
        if (other := usable(runtime)) is not runtime:
            why += f", so {other.title} runs its models"
        is_needed = other is runtime and not runtime.extra
        if wanted or not is_needed:
            command = wanted and pip_install(wanted, *others)
            return found(Health.PROBLEM if is_needed else Health.ABSENT, f"{name} {why}", command)
        return found(Health.ABSENT, f"{name} {why}. Python 3.12 has the most", pip_install(name))
    try:
        async with workers.pool(runtime.name).lease() as runner:
            return found(Health.OK, runner.version)
    except ParitopError as error:
        command = pip_install("--force-reinstall", "--no-deps", wanted or name)
        if system.NAME == system.WINDOWS:  # Too old a copy fails as a missing one does.
            command = system.INSTALL_VISUAL_CPP
        return found(Health.PROBLEM, error.message.removesuffix(f". {SEE_DOCTOR}"), command)


async def _gpus(workers: HostWorkers) -> list[Checkup]:
    """Test each of the host's GPU targets by running a computation on it with LiteRT."""
    found = []
    for name, options in GPU_OPTIONS.items() if is_installed(LITERT) else ():
        try:
            async with workers.pool(LITERT.name).lease() as runner:
                reply = await runner.request(Message(MessageKind.ADAPTER, [options.gpu]), "computing", _ANSWER_SECONDS)
        except ParitopError as error:
            detail = error.message.partition(f". {SEE_DOCTOR}")[0]
            found.append(Checkup("GPU", f"{HOST}/{name}", Health.ABSENT, detail, _install_lavapipe()))
        else:
            gpu = Acceleration.from_texts(reply.texts)
            detail = (gpu.adapter or "an adapter that LiteRT does not name") + ", in software" * gpu.is_software
            found.append(Checkup("GPU", f"{HOST}/{name}", Health.OK, detail))
    return found


def _install_lavapipe() -> str:
    """The command that installs lavapipe, a Vulkan driver that computes on the CPU, in true fp16.

    Debian 12's version is too old for LiteRT.
    """
    if system.NAME != system.LINUX:
        return ""
    steps = [] if find_library("vulkan") else ["sudo apt-get install libvulkan1"]
    steps += [
        "micromamba create -y -p ~/lavapipe -c conda-forge mesa-lavapipe",
        f"export VK_ICD_FILENAMES=~/lavapipe/share/vulkan/icd.d/lvp_icd.{platform.machine()}.json",
    ]
    return " && ".join(steps)


def _webgpu_plugin() -> Checkup:
    name = "onnxruntime-ep-webgpu"
    try:
        return Checkup("GPU", "WebGPU plugin", Health.OK, metadata.version(name))
    except metadata.PackageNotFoundError:
        detail = f"{name} is not installed, so ONNX files skip the host's GPU targets"
        return Checkup("GPU", "WebGPU plugin", Health.ABSENT, detail, pip_install(name))


def _requirement(name: str, extra: str = "") -> str:
    """What paritop asks for on this machine, such as "torch>=2.9". It is empty where there is no build."""
    for each in map(Requirement, metadata.requires("paritop") or ()):
        if each.name == name and (not each.marker or each.marker.evaluate({"extra": extra})):
            return f"{name}{each.specifier}"
    return ""


async def _compiler() -> Checkup:
    works, said = await run_on_host(sys.executable, "-P", "-m", "ziglang", "version", timeout=_ANSWER_SECONDS)
    if works:
        return Checkup("devices", "compiler", Health.OK, f"zig {said}")
    detail = "zig, which builds the runner for devices, does not start: " + said.rpartition("\n")[2]
    return Checkup("devices", "compiler", Health.PROBLEM, detail, pip_install("--force-reinstall", "ziglang"))


async def _adb() -> Checkup:
    if not (adb := await asyncio.to_thread(find_adb)):
        return Checkup("devices", "adb", Health.ABSENT, "it is not installed, and a device needs it", install_command())
    works, said = await run_on_host(adb, "version", timeout=_ANSWER_SECONDS)
    if works:
        return Checkup("devices", "adb", Health.OK, f"{said.splitlines()[0].rpartition(' ')[2] if said else ''}, {adb}")
    return Checkup("devices", "adb", Health.PROBLEM, f"{adb} does not start: {said}", install_command())


async def _devices() -> list[Checkup]:
    found = await list_devices()
    return list(map(_device, found.devices)) or [Checkup("devices", "attached", Health.ABSENT, found.hint)]


def _device(device: DeviceStatus) -> Checkup:
    if device.problem:
        command = "adb reconnect offline" if device.state in ("offline", "unauthorized") else ""
        return Checkup("devices", device.serial, Health.PROBLEM, device.problem, command)
    about = ", ".join(filter(None, (device.name, device.platform, *device.runtimes)))
    return Checkup("devices", device.serial, Health.OK, about)


def _folder(name: str, locate: Callable[[], Path]) -> Checkup:
    try:
        (folder := locate()).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        free = shutil.disk_usage(folder).free
    except OSError as error:
        detail = f"{error.filename} cannot be written: {error.strerror}"
        return Checkup("folders", name, Health.PROBLEM, detail, _move_home())
    detail = f"{folder}, {_size(folder) / 1e6:,.0f} MB, with {free / 1e9:,.1f} GB free"
    if free < _LEAST_FREE_BYTES:
        return Checkup("folders", name, Health.PROBLEM, f"{detail}. Each model is copied there", _move_home())
    return Checkup("folders", name, Health.OK, detail)


def _size(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(OSError):  # Another paritop is tidying.
            total += file.lstat().st_size
    return total


def _move_home() -> str:
    if system.NAME == system.WINDOWS:
        return command_line("setx", "PARITOP_HOME", "ANOTHER_FOLDER")
    return "export PARITOP_HOME=ANOTHER_FOLDER"
