"""The states that a Hugging Face folder comes in: each works, or says what to do."""

import importlib.util
import json
import shutil

import pytest

from configured import HOST_ONLY, TRUSTING, check, expect, only
from language.building import load, torch
from language.whole_models import edit, saved, text_export
from paritop.formats.hugging_face import FORMAT
from paritop.results import Reason

PAIR = 'probes = false\nsamples = 2\n[[pair]]\nsource = "original"\nconverted = "net.onnx"\n'
OWN_CODE = """
from pathlib import Path
from transformers import BertModel
from .helper import MARK

Path(MARK).touch()

class OwnModel(BertModel):
    pass
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("made")
    load(saved(root / "original", "BertModel", 0)).bfloat16().float().save_pretrained(root / "original")
    text_export(root / "net.onnx", root / "original", "last_hidden_state", "pooler_output")
    return root


@pytest.fixture
def folder(made, tmp_path):
    return shutil.copytree(made, tmp_path / "work") / "original"


def result(folder, settings=HOST_ONLY):
    return only(folder.parent, PAIR, settings)


def weights(folder, change):
    from safetensors.torch import load, save_file

    stored = change(load((folder / "model.safetensors").read_bytes()))
    save_file(stored, folder / "model.safetensors")


def sharded(folder):
    model = load(folder).bfloat16()
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="20KB")


def linked(folder):
    blobs = folder.rename(folder.parents[1] / "blobs")
    folder.mkdir()
    for each in blobs.iterdir():
        (folder / each.name).symlink_to(each)


def pickled(folder):
    torch.save(load(folder).state_dict(), folder / "pytorch_model.bin")


def misindexed(folder):
    sharded(folder)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "../other.bin"}}))


def cut_short(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-100])


WORKING = {
    "shards in bf16": sharded,
    "links": linked,
    "a pickle beside safetensors": pickled,
    "no architectures": lambda folder: edit(folder, architectures=None),
    "weights of another head": lambda folder: weights(folder, lambda own: own | {"cls.bias": torch.zeros(2)}),
    "a kernel from the hub": lambda folder: edit(folder, attn_implementation="kernels-community/flash-attn"),
    "code that transformers has": lambda folder: edit(folder, auto_map={"AutoModel": "absent.BertModel"}),
}
BROKEN = {
    "pooler.dense.bias": lambda folder: weights(
        folder, lambda own: {k: v for k, v in own.items() if "pooler" not in k}
    ),
    "which its config.json leaves out": lambda folder: weights(
        folder, lambda own: own | {"pooler.dense.weight_scale": torch.ones(1)}
    ),
    "[64] in its weights, and [48] by": lambda folder: edit(folder, intermediate_size=48),
    "model.safetensors is damaged": cut_short,
    "none of its shards": misindexed,
    "git lfs pull": lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec"),
    "config.json is damaged": lambda folder: (folder / "config.json").write_text("{"),
    "are quantized": lambda folder: edit(folder, quantization_config={"quant_method": "gptq"}),
    "merge_and_unload": lambda folder: (folder / "adapter_config.json").write_text("{}"),
    "own.py, is not in the folder": lambda folder: edit(folder, auto_map={"AutoModel": "some/repo--own.OwnModel"}),
}


@pytest.mark.parametrize("change", WORKING.values(), ids=WORKING)
def test_it_loads_with_no_approval(folder, change):
    change(folder)
    expect(result(folder), "pass")


@pytest.mark.parametrize(("words", "change"), BROKEN.items(), ids=BROKEN)
def test_it_says_what_is_wrong(folder, words, change):
    change(folder)
    expect(result(folder), "error", words)


def test_an_unknown_model_type_needs_a_later_transformers(folder):
    edit(folder, model_type="novel")
    expect(result(folder), "skipped", "knows no model type `novel`", "pip install -U")


def test_pickled_weights_wait_for_approval(folder):
    pickled(folder), (folder / "model.safetensors").unlink()
    assert result(folder).reason is Reason.UNAPPROVED
    expect(result(folder, TRUSTING), "pass")


def test_its_own_code_waits_for_an_approval_that_covers_what_it_imports(folder, tmp_path):
    (folder / "own.py").write_text(OWN_CODE), (folder / "helper.py").write_text(f"MARK = {str(tmp_path / 'ran')!r}")
    edit(folder, architectures=["OwnModel"], auto_map={"AutoModel": "own.OwnModel"})
    assert result(folder).reason is Reason.UNAPPROVED and not (tmp_path / "ran").exists()
    expect(result(folder, TRUSTING), "pass")
    assert (tmp_path / "ran").exists()
    approved = FORMAT.code_in(folder)
    weights(folder, lambda own: own | {"pooler.dense.bias": torch.zeros(32)})
    assert FORMAT.code_in(folder) == approved
    (folder / "helper.py").write_text("MARK = 'elsewhere'")
    assert FORMAT.code_in(folder) != approved


def test_an_adapter_alone_is_no_model(tmp_path):
    (tmp_path / "adapter_config.json").write_text("{}"), (tmp_path / "adapter_model.safetensors").write_text("any")
    assert "merge_and_unload" in check(tmp_path, settings=HOST_ONLY).unpaired[0].reason


def test_a_missing_extra_is_named(folder, monkeypatch):
    real = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "transformers" else real(name))
    expect(result(folder), "skipped", "[transformers]")
