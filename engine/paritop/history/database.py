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

from paritop.errors import ParitopError
from paritop.results import Cell, Layer, Pair, Reason, Result, Run

VERSION = 1
MAX_RUNS = 200
"""For each cell."""
MAX_BYTES = 256 << 20
MAX_SAVES = 50
"""How many of a cell's saves are read."""
_WAIT_SECONDS = 10.0
_TABLES = (
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, folder TEXT NOT NULL, pair TEXT NOT NULL, target TEXT NOT NULL,
        time REAL NOT NULL, source_hash TEXT NOT NULL, converted_hash TEXT NOT NULL, outcome TEXT NOT NULL,
        result TEXT NOT NULL, layers BLOB, baseline INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX runs_of_cell ON runs (folder, pair, target, id)",
    """CREATE TABLE notes (
        folder TEXT NOT NULL, pair TEXT NOT NULL, source_hash TEXT NOT NULL, converted_hash TEXT NOT NULL,
        note TEXT NOT NULL, PRIMARY KEY (folder, pair, source_hash, converted_hash))""",
)
_RUNS_WITH_NOTES = "runs LEFT JOIN notes USING (folder, pair, source_hash, converted_hash)"
_OF_CELL = "folder = ? AND pair = ? AND target = ?"
_RUNS = f"SELECT source_hash, converted_hash, id, time, result, note FROM {_RUNS_WITH_NOTES} WHERE {_OF_CELL}"
_PRUNABLE_RUNS = f"""SELECT id FROM {_RUNS_WITH_NOTES} WHERE NOT baseline AND id NOT IN (
    SELECT max(id) FROM runs JOIN notes USING (folder, pair, source_hash, converted_hash)
    GROUP BY folder, pair, target, source_hash, converted_hash)"""


class HistoryDatabase:
    """One folder's part of it. Names are stored as JSON, which can hold a file name that is no valid UTF-8."""

    def __init__(self, path: Path, folder: Path) -> None:
        self._folder = json.dumps(str(folder))
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._sql = path, sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)

    def close(self) -> None:
        self._sql.close()

    def cells(self) -> list[Cell]:
        with self._transaction():
            rows = self._sql.execute("SELECT DISTINCT pair, target FROM runs WHERE folder = ?", (self._folder,))
            return [Cell(Pair(*json.loads(pair)), json.loads(target)) for pair, target in rows]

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
        """A result that only repeats the cell's last one takes its place. One that is not `final` awaits its layers."""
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
            if is_locked(cause):  # Do not wait all over again for each result.
                self._sql.execute("PRAGMA busy_timeout = 0")
            raise
        if writing:
            self._sql.execute(f"PRAGMA busy_timeout = {_WAIT_SECONDS * 1000:.0f}")

    def _within_transaction(self, writing: bool) -> Iterator[None]:
        """Each looks at the version, since a newer paritop may migrate the file while this one runs."""
        is_new = not self._pragma("user_version")
        with self._sql:
            self._sql.execute("BEGIN IMMEDIATE" if writing or is_new else "BEGIN")
            version = self._pragma("user_version")
            if version > VERSION:
                raise ParitopError(
                    f"{self._path} is from a newer paritop (format {version}, and this one reads {VERSION}), so it is "
                    "left as it is and no history is kept. Upgrade paritop, or set PARITOP_HOME to another folder"
                )
            if not version:
                for statement in (*_TABLES, f"PRAGMA user_version = {VERSION}"):
                    self._sql.execute(statement)
            yield


def is_locked(problem: Exception) -> bool:
    return getattr(problem, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY


def _entry_of_save(rows: list[tuple[Any, ...]]) -> Run:
    """The latest of its runs that saw the most, with the time of the save. Fewer samples change nothing."""
    runs = [_decode_run(*row[2:]) for row in rows]
    fullest = max(runs, key=lambda run: (run.result.data is not None, run.result.samples))
    return replace(fullest, time=runs[-1].time)


def _decode_run(number: int, when: float, result: str, note: str | None) -> Run:
    return Run(id=number, time=when, result=stored_result(result), note=json.loads(note or '""'))


def stored_result(text: str) -> Result:
    """Results of 955aadc have no `reason`, and tell of NaN and infinity only in their headlines."""
    fields = json.loads(text)
    for output in fields.get("outputs", ()):
        if output["headline"] in ("NaN", "inf"):
            output.setdefault("reason", Reason.NOT_FINITE)
    return msgspec.convert(fields, Result)


def _outcome_hash(result: Result) -> str:
    """Equal for a rerun that found the same, before and after its layers are inspected."""
    how = result.source_hash, result.converted_hash, result.runtime, result.runtime_version, result.seed, result.samples
    return hashlib.sha256(ascii((how, result.inputs, result.outputs or result.message)).encode()).hexdigest()
