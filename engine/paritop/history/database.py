"""The history's SQLite file, whose format docs/history.md gives. Every call blocks, and belongs on one thread."""

import hashlib
import json
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import msgspec

from paritop.core.home import make_private, state_dir
from paritop.core.privacy import public_part
from paritop.errors import ParitopError
from paritop.history.migrations import VERSION, migrate
from paritop.results import Cell, Layer, Pair, Result, Run

MAX_RUNS = 200
"""The most runs that are kept for each cell."""
MAX_BYTES = 256 << 20
MAX_SAVES = 50
"""How many of a cell's saves are read."""
WAIT_SECONDS = 10.0
"""How long to wait for another program's lock on the file."""
_NOT_KEPT = "its message was not kept, since it may quote your data"
_RUNS_WITH_NOTES = "runs LEFT JOIN notes USING (folder, pair, source_hash, converted_hash)"
_OF_CELL = "folder = ? AND pair = ? AND target = ?"
_RUNS = f"SELECT source_hash, converted_hash, id, time, result, note FROM {_RUNS_WITH_NOTES} WHERE {_OF_CELL}"
_PRUNABLE_RUNS = f"""SELECT id FROM {_RUNS_WITH_NOTES} WHERE NOT baseline AND id NOT IN (
    SELECT max(id) FROM runs JOIN notes USING (folder, pair, source_hash, converted_hash)
    GROUP BY folder, pair, target, source_hash, converted_hash)"""


class _NewerFormatError(Exception):
    """The history was written by a newer paritop. The argument is the file's version."""


def history_file() -> Path:
    return state_dir() / "history.sqlite3"


@contextmanager
def explaining_failures(path: Path, outcome: str) -> Iterator[None]:
    """Turns whatever goes wrong with the file into a ParitopError. `outcome` says what that means for the user."""
    try:
        yield
    except _NewerFormatError as version:
        raise ParitopError(
            f"{path} is from a newer paritop (format {version}, and this one reads {VERSION}), so it is "
            f"left as it is and {outcome}. Upgrade paritop, or set PARITOP_HOME to another folder"
        ) from None
    except (OSError, sqlite3.OperationalError) as cause:
        step = "Close the program that holds it" if _is_locked(cause) else "Check its disk and permissions"
        raise ParitopError(f"{path} cannot be used ({cause}), so {outcome}. {step}") from None
    except (sqlite3.Error, ValueError, zlib.error) as cause:
        raise ParitopError(f"{path} is damaged ({cause}), so {outcome}. Remove it to start a new one") from None


