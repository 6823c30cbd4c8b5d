"""A folder may be deleted between the look that finds it and the one that lists it. That must not end a scan."""

import os

import pytest

from paritop.config.schema import Config
from paritop.live.planning.survey import survey
from paritop.workspace.scan import find_models

FILES = (
    "lm/config.json",
    "lm/model.safetensors",
    "lm/1_Pooling/config.json",
    "lm/onnx/model.onnx",
    "saved/saved_model.pb",
    "saved/variables/variables.index",
    "net_openvino_model/net.xml",
)


@pytest.fixture
def folder(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("{}")
    return tmp_path


def models_if_gone_at(turn, folder, monkeypatch):
    """The models that a scan finds if its listing of this number fails, and how many listings it made."""
    listed, scandir = [], os.scandir

    def vanishing(path):
        listed.append(path)
        if len(listed) == turn:
            raise FileNotFoundError(2, "No such file or directory", path)
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", vanishing)
        return set(survey(folder, Config(), find_models(folder, lambda _: False, {})).models), len(listed)


def test_a_scan_outlives_the_loss_of_any_folder(folder, monkeypatch):
    every, listings = models_if_gone_at(0, folder, monkeypatch)
    assert {"lm", "saved", "lm/onnx/model.onnx"} <= every
    for turn in range(1, listings + 1):
        assert models_if_gone_at(turn, folder, monkeypatch)[0] <= every
