"""Noticing that the folder may have changed. Events are only hints: the catalog looks at the files themselves."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from paritop.core.paths import is_skipped

POLL_SECONDS = 1.0
_POLL_SHARE = 0.05
"""The share of one core that polling may use. So a large data set is looked at less often than once a second."""
# Reading a model emits opened and closed-without-writing events, which must not count.
_WRITES = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]


class FolderWatcher(events.FileSystemEventHandler):
    def __init__(
        self, folder: Path, matters: Callable[[Path], bool], on_hint: Callable[[Sequence[Path] | None], None]
    ) -> None:
        """`on_hint` is given the paths that came or went, or None if any may have."""
        self._folder, self._matters, self._on_hint = folder, matters, on_hint
        self._loop = asyncio.get_running_loop()
        self._observer: BaseObserver | None = None

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        paths = [self._as_named(Path(os.fsdecode(path))) for path in (event.src_path, event.dest_path) if path]
        if isinstance(event, events.EventsLostEvent):
            self._loop.call_soon_threadsafe(self._on_hint, None)
        elif any(self._counts(path, event.is_directory) for path in paths):
            in_place = isinstance(event, (events.FileModifiedEvent, events.FileClosedEvent))
            self._loop.call_soon_threadsafe(self._on_hint, () if in_place else paths)

    async def run(self, poll: bool, unseen_changes: Callable[[], bool], warn: Callable[[str], None]) -> None:
        """Watch until cancelled. `unseen_changes` is asked now and then about what no event reports, such as links."""
        watched: object = "nothing"
        cost = looked = 0.0
        try:
            while True:
                # A watch does not survive its folder being deleted or renamed.
                identity = _identity(self._folder)
                dead = self._observer and not all(emitter.is_alive() for emitter in self._observer.emitters)
                if not poll and (identity != watched or dead):
                    watched = identity
                    try:
                        await asyncio.to_thread(self._restart, identity is not None)
                    except OSError as problem:
                        warn(f"The folder cannot be watched ({problem.strerror}), so it is polled once a second")
                        poll = True
                    self._on_hint(None)
                await asyncio.sleep(POLL_SECONDS)
                if poll:
                    self._on_hint(None)
                elif time.monotonic() - looked >= cost / _POLL_SHARE:
                    changed, cost = await asyncio.to_thread(_with_cost, unseen_changes)
                    looked = time.monotonic()
                    if changed:
                        self._on_hint(())
        finally:
            self._restart(False)

    def _restart(self, again: bool) -> None:
        if self._observer:
            self._observer.stop()
            self._observer.join()
            self._observer = None
        if again:
            observer = Observer()
            observer.schedule(self, str(self._folder), recursive=True, event_filter=_WRITES)
            observer.start()
            self._observer = observer

    def _as_named(self, path: Path) -> Path:
        """Translate an event's path to one under the folder as it was named.

        macOS reports real paths, and /tmp is a link.
        """
        if path.is_relative_to(self._folder) or not path.is_relative_to(real := os.path.realpath(self._folder)):
            return path
        return self._folder / path.relative_to(real)

    def _counts(self, path: Path, is_folder: bool) -> bool:
        inside = path.relative_to(self._folder).parts if path.is_relative_to(self._folder) else ()
        return not any(map(is_skipped, inside)) and (is_folder or self._matters(path))


def _with_cost(look: Callable[[], bool]) -> tuple[bool, float]:
    start = time.thread_time()
    return look(), time.thread_time() - start


def _identity(folder: Path) -> tuple[int, int] | None:
    try:
        status = folder.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
