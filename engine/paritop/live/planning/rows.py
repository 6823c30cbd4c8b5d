"""From the models that exist and the rules that name them to the rows that are shown."""

import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import msgspec

from paritop.config.schema import PairRule
from paritop.core.paths import tidy_name
from paritop.errors import RunnerLostError, UnapprovedError, UnavailableError
from paritop.formats.registry import near_miss_problem
from paritop.formats.unsupported import unsupported_format
from paritop.live.planning.folder_pairs import pair_all
from paritop.live.planning.survey import Claim, Survey
from paritop.results import Pair, Unpaired
from paritop.workspace.catalog import CatalogEntry
from paritop.workspace.kinship import mended_from, origins_of
from paritop.workspace.pairing import LONELY
from paritop.workspace.recording import Recording

_APPLIED_KEYS = ("source", "converted", "convert", "convert_args", "convert_env", "convert_venv", "convert_timeout")
"""Keys that the survey has applied already, and that no check reads."""


@dataclass(frozen=True)
class Row:
    rule: PairRule
    """Every [[pair]] that names it, merged."""
    recording: Recording | None = None
    label: str = ""
    converter: tuple[str, str] | None = None
    """The key of the converter that makes it."""
    parts: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    """The files that make one model with the source, and with the conversion, as an encoder does with its decoder."""
    notes: tuple[str, ...] = ()
    problem: str = ""
    """Why its files make no whole model."""


@dataclass(frozen=True)
class Plan:
    rows: Mapping[Pair, Row] = field(default_factory=dict)
    unpaired: tuple[Unpaired, ...] = ()


def plan(entries: Mapping[str, CatalogEntry], found: Survey, folder: Path) -> Plan:
    declared = [
        Pair(claim.source, name) for claim in found.claims if claim.output for name in claim.converted or [claim.output]
    ]
    mended = _mended(entries, declared)
    pairing = pair_all({name: each for name, each in entries.items() if name not in mended}, declared, found)
    pairs, lonely = pairing.pairs, pairing.lonely
    conversions = {each.converted for each in pairs if each.source in entries and each.source != each.converted}
    conversions -= {each.converted for each in pairs if each.source in entries and _is_folder(entries[each.source])}
    recorded, unclaimed = _pair_recordings(found, entries, conversions, declared)
    pairs = list({*pairs, *recorded})
    for name, origin in mended.items():
        pairs += [Pair(each.source, name) for each in pairs if each.converted == origin]
    alone = mended.keys() - {each.converted for each in pairs}
    lonely += [Unpaired(path=name, reason=LONELY, is_conversion=True) for name in sorted(alone)]
    paired = {name for pair in pairs for name in pair}
    named = {claim.source for claim in found.claims if claim.source == tidy_name(folder, claim.rule.source)}
    unpaired, near_misses = [], found.listing.near_misses
    for model in lonely:
        entry = entries[model.path]
        if model.path in paired and model.reason == LONELY:
            continue
        if model.path in named and (_is_folder(entry) or (entry.model and model.reason == LONELY)):
            stem = f"{model.path}/" if _is_folder(entry) else posixpath.splitext(model.path)[0]
            pairs.append(Pair(model.path, f"{stem}*"))  # Its [[pair]] expects a conversion.
        elif _is_folder(entry):
            unpaired.append(model)
        elif entry.model:
            unpaired.append(_beside_near_miss(model, near_misses, folder))
        elif _may_be_no_model(entry):
            unpaired.append(
                Unpaired(path=model.path, reason=entry.problem.message if entry.problem else "being written")
            )
        else:  # It might have been one side of a failing pair, so it gets a row of its own and never goes unnoticed.
            pairs.append(Pair(model.path, model.path))
    # A misspelt source would otherwise leave its pair to pass under the defaults.
    pairs += [Pair(name, name) for name in {claim.source for claim in found.claims} - paired - entries.keys()]
    pairs += [Pair(name, name) for name in found.listing.unreadable]
    unpaired += _out_of_reach(found, entries)
    if near_misses and not (pairs or unpaired):  # Report only one: a training run leaves hundreds.
        unpaired.append(Unpaired(path=near_misses[-1], reason=near_miss_problem(folder / near_misses[-1], "it")))
    rows = _rows(sorted(pairs), found)
    for pair, row in rows.items():
        sides = pairing.exports.get(Pair(pair.source, mended.get(pair.converted, pair.converted)), (None, None))
        own, other = (each.names[1:] if each else () for each in sides)
        notes = (*(note for each in sides if each for note in each.notes), pairing.notes.get(pair, ""))
        problem = next((each.problem for each in sides if each and each.problem), "")
        rows[pair] = replace(row, parts=(own, other), notes=tuple(filter(None, notes)), problem=problem)
    return Plan(rows, (*unpaired, *unclaimed))


def _is_folder(entry: CatalogEntry) -> bool:
    return bool(entry.found.kind.folder_weights)


