"""Arm NN for real, and stand-ins that keep the command lines, files and messages of the other programs."""

import shutil
import struct

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import ConcatenationOptionsT

from configured import expect, noise
from paritop.config.runners import RunnerRule
from paritop.core.model import Model
from paritop.errors import ModelError, UnavailableError
from paritop.formats.registry import FORMATS
from paritop.runners.workers import HostWorkers
from paritop.targets.vendors.presets import program_for
from pytorch.support import export
from targets.adb.models import tflite_model
from targets.vendors.support import columns, described, example, install, leftovers, require, results, run, script, spec
from tiny import BAD, SAMPLES, digits_folder, write

GREATER = "(float[1,2,3,3] data) => (float[1,1,3,3] y) { y = ReduceMax(data, axes) }"
TABLE = "data 1 0.02 1 100 quant8_asymm\nw_conv_b -2 data data 0 int32\ny 1 0.02 1 100 quant8_asymm\n"
ARMNN = '[[runner]]\nname = "a"\npreset = "armnn"\nbackend = "CpuRef"\npush = ["ExecuteNetwork"]\n'
DNN = '[[runner]]\nname = "d"\npreset = "{}"\npush = ["dnn_retrieve_result"]\nprepare = "./onnx2daq"\ntable = "t.txt"\n'
HAS_CPU_REF = "import pyarmnn as a; r = a.IRuntime(a.CreationOptions()); assert 'CpuRef' in str(r.GetDeviceSpec())"
BENCHMARK = '[[runner]]\nname = "b"\npreset = "benchmark_model"\npush = ["benchmark_model"]\n'
RECORDING_RUNNER = """for flag; do case $flag in
  --inputs=*) files=$(echo "${flag#*=}" | tr , ' '); cat $files >/data/inputs || exit
    echo $files | wc -w >/data/arguments ;;
  --data_path=*) cp "${flag#*=}" /data/weights ;;
esac; done
cp /data/returned output-1.bin"""


def arguments(device):
    return (device.root / "data/arguments").read_text().strip()


def test_real_arm_nn_passes_faithful_models_and_fails_a_faulty_one(device, tmp_path):
    require("python3-pyarmnn and libarmnn-cpuref-backend22", "/usr/bin/python3", "-c", HAS_CPU_REF)
    shutil.copy(BAD, digits_folder(tmp_path) / "net_wrong.tflite")
    shutil.copy(SAMPLES / "digits/digits_int8.onnx", tmp_path / "net_int8.onnx")
    tensors = dict.fromkeys(("z:0", "a:0", "joined:1", "curve:0"), ("float32", (-1, 3)))
    operators = [("CONCATENATION", ["z:0", "a:0"], ["joined:1"], axis(1)), ("LOGISTIC", ["a:0"], ["curve:0"])]
    tensors["joined:1"] = ("float32", (-1, 6))
    tflite_model(tmp_path / "two.tflite", tensors, operators, ["z:0", "a:0"], ["joined:1", "curve:0"])
    install(tmp_path / "armnn", "ExecuteNetwork")
    text = '[[pair]]\nsource = "two.tflite"\nconverted = "two.tflite"\n' + example("armnn")
    found = results(tmp_path, device, text.replace("GpuAcc", "CpuRef"))
    verdicts = {"net.tflite": "pass", "net_wrong.tflite": "fail", "two.tflite": "pass", "net_int8.onnx": "skipped"}
    assert {name: each.verdict for name, each in found.items()} == verdicts, found
    assert found["net.tflite"].runtime == "armnn" and found["net.tflite"].runtime_version
    assert any("one item at a time" in note for note in found["two.tflite"].notes)


def axis(number):
    options = ConcatenationOptionsT()
    options.axis = number
    return options


async def test_execute_network_is_read_by_name_and_not_believed_after_an_error(target, tmp_path):
    model = described(tmp_path, [spec("x", (None, None))], [spec("b: c", (2,)), spec("a", (1,), "int8")], "net.tflite")
    early = "printf 'b: c: 1e-05 -2 ' >output_0.txt; printf 'a: -7 ' >output_1.txt"
    late = "printf 'b: c, Float32 : 1e-05 -2 ' >output_1.txt; printf 'a, QAsymmS8 : -7 ' >output_0.txt"
    for body in (early, late):
        script(tmp_path / "ExecuteNetwork", body)
        outputs = await run(target, tmp_path, ARMNN, model, x=noise(1, 1))
        assert outputs["b: c"].tolist() == [np.float32(1e-5), -2] and outputs["a"].tolist() == [-7]
    with pytest.raises(UnavailableError, match="cannot resize x"):
        await run(target, tmp_path, ARMNN, model, x=noise(1, 2))
    for body, words in (
        (
            f"echo 'Error: Number of elements: 2'; seq 5000; seq -s ' ' 50000; {late}",
            "after an error: Number of elements",
        ),
        (f"{late}; cp output_1.txt output_0.txt", "no file that starts with the name a"),
    ):
        script(tmp_path / "ExecuteNetwork", body)
        with pytest.raises(ModelError, match=words):
            await run(target, tmp_path, ARMNN, model, x=noise(1, 1))


