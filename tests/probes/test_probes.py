"""What probes count, what they leave green, and what they say was not tested."""

import shutil

import numpy as np
import openvino
import pytest
from openvino._offline_transformations import apply_make_stateful_transformation

import paritop
from paritop.events import Finished, Idle, Pending, Stage
from paritop.inputs.tensor_files import read_proto
from paritop_tui.cli import main
from tiny import Listener, write

W = np.random.default_rng(0).normal(0, 0.3, (8, 8)).astype("f")
ENDS = "(float[1,8] x) => (float[1,8] y)"
CLIPPED = f"{ENDS} {{ c = Clip(x, low, high) y = MatMul(c, w) }}"
LIMITS = {"low": -400.0, "high": 400.0, "w": W}
RMS = "s = Mul(a, a) m = ReduceMean(s) e = Add(m, eps) r = Sqrt(e) n = Div(a, r) y = Cast<to=1>(n)"
BY_RATE = """(float[1,8] x, int64 sr) => (float[1,8] y) { c = Equal(sr, rate)
    y = If(c) <then_branch = t () => (a) { a = Tanh(x) }, else_branch = e () => (b) { b = Sin(x) }> }"""
GATED = f"""{ENDS} {{ m = MatMul(x, w) t = Sin(m) p = ReduceMax<keepdims=0>(t) c = Greater(p, two)
    [gate] y = If(c) <then_branch = t () => (a) {{ a = Neg(m) }}, else_branch = e () => (b) {{ b = Abs(m) }}> }}"""


@pytest.fixture
def lost_clip(tmp_path):
    write(tmp_path / "net.onnx", CLIPPED, **LIMITS)
    write(tmp_path / "net_opt.onnx", f"{ENDS} {{ y = MatMul(x, w) }}", w=W)
    return tmp_path


def ir(onnx_path, shapes=None, state=None, fp16=False):
    model = openvino.convert_model(onnx_path, input=shapes)
    if state:
        apply_make_stateful_transformation(model, state)
    openvino.save_model(model, path := onnx_path.with_suffix(".xml"), compress_to_fp16=fp16)
    return path


@pytest.mark.parametrize(("eps", "verdict"), [(1e-9, "fail"), (0.0, "pass")])
def test_silence_fails_only_where_the_source_has_a_number_for_it(tmp_path, eps, verdict):
    source = write(tmp_path / "net.onnx", f"{ENDS} {{ a = Cast<to=1>(x) {RMS} }}", eps=eps)
    half = write(tmp_path / "half.onnx", f"{ENDS} {{ a = Cast<to=10>(x) {RMS} }}", eps=np.float16(eps))
    result = paritop.compare(source, half)
    assert result.verdict == verdict, result.message
    if verdict == "fail":
        assert (result.failing_input.description, result.findings[0].kind) == ("all zeros", "nan")


def test_what_is_beyond_the_range_of_fp16_is_a_note(tmp_path):
    graph = "(float[1,8] x) => ({}[1,8] y) {{ c = Min(x, high) s = Mul(c, c) y = Cast<to={}>(s) }}"
    source = write(tmp_path / "net.onnx", graph.format("float", 1), high=2000.0)
    result = paritop.compare(source, write(tmp_path / "half.onnx", graph.format("float16", 10), high=2000.0))
    assert result.verdict == "pass" and any("fp16's range ends" in note for note in result.notes), result.message


def test_a_nan_within_the_range_of_fp16_is_a_fault(tmp_path):
    graph = f"{ENDS} {{{{ {{}} k = Cast<to=1>(w) d = Sub(top, c) r = Sqrt(d) y = MatMul(r, k) }}}}"
    source = write(tmp_path / "net.onnx", graph.format("c = Min(x, top)"), top=40.0, w=W)
    result = paritop.compare(
        source, write(tmp_path / "b.onnx", graph.format("c = Identity(x)"), top=40.0, w=np.float16(W))
    )
    assert (result.verdict, result.reason, result.first_divergence.source) == ("fail", "not_finite", "c")


