"""What is kept from one start to the next, whatever ends the first."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import paritop
from paritop import Cell, Engine, Pair, Result, Verdict
from paritop.events import Activity, Finished, Remembered
from paritop.history import database
from paritop.history.database import HistoryDatabase
from paritop.history.store import HistoryStore
from tiny import BAD, GOOD, Listener, digits_folder

CELL = Cell(Pair("net.onnx", "net.tflite"), "host")


@pytest.fixture
def folder(tmp_path):
    return digits_folder(tmp_path / "models")


@pytest.fixture
def file(private_world):
    (private_world / "state").mkdir()
    return private_world / "state/history.sqlite3"


def made_up(number, **changes):
    plain = Result(source="net.onnx", converted="net.tflite", verdict=Verdict.FAIL, message=f"run {number}")
    return replace(plain, converted_hash=str(number), generated_inputs=True, **changes)


def latest(listener):
    return [event for event in listener.seen if isinstance(event, Remembered)][-1]


async def test_saves_notes_and_the_baseline_come_back_before_any_result(folder):
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        shutil.copy(BAD, folder / "net.tflite")
        await listener.round()
        good, bad = latest(listener).saves
        (failure,) = engine.report().results
        engine.history.annotate(good, " the first\ntry [b] ")
        engine.history.set_baseline(CELL, good)
    async with Engine(folder) as engine:
        listener = Listener(engine)
        first = await listener.until(object)
        noted = replace(good, note="the first try [b]")
        assert first == Remembered(CELL, (noted, bad), noted)
        assert failure.layers and await engine.history.whole(bad) == failure
        await listener.round()
        assert [run.id for run in latest(listener).saves] == [good.id, bad.id]


async def test_new_inputs_are_a_run_and_no_save(folder, file):
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        engine.new_inputs()
        await listener.round()
        engine.rerun()
        await listener.round()
    (save,) = latest(listener).saves
    assert (save.result.seed, save.result.converted_bytes) == (1, GOOD.stat().st_size)
    assert save.result.latency_ms > 0 and save.result.runtime_version
    with closing(sqlite3.connect(file)) as sql:
        assert sql.execute("SELECT count(*) FROM runs").fetchone() == (2,)


async def test_two_engines_share_it(folder):
    async with Engine(folder) as one, Engine(folder) as other:
        listeners = Listener(one), Listener(other)
        for model in (BAD, GOOD, None):
            for listener in listeners:
                await listener.round()
            if model:
                shutil.copy(model, folder / "net.tflite")
        assert not one.history.problem and not other.history.problem
    for listener in listeners:
        assert [run.result.verdict for run in latest(listener).saves] == ["pass", "fail", "pass"]


def test_folders_are_kept_apart_and_any_name_is_kept(file):
    odd = made_up(1, converted="n\udcffet 'ü\".tflite")
    with closing(HistoryDatabase(file, Path("a\udcff"))) as first, closing(HistoryDatabase(file, Path("b"))) as second:
        first.add(odd, final=True)
        assert (first.cells(), second.cells()) == ([odd.cell], [])
        assert first.read(odd.cell)[0][0].result == odd


def test_a_kill_in_the_middle_of_a_write_loses_nothing_older(folder, file):
    paritop.check(folder)
    with closing(HistoryDatabase(file, folder)) as history:
        before = history.read(CELL)
    shutil.copy(BAD, folder / "net.tflite")
    # With so small a cache the new row has reached the file, uncommitted, by the time of the kill.
    script = """
import functools, os, signal, sqlite3, sys, paritop
class Dying(sqlite3.Connection):
    def execute(self, statement, *values):
        cursor = super().execute(statement, *values)
        if statement.startswith("INSERT INTO runs"):
            super().execute("PRAGMA cache_size = 1")
            super().execute("UPDATE runs SET layers = randomblob(1000000), result = 'torn'")
            os.kill(os.getpid(), signal.SIGKILL)
        return cursor
