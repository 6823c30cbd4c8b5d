"""Rerunning users' converters when their output is missing or out of date.

A converter may rewrite its source in place, as onnx2tf does, so it is given a copy. One that finds the source by
itself can still rewrite the original. So the converters of one source run one after another, what the source holds
afterwards counts as converted if it still computes the same, and a save that such a rewrite replaced is kept.
"""

import asyncio
import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from paritop.core.concurrency import run_in_thread
from paritop.core.home import cache_dir
from paritop.core.model import Model
from paritop.core.paths import FileStamp, stamp
from paritop.errors import ModelError
from paritop.events import Activity, ConverterOutput, Event, Stage
from paritop.live.rewrites import computes_the_same, keep_save
from paritop.live.source_copy import SourceCopy
from paritop.runners.approvals import Approvals, unapproved
from paritop.runners.command import run_command
from paritop.runners.workers import HostWorkers

Key = tuple[str, str]
"""The source, and the path or glob of what is made from it."""
_AT_ONCE = 2
_MAX_REPEATS = 3
"""How often in a row to convert a source that changes during each run. Beyond that, the converter is changing it."""
_LOOK_SECONDS = 0.1
_WHOLE_SOURCE = re.compile(r"""(?<![^\s='"])(?:\./)?\{source\}(?![\w.-])""")
"""Matches `{source}` where it is a whole path, and not part of another such as `build/{source}.log`."""


