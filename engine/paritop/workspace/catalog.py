"""The current state of every model file: being written, being read, ready, or broken."""

import asyncio
import re
import time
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
from paritop.core.weight_sample import WeightSample
from paritop.errors import ModelError, ParitopError, RunnerLostError, UnapprovedError
from paritop.formats.description import Format
from paritop.formats.registry import is_made_from_folders, near_miss_problem
from paritop.runners.approvals import Approvals, loading_texts, unapproved_model
from paritop.runners.installation import require_installed
from paritop.runners.workers import HostWorkers
from paritop.workspace.safetensors import missing_shard, sample_of
from paritop.workspace.scan import ModelFiles, identify
from paritop.workspace.shared_noise import with_fixed_copy
from paritop.workspace.snapshots import SnapshotStore, refuse_foreign
from paritop.workspace.stillness import QUIET_SECONDS, Stillness

RETRY_SECONDS = (1, 3, 10)
"""The delays before reading a model again.

After a full disk the last is repeated, and after a lost worker it is not.
"""
_FIRST_PAUSE = 0.002
LINKED_BYTES = 1 << 18
"""An unchanged file of at least this size is linked to its last copy, and not copied again."""
ABANDONED_SECONDS = 10.0
"""A single pass gives up on a file that stays open and unchanged for this long."""
_NEXT_SHARD_SECONDS = 600.0
"""How long to wait for a missing shard while watching. A download shows a shard only once it is complete."""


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
    weights: WeightSample | None = None
    is_sampled: bool = False
    """`weights` were asked for when it was last read."""
    is_awake: bool = False
    """Whether to load it. A Hugging Face folder only has its weights sampled until something is compared with it."""

    @property
    def sleeps(self) -> bool:
        return bool(self.found.kind.folder_weights) and not self.is_awake

    @property
    def content(self) -> str:
        """A key for the outcome of the last reading, equal for equal outcomes. Empty before the first."""
        if self.sleeps and self.is_sampled:
            return "asleep"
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
        self._needs_weights: set[str] = set()
        self._copies: dict[Path, tuple[FileStamp, str, list[Path]]] = {}
        """For each large file: its stamp when it was last copied, its hash then, and the links to that copy."""

    async def refresh(self, models: Mapping[str, ModelFiles]) -> None:
        """Start reading whatever differs from what is known. `models` are all that exist, by name."""
        for name, found in models.items():
            self.entries.setdefault(name, CatalogEntry(name, found))
        self._needs_weights = _paired_by_weights(models)
        known = self.stamps
        now = await asyncio.to_thread(lambda: {path: stamp(path) for path in known})
        for entry in list(self.entries.values()):
            if entry.name not in models and entry.found.files[0].is_file():
                self._forget(entry)  # It is still there, but no longer wanted.
            elif not entry.task:
                listed = models.get(entry.name)
                was_approved = entry.unapproved and all(map(self._approvals.allows, entry.unapproved))
                if listed != entry.found or _differs(entry.stamps, now) or was_approved or self.awaits_sample(entry):
                    entry.found = listed or entry.found
                    self.reread(entry)

    def awaits_sample(self, entry: CatalogEntry) -> bool:
        return entry.name in self._needs_weights and not entry.is_sampled

    def wake(self, names: Collection[str]) -> bool:
        """Start loading those of these models that were only sampled so far, and tell whether there were any."""
        sleeping = [entry for name in names if (entry := self.entries.get(name)) and entry.sleeps]
        for entry in sleeping:
            entry.is_awake, entry.problem = True, None
            self.reread(entry)
        return bool(sleeping)

    def needing_approval(self) -> list[str]:
        return [text for entry in self.entries.values() for text in entry.unapproved]

    def reread(self, entry: CatalogEntry, mishaps: Sequence[type[ParitopError]] = ()) -> None:
        """Start reading an entry again.

        `mishaps` are the errors of earlier attempts, and each kind has its own retries.
        """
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
        self._store.keep_only({each.path.parent for model in models for each in (model, *model.parts)} | reading)

    async def close(self) -> None:
        tasks = [entry.task for entry in self.entries.values() if entry.task]
        for entry in self.entries.values():
            entry.stop()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _forget(self, entry: CatalogEntry) -> None:
        del self.entries[entry.name]
        self.stamps = {path: seen for each in self.entries.values() for path, seen in each.stamps.items()}
        self._copies = {path: each for path, each in self._copies.items() if path in self.stamps}
        entry.stop()

    async def _read(self, entry: CatalogEntry, mishaps: Sequence[type[ParitopError]]) -> None:
        while True:
            model, weights, problem, retry = None, None, None, False
            sleeps, is_sampled = entry.sleeps, entry.name in self._needs_weights
            try:
                stillness, entry.stamps = Stillness(entry.stamps), {}
                main = entry.found.files[0]
                await self._await_complete(entry, entry.found.files, stillness)
                if self._live and entry.stamps[main] is None and not main.is_symlink():
                    self._forget(entry)
                    return
                entry.found = entry.as_now() or entry.found
                if entry.found.kind.folder_weights:
                    weights = await asyncio.to_thread(sample_of, entry.found.files)
                if not sleeps:
                    model = await with_fixed_copy(await self._snapshot(entry, stillness), self._workers)
                    weights = weights or (await self._sample(entry, model) if is_sampled else None)
            except ParitopError as error:
                problem = error
                retry = isinstance(error, RunnerLostError) and mishaps.count(type(error)) < len(RETRY_SECONDS)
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
            same_needs = (sleeps, is_sampled) == (entry.sleeps, entry.name in self._needs_weights)
            if same_files and same_needs and all(stamp(path) == seen for path, seen in entry.stamps.items()):
                break
        entry.model, entry.problem, entry.weights, entry.is_sampled = model, problem, weights, is_sampled
        entry.task, entry.folder, entry.writing = None, None, False
        self.stamps = self.stamps | entry.stamps
        if problem and retry and self._live:
            delay = RETRY_SECONDS[min(mishaps.count(type(problem)), len(RETRY_SECONDS) - 1)]
            entry.retry = asyncio.get_running_loop().call_later(delay, self.reread, entry, [*mishaps, type(problem)])

    async def _sample(self, entry: CatalogEntry, model: Model) -> WeightSample | None:
        """Sample a file's weights for pairing. None if they cannot be read, and it is then paired by its interface."""
        if model == entry.model and entry.weights:
            return entry.weights
        try:
            return (
                None if entry.found.kind.folder_weights else await self._workers.sample_weights(model, entry.found.kind)
            )
        except RunnerLostError:
            raise
        except ParitopError:
            return None

    async def _await_shards(self, entry: CatalogEntry) -> None:
        """Wait for missing shards, and raise ModelError if none comes in time.

        Each shard is closed before the next is begun, so the time counts from the last one that came.
        """
        patience = _NEXT_SHARD_SECONDS if self._live else ABANDONED_SECONDS
        while missing := missing_shard(entry.found.files):
            newest = max((max(seen.modified, seen.changed) for seen in entry.stamps.values() if seen), default=0)
            if entry.as_now() != entry.found or not 0 <= time.time() - newest / 1e9 < patience:
                raise ModelError(f"{entry.name} lacks {missing}. Save or download the folder again")
            entry.touched.clear()
            if not entry.writing:
                entry.writing = True
                self._on_change()
            with suppress(TimeoutError):
                await asyncio.wait_for(entry.touched.wait(), QUIET_SECONDS)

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
            if not self._live and quiet >= ABANDONED_SECONDS:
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
        if kind.code_in or kind.folder_weights:
            _require_loadable(entry)
        await self._await_shards(entry)
        entry.folder = self._store.new_folder()
        copy = entry.folder / f"paritop-model{found.path.suffix.lower() if kind.suffixes else ''}"
        if re.fullmatch(kind.keeps_name or "/", found.path.name):
            copy = copy.with_name(found.path.name)
        digest = ""
        await self._await_complete(entry, [each for each in found.files if each not in entry.stamps], stillness)
        for original in found.files:
            place = (
                copy.with_suffix(original.suffix.lower()) if kind.suffixes else copy / original.relative_to(found.path)
            )
            digest = _chain(digest, await self._copy(original, entry.stamps[original], place))
            if original == found.files[0] or kind.is_weights(original.name):
                name = str(PurePosixPath(entry.name, original.name)) if kind.folder_weights else entry.name
                refuse_foreign(place, name, kind)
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
            digest = _chain(digest, await self._copy(original, entry.stamps[original], entry.folder / companion))
        size = _size(entry.folder)
        return Model(
            name=entry.name, format=kind.name, digest=digest, path=copy, info=info, size=size, python=found.python
        )

    async def _copy(self, original: Path, seen: FileStamp | None, place: Path) -> str:
        """Copy a file and return its hash.

        A large, unchanged file is linked to its last copy, so shards are copied once.
        """
        before, digest, places = self._copies.get(original, (None, "", []))
        places = [each for each in places if seen and seen == before and each.exists()]
        if not (places and _link(places[0], place)):
            async with stall_limit(f"copying {original.name}", timeout_for(original.stat().st_size)):
                digest = await asyncio.to_thread(copy_hashed, original, place)
        if seen and seen.size >= LINKED_BYTES:
            self._copies[original] = seen, digest, [*places, place]
        return digest

    async def _require_approval(self, entry: CatalogEntry, code_in: Callable[[Path], str], copy: Path) -> None:
        """Raise unless the user has approved the code in a model.

        It reads the private copy, since that is what is loaded.
        """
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
    """Raise if the file could not be loaded anyway, so that nobody is asked to approve it."""
    if problem := near_miss_problem(entry.found.path, entry.name):
        raise ModelError(problem)
    if not entry.found.python:
        require_installed(entry.found.kind.runs_on[0])