sqlite3.connect = functools.partial(sqlite3.connect, factory=Dying)
paritop.check(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, folder]).returncode == -signal.SIGKILL
    assert file.stat().st_size > 1_000_000 and Path(f"{file}-journal").exists()
    with closing(HistoryDatabase(file, folder)) as history:
        assert history.read(CELL) == before
    with closing(sqlite3.connect(file)) as sql:
        assert sql.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def newer(file):
    with closing(sqlite3.connect(file)) as sql:
        sql.executescript(f"CREATE TABLE future (a); PRAGMA user_version = {database.VERSION + 1}")


@pytest.mark.parametrize(
    ("spoil", "words"), [(newer, "from a newer paritop"), (lambda file: file.write_bytes(b"x" * 5000), "is damaged")]
)
async def test_a_file_that_cannot_be_used_is_named_once_and_left_alone(folder, file, spoil, words):
    spoil(file)
    content = file.read_bytes()
    async with Engine(folder) as engine:
        listener = Listener(engine)
        assert [result.verdict for result in await listener.round()] == ["pass"]
        (warning,) = [event.text for event in listener.seen if isinstance(event, Activity) and event.warning]
        assert warning == engine.history.problem and words in warning and str(file) in warning
    assert file.read_bytes() == content and list(file.parent.iterdir()) == [file]


async def test_a_target_that_ran_nothing_leaves_no_trace(folder):
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        engine.switched_off = ["host"]
        assert (await listener.until(Finished)).result.verdict == "skipped"
        await listener.round()
        assert engine.report().exit_status == 3
    assert [run.result.verdict for run in latest(listener).saves] == ["pass"]


@pytest.mark.parametrize(("limit", "value"), [("MAX_RUNS", 5), ("MAX_BYTES", 150_000)])
def test_growth_is_bounded_and_spares_what_the_user_marked(file, monkeypatch, limit, value):
    monkeypatch.setattr(database, limit, value)
    with closing(HistoryDatabase(file, Path("models"))) as history:
        for number in range(3):
            history.add(made_up(number), final=True)
        first, second, _ = history.read(CELL)[0]
        history.set_baseline(CELL, first)
        history.annotate(second, "keep")
        for number in range(3, 90):
            history.add(made_up(number, detail="x" * 4000), final=True)
        kept = [run.result.message for run in history.read(CELL)[0]]
    assert kept[:2] == ["run 0", "run 1"] and kept[-1] == "run 89" and "run 2" not in kept
    assert file.stat().st_size < 200_000


async def test_layers_that_arrive_with_an_unchanged_result_are_kept(folder):
    events, outputs_only = [], made_up(1, verdict=Verdict.PASS, outputs_only=True)
    inspected = replace(outputs_only, verdict=Verdict.FAIL, layers=paritop.compare(folder / "net.onnx", BAD).layers)
    store = HistoryStore(folder, events.append, lambda: None, live=True)
    store.observe(Finished(outputs_only, inspecting=True))
    store.observe(Finished(inspected, unchanged=True))
    await store.close()
    assert [run.result.verdict for run in events[-1].saves] == ["fail"]


async def test_a_lock_is_named_and_waited_for_only_once(folder, file, monkeypatch):
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.05)
    store = HistoryStore(folder, lambda event: None, lambda: None, live=False)

    async def patience_after_a_write():
        await store.query(lambda opened: opened.add(made_up(1), True))
        return store.problem, await store.query(lambda opened: opened._pragma("busy_timeout"))

    with closing(sqlite3.connect(file, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        problem, milliseconds = await patience_after_a_write()
        assert "Close the program that holds it" in problem and milliseconds == 0
    assert await patience_after_a_write() == ("", 50)
    await store.close()


async def test_fewer_samples_leave_a_saves_entry_as_it_was(folder):
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        before = latest(listener).saves
        engine.samples = 4
        (result,) = await listener.round()
    assert result.samples == 4 and latest(listener).saves == before
