"""What the stepper feeds each layout of files. No runtime is needed for that."""

import numpy as np
import pytest

from paritop.core.signature import Signature
from paritop.core.tensors import TensorSpec
from paritop.decoders.layout_reader import Callee, HeadShape, read_layout
from paritop.decoders.script import Script
from paritop.decoders.stepper import HeldInputs, Stepper
from paritop.decoders.writing import Writing

WORDS = 10
CACHE = ("batch", 1, "past", "head_size")


def signature(logits=("batch", "new", WORDS), **more):
    inputs = {"input_ids": ("batch", "new"), "past_key_values.0.key": CACHE, **more}
    outputs = {"logits": logits, "present.0.key": CACHE}
    specs = (
        tuple(TensorSpec(name=name, dtype="int64", shape=shape) for name, shape in side.items())
        for side in (inputs, outputs)
    )
    return Signature(**dict(zip(("inputs", "outputs"), specs, strict=True)))


def adder(called, fed):
    """It writes the last digit of the sum of all tokens so far, which it keeps in its cache."""

    async def run(_, inputs):
        fed.append(inputs)
        cache = np.concatenate([inputs["past_key_values.0.key"], inputs["input_ids"][:, None, :, None]], 2)
        logits = np.eye(WORDS)[cache[:, 0, :, 0].cumsum(1) % WORDS][:, -inputs["input_ids"].shape[1] :]
        kept = 1 if called.outputs[0].shape[1] == 1 else int(inputs.get("num_logits_to_keep", 0))
        return {"logits": logits[:, -kept:], "present.0.key": cache}

    head = HeadShape.of({}, {"model": {"decoder": {"head_size": 1}}})
    return Stepper(read_layout([Callee(0, called)], head), HeldInputs(run))


@pytest.mark.parametrize("called", [signature(), signature(num_logits_to_keep=()), signature(("batch", 1, WORDS))])
async def test_every_token_is_scored_however_many_logits_a_run_gives(called):
    logits = await adder(called, [])(Script.prompt([1, 2, 3]).followed_by([5, 6]))
    assert logits.argmax(-1).tolist() == [[1, 3, 6, 1, 7]]


async def test_it_stops_at_the_last_token():
    script = Script(tokens=np.array([[1]]), ends=(1,), writing=Writing(most=9, ends=(8,)))
    assert (await adder(signature(), [])(script)).argmax(-1).tolist() == [[1, 2, 4, 8]]


async def test_whispers_opening_is_fed_with_the_prompt_as_generate_does():
    fed, writing = [], Writing.of({"no_timestamps_token_id": 5, "lang_to_id": {"<|en|>": 2, "<|de|>": 1}}, 4)
    logits = await adder(signature(), fed)(Script(tokens=np.array([[1]]), ends=(1,), writing=writing))
    assert [each["input_ids"].tolist() for each in fed] == [[[1]], [[1, 1, 5]], [[7]]]
    assert logits.argmax(-1).tolist() == [[1, 2, 7, 4]]
    assert Script.prompt([1]).followed_by([1, 5, 7], writing.in_prompt).ends == (3, 4)


async def test_padding_is_masked_and_takes_no_position():
    fed, called = [], signature(attention_mask=("batch", "all"), position_ids=("batch", "new"))
    await adder(called, fed)(Script(tokens=np.ones((2, 4), np.int64), ends=(3, 4), padding=2))
    assert fed[1]["attention_mask"].tolist() == [[1, 1, 1, 1], [0, 0, 1, 1]]
    assert fed[1]["position_ids"].tolist() == [[3], [1]]


def test_a_decoder_with_an_unknown_input_is_not_stepped():
    assert read_layout([Callee(0, signature(temperature=(1,)))], HeadShape()) is None
