"""The models folder as it was last scanned: its configuration, its models and their pairs."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from paritop.config import load
from paritop.config.schema import Config
from paritop.core.model import Model
from paritop.core.paths import FileStamp, stamp
from paritop.errors import UsageError
from paritop.events import Activity
from paritop.formats.registry import may_belong_to_model, near_miss_of
from paritop.formats.unsupported import unsupported_format
from paritop.live.planning.controls import data_name
from paritop.live.planning.rows import Plan, plan, reapply
from paritop.live.planning.survey import Survey, script_of, survey
from paritop.runners.approvals import Approvals
from paritop.runners.workers import HostWorkers
from paritop.settings import Settings
from paritop.workspace.catalog import ModelCatalog
from paritop.workspace.scan import FolderListing, ListingCache, find_models
from paritop.workspace.snapshots import SnapshotStore


class ModelsFolder:
    catalog: ModelCatalog
    """From `open` on."""

    def __init__(self, path: Path, fixed: Config | None = None) -> None:
        """With a `fixed` configuration only what it names is checked, and paritop.toml is not read."""
        self.path, self.fixed = path, fixed is not None
        self.config = fixed or load.load(path)
        self.config_problem = ""
        self.notes: tuple[str, ...] = ()
        """Notes that are added to every result."""
        self.survey = Survey()
        self.plan = Plan()
        self.unread: tuple[str, ...] = ()
        """New models that are still being read.

        Pairing needs all of them, so the pairs stay as they were until then.
        """
        self._listings: ListingCache = {}
        self._doubted: set[Path] | None = set()
        """The folders to list again at the next scan, whatever their times say. None stands for all."""
        self._config_stamp: FileStamp | None = None
        self._data = ""
        self._partly_watched = False
        self._plan_basis: object = None
        self._pairing_basis: object = None

    def open(self, workers: HostWorkers, approvals: Approvals, on_read: Callable[[], None], live: bool) -> None:
        self._snapshots = SnapshotStore()
        self.catalog = ModelCatalog(workers, self._snapshots, approvals, on_read, live=live)

    def delete_copies(self) -> None:
        """The last step of all, once no worker has a copy open."""
        self._snapshots.close()

    @property
    def models(self) -> dict[str, Model]:
        return {name: entry.model for name, entry in self.catalog.entries.items() if entry.model}

    @property
    def planned(self) -> bool:
        """Whether the pairs have been worked out at least once."""
        return self._plan_basis is not None

    def content(self, source: str) -> str | None:
        """What a converter's source is now: empty if it is missing, and None while it is being read."""
        if entry := self.catalog.entries.get(source):
            self.catalog.wake([source])
            return None if entry.task else entry.model.digest if entry.model else ""
        return "function" if script_of(source) else ""

    def files_of(self, source: str) -> list[Path]:
        """All the files of a model, as last read."""
        return list(entry.stamps) if (entry := self.catalog.entries.get(source)) else []

    def matters(self, path: Path) -> bool:
        """Whether a change to this file calls for a scan. It runs on the watcher's thread."""
        return (
            may_belong_to_model(path)
            or near_miss_of(path.name) is not None
            or unsupported_format(path.name) is not None
            or path.name == load.FILE_NAME
            or path in self.catalog.stamps
            or any(path == each for each, _ in self.survey.model_files.get(path.parent, ()))
            or path.suffix.lower() == ".npy"
            or bool(self.survey.files or self.survey.data)
            or any(claim.recording or not claim.converted for claim in self.survey.claims)
            or any(path in each.reads for each in self.survey.conversions)
        )

    def has_unseen_changes(self) -> bool:
        """Whether a scan would find a change that no event reports: outside the folder, hidden, or behind a link."""
        stamps, known = self.catalog.stamps | {self.path / load.FILE_NAME: self._config_stamp}, self.survey
        if self._partly_watched or any(stamp(path) != seen for path, seen in stamps.items()):
            return True
        return known.goes_beyond_models and survey(self.path, self.config, known.listing, self._data) != known

    def doubt_listings(self, paths: Sequence[Path] | None) -> None:
        """Have the next scan list the folders of these created or deleted paths again, or all folders for None.

        On exFAT such a change leaves a folder's times as they were.
        """
        if paths is None or self._doubted is None:
            self._doubted = None
        else:
            self._doubted.update(folder for path in paths for folder in (path, path.parent))

    def reload_config(self) -> Activity | None:
        """Read paritop.toml again, and return what there is to say about it."""
        if self.fixed:
            return None
        before, known_problem = self.config, self.config_problem
        self._config_stamp = stamp(self.path / load.FILE_NAME)
        try:
            self.config, self.config_problem = load.load(self.path), ""
        except UsageError as error:
            self.config_problem = error.message
        if self.config_problem not in ("", known_problem):
            return Activity(f"The last good configuration stays in use. {self.config_problem}", warning=True)
        return Activity(f"{load.FILE_NAME} changed") if self.config != before else None

    async def scan(self, settings: Settings, trust_folder_times: bool = True) -> None:
        """Find the models, and start reading those that changed."""
        doubted, self._doubted = self._doubted, set()
        if doubted is None:
            self._listings = {}
        elif doubted:
            self._listings = {name: each for name, each in self._listings.items() if self.path / name not in doubted}
        self._data = data_name(settings)
        self.survey = found = await asyncio.to_thread(self._look, self._listings if trust_folder_times else {})
        self._partly_watched |= bool(found.listing.unreadable)  # Such a folder gets no watch, even once it can be read.
        await self.catalog.refresh(found.models)

    def _look(self, known: ListingCache) -> Survey:
        ignored = load.ignore_matcher(self.config.ignore)
        listing = FolderListing() if self.fixed else find_models(self.path, ignored, known)
        return survey(self.path, self.config, listing, self._data)

    def replan(self) -> dict[str, object] | None:
        """Bring the pairs up to date. If any file has changed, return the content of each, by name."""
        entries, found = self.catalog.entries, self.survey
        is_new = (each for each in entries.values() if not each.content or self.catalog.awaits_sample(each))
        self.unread = tuple(each.name for each in is_new if not each.writing)
        if self.unread:
            if self.planned:
                self.plan = reapply(self.plan, found)
            return None
        contents: dict[str, object] = {name: entry.content for name, entry in entries.items()}
        weights = {name: entry.weights for name, entry in entries.items() if entry.weights}
        by_weights = weights and (weights, found.model_files)
        basis = contents, found.claims, found.recordings, found.files, found.listing, by_weights
        if basis == self._plan_basis:
            return None
        # Pairs depend on what the models take and give, which most saves leave as it was.
        outlines = {name: entry.model.info if entry.model else entry.content for name, entry in entries.items()}
        if (pairing_basis := (outlines, *basis[1:])) != self._pairing_basis:
            planned = plan(entries, found, self.path)
            if self.catalog.wake({name for pair in planned.rows for name in pair}):
                return self.replan()
            self.plan = planned
        self._plan_basis, self._pairing_basis = basis, pairing_basis
        declared = {claim.source: claim.recording for claim in found.claims if claim.recording}
        return {**found.files, **found.recordings, **declared, **contents}
