"""What lies with a model and says how it is used: Hugging Face's and timm's files, and Ultralytics' metadata."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paritop.core.paths import StampedFiles, stamp
from paritop.data.ultralytics import UltralyticsHead
from paritop.errors import ModelError

FILE_NAMES = ("tokenizer.json", "tokenizer_config.json", "config.json", "preprocessor_config.json", "metadata.yaml")
_MAX_BYTES = 16 << 20


def files_beside(folders: Iterable[Path]) -> StampedFiles:
    """The nearest of each name, in these folders or one above them."""
    places = [place for folder in folders for place in (folder, folder.parent)]
    candidates = ([(place / name, stamp(place / name)) for place in places] for name in FILE_NAMES)
    return tuple(found for each in candidates if (found := next((entry for entry in each if entry[1]), None)))


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    files: Sequence[str] = ()
    """The names of those that were read."""
    tokenizer: Path | None = None
    tokenizer_config: Mapping[str, Any] = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)
    preprocessor: Mapping[str, Any] = field(default_factory=dict)
    ultralytics: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, files: StampedFiles, metadata: Mapping[str, str]) -> "ModelCard":
        """`metadata` is what the models themselves record. Ultralytics writes Python's literals, which are YAML too."""
        paths = {path.name: path for path, _ in files}
        recorded = {key: _parse(f"the model's metadata ({key})", text, is_yaml=True) for key, text in metadata.items()}
        ultralytics = recorded or _table(paths.get("metadata.yaml"))
        return cls(
            files=tuple(paths),
            tokenizer=paths.get("tokenizer.json"),
            tokenizer_config=_table(paths.get("tokenizer_config.json")),
            config=_table(paths.get("config.json")),
            preprocessor=_table(paths.get("preprocessor_config.json")),
            ultralytics=ultralytics if {"task", "imgsz"} <= ultralytics.keys() else {},
        )

    @property
    def head(self) -> UltralyticsHead | None:
        return UltralyticsHead.of(self.ultralytics)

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


def _table(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig") if path.stat().st_size <= _MAX_BYTES else "{}"
    except (OSError, UnicodeDecodeError):
        raise ModelError(f"{path.name}, which lies with the model, is no readable UTF-8. Save it again") from None
    found = _parse(f"{path.name}, which lies with the model,", text, is_yaml=path.suffix == ".yaml")
    return found if isinstance(found, dict) else {}


def _parse(name: str, text: str, is_yaml: bool) -> Any:
    import yaml

    try:
        return yaml.safe_load(text) if is_yaml else json.loads(text)
    except (ValueError, RecursionError, yaml.YAMLError) as problem:
        raise ModelError(f"{name} is damaged: {' '.join(str(problem).split())[:100]}. Save it again") from None
