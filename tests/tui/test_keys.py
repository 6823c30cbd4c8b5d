"""The keys for finding, comparing and taking away, on the real engine."""

import json
import re
import shlex
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from paritop_tui.dashboard import keymap
from paritop_tui.dashboard.panels.layout import PanelId
from paritop_tui.dashboard.theme import LIGHT_THEME, THEME
from tiny import write

GOOD, INT8, WRONG = "net_good.tflite", "net_int8.onnx", "net_wrong.tflite"


@pytest.fixture
async def three(dashboard, models):
    models.source(), models.faithful(), models.quantized(), models.faulty()
    async with dashboard(models.folder) as viewer:
        await viewer.settled(3)
        yield viewer


@pytest.mark.parametrize("key", sorted(keymap.NAMES - {"q"}))
async def test_with_no_models_a_key_acts_or_says_why_not(dashboard, models, key):
    async with dashboard(models.folder, (80, 24)) as viewer:
        await viewer.sees("No models here yet")
        await viewer.press("2" if key in ("1", "escape") else "1")
        before = viewer.text, viewer.app.theme
        await viewer.press(key)
        await viewer.until(lambda: (viewer.text, viewer.app.theme) != before)
        assert viewer.app.return_code is None


async def test_filter_failures_and_jumps(three):
    await three.press("slash", *"INT8")
    await three.until(lambda: three.listed() == [INT8])
    await three.press("enter", "right_square_bracket")
    await three.sees("The filter hides every failure", "1 of 3", "FAILING")
    await three.press("escape", "left_square_bracket")
    assert three.listed() == [GOOD, INT8, WRONG] and three.selection.pair.converted == WRONG
    await three.press("g", "right_square_bracket")
    assert three.selection.pair.converted == WRONG
    await three.press("F")
    await three.sees("failures only")
    assert three.listed() == [WRONG]


async def test_sorting_keeps_the_selection_and_the_metric_changes(three):
    await three.press("g", "s")
    await three.sees("worst first")
    assert three.listed() == [WRONG, INT8, GOOD] and three.selection.pair.converted == GOOD
    await three.press("s")
    assert three.listed()[0] == INT8
    await three.press(*"mmmmm")  # None has a task, so its figures are passed over.
    await three.sees("showing cosine")
    assert re.search(rf"{GOOD} .*✓ pass +1\.000000", three.text)


async def test_samples_double_and_halve(three):
    for key, samples in ("plus", 16), ("minus", 8), ("minus", 4):
        await three.reruns(key)
        await three.sees(f"{samples} samples · seed 0")
        assert {result.samples for result in three.app.engine.report().results} == {samples}


async def test_a_target_that_is_off_is_a_gap_and_comes_back(dashboard, models):
    models.source(), models.faithful()
    models.configure('[[target]]\nname = "one-thread"\nthreads = 1\n')
    async with dashboard(models.folder) as viewer:
        await viewer.sees("ALL PASS")
        await viewer.press("t", "j", "space", "escape")
        await viewer.sees("PASS, WITH GAPS")
        assert viewer.app.engine.switched_off == {"one-thread"}
        await viewer.press("t", "j", "space", "j", "space", "escape")
        await viewer.sees("ALL PASS")
        assert viewer.app.engine.accelerators == ("xnnpack",)


async def test_a_note_and_a_baseline_outlast_a_restart(dashboard, models):
    models.source(), models.faithful()
    async with dashboard(models.folder) as viewer:
        await viewer.until(lambda: viewer.board.state(viewer.selection).saves)
        await viewer.press("N")
        await viewer.type("[b]première[/]")
        await viewer.press("B")
        await viewer.sees("◆", "[b]première")
        models.faulty(GOOD)
        await viewer.sees("▼ worse", "than the baseline")
        await viewer.until(lambda: len(viewer.board.state(viewer.selection).saves) == 2)
    async with dashboard(models.folder) as viewer:
        await viewer.sees("than the baseline", "[b]première")
        await viewer.press("4", "j", "space")
        await viewer.sees("This cell has no baseline now")