def _mended(entries: Mapping[str, CatalogEntry], declared: Collection[Pair]) -> dict[str, str]:
    """The files that the advice has written, each with its conversion. They have its source, unless told another."""
    named = {name for pair in declared for name in pair}
    rounded = {name for name, entry in entries.items() if entry.model and entry.model.info.precision.coarseness}
    origins = {name: mended_from(name) for name in sorted(entries, key=len) if name not in named}
    return {name: origin for name, origin in origins.items() if origin != name and origin in rounded}


def _may_be_no_model(entry: CatalogEntry) -> bool:
    """Whether a file that failed to load may be no model: its suffix is ambiguous, and its runtime refused it."""
    never_tried = isinstance(entry.problem, UnavailableError | UnapprovedError | RunnerLostError)
    return not (never_tried or entry.found.kind.is_surely_model(entry.name))


def _out_of_reach(found: Survey, models: Collection[str]) -> Iterator[Unpaired]:
    stems = tuple({PurePosixPath(name).stem.casefold() for name in models} - {""})
    for name in found.listing.unsupported:
        kind = unsupported_format(name)
        if kind and (not kind.is_shared or PurePosixPath(name).name.casefold().startswith(stems)):
            reason = f"it is {kind.title}, which paritop does not run. {kind.step}"
            yield Unpaired(path=name, reason=reason, is_conversion=True)
    for name in found.listing.links:
        if not any(f"{model}/".startswith(f"{name}/") for model in models):
            reason = "it links to a folder with models, which is not searched. Name them in a [[pair]]"
            yield Unpaired(path=name, reason=reason, is_conversion=True)


def _beside_near_miss(model: Unpaired, near_misses: Sequence[str], folder: Path) -> Unpaired:
    """Explain why a checkpoint of the same name is not this unpaired model's source, as its user may expect."""
    stem = PurePosixPath(model.path).name
    name = next((each for each in near_misses if stem.startswith(PurePosixPath(each).stem)), "")
    if not name or model.reason != LONELY:
        return model
    return replace(model, reason=f"{LONELY}. {near_miss_problem(folder / name, name)}")


def reapply(earlier: Plan, found: Survey) -> Plan:
    """The same pairs under the present rules."""
    fresh = _rows(list(earlier.rows), found)
    rows = {
        pair: replace(fresh[pair], parts=e.parts, notes=e.notes, problem=e.problem) for pair, e in earlier.rows.items()
    }
    return Plan(rows, earlier.unpaired)


def _rows(pairs: Sequence[Pair], found: Survey) -> dict[Pair, Row]:
    by_source: dict[str, list[Claim]] = {}
    for claim in found.claims:
        by_source.setdefault(claim.source, []).append(claim)
    return {pair: _row(pair, by_source.get(pair.source, []), found) for pair in pairs}


def _pair_recordings(
    found: Survey, entries: Mapping[str, CatalogEntry], conversions: set[str], declared: Sequence[Pair]
) -> tuple[list[Pair], list[Unpaired]]:
    """Pair each recording with the model that it names, or else with the model beside it that is no conversion."""
    by_folder: dict[PurePosixPath, list[PurePosixPath]] = {}
    for model in (PurePosixPath(name) for name, entry in entries.items() if not _is_folder(entry)):
        by_folder.setdefault(model.parent, []).append(model)
    pairs, unpaired = [], []
    claimed = {each for pair in declared for each in (pair.source, str(PurePosixPath(pair.source, "test_data_set_0")))}
    for name in found.recordings.keys() - claimed:
        beside = by_folder.get(PurePosixPath(name).parent, [])
        originals = [model for model in beside if str(model) not in conversions] or beside
        owners = [model for model in beside if model.name == found.recorded_from[name]]
        if (home := entries.get(str(PurePosixPath(name).parent))) and _is_folder(home):
            owners += [PurePosixPath(home.name)] * (found.recorded_from[name] == home.found.files[0].name)
        owners = owners or [model for model in originals if model.name == "model.onnx"] or originals
        if len(owners) == 1:
            pairs.append(Pair(name, str(owners[0])))
        else:
            problem = "several models are beside it" if owners else "no model is beside it"
            reason = f"{problem}. Name it as a `source` in paritop.toml"
            unpaired.append(Unpaired(path=name, reason=reason, is_conversion=bool(owners)))
    return pairs, sorted(unpaired, key=lambda each: each.path)


def _row(pair: Pair, claims: Sequence[Claim], found: Survey) -> Row:
    rule = plain = PairRule(source=pair.source, converted=pair.converted)
    recording, label, converter = found.recordings.get(pair.source), "", None
    # A mended file is judged by the rules of its conversion, as the advice judged it.
    lineage = [pair.converted, *origins_of(pair.converted)]
    for claim in claims:
        names = (*claim.converted, claim.output)
        if not claim.output or any(name in names for name in lineage):
            changes = {}
            for key, value in msgspec.structs.asdict(claim.rule).items():
                if value != getattr(plain, key) and key not in _APPLIED_KEYS:
                    changes[key] = getattr(rule, key) | value if isinstance(value, dict) else value
            rule = msgspec.structs.replace(rule, **changes)
            recording, label = claim.recording or recording, claim.label or label
            is_made = claim.rule.convert and (not claim.output or pair.converted in names)
            converter = (claim.source, claim.output) if is_made else converter
    return Row(rule, recording, label, converter)
