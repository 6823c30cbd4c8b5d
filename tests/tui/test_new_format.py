"""A format is one folder and one line."""

import os
from pathlib import Path

import pytest

from formats.toy_format import TOY
from paritop import Settings, check
from paritop.formats import registry
from tiny import write


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "formats"), prepend=os.pathsep)
    write(tmp_path / "net.onnx", "(float[1,4] x) => (float[1,4] y) { t = Tanh(x) y = Sin(t) }")
    (tmp_path / "net_right.toy").write_text('["tanh", "sin"]')
    (tmp_path / "net_wrong.toy").write_text('["tanh", "cos"]')
    registry.register(TOY)
    yield tmp_path
    del registry.FORMATS[TOY.name]


def test_it_is_found_paired_and_checked(folder):
    right, wrong = check(folder, Settings(devices=())).results
    assert (right.source, right.converted, right.runtime, right.verdict) == (
        "net.onnx",
        "net_right.toy",
        "toyrun",
        "pass",
    )
    assert (wrong.converted, wrong.verdict, wrong.first_divergence.op) == ("net_wrong.toy", "fail", "Sin")


async def test_it_is_shown(folder, dashboard):
    async with dashboard(folder) as viewer:
        await viewer.settled(2)
        await viewer.sees("net_right.toy", "net_wrong.toy", "1 pass", "1 fail")
