"""Mixed-precision TFLite files, made from those of the real converter."""

import random
import re
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import paritop
import tiny
from backends import makers
from backends.support import X, close
from backends.tflite_files import (
    CODES,
    INF,
    PICTURES,
    RECIPES,
    Net,
    branches_of_many_kinds,
    convert,
    convolutions,
    decibels,
    int4_dense,
    opened,
    put_back,
    result,
)
from paritop.backends.litert import integer_kernels
from paritop.backends.litert.backend import BACKEND as litert
from paritop.backends.litert.model_file import TfliteFile, tables
from paritop.backends.litert.signature import read_signature
from paritop.backends.litert.versions import versioned
from paritop.backends.tensorflow.startup import tf
from paritop.core.activations import Activations
from paritop.core.graph import NumberType
from paritop.core.mapped_arrays import store
from paritop.core.mixing import MixPlan
from paritop.core.runtime_options import RuntimeOptions
from paritop.formats.description import KeptOperators
from paritop.formats.tflite import FORMAT

FLOAT, INT16 = Activations.FLOAT, Activations.INT16


def write(path, folder, name="mixed", constants=None, **plan):
    with (folder / f"{name}.bin").open("wb") as file:
        places = {key: store(np.asarray(each, np.float32), file) for key, each in (constants or {}).items()}
    (written,) = opened(path).write_mixed(MixPlan(constants=places, **plan), folder / f"{name}.tflite")
    return written


def every(path, activations):
    graph = opened(path).graph()
    return {op.name: activations for op in (*graph.ops, *graph.bodies)}


def run(path, x, signature=0, **options):
    """From real values to real values, by the outputs' keys."""
    chosen = litert.describe(path).signatures[signature]
    (spec,) = chosen.inputs
    if grid := spec.quantized and spec.grid:
        x = np.clip(np.rint(x / grid.scale + grid.zero_point), grid.low, grid.high)
    model = litert.load(path, RuntimeOptions(**options))
    values = model.run(chosen.name, {spec.name: x.astype(spec.dtype)}, [each.name for each in chosen.outputs])
    return {
        each.alias or each.name: (one - np.float32(each.grid.zero_point)) * each.grid.scale if each.quantized else one
        for each, one in zip(chosen.outputs, values, strict=True)
    }


def worst(actual, expected):
    return min(decibels(actual[name], values) for name, values in expected.items())


def operators(path):
    file = TfliteFile(path)
    return list(read_signature(file, next(iter(file.entries))).top.all_operators())


def kinds(path):
    return [(each.type, each.outputs[0].dtype) for each in operators(path) if not each.decodes]


def ends(path):
    return [
        (each.name, spec.name, spec.alias, spec.dtype, spec.shape, spec.quantized and spec.grid)
        for each in litert.describe(path).signatures
        for spec in (*each.inputs, *each.outputs)
    ]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    return convolutions(tmp_path_factory.mktemp("convolutions"), RECIPES)


def clips(path):
    """Those that its ranges stand for. The converter also leaves them in, as fused activations."""
    graph, limits = opened(path).graph(), {"relu": (0, INF), "relu6": (0, 6)}
    return {
        op.name: limits[op.attributes["activation"]] for op in graph.ops if op.attributes.get("activation") in limits
    }


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_empty_plan_changes_nothing(converted, tmp_path, recipe):
    path = converted[recipe]
    mixed = write(path, tmp_path, clips=clips(path))
    after, before = (
        (sorted(graph.ops, key=lambda op: op.name), graph.constants, graph.grids)
        for graph in (opened(mixed).graph(), opened(path).graph())
    )
    assert after == before and ends(mixed) == ends(path)
    for xnnpack in (True, False):
        np.testing.assert_equal(run(mixed, PICTURES, xnnpack=xnnpack), run(path, PICTURES, xnnpack=xnnpack))


