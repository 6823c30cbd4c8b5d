"""The history's tables, as the steps that lead from an empty file to today's format. A released step never changes."""

import json
import sqlite3
from collections.abc import Callable


def _create_tables(sql: sqlite3.Connection) -> None:
    sql.execute("""CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, folder TEXT NOT NULL, pair TEXT NOT NULL, target TEXT NOT NULL,
        time REAL NOT NULL, source_hash TEXT NOT NULL, converted_hash TEXT NOT NULL, outcome TEXT NOT NULL,
        result TEXT NOT NULL, layers BLOB, baseline INTEGER NOT NULL DEFAULT 0)""")
    sql.execute("CREATE INDEX runs_of_cell ON runs (folder, pair, target, id)")
    sql.execute("""CREATE TABLE notes (
        folder TEXT NOT NULL, pair TEXT NOT NULL, source_hash TEXT NOT NULL, converted_hash TEXT NOT NULL,
        note TEXT NOT NULL, PRIMARY KEY (folder, pair, source_hash, converted_hash))""")


def _give_outputs_a_reason(sql: sqlite3.Connection) -> None:
    """Add the `reason` to outputs of format 1 that tell of NaN and infinity only in their headlines."""
    rows = sql.execute("""SELECT id, result FROM runs WHERE instr(result, '"NaN"') OR instr(result, '"inf"')""")
    for number, text in rows.fetchall():
        result = json.loads(text)
        for output in result["outputs"]:
            if output["headline"] in ("NaN", "inf"):
                output.setdefault("reason", "not_finite")
        sql.execute("UPDATE runs SET result = ? WHERE id = ?", (json.dumps(result), number))


_STEPS: tuple[Callable[[sqlite3.Connection], None], ...] = (_create_tables, _give_outputs_a_reason)
VERSION = len(_STEPS)


def migrate(sql: sqlite3.Connection, version: int) -> None:
    """Bring the tables up to date. Call it inside a transaction, so that the file takes every step or none."""
    for step in _STEPS[version:]:
        step(sql)
    sql.execute(f"PRAGMA user_version = {VERSION}")