def test_dnnlibrary_takes_the_source_itself(device, tmp_path):
    write(tmp_path / "net.onnx", GREATER, axes=[1])
    install(tmp_path / "android", "dnn_retrieve_result")
    script(tmp_path / "build/onnx2daq", '[ $# = 2 ] && cp "$1" "$2"')
    result = results(tmp_path, device, example("daq"))["net.onnx"]
    expect(result, "pass")
    assert result.outputs[0].tolerance.limit == 90 and arguments(device) == "model.daq input_0.txt"
    write(tmp_path / "net.onnx", GREATER.replace("Max", "Min"), axes=[1])
    expect(results(tmp_path, device, example("daq"))["net.onnx"], "fail")
    assert not leftovers(device)


def test_a_dnnlibrary_table_means_int8(device, tmp_path):
    for name in ("net.onnx", "quant-net.onnx"):
        write(tmp_path / name, GREATER, axes=[1])
    install(tmp_path / "android", "dnn_retrieve_result")
    script(tmp_path / "build/onnx2daq", 'cp "$3" "$2"')
    (tmp_path / "table.txt").write_text(TABLE)
    result = results(tmp_path, device, example("quant8"))["quant-net.onnx"]
    expect(result, "pass")
    assert result.outputs[0].tolerance.limit == 15 and arguments(device) == "model.daq y 1 1 input_0.txt"


async def test_the_table_decides_what_is_quantized(device, target, tmp_path):
    model = described(tmp_path, [spec("data", (1, 2, 1, 2))], [spec("y", (1, 1, 1, 2))])
    data = np.float32([[[[0.1, -1]], [[0.5, -2]]]])
    install(tmp_path, "dnn_retrieve_result")
    script(tmp_path / "onnx2daq", 'cp "$3" "$2"; cp "$3" .received')
    dequantized = TABLE + "dequantize after: y\n"
    for preset, table, flags, values in (
        ("dnnlibrary", TABLE, "--quant_input --quant_output", [0.5, -1]),
        ("dnnlibrary", dequantized, "--quant_input", [125, 50]),
        ("dnnlibrary-0.6", dequantized, "y_dequant 1 0", [125, 50]),
    ):
        (tmp_path / "t.txt").write_bytes(("\ufeff" + table.replace("\n", " \r\n\r\n")).encode())
        outputs = await run(target, tmp_path, DNN.format(preset), model, data=data)
        assert outputs["y"].reshape(-1).tolist() == values and arguments(device) == f"model.daq {flags} input_0.txt"
        assert (tmp_path / ".received").read_bytes() == table.encode()
    (tmp_path / "t.txt").write_text("\ndata 1 0,02 1 100 quant8_asymm")
    with pytest.raises(ModelError, match=r"t\.txt, line 2"):
        await run(target, tmp_path, DNN.format("dnnlibrary"), model, data=data)
    (tmp_path / "t.txt").write_text("\n")
    with pytest.raises(ModelError, match="lists no tensor"):
        await run(target, tmp_path, DNN.format("dnnlibrary"), model, data=data)
    image = spec("data", (1, 2, 1, 2))
    for preset, inputs, outputs, words in (
        ("dnnlibrary", [image], [image, image], "returns one output"),
        ("dnnlibrary", [spec("data", ("n", 2))], [image], "only fixed sizes"),
        ("dnnlibrary-0.6", [image, image], [image], "takes one input"),
    ):
        with pytest.raises(UnavailableError, match=words):
            await run(target, tmp_path, DNN.format(preset), described(tmp_path, inputs, outputs))


