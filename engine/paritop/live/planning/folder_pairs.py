"""The pairs in which a folder takes part: a Hugging Face folder as a source, and an export's folder as one model."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import Any

from paritop.core.paths import StampedFiles
from paritop.data.model_card import ModelCard
from paritop.errors import ModelError, UnapprovedError, UnavailableError
from paritop.formats.registry import FORMATS, is_made_from_folders
from paritop.live.planning.survey import Survey
from paritop.results import Pair, Unpaired
from paritop.runners.installation import require_installed
from paritop.workspace.catalog import CatalogEntry
from paritop.workspace.exports import Export, find_exports
from paritop.workspace.kinship import PairingCandidate
from paritop.workspace.origins import SIZE_KEYS, FolderOrigin, find_origin, float_siblings, stray_reason
from paritop.workspace.pairing import LONELY, find_pairs, why_unclear

_CONFIGS = ("config.json", "genai_config.json")
_NO_FLOAT_SIBLING = "no Hugging Face folder and no finer GGUF file has its weights. Put either one beside it"
_QUANTIZED = "it is a quantized Hugging Face folder, which paritop does not run. Check it through a Python function"


@dataclass
class Pairing:
    pairs: list[Pair] = field(default_factory=list)
    lonely: list[Unpaired] = field(default_factory=list)
    exports: dict[Pair, tuple[Export | None, Export | None]] = field(default_factory=dict)
    """The sides that may be more than one file."""
    notes: dict[Pair, str] = field(default_factory=dict)


def pair_all(entries: Mapping[str, CatalogEntry], declared: Sequence[Pair], found: Survey) -> Pairing:
    """Pair all models: the `declared` pairs, and one for every other conversion that has a source."""
    has_folders = any(each.found.kind.folder_weights for each in entries.values())
    models = [_candidate(entry, found, has_folders) for _, entry in sorted(entries.items())]
    inner = {path for each in entries.values() for path in each.found.files[1:]}  # As sentence-transformers' modules.
    folders = [e for e in models if FORMATS[e.format].folder_weights and entries[e.name].found.files[0] not in inner]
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
    sources = [each for each in folders if _may_be_a_source(each)]
    origins = {each: at for each in exports if each.name not in taken and (at := find_origin(each, sources))}
    rivals = {each.name for origin in origins.values() for each in origin.sources}
    obstacles = {each.name: why for each in sources if (why := _obstacle(entries[each.name]))}
    result.notes = _drop_unrunnable(obstacles, origins, [pair for pair in pairs if pair not in settled])
    by_name = {each.name: each for each in exports}
    origins |= {by_name[name]: at for name, at in float_siblings(apart, taken | {each.name for each in origins})}
    for export, origin in origins.items():
        if origin.tied:
            reason = why_unclear(origin.sources, export.files[0])
            result.lonely.append(Unpaired(path=export.name, reason=reason, is_conversion=True))
        else:
            result.pairs.append(pair := Pair(origin.sources[0].name, export.name))
            result.exports[pair], result.notes[pair] = (None, export), origin.note

    # The other files pair as they always do. These may be their sources, and need none themselves.
    placed = {name for each in (*origins, *chain(*result.exports.values())) if each for name in each.names}
    pairs, lonely = find_pairs(named, [*settled, *(Pair("", name) for name in placed)])
    result.pairs += [pair for pair in pairs if pair.source and pair not in settled]
    paired, has_source = set(chain(*result.pairs)), placed | {pair.converted for pair in result.pairs}
    listed, runnable = {each.path: each for each in lonely}, [each for each in sources if each.name not in obstacles]
    for file in (each for each in named if each.name not in has_source):
        is_alone = file.name in listed and listed[file.name].reason == LONELY
        if (is_alone or file.name not in listed) and (reason := stray_reason(file, runnable, is_alone)):
            listed[file.name] = Unpaired(path=file.name, reason=reason, is_conversion=True)
    unchecked = {each.name: _NO_FLOAT_SIBLING for each in apart}
    unchecked |= {each.name: _QUANTIZED for each in folders if _is_quantized_from(each, sources)}
    listed |= {
        name: Unpaired(path=name, reason=reason, is_conversion=True)
        for name, reason in unchecked.items()
        if name not in paired | placed
    }
    unused = [each for each in sources if each.name not in paired | rivals]
    result.lonely += [*listed.values(), *_unused(unused)]
    return result


def _may_be_a_source(folder: PairingCandidate) -> bool:
    """Whether a folder with a config.json can be a source: it names a model type, and is not quantized.

    Other libraries write a config.json too. With a damaged one the folder stays a source, and its check is an error.
    """
    is_known = folder.config.keys() & {"model_type", "pretrained_cfg"}  # The second is timm's.
    return not folder.config or bool(is_known and not _is_quantized(folder))


def _is_quantized(folder: PairingCandidate) -> bool:
    return any(map(folder.config.get, ("quantization_config", "quantization")))


def _is_quantized_from(folder: PairingCandidate, sources: Sequence[PairingCandidate]) -> bool:
    return (
        _is_quantized(folder) and find_origin(Export((folder,)), [each for each in sources if each.weights]) is not None
    )


def _obstacle(folder: CatalogEntry) -> str:
    """Why it cannot be run here, although nothing is known to be wrong with it."""
    try:
        require_installed(folder.found.kind.runs_on[0])
    except UnavailableError as problem:
        return problem.message
    return folder.problem.message if isinstance(folder.problem, UnavailableError | UnapprovedError) else ""


def _declare(result: Pairing, pair: Pair, exports: Sequence[Export], declared: Collection[Pair]) -> None:
    """Add a pair that paritop.toml declares. A part stands for its whole export, unless that is declared too."""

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


def _drop_unrunnable(
    obstacles: Mapping[str, str], origins: dict[Export, FolderOrigin], own: Sequence[Pair]
) -> dict[Pair, str]:
    """Drop a folder that cannot be run as a source, if its exports pair among themselves. Returns a note per pair."""
    notes: dict[Pair, str] = {}
    for folder, obstacle in obstacles.items():
        exports = [each for each, origin in origins.items() if origin.sources[0].name == folder]
        names = {name for each in exports for name in each.names}
        if kept := [pair for pair in own if pair.converted in names]:
            gain = f"Its source goes unchecked. Both could be compared with the Hugging Face folder {folder}, but"
            notes |= dict.fromkeys(kept, f"{gain} {obstacle}.")
            for export in exports:
                del origins[export]
    return notes


def _unused(folders: Sequence[PairingCandidate]) -> list[Unpaired]:
    """Report the folders that nothing was converted from, once per parent. A training run leaves hundreds."""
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
    """The model's config.json, plus the sizes that onnxruntime-genai keeps in a file of its own."""
    with suppress(ModelError, AttributeError, TypeError):  # The check reports it.
        card = ModelCard.read(files, {})
        model = card.genai_config.get("model", {})
        sizes = {key: each for key, each in (model | model.get("decoder", {})).items() if key in SIZE_KEYS}
        return {**sizes, **card.config}
    return {}
