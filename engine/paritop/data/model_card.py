"""What lies with a model and says how it is used: Hugging Face's and timm's files, and Ultralytics' metadata."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from paritop.core.listing import matching
from paritop.core.paths import StampedFiles, stamp
from paritop.core.sentence_model import SentenceModel
from paritop.data.processors.kinds import ProcessorKind
from paritop.data.processors.pool import Ask
from paritop.data.processors.processor import Processor
from paritop.data.ultralytics import ENTRY_TYPES, UltralyticsHead
from paritop.decoders.layout_reader import HeadShape
from paritop.errors import MismatchError, ModelError
from paritop.tokenizing.files import COMPANIONS, GENERATION, MORE_TEMPLATES, VOCABULARY, TokenizerFiles
from paritop.tokenizing.text_tokenizer import TextTokenizer

_NESTED, _FLAT = "processor_config.json", "preprocessor_config.json"
_OF_SENTENCES = ("modules.json", "sentence_bert_config.json")
_SOURCES = (
    _OF_SENTENCES,
    VOCABULARY,
    COMPANIONS,
    *((name,) for name in (*GENERATION, "metadata.yaml")),
    (_NESTED, _FLAT),
)
"""Groups of files that belong together, so that each group is taken from a single folder."""
_PICTURE_KEYS = {"image_processor_type", "image_mean", "do_resize", "size"}
_MODULE, _MODULE_FILES = "[1-9]_*", ("config.json", "model.safetensors")
"""The folders of sentence-transformers' modules, such as 1_Pooling, and what is read in them."""
_MAX_BYTES = 16 << 20
_RECORDED = "the model's metadata"


def files_beside(folders: Iterable[Path]) -> StampedFiles:
    """The model card's files: the nearest of each kind, in these folders or one above them."""
    return nearest([_files_in(place) for folder in folders for place in (folder, folder.parent)])


def nearest(found: Sequence[StampedFiles]) -> StampedFiles:
    """Each group of files from the first of these that has any of it."""
    groups = (([entry for entry in each if _group(entry[0]) == group] for each in found) for group in _SOURCES)
    return tuple(entry for candidates in groups for entry in next(filter(None, candidates), []))


def _files_in(place: Path) -> StampedFiles:
    files = [(place / name, stamp(place / name)) for group in _SOURCES for name in group]
    if stamp(place / COMPANIONS[0]):
        files += [(path, stamp(path)) for path in matching(place, f"{MORE_TEMPLATES}/*.jinja")]
    if stamp(place / "modules.json"):
        modules = (path for name in _MODULE_FILES for path in matching(place, f"{_MODULE}/{name}"))
        files[:0] = [(path, stamp(path)) for path in modules]
    return tuple(entry for entry in files if entry[1])


def _group(path: Path) -> tuple[str, ...]:
    if path.suffix == ".jinja":
        return COMPANIONS
    return _OF_SENTENCES if _is_of_module(path) else next(group for group in _SOURCES if path.name in group)


