"""The current state of every model file: being written, being read, ready, or broken."""

import asyncio
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from blake3 import blake3

from paritop.core.model import Model, timeout_for
from paritop.core.paths import FileStamp, copy_hashed, stamp
from paritop.core.system import open_for_writing
from paritop.core.waiting import stall_limit
from paritop.errors import ModelError, ParitopError, RunnerLostError, UnapprovedError
from paritop.formats.description import Format
from paritop.formats.registry import near_miss_problem
from paritop.runners.approvals import Approvals, loading_texts, unapproved_model
from paritop.runners.installation import require_installed
from paritop.runners.workers import HostWorkers
from paritop.workspace.scan import ModelFiles, identify
from paritop.workspace.shared_noise import with_fixed_copy
from paritop.workspace.snapshots import SnapshotStore, refuse_foreign
from paritop.workspace.stillness import QUIET_SECONDS, Stillness

_RETRY_SECONDS = (1, 3, 10)
"""After a full disk the last is repeated, and after a lost worker it is not."""
_FIRST_PAUSE = 0.002
_ABANDONED_SECONDS = 10.0
"""A single pass gives up on a file that stays open and unchanged for this long."""


@dataclass
class CatalogEntry:
    """One model. While `task` runs, `model` and `problem` still describe its previous content."""

    name: str
    found: ModelFiles
    stamps: dict[Path, FileStamp | None] = field(default_factory=dict)
    """Its files, as they were when last looked at."""
    model: Model | None = None
    problem: ParitopError | None = None
    task: asyncio.Task[None] | None = None
    writing: bool = False
    folder: Path | None = None
    """Where `task` is making its copy."""
    touched: asyncio.Event = field(default_factory=asyncio.Event)
    """Something happened in the folder, such as a file being closed."""
    retry: asyncio.TimerHandle | None = None
    asked: Sequence[str] = ()
    """What loading it last needed approval for."""

    @property
    def content(self) -> str:
        """Equal for equal outcomes, and empty before the first."""
        return self.model.digest if self.model else self.problem.message if self.problem else ""

    @property
    def unapproved(self) -> Sequence[str]:
        return self.asked if isinstance(self.problem, UnapprovedError) else ()

    def as_now(self) -> ModelFiles | None:
        found = identify(self.found.path)
        return found and replace(found, python=self.found.python)

    def stop(self) -> None:
        if self.retry:
            self.retry.cancel()
        if self.task and self.task is not asyncio.current_task():
            self.task.cancel()


