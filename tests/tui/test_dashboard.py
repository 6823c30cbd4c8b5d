"""The dashboard on the real engine."""

import asyncio
import os
import re
import sys

import pytest
from textual.worker import WorkerState

from paritop.runners.workers import HostWorkers
from paritop_tui.dashboard.panels.area import PanelArea
from paritop_tui.dashboard.theme import COLOURS
from paritop_tui.demo import BREAKABLE, Demo

SMALL, LARGE = (80, 24), (160, 48)
both_sizes = pytest.mark.parametrize("size", [SMALL, LARGE], ids=["80x24", "160x48"])


@both_sizes
async def test_first_screen_answers_the_question(dashboard, models, size):
    models.source(), models.faithful(), models.faulty(), models.junk(), models.quantized()
    async with dashboard(models.folder, size) as viewer:
        await viewer.settled(4)
        await viewer.sees("FAILING", "1 fail · 1 error · 2 pass", "at fault", "Rerun", "Quit")
        assert re.search(r"net_good.tflite .*✓ pass +[\d.]+ dB", viewer.text)
        assert re.search(r"net_wrong.tflite .*✗ fail +-?[\d.]+ dB", viewer.text)
        assert re.search(r"net_junk.tflite .*! error", viewer.text)
        assert re.search(r"net_int8.onnx .*✓ pass", viewer.text)
        assert "Break" not in viewer.text


async def test_an_overwrite_turns_the_cell_with_no_key(dashboard, models):
    models.source(), models.faithful("net.tflite")
    async with dashboard(models.folder) as viewer:
        await viewer.sees("ALL PASS")
        models.faulty("net.tflite")
        await viewer.sees("FAILING", "✗ fail", "pass → fail")
        assert any("net.tflite" in line.text for line in viewer.board.log if not line.verdict)
        models.junk("net.tflite")
        await viewer.sees("UNPROVEN", "! error")
        models.faithful("net.tflite")
        await viewer.sees("ALL PASS", "error → pass")


async def test_a_pass_outdated_while_paused_is_stale_and_not_green(dashboard, models):
    models.source(), models.faithful("net.tflite")
    async with dashboard(models.folder, SMALL) as viewer:
        await viewer.sees("ALL PASS")
        assert COLOURS["pass"] in viewer.colours()
        await viewer.press("p")
        await viewer.sees("PAUSED")
        models.faulty("net.tflite")
        await viewer.sees("paused stale pass", "PENDING", "p to resume")
        assert COLOURS["pass"] not in viewer.colours()
        await viewer.press("p")
        await viewer.sees("watching", "FAILING")


async def test_figures_stream_in_while_a_check_runs(dashboard, models):
    models.source(), models.faithful()
    async with dashboard(models.folder, SMALL, samples=10_000) as viewer:
        await viewer.until(lambda: re.search(r"net_good.tflite .* \d\d+/10000", viewer.text))
        await viewer.sees("Outputs so far", "max abs", "PENDING")
        assert COLOURS["pass"] not in viewer.colours()


async def test_events_during_shutdown_paint_nothing(dashboard, models, monkeypatch):
    async def linger(self):
        viewer.app.engine.paused = True
        viewer.app.on_panel_area_selection_changed()
        await painter.wait()  # holds the shutdown open until the painter has woken, and ended or crashed

    monkeypatch.setattr(PanelArea, "on_unmount", linger, raising=False)
    async with dashboard(models.folder) as viewer:
        await viewer.sees("No models here yet")
        painter = next(worker for worker in viewer.app.workers if worker.name == "paint")
    assert viewer.app.engine.paused
    assert painter.state is WorkerState.SUCCESS
    assert not viewer.app.return_code


async def test_a_long_list_scrolls_with_the_selection_and_holds_still_for_newcomers(dashboard, models):
    for number in range(40):
        models.junk(f"m{number:02}.tflite")
    async with dashboard(models.folder, SMALL) as viewer:
        await viewer.settled(40)
        await viewer.press("G")
        await viewer.sees("▌m39.tflite")
        await viewer.press("pageup", "pageup")

        def selected_line():
            return next((y, strip.text[:20]) for y, strip in enumerate(viewer.strips) if "▌" in strip.text)

        before = selected_line()
        models.junk("a.tflite")
        await viewer.settled(41)
        assert selected_line() == before
        await viewer.press("g")
        await viewer.sees("▌a.tflite")


