"""The backends' contract, for the formats that hold a whole decoder."""

import importlib
import shutil

import numpy as np
import pytest

from language import building
from paritop.core.model import ModelInfo
from paritop.core.requests import from_text, to_text
from paritop.core.runtime_options import RuntimeOptions
from paritop.formats.registry import FORMATS
from paritop.workspace.scan import identify


@pytest.mark.parametrize("name", ["hugging_face", "gguf"])
def test_a_loaded_decoder_outlives_its_snapshot_and_gives_the_sources_logits(tmp_path, name):
    original, ids = building.source(tmp_path / "original"), np.arange(3, 12)[None]
    path = shutil.copytree(original, tmp_path / "snapshot" / "model")
    if name == "gguf":
        path = importlib.import_module("language.gguf_building").write(original, path.with_suffix(".gguf"), "F32")
    assert identify(path).kind is FORMATS[name]
    backend = importlib.import_module(FORMATS[name].runs_on[0].backend).BACKEND
    info, loaded = backend.describe(path), backend.load(path, RuntimeOptions())
    assert from_text(to_text(info), ModelInfo) == info and backend.version
    shutil.rmtree(tmp_path / "snapshot")
    given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": ids - 3}
    given["logits_to_keep"] = np.array([ids.size])
    signature = (info.decoder_signatures or info.signatures)[0]
    (logits,) = loaded.run(signature.name, {each.name: given[each.name] for each in signature.inputs}, ["logits"])
    expected = building.load(original)(building.torch.tensor(ids)).logits.detach()
    np.testing.assert_allclose(logits, expected, atol=1e-3)
