"""Comparing what a tokenizer stores, entry by entry: its tokens, its merges and its scores."""

from collections.abc import Iterator
from itertools import zip_longest
from math import isclose

from paritop.core.tokenizer import TokenizerReading
from paritop.results import Finding
from paritop.tokenizing.awkward import TEXTS
from paritop.tokenizing.standard import Standard, fault, quoted

_TRIED = 256
"""How many of the entries that differ are tried as texts."""


def vocabulary_faults(standard: Standard, reading: TokenizerReading) -> Iterator[Finding]:
    own, rows = standard.main, standard.source.rows
    # The ids of a SentencePiece model may not be the tokenizer's, so such a file answers only for its like.
    tables = [each.tokens for each in standard.readings if each.tokens and (each.encode or each.name == reading.name)]
    if not reading.tokens or reading.tokens in tables:
        return
    added, changed, left_out = {*own.added, *reading.added}, list[int](), list[int]()
    for at in sorted(own.tokens.keys() | reading.tokens.keys()):
        token, known = reading.tokens.get(at), [each.get(at) for each in tables]
        is_absent = token is None or at in reading.spare
        if token in known or (is_absent and None in known) or (token is None and rows and at >= rows):
            continue
        if at in added and (_spaced(token) in map(_spaced, known) or (token is None and not reading.encode)):
            continue
        (left_out if is_absent and at in own.spare and reading.rivals else changed).append(at)
    if left_out:
        standard.notes.append(
            f"It lacks {own.tokens[left_out[0]]!r}{f' and {len(left_out) - 1} more' * (len(left_out) > 1)}, which "
            "transformers adds to the SentencePiece model to mask words in training."
        )
    for at in changed[:1]:
        token = None if at in reading.spare else reading.tokens.get(at)
        said = f"The id {at} is {quoted(own.tokens.get(at))} in the source, and {quoted(token)} in {reading.name}"
        count = f". {len(changed)} ids differ" * (len(changed) > 1)
        shown = standard.witness(reading, (standard.text_of(each) for each in changed[:_TRIED] if each in own.tokens))
        does = f"has lost the token {own.tokens.get(at)!r}" if token is None else "has another vocabulary"
        yield fault(does, said + count + shown)


def _spaced(token: str | None) -> str | None:
    """A token with spaces for "▁". Converters write an added token with the spaces that it stands for."""
    return token and token.replace("▁", " ")


def merge_faults(standard: Standard, reading: TokenizerReading) -> Iterator[Finding]:
    lists = [each.merges for each in standard.readings if each.merges is not None]
    if (other := reading.merges) is None or not lists or other in lists:
        return
    own, kept = lists[0], set(other)
    lost = [each for each in own if each not in kept]
    changed = lost or [mine or theirs for mine, theirs in zip_longest(own, other) if mine != theirs]
    ids = {token: at for at, token in standard.main.tokens.items()}
    made = (ids.get(merge.replace(" ", "", 1)) for merge in changed[:_TRIED])
    shown = standard.witness(reading, (standard.text_of(at) for at in made if at is not None))
    if shown or not (standard.main.derives_merges or reading.derives_merges):
        does = f"has lost {len(lost)} of {len(own)} merges" if lost else "has other merges"
        yield fault(does, f"The first that differs in {reading.name} is {changed[0]!r}{shown}")


def score_faults(standard: Standard, reading: TokenizerReading) -> Iterator[Finding]:
    own, tables = standard.main, [each.scores for each in standard.readings if each.scores]
    free = {*reading.added, *reading.spare, *own.added}
    for at, score in reading.scores.items():
        known = [each[at] for each in tables if at in each and at not in free]
        if known and score not in known and not any(isclose(score, each, rel_tol=1e-6) for each in known):
            said = f"{reading.tokens[at]!r} has {known[0]:g} in the source, and {score:g} in {reading.name}"
            yield fault("gives its tokens other scores", said + standard.witness(reading, TEXTS))
    if reading.rivals and reading.has_character_map is False and own.has_character_map:
        said = f"{reading.name} has no precompiled_charsmap{standard.witness(reading, TEXTS)}"
        yield fault("has lost SentencePiece's normalizer", said)