def fill(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """One converter, and its files as last scanned."""

    source: str
    output: str
    words: tuple[str, ...]
    environment: Mapping[str, str]
    values: Mapping[str, str]
    """The values of the placeholders in the command and its environment."""
    venv: str
    timeout: float
    text: str
    """What the user approves."""
    recipe: str
    """The hash of the command and of `reads`."""
    reads: frozenset[Path]
    """Its scripts, and the files of `depends`."""
    of_a_model: bool
    """Its source is a model, not a function or a recording."""
    may_rewrite: bool
    """Its converter may rewrite it in place. No exporter does that to a Hugging Face folder, which is large to copy."""
    newest_input: int
    made: Mapping[Path, FileStamp | None]

    @property
    def key(self) -> Key:
        return self.source, self.output

    def command(self, copy: str = "") -> list[str]:
        """The command's words, with placeholders filled.

        A `copy` replaces the source, whether the command has `{source}` or spells its path out.
        """
        spelt = (self.source, f"./{self.source}") if copy and self.source != "." else ()
        return [copy if word in spelt else self._filled(word, copy) for word in self.words]

    def variables(self, copy: str = "") -> dict[str, str]:
        return {name: self._filled(value, copy) for name, value in self.environment.items()}

    @property
    def takes_a_copy(self) -> bool:
        names_it = (self.command(), self.variables()) != (self.command("\0"), self.variables("\0"))
        return names_it and self.may_rewrite and self.source != self.output

    def _filled(self, text: str, copy: str) -> str:
        pieces = _WHOLE_SOURCE.split(text) if copy else [text]
        return copy.join(fill(piece, self.values) for piece in pieces)


@dataclass
class _State:
    done: str
    """The source's hash and the recipe that the last run is taken to have converted."""
    problem: ModelError | None = None
    made: Mapping[Path, FileStamp | None] = field(default_factory=dict)
    forced: bool = False
    doubtful: bool = False
    """The source changed during the run, and comparing the two versions did not tell a rewrite from a save."""


@dataclass
class _Batch:
    before: list[Conversion]
    due: list[Conversion]
    content: str
    model: Model | None
    files: Collection[Path]
    """The source's files."""
    task: asyncio.Task[None] | None = None
    ended_at_scan: int | None = None
    same: dict[str, bool | None] = field(default_factory=dict)
    """For each later content of the source, whether it computes what `model` does."""
    seen: dict[str, Model] = field(default_factory=dict)
    """The later contents of the source, in the order in which they were read."""
    overwritten: ModelError | None = None


class Converters:
    def __init__(
        self,
        folder: Path,
        approvals: Approvals,
        emit: Callable[[Event], None],
        rescan: Callable[[], None],
        workers: HostWorkers,
    ) -> None:
        self.scans_started = 0
        self.status: dict[Key, Stage | ModelError] = {}
        """Why a conversion's output cannot be checked now."""
        self._folder, self._approvals, self._emit, self._rescan = folder, approvals, emit, rescan
        self._workers = workers
        self._states: dict[Key, _State] = {}
        self._repeats: dict[str, int] = {}
        self._batches: dict[str, _Batch] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    @property
    def busy(self) -> bool:
        return bool(self._batches)

    def force(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._states.setdefault(key, _State("")).forced = True

    def doubt(self, key: Key) -> bool:
        """Convert once more after the output failed a check, if a save may have been missed.

        Returns whether it will.
        """
        state = self._states.get(key)
        if state and state.doubtful and not state.forced:
            self._emit(Activity(f"{key[0]} changed while it was being converted, so it is converted once more"))
            state.forced = True
            return True
        return False

    def update(
        self,
        conversions: Collection[Conversion],
        content: Callable[[str], str | None],
        paused: bool,
        models: Mapping[str, Model],
        files: Callable[[str], Collection[Path]],
    ) -> None:
        """Start the converters that are due, and refresh `status`.

        `content` gives a source's hash: None while it is being read, and "" if it cannot be.
        """
        self.status = {}
        for source in dict.fromkeys([*self._batches, *(each.source for each in conversions)]):
            group, now = [each for each in conversions if each.source == source], content(source)
            now = "no model" if group and not group[0].of_a_model else now
            batch, model = self._batches.get(source), models.get(source)
            if batch and model and model.digest != batch.content:
                batch.seen[model.digest] = model
            if batch and now is not None and batch.ended_at_scan not in (None, self.scans_started):
                if batch.model and model and now != batch.content and now not in batch.same:
                    batch.ended_at_scan = None
                    batch.task = asyncio.create_task(self._compare(batch, batch.model, model))
                else:
                    self._conclude(self._batches.pop(source), group, now)
            if source in self._batches:
                self.status |= {each.key: Stage.CONVERTING for each in group}
            elif now:
                self._start(group, now, model, files(source), paused)

    async def close(self) -> None:
        tasks = [batch.task for batch in self._batches.values() if batch.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start(
        self, group: list[Conversion], content: str, model: Model | None, files: Collection[Path], paused: bool
    ) -> None:
        due, settled = [], []
        for each in group:
            state = self._state(each, content)
            if state.problem and each.made and each.made != state.made:
                state.problem = None  # The user has converted it by other means.
            if not (state.forced or state.done != content + each.recipe or not (each.made or state.problem)):
                settled.append(each)
                if state.problem:
                    self.status[each.key] = state.problem
            elif not self._approvals.allows(each.text):
                self.status[each.key] = unapproved(each.text, f"{each.output} is missing or out of date, and ")
            elif paused and not state.forced:
                self.status[each.key] = Stage.PAUSED
            else:
                due.append(each)
        if due:
            batch = self._batches[due[0].source] = _Batch(settled + due, due, content, model, files)
            batch.task = asyncio.create_task(self._run(batch))
            self.status |= {each.key: Stage.CONVERTING for each in group}

    def _state(self, conversion: Conversion, content: str) -> _State:
        if conversion.key not in self._states:
            try:
                self._states[conversion.key] = _State(self._record(conversion).read_text())
            except (OSError, ValueError):  # Nothing is remembered, so go by the files' times, as make does.
                newest = max((made.modified for made in conversion.made.values() if made), default=-1)
                self._states[conversion.key] = _State("")
                if newest >= conversion.newest_input:
                    self._remember(conversion, content)
        return self._states[conversion.key]

    async def _run(self, batch: _Batch) -> None:
        following = asyncio.create_task(self._follow(batch.files))
        try:
            async with self._slots:
                for each in batch.due:
                    await self._convert(each, batch.files)
        finally:
            following.cancel()
            batch.ended_at_scan = self.scans_started
            self._rescan()

    async def _follow(self, files: Collection[Path]) -> None:
        """Have each save read while the converters run, also where nothing watches the folder."""
        before = list(map(stamp, files))
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if before != (before := list(map(stamp, files))):
                self._rescan()

    async def _compare(self, batch: _Batch, before: Model, after: Model) -> None:
        try:
            same = batch.same[after.digest] = await computes_the_same(before, after, self._workers)
            saves = [each for each in batch.seen.values() if each.digest not in batch.same] if same else []
            for save in reversed(saves):
                if await computes_the_same(before, save, self._workers) is False:
                    batch.overwritten = await run_in_thread(partial(keep_save, save))
                    break
        finally:
            batch.ended_at_scan = self.scans_started
            self._rescan()

    async def _convert(self, conversion: Conversion, files: Collection[Path]) -> None:
        state = self._states[conversion.key]
        self._emit(Activity(f"Converting {conversion.source}: {' '.join(conversion.command())}"))
        with suppress(OSError):
            self._record(conversion).write_text("unfinished")
        try:
            if conversion.takes_a_copy and os.access(self._folder, os.W_OK):
                await self._run_on_a_copy(conversion, files)
            else:
                await self._run_command(conversion, "", str)
            state.problem = None
        except ModelError as failure:
            message = f"{conversion.source} was not converted: {failure.message}. Correct it, and convert again"
            state.problem = ModelError(message, failure.detail)

    async def _run_on_a_copy(self, conversion: Conversion, files: Collection[Path]) -> None:
        copy = SourceCopy(self._folder, conversion.source, files, conversion.output)
        try:
            await run_in_thread(copy.make)
            try:
                await self._run_command(conversion, copy.name, copy.as_users)
            except ModelError as failure:
                await run_in_thread(copy.deliver)  # It may have written something useful, such as a log.
                raise ModelError(copy.as_users(failure.message), copy.as_users(failure.detail)) from None
            await run_in_thread(copy.deliver)
        except OSError as problem:
            raise ModelError(f"a file could not be copied for the converter ({copy.as_users(str(problem))})") from None
        finally:
            copy.remove()

    async def _run_command(self, conversion: Conversion, copy: str, shown: Callable[[str], str]) -> None:
        await run_command(
            conversion.command(copy),
            self._folder,
            conversion.variables(copy),
            conversion.timeout,
            lambda line: self._emit(ConverterOutput(conversion.source, shown(line))),
            venv=conversion.venv,
        )

    def _conclude(self, batch: _Batch, group: list[Conversion], content: str) -> None:
        now = {each.key: each for each in group}
        source, same = batch.due[0].source, content == batch.content or batch.same.get(content, False)
        edited = any(now.get(each.key, each).recipe != each.recipe for each in batch.due)
        changed = source if same is False else f"a script or a dependency of {source}" if edited else ""
        repeats = self._repeats.pop(source, 0)
        if changed and repeats < _MAX_REPEATS:
            self._repeats[source], content = repeats + 1, batch.content if same is False else content
            self._emit(Activity(f"{changed} changed while it was being converted"))
        elif changed:
            self._emit(Activity(f"{changed} changes during every conversion, so it is left as it is", warning=True))
        for each in batch.before:
            state, made = self._states[each.key], now[each.key].made if each.key in now else {}
            state.doubtful = same is None and not (state.doubtful and state.forced)
            if each in batch.due:
                was_current = state.done == batch.content + each.recipe
                if not state.problem and (not made or (made == each.made and not was_current)):
                    state.problem = ModelError(
                        f"{each.command()[0]} did not write {each.output}. Correct `convert` or `converted`"
                    )
                state.problem, state.forced, state.made = batch.overwritten or state.problem, False, made
            self._remember(each if repeats < _MAX_REPEATS else now.get(each.key, each), content)

    def _remember(self, conversion: Conversion, content: str) -> None:
        state = self._states[conversion.key]
        state.done = content + conversion.recipe
        if not state.problem:  # A failed run is tried again at the next start.
            with suppress(OSError):
                self._record(conversion).write_text(state.done)

    def _record(self, conversion: Conversion) -> Path:
        name = os.fsencode("\0".join((str(self._folder.resolve()), *conversion.key)))
        return cache_dir("conversions") / hashlib.sha256(name).hexdigest()
