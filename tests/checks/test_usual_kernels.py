"""A file is proved on exact kernels, and its cost is that of the runtime as its users get it.

Each test asks the runtime what it does here. OpenVINO has a 16-bit default on few processors, and ncnn on nearly all.
"""

import asyncio

import numpy as np
import onnx
import pytest

import paritop
from backends import makers
from configured import HOST_ONLY, expect, only, save_proto
from converting import KERNELS, TWO_LAYERS, model, normal
from paritop.core.runtime_options import RuntimeOptions
from paritop.frontend import advise
from tiny import Listener

PAIR = '[[pair]]\nsource = "net.onnx"\nconverted = "net.xml"\n'
IN_F32 = '[[target]]\nname = "host"\nprecision = "f32"\n'
FAINT = """(float[8,64] x) => (float[8,64] y) {
    a = MatMul(x, u) b = Add(a, offset) c = MatMul(b, v) d = Sub(c, taken) y = MatMul(d, u) }"""
"""Its signal rides on an offset that 16 bits cannot hold beside it."""


@pytest.fixture
def ov():
    return pytest.importorskip("paritop.backends.openvino.startup")


@pytest.fixture
def halves(ov):
    """The 16-bit type that OpenVINO chooses here."""
    usual = ov.CORE.get_property("CPU", "INFERENCE_PRECISION_HINT").to_string()
    return usual if usual != "f32" else pytest.skip("OpenVINO computes in f32 here. ncnn's tests take this path")


def converted(folder, source, changed=None):
    onnx.save(changed or source, folder / "net.onnx")
    makers.openvino_ir(folder, folder / "net.onnx")
    onnx.save(source, folder / "net.onnx")
    return folder


def faint():
    offset = 4000 + normal(64)
    return model(FAINT, **KERNELS, offset=offset, taken=offset @ KERNELS["v"])


def test_a_small_cost_passes_with_both_figures(tmp_path, halves):
    result = only(converted(tmp_path, model(TWO_LAYERS, **KERNELS)), PAIR)
    exact = only(tmp_path, PAIR + IN_F32)
    expect(result, "pass", result.headline, f"computes in {halves}", f"Without that: {exact.headline}")
    assert 30 < result.outputs[0].metrics.snr_db < 80 < 110 < exact.outputs[0].metrics.snr_db
    assert result.probes == exact.probes > 0 and result.precision == "fp32" and not result.starred
    assert result.notes[0].endswith(f"computing in {halves}") and "default" not in exact.message


def test_a_fault_that_16_bits_would_drown_is_found(tmp_path, ov):
    wrong = model(TWO_LAYERS, **KERNELS | {"v": KERNELS["v"] * 1.001})
    result = only(converted(tmp_path, model(TWO_LAYERS, **KERNELS), wrong), PAIR)
    expect(result, "fail", "needs 90")
    assert result.first_divergence.node == "second" and "default" not in result.message


def test_a_ruinous_default_is_named_with_its_remedy(tmp_path, halves):
    result = only(converted(tmp_path, faint()), PAIR)
    expect(result, "inconclusive", "The file is right", "INFERENCE_PRECISION_HINT to f32", 'precision = "f32"')
    assert (result.reason, result.first_divergence, result.findings) == ("costly", None, ())
    np.save(tmp_path / "rows.npy", normal(8, 64))
    result = only(tmp_path, PAIR + 'data = "rows.npy"')
    expect(result, "fail", "The file is right", "INFERENCE_PRECISION_HINT to f32")
    assert "advise" not in result.message + result.outputs[0].message
    with pytest.raises(paritop.ParitopError, match="kernels are at fault"):
        asyncio.run(advise(tmp_path / "net.onnx", tmp_path / "net.xml", None, HOST_ONLY, print))
    expect(only(tmp_path, PAIR + IN_F32), "pass")


def test_the_hosts_options_hold_for_a_pair_that_is_named(tmp_path, halves):
    pair = converted(tmp_path, faint()) / "net.onnx", tmp_path / "net.xml"
    (tmp_path / "paritop.toml").write_text(IN_F32 + '[[target]]\nname = "other"\nthreads = 1\n')
    assert paritop.compare(*pair).passed
    with pytest.raises(paritop.ParitopError, match="can be seen to round"):
        asyncio.run(advise(*pair, None, HOST_ONLY, print))


