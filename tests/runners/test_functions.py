import sys

import pytest

from configured import TRUSTING, configure, expect, next_result, only
from paritop import Engine
from tiny import BAD, DIGITS, GOOD, Listener, unary, write

FROM_FUNCTION = '[[pair]]\nsource = "reference.py:forward"\nconverted = "out.onnx"\n'


def function(folder, body, head="def forward(x):"):
    (folder / "reference.py").write_text(f"import numpy as np\n{head}\n    {body}\n")


@pytest.fixture
def folder(tmp_path):
    unary(tmp_path / "out.onnx")
    return tmp_path


async def test_a_function_and_what_it_depends_on_are_followed(folder):
    function(folder, "print('noise'); from helper import GAIN; return np.tanh(x) * GAIN")
    (folder / "helper.py").write_text("GAIN = 1")
    configure(folder, FROM_FUNCTION + 'depends = ["helper.py"]')
    async with Engine(folder, TRUSTING) as engine:
        listener = Listener(engine)
        expect(await next_result(listener), "pass")
        (folder / ".next").write_text("GAIN = 2")
        (folder / ".next").replace(folder / "helper.py")
        expect(await next_result(listener), "fail")
    assert not (folder / "__pycache__").exists()


def test_it_runs_in_the_interpreter_that_is_named(folder, monkeypatch):
    monkeypatch.setenv("PYTHONSAFEPATH", "1")
    (folder / "python").write_text(f'#!/bin/sh\nMINE=1 exec "{sys.executable}" "$@"\n')
    (folder / "python").chmod(0o755)
    function(folder, "import os; return np.tanh(x) * int(os.environ['MINE'])")
    expect(only(folder, FROM_FUNCTION + 'python = "./python"'), "pass")
    expect(only(folder, FROM_FUNCTION + 'python = "./pithon"'), "error", "pithon cannot be started")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("raise KeyError('weights')", "KeyError: 'weights'"),
        ("return None", "NoneType"),
        ("return {}", "nothing"),
        ("import os; os._exit(3)", "status 3"),
        ("while True: pass", "no answer in 1 s"),
    ],
)
def test_a_broken_function_is_an_error(folder, body, words):
    function(folder, body)
    expect(only(folder, FROM_FUNCTION + "timeout = 1"), "error", words)


def test_outputs_go_by_name_and_none_may_be_missing(folder):
    write(folder / "out.onnx", "(float[1,4] x) => (float[1,4] a, float[1,4] b) { a = Sin(x) b = Cos(x) }")
    function(folder, "return {'a': np.sin(x), 'b': np.cos(x), 'c': x}")
    expect(only(folder, FROM_FUNCTION), "fail", "c: no output")
    expect(only(folder, FROM_FUNCTION + "outputs = ['a', 'b']"), "pass")
    expect(only(folder, FROM_FUNCTION + "outputs = ['a', 'b']\nnames = { a = 'b', b = 'a' }"), "fail")
    expect(only(folder, FROM_FUNCTION + "outputs = ['a']\noutput_tolerance.aa = { rule = 'exact' }"), "error", "aa")


def test_it_gets_channels_first_for_tflite(tmp_path):
    head = f"import onnxruntime\nnet = onnxruntime.InferenceSession({str(DIGITS)!r})\ndef forward(pixels):"
    function(tmp_path, "return net.run(None, {'image': pixels})", head)
    for model, verdict in ((GOOD, "pass"), (BAD, "fail")):
        expect(only(tmp_path, FROM_FUNCTION.replace("out.onnx", model.as_posix())), verdict)
