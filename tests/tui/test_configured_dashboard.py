"""The dashboard on the real engine, with a paritop.toml: targets, references, converters and approval."""

import re

import pytest

from paritop import Settings
from paritop.commands import record
from paritop_tui.dashboard.theme import COLOURS

SMALL = (80, 24)
TARGET = '[[target]]\nname = "one-thread"\nthreads = 1\n'
ITSELF = '[[pair]]\nsource = "net.onnx"\nconverted = "net.onnx"\n'


def verdicts(viewer):
    return [line.verdict for line in viewer.board.log if line.verdict]


async def test_a_file_against_itself_and_an_unreadable_one_have_a_cell_on_each_target(dashboard, models):
    models.source()
    models.configure(TARGET + ITSELF)
    async with dashboard(models.folder) as viewer:
        await viewer.sees("ALL PASS", "net.onnx on one-thread")
        assert re.search(r"net.onnx .*- skipped +reference +✓ pass", viewer.text)
        await viewer.press("l", "enter")
        await viewer.sees("the same file, on the reference target", "one-thread, onnxruntime")
        await viewer.press("escape")
        models.faithful(), models.junk("lone.onnx")
        await viewer.until(lambda: re.search(r"lone.onnx .*! error .*! error", viewer.text))
        await viewer.sees("├ (the same file)", "└ net_good.tflite")
        await viewer.press("g")
        assert viewer.selection == (("lone.onnx", "lone.onnx"), "one-thread")


async def test_an_exclusion_is_no_gap(dashboard, models):
    models.source(), models.faithful()
    models.configure('exclude = [{ target = "one-*", reason = "too slow" }]\n' + TARGET)
    async with dashboard(models.folder, SMALL) as viewer:
        await viewer.sees("ALL PASS", "1 skipped", "excluded")
        await viewer.press("l")
        await viewer.sees("too slow")


async def test_folders_and_functions_are_sources(dashboard, models):
    await record(models.faithful("net.tflite"), None, "host", Settings(samples=2))
    models.source("other.onnx")
    (models.folder / "ref.py").write_text("def run(**inputs): ...")
    models.configure(
        '[[pair]]\nsource = "."\nconverted = "net.tflite"\n[[pair]]\nsource = "ref.py:run"\nconverted = "other.onnx"'
    )
    async with dashboard(models.folder) as viewer:
        await viewer.until(lambda: re.search(r"\. \(this folder\).*\n.*└ net.tflite .*✓ pass", viewer.text))
        await viewer.until(lambda: re.search(r"ref.py:run.*\n.*└ other.onnx .*! error", viewer.text))


async def test_a_save_of_the_same_bytes_restores_the_cell_and_logs_no_verdict(dashboard, models):
    models.source(), models.faithful()
    async with dashboard(models.folder) as viewer:
        await viewer.sees("ALL PASS", "by sample")
        assert re.search(r"by sample +[▁-█]{2,8} \d+ → \d+ dB", viewer.text)
        before = viewer.board.cells[viewer.selection]
        models.faithful()
        await viewer.until(lambda: viewer.board.cells[viewer.selection] is not before)
        await viewer.settled(1)
        assert viewer.board.cells[viewer.selection].current is before.result
        assert verdicts(viewer) == ["pass"]


async def test_a_mistake_shows_in_full_and_keeps_the_header_from_green(dashboard, models):
    models.source(), models.faithful()
    async with dashboard(models.folder, SMALL) as viewer:
        await viewer.sees("ALL PASS")
        models.configure('[[pair]]\nsource = "net.onnx"\ntolerence = 1')
        await viewer.sees("BAD CONFIG", "line 3: pair.tolerence: unknown key. Did you mean tolerance?", "✓ pass")
        assert all(s.style.bgcolor.triplet.hex != COLOURS["pass"] for s in viewer.strips[1])
        models.configure('"[/]" = 1')
        await viewer.sees("line 1: [/]: unknown key", "stays in use")
        models.configure("")
        await viewer.sees("ALL PASS")
        assert not viewer.app.query_one("#config-problem").display


