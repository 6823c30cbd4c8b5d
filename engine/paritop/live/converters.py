"""Rerunning users' converters when their output is missing or out of date.

A converter may rewrite its source in place, as onnx2tf does. So the converters of one source run one after
another, and what the source holds afterwards counts as converted if it still computes the same.
"""

import asyncio
import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from paritop.core.home import cache_dir
from paritop.core.model import Model
from paritop.core.paths import FileStamp
from paritop.errors import ModelError
from paritop.events import Activity, ConverterOutput, Event, Stage
from paritop.live.rewrites import computes_the_same
from paritop.runners.approvals import Approvals, unapproved
from paritop.runners.command import run_command
from paritop.runners.workers import HostWorkers

Key = tuple[str, str]
"""The source, and the path or glob of what is made from it."""
_AT_ONCE = 2
_MAX_REPEATS = 3
"""Runs in a row for a source that changes during each. Past that it is the converter that keeps changing it."""


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """One converter, and its files as last scanned."""

    source: str
    output: str
    command: tuple[str, ...]
    environment: Mapping[str, str]
    venv: str
    timeout: float
    text: str
    """What the user approves."""
    recipe: str
    """The hash of the command and of the extra files that it depends on."""
    of_a_model: bool
    """Its source is a model, not a function or a recording."""
    newest_input: int
    made: Mapping[Path, FileStamp | None]

    @property
    def key(self) -> Key:
        return self.source, self.output


@dataclass
class _State:
    done: str
    """The source's hash and the recipe that the last run is taken to have converted."""
    problem: ModelError | None = None
    made: Mapping[Path, FileStamp | None] = field(default_factory=dict)
    forced: bool = False
    doubtful: bool = False
    """The source changed during the run, and running it did not tell a rewrite from a save."""


@dataclass
class _Batch:
    before: list[Conversion]
    due: list[Conversion]
    content: str
    model: Model | None
    task: asyncio.Task[None] | None = None
    ended_at_scan: int | None = None
    same: dict[str, bool | None] = field(default_factory=dict)
    """For each later content of the source, whether it computes what `model` does."""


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
        """Its output failed a check. If that may be because a save was missed, convert again, but only once."""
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
    ) -> None:
        """`content` gives a source's hash: None while it is being read, and "" if it cannot be."""
        self.status = {}
        for source in dict.fromkeys([*self._batches, *(each.source for each in conversions)]):
            group, now = [each for each in conversions if each.source == source], content(source)
            now = "no model" if group and not group[0].of_a_model else now
            batch, model = self._batches.get(source), models.get(source)
            if batch and now is not None and batch.ended_at_scan not in (None, self.scans_started):
                if batch.model and model and now != batch.content and now not in batch.same:
                    batch.ended_at_scan = None
                    batch.task = asyncio.create_task(self._compare(batch, batch.model, model))
                else:
                    self._conclude(self._batches.pop(source), group, now)
            if source in self._batches:
                self.status |= {each.key: Stage.CONVERTING for each in group}
            elif now:
                self._start(group, now, model, paused)

    async def close(self) -> None:
        tasks = [batch.task for batch in self._batches.values() if batch.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start(self, group: list[Conversion], content: str, model: Model | None, paused: bool) -> None:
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
            batch = self._batches[due[0].source] = _Batch(settled + due, due, content, model)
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
        try:
            async with self._slots:
                for each in batch.due:
                    await self._convert(each)
        finally:
            batch.ended_at_scan = self.scans_started
            self._rescan()

    async def _compare(self, batch: _Batch, before: Model, after: Model) -> None:
        try:
            batch.same[after.digest] = await computes_the_same(before, after, self._workers)
        finally:
            batch.ended_at_scan = self.scans_started
            self._rescan()

    async def _convert(self, conversion: Conversion) -> None:
        state = self._states[conversion.key]
        self._emit(Activity(f"Converting {conversion.source}: {' '.join(conversion.command)}"))
        with suppress(OSError):
            self._record(conversion).write_text("unfinished")
        try:
            await run_command(
                conversion.command,
                self._folder,
                conversion.environment,
                conversion.timeout,
                lambda line: self._emit(ConverterOutput(conversion.source, line)),
                venv=conversion.venv,
            )
            state.problem = None
        except ModelError as failure:
            message = f"{conversion.source} was not converted: {failure.message}. Correct it, and convert again"
            state.problem = ModelError(message, failure.detail)

    def _conclude(self, batch: _Batch, group: list[Conversion], content: str) -> None:
        made_now = {each.key: each.made for each in group}
        source, same = batch.due[0].source, content == batch.content or batch.same.get(content, False)
        repeats = self._repeats.pop(source, 0)
        if same is False and repeats < _MAX_REPEATS:
            self._repeats[source], content = repeats + 1, batch.content
            self._emit(Activity(f"{source} changed while it was being converted"))
        elif same is False:
            self._emit(Activity(f"{source} changes during every conversion, so it is left as it is", warning=True))
        for each in batch.before:
            state, made = self._states[each.key], made_now.get(each.key, {})
            state.doubtful = same is None and not (state.doubtful and state.forced)
            if each in batch.due:
                was_current = state.done == batch.content + each.recipe
                if not state.problem and (not made or (made == each.made and not was_current)):
                    state.problem = ModelError(
                        f"{each.command[0]} did not write {each.output}. Correct `convert` or `converted`"
                    )
                state.forced, state.made = False, made
            self._remember(each, content)

    def _remember(self, conversion: Conversion, content: str) -> None:
        state = self._states[conversion.key]
        state.done = content + conversion.recipe
        if not state.problem:  # A failed run is tried again at the next start.
            with suppress(OSError):
                self._record(conversion).write_text(state.done)

    def _record(self, conversion: Conversion) -> Path:
        name = os.fsencode("\0".join((str(self._folder.resolve()), *conversion.key)))
        return cache_dir("conversions") / hashlib.sha256(name).hexdigest()
