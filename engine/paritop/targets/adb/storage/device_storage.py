"""paritop's files on a device: one folder for each content hash, filled once.

Models go when paritop ends, unless it is asked to keep them. What stays is evicted when least recently used.
"""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from secrets import token_hex
from shlex import join, quote

from paritop.core.concurrency import SharedTasks, run_in_thread
from paritop.core.model import Model
from paritop.core.waiting import time_limit
from paritop.errors import ModelError, RunnerLostError
from paritop.events import Stage
from paritop.formats.registry import FORMATS
from paritop.targets.adb.connection import device_connection
from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.storage.layout import DEVICE_ROOT, FILES, KEPT, LEASES
from paritop.targets.adb.storage.leases import StorageLeases, is_leased
from paritop.targets.target import ReportStage

MAX_BYTES = 1 << 30
MAX_BUNDLES = 200
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class FileBundle:
    """Files that belong in one folder."""

    digest: str
    files: Mapping[str, Path]
    """The copies on the host, by name within the folder. The main file is first."""
    shared: bool = False
    """It is a runner or a runtime. Its push outlives the check that began it, and it stays when paritop ends."""

    @classmethod
    def of_model(cls, model: Model) -> "FileBundle":
        files = {model.digest + FORMATS[model.format].suffixes[0]: model.path}
        for companion in model.info.companions:
            name = PurePosixPath(companion)
            if name.is_absolute() or ".." in name.parts:
                raise ModelError(f"{model.name} refers to {companion}, outside its folder. Save its data beside it")
            files[str(name)] = model.path.parent / companion
        return cls(model.digest, files)

    @property
    def main(self) -> str:
        """The main file's path on a device."""
        return self.remote(next(iter(self.files)))

    @property
    def folder(self) -> str:
        return f"{FILES}/{self.digest}"

    def remote(self, name: str) -> str:
        return f"{self.folder}/{name}"