def _paired_by_weights(models: Mapping[str, ModelFiles]) -> set[str]:
    """The models whose weights are sampled for pairing: Hugging Face folders and all that may be made from them.

    With no such folder, they are the files that may stand in for one, if there are several.
    """
    if any(each.kind.folder_weights for each in models.values()):
        return {name for name, each in models.items() if each.kind.folder_weights or not each.kind.only_converted_from}
    siblings = {name for name, each in models.items() if is_made_from_folders(each.kind)}
    return siblings if len(siblings) > 1 else set()


def _link(copy: Path, place: Path) -> bool:
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        place.hardlink_to(copy)
    except OSError:
        return place.exists()  # It is there already, or the disk has no links.
    return True


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _chain(digest: str, part: str) -> str:
    return blake3(f"{digest}{part}".encode()).hexdigest() if digest else part


def _differs(stamps: dict[Path, FileStamp | None], now: dict[Path, FileStamp | None]) -> bool:
    return not stamps or any(now.get(path, seen) != seen for path, seen in stamps.items())


def _unreadable(name: str, kind: Format, problem: ModelError, copy: Path) -> ModelError:
    said, printed = (
        text.replace(str(copy.with_suffix("")), str(Path(name).with_suffix("")) if kind.suffixes else name)
        for text in (problem.message, problem.detail)
    )
    cause = " ".join(said.split())[:400].rstrip(".")
    step = "" if ". " in cause else ". Convert or download it again"  # A second sentence is already a next step.
    return type(problem)(f"{name} cannot be read as {kind.title}: {cause}{step}", f"{said}\n{printed}".strip())
