"""Each stored format of the history opens whole. make_fixtures.py wrote the files, with the releases' own code."""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from paritop.history import migrations
from paritop.history.changes import output_snr_db
from paritop.history.database import HistoryDatabase


def fixture(version, folder):
    return Path(shutil.copy(Path(__file__).with_name(f"history-{version}.sqlite3"), folder))


def rows(file, query):
    with closing(sqlite3.connect(file)) as sql:
        return sql.execute(query).fetchall()


def opened(file, name):
    with closing(HistoryDatabase(file, Path())) as history:
        (folder,) = [each for each in history.folders() if each.name == name]
    return closing(HistoryDatabase(file, folder))


def saves(file, name):
    with opened(file, name) as history:
        return [
            replace(run, result=replace(run.result, layers=history.layers(run)))
            for cell in history.cells()
            for run in history.read(cell)[0]
        ]


def only_what_is_in(stored, read):
    """Fields that were added since are left out."""
    if isinstance(stored, dict):
        return {key: only_what_is_in(each, read[key]) for key, each in stored.items()}
    if isinstance(stored, list):
        return [only_what_is_in(*both) for both in zip(stored, read, strict=True)]
    return read


@pytest.mark.parametrize("version", range(1, migrations.VERSION + 1))
def test_every_stored_value_is_read(tmp_path, version):
    file = fixture(version, tmp_path)
    assert rows(file, "PRAGMA user_version") == [(version,)]
    stored = {
        number: [time, json.loads(result) | {"layers": json.loads(zlib.decompress(layers)) if layers else []}]
        for number, time, result, layers in rows(file, "SELECT id, time, result, layers FROM runs")
    }
    runs = [run for name in ("digits", "broken", "reviews") for run in saves(file, name)]
    assert len(stored) == 6
    assert only_what_is_in(stored, {run.id: [run.time, asdict(run.result)] for run in runs}) == stored
    assert rows(file, "PRAGMA user_version") == [(migrations.VERSION,)]

    good, bad = runs[:2]
    with opened(file, "digits") as history:
        assert history.read(good.result.cell)[1].id == good.id
    assert (good.note, good.result.verdict, bad.note, bad.result.verdict) == ("faithful", "pass", "", "fail")
    assert [layer.source for layer in bad.result.layers if layer.at_fault] == ["down_relu"]


def test_format_1_gains_the_reasons_that_its_headlines_tell(tmp_path):
    file = fixture(1, tmp_path)
    outputs = [each for name in ("digits", "broken") for run in saves(file, name) for each in run.result.outputs]
    reasons = {"125.9 dB": None, "-2.9 dB": None, "inf": "not_finite", "NaN": "not_finite"}
    assert {each.headline: each.reason for each in outputs} == reasons
    assert [output_snr_db(each) for each in outputs[2:]] == [float("-inf")] * 2


def test_a_migration_that_fails_changes_nothing(tmp_path):
    file = fixture(1, tmp_path)
    with closing(sqlite3.connect(file)) as sql, sql:  # The last row, so that others have been rewritten before it.
        sql.execute("INSERT INTO runs VALUES (NULL, '', '', '', 0, '', '', '', ?, NULL, 0)", ['{"headline": "NaN"'])
    content = file.read_bytes()
    with pytest.raises(json.JSONDecodeError):
        saves(file, "broken")
    assert file.read_bytes() == content


def test_an_earlier_entry_keeps_its_texts_when_the_same_is_found_again(tmp_path):
    file = fixture(1, tmp_path)
    (earlier,), before = saves(file, "reviews"), rows(file, "SELECT * FROM runs")
    with opened(file, "reviews") as history:
        history.add(earlier.result, final=True)
    assert rows(file, "SELECT * FROM runs")[:-1] == before
    texts = [run.result.task.changed[0].text for run in (earlier, *saves(file, "reviews"))]
    assert texts == ["meh meh", ""]