class ModelCatalog:
    def __init__(
        self,
        workers: HostWorkers,
        store: SnapshotStore,
        approvals: Approvals,
        on_change: Callable[[], None],
        live: bool,
    ) -> None:
        self._approvals = approvals
        self.entries: dict[str, CatalogEntry] = {}
        self.stamps: dict[Path, FileStamp | None] = {}
        """Every file of every model as last read. It is replaced, never changed, so other threads may look."""
        self._workers, self._store, self._on_change, self._live = workers, store, on_change, live

    async def refresh(self, models: Mapping[str, ModelFiles]) -> None:
        """Start reading whatever differs from what is known. `models` are all that exist, by name."""
        for name, found in models.items():
            self.entries.setdefault(name, CatalogEntry(name, found))
        known = self.stamps
        now = await asyncio.to_thread(lambda: {path: stamp(path) for path in known})
        for entry in list(self.entries.values()):
            if entry.name not in models and entry.found.files[0].is_file():
                self._forget(entry)  # It is still there, but no longer wanted.
            elif not entry.task:
                listed = models.get(entry.name)
                was_approved = entry.unapproved and all(map(self._approvals.allows, entry.unapproved))
                if listed != entry.found or _differs(entry.stamps, now) or was_approved:
                    entry.found = listed or entry.found
                    self.reread(entry)

    def needing_approval(self) -> list[str]:
        return [text for entry in self.entries.values() for text in entry.unapproved]

    def reread(self, entry: CatalogEntry, mishaps: Sequence[type[ParitopError]] = ()) -> None:
        """`mishaps` ended the attempts before. Each kind has retries of its own."""
        if not entry.task:
            entry.stop()
            entry.task = asyncio.create_task(self._read(entry, mishaps))
            entry.task.add_done_callback(lambda _: self._on_change())

    def touch(self) -> None:
        for entry in self.entries.values():
            if entry.writing:
                entry.touched.set()

    def tidy(self, in_use: Collection[Model]) -> None:
        """Delete the copies that neither an entry nor a running check needs."""
        models = [*in_use, *(entry.model for entry in self.entries.values() if entry.model)]
        reading = {entry.folder for entry in self.entries.values() if entry.folder}
        self._store.keep_only({model.path.parent for model in models} | reading)

    async def close(self) -> None:
        tasks = [entry.task for entry in self.entries.values() if entry.task]
        for entry in self.entries.values():
            entry.stop()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _forget(self, entry: CatalogEntry) -> None:
        del self.entries[entry.name]
        self.stamps = {path: seen for each in self.entries.values() for path, seen in each.stamps.items()}
        entry.stop()

    async def _read(self, entry: CatalogEntry, mishaps: Sequence[type[ParitopError]]) -> None:
        while True:
            model, problem, retry = None, None, False
            try:
                stillness, entry.stamps = Stillness(entry.stamps), {}
                main = entry.found.files[0]
                await self._await_complete(entry, entry.found.files, stillness)
                if self._live and entry.stamps[main] is None and not main.is_symlink():
                    self._forget(entry)
                    return
                entry.found = entry.as_now() or entry.found
                model = await with_fixed_copy(await self._snapshot(entry, stillness), self._workers)
            except ParitopError as error:
                problem = error
                retry = isinstance(error, RunnerLostError) and mishaps.count(type(error)) < len(_RETRY_SECONDS)
            except OSError as error:
                mine = retry = error.filename is None or Path(error.filename) not in entry.stamps
                step = "Free some space, or set PARITOP_HOME" if mine else "Check that it exists and can be read"
                problem = ModelError(
                    f"{entry.name} could not be {'copied' if mine else 'read'}: {error.strerror}. {step}"
                )
            except Exception as bug:
                problem = ModelError(
                    f"paritop itself failed on {entry.name} ({bug!r}). Please report it", traceback.format_exc()
                )
            same_files = entry.as_now() in (entry.found, None)
            if same_files and all(stamp(path) == seen for path, seen in entry.stamps.items()):
                break
        entry.model, entry.problem = model, problem
        entry.task, entry.folder, entry.writing = None, None, False
        self.stamps = self.stamps | entry.stamps
        if problem and retry and self._live:
            delay = _RETRY_SECONDS[min(mishaps.count(type(problem)), len(_RETRY_SECONDS) - 1)]
            entry.retry = asyncio.get_running_loop().call_later(delay, self.reread, entry, [*mishaps, type(problem)])

    async def _await_complete(self, entry: CatalogEntry, paths: Sequence[Path], stillness: Stillness) -> None:
        """Wait until nobody is writing these files, and record their stamps."""
        for path in paths:
            stillness.look(path)
        for path in paths:
            await self._await_file(entry, path, stillness)

    async def _await_file(self, entry: CatalogEntry, path: Path, stillness: Stillness) -> None:
        pause = _FIRST_PAUSE
        while True:
            entry.touched.clear()
            entry.stamps[path], quiet = stillness.look(path)
            is_open = open_for_writing(path) if entry.stamps[path] else None
            if is_open is False or (is_open is None and quiet >= QUIET_SECONDS):
                break
            if not self._live and quiet >= _ABANDONED_SECONDS:
                raise ModelError(f"{entry.name} is still open for writing. Check it again once its converter has ended")
            if not entry.writing:
                entry.writing = True
                self._on_change()
            with suppress(TimeoutError):
                await asyncio.wait_for(entry.touched.wait(), pause)
            # The event for a close comes a moment before the file is let go, and a linked file sends none.
            pause = _FIRST_PAUSE if entry.touched.is_set() else min(2 * pause, max(0.05, quiet / 10), 1)

    async def _snapshot(self, entry: CatalogEntry, stillness: Stillness) -> Model:
        found, kind = entry.found, entry.found.kind
        if kind.code_in:
            _require_loadable(entry)
        entry.folder = self._store.new_folder()
        copy = entry.folder / f"paritop-model{found.path.suffix.lower() if kind.suffixes else ''}"
        digest = ""
        await self._await_complete(entry, [each for each in found.files if each not in entry.stamps], stillness)
        for original in found.files:
            place = (
                copy.with_suffix(original.suffix.lower()) if kind.suffixes else copy / original.relative_to(found.path)
            )
            digest = _chain(digest, await _copy(original, place))
            if original == found.files[0]:
                refuse_foreign(place, entry.name, kind)
        if entry.model and (entry.model.digest, entry.model.python) == (digest, found.python):
            return entry.model
        if kind.code_in:
            await self._require_approval(entry, kind.code_in, copy)
        try:
            info = await self._workers.describe(copy, kind, 2 * timeout_for(_size(entry.folder)), found.python)
        except ModelError as problem:
            raise _unreadable(entry.name, kind, problem, copy) from None
        companions = {companion: found.path.parent / companion for companion in map(PurePosixPath, info.companions)}
        for companion in companions:
            if companion.is_absolute() or ".." in companion.parts or "\\" in str(companion) or ":" in str(companion):
                raise ModelError(f"{entry.name} keeps weights outside its folder, in {companion}. Export it again")
        await self._await_complete(entry, list(companions.values()), stillness)
        for companion, original in companions.items():
            if entry.stamps[original] is None:
                raise ModelError(f"{entry.name} keeps its weights in {companion}, which is missing. Put it beside it")
            digest = _chain(digest, await _copy(original, entry.folder / companion))
        size = _size(entry.folder)
        return Model(
            name=entry.name, format=kind.name, digest=digest, path=copy, info=info, size=size, python=found.python
        )

    async def _require_approval(self, entry: CatalogEntry, code_in: Callable[[Path], str], copy: Path) -> None:
        """It is the private copy that is read, since that is what will be loaded."""
        try:
            code = await asyncio.to_thread(code_in, copy)
        except ModelError as problem:
            raise _unreadable(entry.name, entry.found.kind, problem, copy) from None
        self._approvals.migrate(entry.name, entry.found.path, entry.found.python, code)
        texts = loading_texts(entry.name, entry.found.python, code)
        if waiting := [text for text in texts if not self._approvals.allows(text)]:
            entry.asked = waiting
            raise unapproved_model(entry.name, waiting)