async def test_rerun_keys_run_what_they_say(dashboard, models):
    models.source(), models.faithful(), models.faulty(), models.junk()
    everything = {"net_good.tflite", "net_junk.tflite", "net_wrong.tflite"}
    async with dashboard(models.folder) as viewer:
        await viewer.settled(3)
        await viewer.press("home")
        assert await viewer.reruns("r") == {"net_good.tflite"}
        assert await viewer.reruns("f") == {"net_junk.tflite", "net_wrong.tflite"}
        assert await viewer.reruns("R") == everything
        before = viewer.board.cells[viewer.selection].result
        assert await viewer.reruns("n") == everything
        await viewer.sees("seed 1")
        assert viewer.board.cells[viewer.selection].result.outputs[0].metrics != before.outputs[0].metrics


async def test_keys_and_clicks_move_the_selection(dashboard, models):
    models.source(), models.faithful("net_a.tflite"), models.faithful("net_b.tflite"), models.faulty("net_c.tflite")
    async with dashboard(models.folder, devices=["nowhere"]) as viewer:
        await viewer.settled(6)
        await viewer.press("g")
        moves = "j b, down c, down c, k b, up a, up a, G c, home a, end c, g a, pagedown c, pageup a"
        for key, letter in map(str.split, moves.split(", ")):
            await viewer.press(key)
            assert viewer.selection.pair.converted == f"net_{letter}.tflite", key
        for key, target in ("l", "nowhere"), ("h", "host"), ("right", "nowhere"), ("left", "host"):
            await viewer.press(key)
            assert viewer.selection.target == target, key
        y, line = next((y, strip.text) for y, strip in enumerate(viewer.strips) if "└ net_c.tflite" in strip.text)
        await viewer.pilot.click(offset=(line.index("skipped"), y))
        assert viewer.selection == (("net.onnx", "net_c.tflite"), "nowhere")


async def test_a_target_that_ran_nothing_keeps_the_header_from_green(dashboard, models):
    models.source(), models.faithful()
    async with dashboard(models.folder, devices=["nowhere"]) as viewer:
        await viewer.sees("PASS, WITH GAPS", "1 skipped", "○ nowhere")


async def test_selection_stays_on_its_model_as_rows_come_and_go(dashboard, models):
    models.source(), models.faithful("net_m.tflite")
    chosen = models.faithful("net_z.tflite")
    async with dashboard(models.folder) as viewer:
        await viewer.settled(2)
        await viewer.press("end")
        models.faulty("net_a.tflite")
        await viewer.settled(3)
        assert "▌└ net_z.tflite" in viewer.text
        chosen.unlink()
        await viewer.settled(2)
        models.faithful("net_z.tflite")
        await viewer.settled(3)
        assert "▌└ net_z.tflite" in viewer.text


async def test_every_panel_is_in_reach_on_a_small_screen(dashboard, models):
    models.source(), models.faulty()
    async with dashboard(models.folder, SMALL) as viewer:
        await viewer.settled(1)
        await viewer.sees("down_conv/Conv")
        await viewer.press("tab", *"jjjjjj")
        await viewer.until(lambda: "at fault" not in viewer.text)
        await viewer.press("G")
        await viewer.sees("from seed 0")
        await viewer.press("tab")
        await viewer.sees("dB alone")
        await viewer.press("tab")
        await viewer.sees("saved", "latency  note")
        await viewer.press("tab", "tab")
        await viewer.sees("no adb device")
        await viewer.press("tab")
        await viewer.sees("net_wrong.tflite on host")
        await viewer.press("shift+tab")
        await viewer.sees("no adb device")
        await viewer.press("7")
        await viewer.sees("net_wrong.tflite on host")
        await viewer.press("1", "enter", "G")
        await viewer.sees("top-1", "NaN", "worst", "matched", "Inputs", "from seed 0")
        assert "▌" not in viewer.text
        await viewer.press("escape")
        await viewer.sees("Models", "Detail")


