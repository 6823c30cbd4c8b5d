"""Outputs that only their values tell apart, in numbers that rule out trying every pair."""

import numpy as np
import pytest

from configured import noise, only
from tiny import write

COUNT = 40
ORDER = np.random.default_rng(0).permutation(COUNT)


def heads(path, prefix, kernels):
    ends = ", ".join(f"float[1,16] {prefix}{at}" for at in range(len(kernels)))
    steps = " ".join(f"{prefix}{at} = MatMul(x, w{at})" for at in range(len(kernels)))
    write(path, f"(float[1,16] x) => ({ends}) {{ {steps} }}", **{f"w{at}": each for at, each in enumerate(kernels)})


def shuffled(folder, kernels, spoil=lambda kernel: kernel):
    heads(folder / "net.onnx", "output_", kernels)
    heads(folder / "net_opt.onnx", "Identity_", [spoil(kernels[at]) if at == 7 else kernels[at] for at in ORDER])
    return only(folder)


@pytest.mark.parametrize("spread", [1, 1e-3])
def test_each_finds_its_counterpart_even_among_near_twins(tmp_path, spread):
    result = shuffled(tmp_path, [noise(16, 16, seed=99) + spread * noise(16, 16, seed=at) for at in range(COUNT)])
    assert result.verdict == "pass"
    assert {each.source: each.converted for each in result.outputs} == {
        f"output_{kernel}": f"Identity_{at}" for at, kernel in enumerate(ORDER)
    }


def test_equal_outputs_are_each_used_once(tmp_path):
    result = shuffled(tmp_path, [noise(16, 16, seed=at % 2) for at in range(COUNT)])
    assert result.verdict == "pass" and len({each.converted for each in result.outputs}) == COUNT


def test_a_wrong_one_takes_no_others_place(tmp_path):
    result = shuffled(tmp_path, [noise(16, 16, seed=at) for at in range(COUNT)], np.transpose)
    assert [each.source for each in result.outputs if each.verdict != "pass"] == ["output_7"]


@pytest.mark.parametrize(("count", "width"), [(100, 4), (40, 2), (8, 1)])
def test_outputs_that_are_all_zero_on_the_first_samples_are_told_apart(tmp_path, count, width):
    def rectified(path, prefix, order):
        ends = ", ".join(f"float[1,{width}] {prefix}{at}" for at in range(count))
        steps = " ".join(f"m{at} = MatMul(x, w{at}) {prefix}{at} = Relu(m{at})" for at in range(count))
        kernels = {f"w{at}": noise(16, width, seed=seed) for at, seed in enumerate(order)}
        write(path, f"(float[1,16] x) => ({ends}) {{ {steps} }}", **kernels)

    order = np.random.default_rng(0).permutation(count)
    rectified(tmp_path / "net.onnx", "output_", range(count))
    rectified(tmp_path / "net_opt.onnx", "Identity_", order)
    result = only(tmp_path)
    assert result.verdict != "fail"
    assert {each.source: each.converted for each in result.outputs} == {
        f"output_{seed}": f"Identity_{at}" for at, seed in enumerate(order)
    }
