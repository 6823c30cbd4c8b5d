"""A source that draws noise never agrees with itself, so only what shows on shared noise is a fault."""

import pytest

from converting import KERNELS, ROWS, blamed, checked, fp16, fp32, model

SAMPLER = (
    ROWS
    + """{
    [encode] mean = MatMul(x, u) drawn = RandomNormalLike(mean) z = Add(mean, drawn) [decode] y = MatMul(z, v) }"""
)


def test_a_copy_of_the_same_bytes_is_inconclusive(tmp_path):
    result = checked(tmp_path, model(SAMPLER, **KERNELS))
    assert (tmp_path / "net.onnx").read_bytes() == (tmp_path / "out.onnx").read_bytes()
    assert (result.verdict, result.headline, result.first_divergence) == ("inconclusive", "noisy", None)
    assert "the source draws noise" in result.message


def test_so_is_a_faithful_conversion(tmp_path):
    result = checked(tmp_path, model(SAMPLER, **KERNELS), convert=fp16)
    assert (result.verdict, result.headline, result.first_divergence) == ("inconclusive", "noisy", None)


@pytest.mark.parametrize("convert", [fp32, fp16])
@pytest.mark.parametrize(("kernel", "node"), [("u", "encode"), ("v", "decode")])
def test_a_wrong_kernel_fails_before_the_noise_and_after_it(tmp_path, kernel, node, convert):
    changed = model(SAMPLER, **KERNELS | {kernel: KERNELS[kernel].T})
    assert blamed(checked(tmp_path, model(SAMPLER, **KERNELS), changed, convert)) == node