def test_a_task_that_the_default_loses_fails(tmp_path, halves):
    """The logits keep 40 dB, since they share a large part. The classes differ by less than 16 bits hold."""
    graph = "(float[1,64] x) => (float[1,10] y) { a = MatMul(x, w) b = Add(a, bias) y = MatMul(b, eye) }"
    constants = {"w": normal(64, 10, spread=1e-5), "bias": np.ones(10, "f"), "eye": np.eye(10, dtype="f")}
    constants["w"] += normal(64, 1, spread=0.1)
    converted(tmp_path, model(graph, **constants))
    np.save(tmp_path / "rows.npy", normal(200, 64))
    pair = PAIR + 'data = "rows.npy"\ntask = "classification"\n'
    result = only(tmp_path, pair)
    expect(result, "fail", "The file is right", "agreement", "INFERENCE_PRECISION_HINT to f32")
    assert result.task.agreement < 0.8 and result.outputs[0].metrics.snr_db > 30
    assert only(tmp_path, pair + IN_F32).task.agreement == 1


def test_a_last_operator_that_magnifies_the_cost_is_looked_behind(tmp_path, halves):
    head = "(float[8,64] x) => (int64[8,64] y) { BODY values, y = TopK(z, k) }"
    fine = head.replace("BODY", "a = MatMul(x, u) z = MatMul(a, v)")
    expect(only(converted(tmp_path, model(fine, **KERNELS, k=np.array([64]))), PAIR), "pass", halves)
    spoilt = head.replace("BODY", FAINT[FAINT.index("{") + 1 : -1].replace("y =", "z ="))
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in faint().graph.initializer}
    result = only(converted(tmp_path, model(spoilt, **constants, k=np.array([64]))), PAIR)
    expect(result, "inconclusive", "The file is right")


def test_another_runtime_for_an_onnx_file_is_measured_as_it_runs_too(tmp_path, halves):
    onnx.save(faint(), tmp_path / "net.onnx")
    text = PAIR.replace("net.xml", "net.onnx") + '[[target]]\nname = "ov"\nruntime = "openvino"'
    (tmp_path / "paritop.toml").write_text(text)
    expect(paritop.check(tmp_path, HOST_ONLY).results[-1], "inconclusive", "The file is right", 'named "ov"')


def shortcuts(path, **options):
    from paritop.backends.openvino.backend import BACKEND

    return [each.key for each in BACKEND.load(path, RuntimeOptions(precision="f32", **options)).shortcuts({})]


def test_nothing_runs_twice_where_nothing_more_is_rounded(tmp_path, ov):
    assert shortcuts(converted(tmp_path, model(TWO_LAYERS, **KERNELS)) / "net.xml") == []


def test_activations_are_rounded_beside_compressed_weights(tmp_path, ov):
    ops = ov.ov.opset13
    codes, x = np.rint(normal(64, 64, spread=30) + 128).astype(np.uint8), ops.parameter([8, 64], np.float32, name="x")
    kernel = ops.multiply(ops.convert(codes, "f32"), np.full((64, 1), 0.01, np.float32))
    ov.ov.save_model(ov.ov.Model([ops.matmul(x, kernel, False, True)], [x]), path := tmp_path / "net.xml", False)
    assert shortcuts(path) == ["dynamic_quantization = false"]
    assert shortcuts(path, dynamic_quantization=False) == []


def test_an_attention_cache_is_rounded(tmp_path, ov):
    from paritop.backends.openvino.backend import BACKEND

    ops, util = ov.ov.opset13, ov.ov.op.util
    x, beams = ops.parameter([-1, 2, -1, 32], np.float32, name="x"), ops.parameter([-1], np.int32, name="beams")
    caches, sinks = [], []
    for name in ("keys", "values"):
        info = util.VariableInfo()
        info.data_shape, info.data_type, info.variable_id = x.get_partial_shape(), ov.ov.Type.f32, name
        variable, start = util.Variable(info), ops.broadcast(np.float32(0), np.array([1, 2, 0, 32]))
        past = ops.gather(ops.read_value(start, variable), beams, np.int32(0))
        caches.append(ops.concat([past, ops.tanh(x) if caches else ops.sin(x)], 2))
        sinks.append(ops.assign(caches[-1], variable))
    y = ops.scaled_dot_product_attention(x, *caches)
    y.output(0).set_names({"y"})
    ov.ov.save_model(ov.ov.Model([ops.result(y)], sinks, [x, beams]), path := tmp_path / "net.xml", False)
    assert shortcuts(path) == ["kv_cache_quantization = false"]

    def second_step(**options):
        loaded = BACKEND.load(path, RuntimeOptions(precision="f32", **options))
        steps = ({"x": normal(1, 2, length, 32), "beams": np.zeros(1, np.int32)} for length in (4, 1))
        return [loaded.run("", each, ["y"])[0] for each in steps][-1]

    assert 1e-5 < np.abs(second_step(usual_kernels=True) - second_step()).max() < 0.05
    assert (second_step(usual_kernels=True, kv_cache_quantization=False) == second_step()).all()


