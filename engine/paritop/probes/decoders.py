"""Probes for a decoder. Its inputs must agree with each other, so each probe is one whole step."""

from collections.abc import Iterator
from dataclasses import replace

from paritop.inputs.decoders import Decoder, DecoderStep
from paritop.inputs.probe import Probe
from paritop.inputs.samples import InputPlan
from paritop.probes.integers import telling_ids
from paritop.probes.reach import Reach, out_of_reach
from paritop.verdict.evidence import Untested

_PROMPT, _CONTEXT, _PADDED = 11, 19, 4
_LONG = 9001
"""A graph can hide a length in any arithmetic, so one long context is tried whatever it names."""
_MAX_CACHE_BYTES = 256 << 20


def decoder_probes(decoder: Decoder, ids: InputPlan, reach: Reach) -> Iterator[tuple[Probe, ...] | Untested]:
    """Of each tuple, only the first that the source takes is needed."""
    yield _step("a batch of 2", DecoderStep(new=_PROMPT, batch=2))
    yield _step("a batch of 2 on its cache", DecoderStep(seen=_CONTEXT, batch=2))
    yield _step("3 new tokens at once on its cache", DecoderStep(seen=_CONTEXT, new=3))
    if "attention_mask" in decoder.roles:
        for words, step in (("a step after", DecoderStep(seen=_CONTEXT)), ("a prompt with", DecoderStep(new=_PROMPT))):
            padded = (replace(step, padded=_PADDED, batch=batch) for batch in (2, 1))
            yield tuple(Probe(f"{words} padding on the left", step=each) for each in padded)
    if decoder.roles.keys() & {"position_ids", "cache_position"}:
        yield _step("positions that do not count up", DecoderStep(new=_PROMPT, repeats_positions=True))
    for each in telling_ids(ids, ids.input_mapping.source.id_limit or 1):
        yield _step(f"id {each} at the end", DecoderStep(new=_PROMPT, last_id=each))
    yield from _contexts(decoder, ids.shape[-1], reach)


def _contexts(decoder: Decoder, usual: int, reach: Reach) -> Iterator[tuple[Probe, ...] | Untested]:
    """One token on a made-up cache reaches a long context in a fraction of the time that so long a prompt takes."""
    cached = _MAX_CACHE_BYTES // decoder.bytes_for_each_token
    named = sorted({size for each in reach.signatures for size in each.named_sizes}, reverse=True)
    longest = (size + step for size in named for step in (1, 0) if _CONTEXT < size + step <= cached)
    yield tuple(probe for size in longest for probe in _context(size))
    for threshold, is_shared in reach.thresholds():
        if threshold.value >= cached:
            yield out_of_reach(f"a context of over {threshold.value} tokens", is_shared)
        sizes = (threshold.value + step for step in (0, 1, 2, threshold.value // 2))
        yield from (_context(size) for size in sizes if size <= cached)
        # A threshold that both graphs have is worth no more time than any other probe.
        if (size := threshold.value + 2) <= min(usual * reach.growth(not is_shared), reach.most_tokens(not is_shared)):
            yield _step(f"a prompt of {size} tokens", DecoderStep(new=size))
        elif not is_shared and threshold.value < cached:
            yield out_of_reach(f"a prompt of over {threshold.value} tokens", is_shared)
    yield tuple(probe for times in (1, 4, 16) for probe in _context(max(min(_LONG, cached) // times, 1)))


def _context(size: int) -> tuple[Probe, ...]:
    return _step(f"a context of {size} tokens", DecoderStep(seen=size - 1))


def _step(description: str, step: DecoderStep) -> tuple[Probe, ...]:
    return (Probe(description, step=step),)