def _require_loadable(entry: CatalogEntry) -> None:
    """Nobody is asked about a file that could not be loaded anyway."""
    if problem := near_miss_problem(entry.found.path, entry.name):
        raise ModelError(problem)
    if not entry.found.python:
        require_installed(entry.found.kind.runs_on[0])


async def _copy(original: Path, place: Path) -> str:
    async with stall_limit(f"copying {original.name}", timeout_for(original.stat().st_size)):
        return await asyncio.to_thread(copy_hashed, original, place)


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _chain(digest: str, part: str) -> str:
    return blake3(f"{digest}{part}".encode()).hexdigest() if digest else part


def _differs(stamps: dict[Path, FileStamp | None], now: dict[Path, FileStamp | None]) -> bool:
    return not stamps or any(now.get(path, seen) != seen for path, seen in stamps.items())


def _unreadable(name: str, kind: Format, problem: ModelError, copy: Path) -> ModelError:
    said, printed = (
        text.replace(str(copy.with_suffix("")), str(Path(name).with_suffix("")))
        for text in (problem.message, problem.detail)
    )
    cause = " ".join(said.split())[:400].rstrip(".")
    step = "" if ". " in cause else ". Convert or download it again"  # A second sentence is already a next step.
    return type(problem)(f"{name} cannot be read as {kind.title}: {cause}{step}", f"{said}\n{printed}".strip())
