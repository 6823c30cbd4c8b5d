"""Faults that only some inputs show. Each is a few operators around a network, written once right and once wrong."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import helper, parser

from faults.cases import Case, Fault
from faults.converters import Converter

_ADD_OFFSET = "fed_0 = Add(in_0, offset)"
_MEAN_OF = "offset = ReduceMean<keepdims=0>({})"
_FLOAT, _INT = "Constant<value=float {{{}}}>()".format, "Constant<value=int64 {{{}}}>()".format
_INTS = "Constant<value=int64[1] {{{}}}>()".format


@dataclass(frozen=True)
class Feature:
    """In ONNX's text syntax. The network's inputs are in_0, in_1 and so on, and it is fed fed_0, fed_1 and so on."""

    name: str
    before: str
    right: str
    wrong: str
    """`before` or `after` has `right`, and this takes its place in the faulty conversion."""
    inputs: str = ""
    """Further ones."""
    after: str = "y = Identity(raw)"
    takes_ids: bool = False
    only_for: str = ""
    """The converters whose names start so. OpenVINO has no int64 arithmetic, so it cannot be right on large ones."""


def _branch(condition: str, then: str, otherwise: str) -> str:
    bodies = (
        f"{way}_branch = {way} () => ({way}_x) {{ {way}_k = {_FLOAT(factor)} {way}_x = Mul(in_0, {way}_k) }}"
        for way, factor in (("then", then), ("else", otherwise))
    )
    return f"{condition} fed_0 = If(taken) <{', '.join(bodies)}>"


FEATURES = (
    Feature(
        "silence",
        f"e = {_FLOAT(1e-12)} s = Mul(in_0, in_0) m = ReduceMean(s) v = Add(m, e) r = Sqrt(v) fed_0 = Div(in_0, r)",
        "Add(m, e)",
        "Identity(m)",
    ),
    Feature(
        "at a threshold",
        f"t = {_FLOAT(0.75)} z = {_FLOAT(0)} c = GreaterOrEqual(in_0, t) fed_0 = Where(c, z, in_0)",
        "GreaterOrEqual",
        "Greater",
        only_for="ort-optimised openvino",
    ),
    Feature(
        "rounding of halves",
        f"h = {_FLOAT(0.5)} up = Add(in_0, h) r = Round(in_0) fed_0 = Sub(in_0, r)",
        "Round(in_0)",
        "Floor(up)",
        only_for="ort-optimised openvino",
    ),
    Feature(
        "lost clip",
        f"lo = {_FLOAT(-300.0)} hi = {_FLOAT(300)} k = {_FLOAT(0.03)} c = Clip(in_0, lo, hi) fed_0 = Mul(c, k)",
        "Clip(in_0, lo, hi)",
        "Identity(in_0)",
    ),
    Feature(
        "branch on the mean",
        _branch(f"t = {_FLOAT(-40.0)} m = ReduceMean<keepdims=0>(in_0) taken = Less(m, t)", "0.02", "1"),
        "{0.02}",
        "{-0.02}",
    ),
    Feature(
        "branch on the energy",
        _branch(
            f"t = {_FLOAT(1e5)} s = Mul(in_0, in_0) m = ReduceMean<keepdims=0>(s) taken = Greater(m, t)", "0.002", "1"
        ),
        "{0.002}",
        "{0.001}",
        only_for="ort-optimised openvino",
    ),
    Feature(
        "branch on a rate",
        _branch(f"k = {_INT(16000)} taken = Equal(rate, k)", "1", "0.5"),
        "{0.5}",
        "{2}",
        "int64 rate",
    ),
    Feature(
        "loop of no trips",
        f"one = {_INT(1)} go = Constant<value=bool {{1}}>() trips = Identity(count) start = {_FLOAT(1)} "
        "offset = Loop(trips, go, start) <body = b (int64 i, bool c, float a) => (bool d, float z) "
        f"{{ d = Identity(c) z = Cos(a) }}> {_ADD_OFFSET}",
        "Identity(count)",
        "Max(count, one)",
        "int64 count",
    ),
    Feature(
        "large integers",
        f"k = {_INT(7)} f = Cast<to=1>(key) g = Cast<to=7>(f) m = Mod(key, k) o = Cast<to=1>(m) "
        f"{_MEAN_OF.format('o')} {_ADD_OFFSET}",
        "Mod(key, k)",
        "Mod(g, k)",
        "int64[1,4] key",
        only_for="ort-optimised ort-dynamic",
    ),
    Feature(
        "traced length",
        f"a = {_INTS(1)} b = {_INTS(1000000)} cut = Slice(frames, a, b, a) {_MEAN_OF.format('cut')} {_ADD_OFFSET}",
        "{1000000}",
        "{100}",
        "float[1,t,4] frames",
    ),
    Feature(
        "traced batch",
        f"s = Constant<value=int64[2] {{-1,6}}>() flat = Reshape(items, s) {_MEAN_OF.format('flat')} {_ADD_OFFSET}",
        "{-1,6}",
        "{1,6}",
        "float[n,2,3] items",
    ),
    Feature(
        "odd length",
        f"p = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>(frames) {_MEAN_OF.format('p')} {_ADD_OFFSET}",
        "ceil_mode=1",
        "ceil_mode=0",
        "float[1,4,t] frames",
    ),
    Feature(
        "full length",
        f"at = Constant<value=int64[12] {{0,1,2,3,4,5,6,7,8,9,10,11}}>() most = {_INT(11)} n = Identity(length) "
        f"c = Less(at, n) k = Cast<to=1>(c) kept = Mul(frames, k) offset = ReduceSum<keepdims=0>(kept) {_ADD_OFFSET}",
        "Identity(length)",
        "Min(length, most)",
        "float[1,12] frames, int64[1] length",
    ),
    Feature(
        "padding id",
        f"z = {_INT(0)} c = Greater(in_0, z) k = Cast<to=7>(c) fed_1 = Mul(in_1, k)",
        "Mul(in_1, k)",
        "Identity(in_1)",
        takes_ids=True,
    ),
    Feature(
        "named id",
        f"sep = {_INT(102)} other = {_INT(103)} c = Equal(in_0, sep) fed_0 = Where(c, other, in_0)",
        "Where(c, other, in_0)",
        "Identity(in_0)",
        takes_ids=True,
    ),
    Feature(
        "padding on the left",
        f"one = {_INT(1)} ones = Max(in_1, one) at = CumSum(ones, one) n = ReduceSum(in_1) c = LessOrEqual(at, n) "
        "fed_1 = Identity(in_1)",
        "Identity(in_1)",
        "Cast<to=7>(c)",
        takes_ids=True,
    ),
    Feature(
        "all padding",
        "",
        "Max(n, one)",
        "Identity(n)",
        after=f"one = {_FLOAT(1)} k = Cast<to=1>(in_1) n = ReduceSum(k) d = Max(n, one) y = Div(raw, d)",
        takes_ids=True,
    ),
)


def suits(feature: Feature, network: Path) -> bool:
    first = onnx.load(network, load_external_data=False).graph.input[0]
    return feature.takes_ids == (first.type.tensor_type.elem_type == onnx.TensorProto.INT64)


def build(network: Path, feature: Feature, converter: Converter, faulty: bool, folder: Path) -> Case:
    folder.mkdir(parents=True)
    onnx.save(_around(onnx.load(network), feature, faulty=False), source := folder / "source.onnx")
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(_around(onnx.load(network), feature, faulty), given := Path(scratch, "model.onnx"))
        converted = converter.convert(given, (), folder)
    fault = Fault(feature.name, []) if faulty else None
    return Case(str(source), str(converted), fault)


def _around(model: onnx.ModelProto, feature: Feature, faulty: bool) -> onnx.ModelProto:
    graph = model.graph
    before, after = (
        each.replace(feature.right, feature.wrong) if faulty else each for each in (feature.before, feature.after)
    )
    before += "".join(f" fed_{at} = Identity(in_{at})" for at in range(len(graph.input)) if f"fed_{at} =" not in before)
    front, back = (parser.parse_graph(f"g ({feature.inputs}) => () {{ {each} }}") for each in (before, after))
    outer = {f"in_{at}": each.name for at, each in enumerate(graph.input)}
    inner = {each.name: f"fed_{at}" for at, each in enumerate(graph.input)} | {graph.output[0].name: "raw"}
    nodes = [*_renamed(front, outer), *_renamed(graph, inner), *_renamed(back, outer)]
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    output.type.CopyFrom(graph.output[0].type)
    whole = helper.make_graph(nodes, graph.name, [*graph.input, *front.input], [output], graph.initializer)
    return helper.make_model(whole, opset_imports=model.opset_import, ir_version=model.ir_version)


def _renamed(graph: onnx.GraphProto, names: dict[str, str]) -> list[onnx.NodeProto]:
    for node in graph.node:
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
        node.name = node.name or f"{node.op_type}_{node.output[0]}"
        for field in node.attribute:
            _renamed(field.g, names)
    return list(graph.node)
