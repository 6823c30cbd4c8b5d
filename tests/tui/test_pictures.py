"""The screen of pictures, on real models."""

import asyncio
import re
from contextlib import asynccontextmanager

import numpy as np
import onnx
import pytest
from textual.app import App

from paritop import Engine, Settings
from paritop.events import Idle
from paritop_tui.dashboard.pictures import PicturesScreen
from paritop_tui.dashboard.theme import LIGHT_THEME, THEME, VARIABLES
from tiny import Listener, unary, write

GRAPH = """(float[1,3,12,16] x) => (float[1,3,12,16] mask, float[1,6] scores) {
    scaled = Mul(x, gain)
    mask = Add(scaled, x)
    flat = Flatten(x)
    some = Gather<axis = 1>(flat, places)
    scores = Add(some, bias)
}"""
NAME = "[red]模型 avec un nom très long, bien plus long que la moitié de l'écran"


@pytest.fixture
def folder(tmp_path):
    """Whole numbers over 64, so that every processor computes the same."""
    gain, places = np.full((3, 12, 16), 2, np.float32), np.arange(6) * 41
    write(tmp_path / NAME / "net.onnx", GRAPH, gain=gain, places=places, bias=np.zeros(6, np.float32))
    gain[1, :, :2], gain[2, 9:] = 4, 1.5
    write(tmp_path / NAME / "net_b.onnx", GRAPH, gain=gain, places=places, bias=np.float32([0, 0, 0, 0, 0.125, 0]))
    ramp = (np.arange(576) * 37 % 101 - 40).reshape(1, 3, 12, 16) / 64
    np.save(tmp_path / "x.npy", np.float32([ramp, ramp * 2, -ramp]))
    (tmp_path / "paritop.toml").write_text('inputs.x = { files = "x.npy" }')
    return tmp_path


class Host(App):
    def get_theme_variable_defaults(self):
        return VARIABLES

    @property
    def strips(self):
        return self.screen._compositor.render_strips()

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.strips) + "\n"

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.pilot.pause()
        while self.workers:
            await asyncio.gather(*(worker.wait() for worker in self.workers), return_exceptions=True)
            await self.pilot.pause()
        return self.text


@asynccontextmanager
async def pictures(folder, size=(160, 48), layer=None):
    async with Engine(folder, Settings(devices=())) as engine:
        app = Host()
        app.engine, app.listener = engine, Listener(engine)
        await app.listener.until(Idle)
        app.register_theme(THEME), app.register_theme(LIGHT_THEME)
        app.theme = THEME.name
        async with app.run_test(size=size, notifications=True) as app.pilot:
            await app.push_screen(PicturesScreen(engine, engine.report().results[0], layer))
            while "tab Plot" not in await app.press():  # The footer fills itself a frame or two later.
                continue
            yield app


@pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=["80x24", "160x48"])
async def test_snapshots(folder, size, monkeypatch, snapshot):
    monkeypatch.setenv("NO_COLOR", "1")  # which puts the heat map in characters
    async with pictures(folder, size) as app:
        snapshot("map-{}x{}".format(*size), app.text)
        snapshot("classes-{}x{}".format(*size), await app.press("down"))


async def test_keys_step_through_samples_and_outputs(folder):
    async with pictures(folder) as app:
        assert "x.npy[0] (0–2)" in app.text and "mask · 1x3x12x16" in app.text
        for keys, sample in ("right", 1), ("l", 2), ("left", 1), ("h", 0), ("l l l l", 1), ("w", 0):
            text = await app.press(*keys.split())
            assert f"x.npy[{sample}] (0–2)" in text
            assert ("max error 3.5" in text) == (sample == 1)
        for key, output in ("down", "scores"), ("j", "mask"), ("up", "scores"), ("k", "mask"):
            assert f" {output} · " in await app.press(key)
        await app.press("escape")
        assert not isinstance(app.screen, PicturesScreen)


async def test_keys_and_the_mouse_zoom_one_plot(folder):
    titles = "Error histogram", "Values", "Error by channel", "Heat map", "Worst elements"
    async with pictures(folder) as app:

        async def shown(*keys):
            text = await app.press(*keys)
            return [number for number, title in enumerate(titles, 1) if f"{number} {title}" in text]

        assert await shown("tab", "enter") == [2]
        assert await shown("tab") == [3]
        assert await shown("shift+tab", "right") == [2]
        assert await shown("z") == [1, 2, 3, 4, 5]
        assert [await shown(key) for key in "123455"] == [[1], [2], [3], [4], [5], [1, 2, 3, 4, 5]]
        await app.pilot.double_click(app.screen.query("PlotWidget")[3], offset=(5, 5))
        assert await shown() == [4]


async def test_a_layer_in_both_themes(folder):
    async with pictures(folder, layer="scaled") as app:
        assert "scaled · 1x3x12x16" in app.text
        assert "This is one layer" in await app.press("down")
        for theme, other in (THEME, LIGHT_THEME), (LIGHT_THEME, THEME):
            app.theme = theme.name
            await app.press()
            inks = {part.style.color.name for strip in app.strips for part in strip if "█" in part.text}
            assert theme.variables["parity-pending"] in inks and other.variables["parity-pending"] not in inks


async def test_it_opens_on_the_sample_with_nan_and_keys_say_why_not(tmp_path):
    unary(tmp_path / "net.onnx", "Abs", "4"), unary(tmp_path / "net_b.onnx", "Sqrt", "4")
    np.save(tmp_path / "x.npy", np.float32([[9, 16, 25, 36], [1, 4, -1, 0]]))
    (tmp_path / "paritop.toml").write_text('inputs.x = { files = "x.npy" }')
    async with pictures(tmp_path, (80, 24)) as app:
        assert "x.npy[1]" in app.text and "1 NaN or inf on one side" in app.text
        assert "no other output" in await app.press("down")
        assert "no channels" in await app.press("3")


async def test_a_newer_result_is_not_drawn_under_the_old_verdict(tmp_path):
    unary(tmp_path / "net.onnx"), unary(tmp_path / "net_b.onnx")
    async with pictures(tmp_path, (80, 24)) as app:
        assert "every element is equal" in app.text
        unary(tmp_path / "net_b.onnx", "Sin")
        while not await app.listener.round():
            pass
        assert "There is a newer result" in await app.press("right")
        assert "There are no plots" in await app.press("enter")


async def test_a_detectors_boxes_and_scores_are_plotted_apart(tmp_path):
    """An error that ruins the scores is nothing beside boxes in pixels."""
    graph = "(float[1,3,8,8] x) => (float[1,6,32] y) { rows = Reshape(x, shape) y = Add(rows, offsets) }"
    for name, score in ("net", 0), ("net_b", 0.5):
        offsets = np.float32([[100]] * 4 + [[0], [score]])
        path = write(tmp_path / f"{name}.onnx", graph, shape=np.int64([1, 6, 32]), offsets=offsets)
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {"imgsz": "[8, 8]", "task": "detect", "names": "{0: 'a', 1: 'b'}"})
        onnx.save(model, path)
    async with pictures(tmp_path, (80, 24)) as app:
        assert re.search(r"boxes +exact +0 ", app.text) and re.search(r"scores +[\d.]+ dB +0.5 ", app.text)
        assert "Top classes" not in app.text and "Heat map" not in app.text
        assert "y scores · 1x2x32" in await app.press("p", "p")
        assert "y · 1x6x32" in await app.press("p")
