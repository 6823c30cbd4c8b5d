"""The pairs in which a folder takes part: a Hugging Face folder as a source, and an export's folder as one model."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from paritop.core.paths import StampedFiles
from paritop.data.model_card import ModelCard
from paritop.errors import ModelError, UnapprovedError, UnavailableError
from paritop.formats.registry import FORMATS, is_made_from_folders
from paritop.live.planning.survey import Survey
from paritop.results import Pair, Unpaired
from paritop.workspace.catalog import CatalogEntry
from paritop.workspace.exports import Export, find_exports
from paritop.workspace.kinship import PairingCandidate
from paritop.workspace.origins import SIZE_KEYS, Origin, find_origin, float_siblings, stray_reason
from paritop.workspace.pairing import LONELY, find_pairs

_CONFIGS = ("config.json", "genai_config.json")
_NO_FLOAT_SIBLING = "no Hugging Face folder and no finer GGUF file has its weights. Put either one beside it"


@dataclass
class Pairing:
    pairs: list[Pair] = field(default_factory=list)
    lonely: list[Unpaired] = field(default_factory=list)
    exports: dict[Pair, tuple[Export | None, Export | None]] = field(default_factory=dict)
    """The sides that may be more than one file."""
    notes: dict[Pair, str] = field(default_factory=dict)


def pair_all(entries: Mapping[str, CatalogEntry], declared: Sequence[Pair], found: Survey) -> Pairing:
    """Its pairs are the `declared` ones, and one for every other conversion that has a source."""
    has_folders = any(each.found.kind.folder_weights for each in entries.values())
    models = [_candidate(entry, found, has_folders) for _, entry in sorted(entries.items())]
    folders = [each for each in models if FORMATS[each.format].folder_weights]
    files = [each for each in models if not FORMATS[each.format].folder_weights]
    apart = [each for each in files if is_made_from_folders(FORMATS[each.format])]
    named = [each for each in files if each not in apart and each.name not in found.parts]
    settled = [pair for pair in declared if pair.source in entries and pair.source != pair.converted]
    pairs, lonely = find_pairs(named, settled)
    whole = {pair for pair in declared if found.names_whole_exports(pair)}
    if not (folders or apart or whole):
        return Pairing([*{*pairs, *declared}], lonely)

    exports, result = find_exports([e for e in files if not FORMATS[e.format].only_converted_from]), Pairing()
    for pair in declared:
        _declare(result, pair, exports if pair in whole else [], declared)
    taken = {pair.converted for pair in settled} | found.parts | _hops(pairs, files, found)
    taken |= {name for sides in result.exports.values() for each in sides if each for name in each.names}
    # transformers cannot tell what a folder with no model_type is, and a damaged config.json is an error.
    sources = [each for each in folders if "model_type" in each.config or not each.config]
    origins = {each: at for each in exports if each.name not in taken and (at := find_origin(each, sources))}
    for folder in folders:
        _do_without(entries[folder.name], origins, [pair for pair in pairs if pair not in settled], result)
    by_name = {each.name: each for each in exports}
    siblings = float_siblings(apart, taken | {each.name for each in origins})
    origins |= {by_name[name]: origin for name, origin in siblings}
    for export, (source, remark) in origins.items():
        if source:
            result.pairs.append(pair := Pair(source.name, export.name))
            result.exports[pair], result.notes[pair] = (None, export), remark
        else:
            result.lonely.append(Unpaired(path=export.name, reason=remark, is_conversion=True))

    sides = [*origins, *(each for sides in result.exports.values() for each in sides if each)]
    placed = {name for each in sides for name in each.names}
    pairs, lonely = find_pairs(named, [*settled, *(Pair("", name) for name in placed)])
    result.pairs += [pair for pair in pairs if pair.source and pair not in settled]
    paired, converted = {name for pair in result.pairs for name in pair}, {pair.converted for pair in result.pairs}
    listed = {each.path: each for each in lonely}
    for file in (each for each in named if each.name not in placed | converted | set(by_name.keys() & taken)):
        is_alone = file.name in listed and listed[file.name].reason == LONELY
        is_runnable = [each for each in sources if not isinstance(entries[each.name].problem, UnavailableError)]
        if (is_alone or file.name not in listed) and (reason := stray_reason(file, is_runnable, is_alone)):
            listed[file.name] = Unpaired(path=file.name, reason=reason, is_conversion=True)
    alone = [each.name for each in apart if each.name not in paired | placed]
    result.lonely += [
        *listed.values(),
        *(Unpaired(path=e, reason=_NO_FLOAT_SIBLING, is_conversion=True) for e in alone),
    ]
    result.lonely += _unused([each for each in sources if each.name not in paired and not entries[each.name].is_awake])
    return result


def _declare(result: Pairing, pair: Pair, exports: Sequence[Export], declared: Collection[Pair]) -> None:
    """A part stands for its export, unless that is named too."""

    def export_of(name: str) -> Export | None:
        holding = sorted((each for each in exports if name in each.names), key=lambda each: each.name != name)
        return next((replace(e, files=tuple(sorted(e.files, key=lambda f: f.name != name))) for e in holding), None)

    owners = [each.name for each in exports if pair.converted in each.names]
    if pair.converted in owners or not any(Pair(pair.source, name) in declared for name in owners):
        result.pairs.append(pair)
        result.exports[pair] = export_of(pair.source), export_of(pair.converted)


def _hops(pairs: Sequence[Pair], files: Sequence[PairingCandidate], found: Survey) -> set[str]:
    """The files whose source is another file, even beside a folder: by paritop.toml, or as the next in a chain."""
    by_name, named = {each.name: each for each in files}, {claim.source for claim in found.claims}

    def is_next(source: PairingCandidate, model: PairingCandidate) -> bool:
        is_made_from_it = source.format in model.made_from or FORMATS[model.format].channels_last
        return source.format != model.format and (is_made_from_it or FORMATS[source.format].only_converted_from)

    between = (pair for pair in pairs if by_name.keys() >= {*pair})
    return {pair.converted for pair in between if pair.source in named or is_next(*map(by_name.__getitem__, pair))}


def _do_without(folder: CatalogEntry, origins: dict[Export, Origin], own: Sequence[Pair], result: Pairing) -> None:
    """Where a folder cannot be run here, and its exports have pairs among themselves, those stand."""
    exports = [each for each, (source, _) in origins.items() if source and source.name == folder.name]
    names = {name for each in exports for name in each.names}
    if not isinstance(folder.problem, UnavailableError | UnapprovedError) or not (
        kept := [e for e in own if e.converted in names]
    ):
        return
    for export in exports:
        del origins[export]
    gain = f"Both could be compared with the Hugging Face folder {folder.name}, but {folder.problem.message}."
    result.notes |= dict.fromkeys(kept, gain)


def _unused(folders: Sequence[PairingCandidate]) -> list[Unpaired]:
    """One stands for those beside it: a training run leaves hundreds."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for folder in folders:
        groups.setdefault(folder.folder[:-1], []).append(folder.name)
    others = {names[-1]: f", or from the {len(names) - 1} beside it" * bool(names[1:]) for names in groups.values()}
    return [Unpaired(path=name, reason=f"nothing here was converted from it{more}") for name, more in others.items()]


def _candidate(entry: CatalogEntry, found: Survey, with_config: bool) -> PairingCandidate:
    place, kind = entry.found.folder, entry.found.kind
    files = tuple(each for each in found.model_files.get(place, ()) if each[0] in map(place.joinpath, _CONFIGS))
    is_its_own = with_config and files and (kind.folder_weights or place not in found.hugging_face_folders)
    info = entry.model.info if entry.model else None
    return PairingCandidate(entry.name, kind.name, info, entry.weights, _config(files) if is_its_own else {})


@lru_cache(1024)
def _config(files: StampedFiles) -> Mapping[str, Any]:
    """onnxruntime-genai has the same sizes in a file of its own."""
    with suppress(ModelError, AttributeError, TypeError):  # The check reports it.
        card = ModelCard.read(files, {})
        model = card.genai_config.get("model", {})
        sizes = {key: each for key, each in (model | model.get("decoder", {})).items() if key in SIZE_KEYS}
        return {**sizes, **card.config}
    return {}
