"""Which files, which tensors, and in what layout."""

import numpy as np
import pytest

from configured import PAIR, check, expect, only, twins, verdicts
from tiny import unary, write

HEADS = "(float[1,4] x) => (float[1,4] {}, float[1,4] {}) {{ {} = Sin(x) {} = Cos(x) }}"


def test_globs_stems_and_ignores(tmp_path):
    for name, op in {"a": "Sin", "b c": "Cos", "d[1]": "Tanh", "old": "Exp"}.items():
        unary(tmp_path / f"src/{name}.onnx", op)
        unary(tmp_path / f"build/x_{name}_1.onnx", op)
    unary(tmp_path / "build/x_a_2.onnx", "Cos")
    unary(tmp_path / "src/e.onnx")
    text = 'ignore = ["*old*"]\n[[pair]]\nsource = "src/*.onnx"\nconverted = "build/x_{stem}_*.onnx"'
    assert verdicts(check(tmp_path, text), "source", "converted") == {
        ("src/a.onnx", "build/x_a_1.onnx"): "pass",
        ("src/a.onnx", "build/x_a_2.onnx"): "fail",
        ("src/b c.onnx", "build/x_b c_1.onnx"): "pass",
        ("src/d[1].onnx", "build/x_d[1]_1.onnx"): "pass",
        ("src/e.onnx", "build/x_e_*.onnx"): "error",
    }


def test_a_glob_of_sources_leaves_out_their_conversions(tmp_path):
    unary(tmp_path / "a.onnx")
    unary(tmp_path / "a_opt.onnx")
    assert verdicts(check(tmp_path, '[[pair]]\nsource = "*.onnx"\nconverted = "{stem}_opt.onnx"')) == {
        "a_opt.onnx": "pass"
    }


def test_rules_for_one_pair_add_up(tmp_path):
    twins(tmp_path, 0.01)
    text = '[[pair]]\nsource = "net.onnx"\nsamples = 3\ntolerance = { rule = "exact" }\n'
    result = only(tmp_path, text + PAIR + 'tolerance = { rule = "decimal", decimal = 1 }')
    assert (result.verdict, result.samples) == ("pass", 3)


def test_output_names_are_obeyed(tmp_path):
    write(tmp_path / "net.onnx", HEADS.format(*"abab"))
    write(tmp_path / "out.onnx", HEADS.format(*"abba"))
    expect(only(tmp_path, PAIR), "fail")
    expect(only(tmp_path, PAIR + "names = { a = 'b', b = 'a' }"), "pass")
    write(tmp_path / "out.onnx", HEADS.format(*"pqpq"))
    expect(only(tmp_path, PAIR + "names = { a = 'q' }"), "fail")


def test_input_names_are_obeyed(tmp_path):
    graph = "(float[1,4] {0}, float[1,4] {1}) => (float[1,4] y) {{ y = Sub({0}, {1}) }}"
    write(tmp_path / "net.onnx", graph.format(*"ab"))
    write(tmp_path / "out.onnx", graph.format(*"pq"))
    expect(only(tmp_path, PAIR + "names = { a = 'p', b = 'q' }"), "pass")
    expect(only(tmp_path, PAIR + "names = { a = 'q', b = 'p' }"), "fail")


@pytest.mark.parametrize(("order", "verdict"), [("ba", "pass"), ("ab", "fail"), ("", "error")])
def test_a_mapping_file_is_obeyed(tmp_path, order, verdict):
    write(tmp_path / "net.onnx", HEADS.format(*"abab"))
    write(tmp_path / "out.onnx", HEADS.format(*"abba"))
    entry = '<map><framework name="node_{0}" output_port_id="{0}"/><IR name="{1}" output_port_id="1"/></map>'
    if order:
        (tmp_path / "out.mapping").write_text(f"<mapping>{''.join(map(entry.format, 'ab', order))}</mapping>")
    expect(only(tmp_path, PAIR + "mapping = 'out.mapping'"), verdict)


def test_a_choice_of_outputs(tmp_path):
    write(tmp_path / "net.onnx", HEADS.format(*"abab"))
    write(tmp_path / "out.onnx", HEADS.format(*"abab").replace("Cos", "Exp"))
    result = only(tmp_path, PAIR + "outputs = ['a']")
    assert result.passed and any("b went unchecked" in note for note in result.notes)
    expect(only(tmp_path, PAIR + "outputs = ['b']"), "fail")


@pytest.mark.parametrize(
    ("body", "side", "verdict"), [("Sin", "Cos", "pass"), ("Tan", "Cos", "fail"), ("Sin", "Tan", "fail")]
)
def test_an_inner_tensor_stands_against_a_model_cut_short(tmp_path, body, side, verdict):
    write(
        tmp_path / "net.onnx",
        "(float[1,4] x) => (float[1,4] y, float[1,4] side) { t = Sin(x) y = Exp(t) side = Cos(x) }",
    )
    write(
        tmp_path / "out.onnx",
        f"(float[1,4] x) => (float[1,4] cut, float[1,4] side) {{ cut = {body}(x) side = {side}(x) }}",
    )
    result = only(tmp_path, PAIR + "names.t = 'cut'")
    assert (result.verdict, {output.source for output in result.outputs}) == (verdict, {"t", "side"})


def permuted_pair(folder, shape, axes, output_too=True):
    """y = a * w + b. The conversion takes `a`, and perhaps gives `y`, transposed by `axes`; `b` stays."""
    w = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    ours, theirs, back = list(shape), [shape[axis] for axis in axes], np.argsort(axes).tolist()
    write(
        folder / "net.onnx", f"(float{ours} a, float{ours} b) => (float{ours} y) {{ p = Mul(a, w) y = Add(p, b) }}", w=w
    )
    last = f"Transpose<perm={list(axes)}>" if output_too else "Identity"
    graph = f"""(float{theirs} a, float{ours} b) => (float{theirs if output_too else ours} y) {{
        t = Transpose<perm={back}>(a) p = Mul(t, w) s = Add(p, b) y = {last}(s)
    }}"""
    write(folder / "out.onnx", graph, w=w)


@pytest.mark.parametrize(
    ("shape", "axes", "output_too"),
    [((1, 2, 3, 4, 5), (0, 3, 4, 1, 2), True), ((1, 3, 3, 3), (0, 1, 3, 2), False), ((3, 3), (1, 0), True)],
)
def test_the_suggested_layouts_make_it_pass(tmp_path, shape, axes, output_too):
    permuted_pair(tmp_path, shape, axes, output_too)
    result = only(tmp_path, PAIR)
    expect(result, "fail", "layouts = ")
    expect(only(tmp_path, PAIR + result.message.rpartition("[[pair]]: ")[2]), "pass")


def test_a_suggestion_keeps_what_is_declared(tmp_path):
    permuted_pair(tmp_path, (1, 2, 3, 4, 5), (0, 3, 4, 1, 2))
    result = only(tmp_path, PAIR + "layouts.a = ['NHWDC', 'NDCHW']")
    expect(result, "fail", "layouts = ")
    expect(only(tmp_path, PAIR + result.message.rpartition("[[pair]]: ")[2]), "pass")


@pytest.mark.parametrize("tensor", "xy")
def test_a_declared_layout_is_obeyed_even_when_wrong(tmp_path, tensor):
    twins(tmp_path, shape="1,3,3,3")
    expect(only(tmp_path, PAIR + f"layouts.{tensor} = ['NCHW', 'NHWC']"), "fail")
    assert not only(tmp_path, PAIR + f"layouts.{tensor} = ['NCW', 'NWC']").passed
