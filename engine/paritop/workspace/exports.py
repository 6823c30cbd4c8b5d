"""Which files of an export's folder are one model, as an encoder and its decoder are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import PurePosixPath

from paritop.decoders.layout_reader import Callee, HeadShape, can_start, decoder_part, encoder_part, needs_encoder
from paritop.workspace.kinship import MADE_BY_A_CONVERTER, SEPARATOR, PairingCandidate

_ROLE_WORDS = {"encoder", "decoder", "model", "merged", "with", "past", "openvino"}
_PRECISION = re.compile(rf"{MADE_BY_A_CONVERTER.pattern}|(f|fp|float)32|q\df16|bnb4")
_FINEST = re.compile(r"(f|fp|float)32|(b?f|fp|float)(16)")


@dataclass(frozen=True)
class Export:
    """One conversion."""

    files: tuple[PairingCandidate, ...]
    """Its files, starting with the one that names it.

    That one takes the prompt, unless only another has this precision.
    """
    problem: str = ""
    """Why it cannot be run."""
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.files[0].name

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.files)


class _Job(Enum):
    ENCODER = auto()
    PROMPT = auto()
    """It begins a cache for another file to go on with."""
    CACHED_STEPS = auto()
    DECODER = auto()


@dataclass(frozen=True)
class _Part:
    file: PairingCandidate
    job: _Job | None
    needs_encoder: bool = False

    @property
    def needs(self) -> list[_Job]:
        """The jobs that other files must do, if this one takes the prompt."""
        encoder = [_Job.ENCODER] * (self.needs_encoder and self.job is not _Job.CACHED_STEPS)
        return encoder + [_Job.CACHED_STEPS] * (self.job is _Job.PROMPT)


def find_exports(models: Sequence[PairingCandidate]) -> list[Export]:
    """Group files into exports. Every file is in at least one."""
    groups: dict[object, list[_Part]] = {}
    for model in models:
        groups.setdefault((model.folder, model.format), []).append(_part(model))
    return [export for group in groups.values() for export in _exports(group)]


def may_be_part_of(other: str, name: str) -> bool:
    """Whether `other` may be needed to run the file `name` beside it, judged by their names alone."""
    own, its = set(_words(name)), set(_words(other))
    is_beside = PurePosixPath(other).suffix == PurePosixPath(name).suffix and other != name
    have_roles = all(each & {"encoder", "decoder"} for each in (own, its))
    return is_beside and have_roles and ("encoder" in its or "merged" not in own) and _tag(other) <= _tag(name)


def finest_of(names: Sequence[str]) -> list[str]:
    """The files that stand for a folder that is named as a source: the most precise, judged by their names alone."""

    def rank(name: str) -> tuple[object, ...]:
        words = _words(name)
        floats = [found[3] or "" for found in map(_FINEST.fullmatch, words) if found]
        is_rounded = not floats and any(map(_PRECISION.fullmatch, words))
        is_part = "merged" not in words and ("encoder" in words or "past" in words)
        return is_rounded, any(floats), is_part, "merged" not in words, "bf16" in words

    best = min(map(rank, names), default=None)
    return [name for name in names if rank(name) == best]


def _exports(parts: Sequence[_Part]) -> list[Export]:
    exports = [_whole(each, each, parts) for each in parts if each.job in (_Job.PROMPT, _Job.DECODER)]
    for part in parts:
        if any(part.file in each.files for each in exports):
            continue
        name, is_later = part.file.name, part.job is _Job.CACHED_STEPS
        if first := _best(part, [each for each in parts if part.job in each.needs], parts):
            exports.append(_whole(part, first, parts))
        elif part.file.info and is_later and (part.needs_encoder or "past" in _words(name)):
            problem = "only goes on from a cache, and the decoder that takes the prompt is missing. Put that beside it"
            exports.append(Export((part.file,), f"{name} {problem}"))
        else:
            exports.append(Export((part.file,)))
    return exports


def _whole(main: _Part, first: _Part, parts: Sequence[_Part]) -> Export:
    """Build the export that `main` names, from `first`, which takes the prompt, and the parts that it needs."""
    found = {job: _best(main, [each for each in parts if each.job is job], parts) for job in first.needs}
    files = tuple(dict.fromkeys(each.file for each in (main, first, *found.values()) if each))
    if first.file.info and first.needs_encoder and not found[_Job.ENCODER]:
        return Export(files, f"{first.file.name} needs its encoder, which is missing. Put that beside it")
    borrowed = [each.name for each in files if _tag(each.name) != _tag(main.file.name)]
    return Export(files, notes=tuple(f"It is checked together with {name}." for name in borrowed))


def _best(own: _Part, others: Sequence[_Part], parts: Sequence[_Part]) -> _Part | None:
    """Choose the part to go with `own`: the one of its precision, else the most precise, or the only one."""
    tag = _tag(own.file.name)

    def rank(part: _Part) -> tuple[object, ...]:
        its = _tag(part.file.name)
        return part is not own, its != tag, not its <= tag, part.file.coarseness, part.job is not _Job.DECODER, len(its)

    kin = [each for each in others if all(map(_PRECISION.fullmatch, tag ^ _tag(each.file.name)))]
    has_no_choice = len(others) == sum(each.job in (_Job.PROMPT, _Job.DECODER) for each in parts) == 1
    return others[0] if has_no_choice else min(kin, key=rank, default=None)


def _part(file: PairingCandidate) -> _Part:
    if not file.info:  # Go by an unreadable file's name, so that no other file is taken in its place.
        words = _words(file.name)
        if "decoder" not in words:
            return _Part(file, _Job.ENCODER if "encoder" in words else None)
        job = _Job.CACHED_STEPS if "past" in words else _Job.DECODER if "merged" in words else _Job.PROMPT
        return _Part(file, job, needs_encoder=True)
    if file.info.decoder_signatures or file.info.signatures[1:]:
        return _Part(file, None)
    callee = Callee(0, file.info.signatures[0], file.info.stateful)
    if decoder := decoder_part(callee, HeadShape()):
        if decoder.pasts and not can_start(decoder):
            return _Part(file, _Job.CACHED_STEPS, needs_encoder(decoder))
        if decoder.presents and not decoder.pasts and not decoder.is_stateful:
            return _Part(file, _Job.PROMPT, needs_encoder(decoder))
        if decoder.pasts or needs_encoder(decoder):
            return _Part(file, _Job.DECODER, needs_encoder(decoder))
    return _Part(file, _Job.ENCODER if encoder_part(callee) else None)


def _words(name: str) -> list[str]:
    return SEPARATOR.split(PurePosixPath(name).stem.casefold())


def _tag(name: str) -> frozenset[str]:
    """What the files of one export share in their names, such as "q4"."""
    return frozenset(_words(name)) - _ROLE_WORDS
