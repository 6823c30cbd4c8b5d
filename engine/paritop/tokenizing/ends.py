"""Comparing the first and the last tokens: those that are added to a text, and those that end a generation."""

from collections.abc import Iterator

from paritop.core.tokenizer import FIRST, LAST, START, Tokenizer, TokenizerReading
from paritop.results import Finding, FindingKind
from paritop.tokenizing.awkward import PAIR, TEXTS
from paritop.tokenizing.standard import CONVERT_AGAIN, Standard, fault


def wrapping_faults(standard: Standard, reading: TokenizerReading) -> Iterator[Finding]:
    own, other = standard.main.wrapping, reading.wrapping
    if own is None or other is None:
        return
    body, known = standard.ids(TEXTS[0]), [each.wrapping for each in standard.readings if each.wrapping]
    shown = standard.both(reading, TEXTS[0], (own.before + body + own.after, other.before + body + other.after))
    for end, place in enumerate(("first", "last")):
        if other[end] in [each[end] for each in known]:
            continue
        fix = CONVERT_AGAIN if reading.rivals else "Copy the source's post_processor into its tokenizer.json"
        if own[end] and other[end]:
            yield fault(f"adds other {place} tokens than the source's does", shown, fix)
        fix = f"Set {reading.flags[end]} to {str(not other[end]).lower()}" if reading.flags else fix
        added = (
            f"a {place} token that the source's does not" if other[end] else f"no {place} token, and the source's does"
        )
        yield fault(f"adds {added}", shown, fix)
    if other != own and reading.rivals:
        standard.notes.append("It adds the first or last token that the source's files ask for, unlike transformers.")
    pairs = [each.pair for each in standard.readings if each.pair and each.wrapping == other]
    if reading.pair and pairs and reading.pair not in pairs and not standard.differing(reading, PAIR):
        sides = (f"the ids {list(ids)} and the types {list(types)}" for ids, types in (pairs[0], reading.pair))
        said = "{} has {} in the source, and {} in {}".format(PAIR, *sides, reading.name)
        yield fault("joins two texts in another way", said, "Copy the source's post_processor into its tokenizer.json")


def named_id_faults(standard: Standard, converted: Tokenizer) -> Iterator[Finding]:
    source, show = standard.source, standard.show

    def known(*roles: str) -> frozenset[int]:
        return frozenset(at for each in source.named if each.role in roles for at in each.ids)

    def wanted(role: str, place: str) -> frozenset[int]:
        usual = source.stops.ids if role == LAST and source.stops else None
        return next((each.ids for each in source.named if each.place == place), usual) or known(role)

    def mend(place: str, ids: frozenset[int]) -> str:
        chosen = sorted(ids & {source.turn_end} or ids)[:1] if converted.guesses_stops else sorted(ids)
        return f"Set {place} to {show(chosen)}"

    for role, place, ids in (each for each in converted.named if each.place):
        if known(role) and (strays := ids - known(role, START if role == FIRST else role)):
            said = f"{place} names {show(strays)}, and the source {show(wanted(role, place))}"
            message = "It ends a generation at another token" if role == LAST else "It names another first token"
            yield Finding(
                kind=FindingKind.SPECIAL_TOKEN, message=message, evidence=said, fix=mend(place, wanted(role, place))
            )
    if (stops := converted.stops) and source.stops and source.stops.ids:
        missing = (own := wanted(LAST, stops.place)) - stops.ids
        if missing and (source.turn_end in missing or not converted.guesses_stops):
            said = f"The source stops at {show(own)}, and it does not at {show(missing)}"
            message = "It writes on past the source's last token"
            yield Finding(kind=FindingKind.SPECIAL_TOKEN, message=message, evidence=said, fix=mend(stops.place, own))
        elif missing:
            standard.notes.append(f"The source also stops at {show(missing)}. Give that to the runtime as a stop.")
