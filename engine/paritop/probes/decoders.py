"""Probes for a decoder. Its inputs must agree with each other, so each probe is one whole step."""

from collections.abc import Iterator
from dataclasses import replace

from paritop.core import memory
from paritop.core.decoder_layout import Role
from paritop.core.signature import SizeThreshold
from paritop.data.decoding import DecoderStream, Decoding
from paritop.decoders.random_steps import DecoderStep, cache_bytes_for_each_token
from paritop.inputs.probe import Probe
from paritop.inputs.samples import InputPlan
from paritop.probes.integers import ids_to_probe
from paritop.probes.reach import Reach, out_of_reach
from paritop.verdict.evidence import Untested

Planned = Iterator[tuple[Probe, ...] | Untested]
"""Each tuple holds alternatives, of which only the first that the source accepts is needed."""

_PROMPT, _CONTEXT, _PADDED = 11, 19, 4
_LONG, _LONG_ENCODED = 9001, 150
"""Long contexts that are always tried, since a graph can hide a length limit in any arithmetic."""
_MAX_CACHE_BYTES = 256 << 20
_LEAST_LONG, _MOST_LONG, _USUAL_WORK = 300, 2100, 2 * 10**10
"""The bounds on a long context of real tokens, and the budget, in tokens times weights, that sets its length."""
_WEIGHTS_FOR_EACH_CACHED_BYTE = 2000
"""A cautious ratio of a model's weights to its cache's bytes per token. Grouped queries give a smaller cache."""


def decoder_probes(stream: DecoderStream, ids: InputPlan, reach: Reach) -> Planned:
    decoding = stream.decoding
    if not stream.runs_whole_scripts:  # Both sides are traced alike, so they must agree on all that they take.
        roles = decoding.layout.first.roles.keys()
        has_positions = bool(roles & {Role.POSITIONS, Role.CACHE_POSITIONS})
        able = {"batches": True, "left_padding": Role.MASK in roles, "positions": has_positions, "many_on_cache": True}
        decoding = replace(decoding, abilities=replace(decoding.abilities, **able))
    yield from _short_steps(decoding, stream.runs_whole_scripts)
    for each in ids_to_probe(ids, decoding.vocabulary):
        yield _step(f"id {each} at the end", DecoderStep(new=_PROMPT, last_id=each))
    if stream.runs_whole_scripts:
        yield from _real_contexts(decoding, reach)
    else:
        yield from _random_contexts(cache_bytes_for_each_token(decoding.layout.first), ids.shape[-1], reach)


def _short_steps(decoding: Decoding, are_scripts: bool) -> Planned:
    able, encoder = decoding.abilities, decoding.layout.encoder
    if are_scripts:
        yield _step("a prompt of one token", DecoderStep(singles=2))
    if able.batches:
        yield _step("a batch of 2", DecoderStep(new=_PROMPT, batch=2))
        yield _step("a batch of 2 on its cache", DecoderStep(seen=_CONTEXT, batch=2))
    if able.many_on_cache:
        yield _step("3 new tokens at once on its cache", DecoderStep(seen=_CONTEXT, new=3))
    batches = (2, 1) if able.batches else (1,)
    if able.left_padding:
        for words, step in (("a step after", DecoderStep(seen=_CONTEXT)), ("a prompt with", DecoderStep(new=_PROMPT))):
            padded = (replace(step, padded=_PADDED, batch=batch) for batch in batches)
            yield tuple(Probe(f"{words} padding on the left", step=each) for each in padded)
    if able.positions:
        yield _step("positions that do not count up", DecoderStep(new=_PROMPT, repeats_positions=True))
    if encoder and not encoder.content.dtype.startswith("float"):
        step = DecoderStep(new=_PADDED, singles=2, encoder_length=_CONTEXT)
        if able.encoder_padding:
            yield _step("padding in the encoder's input", replace(step, batch=batches[0], encoder_padded=_PADDED))
        yield _step(f"{_LONG_ENCODED} tokens for the encoder", replace(step, encoder_length=_LONG_ENCODED))


def _real_contexts(decoding: Decoding, reach: Reach) -> Planned:
    """Long contexts in which both sides run every token. Where a position alone matters, the positions jump to it."""
    own = reach.signatures[0].size_thresholds
    weights = reach.source_weights or reach.model_bytes
    longest = min((each.value for each in own if each.is_table), default=_LONG * _LONG)
    room = memory.total_bytes() // 8 * _WEIGHTS_FOR_EACH_CACHED_BYTE // weights
    room = room if decoding.abilities.many_on_cache else min(room, int(reach.most_tokens(True)))
    if not all(decoding.have_caches):  # One run then takes all the tokens, and holds the logits of each.
        room = int(min(room, memory.total_bytes() // 8 // (4 * decoding.vocabulary), reach.most_tokens(True)))
        switches = (each for one in reach.signatures for each in one.size_thresholds if each.decides_branch)
        # A cache keeps the keys from before RoPE switched its scaling, so beyond that only a prompt is comparable.
        if (switch := min((each.value for each in switches if each.of_positions), default=longest)) < longest:
            words, longest = f"a prompt of {switch + 1} tokens", switch
            too_long = Untested(f"{words}, which does not fit in memory", "Check it on a machine with more memory")
            yield _step(words, DecoderStep(new=switch + 1)) if switch < room else too_long
            yield Untested(f"steps beyond {switch} tokens, where RoPE switches and only one side has a cache")
    affordable = min(_USUAL_WORK // weights, _MOST_LONG) if decoding.abilities.many_on_cache else 0
    usual = min(max(affordable, _LEAST_LONG), longest, room)
    for threshold in dict.fromkeys(each for one in reach.signatures for each in one.size_thresholds):
        length = threshold.value
        if threshold.is_table:
            length += threshold not in own  # The conversion's own table must not end before the source's.
        if length > longest or (length == longest and not threshold.is_table) or length < 2:
            continue
        may_jump = decoding.abilities.positions and (threshold.is_table or threshold.of_positions)
        if may_jump and length > usual:
            for last in (length - 1,) if threshold.is_table else (length - 1, min(length + _PROMPT, longest - 1)):
                jump = DecoderStep(seen=_CONTEXT, last_position=last)
                yield _step(f"position {last}, after a jump", jump)
        elif threshold.is_table:
            yield _context(length) if usual < length <= room and threshold not in own else ()
        elif length + _PROMPT <= room:
            yield from _across(threshold, longest, decoding, reach)
        else:
            step = "Check it on a machine with more memory" * (not threshold.of_positions or threshold.decides_branch)
            yield Untested(f"a context of over {length} tokens, which does not fit in memory", step)
    yield _context(usual)


def _across(threshold: SizeThreshold, longest: int, decoding: Decoding, reach: Reach) -> Planned:
    """Probes that cross a length threshold token by token, and then in one step."""
    length, before = threshold.value, max(threshold.value - 2, 1)
    end = min(length + 3, longest)
    yield _step(f"steps across a context of {length} tokens", DecoderStep(seen=before, singles=end - before - 1))
    seen = before if decoding.abilities.many_on_cache and end > reach.most_tokens(False) else 0
    yield _step(f"a prompt of {end} tokens", DecoderStep(seen=seen, new=end - seen))


def _random_contexts(bytes_for_each_token: int, usual: int, reach: Reach) -> Planned:
    """Long contexts as one token on a random cache, which is far quicker than a prompt of that length."""
    cached = _MAX_CACHE_BYTES // bytes_for_each_token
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