@pytest.mark.parametrize("recipe", ["dynamic", "fp16", "int8", "16x8"])
def test_a_full_plan_gives_the_source(converted, tmp_path, recipe):
    path, exact = converted[recipe], converted["fp32"]
    mixed = write(path, tmp_path, activations=every(path, FLOAT), constants=put_back(opened(path), opened(exact)))
    assert litert.describe(mixed).precision == "fp32" and sorted(kinds(mixed)) == sorted(kinds(exact))
    assert worst(run(mixed, PICTURES * 5), run(exact, PICTURES * 5)) > 110
    assert mixed.stat().st_size < 1.05 * exact.stat().st_size


@pytest.mark.parametrize("recipe", ["dynamic", "int8", "16x8"])
def test_float_activations_keep_the_small_weights(converted, tmp_path, recipe):
    path = converted[recipe]
    mixed, copy = write(path, tmp_path, activations=every(path, FLOAT)), opened(path).float_copy({}, {})
    assert litert.describe(mixed).precision == "int8_weights" and mixed.stat().st_size < 1.15 * path.stat().st_size
    signature = litert.describe(path).signatures[0]
    expected = copy.compute({signature.inputs[0].name: PICTURES}, {}, [each.name for each in signature.outputs])
    for xnnpack in (True, False):
        actual = run(mixed, PICTURES, xnnpack=xnnpack)
        assert min(decibels(actual[each.alias], expected[each.name]) for each in signature.outputs) > 110


def random_plan(path, source, seed):
    draw, own = random.Random(seed), opened(path)
    graph, share = own.graph(), draw.choice([0.2, 0.5, 0.8])
    return {
        "activations": {op.name: draw.choice([FLOAT, INT16]) for op in graph.ops if draw.random() < share},
        "constants": {name: each for name, each in put_back(own, opened(source)).items() if draw.random() < 0.15},
        "ranges": {
            name: tuple(draw.uniform(1, 1.5) * end for end in grid.span)
            for name, grid in graph.grids.items()
            if draw.random() < 0.3
        },
        "clips": clips(path),
    }


@pytest.mark.parametrize("recipe", RECIPES)
def test_any_plan_gives_a_sound_file(converted, tmp_path, recipe):
    path, expected = converted[recipe], run(converted["fp32"], PICTURES)
    before = worst(run(path, PICTURES), expected)
    for seed in range(8):
        plan = random_plan(path, converted["fp32"], seed)
        mixed = write(path, tmp_path, str(seed), **plan)
        assert ends(mixed) == ends(path)
        for options in ({}, {"xnnpack": False}, {"reference_kernels": True}):
            assert worst(run(mixed, PICTURES, **options), expected) > before - 7, seed
        found = operators(mixed)
        assert not any(each.unknown or each.reads_as for each in found), seed
        read = {tensor.name for each in found for tensor in each.operands}
        unread = {each.name for each in found} - read
        assert unread <= {spec.name for spec in litert.describe(path).signatures[0].outputs}, seed
        graph = opened(mixed).graph()
        assert all(graph.constants[name].stored_as is NumberType.FP32 for name in plan["constants"]), seed
        for op in (each for each in graph.ops if each.family != "cast" and each.name in plan["activations"]):
            assert op.arithmetic is not NumberType.INT8, seed


def test_a_check_finds_them_faithful(converted, tmp_path):
    path, source = converted["int8"], tmp_path / "net.tflite"
    source.write_bytes(converted["fp32"].read_bytes())
    write(path, tmp_path, "net_float", activations=every(path, FLOAT))
    twice = write(write(path, tmp_path, "net_int16", activations=every(path, INT16)), tmp_path, "net_same")
    write(twice, tmp_path, "net_again", activations=every(twice, FLOAT))
    for seed in range(3):
        write(path, tmp_path, f"net_{seed}", **random_plan(path, source, seed))
    pairs = [f"[[pair]]\nsource = 'net.tflite'\nconverted = '{each.name}'\n" for each in tmp_path.glob("net_*.tflite")]
    (tmp_path / "paritop.toml").write_text("".join(pairs))
    results = paritop.check(tmp_path).results
    assert len(results) == 7
    for each in results:
        assert each.verdict == "pass" or "No operator is wrong" in each.message, each.converted
        assert "tuned" not in str(each.notes)


