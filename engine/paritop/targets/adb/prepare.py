"""Building and fetching ahead of time all that a kind of device needs, for use offline."""

from contextlib import suppress
from pathlib import Path

from paritop.errors import UnavailableError, UsageError
from paritop.targets.adb.cache.maven import FOR_LARGE_PAGES, NEWEST
from paritop.targets.adb.cache.runtime_cache import RuntimeCache
from paritop.targets.adb.cache.wheels import FOR_GPUS, RUNTIMES
from paritop.targets.adb.platforms import PLATFORMS
from paritop.targets.target import ReportStage

ABIS = tuple(PLATFORMS)


async def prepare(abi: str, stage: ReportStage) -> list[Path]:
    """Build the runner and fetch the libraries for an ABI, and return their paths.

    Raises UsageError for an unknown ABI, and UnavailableError on failure.
    """
    platform = PLATFORMS.get(abi.strip().lower())
    if platform is None:
        raise UsageError(f"There is no runner for the ABI {abi!r}. Choose from: {', '.join(ABIS)}")
    cache, problems = RuntimeCache(), []
    try:
        bundles = [await cache.runner(platform, stage)]
        for name in RUNTIMES:
            try:
                bundles.append((await cache.library(name, platform, stage))[0])
            except UnavailableError as problem:  # The others are still of use.
                problems.append(problem)
        for builds in (FOR_LARGE_PAGES, NEWEST) if platform.android else (NEWEST,):
            for name in builds if platform.android else FOR_GPUS:
                with suppress(UnavailableError):  # Only some devices and models need these.
                    bundles.append((await cache.library(name, platform, stage, builds, FOR_GPUS))[0])
    finally:
        await cache.close()
    if problems:
        raise problems[0]
    return list(dict.fromkeys(path for bundle in bundles for path in bundle.files.values()))