def _is_of_module(path: Path) -> bool:
    return (
        path.name in _MODULE_FILES and path.parent.match(_MODULE) and path.parents[1].joinpath("modules.json").exists()
    )


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    files: Sequence[str] = ()
    """The names of the files that were read."""
    tokenizer: Callable[..., TextTokenizer] | None = None
    """Loads the tokenizer, given the most tokens that a text may have. It blocks."""
    vocabulary: Path | None = None
    tokenizer_config: Mapping[str, Any] = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)
    generation_config: Mapping[str, Any] = field(default_factory=dict)
    genai_config: Mapping[str, Any] = field(default_factory=dict)
    picture_processor: Processor | None = None
    sound_processor: Processor | None = None
    sentence_config: Mapping[str, Any] = field(default_factory=dict)
    modules: Path | None = None
    """sentence-transformers' modules.json."""
    ultralytics: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(
        cls, files: StampedFiles, metadata: Mapping[str, str], ask: Ask | None = None, source: object = None
    ) -> "ModelCard":
        """Read the files beside a model.

        `metadata` is what the models themselves record. Ultralytics writes Python's literals there, which are YAML too.
        """
        paths = {path.name: path for path, _ in files if not _is_of_module(path)}
        recorded = {key: _parse(f"{_RECORDED} ({key})", text, is_yaml=True) for key, text in metadata.items()}
        found, origin = (recorded, _RECORDED) if recorded else (_table(paths.get("metadata.yaml")), "metadata.yaml")
        is_ultralytics = {"task", "imgsz"} <= found.keys()
        config, nested, flat = (_table(paths.get(name)) for name in ("config.json", _NESTED, _FLAT))

        def processor(kind: ProcessorKind, keys: Sequence[str], is_flat: bool) -> Processor | None:
            inner = next((nested[key] for key in keys if isinstance(nested.get(key), dict)), None)
            file, settings = (_NESTED, inner) if inner else (_FLAT, flat if is_flat else {})
            model_type = str(config.get("model_type") or "")
            return (
                Processor(kind=kind, file=file, settings=settings, model_type=model_type, ask=ask) if settings else None
            )

        is_for_pictures = bool(_PICTURE_KEYS & flat.keys())
        is_for_sound = "sampling_rate" in flat or ("feature_extractor_type" in flat and not is_for_pictures)
        own = TokenizerFiles.of(source, files)
        return cls(
            files=tuple(name for name in paths if name.endswith((".json", ".yaml"))),
            tokenizer=partial(TextTokenizer, own, ask.tokenizer if ask else None) if own.has_vocabulary else None,
            vocabulary=paths.get("vocab.json"),
            tokenizer_config=_table(paths.get("tokenizer_config.json")),
            config=config,
            generation_config=_table(paths.get("generation_config.json")),
            genai_config=_table(paths.get("genai_config.json")),
            picture_processor=processor(ProcessorKind.PICTURES, ["image_processor"], is_for_pictures),
            sound_processor=processor(ProcessorKind.SOUNDS, ["feature_extractor", "audio_processor"], is_for_sound),
            sentence_config=_table(paths.get("sentence_bert_config.json")),
            modules=paths.get("modules.json"),
            ultralytics={key: _checked(origin, key, each) for key, each in found.items()} if is_ultralytics else {},
        )

    def usable_tokenizer(self) -> TextTokenizer | None:
        """The tokenizer, or None if there is no usable one, for callers that can do without. It blocks."""
        with suppress(MismatchError):
            return self.tokenizer() if self.tokenizer else None
        return None

    @property
    def head(self) -> UltralyticsHead | None:
        return UltralyticsHead.of(self.ultralytics)

    @property
    def head_shape(self) -> HeadShape:
        return HeadShape.of(self.config, self.genai_config)

    @property
    def generation(self) -> Mapping[str, Any]:
        """The settings of greedy decoding, each from the file that transformers would take it from."""
        levels = (self.genai_config.get("model", {}), self.config.get("text_config", {}), self.config)
        return {
            key: each for level in (*levels, self.generation_config) for key, each in level.items() if each is not None
        }

    def sentence_model(self) -> SentenceModel | None:
        try:
            return SentenceModel.read(self.modules, _content) if self.modules else None
        except (KeyError, TypeError, ValueError, AttributeError, OSError) as problem:
            raise ModelError(f"modules.json, or a module of it, cannot be used ({problem!r}). Save it again") from None

    @property
    def timm(self) -> Mapping[str, Any]:
        found = self.config.get("pretrained_cfg", self.config)
        return found if isinstance(found, dict) and "crop_pct" in found and "mean" in found else {}

    @property
    def architecture(self) -> str:
        return str(next(iter(self.config.get("architectures") or ()), ""))

    @property
    def class_names(self) -> Sequence[str]:
        names = self.ultralytics.get("names") or self.config.get("id2label") or self.config.get("label_names") or ()
        if isinstance(names, dict):
            by_number = {str(key): str(name) for key, name in names.items()}
            return [by_number.get(str(index), str(index)) for index in range(len(names))]
        return [str(name) for name in names]


def recorded_head(metadata: Mapping[str, str]) -> UltralyticsHead | None:
    """What one model says of itself, in those of its entries that can be read."""
    entries = {}
    for key, text in metadata.items():
        with suppress(ModelError):
            entries[key] = _checked(_RECORDED, key, _parse(key, text, is_yaml=True))
    return UltralyticsHead.of(entries) if "imgsz" in metadata else None


def _checked(origin: str, key: str, value: Any) -> Any:
    """Validate an entry of Ultralytics' metadata. YAML reads Python's None as a word, which is turned back."""
    value = None if value == "None" else value
    try:
        msgspec.convert(value, ENTRY_TYPES.get(key, Any), strict=False)
    except msgspec.ValidationError as problem:
        raise ModelError(f"{origin} ({key}) is damaged: {problem}. Export the model again") from None
    return value


def _table(path: Path | None) -> dict[str, Any]:
    found = _content(path) if path else {}
    return found if isinstance(found, dict) else {}


def _content(path: Path) -> Any:
    name = "/".join(path.parts[-2:]) if _is_of_module(path) else path.name
    if not path.exists():
        raise ModelError(f"{name} is missing beside the model. Copy it there")
    try:
        text = path.read_text(encoding="utf-8-sig") if path.stat().st_size <= _MAX_BYTES else "{}"
    except (OSError, UnicodeDecodeError):
        raise ModelError(f"{name}, which lies with the model, is no readable UTF-8. Save it again") from None
    return _parse(f"{name}, which lies with the model,", text, is_yaml=path.suffix == ".yaml")


def _parse(name: str, text: str, is_yaml: bool) -> Any:
    import yaml

    try:
        return yaml.safe_load(text) if is_yaml else json.loads(text)
    except (ValueError, RecursionError, yaml.YAMLError) as problem:
        raise ModelError(f"{name} is damaged: {' '.join(str(problem).split())[:100]}. Save it again") from None
