"""Telling that a file is complete by how long it has been unchanged, where the system cannot say if it is open."""

import time
from collections.abc import Mapping
from pathlib import Path

from paritop.core.paths import FileStamp, stamp

QUIET_SECONDS = 0.5
"""How long a file must be unchanged to count as complete.

A file that vanishes also gets this long to come back, since converters delete before they write.
"""
_COARSEST_CLOCK_SECONDS = 2.0
"""FAT rounds its times down by this much."""


class Stillness:
    """Tracks how long each of a model's files has been unchanged, all at once, so that the wait is paid only once."""

    def __init__(self, before: Mapping[Path, FileStamp | None]) -> None:
        """`before` holds the files' stamps at the last reading."""
        self._before = before
        self._since: dict[Path, tuple[FileStamp | None, float]] = {}
        for path in before:
            self.look(path)

    def look(self, path: Path) -> tuple[FileStamp | None, float]:
        """A file's stamp, and the seconds for which it is known to have been unchanged."""
        seen, now = stamp(path), time.monotonic()
        if path not in self._since:
            has_changed = self._before.get(path, seen) != seen  # Then it is fresh, whatever its times say.
            self._since[path] = seen, now - (_age(seen) if seen and not has_changed else 0)
        elif self._since[path][0] != seen:
            self._since[path] = seen, now
        return seen, now - self._since[path][1]


def _age(seen: FileStamp) -> float:
    newest = max(seen.modified, seen.changed)
    doubt = 0 if seen.modified % 10**9 or newest > seen.modified + 2 * 10**9 else _COARSEST_CLOCK_SECONDS
    return min(max(time.time() - newest / 1e9 - doubt, 0), 2 * QUIET_SECONDS)
