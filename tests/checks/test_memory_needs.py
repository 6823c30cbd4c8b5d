from pathlib import Path
from types import SimpleNamespace

import pytest

from paritop.checks.memory_needs import likely_bytes, require_room
from paritop.core import memory
from paritop.core.model import Model, ModelInfo
from paritop.errors import ModelError

GB = 10**9


def model(format, size, weights=0):
    return Model(
        name="m", format=format, digest="", path=Path(), size=size, info=ModelInfo(signatures=(), weights=weights)
    )


def test_a_folder_in_bfloat16_doubles_and_so_does_the_float_copy(monkeypatch):
    folder, host = model("hugging_face", 2 * GB, weights=GB), SimpleNamespace(device="host")
    spec = SimpleNamespace(source=folder, converted=model("gguf", GB), target=host, layouts=())
    assert likely_bytes(spec) == (4 + 3 + 4) * GB
    monkeypatch.setattr(memory, "total_bytes", lambda: 5 * GB)
    with pytest.raises(ModelError, match=r"at least 5\.5 GB"):
        require_room(spec)