@both_sizes
async def test_an_empty_folder_says_what_to_do_and_then_fills(dashboard, models, size):
    async with dashboard(models.folder, size) as viewer:
        await viewer.sees("No models here yet", "paritop demo", "NOTHING CHECKED", "OpenVINO IR", "test_data_set_N")
        for key, why in ("r", "no models yet"), ("R", "no pairs"), ("f", "no check has"), ("n", "Nothing to feed"):
            await viewer.press(key)
            await viewer.sees(why)
        await viewer.press("j", "end", "b", "enter")
        await viewer.sees("Nothing to open")
        models.source()
        await viewer.sees("Unpaired", "1 unpaired")
        await viewer.sees(viewer.board.plan.unpaired[0].reason[:20])
        await viewer.press("r")
        await viewer.sees("net.onnx is unpaired")
        models.faithful("net_a.tflite"), models.faithful("net_b.tflite")
        await viewer.settled(2)
        await viewer.press("G")
        await viewer.sees("ALL PASS", "▌└ net_b.tflite")


async def test_help_lists_the_bindings_and_q_quits(dashboard, models):
    async with dashboard(models.folder) as viewer:
        await viewer.press("question_mark")
        await viewer.sees("Rerun the selected cell", "converter")
        await viewer.press("pagedown")
        await viewer.sees("↓ j")
        await viewer.press("G")
        await viewer.sees("inconclusive", "ExecuTorch")
        assert "Break or repair" not in viewer.text
        await viewer.press("q")
        await viewer.sees("No models here yet")
        assert viewer.app.return_code is None
        await viewer.press("q")
    assert viewer.app.return_code == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@both_sizes
async def test_hostile_names_stay_text(dashboard, models, size):
    undecodable = os.fsdecode(b"net_\xff.tflite")
    models.source("[red]x[/]/net.onnx"), models.junk("[bold]y.onnx")
    for name in "net_\x1b[2J\n.tflite", undecodable, "net_模型.tflite", f"net_{'long' * 50}_end.tflite":
        models.faithful(f"[red]x[/]/{name}")
    async with dashboard(models.folder, size) as viewer:
        await viewer.settled(5)
        await viewer.press("G")
        await viewer.sees("[red]x[/]/net.onnx", r"net_\x1b[2J\n.tflite", r"net_\xff.tflite", "模型", "_end.tflite")
        for keys in *["k"] * 4, "enter", "4":
            await viewer.press(keys)
            assert all(strip.text.isprintable() and strip.cell_length == size[0] for strip in viewer.strips)


async def test_the_demo_key_breaks_and_repairs_a_file_on_disk(dashboard, tmp_path):
    demo = Demo(tmp_path / "demo")
    faithful = (demo.folder / BREAKABLE).read_bytes()
    assert not (demo.folder / "spare").exists()

    def verdict():
        results = [state.current for cell, state in viewer.board.cells.items() if cell.pair.converted == BREAKABLE]
        return results[0].verdict if results and results[0] is not None else None

    async with dashboard(demo.folder, SMALL, demo) as viewer:
        await viewer.sees("to break digits_float32.tflite", "Break", "Quit")
        await viewer.until(lambda: verdict() == "pass")
        await viewer.press("b")
        await viewer.until(lambda: verdict() == "fail")
        await viewer.sees("to repair")
        assert (demo.folder / BREAKABLE).read_bytes() != faithful
        assert viewer.selection.pair.converted == BREAKABLE
        await viewer.press("b")
        await viewer.until(lambda: verdict() == "pass")
        assert (demo.folder / BREAKABLE).read_bytes() == faithful


async def test_a_model_that_is_still_being_read_keeps_the_header_from_green(dashboard, models, monkeypatch):
    describe, go_on = HostWorkers.describe, asyncio.Event()

    async def slowly(*arguments):
        await go_on.wait()
        return await describe(*arguments)

    models.source(), models.faithful()
    async with dashboard(models.folder) as viewer:
        await viewer.sees("ALL PASS")
        monkeypatch.setattr(HostWorkers, "describe", slowly)
        models.faulty("next.tmp").rename(models.folder / "net_wrong.tflite")
        await viewer.sees("PENDING", "1 pending")
        assert viewer.app.engine.report().exit_status == 3
        go_on.set()
        await viewer.sees("FAILING")
