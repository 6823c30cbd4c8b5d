"""Whatever a result depends on is watched, wherever it lies."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from configured import PAIR, TRUSTING, configure, next_result, noise, twins
from paritop import Engine
from paritop.live import watcher
from tiny import Listener


def picture(path, shade=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(np.arange(48).reshape(4, 4, 3) * 4 + shade)).save(path)


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.02)
    twins(tmp_path / "models", shape="1,3,4,4")
    configure(tmp_path / "models", PAIR)
    return tmp_path


async def results_after(root, data, *changes):
    """The first result, and that which each change brings about."""
    async with Engine(root / "models", replace(TRUSTING, data=data and root / data, probes=False)) as engine:
        listener = Listener(engine)
        found = [(await listener.round())[-1]]
        for change in changes:
            change()
            found.append(await next_result(listener))
            await listener.round()
    return found


async def test_a_folder_of_data_that_appears_grows_and_shrinks(root):
    def arrive(name, place):
        picture(root / "next" / name)
        (root / "next").rename(root / place)

    configure(root / "models", PAIR + "data = '../photos'")
    found = await results_after(
        root,
        None,
        lambda: arrive("a.png", "photos"),
        lambda: arrive("b.png", "photos/more"),
        (root / "photos/a.png").unlink,
    )
    assert [each.data and each.data.available for each in found] == [None, 1, 2, 1]


async def test_the_files_that_a_table_names(root):
    picture(root / "a.png"), picture(root / "next.png")
    text(root / "models/list.csv", "path\n../a.png\n../b.png\n")
    found = await results_after(root, "models/list.csv", lambda: (root / "next.png").rename(root / "b.png"))
    assert [each.samples for each in found] == [1, 2]


async def test_labels_and_preprocessor_files_that_lie_apart(root):
    picture(root / "set/images/a.png"), picture(root / "set/images/b.png", 9)
    found = await results_after(
        root,
        "set/images",
        lambda: (
            text(root / "next", "no boxes"),
            (root / "set/labels").mkdir(),
            (root / "next").rename(root / "set/labels/a.txt"),
        ),
        lambda: (text(root / "next", "{"), (root / "next").rename(root / "preprocessor_config.json")),
    )
    assert [each.samples for each in found[:2]] == [2, 1] and "preprocessor_config.json" in found[2].message


async def test_new_input_files(root):
    (root / "inputs").mkdir()
    np.save(root / "inputs/0.npy", noise(1, 3, 4, 4)), np.save(root / "next.npy", noise(1, 3, 4, 4, seed=1))
    configure(root / "models", PAIR + "inputs.x.files = '../inputs/*.npy'")
    found = await results_after(root, None, lambda: (root / "next.npy").rename(root / "inputs/1.npy"))
    assert [each.samples for each in found] == [1, 2]


async def test_a_module_that_a_function_imports(root):
    text(root / "code/reference.py", "import parts\ndef forward(x): return parts.act(x)")
    text(root / "code/parts.py", "from numpy import tanh as act"), text(root / "next", "from numpy import sin as act")
    (root / "models/net.onnx").unlink()
    configure(root / "models", PAIR.replace("net.onnx", "../code/reference.py:forward"))
    found = await results_after(root, None, lambda: (root / "next").replace(root / "code/parts.py"))
    assert [each.verdict for each in found] == ["pass", "fail"]


async def test_a_new_sample_of_a_recording(root):
    (root / "recorded").mkdir(), (root / "models/net.onnx").unlink()
    x = noise(1, 3, 4, 4)
    np.savez(root / "recorded/0.npz", x=x, y=np.tanh(x)), np.savez(root / "next.npz", x=x, y=x)
    configure(root / "models", PAIR.replace("net.onnx", "../recorded"))
    found = await results_after(root, None, lambda: (root / "next.npz").rename(root / "recorded/1.npz"))
    assert [each.verdict for each in found] == ["pass", "fail"]