class HistoryDatabase:
    """One folder's part of the history. Names are stored as JSON, which can hold a file name that is no valid UTF-8."""

    def __init__(self, path: Path, folder: Path) -> None:
        self._folder = json.dumps(str(folder))
        path.parent.mkdir(parents=True, exist_ok=True)
        self._sql = sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None)
        make_private(path)  # SQLite gives its journal the same rights.
        self._sql.execute("PRAGMA secure_delete = ON")

    def close(self) -> None:
        self._sql.close()

    def cells(self) -> list[Cell]:
        with self._transaction():
            rows = self._sql.execute("SELECT DISTINCT pair, target FROM runs WHERE folder = ?", (self._folder,))
            return [Cell(Pair(*json.loads(pair)), json.loads(target)) for pair, target in rows]

    def folders(self) -> tuple[Path, ...]:
        """All folders that the file has runs of, the last used first."""
        with self._transaction():
            rows = self._sql.execute("SELECT folder FROM runs GROUP BY folder ORDER BY max(id) DESC")
            return tuple(Path(json.loads(folder)) for (folder,) in rows)

    def read(self, cell: Cell) -> tuple[tuple[Run, ...], Run | None]:
        """The fullest run of each of its last saves, oldest first, and its baseline."""
        key = self._key(cell)
        with self._transaction(), closing(self._sql.execute(f"{_RUNS} ORDER BY id DESC", key)) as rows:
            saves = [_entry_of_save(list(runs)) for _, runs in islice(groupby(rows, lambda row: row[:2]), MAX_SAVES)]
            baseline = self._sql.execute(f"{_RUNS} AND baseline", key).fetchone()
        return tuple(reversed(saves)), _decode_run(*baseline[2:]) if baseline else None

    def layers(self, run: Run) -> tuple[Layer, ...]:
        with self._transaction():
            (packed,) = self._sql.execute("SELECT max(layers) FROM runs WHERE id = ?", (run.id,)).fetchone()
        return msgspec.convert(json.loads(zlib.decompress(packed)), tuple[Layer, ...]) if packed else ()

    def add(self, result: Result, final: bool) -> None:
        """Store a result.

        One that only repeats the cell's last replaces it. One that is not `final` awaits its layers.
        """
        result = _storable(result)
        key, outcome = self._key(result.cell), _outcome_hash(result)
        text = json.dumps(asdict(replace(result, layers=())))
        layers = zlib.compress(json.dumps(list(map(asdict, result.layers))).encode()) if result.layers else None
        with self._transaction(writing=True):
            last = self._sql.execute(f"SELECT max(id), outcome FROM runs WHERE {_OF_CELL}", key).fetchone()
            if last[1] != outcome:
                row = (*key, time.time(), result.source_hash, result.converted_hash, outcome, text, layers)
                self._sql.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)", row)
            elif final:
                update = "UPDATE runs SET result = ?, layers = coalesce(?, layers) WHERE id = ?"
                self._sql.execute(update, (text, layers, last[0]))
            self._prune(key)

    def annotate(self, run: Run, note: str) -> None:
        save = (*self._key(run.result.cell)[:2], run.result.source_hash, run.result.converted_hash)
        with self._transaction(writing=True):
            self._sql.execute(
                "DELETE FROM notes WHERE (folder, pair, source_hash, converted_hash) = (?, ?, ?, ?)", save
            )
            if note:
                self._sql.execute("INSERT INTO notes VALUES (?, ?, ?, ?, ?)", (*save, json.dumps(note)))

    def set_baseline(self, cell: Cell, run: Run | None) -> None:
        with self._transaction(writing=True):
            chosen = run.id if run else 0
            self._sql.execute(f"UPDATE runs SET baseline = (id = ?) WHERE {_OF_CELL}", (chosen, *self._key(cell)))

    def clear(self) -> int:
        """Remove the folder's runs and notes, and return how many runs there were."""
        with self._transaction(writing=True):
            self._sql.execute("DELETE FROM notes WHERE folder = ?", (self._folder,))
            runs = self._sql.execute("DELETE FROM runs WHERE folder = ?", (self._folder,)).rowcount
        # Rows that were pruned without secure_delete still lie in free pages. Only writing the file anew drops those.
        self._sql.execute("PRAGMA temp_store = MEMORY")
        self._sql.execute("VACUUM")
        self._sql.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # For a file that another program has switched to WAL.
        return runs

    def _key(self, cell: Cell) -> tuple[str, str, str]:
        return self._folder, json.dumps(cell.pair), json.dumps(cell.target)

    def _prune(self, key: tuple[str, str, str]) -> None:
        surplus = f"{_PRUNABLE_RUNS} AND {_OF_CELL} ORDER BY id DESC LIMIT -1 OFFSET {MAX_RUNS}"
        self._sql.execute(f"DELETE FROM runs WHERE id IN ({surplus})", key)
        oldest = f"DELETE FROM runs WHERE id IN ({_PRUNABLE_RUNS} ORDER BY id LIMIT 20)"
        while self._used_bytes() > MAX_BYTES and self._sql.execute(oldest).rowcount:
            pass

    def _used_bytes(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    def _pragma(self, name: str) -> int:
        return int(self._sql.execute(f"PRAGMA {name}").fetchone()[0])

    @contextmanager
    def _transaction(self, writing: bool = False) -> Iterator[None]:
        try:
            yield from self._within_transaction(writing)
        except sqlite3.OperationalError as cause:
            if _is_locked(cause):  # Do not wait all over again for each result.
                self._sql.execute("PRAGMA busy_timeout = 0")
            raise
        if writing:
            self._sql.execute(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000:.0f}")

    def _within_transaction(self, writing: bool) -> Iterator[None]:
        """A transaction that first checks the version, since a newer paritop may migrate the file meanwhile."""
        is_behind = self._pragma("user_version") < VERSION
        with self._sql:
            self._sql.execute("BEGIN IMMEDIATE" if writing or is_behind else "BEGIN")
            version = self._pragma("user_version")
            if version > VERSION:
                raise _NewerFormatError(version)
            if version < VERSION:
                migrate(self._sql, version)
            yield


def _is_locked(problem: Exception) -> bool:
    return getattr(problem, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY


def _entry_of_save(rows: list[tuple[Any, ...]]) -> Run:
    """The latest of its runs that saw the most, with the time of the save. Fewer samples change nothing."""
    runs = [_decode_run(*row[2:]) for row in rows]
    fullest = max(runs, key=lambda run: (run.result.data is not None, run.result.samples))
    return replace(fullest, time=runs[-1].time)


def _decode_run(number: int, when: float, result: str, note: str | None) -> Run:
    return Run(id=number, time=when, result=msgspec.convert(json.loads(result), Result), note=json.loads(note or '""'))


def _storable(result: Result) -> Result:
    """The result without anything of the user's data. Its message is cut to what it repeats of an output's."""
    if result.generated_inputs:
        return result
    public = public_part(result)
    repeated = (each.message for each in public.outputs if each.message in result.message)
    return replace(public, message=max(repeated, key=len, default="") or _NOT_KEPT)


def _outcome_hash(result: Result) -> str:
    """A hash that is equal for a rerun that found the same, before and after its layers are inspected."""
    how = result.source_hash, result.converted_hash, result.runtime, result.runtime_version, result.seed, result.samples
    return hashlib.sha256(ascii((how, result.inputs, result.outputs or result.message)).encode()).hexdigest()