async def test_benchmark_model_joins_its_outputs_and_tells_what_ran(device, target, tmp_path):
    first, second = spec("a:0", (None, 3)), spec("b,c", (None, 2), "int8")
    model = described(tmp_path, [first, second], [second, first], "net.tflite", signatures=("encode", "decode"))
    inputs = {"a:0": noise(2, 3), "b,c": np.int8([[1, -2], [3, 4]])}
    install(tmp_path, "benchmark_model")
    (column,) = columns(target, tmp_path, BENCHMARK + 'command = "benchmark_model --use_xnnpack=true"')
    async with column.open(model, 30, lambda word: None) as session:
        outputs = await session.run(model.info.signatures[1], inputs)
    assert all(np.array_equal(outputs[name], array) for name, array in inputs.items())
    assert (session.latency_ms, session.notes) == (1500, ["The XNNPACK delegate ran only part of the model."])
    assert arguments(device) == (
        "--use_xnnpack=true --graph="
        + "d" * 64
        + ".tflite --signature_to_run_for=decode --input_layer=input_0,input_1 "
        "--input_layer_shape=2,3:2,2 --input_layer_value_files=input_0:input_0.bin,input_1:input_1.bin "
        "--output_filepath=outputs.bin --num_runs=1 --min_secs=0 --warmup_runs=0 --warmup_min_secs=0"
    )
    for flags, error, words in (
        ("--use_nnapi=true", UnavailableError, "missing or took no operator"),
        ("--use_gpu=1 --use_xnnpack=true", UnavailableError, "missing or took no operator"),
        ("--use_gpu", ModelError, "ignored --use_gpu"),
    ):
        with pytest.raises(error, match=words):
            await run(target, tmp_path, f'{BENCHMARK}command = "benchmark_model {flags}"', model, **inputs)
    with pytest.raises(UnavailableError, match="missing or took no operator"):
        await run(target, tmp_path, example("benchmark-gpu"), model, **inputs)


async def test_executor_runner_gets_a_file_for_each_tensor(device, target, tmp_path):
    ends = [spec("a", (1, 3)), spec("b", (2,), "int64")]
    model, inputs = described(tmp_path, ends, ends[::-1], "net.pte"), {"a": noise(1, 3), "b": np.int64([7, -8])}
    install(tmp_path, "executor_runner")
    (column,) = columns(target, tmp_path, example("executorch"))
    async with column.open(model, 30, lambda word: None) as session:
        outputs = await session.run(model.info.signatures[0], inputs)
    assert all(np.array_equal(outputs[name], array) for name, array in inputs.items()) and session.latency_ms == 2.5
    assert arguments(device).endswith(".pte --inputs=input_0.bin,input_1.bin --output_file=output --num_executions=1")
    dynamic = described(tmp_path, [spec("a", (None, 3))], ends, "net.pte")
    with pytest.raises(UnavailableError, match="fixed sizes"):
        await run(target, tmp_path, example("executorch"), dynamic, a=noise(1, 3))


@pytest.mark.parametrize(
    ("keys", "precision"),
    [
        ({"preset": "benchmark_model"}, "fp32"),
        ({"preset": "benchmark_model", "command": "b --use_gpu=true"}, "fp16"),
        ({"preset": "benchmark_model", "command": "b --use_gpu=true --gpu_precision_loss_allowed=false"}, "fp32"),
        ({"preset": "benchmark_model", "command": "b --use_nnapi=true --nnapi_allow_fp16=1"}, "fp16"),
        ({"preset": "armnn", "backend": "GpuAcc"}, "fp32"),
        ({"preset": "armnn", "backend": "GpuAcc", "command": "e --fp16-turbo-mode"}, "fp16"),
    ],
)
def test_flags_imply_the_precision(keys, precision):
    assert program_for(RunnerRule(name="r", **keys)).precision == precision


async def test_executor_runner_gets_the_declared_memory_order_the_weights_and_every_input(device, target, tmp_path):
    path, workers = export("unusual", tmp_path) / "net.pte", HostWorkers()
    try:
        info = await workers.describe(path, FORMATS["pte"], 120)
    finally:
        await workers.close()
    given, returned = noise(1, 3, 4, 5), noise(1, 4, 4, 5, seed=1)
    returned.transpose(0, 2, 3, 1).tofile(device.root / "data/returned")
    script(tmp_path / "executor_runner", RECORDING_RUNNER)
    model = Model(name="net.pte", format="pte", digest="d" * 64, path=path, info=info)
    (output,) = (await run(target, tmp_path, example("executorch"), model, **{"input[0]": given})).values()
    assert np.array_equal(output, returned)
    inputs = struct.pack("<q", 3) + given.transpose(0, 2, 3, 1).tobytes() + struct.pack("<d", 0.5)
    assert (device.root / "data/inputs").read_bytes() == inputs and arguments(device) == "4"
    assert (device.root / "data/weights").read_bytes() == path.with_suffix(".ptd").read_bytes()