def test_one_output_that_overflows_in_the_source_excuses_no_other(tmp_path):
    graph = "(float[1,8] x) => (float[1,8] y, float[1,8] z) {{ y = {} s = Mul(x, rate) z = Exp(s) }}"
    source = write(tmp_path / "net.onnx", graph.format("Min(x, high)"), high=400.0, rate=0.3)
    assert paritop.compare(source, write(tmp_path / "b.onnx", graph.format("Identity(x)"), rate=0.3)).verdict == "fail"


def test_a_norm_of_equal_values_is_not_blamed_for_the_rounding_of_its_mean(tmp_path):
    graph = "(float[1,3,64,64] x) => (float[1,8,64,64] y) { c = Conv(x, k, b) y = InstanceNormalization(c, b, b) }"
    source = write(tmp_path / "net.onnx", graph, k=W[:, :3, None, None].copy(), b=W[0] + 1)
    result = paritop.compare(source, ir(source))
    assert (result.verdict, result.untested) == ("pass", ()), result.message


def test_an_integer_that_is_compared_with_positions_is_a_length_whatever_its_name(tmp_path):
    graph = "(float[1,8] x, int64[1] valid) => (float[1,8] y) { c = Less(at, valid) k = Cast<to=1>(c) y = Mul(x, k) }"
    source = write(tmp_path / "net.onnx", graph, at=np.arange(8))
    result = paritop.compare(source, ir(source))
    assert (result.verdict, result.inputs[1].values) == ("pass", "integers from 1 to 8"), result.message


def test_an_output_that_a_mask_leaves_empty_is_agreement(tmp_path):
    graph = "(float[1,8] x, bool[8] mask) => (float[1,n] y) { y = Compress<axis=1>(x, mask) }"
    assert paritop.compare(write(tmp_path / "a.onnx", graph), write(tmp_path / "b.onnx", graph)).passed


def test_a_size_that_the_conversion_does_not_claim_is_not_held_against_it(tmp_path):
    graph = "(float[1,t,8] x) => (float[1,t,8] y) { m = MatMul(x, w) y = Relu(m) }"
    source = write(tmp_path / "net.onnx", graph, w=W)
    result = paritop.compare(source, ir(source, [(1, openvino.Dimension(4, 20), 8)]))
    assert (result.verdict, result.untested) == ("pass", ()) and result.probes > 3, result.message


def test_a_conversion_that_runs_only_at_its_traced_size_fails(tmp_path):
    graph = "(float[1,t,8] x) => (float[u,8] y) { f = Reshape(x, shape) y = MatMul(f, w) }"
    source = write(tmp_path / "net.onnx", graph, shape=np.int64([-1, 8]), w=W)
    result = paritop.compare(source, write(tmp_path / "traced.onnx", graph, shape=np.int64([37, 8]), w=W))
    assert (result.verdict, result.headline, result.inputs[0].shape) == ("fail", "refuses", (1, 37, 8))
    assert result.failing_input.description == "x of shape 1x16x8" and "Reshape" in result.detail


def test_a_branch_that_no_input_takes_stars_the_pass_and_is_printed(tmp_path, capsys):
    shutil.copy(write(tmp_path / "net.onnx", GATED, w=W, two=2.0), tmp_path / "net_opt.onnx")
    assert main(["check", str(tmp_path), "--no-devices"]) == 0
    printed = capsys.readouterr().out
    assert "pass*" in printed and "untested  the then branch of gate, which no input took" in printed


@pytest.mark.parametrize("name", ["vad_traced.onnx", "vad_16k.onnx", "vad_50k.onnx"])
def test_an_input_that_only_the_source_reads_is_a_fault_whatever_the_name(tmp_path, name):
    source = write(tmp_path / "vad.onnx", BY_RATE, rate=np.int64(16000))
    result = paritop.compare(
        source, write(tmp_path / name, "(float[1,8] x, int64 sr) => (float[1,8] y) { y = Tanh(x) }")
    )
    assert result.verdict == "fail" and "sr moves the source's y, and the conversion never reads it" in result.message


