"""Which model was converted from which, judged by names, folders, producers and interfaces."""

from collections.abc import Callable, Iterable, Sequence

from paritop.formats.registry import FORMATS
from paritop.results import Pair, Unpaired
from paritop.workspace import kinship
from paritop.workspace.kinship import PairingCandidate, fits, is_another_network, is_upstream, share_weights

LONELY = "no other model shares its name or fits its inputs and outputs"

Namesakes = dict[tuple[str, ...], list[PairingCandidate]]
"""Models that only their folders and their interfaces tell apart, by folder. There may be thousands of model.onnx."""


def find_pairs(models: Sequence[PairingCandidate], settled: Iterable[Pair] = ()) -> tuple[list[Pair], list[Unpaired]]:
    """Pair every model that is not already the converted side of a `settled` pair.

    A .pt2 is the source of what was exported straight from PyTorch, and of the first model of each chain. So a chain
    is checked hop by hop, and its later pairs are the same whether the .pt2 is there or not.
    """
    origins = [model for model in models if FORMATS[model.format].only_converted_from]
    if not origins:
        return _pair_up(models, settled)
    others, pairs = [model for model in models if model not in origins], list(settled)
    offers = _origins_of(others, origins, _pair_up(others, pairs)[0])
    direct = [model for model in others if any(kinship.is_exported_from(origin, model) for origin in origins)]
    pairs, lonely = _pair_up(others, _adding(pairs, direct, offers))
    pairs = _adding(pairs, others, offers)
    converted, paired = {pair.converted for pair in pairs}, {name for pair in pairs for name in pair}
    lonely = [each for each in lonely if each.path not in (paired if each.reason == LONELY else converted)]
    lonely += [Unpaired(path=origin.name, reason=LONELY) for origin in origins if origin.name not in paired]
    return sorted(set(pairs)), sorted(lonely, key=lambda each: each.path)


def _origins_of(
    models: list[PairingCandidate], origins: list[PairingCandidate], own: list[Pair]
) -> dict[PairingCandidate, PairingCandidate]:
    """The origin that each model may have come from. `own` are the pairs that there would be without any."""
    by_base, by_path = _index(origins), {model.name: model for model in models}
    rivals = {pair.converted: by_path.get(pair.source) for pair in own}
    sources = {pair.source for pair in own}
    at_home = {model: _by_name(model, by_base, aside=False) for model in models}
    in_use = {origin for each in at_home.values() for origin in each}
    offers = {}
    for model in models:
        named = at_home[model] or _by_name(model, by_base, aside=True)
        found = named or [each for each in origins if fits(each, model) and share_weights(each, model) is not False]
        if len(found := _nearest(found, model)) != 1:
            continue
        origin = found[0]
        if rival := rivals.get(model.name):
            is_made_for_it = bool(at_home[model]) and FORMATS[model.format].usually_made_from == origin.format
            is_offered = is_made_for_it or (distance(origin, model), not named) <= (distance(rival, model), False)
        elif model.name in sources and distance(origin, model)[0]:
            # From the side, a folder's source gains a source by its weights, or by a name that has no other use.
            is_offered = bool(share_weights(origin, model) or (named and origin not in in_use))
        else:
            is_offered = True
        if is_offered:
            offers[model] = origin
    return offers


def _adding(
    pairs: list[Pair], models: list[PairingCandidate], origins: dict[PairingCandidate, PairingCandidate]
) -> list[Pair]:
    """`pairs`, plus a pair for each of these models that has an origin and no source yet."""
    taken = {pair.converted for pair in pairs}
    return pairs + [
        Pair(origins[each].name, each.name) for each in models if each in origins and each.name not in taken
    ]


def _pair_up(models: Sequence[PairingCandidate], settled: Iterable[Pair]) -> tuple[list[Pair], list[Unpaired]]:
    pairs = list(settled)
    taken, given_sources = {pair.converted for pair in pairs}, {pair.source for pair in pairs}
    by_base = _index(models)
    open_models = [model for model in models if model.name not in taken | given_sources]
    options = {model: _by_name(model, by_base, aside=False) for model in open_models}
    by_path = {model.name: model for model in models}
    options |= {by_path[pair.converted]: [by_path[pair.source]] for pair in pairs if by_path.keys() >= {*pair}}
    at_home = {source for sources in options.values() for source in sources}
    # A folder's own pairs stand, whatever is beside it. Their source may gain a source of its own, and no more.
    further = {}
    for model in (each for each in open_models if not options[each]):
        aside = _by_name(model, by_base, aside=True)
        if model not in at_home:
            options[model] = aside
        elif len(kin := [other for other in aside if other not in at_home or share_weights(other, model)]) == 1:
            further[model] = kin
    named = {source for sources in options.values() for source in sources}
    for model in open_models:
        if not options[model] and model not in named:
            others = (other for other in models if other.name not in taken)
            options[model] = [other for other in others if is_upstream(other, model) and fits(other, model)]
    unclear = {}
    for model in open_models:
        sources = _nearest(further.get(model) or _originals(model, options), model)
        if len(sources) == 1 and not kinship.is_sibling(sources[0], model):
            pairs.append(Pair(sources[0].name, model.name))
        elif sources:
            unclear[model.name] = why_unclear(sources, model)
    paired = {name for pair in pairs for name in pair}
    unclear |= _twins([model for model in models if model.name not in paired and model.name not in unclear], models)
    return sorted(set(pairs)), [
        Unpaired(
            path=model.name,
            reason=unclear.get(model.name, LONELY),
            is_conversion=model.name in unclear or model.is_conversion,
        )
        for model in models
        if model.name not in paired or model.name in unclear
    ]


