import itertools
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from configured import PAIR, check, expect, only, twins, verdicts
from paritop.config import schema
from paritop.core.counterparts import MatchedBy, OutputMapping
from paritop.core.layouts import SAME
from paritop.core.model import Precision
from paritop.core.tensors import spec_of
from paritop.inputs.masks import AttentionMask
from paritop.verdict.default_rule import VerdictContext
from paritop.verdict.output_checker import OutputChecker
from tiny import SAMPLES, write

LOOSE, TIGHT = "{ rule = 'decimal', decimal = 1 }", "{ rule = 'exact' }"


@pytest.mark.parametrize(
    ("rule", "loose", "tight"),
    [
        ("default", "db = 5", "db = 80"),
        ("allclose", "atol = 2e-3", "atol = 5e-4"),
        ("openvino", "eps = 2e-3", "eps = 5e-4"),
        ("decimal", "decimal = 3", "decimal = 4"),
        ("snr", "db = 20", "db = 70"),
        ("cosine", "min = 0.99", "min = 0.99999999"),
    ],
)
def test_each_rule_draws_its_line(tmp_path, rule, loose, tight):
    twins(tmp_path, 1e-3)
    for limit, verdict in ((loose, "pass"), (tight, "fail")):
        result = only(tmp_path, PAIR + f"tolerance = {{ rule = '{rule}', {limit} }}")
        assert (result.verdict, result.outputs[0].tolerance.rule) == (verdict, rule)


LEVELS = [
    ("folder", "tolerance"),
    ("folder", "precision_tolerance.fp32"),
    ("pair", "tolerance"),
    ("pair", "precision_tolerance.fp32"),
    ("folder", "output_tolerance.y"),
    ("pair", "output_tolerance.y"),
]


@pytest.mark.parametrize("nearest", range(len(LEVELS)))
@pytest.mark.parametrize(("winner", "others", "verdict"), [(LOOSE, TIGHT, "pass"), (TIGHT, LOOSE, "fail")])
def test_the_nearest_tolerance_wins(tmp_path, nearest, winner, others, verdict):
    twins(tmp_path, 1e-3)
    lines = {"folder": "", "pair": ""}
    for index, (level, key) in enumerate(LEVELS[: nearest + 1]):
        lines[level] += f"{key} = {winner if index == nearest else others}\n"
    expect(only(tmp_path, lines["folder"] + PAIR + lines["pair"]), verdict)


def test_a_tolerance_for_one_precision_leaves_the_others(tmp_path):
    for name in ("digits.onnx", "digits_fp16.onnx", "digits_int8.onnx"):
        shutil.copy(SAMPLES / "digits" / name, tmp_path)
    report = check(tmp_path, f"precision_tolerance.fp16 = {TIGHT}")
    assert verdicts(report) == {"digits_fp16.onnx": "fail", "digits_int8.onnx": "pass"}


def test_only_int8_has_broader_keys():
    broader = {each.value: each.keys[1:] for each in Precision if each.keys != (each.value,)}
    assert broader == {"int8_weights": ("int8",), "int8_dynamic": ("int8_weights", "int8")}


def test_a_tolerance_for_one_output_leaves_the_others(tmp_path):
    graph = "(float[1,4] x) => (float[1,4] a, float[1,4] b) { a = Add(x, by) b = Sub(x, by) }"
    write(tmp_path / "net.onnx", graph, by=0.0)
    write(tmp_path / "out.onnx", graph, by=0.01)
    result = only(tmp_path, PAIR + f"output_tolerance.a = {LOOSE}")
    assert [output.verdict for output in result.outputs] == ["pass", "fail"]


def test_no_rule_passes_a_constant(tmp_path):
    for name in ("net", "out"):
        write(tmp_path / f"{name}.onnx", "(float[1,4] x) => (float[1,4] y) { y = Sub(x, x) }")
    expect(only(tmp_path, PAIR + f"tolerance = {TIGHT}"), "inconclusive")


def passes(rule, a, b, precision=Precision.FP32):
    link = OutputMapping(spec_of("y", a), spec_of("y", b), SAME, MatchedBy.NAME)
    judge = OutputChecker(link, rule, VerdictContext(precision=precision, recorded=True))
    judge.add(0, ({"y": a}, {"y": b}), False, AttentionMask())
    return judge.judged("").by_outputs.verdict == "pass"


@st.composite
def tensors(draw):
    random = np.random.default_rng(draw(st.integers(0, 9999)))
    a = random.normal(size=6) * 10.0 ** draw(st.integers(-4, 3))
    return a, a + random.normal(size=6) * 10.0 ** draw(st.integers(-9, 0))


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(tensors(), st.integers(1, 7))
def test_each_rule_is_its_definition(pair, digits):
    (a, b), eps = pair, 10.0**-digits
    error = abs(a - b)

    def openvino(eps):
        return ((error < eps) | (error < eps * np.maximum(abs(a), abs(b)))).all()

    assert passes(schema.AllCloseTolerance(rtol=eps, atol=eps / 10), a, b) == np.allclose(b, a, rtol=eps, atol=eps / 10)
    assert passes(schema.OpenVinoTolerance(eps=eps), a, b) == openvino(eps)
    assert passes(schema.OpenVinoTolerance(), a, b) == openvino(1e-4)
    assert passes(schema.OpenVinoTolerance(), a, b, Precision.FP16) == openvino(5e-2)
    assert passes(schema.DecimalTolerance(decimal=digits), a, b) == (error < 1.5 * eps).all()
    assert passes(schema.SnrTolerance(db=20 * digits), a, b) == (np.linalg.norm(error) <= eps * np.linalg.norm(a))
    assert passes(schema.CosineTolerance(min=1 - eps), a, b) == (
        a @ b / np.linalg.norm(a) / np.linalg.norm(b) >= 1 - eps
    )
    a, b = a.astype(np.float32), b.astype(np.float32)
    assert passes(schema.ExactTolerance(), a, b) == (a.tobytes() == b.tobytes())


RULES = [
    schema.AllCloseTolerance(),
    schema.OpenVinoTolerance(),
    schema.DecimalTolerance(3),
    schema.SnrTolerance(20),
    schema.CosineTolerance(0.9),
    schema.ExactTolerance(),
]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_no_rule_overlooks_nan_or_infinity(rule):
    special = [1.0, np.nan, np.inf, -np.inf]
    for first, second in itertools.permutations(special, 2):
        assert not passes(rule, np.float32([1, 2, first]), np.float32([1, 2, second])), (first, second)


def test_the_edges_of_the_definitions():
    assert not passes(schema.DecimalTolerance(3), *[np.float32([1, np.nan])] * 2)
    assert not passes(schema.ExactTolerance(), np.float32([0.0]), np.float32([-0.0]))
    assert not passes(schema.ExactTolerance(), np.float32([1]), np.float16([1]))
    assert not passes(schema.CosineTolerance(0.5), np.float32([1, 2]), np.float32([0, 0]))