def test_an_input_in_16_bits_keeps_its_calibrated_range(converted, tmp_path):
    mixed = write(path := converted["int8"], tmp_path, activations=every(path, INT16))
    after, before = (litert.describe(each).signatures[0].inputs[0].grid for each in (mixed, path))
    close([after.span, before.span], [(0, PICTURES.max())] * 2)
    assert after.scale == before.scale / 128


def test_a_wrong_bias_stays_wrong(converted, tmp_path):
    model = schema.ModelT.InitFromPackedBuf(converted["int8"].read_bytes())
    graph = model.subgraphs[0]
    buffer = model.buffers[
        graph.tensors[next(each for each in graph.operators if len(each.inputs) == 3).inputs[2]].buffer
    ]
    buffer.data = np.zeros_like(buffer.data)
    net = Net()
    net.model = model
    mixed = write(path := net.write(tmp_path), tmp_path, activations=every(path, FLOAT))
    assert paritop.compare(converted["fp32"], mixed).verdict == "fail"


@pytest.fixture(scope="module")
def many_kinds(tmp_path_factory):
    return branches_of_many_kinds(tmp_path_factory.mktemp("kinds"))


def test_each_kind_of_operator_in_16_bits(many_kinds, tmp_path):
    _, path, x = many_kinds
    mixed, exact = (write(path, tmp_path, each, activations=every(path, each)) for each in (INT16, FLOAT))
    assert litert.describe(mixed).precision == "int16x8"
    in_float = {kind for kind, dtype in kinds(mixed) if dtype == "float32"}
    in_int16 = {kind for kind, dtype in kinds(mixed) if dtype == "int16"}
    assert in_int16 - {"QUANTIZE"} == integer_kernels._WITH_INT16 - {"EXPAND_DIMS", "SQUEEZE", "UNPACK"}
    assert in_float == {"DEQUANTIZE", "EXP", "GELU", "L2_NORMALIZATION", "SUM"}
    expected = run(exact, x)
    for options in ({}, {"xnnpack": False}, {"reference_kernels": True}):
        actual = run(mixed, x, **options)
        assert {name: snr for name in expected if (snr := decibels(actual[name], expected[name])) < 60} == {}


def test_each_kind_of_operator_under_any_plan(many_kinds, tmp_path):
    source, path, x = many_kinds
    for seed in range(8):
        mixed = write(path, tmp_path, str(seed), **random_plan(path, source, seed))
        assert not any(each.unknown or each.reads_as for each in operators(mixed)), seed
        for xnnpack in (True, False):
            assert worst(run(mixed, x, xnnpack=xnnpack), run(source, x)) > 22, seed


def test_versions_are_the_converters(many_kinds, converted, tmp_path):
    declared = operators(many_kinds[0])  # The converter gives all of one kind the highest version among them.
    highest = sorted((each.type, versioned(each).code.version) for each in declared)
    assert dict(highest) == {each.type: each.code.version for each in declared}
    mixed = write(converted["int8"], tmp_path, activations=every(converted["int8"], FLOAT))
    found = {(each.type, each.code.version) for each in operators(mixed)}
    assert found == {("DEQUANTIZE", 5), *((each.type, each.code.version) for each in operators(converted["fp32"]))}


def chain():
    """x is quantized, added to itself over the range from 0 to 2.55, reshaped and dequantized."""
    net = Net()
    net.tensor("x", (1, 4))
    net.tensor("codes", (1, 4), "int8", 0.02)
    net.tensor("sum", (1, 4), "int8", 0.01, -128)
    net.constant("shape", [4], "int32")
    net.tensor("flat", (4,), "int8", 0.01, -128)
    net.tensor("y", (4,))
    net.op("QUANTIZE", ["x"], "codes")
    net.op("ADD", ["codes", "codes"], "sum", "Add")
    net.op("RESHAPE", ["sum", "shape"], "flat")
    net.op("DEQUANTIZE", ["flat"], "y")
    return net


