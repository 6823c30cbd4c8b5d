"""Comparing the tokens of texts.

llama.cpp and OpenVINO cannot express every tokenizer. So a difference of theirs is a fault if another file with the
same vocabulary gets more texts right, or if it is in plain prose. What no such file could do otherwise is a note.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from paritop.core.tokenizer import DEFAULT_TEMPLATE, TokenizerReading
from paritop.results import Finding
from paritop.tokenizing.awkward import AROUND_A_TOKEN, TEXTS, is_prose
from paritop.tokenizing.standard import CONVERT_AGAIN, Standard, fault
from paritop.tokenizing.templates import rendered

_TRIED = 16
"""How many special tokens from each end, and how many differing texts of the user's, are looked at closely."""
_IN_ONE_TEXT = 40


def added_token_faults(standard: Standard, reading: TokenizerReading) -> Iterator[Finding]:
    for at in (each for each in _usable(standard, reading) if each not in reading.added and reading.encode):
        token = standard.main.tokens[at]
        for text in standard.differing(reading, [form.format(token) for form in AROUND_A_TOKEN[:2]]):
            if at in standard.ids(text) and reading.encode and at not in (reading.encode(text) or ()):
                yield fault(f"splits the added token {token!r}", standard.both(reading, text))


def text_faults(standard: Standard, reading: TokenizerReading, users_texts: Sequence[str] = ()) -> Iterator[Finding]:
    """The faults in how a reading splits texts. Given the user's texts, it looks at those alone."""
    texts = _own_texts(standard, reading) if reading.encode else []
    shown = wrong = standard.differing(reading, users_texts or texts)
    mend = CONVERT_AGAIN
    if wrong and reading.rivals:
        fixed, mend = _best_rival(standard, reading, [*wrong[:_TRIED], *texts])
        if not (shown := [each for each in wrong if each in fixed] or [each for each in wrong if is_prose(each)]):
            which = "of your texts" if users_texts else f"awkward texts, such as {wrong[0][:40]!r},"
            standard.notes.append(
                f"{reading.name} splits {len(wrong)} of {len(users_texts or texts)} {which} in its own way. "
                "No other setting of the file does better."
            )
    if len({*reading.scores.values()}) == 1:  # llama.cpp's converter finds scores only in a SentencePiece model.
        mend = "Its tokens have no scores. Put tokenizer.model in the source's folder, and convert it again"
    if shown:
        yield fault(_symptom(standard, reading), standard.both(reading, shown[0]), mend)
    ids = standard.ids(TEXTS[1])
    known = [each.decode(ids).strip() for each in standard.readings if each.decode]
    if reading.decode and known and (text := reading.decode(ids).strip()) not in known:
        said = f"The source writes {known[0]!r}, and {reading.name} {text!r}"
        yield fault("turns tokens into another text", said, "Copy the source's decoder into its tokenizer.json")


def _symptom(standard: Standard, reading: TokenizerReading) -> str:
    sides = (standard.ids, reading.encode or standard.ids)
    lowers = tuple(encode(TEXTS[2]) == encode(TEXTS[2].lower()) for encode in sides)
    words = {(False, True): "lower-cases text, and the source's does not"}
    words[True, False] = "keeps capitals, and the source's does not"
    return words.get((lowers[0], lowers[1]), "splits text in another way")


def _usable(standard: Standard, reading: TokenizerReading) -> list[int]:
    """The source's added tokens, but for those whose absence the vocabulary's test has allowed."""
    added = sorted(standard.main.added)
    return [at for at in added if not reading.tokens or (at in reading.tokens and at not in reading.spare)]


def _own_texts(standard: Standard, reading: TokenizerReading) -> list[str]:
    own, source, usual = standard.main, standard.source, _usable(standard, reading)
    special = [own.tokens[at] for at in usual[:_TRIED] + usual[-_TRIED:]]
    special += [reading.tokens[at] for at in sorted({*reading.added} - {*own.added})[:_TRIED]]
    texts = [*TEXTS, *(form.format(each) for each in special for form in AROUND_A_TOKEN)]
    if template := (source.templates or {}).get(DEFAULT_TEMPLATE):
        texts += [each for each in rendered(template, source.special).values() if isinstance(each, str)]
    if not reading.tokens:  # Its vocabulary cannot be listed, so test it by encoding the source's tokens.
        words = [standard.text_of(at).strip() for at in sorted(own.tokens.keys() - {*own.added})]
        texts += [" ".join(words[at : at + _IN_ONE_TEXT]) for at in range(0, len(words), _IN_ONE_TEXT)]
    return list(dict.fromkeys(texts))


def _best_rival(standard: Standard, reading: TokenizerReading, texts: Sequence[str]) -> tuple[set[str], str]:
    """The texts that the best other setting gets right and the file does not, and that setting."""
    assert reading.rivals
    wrong = standard.differing(reading, dict.fromkeys(texts))
    best, mend, ordered = wrong, CONVERT_AGAIN, dict.fromkeys([*wrong, *texts])
    for rival in reading.rivals(texts):
        misses = (text for text in ordered if not standard.agrees(text, rival.encode(text)))
        if len(found := list(islice(misses, len(best)))) < len(best):
            best, mend = found, rival.mend
        if not best:
            break
    return {*wrong} - {*best}, mend
