"""One look at the disk: the models, the recordings, and whatever paritop.toml names. It blocks."""

import glob
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath

from paritop.config.load import ignore_matcher
from paritop.config.schema import FUNCTION, Config, PairRule
from paritop.core.model import UserPython
from paritop.core.paths import StampedFiles, expand_glob, tidy_name
from paritop.data.data_set import DataFiles
from paritop.data.model_card import files_beside
from paritop.inputs import images
from paritop.live.converters import Conversion, fill
from paritop.live.planning.conversions import conversion
from paritop.live.planning.named_files import data_files, named_files
from paritop.live.planning.scripts import with_imports
from paritop.results import Pair
from paritop.workspace.exports import finest_of, may_be_part_of
from paritop.workspace.recording import Recording, find_recording
from paritop.workspace.scan import FolderListing, ModelFiles, identify, models_in


@dataclass(frozen=True)
class Claim:
    """A [[pair]] for one source and one precision."""

    rule: PairRule
    source: str
    recording: Recording | None
    label: str
    """Its entry of `precisions`."""
    output: str
    """`converted` with its placeholders filled. If it is empty, the rule is for whatever pairs by itself."""
    converted: tuple[str, ...]
    """The models that `output` names now."""
    is_whole: bool = False
    """It names a folder, so an encoder and its decoder are one model."""


@dataclass
class Survey:
    listing: FolderListing = field(default_factory=FolderListing)
    models: dict[str, ModelFiles] = field(default_factory=dict)
    """The models of the listing, and those that paritop.toml names."""
    recordings: dict[str, Recording] = field(default_factory=dict)
    """The recordings in ONNX's test data layout, which need no configuration."""
    recorded_from: dict[str, str] = field(default_factory=dict)
    claims: list[Claim] = field(default_factory=list)
    files: dict[str, StampedFiles] = field(default_factory=dict)
    """What each other path or glob in paritop.toml names."""
    conversions: list[Conversion] = field(default_factory=list)
    data: dict[str, DataFiles] = field(default_factory=dict)
    """The files for each `data` of paritop.toml, and for that of the command line."""
    model_files: dict[Path, StampedFiles] = field(default_factory=dict)
    """For each folder with a model, the files that say how it is fed."""
    parts: set[str] = field(default_factory=set)
    """Models that are read only because one that paritop.toml names may need them."""

    @cached_property
    def hugging_face_folders(self) -> set[Path]:
        return {each.path for each in self.models.values() if each.kind.folder_weights}

    def names_whole_exports(self, pair: Pair) -> bool:
        return any(
            each.is_whole and each.source == pair.source and pair.converted in each.converted for each in self.claims
        )

    @property
    def goes_beyond_models(self) -> bool:
        """Whether anything but the models of the listing was looked for."""
        return bool(self.recordings or self.claims or self.files or self.data or any(self.model_files.values()))


def survey(folder: Path, config: Config, listing: FolderListing, data: str = "") -> Survey:
    """Look up on disk all that the listing and paritop.toml name.

    `listing` is what a search of the folder found, and `data` is that of the command line.
    """
    found, ignored = Survey(listing, dict(listing.models)), ignore_matcher(config.ignore)
    for name in listing.recordings:
        if recording := find_recording(folder, name):
            found.recordings[name], found.recorded_from[name] = recording, _made_from(recording)
    for level in (config, *config.pair):
        for each in level.inputs.values():
            if pattern := each.files or each.images:
                found.files[pattern] = named_files(folder, pattern, images.SUFFIXES if each.images else ("",))
    for pattern in (*config.devices.files, *(file for runner in config.runner for file in runner.files)):
        found.files[pattern] = named_files(folder, pattern)
    conversions = {}
    for rule in config.pair:
        for pattern in filter(None, (*rule.depends, rule.mapping)):
            found.files.setdefault(pattern, named_files(folder, pattern))
        for script in filter(None, map(script_of, (tidy_name(folder, rule.source), rule.generator))):
            found.files[script] = with_imports(folder, [folder / script])
        for claim in _claims(folder, rule, rule.precisions or config.precisions, ignored, found.models):
            found.claims.append(claim)
            if rule.convert and (claim.source in found.models or claim.recording or script_of(claim.source)):
                conversions[claim.source, claim.output] = _conversion(folder, claim, found)  # A later rule wins.
    found.conversions = list(conversions.values())
    for name in {name for claim in found.claims if claim.is_whole for name in (claim.source, *claim.converted)}:
        for other, model in _beside(folder, name, ignored) if name in found.models else ():
            if other not in found.models:
                found.models[other] = model
                found.parts.add(other)
    for name in filter(None, [data] if data else {level.data for level in (config, *config.pair)}):
        found.data[name] = data_files(folder, name, dict.fromkeys(level.columns for level in (config, *config.pair)))
    for place in {folder, *(model.folder for model in found.models.values())}:
        found.model_files[place] = files_beside([place])
    pythons = {name: c.rule.python for c in found.claims if c.rule.python for name in (c.source, *c.converted)}
    for name, model in found.models.items():
        if model.kind.runs_on[0].takes_users_python and (python := pythons.get(name, config.python)):
            found.models[name] = replace(model, python=UserPython(python, str(folder)))
    return found


