"""Operators that are the source's own are not run again, and nothing that differs passes for one of them."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from configured import HOST_ONLY, PAIR, configure, only
from converting import (
    KERNELS,
    ROWS,
    TWO_LAYERS,
    assert_cleared,
    blamed,
    checked,
    dynamic,
    fp16,
    int8,
    model,
    normal,
    save_pair,
)
from paritop import Engine
from paritop.backends.model_server import ModelServer
from paritop.backends.onnxruntime.backend import BACKEND
from paritop.core.definitions import structural_hash
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.wire import Message, MessageKind
from paritop.runners.runner import Runner
from tiny import Listener

CONSTANTS = KERNELS | {"ut": KERNELS["u"].T.copy(), "b": normal(64), "ids": np.arange(64), "yes": np.array(True)}
BRANCH = """If(yes) <then_branch = t () => (float[8,64] p) { p = Tanh(a) },
    else_branch = e () => (float[8,64] q) { q = Neg(a) }>"""


def hash_of(tmp_path, body, **constants):
    path = tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx"
    onnx.save(model(f"{ROWS} {{ {body} }}", **CONSTANTS | constants), path)
    return structural_hash(BACKEND.inspect(path, "", RuntimeOptions()).definitions(), ["y"], {"x": "x"})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("[one] a = MatMul(x, u) y = Relu(a)", "[other] z = MatMul(x, u) y = Relu(z)"),
        ("y = Relu(x)", "a = Identity(x) c = Cast<to=1>(a) y = Relu(c)"),
        ("y = Gemm<transB=1>(x, ut, b)", "a = MatMul(x, u) y = Add(a, b)"),
        ("y = HardSigmoid<alpha=0.1, beta=0.4>(x)", "y = HardSigmoid<beta=0.4, alpha=0.1>(x)"),
    ],
)
def test_what_computes_alike_has_one_hash(tmp_path, first, second):
    assert hash_of(tmp_path, first) == hash_of(tmp_path, second) is not None


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y = MatMul(x, u)", "y = MatMul(x, ut)"),
        ("y = Gemm<transB=1>(x, u, b)", "y = Gemm(x, u, b)"),
        ("y = Gemm<beta=0.5>(x, u, b)", "y = Gemm(x, u, b)"),
        ("y = Gemm(x, u)", "y = Gemm(x, u, b)"),
        ("y = Sub(x, b)", "y = Sub(b, x)"),
        ("y = Softmax<axis=0>(x)", "y = Softmax<axis=1>(x)"),
        ("y = Clip(x, , half)", "y = Clip(x, half)"),
        ("y, z = Split<num_outputs=2>(x)", "z, y = Split<num_outputs=2>(x)"),
        ("a = Cast<to=7>(x) y = Cast<to=1>(a)", "y = Identity(x)"),
        ("a = Cast<to=10>(x) y = Cast<to=1>(a)", "y = Identity(x)"),
        ("a = Cast<to=1>(ids) y = Div(a, a)", "y = Div(ids, ids)"),
    ],
)
def test_what_computes_otherwise_has_another(tmp_path, first, second):
    assert hash_of(tmp_path, first, half=0.5) != hash_of(tmp_path, second, half=0.5)


def test_one_bit_of_a_mapped_kernel_changes_the_hash(tmp_path):
    changed = KERNELS["u"].copy()
    changed[-1, -1] = np.nextafter(changed[-1, -1], np.float32(1))
    assert hash_of(tmp_path, "y = MatMul(x, u)") != hash_of(tmp_path, "y = MatMul(x, u)", u=changed)


@pytest.mark.parametrize("body", ["y = RandomNormalLike(x)", "a = Relu(x) y = " + BRANCH])
def test_noise_and_branches_have_no_hash(tmp_path, body):
    assert hash_of(tmp_path, body) is None


def test_a_fault_inside_a_loop_is_not_taken_for_the_sources_own(tmp_path):
    def network(step):
        loop = f"""Loop(twice, yes, a) <body = g (int64 i, bool on, float[8,64] s) => (bool go, float[8,64] n)
            {{ go = Identity(on) n = {step}(s) }}>"""
        graph = f"{ROWS} {{ a = MatMul(x, u) [repeat] t = {loop} y = MatMul(t, v) }}"
        return model(graph, **CONSTANTS, twice=np.array(2))

    assert blamed(checked(tmp_path, network("Tanh"), network("Sin"))) == "repeat"


def test_the_layers_behind_a_fault_are_aligned_by_structure(tmp_path):
    graph = ROWS + " { [first] a = MatMul(x, u) t = Tanh(a) s = MatMul(t, v) r = Relu(s) y = MatMul(r, v) }"
    source, wrong = model(graph, **KERNELS), model(graph, **KERNELS | {"u": CONSTANTS["ut"]})
    result = checked(tmp_path, source, wrong, fp16)
    assert blamed(result) == "first"
    layers = {each.source: (each.match, each.own_snr_db > 100) for each in result.layers}
    assert layers == {"a": ("by structure", False), "y": ("as an output", True)} | dict.fromkeys(
        "tsr", ("by structure", True)
    )


def test_swapped_operands_of_a_sum_are_not_aligned_by_their_places(tmp_path):
    graph = ROWS + " {{ [first] a = MatMul(x, u) p = Tanh(a) q = Sin(a) s = Add({}) y = MatMul(s, v) }}"
    source = model(graph.format("p, q"), **KERNELS)
    result = checked(tmp_path, source, model(graph.format("q, p"), **KERNELS | {"u": CONSTANTS["ut"]}))
    assert blamed(result) == "first"
    assert all(each.converted == each.source for each in result.layers)


@pytest.mark.parametrize("convert", [fp16, dynamic])
def test_a_scale_moved_from_queries_to_keys_is_no_fault(tmp_path, convert):
    scores = "q = MatMul(x, u) k = MatMul(x, v) t = Transpose(k) s = MatMul(q, t)"
    graph = f"{ROWS} {{ {scores} p = Softmax(s) y = MatMul(p, x) }}"
    moved = model(graph, u=KERNELS["u"] / 8, v=KERNELS["v"] * 8)
    result = checked(tmp_path, model(graph, **KERNELS), moved, convert)
    assert_cleared(result)
    assert {"q", "k", "t"}.isdisjoint(each.source for each in result.layers)


@pytest.mark.parametrize("is_undone", [True, False])
def test_a_slight_scale_on_the_queries_is_a_fault_unless_the_keys_undo_it(tmp_path, is_undone):
    scores = "[queries] q = MatMul(x, u) k = MatMul(x, v) t = Transpose(k) s = MatMul(q, t)"
    graph, scales = f"{ROWS} {{ {scores} p = Softmax(s) y = MatMul(p, x) }}", np.exp(normal(64, spread=0.05))
    moved = model(graph, u=KERNELS["u"] * scales, v=KERNELS["v"] / scales if is_undone else KERNELS["v"] * scales)
    result = checked(tmp_path, model(graph, **KERNELS), moved, dynamic)
    assert (result.first_divergence and blamed(result), result.passed) == (
        (None, True) if is_undone else ("queries", False)
    )


def test_inputs_that_are_normalised_differently_are_not_aligned_by_structure(tmp_path):
    layers = "[first] a = Conv(x, c) r = Relu(a) m = GlobalAveragePool(r) y = Sigmoid(m)"
    source = model(f"(float[1,3,16,16] x) => (float[1,8,1,1] y) {{ {layers} }}", c=normal(8, 3, 3, 3, spread=0.2))
    save_pair(tmp_path, source, convert=dynamic)
    inputs = "[inputs.x]\nmean = 127.5\nstd = 127.5\nconverted = { mean = 127.5, std = 128 }\n"
    assert blamed(only(tmp_path, PAIR + inputs, HOST_ONLY)) == "first"


@pytest.fixture
def copy_runs(monkeypatch):
    """How often a float copy was run from its inputs to its output."""
    counts, request = Counter(), Runner.request

    def counting(runner, message, *rest):
        if message and message.kind is MessageKind.INSPECT and (asked := json.loads(message.texts[0]))["float_copy"]:
            question = asked["question"]
            counts["runs"] += question["type"] == "Compute" and question["names"] == ["y"] and len(message.tensors) == 1
        return request(runner, message, *rest)

    monkeypatch.setattr(Runner, "request", counting)
    return counts


def test_a_float_copy_that_is_the_source_is_not_run_on_each_input(tmp_path, copy_runs):
    assert_cleared(checked(tmp_path, model(TWO_LAYERS, **KERNELS), convert=dynamic))
    assert copy_runs["runs"] == 0


async def test_new_ranges_reuse_the_float_copys_outputs_and_new_weights_do_not(tmp_path, copy_runs):
    source = model(TWO_LAYERS, **KERNELS)
    rewritten = TWO_LAYERS.replace("[bend] t = Tanh(a)", "n = Neg(a) m = Tanh(n) t = Neg(m)")
    save_pair(tmp_path, source, model(rewritten, **KERNELS), int8)
    configure(tmp_path, PAIR)

    async def saved(changed, **options):
        copy_runs.clear()
        int8(changed, new := Path(tmp_path, ".next.onnx"), **options)
        new.replace(tmp_path / "out.onnx")
        while not await listener.round():
            pass
        return engine.report().results[0]

    async with Engine(tmp_path, HOST_ONLY) as engine:
        await (listener := Listener(engine)).round()
        first = copy_runs["runs"]
        assert (await saved(model(rewritten, **KERNELS), per_channel=True)).passed
        assert copy_runs["runs"] <= first - 8
        assert blamed(await saved(model(rewritten, **KERNELS | {"u": CONSTANTS["ut"]}))) == "first"


@pytest.mark.parametrize(("body", "loads"), [("y = Relu(x)", 2), ("y = RandomNormalLike<seed=1.0>(x)", 3)])
def test_a_model_is_kept_while_it_runs_without_the_optimiser_unless_a_run_changes_it(tmp_path, body, loads):
    class Counting:
        version, count = "", 0

        def load(self, path, options):
            self.count += 1
            return BACKEND.load(path, options)

    onnx.save(model(f"{ROWS} {{ {body} }}"), path := tmp_path / "net.onnx")
    server, outputs = ModelServer(loader := Counting()), []
    for options in ([], [json.dumps({"optimise": False, "sparing": True, "providers": []})], []):
        server.answer(Message(MessageKind.LOAD, [str(path), *options]))
        outputs.append(server.answer(Message(MessageKind.RUN, ["", "y"], {"x": normal(8, 64)})).tensors["y"])
    assert loader.count == loads and np.array_equal(outputs[0], outputs[2])


def test_a_model_that_a_failed_run_may_have_spoilt_is_loaded_again():
    class Spoilable:
        version, notes, is_reusable, is_spoilt = "", (), True, False

        def load(self, path, options):
            return Spoilable()

        def reset(self):
            pass

        def run(self, signature, inputs, names):
            self.is_spoilt |= not inputs
            assert not self.is_spoilt
            return [inputs["x"]]

    server, load = ModelServer(Spoilable()), Message(MessageKind.LOAD, ["net.xml"])
    server.answer(load)
    with pytest.raises(AssertionError):
        server.answer(Message(MessageKind.RUN, ["", "y"]))
    server.answer(load)
    assert server.answer(Message(MessageKind.RUN, ["", "y"], {"x": normal(3)})).tensors.keys() == {"y"}
