"""A source that draws noise never agrees with itself, so both models get the same noise."""

import pytest

from converting import KERNELS, ROWS, assert_cleared, blamed, checked, fp16, fp32, model

SAMPLER = (
    ROWS
    + """{
    [encode] mean = MatMul(x, u) drawn = RandomNormalLike(mean) z = Add(mean, drawn) [decode] y = MatMul(z, v) }"""
)


@pytest.mark.parametrize("convert", [fp32, fp16])
def test_a_faithful_conversion_passes(tmp_path, convert):
    assert_cleared(checked(tmp_path, model(SAMPLER, **KERNELS), convert=convert))


def test_noise_that_cannot_be_shared_is_inconclusive(tmp_path):
    coins = SAMPLER.replace("drawn = RandomNormalLike(mean)", "odds = Sigmoid(mean) drawn = Bernoulli(odds)")
    result = checked(tmp_path, model(coins, **KERNELS))
    assert (result.verdict, result.headline, result.first_divergence) == ("inconclusive", "noisy", None)
    assert "the source draws noise" in result.message


@pytest.mark.parametrize("convert", [fp32, fp16])
@pytest.mark.parametrize(("kernel", "node"), [("u", "encode"), ("v", "decode")])
def test_a_wrong_kernel_fails_before_the_noise_and_after_it(tmp_path, kernel, node, convert):
    changed = model(SAMPLER, **KERNELS | {kernel: KERNELS[kernel].T})
    assert blamed(checked(tmp_path, model(SAMPLER, **KERNELS), changed, convert)) == node
