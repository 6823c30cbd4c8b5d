"""A stepped source's logits are kept on disk."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from paritop.core.model import Model, ModelInfo
from paritop.inputs import cache, spill

FOLDER = Model(name="a", format="hugging_face", digest="1", path=Path(), info=ModelInfo(signatures=()))
STEPPED = replace(FOLDER, decoder="a layout")


@pytest.fixture
def kept(monkeypatch):
    monkeypatch.setattr(cache, "OUTPUT_BYTES", 1)
    yield (made := cache.SampleCache())
    made.close()


async def computed(kept, texts):
    """Those of the texts on which the source had to run."""
    ran = []
    for text in texts:
        expected = np.full((1, 3, 1001), text, np.float32)

        async def compute(text=text, expected=expected):
            ran.append(text)
            return {"logits": expected, "none": expected[:0], "time": np.array(1.5)}

        found = await kept.outputs(STEPPED, "", {"ids": np.array([text])}, compute)
        assert np.array_equal(found["logits"], expected) and found["time"].item() == 1.5
    return ran


async def test_hundreds_of_texts_run_once_and_leave_no_file(kept, private_world):
    assert await computed(kept, range(300)) == [*range(300)]
    kept.keep_only([FOLDER])  # Its last conversion is gone, and paritop is idle.
    kept.clear()
    assert await computed(kept, range(300)) == []
    assert not [each for each in private_world.rglob("*") if each.is_file()]
    kept.keep_only([])
    assert await computed(kept, [0]) == [0]


async def test_what_is_beyond_the_budget_is_computed_again_and_other_data_gets_the_room(kept, monkeypatch):
    monkeypatch.setattr(spill, "SPILL_BYTES", 125_000)
    await computed(kept, range(12))
    kept.keep_only([STEPPED])
    assert await computed(kept, range(12)) == [10, 11]
    for _ in range(2):
        kept.keep_only([STEPPED])
        assert await computed(kept, range(20, 25)) == [*range(20, 25)]
    assert await computed(kept, range(20, 25)) == []


def test_arrays_that_are_held_share_one_file_descriptor():
    kept, process = spill.Spill(), psutil.Process()
    for key in range(20):
        assert kept.add(key, {"logits": np.full((3, 5), key, np.float32)})
    before = process.num_fds()
    held = [kept.get(key)["logits"] for key in range(20)]
    assert process.num_fds() <= before + 1
    assert kept.add("later", {"logits": np.arange(7)}) and kept.get("later")["logits"].tolist() == [*range(7)]
    kept.close()
    assert [each[2, 4] for each in held] == [*range(20)]
