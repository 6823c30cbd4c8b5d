"""What a full history adds to a pass over a folder, through each interface."""

import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from speed.rig import PARITOP, Rig, Row, timed
from speed.terminal import Terminal

ROUNDS, PAIRS, RUNS = 3, 50, 200
_LIBRARY = "import sys, paritop; paritop.check(sys.argv[1], paritop.Settings(devices=[]))"
_COLUMNS = "folder, pair, target, time, source_hash, converted_hash, outcome, result, layers"


def measure(rig: Rig) -> Iterator[Row]:
    folder = rig.small_pairs(PAIRS)[0].parent
    ways = {
        "`check`": lambda: timed([*PARITOP, "check", folder, "--no-devices"]),
        "The dashboard": lambda: _dashboard(folder),
        "The library": lambda: timed([sys.executable, "-c", _LIBRARY, folder]),
    }
    before = {name: min(way() for _ in range(ROUNDS)) for name, way in ways.items()}
    with closing(sqlite3.connect(Path(os.environ["PARITOP_HOME"], "state/history.sqlite3"))) as history, history:
        latest = history.execute(f"SELECT {_COLUMNS} FROM runs ORDER BY id DESC LIMIT {PAIRS}").fetchall()
        history.executemany(f"INSERT INTO runs ({_COLUMNS}) VALUES ({', '.join('?' * 9)})", latest * RUNS)
    for name, way in ways.items():
        title = f"{name} on {PAIRS} pairs with {PAIRS * RUNS:,} earlier runs"
        yield Row(title, min(way() for _ in range(ROUNDS)), "with next to none", before[name], 3)


def _dashboard(folder: Path) -> float:
    with Terminal([*PARITOP, folder, "--no-devices"]) as terminal:
        return terminal.wait_for("ALL PASS") - terminal.started
