"""The fault in the detail, and the layers panel."""

import re
from dataclasses import replace

import pytest

from paritop.events import Inspected
from paritop_tui.dashboard.panels.layers import LayersPanel

SMALL, LARGE = (80, 24), (160, 48)
FAULT = "down_conv/Conv (Conv)", "The padding is on the wrong side", "Pad explicitly", "shifted by one pixel"


def layer(viewer):
    return viewer.app.panels.layer_list.selection


def pinned(viewer):
    state = viewer.board.cells[viewer.selection]
    return None if state.current is None or state.inspecting else [each.source for each in state.layers if each.pinned]


@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["80x24", "160x48"])
async def test_a_fault_is_explained_with_no_key_and_the_detail_is_only_of_the_selection(dashboard, models, size):
    models.source(), models.faulty(), *(models.faithful(f"net_{number}.tflite") for number in range(6))
    async with dashboard(models.folder, size) as viewer:
        await viewer.sees(*FAULT, "▌└ net_wrong.tflite")
        assert any("down_conv/Conv (Conv): The padding" in line.text for line in viewer.board.log)
        await viewer.press("k")
        await viewer.until(lambda: "at fault" not in viewer.text)
        await viewer.press("]")
        await viewer.sees(*FAULT, "▌└ net_wrong.tflite")
        assert ("✗ first divergence" in viewer.text) == (size == LARGE)


async def test_the_layers_can_be_walked_and_searched(dashboard, models):
    models.source(), models.faulty()
    async with dashboard(models.folder, SMALL) as viewer:
        await viewer.sees("down_conv/Conv")
        await viewer.press("d")
        await viewer.sees("▌✗  down_relu", "padding=[1,1,1,1]", "padding=valid", "CONV_2D", "dB so far", "dB alone")
        await viewer.press("G")
        assert layer(viewer).source == "logits"
        await viewer.press("g", "j")
        second = layer(viewer)
        assert second == viewer.board.cells[viewer.selection].layers[1]
        await viewer.press("slash", *"LOGITq")
        await viewer.sees("No layer has “LOGITq”")
        await viewer.press("backspace", "enter")
        found = f"1 of {len(viewer.board.cells[viewer.selection].layers)}"  # which depends on the kernels
        await viewer.sees(found)
        await viewer.press("escape")
        await viewer.until(lambda: found not in viewer.text)
        assert layer(viewer).source == "logits"
        await viewer.press("d")
        assert layer(viewer).at_fault
        await viewer.click("block_relu")
        assert layer(viewer).source == "block_relu"


async def test_opening_the_layers_of_a_pass_asks_for_them_and_space_pins(dashboard, models):
    models.source(), models.faithful()
    models.configure('[[pair]]\nsource = "net.onnx"\nconverted = "net_good.tflite"')
    async with dashboard(models.folder, SMALL) as viewer:
        await viewer.sees("ALL PASS")
        await viewer.press("d")
        await viewer.sees("No layer of the selected cell is at fault")
        await viewer.press("3")
        await viewer.sees("dB alone")
        await viewer.press("G", "space")
        await viewer.until(lambda: pinned(viewer) == ["logits"])
        await viewer.sees("▌ ◆ logits")
        await viewer.press("space")
        await viewer.until(lambda: pinned(viewer) == [])
        models.configure('[[pair]]\nsource = "net.onnx"\nconverted = "net_good.tflite"\nlayers = ["logits"]')
        await viewer.sees("▌ ◆ logits")
        await viewer.press("space")
        await viewer.sees("pinned by paritop.toml")


async def test_only_the_visible_of_5000_layers_are_drawn(dashboard, models, monkeypatch):
    models.source(), models.faulty()
    async with dashboard(models.folder) as viewer:
        await viewer.sees("first divergence")
        result, drawn, row = viewer.board.cells[viewer.selection].result, set(), LayersPanel.row
        monkeypatch.setattr(LayersPanel, "row", lambda self, index: drawn.add(index) or row(self, index))
        many = (replace(result.layers[0], source=f"[b]層{n}", at_fault=n == 3210) for n in range(5000))
        viewer.board.apply(Inspected(replace(result, layers=tuple(many))))
        await viewer.press("3", "G")
        await viewer.sees("[b]層4999")
        await viewer.press("d")
        await viewer.until(lambda: re.search(r"▌✗  \[b\]層3210 ", viewer.text))
        assert len(drawn) < 100