async def test_a_gain_on_the_worst_sample_alone_is_doubted(dashboard, models):
    def save(*errors):
        graph = "(float[1,3] x) => (float[1,3] y) { y = Mul(x, gain) }"
        return lambda name: write(models.folder / name, graph, gain=1 + np.float32(errors))

    np.save(models.folder / "x.npy", np.eye(3, dtype=np.float32)[:, None])
    models.configure('inputs.x = { files = "x.npy" }')
    save(0, 0, 0)("net.onnx"), save(0.1, 0.001, 0.001)("net_b.onnx")
    async with dashboard(models.folder, (240, 48)) as viewer:
        await viewer.until(lambda: viewer.board.state(viewer.selection).saves)
        save(0.01, 0.01, 0.01)("net_b.onnx")
        await viewer.sees("▲ better", "but the median sample is worse")


async def test_variants_stand_side_by_side_and_select(three):
    await three.press("5", "z")
    await three.until(lambda: "Activity ─" in three.text and "this computer" not in three.text)
    assert re.search(rf"{INT8} +int8 +[\d.]+ ━.* kB .* [mµ]s", three.text)
    assert "better→" in three.text and "★" not in next(line for line in three.text.split("\n") if WRONG in line)
    await three.press("G", "z")
    assert three.selection.pair.converted == WRONG and three.app.panels.active is PanelId.VARIANTS


async def test_the_copied_command_gives_the_same_result(three, command):
    await three.reruns("n")
    await three.press("G", "y")
    words = shlex.split(three.app.clipboard)
    done = subprocess.run([*command, *words[1:], "--json"], capture_output=True)
    (again,) = json.loads(done.stdout)["results"]
    assert (again["converted"], again["message"]) == (WRONG, three.board.state(three.selection).current.message)


async def test_tensors_and_reports_are_written_and_replace_nothing(three, tmp_path):
    await three.press("G", "w")
    await three.type(str(tmp_path / "worst"))
    await three.sees("Saved the outputs")
    with np.load(tmp_path / "worst.npz") as saved:
        assert sum(saved[name].shape == (1, 10) for name in saved) == 2
    await three.press("w")
    await three.type(str(tmp_path / "worst"))
    await three.sees("That exists already")
    await three.press("escape", "e")
    await three.type(str(tmp_path / "out"))
    await three.sees("Wrote the reports")
    assert len(ElementTree.parse(tmp_path / "out/junit.xml").findall(".//failure")) == 1
    assert all("down_conv/Conv" in (tmp_path / "out" / name).read_text() for name in ("report.md", "report.html"))


async def test_an_export_goes_to_the_current_folder_unless_told_otherwise(three, monkeypatch):
    monkeypatch.chdir(three.app.engine.folder)
    await three.press("G", "w", "enter")
    await three.sees("Saved the outputs")
    assert len(list(three.app.engine.folder.glob("*.npz"))) == 1


async def test_pictures_open_and_close(three):
    await three.press("G", "v")
    await three.sees("Error histogram", "Top classes")
    await three.press("R")
    await three.sees("That key is for the panels")
    await three.press("escape")
    await three.sees("1 Models")


async def test_the_theme_the_bell_and_the_title(dashboard, models, monkeypatch):
    models.source(), models.faithful()
    async with dashboard(models.folder) as viewer:
        rings = []
        monkeypatch.setattr(viewer.app, "bell", lambda: rings.append(1))
        await viewer.settled(1)
        await viewer.press("T", "exclamation_mark")
        assert not viewer.colours() & {THEME.accent.lower(), THEME.foreground.lower()}
        models.faulty(GOOD)
        await viewer.sees("FAILING")
        assert rings == [1] and viewer.app.terminal_title.startswith("1 failing")
    async with dashboard(models.folder) as viewer:
        assert viewer.app.theme == LIGHT_THEME.name


async def test_the_palette_runs_an_action_by_its_name(three):
    await three.press("colon", *"pause")
    await three.sees("Pause: pause or resume")
    await three.until(lambda: "Rerun: " not in three.text)
    await three.press("enter")
    await three.sees("PAUSED")
