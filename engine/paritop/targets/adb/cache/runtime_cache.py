"""What devices need from the host, made on first use and shared by all of them."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from paritop.core.concurrency import SharedTasks, run_in_thread
from paritop.core.home import cache_dir
from paritop.core.paths import stamp
from paritop.core.waiting import time_limit
from paritop.errors import ModelError, RunnerHungError, UnavailableError
from paritop.events import Stage
from paritop.targets.adb.cache import archives, build, maven, wheels
from paritop.targets.adb.cache.archives import NativeLibrary
from paritop.targets.adb.gpu_trial import write_sum
from paritop.targets.adb.platforms import Platform
from paritop.targets.adb.storage.device_storage import FileBundle
from paritop.targets.target import ReportStage

_DOWNLOAD_SECONDS = 1800.0


class RuntimeCache:
    def __init__(self) -> None:
        self._work: SharedTasks[FileBundle] = SharedTasks()
        self._downloads: SharedTasks[None] = SharedTasks()
        self._audiences: dict[maven.MavenArtifact, list[ReportStage]] = {}
        self._ready: dict[Hashable, FileBundle] = {}
        self._contents: dict[Hashable, list[NativeLibrary]] = {}

    async def runner(self, platform: Platform, stage: ReportStage) -> FileBundle:
        with _file_errors():
            path = await run_in_thread(lambda: build.runner_path(platform))
            return await self._made(
                path, path.name, lambda: build.build_runner(platform, path), lambda: stage(Stage.BUILDING)
            )

    async def library(
        self,
        runtime: str,
        platform: Platform,
        stage: ReportStage,
        builds: maven.Builds = maven.PINNED,
        on_linux: Mapping[str, wheels.WheelRuntime] = wheels.RUNTIMES,
    ) -> tuple[FileBundle, str]:
        """A runtime's official library, and its version. On Android it is from `builds`, where "gpu" is a role too."""
        if platform.android:
            artifact = builds[runtime]
            file = await self.archive(artifact, platform, stage)
            for native in await self.natives(file):
                if (native.role, native.abi) == (runtime, platform.abi):
                    return await self.copies([(file, native.member)]), artifact.version
            raise UnavailableError(f"{artifact.coordinates} has no library for {platform.abi}. Use another device")
        with _file_errors():
            found = await run_in_thread(lambda: wheels.locate(on_linux[runtime], platform))
            bundle = await self._made(
                found.path,
                found.runtime.filename,
                lambda: wheels.download(found, platform),
                lambda: stage(Stage.DOWNLOADING),
            )
            return bundle, found.version

    async def gpu_trial(self) -> FileBundle:
        """The model on which a GPU is tried."""
        with _file_errors():
            path = cache_dir("runtimes") / "sum.tflite"
            return await self._made(path, path.name, lambda: run_in_thread(lambda: write_sum(path)), lambda: None)

    async def versions(self, platform: Platform, page_size: int = 4096) -> tuple[str, ...]:
        """The runtimes that a device would get, such as "litert 2.4.1". Nothing is fetched."""
        if platform.android:
            return tuple(f"{name} {maven.builds_for(name, page_size)[0][name].version}" for name in wheels.RUNTIMES)
        with _file_errors():
            found = await run_in_thread(lambda: [wheels.locate(each, platform) for each in wheels.RUNTIMES.values()])
        return tuple(f"{library.runtime.name} {library.version}" for library in found)

    async def archive(self, artifact: maven.MavenArtifact, platform: Platform, stage: ReportStage) -> Path:
        loop, audience = asyncio.get_running_loop(), self._audiences.setdefault(artifact, [])

        def tell(percent: int) -> None:
            for listener in audience:
                listener(Stage.DOWNLOADING, percent)

        def fetch() -> None:
            maven.fetch(artifact, platform.abi, lambda percent: loop.call_soon_threadsafe(tell, percent))

        with _file_errors():
            if not artifact.path.exists():
                stage(Stage.DOWNLOADING)
                audience.append(stage)
                try:
                    async with time_limit(_DOWNLOAD_SECONDS):
                        await self._downloads.join(artifact, lambda: run_in_thread(fetch))
                except TimeoutError:
                    late = f"The download of {artifact.coordinates} did not end in {_DOWNLOAD_SECONDS:g} s. Rerun"
                    raise RunnerHungError(late) from None
                finally:
                    audience.remove(stage)
            return artifact.path

    async def natives(self, file: Path) -> list[NativeLibrary]:
        key = file, stamp(file)
        if key not in self._contents:
            with _file_errors():
                self._contents[key] = await run_in_thread(lambda: archives.natives_in(file))
        return self._contents[key]

    async def copies(self, parts: Sequence[tuple[Path, str]]) -> FileBundle:
        """Files, or members of archives, side by side in one folder."""

        def gather() -> dict[str, Path]:
            files = {copy.name: copy for copy in (archives.private_copy(*part) for part in parts)}
            if len(files) < len(parts):
                raise ModelError("Two of a delegate's `files` have the same name, and share one folder. Remove one")
            return files

        with _file_errors():
            return await self._bundle(tuple((*part, stamp(part[0])) for part in parts), lambda: run_in_thread(gather))

    async def close(self) -> None:
        await asyncio.gather(self._work.close(), self._downloads.close())

    async def _made(
        self, path: Path, name: str, make: Callable[[], Awaitable[None]], announce: Callable[[], None]
    ) -> FileBundle:
        async def produce() -> dict[str, Path]:
            if not path.exists():
                await make()
            return {name: path}

        if not path.exists():
            announce()
        return await self._bundle(path, produce)

    async def _bundle(self, key: Hashable, produce: Callable[[], Awaitable[dict[str, Path]]]) -> FileBundle:
        async def make() -> FileBundle:
            files = await produce()
            self._ready[key] = FileBundle(await run_in_thread(lambda: _digest(files)), files, shared=True)
            return self._ready[key]

        if key in self._ready and all(path.exists() for path in self._ready[key].files.values()):
            return self._ready[key]
        return await self._work.join(key, make)


def _digest(files: dict[str, Path]) -> str:
    return hashlib.sha256(repr([(name, archives.digest_of(path)) for name, path in files.items()]).encode()).hexdigest()


@contextmanager
def _file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            f"A file for devices cannot be read or cached ({error}). "
            "Check its permissions and the free space, or set PARITOP_HOME to a writable folder"
        ) from None
