"""Snapshots of the main screens, on real models whose values every processor computes alike."""

import re
from datetime import datetime

import numpy as np
import pytest

from paritop.checks import run_log
from paritop_tui.dashboard.state import board
from paritop_tui.dashboard.text import changes
from tiny import write

GRAPH = "(float[1,3,4,4] x) => (float[1,3,4,4] mask) { scaled = Mul(x, gain) cut = Relu(scaled) mask = Add(cut, x) }"
FOLDER = "[red]模型 avec un nom très long, bien plus long que la moitié de l'écran"


class Stopped(datetime):
    """A dialog can hide all but one digit of a time, which no pattern would find."""

    @classmethod
    def now(cls, *_):
        return cls(2000, 1, 1)

    fromtimestamp = now

    @classmethod
    def today(cls):
        return cls.now().date()


def steady(viewer):
    text = "\n".join(strip.text.rstrip() for strip in viewer.strips) + "\n"
    return re.sub(r"onnxruntime [\d.]+|in [\d.]+ s", lambda found: re.sub(r"\d", "0", found[0]), text)


@pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=["80x24", "160x48"])
async def test_snapshots(dashboard, models, size, snapshot, monkeypatch):
    monkeypatch.setattr(run_log, "median", lambda times: 1.5)
    monkeypatch.setattr(run_log, "quantiles", lambda times, method: [1.4, 1.5, 1.7])
    for module, name in (board, "datetime"), (changes, "datetime"), (changes, "date"):
        monkeypatch.setattr(module, name, Stopped)
    ramp = (np.arange(48) * 37 % 101 - 40).reshape(1, 3, 4, 4) / 64
    np.save(models.folder / "x.npy", np.float32([ramp, ramp * 2, -ramp]))
    models.configure('inputs.x = { files = "x.npy" }')

    def save(name, graph=GRAPH):
        write(models.folder / "next.tmp", graph, producer=name, gain=2.0).replace(models.folder / FOLDER / name)

    (models.folder / FOLDER).mkdir()
    save("réseau.onnx"), save("réseau_忠実.onnx")
    async with dashboard(models.folder, size) as viewer:
        viewer.app.folder_label = "~/модели"

        async def look(name, *keys):
            await viewer.press(*keys)
            await viewer.settled(len(viewer.board.cells))
            snapshot("{}-{}x{}".format(name, *size), steady(viewer))

        await viewer.until(lambda: viewer.board.state(viewer.selection).saves)
        await look("passing", "1")
        save("réseau_忠実.onnx", GRAPH.replace("Relu", "Identity"))
        await viewer.until(
            lambda: [bool(run.result.findings) for run in viewer.board.state(viewer.selection).saves][1:] == [True]
        )
        await look("failing", "1")
        for name, *keys in ("layers", "d"), ("history", "4"), ("variants", "5"), ("detail", "1", "enter"):
            await look(name, *keys)
        await look("help", "question_mark")
