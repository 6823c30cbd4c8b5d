"""`Engine`, the public class that runs the checks, and the validation of the paths that it is given."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from paritop.checks.error_results import result_from_error
from paritop.config.for_pair import config_for_pair
from paritop.core.paths import matches_any
from paritop.errors import ModelError, UsageError
from paritop.events import Event, Idle
from paritop.formats.registry import FORMATS, known_suffixes, near_miss_problem
from paritop.formats.unsupported import unsupported_format
from paritop.history.store import History
from paritop.live.advising import AdviceJob
from paritop.live.loop import LiveLoop
from paritop.live.planning.controls import Controls
from paritop.live.planning.models_folder import ModelsFolder
from paritop.results import HOST, Advice, Cell, Pair, Report
from paritop.settings import DEFAULT_SAMPLES, Settings
from paritop.values import Values
from paritop.verdict.chains import Chains
from paritop.workspace.exports import finest_of
from paritop.workspace.kinship import origins_of
from paritop.workspace.recording import find_recording
from paritop.workspace.scan import identify, models_in

StrPath = str | os.PathLike[str]


class Engine:
    """Checks every pair in a folder on every target, and with `watch` keeps doing so as they change.

    Use it as `async with Engine(folder) as engine`, and read `engine.events()`.
    """

    def __init__(self, folder: StrPath, settings: Settings | None = None, *, watch: bool = True) -> None:
        self._set_up(ModelsFolder(require_folder(folder)), settings, watch)

    @classmethod
    def for_pair(cls, source: StrPath, converted: StrPath, settings: Settings | None = None) -> Self:
        """An engine that checks these two once, whatever their names. The source may be a recording."""
        engine = cls.__new__(cls)
        engine._set_up(folder_of_pair(source, converted), settings, watch=False)
        return engine

    def _set_up(self, folder: ModelsFolder, settings: Settings | None, watch: bool) -> None:
        self._folder, self._controls = folder, Controls(settings or Settings())
        self._loop = LiveLoop(folder, self._controls, watch)

    @property
    def folder(self) -> Path:
        return self._folder.path

    @property
    def settings(self) -> Settings:
        """The settings that the engine was created with, including later changes."""
        return self._controls.settings

    @property
    def samples(self) -> int:
        """The number of samples for a pair that sets no number of its own and has no set of real inputs."""
        return self._controls.settings.samples or self._folder.config.samples or DEFAULT_SAMPLES

    @samples.setter
    def samples(self, value: int) -> None:
        self._controls.settings = replace(self._controls.settings, samples=value)
        self._loop.changed()

    @property
    def data(self) -> StrPath | None:
        """As in `Settings`. None leaves it to paritop.toml."""
        return self._controls.settings.data

    @data.setter
    def data(self, value: StrPath | None) -> None:
        self._controls.settings = replace(self._controls.settings, data=value)
        self._loop.rescan()

    @property
    def accelerators(self) -> tuple[str, ...]:
        """As in `Settings`."""
        return tuple(self._controls.settings.accelerators)

    @accelerators.setter
    def accelerators(self, value: Sequence[str]) -> None:
        self._controls.settings = replace(self._controls.settings, accelerators=value)
        self._loop.changed()

    @property
    def switched_off(self) -> frozenset[str]:
        """The targets that run nothing for now. Their cells are `skipped`."""
        return self._controls.switched_off

    @switched_off.setter
    def switched_off(self, value: Iterable[str]) -> None:
        self._controls.switched_off = frozenset(value)
        self._loop.changed()

    @property
    def seed(self) -> int:
        return self._controls.seed(self._folder.config)

    @property
    def paused(self) -> bool:
        """While paused, a change only marks its cells as pending. `rerun` and `convert` still work."""
        return self._controls.paused

    @paused.setter
    def paused(self, value: bool) -> None:
        self._controls.paused = value
        self._loop.changed()

    async def __aenter__(self) -> Self:
        await self._loop.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._loop.stop()
        self._loop.events.queue.put_nowait(StopAsyncIteration())

    async def events(self) -> AsyncIterator[Event]:
        """Every event since the start, for one listener. Without `watch` they end with the first `Idle`."""
        while not isinstance(event := await self._loop.events.queue.get(), StopAsyncIteration):
            if isinstance(event, BaseException):
                raise event
            yield event
            if isinstance(event, Idle) and not self._loop.watch:
                return

    def report(self) -> Report:
        """The results as of now. A cell with no current result counts as an error."""
        loop, unfinished = self._loop, ModelError("its check has not finished")
        results = [
            result_from_error(cell, loop.targets.current[cell.target].device, self.seed, unfinished)
            if result is None
            else result
            for cell, result in loop.scheduler.results().items()
        ]
        results += [
            result_from_error(Cell(Pair(name, name), HOST), HOST, self.seed, unfinished) for name in self._folder.unread
        ]
        settings, only = self.settings, self.settings.only
        absent = UsageError("there is no such target. Attach its device, add its --accelerator, or correct the name")
        results += [
            result_from_error(Cell(pair, name), name.partition("/")[0], self.seed, absent)
            for pair in loop.pairs
            for name in settings.targets
            if name not in loop.targets.current
        ]
        chains = Chains(results)
        return Report(
            results=tuple(replace(each, chain=text) if (text := chains.sentence(each)) else each for each in results),
            unpaired=tuple(each for each in self._folder.plan.unpaired if not only or matches_any(each.path, only)),
            required_devices=settings.devices or (),
            required_targets=settings.targets,
            required_accelerators=() if settings.targets else settings.accelerators,
            unlisted_devices=loop.targets.monitor.hint * loop.targets.monitor.timed_out,
        )

    @property
    def history(self) -> History:
        return History(self._loop.history)

    async def values(self, cell: Cell, sample: int, layer: str | None = None) -> Values:
        """The tensors of a current result on one of its samples, computed again: every output, or one of its layers.

        Raises ParitopError with the reason if they cannot be had.
        """
        return await self._loop.scheduler.values(cell, sample, layer)

    async def advise(
        self, cell: Cell, keep: int | None = None, report: Callable[[str, float], None] = lambda *_: None
    ) -> Advice:
        """How to mend a cell's conversion. `report` is told each stage, and the share of all the work that is done.

        Raises ParitopError with the reason if there is no advice.
        """
        job = self._loop.advice.start(*self._loop.scheduler.for_advice(cell), keep, report)
        try:
            return await job.result()
        finally:
            job.cancel()

    def start_advice(self, cell: Cell, keep: int | None = None) -> AdviceJob:
        """Start `advise` in the background. Returns the same job until the cell's files, data or settings change."""
        return self._loop.advice.start(*self._loop.scheduler.for_advice(cell), keep)

    def rerun(self, cells: Iterable[Cell] | None = None) -> None:
        """Run these cells again, or all of them, even if nothing changed."""
        self._loop.rerun(self._loop.scheduler.cells if cells is None else cells)

    def cancel(self, cells: Iterable[Cell] | None = None) -> int:
        """Stop the checks of these cells, or of all, which then count as errors. Returns how many were under way."""
        return self._loop.scheduler.cancel(self._loop.scheduler.cells if cells is None else cells)

    def prefer(self, pair: Pair | None) -> None:
        """Run this pair's checks before any others that are waiting."""
        self._loop.scheduler.first = pair

    def new_inputs(self) -> None:
        """Run everything again with the next seed."""
        self._controls.reseeds += 1
        self.rerun()

    def convert(self, cells: Iterable[Cell] | None = None) -> int:
        """Run the converters of these cells, or of all, even if nothing changed. Returns how many will run."""
        return self._loop.convert(self._loop.scheduler.cells if cells is None else cells)

    def pin(self, pair: Pair, layers: Iterable[str] | None) -> None:
        """Compare a pair's layers on every run, passing or not, and mark these. None ends that.

        The pins of paritop.toml and of `Settings` hold in any case.
        """
        if layers is None:
            self._controls.pins.pop(pair, None)
        else:
            self._controls.pins[pair] = tuple(layers)
        self._loop.changed()

    def approve(self, texts: Iterable[str]) -> None:
        """Allow these texts of an `Unapproved` event to run in this folder, now and in future."""
        for text in texts:
            self._loop.approvals.grant(text)
        self._loop.rescan()