def _twins(lonely: list[PairingCandidate], models: Sequence[PairingCandidate]) -> dict[str, str]:
    """For each unpaired model that is the same network as another in its folder, why the two make no pair."""
    by_folder: dict[tuple[str, ...], list[PairingCandidate]] = {}
    for model in models:
        by_folder.setdefault(model.folder, []).append(model)
    reasons = {}
    for model in (each for each in lonely if not each.is_conversion):
        others = (other for other in by_folder[model.folder] if other is not model)
        if twin := next((other for other in others if share_weights(other, model) and fits(other, model)), None):
            doubt = f"it has weights of {twin.name}, but nothing says which was made from which"
            reasons[model.name] = f"{doubt}. To compare the two, add to paritop.toml: {pair_line(twin, model)}"
    return reasons


def pair_line(source: PairingCandidate, model: PairingCandidate) -> str:
    return f'pair = [{{ source = "{source.name}", converted = "{model.name}" }}]'


def _nearest(sources: list[PairingCandidate], model: PairingCandidate) -> list[PairingCandidate]:
    """The sources nearest to the model. Among equals, prefer one that has its weights, and then net to net_fp32."""
    sources = least(sources, lambda source: distance(source, model))
    if len(sources) < 2:
        return sources
    return least(sources, lambda source: (not share_weights(source, model), source.stem != source.base))


def why_unclear(sources: Sequence[PairingCandidate], model: PairingCandidate) -> str:
    line = pair_line(sources[0], model)
    if len(sources) == 1:
        gone = f"its source is gone, and {sources[0].name} is a conversion too"
        return f"{gone}. To compare the two, add to paritop.toml: {line}"
    listed = " and ".join(source.name for source in sources[:3])
    return f"{listed} fit it equally well. Name its source in paritop.toml: {line}"


def _index(models: Sequence[PairingCandidate]) -> dict[str, list[Namesakes]]:
    by_base: dict[str, dict[object, Namesakes]] = {}
    for model in models:
        kind = model.format, model.stem, model.coarseness, model.made_from
        by_base.setdefault(model.base, {}).setdefault(kind, {}).setdefault(model.folder, []).append(model)
    return {base: list(kinds.values()) for base, kinds in by_base.items()}


def _by_name(model: PairingCandidate, by_base: dict[str, list[Namesakes]], aside: bool) -> list[PairingCandidate]:
    """The nearest models whose name this one extends: in its folder and above, or else anywhere."""
    prefixes = {model.stem[: cut.start()] for cut in kinship.SEPARATOR.finditer(model.stem)} | {model.stem}
    groups = [
        group
        for prefix in sorted(prefixes)
        for group in by_base.get(prefix, ())
        if _may_precede(next(iter(group.values()))[0], model)
    ]
    if aside:  # In a folder off to the side, a name as common as "model" means little by itself.
        anywhere = (other for group in groups for others in group.values() for other in others)
        found = [other for other in anywhere if fits(other, model) is not False]
    else:
        folders = [model.folder[:depth] for depth in range(len(model.folder) + 1)]
        found = [other for group in groups for folder in folders for other in group.get(folder, ())]
    found = [other for other in found if not is_another_network(other, model)]
    found = least(found, lambda other: (distance(other, model), -len(other.base)))
    return [other for other in found if fits(other, model)] or found if len(found) > 1 else found


def _may_precede(source: PairingCandidate, model: PairingCandidate) -> bool:
    if source.format == model.format and source.stem == model.stem:
        return False
    if source.base == model.base:
        return is_upstream(source, model) if source.format != model.format else source.stem == source.base
    return True


def _originals(
    model: PairingCandidate,
    options: dict[PairingCandidate, list[PairingCandidate]],
    seen: tuple[PairingCandidate, ...] = (),
) -> list[PairingCandidate]:
    """The model's candidate sources, traced back to the originals, since a conversion's siblings are not its source."""
    found = []
    for source in options.get(model, ()):
        if source not in seen:
            earlier = _originals(source, options, (*seen, model))
            found += [original for original in earlier if not _is_variant(source, original)] or [source]
    return list(dict.fromkeys(found))


def _is_variant(model: PairingCandidate, earlier: PairingCandidate) -> bool:
    """Whether a model is a source in its own right, like net_v2.onnx beside net.onnx."""
    return model.format == earlier.format and model.coarseness <= earlier.coarseness


def distance(source: PairingCandidate, model: PairingCandidate) -> tuple[int, int]:
    """Folders down to the source and folders up from the model, by way of their common folder."""
    shared = 0
    while shared < min(len(source.folder), len(model.folder)) and source.folder[shared] == model.folder[shared]:
        shared += 1
    return len(source.folder) - shared, len(model.folder) - shared


def least(
    models: list[PairingCandidate], key: Callable[[PairingCandidate], tuple[object, ...]]
) -> list[PairingCandidate]:
    best = min(map(key, models), default=None)
    return [model for model in models if key(model) == best]