def script_of(function: str) -> str:
    parts = FUNCTION.fullmatch(function)
    return parts["file"] if parts else ""


_made_from = lru_cache(4096)(Recording.made_from)


def _stem(source: str) -> str:
    return PurePosixPath(script_of(source) or source).stem


def _beside(folder: Path, name: str, ignored: Callable[[str], bool]) -> Iterator[tuple[str, ModelFiles]]:
    """The files that may make one model with this one."""
    for other in expand_glob(folder, f"{glob.escape(str(PurePosixPath(name).parent))}/*"):
        if may_be_part_of(other, name) and not ignored(other) and (model := identify(folder / other)):
            yield other, model


def _claims(
    folder: Path,
    rule: PairRule,
    precisions: tuple[str, ...],
    ignored: Callable[[str], bool],
    models: dict[str, ModelFiles],
) -> Iterator[Claim]:
    """The `Claim`s of a rule, for each source and precision. Adds to `models` those that the search passed over."""

    def models_at(literal: str, pattern: str) -> list[str]:
        is_literal = os.path.lexists(folder / tidy_name(folder, literal))
        names = [
            name for name in expand_glob(folder, literal if is_literal else pattern) if is_literal or not ignored(name)
        ]
        found = {tidy_name(folder, str(model.path)): model for name in names if (model := identify(folder / name))}
        models.update(found)
        return list(found)

    def exports_in(place: str) -> dict[str, ModelFiles]:
        inside = {tidy_name(folder, str(each.path)): each for each in models_in(folder / place)}
        return {name: each for name, each in inside.items() if not ignored(name) or ignored(f"{place}/")}

    given = tidy_name(folder, rule.source)
    sources = [] if rule.recorded or script_of(given) else models_at(given, given)
    recording = None if sources else find_recording(folder, given, rule.recorded)
    is_whole = recording.holds_scripts() if recording else any(models[each].kind.folder_weights for each in sources)
    if not (sources or recording) and len(finest := finest_of(list(inside := exports_in(given)))) == 1:
        sources, is_whole, models[finest[0]] = finest, True, inside[finest[0]]
    outputs = [
        tidy_name(folder, fill(rule.converted, {"stem": glob.escape(_stem(s)), "precision": "*"})) for s in sources
    ]
    if len(sources) > 1 and rule.converted:  # A glob of sources may catch their own conversions.
        sources = [
            s for s in sources if not any(fnmatchcase(s, o) for t, o in zip(sources, outputs, strict=True) if t != s)
        ] or sources
    for source in sources or [given]:
        for label in precisions if rule.uses_precision else [""]:
            values = {"stem": _stem(source), "precision": label}
            literal = fill(rule.converted, values)
            pattern = fill(rule.converted, {key: glob.escape(value) for key, value in values.items()})
            output = tidy_name(folder, literal) if literal else ""
            models.update(inside := exports_in(output) if output not in ("", source) else {})
            names = list(inside) or (models_at(literal, pattern) if literal else [])
            converted = tuple(name for name in names if name != source or name == output)
            yield Claim(rule, source, recording, label, output, converted, is_whole or bool(inside and not recording))


def _conversion(folder: Path, claim: Claim, found: Survey) -> Conversion:
    script = script_of(claim.source)
    values = {
        "source": script or claim.source,
        "converted": claim.output,
        "stem": _stem(claim.source),
        "precision": claim.label,
    }
    return conversion(
        folder,
        claim.rule,
        claim.source,
        values,
        own=found.models[claim.source].files if claim.source in found.models else (),
        extra=tuple(entry for pattern in (*claim.rule.depends, script) for entry in found.files.get(pattern, ())),
        is_folder=claim.source in found.models and bool(found.models[claim.source].kind.folder_weights),
        made=[file for name in claim.converted for file in found.models[name].files],
    )
