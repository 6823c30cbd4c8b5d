"""A watched Hugging Face folder is copied, loaded and run once, however many conversions come."""

import shutil
from collections import Counter

import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

from configured import HOST_ONLY, expect
from language import building
from paritop import Engine
from paritop.core.wire import MessageKind
from paritop.events import Finished, Idle, Pending
from paritop.inputs import cache
from paritop.runners.runner import Runner
from paritop.workspace import catalog
from tiny import Listener, workers


@pytest.fixture
def asked(monkeypatch):
    """How often transformers was asked each kind of thing, and each file was copied."""
    counts, request, copy = Counter(), Runner.request, catalog.copy_hashed

    def counting(runner, message, *rest):
        counts[message.kind if message else "start"] += runner.runtime == "transformers"
        return request(runner, message, *rest)

    monkeypatch.setattr(Runner, "request", counting)
    monkeypatch.setattr(catalog, "copy_hashed", lambda *files: counts.update([files[0].name]) or copy(*files))
    monkeypatch.setattr(catalog, "LINKED_BYTES", 0)
    monkeypatch.setattr(cache, "OUTPUT_BYTES", 1)
    return counts


async def test_a_watched_folder(tmp_path, asked, private_world):
    made, folder = building.source(tmp_path / "made"), tmp_path / "models"
    building.load(made).save_pretrained(made, max_shard_size="250KB")
    (made / "model.safetensors").unlink(missing_ok=True)
    exported = building.optimum(made, tmp_path / "onnx")
    first, *_, last = sorted(made.glob("*.safetensors"))
    shutil.copytree(made, folder, ignore=shutil.ignore_patterns(last.name))
    shutil.copy(exported, folder)
    quantize_dynamic(exported, folder / "model_int8.onnx", per_channel=True, reduce_range=True)
    quantize_dynamic(exported, tmp_path / "model_uint8.onnx", weight_type=QuantType.QUInt8)
    (folder / "config.json").touch()

    async with Engine(folder, HOST_ONLY) as engine:
        listener = Listener(engine)

        async def checked():
            start = len(listener.seen)
            while not isinstance(await listener.until(object), Idle):  # Each step has its own time limit.
                pass
            fresh = (each for each in listener.seen[start:] if isinstance(each, Finished) and not each.unchanged)
            return {each.result.converted: each.result for each in fresh}

        await listener.until(Pending, lambda event: event.stage == "writing")
        shutil.copy(last, folder)
        results = await checked()
        assert results.keys() == {"model.onnx", "model_int8.onnx"}
        expect(results["model.onnx"], "pass")
        assert asked["start"] == asked[MessageKind.DESCRIBE] == asked[first.name] == 1
        assert asked[MessageKind.STEP] > 0

        before = asked.copy()
        (tmp_path / "model_uint8.onnx").rename(folder / "model_uint8.onnx")
        assert (await checked()).keys() == {"model_uint8.onnx"}
        assert asked - before == {"model_uint8.onnx": 1}

        config = (folder / "config.json").read_text()
        (folder / "config.json").write_text(config.replace('"rope_theta": 10000.0', '"rope_theta": 100.0'))
        results = await checked()
        assert len(results) == 3 and results["model.onnx"].verdict == "fail"
        assert asked["start"] == asked[first.name] == 1
    assert not workers() and not [each for each in private_world.glob("cache/snapshots/*") if each.suffix != ".lock"]