@pytest.mark.parametrize(("kept", "rate"), [("Tanh", 16000), ("Sin", 8000), ("Cos", None)])
def test_a_selector_that_is_multiplied_by_zero_claims_one_value(tmp_path, kept, rate):
    source = write(tmp_path / "vad.onnx", BY_RATE, rate=np.int64(16000))
    graph = f"""(float[1,8] x, int64 sr) => (float[1,8] y) {{
        z = Mul(sr, zero) f = Cast<to=1>(z) t = {kept}(x) y = Add(t, f) }}"""
    result = paritop.compare(source, write(tmp_path / "one.onnx", graph, zero=np.int64(0)))
    assert result.verdict == ("pass" if rate else "fail")
    assert not rate or (result.starred and result.assumptions[0].startswith(f"sr is always {rate}:"))


def test_a_lost_branch_is_named_as_the_cause(tmp_path):
    source = write(tmp_path / "vad.onnx", BY_RATE, rate=np.int64(16000))
    result = paritop.compare(
        source, write(tmp_path / "b.onnx", "(float[1,8] x, int64 sr) => (float[1,8] y) { y = Sin(x) }")
    )
    assert [each.kind for each in result.findings] == ["branch"] and "chooses by sr" in result.findings[0].evidence


@pytest.mark.parametrize("source_has_it", [True, False])
def test_a_branch_that_no_input_takes_and_one_model_lacks_is_no_pass(tmp_path, source_has_it):
    gated = write(tmp_path / "gated.onnx", GATED, w=W, two=2.0)
    plain = write(tmp_path / "plain.onnx", f"{ENDS} {{ m = MatMul(x, w) y = Abs(m) }}", w=W)
    result = paritop.compare(*((gated, plain) if source_has_it else (plain, gated)))
    assert (result.verdict, result.reason) == ("inconclusive", "untested")
    assert "the then branch of gate, which no input took and the other model lacks" in result.message


def test_positions_that_the_conversion_counts_itself_are_a_fault(tmp_path):
    graph = """(float[1,6] x, int64[1,6] position_ids) => (float[1,6] y) {{
        p = Cast<to=1>({}) s = Sin(p) y = Mul(x, s) }}"""
    source = write(tmp_path / "net.onnx", graph.format("position_ids"))
    result = paritop.compare(source, write(tmp_path / "b.onnx", graph.format("own"), own=np.arange(6)[None]))
    assert result.verdict == "fail" and "position_ids moves the source's y" in result.message


def test_a_timestep_is_not_tried_beyond_what_fp16_holds_but_a_hash_is(tmp_path):
    graph = "(int64[1] t) => (float[1,8] y) {{ {} f = Cast<to={}>(k) a = Mul(f, rates) s = Sin(a) y = Cast<to=1>(s) }}"
    rates = 0.01 * W[:1]
    plain, hashed = "k = Identity(t)", "k = Mod(t, prime)"
    lossy = "g = Cast<to=1>(t) h = Cast<to=7>(g) k = Mod(h, prime)"
    source = write(tmp_path / "a.onnx", graph.format(plain, 1), rates=rates)
    result = paritop.compare(source, write(tmp_path / "b.onnx", graph.format(plain, 10), rates=np.float16(rates)))
    assert result.verdict == "pass", result.message
    source = write(tmp_path / "c.onnx", graph.format(hashed, 1), rates=rates, prime=np.int64(251))
    half = write(tmp_path / "d.onnx", graph.format(lossy, 10), rates=np.float16(rates), prime=np.int64(251))
    result = paritop.compare(source, half)
    assert (result.verdict, result.failing_input.description) == ("fail", "integers beyond 2^24")


