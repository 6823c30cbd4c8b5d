"""What a [[runner]] may say, what it asks approval for, and when its column is a new one."""

from unittest import mock

import pytest

from paritop.errors import UsageError
from targets.vendors.support import columns, example, script

OWN = '[[runner]]\nname = "r"\nmodels = ["*"]\n'
WORKING = OWN + 'command = "tool {model}"\n'
ARMNN = '[[runner]]\nname = "r"\npreset = "armnn"\n'
DEVICE = mock.Mock(device="serial")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (OWN, "line 1: runner: Add a `command`"),
        (OWN + 'command = "tool net.onnx"', "line 4: runner.command: `command` needs {model}"),
        (OWN + 'command = "tool {model} {input}"', "has {input}, which is not known"),
        (OWN + 'command = "tool {model} > out"', "no shell"),
        (OWN + 'command = "tool \'{model}"', "never closed"),
        (OWN + 'command = "tool {model} \\u0000"', "Remove it"),
        (WORKING.replace('models = ["*"]', ""), "Add `models`"),
        (WORKING.replace('"r"', '"a/b"'), "no slash"),
        (WORKING.replace('"r"', '"gpu"'), "is taken"),
        (WORKING + 'prepare = "compile {model}"', "{prepared}"),
        (WORKING + 'prepared = "../model"', "no folder"),
        (WORKING + 'env = { "A;B" = "c" }', "name of a variable"),
        (WORKING + 'table = "t.txt"', "belongs to preset"),
        (WORKING + 'output = { file = "../../files" }', "line 5: runner.output.file"),
        (WORKING + 'output = { file = "/" }', "path of a file"),
        (WORKING + 'input = { layout = ["NCHW", "NHW"] }', "same letters"),
        (WORKING + "tensors.x = { scale = 0.5 }", "integer `dtype`"),
        (WORKING + 'tensors.x = { dtype = "int8", scale = 1, zero_point = 128 }', "range of int8"),
        (ARMNN.replace("armnn", "ArmNN"), "Did you mean armnn"),
        (ARMNN, "must be one backend"),
        (ARMNN + 'backend = "GpuAcc,CpuRef"', "hide a fallback"),
        (ARMNN + 'backend = "GpuAcc"\ncommand = "ExecuteNetwork -c CpuRef"', "has -c"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, words):
    with pytest.raises(UsageError) as raised:
        columns(DEVICE, tmp_path, text)
    assert words in raised.value.message


def test_approval_holds_every_command_and_file(tmp_path):
    for name in ("android/dnn_retrieve_result", "android/lib daq.so"):
        script(tmp_path / name, "")
    (column,) = columns(DEVICE, tmp_path, example("quant8") + 'env = { LD_PRELOAD = "{files}/x.so" }')
    assert column.name == "serial/quant8"
    assert column.approval == (
        "`build/onnx2daq {model} {prepared} {table}` on this computer with a copy of `table.txt`, then "
        "`dnn_retrieve_result {model} {blob} {quant_input} {quant_output} {inputs}` on each device, "
        "setting `LD_PRELOAD={files}/x.so`, after pushing `android/dnn_retrieve_result 'android/lib daq.so'`, "
        "removing `/data/local/tmp/result` there"
    )


def test_a_column_changes_with_its_connection_its_rule_and_its_files(tmp_path):
    text = example("quant8")
    before = columns(DEVICE, tmp_path, text)
    assert set(before) == set(columns(DEVICE, tmp_path, text))
    assert before != columns(mock.Mock(device="serial"), tmp_path, text)
    assert before != columns(DEVICE, tmp_path, text + "timeout = 5")
    for name in ("android/libdaq.so", "build/onnx2daq", "table.txt", "notes.txt"):
        script(tmp_path / name, "")
        after = columns(DEVICE, tmp_path, text)
        assert (after == before) == (name == "notes.txt")
        before = after
