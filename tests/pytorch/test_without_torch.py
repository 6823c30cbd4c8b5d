"""What needs none of the extras: checkpoints, a missing extra, and the lines that an ONNX file records."""

import importlib.util
import zipfile

import onnx
import pytest

import paritop
from configured import HOST_ONLY, check, expect, only
from paritop.core.origin import code_origin
from tiny import digits_folder, unary, write

TRACE = """File "/home/me/train.py", line 9, in forward
    return self.block(x)
  File "C:\\work\\[bold]networks.py", line 41, in forward
    x = self.act(x)
  File "/env/lib/python3.12/site-packages/torch/nn/modules/activation.py", line 144, in forward
    return F.relu(input)
"""


def archive(path, *names):
    with zipfile.ZipFile(path, "w") as file:
        for name in names:
            file.writestr(f"archive/{name}", "not a pickle")
    return path


def test_a_training_folder_is_not_full_of_errors(tmp_path):
    digits_folder(tmp_path)
    for epoch in range(30):
        archive(tmp_path / f"epoch_{epoch}.pt", "data.pkl")
    (tmp_path / "last.ckpt").write_text("anything")
    report = check(tmp_path)
    assert report.exit_status == 0 and len(report.results) == 1 and not report.unpaired


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["data.pkl"], "is a checkpoint.*torch.export.save"),
        (["data.pkl", "constants.pkl"], "is TorchScript.*torch.export.save"),
        (["archive_format"], "Rename it to end in .pt2"),
    ],
)
def test_a_pt_file_gets_the_next_step(tmp_path, names, words):
    source, converted = archive(tmp_path / "net.pt", *names), unary(tmp_path / "net.onnx")
    with pytest.raises(paritop.UsageError, match=words):
        paritop.compare(source, converted)
    assert any(words.split(".")[0] in each.reason for each in check(tmp_path).unpaired)


def test_a_missing_extra_is_named_before_anyone_is_asked_to_approve(tmp_path, monkeypatch):
    archive(tmp_path / "net.pt2", "archive_format"), unary(tmp_path / "net.onnx")
    real = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "torch" else real(name))
    expect(only(tmp_path, settings=HOST_ONLY), "skipped", "extra, [torch]")


def test_the_location_is_the_innermost_frame_that_is_not_torchs():
    origin = code_origin("block.act", "torch.nn.modules.activation.ReLU", TRACE)
    assert (origin.module_type, origin.location, origin.code) == ("ReLU", "[bold]networks.py:41", "x = self.act(x)")
    assert code_origin("", "", "no frames").location == ""


def test_an_onnx_source_gives_the_users_line(tmp_path):
    graph = "(float[1,64] x) => (float[1,64] y) {{ a = Sin(x) b = {}(a) y = Cos(b) }}"
    model = onnx.load(write(tmp_path / "net.onnx", graph.format("Relu")))
    recorded = {
        "pkg.torch.onnx.name_scopes": "['', 'block', 'block.act', 'relu']",
        "pkg.torch.onnx.class_hierarchy": "['Net', 'Block', 'torch.nn.modules.activation.ReLU', 'aten.relu.default']",
        "pkg.torch.onnx.stack_trace": TRACE,
    }
    onnx.helper.set_metadata_props(model.graph.node[1], recorded)
    onnx.save(model, tmp_path / "net.onnx")
    write(tmp_path / "net_opt.onnx", graph.format("Abs"))
    found = only(tmp_path).first_divergence
    assert (found.module, found.location, found.code) == ("block.act", "[bold]networks.py:41", "x = self.act(x)")
