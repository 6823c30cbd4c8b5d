"""Removing a folder's history for good."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from paritop.errors import UsageError
from paritop.history.database import HistoryDatabase, explaining_failures, history_file
from paritop.workspace.snapshots import SnapshotStore


@dataclass(frozen=True)
class ClearedHistory:
    folder: Path
    runs: int
    others: tuple[Path, ...]
    """The folders that still have a history, the last used first."""


def clear_history(folder: Path) -> ClearedHistory:
    """The folder need not exist any more."""
    try:
        folder = Path(os.path.realpath(folder))
    except FileNotFoundError:
        raise UsageError("the current folder has been deleted. Name the folder by its full path") from None
    path, cleared = history_file(), ClearedHistory(folder, 0, ())
    with explaining_failures(path, "the history is not cleared"):
        if path.exists():
            with closing(HistoryDatabase(path, folder)) as database:
                cleared = ClearedHistory(folder, database.clear(), database.folders())
    SnapshotStore().close()  # Opening one removes the scratch files of any paritop that was killed.
    return cleared
