"""Every threshold is reached, however many inputs or columns there are."""

import numpy as np
import pytest

from configured import expect, only
from tiny import write


def table(columns, strict=None):
    """Each column has a marker for a missing value, and a clip."""
    inputs = ", ".join(f"float[1,1] c{at}" for at in range(columns))
    steps = " ".join(
        f"m{at} = {'Less' if at == strict else 'LessOrEqual'}(c{at}, missing) f{at} = Where(m{at}, zero, c{at}) "
        f"g{at} = Clip(f{at}, low, high)"
        for at in range(columns)
    )
    return f"({inputs}) => (float[1,1] y) {{ {steps} y = Sum({', '.join(f'g{at}' for at in range(columns))}) }}"


@pytest.mark.parametrize(("columns", "strict"), [(12, 11), (90, 89), (90, None)])
def test_the_last_of_many_inputs_is_probed_too(tmp_path, columns, strict):
    constants = {"missing": -999.0, "zero": 0.0, "low": -5.0, "high": 7.0}
    write(tmp_path / "net.onnx", table(columns), **constants)
    write(tmp_path / "net_opt.onnx", table(columns, strict), **constants)
    result = only(tmp_path)
    if strict is None:  # Alone, they would take over 1,100 runs.
        assert (result.verdict, result.untested) == ("pass", ()) and result.probes < 300
    else:
        expect(result, "fail", f"On exactly -999 in c{strict},")


@pytest.mark.parametrize("column", range(4))
def test_each_column_meets_each_threshold(tmp_path, column):
    graph = """(float[1,4] x) => (float[1,4] y) {{ one = Gather<axis=1>(x, column) c = {}(one, edge)
        k = Cast<to=1>(c) y = Mul(x, k) }}"""
    for name, test in (("net", "GreaterOrEqual"), ("net_opt", "Greater")):
        write(tmp_path / f"{name}.onnx", graph.format(test), column=np.int64([column]), edge=0.25)
    expect(only(tmp_path), "fail", "exactly 0.25")


def test_a_row_of_bucket_edges_is_reached(tmp_path):
    graph = "(float[1,1] x) => (float[1,1] y) {{ c = {}(x, edges) k = Cast<to=1>(c) y = ReduceSum(k) }}"
    for name, test in (("net", "GreaterOrEqual"), ("net_opt", "Greater")):
        write(tmp_path / f"{name}.onnx", graph.format(test), edges=np.arange(30, dtype="f") * 0.37 + 0.11)
    expect(only(tmp_path), "fail", "exactly 0.11")


@pytest.mark.parametrize(
    "condition",
    [
        "s = Sub(top, x) c = Less(s, low)",
        "s = Div(x, stds) c = Greater(s, low)",
        "a = Greater(x, top) n = Neg(z) b = Greater(n, top) c = And(a, b)",
        "c = IsNaN(x)",
    ],
)
def test_a_lost_condition_on_values_is_reached(tmp_path, condition):
    graph = "(float[1,8] x, float[1,8] z) => (float[1,8] y) {{ {} t = Tanh(k) u = Tanh(z) y = Add(t, u) }}"
    constants = {"top": 700.0, "low": 4.0, "zero": 0.0, "stds": np.linspace(900, 4000, 8, dtype="f")}
    write(tmp_path / "net.onnx", graph.format(f"{condition} k = Where(c, zero, x)"), **constants)
    write(tmp_path / "net_opt.onnx", graph.format("k = Identity(x)"))
    result = only(tmp_path)
    assert result.verdict == "fail" and result.failing_input.sample == result.samples, result.message