NCNN_PAIR = PAIR.replace("net.xml", "net.ncnn.param")
TINY = KERNELS["u"] * 1e-9
"""In fp16 it is all zeros."""


def dense_in_ncnn(folder, kernel, inverted=False):
    """ncnn keeps a dense layer's weights in fp16 on x86 with F16C, and on Arm."""
    ncnn = pytest.importorskip("ncnn")
    last, layer = ("Reciprocal", "UnaryOp last 1 1 a out0 0=15") if inverted else ("Neg", "UnaryOp last 1 1 a out0 0=1")
    graph = f"(float[1,64] x) => (float[1,64] y) {{ a = MatMul(x, w) y = {last}(a) }}"
    onnx.save(model(graph, w=kernel), folder / "net.onnx")
    (path := folder / "net.ncnn.param").write_text(
        f"7767517\n3 3\nInput in0 0 1 in0\nInnerProduct dense 1 1 in0 a 0=64 1=0 2=4096\n{layer}\n"
    )
    path.with_suffix(".bin").write_bytes(bytes(4) + kernel.T.tobytes())
    net, x = ncnn.Net(), normal(64)
    net.load_param(str(path)), net.load_model(str(path.with_suffix(".bin")))
    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(x).clone())
        left_alone = np.array(extractor.extract("a")[1])
    if np.abs(left_alone - x @ kernel).max() < 1e-5 * np.abs(x @ kernel).max():
        pytest.skip("ncnn has no fp16 kernels for this processor")
    return folder


def test_ncnn_passes_with_what_its_fp16_costs(tmp_path):
    result = only(dense_in_ncnn(tmp_path, KERNELS["u"]), NCNN_PAIR)
    expect(result, "pass", "ncnn uses fp16", "Without that: 1")
    assert 50 < result.outputs[0].metrics.snr_db < 90


def test_an_infinity_from_ncnns_fp16_fails_and_the_file_is_not_blamed(tmp_path):
    result = only(dense_in_ncnn(tmp_path, TINY, inverted=True), NCNN_PAIR)
    expect(result, "fail", "The file is right", "NaN or infinite", "use_fp16_storage", "fp16_storage = false")
    assert (result.reason, result.first_divergence, result.findings) == ("not_finite", None, ())
    expect(only(tmp_path, NCNN_PAIR + '[[target]]\nname = "host"\nfp16_storage = false'), "pass")


@pytest.mark.parametrize("key", ["tolerance", "precision_tolerance.fp32"])
def test_a_tolerance_of_the_users_own_binds_what_they_run(tmp_path, key):
    dense_in_ncnn(tmp_path, KERNELS["u"])
    expect(only(tmp_path, NCNN_PAIR + key + ' = { rule = "snr", db = 100 }'), "fail", "The file is right", "needs 100")
    expect(only(tmp_path, NCNN_PAIR + key + ' = { rule = "snr", db = 40 }'), "pass", "needs 40", "fp16")


def test_a_recordings_strict_rule_proves_the_file_and_does_not_bind_the_default(tmp_path):
    (dense_in_ncnn(tmp_path, KERNELS["u"]) / "net.onnx").unlink()
    save_proto(tmp_path / "recorded/test_data_set_0/input_0.pb", x := normal(1, 64), "x")
    save_proto(tmp_path / "recorded/test_data_set_0/output_0.pb", -x @ KERNELS["u"], "y")
    expect(only(tmp_path, NCNN_PAIR.replace("net.onnx", "recorded")), "pass", "ncnn uses fp16", "Without that: ±")


def test_the_values_that_are_shown_are_those_that_were_judged(tmp_path):
    async def values():
        async with paritop.Engine(tmp_path, HOST_ONLY) as engine:
            (result,) = await Listener(engine).round()
            return await engine.values(result.cell, 0)

    (dense_in_ncnn(tmp_path, TINY, inverted=True) / "paritop.toml").write_text(NCNN_PAIR)
    assert not np.isfinite(asyncio.run(values()).tensors[0].converted).all()
