"""A fault that only one target shows. The device is real: changing what it is sent plays a wrong kernel."""

import shutil
from dataclasses import replace

import flatbuffers
import onnx
import pytest
from ai_edge_litert import schema_py_generated as tflite

import paritop
from paritop import Engine
from paritop.targets.adb.storage.device_storage import FileBundle
from tiny import DIGITS, GOOD, SAMPLES, Listener, write


def subtracting(content):
    if content[4:8] != b"TFL3":
        model = onnx.load_from_string(content)
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Add", "Sub")
        return model.SerializeToString()
    model, builder = tflite.ModelT.InitFromPackedBuf(content), flatbuffers.Builder()
    for code in model.operatorCodes:
        if code.builtinCode == tflite.BuiltinOperator.ADD:
            code.builtinCode = code.deprecatedBuiltinCode = tflite.BuiltinOperator.SUB
    builder.Finish(model.Pack(builder), b"TFL3")
    return builder.Output()


@pytest.fixture
def miscompute(monkeypatch, tmp_path_factory):
    def install(change):
        def of_model(model):
            path = tmp_path_factory.mktemp("sent") / model.path.name
            path.write_bytes(change(model.path.read_bytes()))
            return faithful(replace(model, path=path))

        faithful = FileBundle.of_model
        monkeypatch.setattr(FileBundle, "of_model", of_model)

    return install


@pytest.mark.parametrize("converted", [GOOD, SAMPLES / "digits/digits_int8.onnx"])
async def test_the_operator_that_a_device_gets_wrong_is_named(device, tmp_path, miscompute, converted):
    miscompute(subtracting)
    shutil.copy(DIGITS, tmp_path)
    shutil.copy(converted, tmp_path)
    async with Engine(tmp_path, watch=False) as engine:
        await Listener(engine).round()
        host, there = engine.report().results
        assert (host.verdict, host.first_divergence, there.verdict) == ("pass", None, "fail")
        assert (there.first_divergence.op, there.first_divergence.confirmed) == ("Add", True)
        culprit = next(layer for layer in there.layers if layer.at_fault)
        (seen,) = (await engine.values(there.cell, 0, culprit.source)).tensors
        assert abs(seen.converted - seen.source).max() > 0.3 * seen.source.max()


def test_a_fault_that_extra_outputs_hide_is_found_by_cutting(device, tmp_path, miscompute):
    def fused_wrongly(content):
        model = onnx.load_from_string(content)
        if "c" not in [value.name for value in model.graph.output] or len(model.graph.output) == 1:
            for node in model.graph.node:
                node.op_type = node.op_type.replace("Tanh", "Relu") if node.output[0] == "d" else node.op_type
        return model.SerializeToString()

    miscompute(fused_wrongly)
    graph = """(float[1,64] x) => (float[1,64] y) {
        a = Sin(x) b = Exp(a) c = Log(b) d = Tanh(c) side = Cos(x) e = Exp(d) f = Mul(e, side) y = Atan(f) }"""
    write(tmp_path / "net.onnx", graph)
    write(tmp_path / "net_b.onnx", graph, producer="other")
    host, there = paritop.check(tmp_path).results
    assert (host.verdict, there.verdict) == ("pass", "fail")
    assert [finding.kind for finding in there.findings] == ["vanishes"]
    assert (there.first_divergence.source, there.first_divergence.confirmed) == ("d", False)
