"""Compiling the C runner for a platform, with the compiler in the `ziglang` package."""

import hashlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from paritop.core.home import cache_dir
from paritop.errors import RunnerHungError, UnavailableError
from paritop.targets.adb.host_programs import run_on_host
from paritop.targets.adb.platforms import Platform

SOURCES = Path(__file__).parents[1] / "native"
_BUILD_SECONDS = 900.0


def runner_path(platform: Platform) -> Path:
    """Where the runner for the current sources is, once it has been built."""
    digest = hashlib.sha256(repr(list(_steps(platform, Path(), Path()))).encode())
    for source in sorted(SOURCES.rglob("*.[ch]")):
        digest.update(source.name.encode() + b"\0" + source.read_bytes())
    return cache_dir("runners") / f"{platform.abi}-{digest.hexdigest()[:16]}" / "paritop-runner"


async def build_runner(platform: Platform, destination: Path) -> None:
    """Compile the runner. The file appears atomically, so processes that share the cache need no lock."""
    destination.parent.mkdir(exist_ok=True)
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(cache_dir("zig")))
    with tempfile.TemporaryDirectory(dir=destination.parent, ignore_cleanup_errors=True) as scratch:
        output = Path(scratch, destination.name)
        for step in _steps(platform, SOURCES, output):
            command = (sys.executable, "-P", "-m", "ziglang", *map(str, step))
            built, log = await run_on_host(*command, env=caches, timeout=_BUILD_SECONDS)
            if not built:
                advice = "Check the free disk space, and reinstall ziglang"
                failure = RunnerHungError if built is None else UnavailableError
                raise failure(f"The runner for {platform.abi} did not build. {advice}", log)
        output.replace(destination)


def _steps(platform: Platform, folder: Path, output: Path) -> Iterator[tuple[str | Path, ...]]:
    compiler = ("cc", "-target", platform.zig_target, "-std=c11", "-O2", "-s")
    sources = [folder / source.name for source in sorted(SOURCES.glob("*.c"))]
    if not platform.android:
        yield (*compiler, "-o", output, *sources, "-fPIE", "-pie", "-ldl", "-lpthread")
        return
    # Android keeps x18 for itself, and its stack canary elsewhere. The optimiser would turn memcmp into bcmp.
    flags = (
        "-fPIC",
        "-fno-stack-protector",
        "-fno-builtin",
        *(["-ffixed-x18"] if platform.machine == "aarch64" else []),
    )
    objects, libraries = output.parent / "all.o", [output.parent / name for name in ("libc.so", "libdl.so")]
    yield (*compiler, *flags, "-r", "-o", objects, *sources, folder / "android/start.c")
    for library in libraries:
        stub = library.with_suffix(".o")
        yield (*compiler, *flags, "-w", "-c", "-o", stub, folder / "android" / f"{library.stem}.c")
        yield ("ld.lld", "-shared", "-soname", library.name, "-o", library, stub)
    layout = ("-pie", "-s", "-z", "max-page-size=16384", "-z", "now", "--dynamic-linker", platform.loader)
    yield ("ld.lld", *layout, "-o", output, objects, *libraries)
