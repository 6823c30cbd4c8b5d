"""Real data in the dashboard and the reports: choosing it, what changed on it, and the advice."""

import re

import numpy as np
import pytest

from configured import noise
from data.support import colour_classifier, colour_photos, in_fp16, sentiment
from data.test_advice import network, quantize
from paritop.results import Layer
from paritop_tui.dashboard.state.layer_folds import folded_rows, modules_of, next_level
from paritop_tui.formatting.distinct_names import distinct_names
from tiny import write

REVIEWS = "text,label\n" + "good film,positive\nawful film,negative\n" * 10 + "meh [b],negative\n" * 7


@pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=["80x24", "160x48"])
async def test_data_is_chosen_browsed_and_advised_on_by_keys(dashboard, models, size):
    sentiment(models.folder)
    (models.folder / "reviews.csv").write_text(REVIEWS)
    async with dashboard(models.folder, size) as viewer:
        await viewer.sees("ALL PASS")
        await viewer.press("x")
        await viewer.sees("Press D")
        await viewer.press("D")
        await viewer.type("'reviews.csv'")
        await viewer.sees("FAILING", "accuracy -25.9", "20 of 27 answers are the same")
        await viewer.press("x")
        await viewer.sees("7 of 27 changed", "reviews.csv:22", "meh [b]", "NEGATIVE", "POSITIVE")
        await viewer.press("escape", "A")
        await viewer.sees("Gain against size", "of your data", "estimate")
        await viewer.press("escape")
        (models.folder / "reviews.csv").write_text(REVIEWS.replace("meh", "bad"))
        await viewer.sees("ALL PASS", "100% same")


async def test_advice_goes_on_in_the_background_and_its_file_becomes_a_row(dashboard, models):
    network(models.folder), quantize(models.folder)
    models.configure('data = "held_out.npy"')
    async with dashboard(models.folder, (80, 24)) as viewer:
        await viewer.settled(1)
        await viewer.press("A", "escape")
        await viewer.sees("Select it and press A")
        await viewer.press("A")
        await viewer.sees("Keep 1 operator in float", "real file, on 120 samples", "w write the file")
        await viewer.press("w")
        await viewer.sees("└ net_int8_mended.onnx", "1 fail", "1 pass")


async def test_a_changed_picture_is_drawn(dashboard, models):
    colour_classifier(models.folder / "net.onnx"), colour_photos(models.folder / "photos")
    in_fp16(colour_classifier(models.folder / "swap.onnx", np.eye(3)[[0, 2, 1]]), models.folder / "net_fp16.onnx")
    (models.folder / "swap.onnx").unlink()
    models.configure('data = "photos"\nlabels = ["red", "green", "blue"]')
    async with dashboard(models.folder) as viewer:
        await viewer.sees("FAILING", "4 of 12 answers are the same")
        await viewer.press("x")
        await viewer.sees("8 of 12 changed", "photos/blue/0.png", "▀▀▀▀▀▀▀▀")


async def test_the_arrow_is_only_beside_the_figure_that_it_is_about(dashboard, models):
    models.source(), models.faithful("net.tflite")
    async with dashboard(models.folder) as viewer:

        def row():
            return next(line for line in viewer.text.split("\n") if "└ net.tflite" in line).split("││")[0]

        await viewer.sees("ALL PASS")
        models.faulty("net.tflite")
        await viewer.until(lambda: "▼" in row())
        while "showing size" not in viewer.text:
            await viewer.press("m")
        assert "kB" in row() and "▼" not in row()


def test_the_html_plots_the_worst_sample_with_the_tables_figure(paritop, models):
    """The first sample has the largest error, and the last the lowest ratio."""
    write(models.folder / "net.onnx", "(float[1,64] x) => (float[1,64] y) { y = Identity(x) }")
    write(models.folder / "net_opt.onnx", "(float[1,64] x) => (float[1,64] y) { y = Round(x) }")
    np.save(models.folder / "x.npy", np.stack([9.5 * np.sign(noise(64)), 3 * noise(64, seed=1), 6 * noise(64)]))
    run = paritop("check", ".", "--no-devices", "--data=x.npy", "--html=r.html", cwd=models.folder)
    (figure,) = re.findall(r"fail +([\d.]+ dB)", run.stdout)
    (caption,) = re.findall(r"<h\d>Output y.*?<svg", (models.folder / "r.html").read_text("utf-8"), re.S)
    assert "x.npy[2]" in caption and figure in caption


def test_names_stay_distinct_when_they_are_shortened():
    parts = "attention/output/dense", "output/dense", "attention/self/query"
    names = [f"/network/encoder/layer.{at}/{part}/MatMul_output_0" for at in range(12) for part in parts]
    for width in (12, 24):
        short = distinct_names(names, width)
        assert len(set(short)) == len(names) and max(map(len, short)) <= width
    assert all(str(at // 3) in name and "#" not in name for at, name in enumerate(short))


def test_layers_fold_by_module_a_level_at_a_time():
    paths = ["stem", *(f"blocks.{at}.{part}" for at in range(2) for part in ("conv", "norm", "act")), "head"]
    modules = [modules_of(Layer(source="t", converted="t", op="", shape=(), match="", module=each)) for each in paths]
    folded, seen = set(), []
    for _ in range(3):
        folded = next_level(modules, folded)
        seen.append([len(row.positions) for row in folded_rows(modules, range(len(paths)), folded)])
    assert seen == [[1, 3, 3, 1], [1, 6, 1], [1] * 8]