ODD = np.float32([[-0.5, 0.1234, 0.7071, 2.2]])


def test_quantizers_stand_only_at_the_borders(tmp_path):
    path = chain().write(tmp_path)
    first, last, both = (
        write(path, tmp_path, "".join(names), activations=dict.fromkeys(names, FLOAT))
        for names in (["sum"], ["flat"], ["sum", "flat"])
    )
    assert [kind for kind, _ in kinds(first)] == ["ADD", "QUANTIZE", "RESHAPE", "DEQUANTIZE"]
    assert [kind for kind, _ in kinds(last)] == ["QUANTIZE", "ADD", "DEQUANTIZE", "RESHAPE"]
    assert kinds(both) == [("ADD", "float32"), ("RESHAPE", "float32")]
    close(run(first, ODD)["y"], [0, 0.25, 1.41, 2.55])
    close(run(last, ODD)["y"], [0, 0.24, 1.4, 2.55])
    close(run(both, ODD)["y"], 2 * ODD[0])


@pytest.mark.parametrize("activations", [FLOAT, INT16, None])
@pytest.mark.parametrize("limits", [(0, INF), (0, 6), (0, 3), (-0.25, 3)])
@pytest.mark.parametrize("where", ["sum", "flat"])
def test_a_clip_comes_back_where_no_range_does_its_work(tmp_path, activations, limits, where):
    path = chain().write(tmp_path)
    listed = dict.fromkeys(["sum", "flat"] if activations else [], activations)
    mixed = write(path, tmp_path, activations=listed, ranges={"sum": (-2, 5), "flat": (-2, 5)}, clips={where: limits})
    tolerance = {FLOAT: 1e-6, INT16: 1e-3, None: 0.03}[activations]
    np.testing.assert_allclose(run(mixed, ODD)["y"], np.clip(2 * ODD[0], *limits), atol=tolerance)
    if where == "sum" and limits[1] >= 6:
        assert {kind for kind, _ in kinds(mixed)} <= {"QUANTIZE", "ADD", "RESHAPE", "DEQUANTIZE"}


@pytest.mark.parametrize("name", ["sum", "flat", "y"])
def test_a_range_spreads_through_what_copies_codes(tmp_path, name):
    mixed = write(path := chain().write(tmp_path), tmp_path, ranges={name: (0, 5.1)})
    assert kinds(mixed) == kinds(path)
    close([opened(mixed).graph().grids[each].span for each in ("sum", "flat", "y")], [(0, 5.1)] * 3)
    close(run(mixed, ODD)["y"], [0, 0.24, 1.4, 4.4])


def test_fixed_ranges_stay(converted, tmp_path):
    grids = opened(path := converted["int8 ends"]).graph().grids
    mixed = write(path, tmp_path, ranges={name: (2 * each.span[0], 2 * each.span[1]) for name, each in grids.items()})
    after = opened(mixed).graph()
    assert ends(mixed) == ends(path)
    for op in (each for each in after.ops if each.type in ("LOGISTIC", "CONV_2D")):
        close(after.grids[op.name].scale / grids[op.name].scale, 1 if op.type == "LOGISTIC" else 2)


