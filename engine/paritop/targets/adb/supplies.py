"""What devices need from the host, made on first use and shared by all of them."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from paritop.core.paths import stamp
from paritop.errors import ModelError, UnavailableError
from paritop.events import Stage
from paritop.targets.adb import archives, build, libraries, maven
from paritop.targets.adb.archives import Native
from paritop.targets.adb.background import SharedWork, offload
from paritop.targets.adb.platforms import Platform
from paritop.targets.adb.store import Bundle
from paritop.targets.target import ReportStage


class Supplies:
    def __init__(self) -> None:
        self._work: SharedWork[Bundle] = SharedWork()
        self._downloads: SharedWork[None] = SharedWork()
        self._audiences: dict[maven.Artifact, list[ReportStage]] = {}
        self._ready: dict[Hashable, Bundle] = {}
        self._contents: dict[Hashable, list[Native]] = {}

    async def runner(self, platform: Platform, stage: ReportStage) -> Bundle:
        with _file_errors():
            path = await offload(lambda: build.runner_path(platform))
            return await self._made(
                path, path.name, lambda: build.build_runner(platform, path), lambda: stage(Stage.BUILDING)
            )

    async def library(self, runtime: str, platform: Platform, stage: ReportStage) -> tuple[Bundle, str]:
        """A runtime's official library, and its version. On Android, "gpu" is the GPU delegate's."""
        if platform.android:
            artifact = maven.PINNED[runtime]
            file = await self.archive(artifact, platform, stage)
            for native in await self.natives(file):
                if (native.role, native.abi) == (runtime, platform.abi):
                    return await self.copies([(file, native.member)]), artifact.version
            raise UnavailableError(f"{artifact.coordinates} has no library for {platform.abi}. Use another device")
        with _file_errors():
            found = await offload(lambda: libraries.locate(libraries.RUNTIMES[runtime], platform))
            bundle = await self._made(
                found.path,
                found.runtime.filename,
                lambda: libraries.download(found, platform),
                lambda: stage(Stage.DOWNLOADING),
            )
            return bundle, found.version

    async def versions(self, platform: Platform) -> tuple[str, ...]:
        """The runtimes that a device would get, such as "litert 2.4.1". Nothing is fetched."""
        if platform.android:
            return tuple(f"{name} {maven.PINNED[name].version}" for name in libraries.RUNTIMES)
        with _file_errors():
            found = await offload(lambda: [libraries.locate(each, platform) for each in libraries.RUNTIMES.values()])
        return tuple(f"{library.runtime.name} {library.version}" for library in found)

    async def archive(self, artifact: maven.Artifact, platform: Platform, stage: ReportStage) -> Path:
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
                    await self._downloads.join(artifact, lambda: offload(fetch))
                finally:
                    audience.remove(stage)
            return artifact.path

    async def natives(self, file: Path) -> list[Native]:
        key = file, stamp(file)
        if key not in self._contents:
            with _file_errors():
                self._contents[key] = await offload(lambda: archives.natives_in(file))
        return self._contents[key]

    async def copies(self, parts: Sequence[tuple[Path, str]]) -> Bundle:
        """Files, or members of archives, side by side in one folder."""

        def gather() -> dict[str, Path]:
            files = {copy.name: copy for copy in (archives.private_copy(*part) for part in parts)}
            if len(files) < len(parts):
                raise ModelError("Two of a delegate's `files` have the same name, and share one folder. Remove one")
            return files

        with _file_errors():
            return await self._bundle(tuple((*part, stamp(part[0])) for part in parts), lambda: offload(gather))

    async def close(self) -> None:
        await asyncio.gather(self._work.close(), self._downloads.close())

    async def _made(
        self, path: Path, name: str, make: Callable[[], Awaitable[None]], announce: Callable[[], None]
    ) -> Bundle:
        async def produce() -> dict[str, Path]:
            if not path.exists():
                await make()
            return {name: path}

        if not path.exists():
            announce()
        return await self._bundle(path, produce)

    async def _bundle(self, key: Hashable, produce: Callable[[], Awaitable[dict[str, Path]]]) -> Bundle:
        async def make() -> Bundle:
            files = await produce()
            self._ready[key] = Bundle(await offload(lambda: _digest(files)), files, shared=True)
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
