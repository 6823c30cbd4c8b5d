"""Nothing of the user's data stays outside their project, and a history that is cleared is gone."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from stat import S_IMODE

import numpy as np
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

from configured import PAIR, noise, only, twins
from data.support import WORDS, sentiment, with_data, word_tokenizer
from data.test_decoders import decoder
from paritop import ParitopError, Verdict
from paritop.core.privacy import Private, Public, public_part
from paritop.history import database
from paritop.history.changes import compare_results
from paritop.history.clearing import clear_history
from paritop.history.database import HistoryDatabase, history_file
from paritop_tui.formatting.task import task_rows

SECRET = "diagnosis"
EARLIER = Path(__file__).with_name("history-1.sqlite3")
REVIEWS = "text,label\n" + "good film,positive\nawful film,negative\n" * 10


def kept(home):
    """Every byte that paritop has left, with the layers unpacked."""
    files = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    with closing(sqlite3.connect(history_file())) as sql:
        layers = b"".join(zlib.decompress(each) for (each,) in sql.execute("SELECT layers FROM runs") if each)
    return (files + layers).decode("latin-1")


def stored(folder, result):
    with closing(HistoryDatabase(history_file(), folder)) as history:
        run = history.read(result.cell)[0][-1]
        return replace(run.result, layers=history.layers(run))


def clear(folder, cwd=None):
    command = [sys.executable, "-m", "paritop_tui", "clear-history", *filter(None, [folder])]
    run = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=60)
    return run.returncode, run.stdout + run.stderr


def test_of_a_changed_sample_only_its_place_is_kept(tmp_path, private_world):
    sentiment(tmp_path), (tmp_path / "reviews.csv").write_text(f"{REVIEWS}meh {SECRET},negative\n,positive\n")
    result = with_data(tmp_path, "reviews.csv")
    (change,), past = result.task.changed, stored(tmp_path, result)
    assert (change.sample, change.text, change.source) == ("reviews.csv:22", f"meh {SECRET}", "NEGATIVE 0.50")
    assert SECRET not in kept(private_world)
    place, unnamed = (
        replace(change, text="", source="", converted=""),
        (replace(each, name="") for each in result.task.classes),
    )
    assert past.task == replace(result.task, changed=(place,), classes=tuple(unnamed))
    assert (past.verdict, past.starred, past.layers) == (result.verdict, result.starred, result.layers)
    assert "accuracy falls from 100.0% to 95.2%" in past.message
    assert past.outputs[0].metrics == replace(result.outputs[0].metrics, worst=None)
    changes = compare_results(past, result)
    assert (changes.direction, changes.same_inputs) == ("same", True)
    assert {"left out": "1", "changed": "reviews.csv:22"}.items() <= dict(task_rows(past)).items()


def test_no_continuation_is_kept(tmp_path, private_world):
    head = noise(8, 8, seed=2) / 40
    head[0, 0] = 3
    source = decoder(tmp_path / "model.onnx", head=head)
    quantize_dynamic(source, tmp_path / "model_int8.onnx", weight_type=QuantType.QUInt8)
    word_tokenizer(tmp_path)
    (tmp_path / "prompts.txt").write_text("".join(f"{one} {other}\n" for one in WORDS[2:] for other in WORDS[2:4]))
    result, left = with_data(tmp_path, "prompts.txt"), kept(private_world)
    texts = [text for each in result.task.changed for text in (each.text, each.source, each.converted)]
    assert texts and all(texts) and not [text for text in texts if text in left]
    places = [
        [(each.sample, each.position) for each in side.task.changed] for side in (result, stored(tmp_path, result))
    ]
    assert places[0] == places[1]


@pytest.mark.parametrize("table", [f"my {SECRET} is bad,positive\n", f"{REVIEWS}good,{SECRET}\n"], ids=["row", "label"])
def test_an_error_that_quotes_a_table_is_kept_without_its_words(tmp_path, private_world, table):
    sentiment(tmp_path), (tmp_path / "reviews.csv").write_text(table)
    result = with_data(tmp_path, "reviews.csv")
    assert SECRET in result.message and SECRET not in kept(private_world)
    assert stored(tmp_path, result).verdict is Verdict.ERROR


def test_what_the_users_code_prints_is_not_kept(tmp_path, private_world):
    twins(tmp_path), (tmp_path / "feed.py").write_text(f"def make(*_, **__):\n    raise ValueError({SECRET!r})")
    result = only(tmp_path, PAIR + 'generator = "feed.py:make"')
    assert SECRET in result.message + result.detail and SECRET not in kept(private_world)
    assert stored(tmp_path, result).verdict is Verdict.ERROR


def test_no_value_of_an_output_on_the_users_inputs_is_kept(tmp_path, private_world):
    twins(tmp_path, 0.1)
    (tmp_path / "feed.py").write_text(
        "import numpy\ndef make(*_, **__):\n    yield numpy.float32([[0.1, 0.2, 0.3, 0.4]])"
    )
    result = only(tmp_path, PAIR + 'generator = "feed.py:make"')
    worst = result.outputs[0].metrics.worst
    assert worst.source == pytest.approx(np.tanh(0.1 * (worst.index[1] + 1)))
    assert json.dumps(worst.source) not in kept(private_world)


def test_a_field_is_private_until_its_type_says_otherwise():
    @dataclass(frozen=True)
    class Part:
        transcript: str
        place: Public[str]
        pixel: Private[float | None]

    @dataclass(frozen=True)
    class Later:
        parts: tuple[Part, ...]
        first: Public[Part | None]
        tokens: tuple[int, ...]
        word: str | None
        count: int
        verdict: Verdict | None
        by_word: dict[str, float] = field(default_factory=dict)

    part, bare = Part(SECRET, "a.wav", 0.5), Part("", "a.wav", None)
    later = Later((part,), part, (7, 8), SECRET, 3, Verdict.PASS, {SECRET: 1.0})
    assert public_part(later) == Later((bare,), bare, (), None, 3, Verdict.PASS)


@pytest.mark.parametrize("exists", [False, True])
def test_no_other_user_can_read_what_is_kept(tmp_path, private_world, exists):
    paths = [private_world / name for name in ("cache", "state", "state/history.sqlite3")]
    twins(tmp_path)
    before = os.umask(0)
    try:
        if exists:
            paths[0].mkdir(), paths[1].mkdir(), paths[2].write_bytes(EARLIER.read_bytes())
        only(tmp_path, PAIR)
    finally:
        os.umask(before)
    assert [S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600]


@pytest.fixture
def earlier():
    """The folders of a history that an earlier release wrote, by their names. None of them exists any more."""
    shutil.copy(EARLIER, history_file())
    with closing(sqlite3.connect(history_file())) as sql:
        folders = [Path(json.loads(each)) for (each,) in sql.execute("SELECT folder FROM runs")]
    return {each.name: each for each in folders}


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_clearing_leaves_no_byte_of_a_folder_and_all_of_the_others(earlier, private_world, journal):
    others = "SELECT * FROM runs LEFT JOIN notes USING (folder, converted_hash) WHERE folder LIKE '%digits%'"
    with closing(sqlite3.connect(history_file(), isolation_level=None)) as sql:
        # As where SQLite is built to leave pruned rows in its free pages.
        sql.executescript(f"""PRAGMA journal_mode = {journal}; PRAGMA secure_delete = OFF;
            CREATE TABLE pruned (text); INSERT INTO pruned VALUES ('{SECRET * 50_000}'); DROP TABLE pruned""")
        before, left = sql.execute(others).fetchall(), private_world / "cache/snapshots/killed/output.raw"
        left.parent.mkdir(parents=True), left.write_text(SECRET)

        def held():
            """Read by another process, since closing a file here would drop this one's locks on it."""
            script = "import pathlib; print(*(p.read_bytes() for p in pathlib.Path().rglob('*') if p.is_file()))"
            content = subprocess.check_output([sys.executable, "-c", script], cwd=private_world, text=True)
            return [word in content for word in ("meh meh", "reviews", SECRET)]

        assert held() == [True] * 3
        assert clear(earlier["reviews"]) == (0, f"Cleared the history of {earlier['reviews']}: 1 run.\n")
        assert held() == [False] * 3
        assert len(before) == 2 and sql.execute(others).fetchall() == before