def folder_of_pair(source: StrPath, converted: StrPath) -> ModelsFolder:
    """The current folder, with these two as its only pair."""
    try:
        here = Path.cwd()
    except FileNotFoundError:
        raise UsageError("the current folder has been deleted. Change to one that exists") from None
    source, converted = model_named(source), model_named(converted)
    if not find_recording(here, str(source)):
        require_model(source)
        if not identify(Path(source)) and (finest := finest_of([str(e.path) for e in models_in(Path(source))]))[1:]:
            raise UsageError(f"{source} holds several models, such as {finest[0]} and {finest[1]}. Name one of them")
    require_model(converted)
    config, beside = config_for_pair(here, str(source), str(converted), origins_of(Path(converted).as_posix()))
    folder = ModelsFolder(here, config)
    folder.notes = (f"The settings in {beside} apply.",) if beside else ()
    return folder


def require_folder(folder: StrPath) -> Path:
    if not Path(folder).is_dir():
        raise UsageError(f"{folder} is not a folder. Name the folder that holds your models")
    return Path(os.path.abspath(folder))  # noqa: PTH100


def model_named(path: StrPath) -> StrPath:
    """The model inside `path` if that is an exporter's folder, or else `path` itself."""
    return next(filter(None, (kind.model_of_folder(Path(path)) for kind in FORMATS.values())), path)


def file_named(path: StrPath) -> StrPath:
    """Resolve an export's folder to the one model in it, for commands that work on a single file."""
    inside = [] if identify(Path(path)) else models_in(Path(path))
    if inside[1:]:
        raise UsageError(
            f"{path} holds several models, such as {inside[0].path} and {inside[1].path}. Name one of them"
        )
    return inside[0].path if inside else path


def require_one(pairs: Sequence[Pair]) -> None:
    if pairs[1:]:
        names = f"{pairs[0].converted} and {pairs[1].converted}"
        raise UsageError(f"the folder holds several conversions, such as {names}. Name one of them")


def require_model(path: StrPath) -> None:
    if not Path(path).exists():
        raise UsageError(f"{path} does not exist. Check the path")
    if not (identify(Path(path)) or models_in(Path(path))):
        if problem := near_miss_problem(Path(path), str(path)):
            raise UsageError(problem)
        if other := unsupported_format(Path(path).name):
            raise UsageError(f"{path} is {other.title}, which paritop does not run. {other.step}")
        suffixes = ", ".join(known_suffixes())
        raise UsageError(
            f"{path} is not a model that paritop reads. Name a Hugging Face folder with its safetensors, an export's "
            f"folder, a SavedModel, or a file that ends in {suffixes}"
        )