@pytest.mark.parametrize(("bias", "dtype"), [(1 << 20, "int8"), (1 << 30, "float32")])
def test_a_bias_follows_its_input_or_else_the_operator_goes_to_float(tmp_path, bias, dtype):
    net = Net()
    net.tensor("x", (1, 64))
    net.tensor("codes", (1, 64), "int8", 1.0)
    net.constant("kernel", CODES, "int8", 1 / bias)
    net.constant("bias", [bias, -bias, bias // 2, 0], "int32", 1 / bias)
    net.tensor("y", (1, 4), "int8", 0.01)
    net.op("QUANTIZE", ["x"], "codes")
    net.op("FULLY_CONNECTED", ["codes", "kernel", "bias"], "y", "FullyConnected")
    mixed = write(net.write(tmp_path), tmp_path, ranges={"codes": (-1, 1)})
    assert dict(kinds(mixed))["FULLY_CONNECTED"] == dtype
    close(run(mixed, np.zeros((1, 64)))["y"], [[1, -1, 0.5, 0]])


def test_a_16_bit_sum_does_not_overflow(tmp_path):
    net = Net()
    net.tensor("x", (1, 2048), "int8", 1 / 128)
    net.constant("kernel", np.full((2, 2048), 127), "int8", 1 / 127)
    net.constant("bias", [0, 0], "int32", 1 / 127 / 128)
    net.tensor("y", (1, 2), "int8", 16.0)
    net.op("FULLY_CONNECTED", ["x", "kernel", "bias"], "y", "FullyConnected")
    mixed = write(net.write(tmp_path), tmp_path, activations={"y": INT16})
    assert dict(kinds(mixed))["FULLY_CONNECTED"] == "int16"
    close(run(mixed, np.full((1, 2048), 0.75))["y"], [[1536, 1536]])


@pytest.mark.parametrize("blockwise", [False, True])
def test_int4_weights_stay_int4(tmp_path, blockwise):
    path, x = int4_dense(blockwise)[0].write(tmp_path), makers.weights(1, 64)
    own, mixed = opened(path), opened(write(path, tmp_path, activations={"y": FLOAT}))
    assert [op.arithmetic for op in mixed.graph().ops] == [NumberType.FP32]
    assert mixed.graph().constants == own.graph().constants
    np.testing.assert_equal(mixed.constant("kernel"), own.constant("kernel"))
    close(result(mixed, x), x @ own.constant("kernel").values.T)


@pytest.mark.parametrize(("kind", "shape"), [("UNPACK", (4,)), ("SQUEEZE", (4,)), ("EXPAND_DIMS", (1, 1, 4))])
def test_the_moves_that_the_converter_leaves_out_in_16_bits(tmp_path, kind, shape):
    net, options = Net(), {"UNPACK": {"options": "Unpack", "num": 1}, "SQUEEZE": {"options": "Squeeze"}}
    net.tensor("x", (1, 4), "int8", 0.5)
    net.constant("axis", 0, "int32")
    net.tensor("y", shape, "int8", 0.5)
    net.op(kind, ["x", "axis"][: 1 + (kind == "EXPAND_DIMS")], "y", **options.get(kind, {}))
    mixed = write(net.write(tmp_path), tmp_path, activations={"y": INT16})
    assert dict(kinds(mixed))[kind] == "int16"
    close(run(mixed, X)["y"], X.reshape(shape))


def test_a_table_is_decoded_after_the_lookup(tmp_path):
    net, ids, table = Net(), np.int32([3, 1]), makers.weights(4, 64)
    net.tensor("x", (2,), "int32")
    net.constant("table", CODES, "int8", 0.5)
    net.tensor("rows", (2, 64), "int8", 0.5)
    net.tensor("y", (2, 64))
    net.op("GATHER", ["table", "x"], "rows", "Gather")
    net.op("DEQUANTIZE", ["rows"], "y")
    path = net.write(tmp_path)
    assert kinds(write(path, tmp_path, activations=every(path, FLOAT))) == kinds(path)
    close(run(write(path, tmp_path, "exact", constants={"table": table}), ids)["y"], table[ids])


def test_a_misread_stays_and_so_does_an_unknown_operator(tmp_path):
    net = Net()
    net.tensor("x", (1, 4), "int8", 0.5)
    net.constant("shape", [4], "int32")
    net.tensor("doubled", (4,), "int8", 1.0)
    net.tensor("y", (4, 4), "int8", 1.0)
    net.op("RESHAPE", ["x", "shape"], "doubled")
    net.op("MATRIX_DIAG", ["doubled"], "y")
    path = net.write(tmp_path)
    for each in Activations:
        mixed = write(path, tmp_path, each, activations=every(path, each), ranges={"doubled": (-9, 9)})
        close(run(mixed, X, xnnpack=False)["y"], np.diag(2 * X[0]))


def test_a_file_that_is_all_float16(tmp_path):
    path = tiny.SAMPLES / "digits/saved_model/digits_float16.tflite"
    x = makers.weights(*(size or 1 for size in litert.describe(path).signatures[0].inputs[0].shape))
    mixed, expected = write(path, tmp_path, activations=every(path, FLOAT)), run(tiny.GOOD, x)
    assert ends(mixed) == ends(path) and mixed.stat().st_size < 1.1 * path.stat().st_size
    assert worst(run(mixed, x, xnnpack=False), expected) > worst(run(path, x), expected)


def test_loops_and_branches(tmp_path):
    first, second = makers.weights(2, 4, 4)

    def looping(x):
        _, x = tf.while_loop(lambda at, x: at < 3, lambda at, x: (at + 1, tf.tanh(x @ first)), (0, x @ second))
        return {"y": tf.cond(x[0, 0] > 0, lambda: x @ second, lambda: -x)}

    saved = makers.saved_functions(tmp_path, serving_default=looping)
    exact, samples = makers.tflite(tmp_path, saved), np.concatenate([X, -X])
    for name, settings in (("int8", {"samples": samples}), ("fp16", {"types": [tf.float16]})):
        path = convert(saved, tmp_path / f"{name}.tflite", **settings)
        graph, constants = opened(path).graph(), put_back(opened(path), opened(exact))
        outer = write(path, tmp_path, "outer", constants, activations={op.name: FLOAT for op in graph.ops})
        inner = write(path, tmp_path, "inner", activations={op.name: INT16 for op in graph.bodies})
        same = write(path, tmp_path, "same")
        for x in (X, -X):
            assert worst(run(outer, x), run(exact, x)) > 110 and worst(run(inner, x), run(exact, x)) > 25
            np.testing.assert_equal(run(same, x), run(path, x))


def test_a_body_that_is_handed_integers(tmp_path):
    net = Net()
    net.tensor("x", (1, 4))
    net.tensor("codes", (1, 4), "int8", 0.5)
    net.tensor("twice", (1, 4), "int8", 0.5)
    net.tensor("y", (1, 4))
    net.op("QUANTIZE", ["x"], "codes")
    net.op("STABLEHLO_COMPOSITE", ["codes"], "twice", "StableHLOComposite", name="twice", decompositionSubgraphIndex=1)
    net.graph.operators[1].builtinOptions2.compositeAttributes = [0]
    net.op("DEQUANTIZE", ["twice"], "y")
    net.subgraph()
    net.tensor("x inside", (1, 4), "int8", 0.5)
    net.tensor("y inside", (1, 4), "int8", 0.5)
    net.op("ADD", ["x inside", "x inside"], "y inside", "Add")
    path = net.write(tmp_path)
    close(run(write(path, tmp_path, "outer", activations={"twice": FLOAT}), ODD)["y"], 2 * ODD)
    close(run(write(path, tmp_path, "wide", activations={"twice": INT16}), ODD)["y"], 2 * ODD, 5e-3)
    close(run(write(path, tmp_path, "inner", activations={"y inside": FLOAT}), ODD)["y"], [[-1, 0, 1, 4]])


def test_a_variable_keeps_its_start(tmp_path):
    path = makers.tflite(tmp_path, makers.accumulator(tmp_path))
    close(run(write(path, tmp_path, activations=every(path, FLOAT)), X)["total"], 15.5)


def test_signatures_metadata_and_the_archive_stay(tmp_path):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(makers.two_signatures(tmp_path)))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ((key, {"x": x}) for key in ("encode", "shift") for x in (X, -X))
    (path := tmp_path / "net.tflite").write_bytes(converter.convert())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("metadata.json", '{"task": "detect"}', zipfile.ZIP_DEFLATED)
        archive.writestr("labels.txt", "cat\ndog\n")
    shift = litert.inspect(path, "shift", RuntimeOptions())
    (mixed,) = shift.write_mixed(
        MixPlan(activations={op.name: FLOAT for op in shift.graph().ops}), tmp_path / "m.tflite"
    )

    def contents(each):
        file, archive = TfliteFile(each), zipfile.ZipFile(each)
        entries = {one.Name(): file.buffer(one.Buffer()).tobytes() for one in tables(file.model, "Metadata")}
        return file.model.Description(), entries, [(one, archive.read(one)) for one in archive.namelist()]

    assert contents(mixed) == contents(path) and ends(mixed) == ends(path)
    before, after = (Interpreter(str(each)) for each in (path, mixed))
    np.testing.assert_equal(after.get_signature_runner("encode")(x=ODD), before.get_signature_runner("encode")(x=ODD))
    np.testing.assert_equal(after.get_signature_runner("shift")(x=ODD), {"up": ODD + 1, "down": ODD - 1})


def test_a_plan_that_does_not_fit_is_refused(tmp_path):
    path = chain().write(tmp_path)
    with pytest.raises(ValueError, match="total"):
        write(path, tmp_path, activations={"total": FLOAT})
    with pytest.raises(ValueError, match="sum cannot be quantized to the range from 0 to inf"):
        write(path, tmp_path, ranges={"sum": (0, INF)})
    assert not (tmp_path / "mixed.tflite").exists()


def test_ai_edge_quantizer_is_told_each_operator_and_no_other():
    """It searches each regular expression in an operator's outputs, each with a semicolon after it."""
    names, recipes = ["block[0].conv;1", 'a "name" (odd)+'], []
    settings = FORMAT.keep_in_float(KeptOperators(names, names, names, False), "onnx")
    assert list(settings) == ["ai-edge-quantizer", "TFLite's QuantizationDebugger"]
    quantizer = SimpleNamespace(update_quantization_recipe=lambda **recipe: recipes.append(recipe))
    exec(settings["ai-edge-quantizer"], {"quantizer": quantizer})
    scopes = [f"{names[0]};", f"{names[1]};second output;", f"{names[0]}0;", f"outer/{names[0]};", "block0-conv;1;"]
    assert [any(re.search(each["regex"], scope) for each in recipes) for scope in scopes] == [1, 1, 0, 0, 0]


def test_the_quantizer_that_wrote_the_file_comes_first(converted, tmp_path):
    net, exact = Net(), schema.ModelT.InitFromPackedBuf(converted["fp32"].read_bytes())
    net.model = schema.ModelT.InitFromPackedBuf(converted["int8"].read_bytes())
    for own, other in zip(net.model.metadata, exact.metadata, strict=True):  # ai-edge-quantizer keeps the float file's.
        net.model.buffers[own.buffer] = exact.buffers[other.buffer]
    for path, source, first in ((converted["int8"], "onnx", "TFLite's"), (net.write(tmp_path), "keras", "ai-edge")):
        kept = KeptOperators([], [], [], False, litert.describe(path).quantized_afterwards)
        assert next(iter(FORMAT.keep_in_float(kept, source))).startswith(first)


def test_a_file_in_which_only_biases_are_rounded_is_faithful(converted, tmp_path):
    path, source = converted["int8"], converted["fp32"]
    kernels = {name: each for name, each in put_back(opened(path), opened(source)).items() if each.ndim > 1}
    mixed = write(path, tmp_path, activations=every(path, FLOAT), constants=kernels)
    assert paritop.compare(source, mixed).verdict == "pass"