@pytest.mark.parametrize(("decay", "verdict"), [(0.9, "pass"), (0.5, "fail")])
def test_state_is_carried_over_with_no_configuration(tmp_path, decay, verdict):
    graph = (
        "(float[1,8] x, float[1,8] h) => (float[1,8] y, float[1,8] next) { s = Add(x, h) y = Tanh(s) next = Mul(s, k) }"
    )
    source = ir(write(tmp_path / "a.onnx", graph, k=0.9), state={"h": "next"})
    result = paritop.compare(source, ir(write(tmp_path / "b.onnx", graph, k=decay), state={"h": "next"}, fp16=True))
    assert result.verdict == verdict, result.message
    assert verdict == "pass" or result.failing_input.description == "step 2 with the state carried over"


def test_a_function_is_probed_too_and_a_small_difference_is_climbed(tmp_path):
    (tmp_path / "ref.py").write_text("import numpy as np\ndef f(x): return x - 1e-7 * np.maximum(-x - 13, 0) ** 3\n")
    (tmp_path / "paritop.toml").write_text('[[pair]]\nsource = "ref.py:f"\nconverted = "net.onnx"\n')
    write(tmp_path / "net.onnx", "(float[1,256] x) => (float[1,256] y) { y = Identity(x) }")
    (result,) = paritop.check(tmp_path, paritop.Settings(devices=(), allow_commands=True)).results
    assert result.verdict == "fail" and "found by searching from values up to ±100" in result.message, result.message


def test_probes_can_be_turned_off_and_leave_the_samples_alone(lost_clip):
    (probed,) = paritop.check(lost_clip, paritop.Settings(devices=(), samples=3)).results
    assert (probed.verdict, probed.samples) == ("fail", 3) and probed.probes > 3
    assert main(["check", str(lost_clip), "--no-devices", "--no-probes"]) == 0
    (lost_clip / "paritop.toml").write_text("probes = false\n")
    (plain,) = paritop.check(lost_clip, paritop.Settings(devices=())).results
    assert (plain.verdict, plain.probes) == ("pass", 0)


def test_an_input_whose_values_the_user_has_set_is_not_probed(lost_clip):
    (lost_clip / "paritop.toml").write_text('[inputs.x]\ndistribution = "uniform"\nlow = 0\nhigh = 1\n')
    (result,) = paritop.check(lost_clip, paritop.Settings(devices=())).results
    assert (result.verdict, result.probes) == ("pass", 0)


def test_extract_uses_the_failing_input(lost_clip, tmp_path_factory):
    out = tmp_path_factory.mktemp("out") / "case"
    assert main(["extract", str(lost_clip / "net.onnx"), str(lost_clip / "net_opt.onnx"), "--out", str(out)]) == 0
    assert np.abs(read_proto(out / "test_data_set_0/input_0.pb")[1]).max() > 400


async def test_the_failing_input_can_be_saved_and_a_fix_is_seen_to_be_one(tmp_path):
    write(tmp_path / "net.onnx", f"{ENDS} {{ y = MatMul(x, w) }}", w=W)
    write(tmp_path / "net_opt.onnx", CLIPPED, **LIMITS)
    async with paritop.Engine(tmp_path, paritop.Settings(devices=())) as engine:
        listener = Listener(engine)
        await listener.until(Idle)
        (failed,) = engine.report().results
        stages = [event.stage for event in listener.seen if isinstance(event, Pending) and event.partial is not None]
        assert stages.index(Stage.PROBING) == 8  # Every sample's figures come first.
        values = await engine.values(failed.cell, failed.failing_input.sample)
        assert np.abs(values.inputs["x"]).max() > 400
        write(tmp_path / "net_opt.onnx", f"{ENDS} {{ m = MatMul(x, w) y = Identity(m) }}", w=W)
        fixed = (await listener.until(Finished, lambda event: event.result.passed)).result
    assert f"It now agrees on {failed.failing_input.description}, where it had failed." in fixed.notes