async def test_a_converter_streams_and_runs_again_on_c(dashboard, models):
    models.converter()
    (models.folder / "hold").touch()
    async with dashboard(models.folder, SMALL, allow_commands=True) as viewer:
        await viewer.sees("converting", "│ [red]reading[/] the graph", "PENDING", "c Convert", "q Quit")
        (models.folder / "hold").unlink()
        await viewer.sees("ALL PASS")
        await viewer.press("enter", "G")
        await viewer.sees("Converter output", "all written")
        models.faulty("made.bytes")
        await viewer.press("c")
        await viewer.sees("FAILING")
        assert models.conversions == 2


async def test_a_flood_leaves_the_verdicts_and_the_keys(dashboard, models):
    models.converter()
    async with dashboard(models.folder, allow_commands=True) as viewer:
        await viewer.sees("ALL PASS")
        (models.folder / "flood").touch()
        await viewer.press("c")
        await viewer.until(lambda: re.search(r"net.onnx │ layer \d{6}", viewer.text))
        await viewer.press("p")
        await viewer.sees("PAUSED", "pass net.tflite on host")
        assert len(viewer.board.log) < 10


async def test_c_and_a_say_why_they_do_nothing(dashboard, models):
    async with dashboard(models.folder) as viewer:
        await viewer.press("c")
        await viewer.sees("Nothing to convert: there are no models")
        models.source(), models.faithful("net.tflite")
        await viewer.sees("ALL PASS")
        await viewer.press("c")
        await viewer.sees("has a `convert`")
        await viewer.press("a")
        await viewer.sees("Nothing needs approval")


async def test_c_does_not_run_an_unapproved_converter_whose_output_is_current(dashboard, models):
    models.converter(), models.faithful("net.tflite")
    async with dashboard(models.folder) as viewer:
        await viewer.sees("ALL PASS", "you have not approved")
        await viewer.press("c")
        await viewer.sees("only if its command is approved")
        assert models.conversions == 0


@pytest.mark.parametrize("refusal", ["escape", "n"])
async def test_only_y_approves(dashboard, models, refusal):
    models.converter()
    async with dashboard(models.folder, SMALL) as viewer:
        await viewer.sees("asks to run 1 thing", "! error")
        await viewer.press("c")
        await viewer.sees("not approved")
        await viewer.press("a", "enter", "space", "a", "tab")
        await viewer.sees("y approve", "convert.py`")
        await viewer.press(refusal)
        assert await viewer.reruns("r") == {"net.tflite"}
        assert viewer.board.unapproved
        assert models.conversions == 0
        await viewer.press("a", "y")
        await viewer.sees("ALL PASS")
        assert "you have not approved" not in viewer.text


async def test_the_dialog_shows_all_of_a_long_text(dashboard, models):
    words = [f"w{number}" for number in range(600)]
    models.converter(f"[b]\x1b[8m\u202e {' '.join(words[:300])} {''.join(words[300:])}{' ' * 200}\nlast")
    async with dashboard(models.folder, SMALL) as viewer:
        await viewer.sees("you have not approved")
        await viewer.press("a")
        await viewer.sees(r"[b]\x1b[8m\u202e", "y approve")
        assert "last" not in viewer.text
        seen = ""
        while "That is all" not in viewer.text:
            seen += viewer.text
            await viewer.press("j", "j", "j", "j", "j")
        inside = "".join(re.findall(r"│ +([w\d ]+?) *[▁-█]? *│", seen + viewer.text)).replace(" ", "")
        assert all(word in inside for word in words[30:580])
        assert r"\nlast`" in viewer.text


async def test_a_text_that_changes_behind_the_dialog_is_not_approved(dashboard, models):
    models.converter("first")
    async with dashboard(models.folder, SMALL) as viewer:
        await viewer.sees("you have not approved")
        await viewer.press("a")
        await viewer.sees("first`")
        models.converter("second")
        await viewer.until(lambda: "second" in viewer.board.unapproved[0])
        await viewer.press("y")
        await viewer.reruns("r")
        assert "second" in viewer.board.unapproved[0]
        assert models.conversions == 0
        models.converter("first")
        await viewer.sees("ALL PASS")