def test_clearing_takes_the_notes_too(earlier):
    assert b'"faithful' in history_file().read_bytes()
    assert clear_history(earlier["digits"]).runs == 2
    assert b'"faithful' not in history_file().read_bytes()


def test_a_folder_without_a_history_names_those_that_have_one(earlier):
    status, said = clear(parent := earlier["digits"].parent)
    assert status == 0 and said.startswith(f"{parent} has no history.")
    assert said.splitlines()[2:] == [f"  {earlier[name]}" for name in ("reviews", "broken", "digits")]


def test_the_current_folder_is_cleared_under_any_of_its_names(tmp_path):
    twins(tmp_path / "real"), (tmp_path / "link").symlink_to("real")
    assert clear(None, tmp_path / "real") == (0, f"{tmp_path / 'real'} has no history.\n")
    only(tmp_path / "real", PAIR)
    assert clear("link", tmp_path) == (0, f"Cleared the history of {tmp_path / 'real'}: 1 run.\n")


def test_a_history_that_cannot_be_cleared_says_so(earlier, monkeypatch):
    monkeypatch.setattr(database, "WAIT_SECONDS", 0)
    with closing(sqlite3.connect(history_file(), isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(ParitopError, match=r"not cleared\. Close the program"):
            clear_history(earlier["reviews"])
    history_file().write_bytes(content := b"x" * 5000)
    status, said = clear(earlier["reviews"])
    assert (status, history_file().read_bytes()) == (3, content) and f"{history_file()} is damaged" in said
