import pytest

from configured import HOST_ONLY, PAIR, check, configure, expect, next_result, only, twins
from paritop import Engine
from paritop.events import Idle, Unapproved
from tiny import Listener, digits_folder

CODE = """
import numpy as np
open("ran", "w")
forward = lambda x: np.tanh(x)
samples = lambda: iter(np.float32([[[1, 2, 3, 4]], [[0, 1, 0, 2]]]))
"""
COPY = PAIR.replace("out.onnx", "ran.onnx") + "convert = 'cp {source} {converted}'\n"
ASKS = {
    "converter": COPY,
    "function": PAIR.replace("net.onnx", "code.py:forward"),
    "generator": PAIR + "generator = 'code.py:samples'\n",
}


@pytest.fixture
def folder(tmp_path):
    twins(tmp_path)
    (tmp_path / "code.py").write_text(CODE)
    return tmp_path


async def approve_all(folder):
    """What had to be approved."""
    async with Engine(folder, HOST_ONLY, watch=False) as engine:
        texts = [text async for event in engine.events() if isinstance(event, Unapproved) for text in event.texts]
        engine.approve(texts)
    return texts


@pytest.mark.parametrize("kind", ASKS)
async def test_nothing_runs_until_it_is_approved(folder, kind):
    configure(folder, ASKS[kind])
    async with Engine(folder, HOST_ONLY) as engine:
        listener = Listener(engine)
        (result,) = await listener.round()
        expect(result, "error", "--allow-commands")
        engine.convert()
        engine.rerun()
        await listener.until(Idle)
        assert not list(folder.glob("ran*"))
        engine.approve(next(event.texts for event in listener.seen if isinstance(event, Unapproved)))
        expect(await next_result(listener), "pass")
    expect(only(folder, settings=HOST_ONLY), "pass")


@pytest.mark.parametrize(
    "text",
    [
        "target = [{ name = 'npu', delegate = 'libabsent.so' }]",
        "target = [{ name = 'host', delegate = 'libabsent.so' }]",
    ],
)
async def test_a_delegate_needs_approval(tmp_path, text):
    expect(check(digits_folder(tmp_path), text, HOST_ONLY).results[-1], "error", "the delegate `libabsent.so`")
    await approve_all(tmp_path)
    expect(check(tmp_path, text, HOST_ONLY).results[-1], "skipped")


BY_PRECISION = COPY.replace("ran", "{precision}")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (COPY, COPY.replace("cp", "cp -v")),
        (COPY, COPY + "convert_env.LANG = 'C'"),
        (COPY, COPY.replace("ran.onnx", "other.onnx")),
        (BY_PRECISION + "precisions = ['a']", BY_PRECISION + "precisions = ['b']"),
        (ASKS["function"], ASKS["function"] + "python = 'python3'"),
        (ASKS["generator"], ASKS["generator"].replace("samples", "forward")),
    ],
    ids=["command", "environment", "path", "precision", "interpreter", "name"],
)
async def test_an_edit_needs_approval_again(folder, before, after):
    configure(folder, before)
    assert await approve_all(folder)
    expect(only(folder, after, HOST_ONLY), "error", "approve")


async def test_an_approval_is_for_one_folder(tmp_path):
    for name in "ab":
        twins(tmp_path / name)
        configure(tmp_path / name, COPY)
        assert await approve_all(tmp_path / name)
