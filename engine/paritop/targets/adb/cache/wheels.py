"""The runtimes' C libraries for a platform: the installed ones where they fit, else from the official wheels."""

import fnmatch
import shutil
import sys
import tempfile
import zipfile
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from paritop.core.concurrency import run_in_thread
from paritop.core.home import cache_dir
from paritop.errors import RunnerHungError, UnavailableError
from paritop.targets.adb.host_programs import run_on_host
from paritop.targets.adb.platforms import Platform

_DOWNLOAD_SECONDS = 1800.0
_FALLBACK_PYTHON = "3.12"
"""The Python version to ask pip for. Every `fallback` has wheels for it, but maybe not for the host's."""


@dataclass(frozen=True, kw_only=True)
class WheelRuntime:
    name: str
    distribution: str
    pattern: str
    """The library within the wheel."""
    filename: str
    usable: str
    """The versions whose C interface is the one that the runner declares."""
    fallback: str
    """The version for devices when the host's is not usable."""


RUNTIMES = {
    entry.name: entry
    for entry in (
        WheelRuntime(
            name="onnxruntime",
            distribution="onnxruntime",
            pattern="onnxruntime/capi/libonnxruntime.so*",
            filename="libonnxruntime.so",
            usable=">=1.26,<2",  # Its table of functions is versioned, and only ever grows.
            fallback="1.32.0",
        ),
        WheelRuntime(
            name="litert",
            distribution="ai-edge-litert",
            pattern="ai_edge_litert/libLiteRt.so",
            filename="libLiteRt.so",
            usable=">=2.1.2,<=2.5.1",  # Its functions have changed between patch releases.
            fallback="2.4.1",
        ),
    )
}
_WITH_GPU = replace(RUNTIMES["litert"], usable=f"{RUNTIMES['litert'].usable},>=2.1.6")
_ACCELERATOR = "libLiteRtWebGpuAccelerator.so"
FOR_GPUS = {
    "litert": _WITH_GPU,
    "gpu": replace(_WITH_GPU, pattern=f"ai_edge_litert/{_ACCELERATOR}", filename=_ACCELERATOR),
}
"""By role. Before 2.1.6 the runner cannot count the operators that the GPU takes."""


@dataclass(frozen=True)
class WheelLibrary:
    runtime: WheelRuntime
    version: str
    path: Path
    """Where the library is, or will be once it has been downloaded."""
    same_as_host: bool


def locate(runtime: WheelRuntime, platform: Platform) -> WheelLibrary:
    """The library that a device of this platform gets. It reads package metadata, and imports no runtime."""
    version, same_as_host = runtime.fallback, False
    installed = next(iter(metadata.distributions(name=runtime.distribution)), None)
    if installed and SpecifierSet(runtime.usable).contains(installed.version, prereleases=False):
        version, same_as_host = Version(installed.version).public, True
        if platform.is_host:
            for path in sorted(Path(str(installed.locate_file(""))).glob(runtime.pattern)):
                return WheelLibrary(runtime, version, path, same_as_host)
    folder = cache_dir("runtimes") / f"{runtime.name}-{version}-{platform.abi}"
    return WheelLibrary(runtime, version, folder / runtime.filename, same_as_host)


async def download(library: WheelLibrary, platform: Platform) -> None:
    """Download the wheel and extract the library, atomically. pip's own configuration chooses the index."""
    requirement = f"{library.runtime.distribution}=={library.version}"
    library.path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.path.parent, ignore_cleanup_errors=True) as scratch:
        fetched, log = await run_on_host(
            *(sys.executable, "-P", "-m", "pip", "download", requirement, "--dest", scratch),
            *("--only-binary", ":all:", "--no-deps", "--no-input", "--disable-pip-version-check", "--retries", "2"),
            *(f"--platform={tag}" for tag in platform.wheel_tags),
            *(() if library.same_as_host else ("--python-version", _FALLBACK_PYTHON)),
            timeout=_DOWNLOAD_SECONDS,
        )
        wheel = next(Path(scratch).glob("*.whl"), None)
        if not fetched or wheel is None:
            raise (RunnerHungError if fetched is None else UnavailableError)(
                f"pip could not download {requirement} for {platform.abi}. "
                f"Go online and rerun, or run `paritop devices prepare --abi {platform.abi}` while online",
                log,
            )
        (await run_in_thread(lambda: _extract(wheel, library.runtime))).replace(library.path)


def _extract(wheel: Path, runtime: WheelRuntime) -> Path:
    output = wheel.with_name(runtime.filename)
    try:
        with zipfile.ZipFile(wheel) as archive:
            member = fnmatch.filter(archive.namelist(), runtime.pattern)[0]
            with archive.open(member) as packed, output.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
    except (zipfile.BadZipFile, IndexError):
        raise UnavailableError(
            f"{wheel.name} holds no readable {runtime.filename}. "
            f"Install {runtime.distribution}=={runtime.fallback} from the official index"
        ) from None
    return output
