"""A decoder's verdict, from the figures that real files of SmolLM2 have."""

from dataclasses import replace

import numpy as np
import pytest

from paritop.config.schema import DefaultTolerance
from paritop.core.counterparts import MatchedBy, OutputMapping
from paritop.core.layouts import SAME
from paritop.core.model import Precision
from paritop.core.tensors import TensorSpec
from paritop.inputs.masks import AttentionMask
from paritop.results import Result, TaskKind, TaskResult, Verdict
from paritop.verdict.chance import Tally
from paritop.verdict.decision import decide
from paritop.verdict.decoder_rule import DecoderRule, MadeUp
from paritop.verdict.default_rule import VerdictContext
from paritop.verdict.evidence import OperatorEvidence, OutputEvidence, Standing, TaskEvidence
from paritop.verdict.output_checker import OutputChecker
from paritop.verdict.task_rule import Divergences, TaskTallies

SHIPPED = MadeUp(name="the passages", is_random=False, wanted="texts")
RANDOM = replace(SHIPPED, is_random=True)
Q4, Q8, FP16, FP32 = Precision.INT4_WEIGHTS, Precision.WEIGHTS, Precision.FP16, Precision.FP32


def verdict(standing, precision, db, kl, cached=None, made_up=None, texts=4):
    spec = TensorSpec(name="logits", dtype="float32", shape=(1, 4, 64))
    output = OutputMapping(spec, spec, SAME, MatchedBy.NAME)
    context = VerdictContext(precision=precision, real_inputs=not made_up)
    checker = OutputChecker(output, DefaultTolerance(), context, is_logits=True)
    logits, noise = np.random.default_rng(0).standard_normal((2, 1, 4, 64), np.float32)
    checker.add(0, ({"logits": logits}, {"logits": logits + 10 ** (-db / 20) * noise}), False, AttentionMask())
    on_cache = Tally.of([7 * (cached or kl)] * texts, [7] * texts)
    found = Divergences(kl=Tally.of([70 * kl] * texts, [70] * texts), same_top=0.87, on_cache=on_cache)
    task = TaskEvidence(
        result=TaskResult(kind=TaskKind.GENERATION, samples=texts, agreement=0.8, outputs=("logits",)),
        tallies=TaskTallies(Tally.of([8], [10]), divergences=found),
        is_certain=True,
        on_real_data=not made_up,
    )
    judged = DecoderRule(task, found, precision, made_up, None).judge(checker.judged(""))
    base = Result(source="a", converted="b", verdict=Verdict.ERROR, message="")
    evidence = OutputEvidence(base=base, outputs=(judged,), precision=precision, real_inputs=not made_up, task=task)
    result = decide(evidence, OperatorEvidence(standing=standing, detail="something differs"))
    return result.verdict + "*" * result.starred


@pytest.mark.parametrize("made_up", [None, SHIPPED])
@pytest.mark.parametrize(
    ("precision", "db", "kl", "faithful", "unseen"),
    [
        (FP16, 68, 3e-7, "pass", "pass*"),
        (Q8, 33, 0.0012, "pass", "pass*"),
        (Q4, 12, 0.046, "pass", "inconclusive"),
        (Q4, 8, 0.08, "pass", "inconclusive"),
        (Q8, 40, 0.076, "pass", "inconclusive"),  # GPT-2's logits lie near -100, which flatters their decibels.
        (Q8, 10, 0.001, "pass", "inconclusive"),  # An untrained model's probabilities are flat, whatever is wrong.
        (Q4, 10, 0.33, "inconclusive", "inconclusive"),
        (Precision.BF16, 33, 0.002, "pass", "inconclusive"),
        (FP16, 12, 0.076, "pass", "fail"),
    ],
)
def test_only_a_faithful_file_may_lose_as_much_as_a_fault_does(precision, db, kl, faithful, unseen, made_up):
    assert verdict(Standing.FAITHFUL, precision, db, kl, made_up=made_up) == faithful
    assert verdict(Standing.FAITHFUL_ON_HOST, precision, db, kl, made_up=made_up) == faithful.replace("pass", "pass*")
    assert verdict(Standing.UNSEEN, precision, db, kl, made_up=made_up) == unseen
    assert verdict(Standing.UNEXPLAINED, precision, db, kl, made_up=made_up) == "inconclusive"


def test_a_ruinous_cost_fails_only_on_the_users_data_and_beyond_chance():
    assert verdict(Standing.FAITHFUL, Q4, 3, 2.2, texts=8) == "fail"
    assert verdict(Standing.FAITHFUL, Q4, 3, 2.2, texts=1) == "inconclusive"
    assert verdict(Standing.FAITHFUL, Q4, 3, 2.2, texts=8, made_up=SHIPPED) == "inconclusive"


def test_a_good_prompt_does_not_hide_a_bad_cache():
    assert verdict(Standing.FAITHFUL, Q8, 30, 0.001, cached=0.2) == "inconclusive"
    assert verdict(Standing.FAITHFUL, Q8, 30, 0.001, cached=5) == "fail"
    assert verdict(Standing.UNSEEN, Q8, 30, 0.001, cached=0.05) == "inconclusive"


def test_float32_is_held_to_its_own_rounding():
    assert verdict(Standing.UNSEEN, FP32, 60, 1e-6) == "fail"


def test_random_tokens_say_too_little_of_the_probabilities():
    assert verdict(Standing.FAITHFUL, Q4, 12, 0.01, made_up=RANDOM) == "inconclusive"
    assert verdict(Standing.FAITHFUL, Q8, 30, 0.01, made_up=RANDOM) == "pass"
