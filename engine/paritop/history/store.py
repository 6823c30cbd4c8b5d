"""A folder's history as the live loop keeps it: on a thread of its own, and never in the way of a verdict."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from paritop.errors import ParitopError
from paritop.events import Activity, Event, Finished, Inspected, Remembered
from paritop.history.changes import is_about_the_models
from paritop.history.database import HistoryDatabase, explaining_failures, history_file
from paritop.results import Cell, Result, Run

T = TypeVar("T")
MAX_NOTE = 200


class HistoryStore:
    def __init__(self, folder: Path, emit: Callable[[Event], None], on_change: Callable[[], None], live: bool) -> None:
        """Only a `live` store emits `Remembered` events."""
        self.problem = ""
        self._folder, self._emit, self._on_change, self._live = folder, emit, on_change, live
        self._path = history_file()
        self._database: HistoryDatabase | None = None
        self._thread = ThreadPoolExecutor(1, "history")
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    async def publish_stored(self) -> None:
        if self._live:
            await self._publish(HistoryDatabase.cells)

    def observe(self, event: Event) -> None:
        """Store the result that an event brings. An unchanged one is stored only if it has layers, which may be new."""
        if isinstance(event, Inspected | Finished) and is_about_the_models(event.result):
            result, final = event.result, isinstance(event, Inspected) or not event.inspecting
            if isinstance(event, Inspected) or not event.unchanged or result.layers:
                self.write(lambda database: database.add(result, final), lambda _: [result.cell])

    def write(
        self, update: Callable[[HistoryDatabase], None], affected: Callable[[HistoryDatabase], Iterable[Cell]]
    ) -> None:
        def work(database: HistoryDatabase) -> Iterable[Cell]:
            update(database)
            return affected(database) if self._live else ()

        if not self._closed:
            task = asyncio.create_task(self._publish(work))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: self._on_change())

    async def query(self, work: Callable[[HistoryDatabase], T]) -> T | None:
        """Run `work` on the database's thread. None if the file cannot be used, which `problem` then explains."""

        def opened() -> T:
            with explaining_failures(self._path, "no history is kept"):
                self._database = self._database or HistoryDatabase(self._path, self._folder.resolve())
                return work(self._database)

        try:
            answer = await asyncio.get_running_loop().run_in_executor(self._thread, opened)
        except ParitopError as problem:
            if problem.message != self.problem:
                self.problem = problem.message
                self._emit(Activity(problem.message, warning=True))
            return None
        self.problem = ""
        return answer

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*self._tasks)
        if self._database:
            await asyncio.wrap_future(self._thread.submit(self._database.close))
        self._thread.shutdown()

    async def _publish(self, work: Callable[[HistoryDatabase], Iterable[Cell]]) -> None:
        events = await self.query(lambda database: [Remembered(cell, *database.read(cell)) for cell in work(database)])
        for event in events or ():
            self._emit(event)


class History:
    """The public interface of the history. Each change is answered with `Remembered`."""

    def __init__(self, store: HistoryStore) -> None:
        self._store = store

    @property
    def problem(self) -> str:
        """Why no history is being kept. Empty if it is."""
        return self._store.problem

    def annotate(self, run: Run, note: str) -> None:
        """Put one line of at most 200 characters on the save of this run, for every target. Empty removes it."""
        line, pair = " ".join(note.split())[:MAX_NOTE], run.result.cell.pair
        self._store.write(
            lambda database: database.annotate(run, line),
            lambda database: [cell for cell in database.cells() if cell.pair == pair],
        )

    async def note_on(self, result: Result) -> str:
        """The note on the save that a result is about. Empty if it has none."""
        save = result.source_hash, result.converted_hash
        runs = await self._store.query(lambda database: database.read(result.cell)[0]) or ()
        return next((run.note for run in runs if (run.result.source_hash, run.result.converted_hash) == save), "")

    def set_baseline(self, cell: Cell, run: Run | None) -> None:
        self._store.write(lambda database: database.set_baseline(cell, run), lambda _: [cell])

    async def whole(self, run: Run) -> Result:
        """A run's result with its layers, if they were inspected."""
        return replace(run.result, layers=await self._store.query(lambda database: database.layers(run)) or ())