class DeviceStorage:
    def __init__(self, connection: DeviceConnection) -> None:
        self.keep_models = False
        self._connection = connection
        self._leases = StorageLeases(connection)
        self._models: set[str] = set()
        """The digests of all that was provided and is not shared."""
        self._pushes: SharedTasks[None] = SharedTasks()
        self._held: list[Sequence[FileBundle]] = []
        self._latest: list[str] = []

    @asynccontextmanager
    async def holding(self, bundles: Sequence[FileBundle], stage: ReportStage) -> AsyncIterator[None]:
        """Push the bundles as `provide` does, and keep any paritop from removing them until the block ends."""
        self._held.append(bundles)
        try:
            await self.provide(bundles, stage)
            yield
        finally:
            self._held.remove(bundles)

    async def provide(self, bundles: Sequence[FileBundle], stage: ReportStage) -> None:
        """Push the files that the device lacks, and lease them until the next call.

        The device is asked each time, since others share it.
        """
        files = [(bundle, name) for bundle in bundles for name in bundle.files]
        script = [f"[ -f {quote(bundle.remote(name))} ] && echo {n}" for n, (bundle, name) in enumerate(files)]
        if (folders := [bundle.folder for bundle in bundles]) != self._latest:
            script.append(f"touch -c {join(folders)}")
        self._latest = folders
        models = {bundle.digest for bundle in bundles if not bundle.shared}
        self._models |= models
        script += [_marking((each.digest for each in bundles if each.shared), True), _marking(models, self.keep_models)]
        present = (await self._leases.take(self._in_use(bundles), "\n".join(script))).split()
        missing = [file for n, file in enumerate(files) if str(n) not in present]
        if not missing:
            return
        stage(Stage.PUSHING)

        async def make_room(max_bytes: int) -> None:
            await self._make_room(bundles, max_bytes)
            await self._leases.take(self._in_use(bundles))  # There may have been no room for the lease either.

        await make_room(MAX_BYTES)
        for bundle, name in missing:
            try:
                await self._send(bundle, name)
            except ModelError as error:
                if device_connection.FULL not in error.detail:
                    raise
                await make_room(0)
                await self._send(bundle, name)

    async def clean(self) -> tuple[int, int]:
        """Remove all that no running paritop is using. Returns the bytes freed, and those kept."""
        size = f"du -sk {DEVICE_ROOT} || echo 0"
        script = f"""
            remove_unless leased {FILES}/*; sweep
            if [ -n "$(leased)" ]; then
                echo busy
            else
                find {DEVICE_ROOT} -mindepth 1 -maxdepth 1 ! -name files ! -name leases -exec rm -rf {{}} +
                rmdir {FILES} {LEASES} {DEVICE_ROOT}
            fi
            {size}
        """
        before = await self._connection.run(size, "listing its files")  # The leases' shell sweeps as it starts.
        lines = (before + await self._leases.ask(script, "removing its files")).splitlines()
        sizes = [int(word) * 1024 for line in lines if (word := line.partition("\t")[0]).isdecimal()]
        if sizes[-1] and "busy" not in lines:
            raise ModelError(
                f"{self._connection.serial} would not remove all of {DEVICE_ROOT}. Remove it as the user who made it"
            )
        return max(sizes[0] - sizes[-1], 0), sizes[-1]

    async def tidy(self) -> None:
        """Remove the models that no running paritop has used, such as those from before a power cut."""
        with suppress(RunnerLostError):
            await self._leases.ask("", "removing models")

    async def leave(self) -> None:
        """Remove this paritop's models too. A device that is slow about it goes on by itself."""
        with suppress(RunnerLostError, TimeoutError):
            async with time_limit(device_connection.LATE_SECONDS):
                await self._leases.leave(_marking(self._models, self.keep_models))

    async def close(self) -> None:
        await self._pushes.close()

    def _in_use(self, bundles: Sequence[FileBundle]) -> set[str]:
        return {bundle.digest for group in (bundles, *self._held) for bundle in group}

    async def _make_room(self, needed: Sequence[FileBundle], max_bytes: int) -> None:
        script = f'(cd {FILES} && ls -1t | while read -r name; do du -sk "./$name"; done)'
        rows = (line.partition("\t./") for line in (await self._leases.ask(script, "listing its files")).splitlines())
        sizes = {name: int(size) * 1024 for size, _, name in rows if name and size.isdecimal()}  # Newest first.
        sizes |= {bundle.digest: sum(path.stat().st_size for path in bundle.files.values()) for bundle in needed}
        keep = await self._leases.held() | {bundle.digest for bundle in needed}
        count, total, evicted = len(keep), sum(sizes.get(name, 0) for name in keep), []
        for name, size in sizes.items():
            if name not in keep:
                count, total = count + 1, total + size
                if count > MAX_BUNDLES or total > max_bytes:
                    evicted.append(f"{FILES}/{name}")
        if evicted:
            await self._leases.remove(evicted)

    async def _send(self, bundle: FileBundle, name: str) -> None:
        push = partial(self._push, bundle, name)
        await (self._pushes.join(bundle.remote(name), push) if bundle.shared else push())

    async def _push(self, bundle: FileBundle, name: str) -> None:
        # Through the shell, since adbutils' sync can neither time out nor be cancelled, and is not atomic.
        # adbd's sync would also give the owner's rights to everyone else, whatever mode it is asked for.
        # A lost connection looks to `cat` like the end of the file: only the size tells them apart.
        # After a failure the rest is read and dropped, so that the reason reaches the host.
        # A model that arrives after its paritop's last sweep removes itself. A runtime stays: its push outlives the
        # check that began it, and the next may have found it there already.
        source, destination = bundle.files[name], bundle.remote(name)
        folder = destination.rpartition("/")[0]
        unless_leased = "" if bundle.shared else f"{is_leased(bundle.digest)} || rm -f {quote(destination)}"
        script = f"""
            part={quote(f"{folder}/.{token_hex(8)}.part")}
            trap 'rm -f "$part"' EXIT; trap '' HUP PIPE; trap 'exit 1' TERM
            mkdir -p {quote(folder)} && cat >"$part" || {{ cat >/dev/null; exit 1; }}
            [ $(wc -c <"$part") -eq {source.stat().st_size} ] && chmod 700 "$part" || exit 1
            sync "$part" 2>/dev/null
            mv -f "$part" {quote(destination)} || exit 1
            {unless_leased}
        """
        with source.open("rb") as file:
            async with self._connection.command(script, f"receiving {source.name}") as stream:
                while chunk := await run_in_thread(lambda: file.read(_CHUNK_BYTES)):
                    async with time_limit(device_connection.STALL_SECONDS):
                        await stream.send([chunk])
                async with time_limit(4 * device_connection.STALL_SECONDS):  # Slow flash has yet to take it all.
                    await stream.finish()


def _marking(digests: Iterable[str], kept: bool) -> str:
    """A script that marks these folders as kept, or as not. It starts no process where they already are."""
    change = '[ -d "$mark" ] || mkdir -p "$mark"' if kept else '[ ! -d "$mark" ] || rmdir "$mark"'
    return f"for digest in {join(digests)}; do mark={KEPT}/$digest; {change}; done"
