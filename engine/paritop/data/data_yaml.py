"""Ultralytics' data.yaml: where its `val` pictures are, and how they are labelled. Its `download` is never run."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import platformdirs

from paritop.core.paths import require_regular
from paritop.data.data_set import DataItem, DataKind, DataSet, Labelling, files_inside, kind_of_file
from paritop.data.yolo_labels import label_folders
from paritop.errors import ModelError

SUFFIXES = (".yaml", ".yml")
_MAX_BYTES = 64 << 20
_Count = Annotated[int, msgspec.Meta(gt=0)]
_Sigma = Annotated[float, msgspec.Meta(gt=0)]


class _Keys(msgspec.Struct):
    """The keys of a data.yaml that paritop reads."""

    path: str | int | None = None
    val: str | list[str] | None = None
    validation: str | list[str] | None = None
    names: list[Any] | dict[int, Any] | None = None
    nc: _Count | None = None
    kpt_shape: list[_Count] | None = None
    kpt_oks_sigmas: list[_Sigma] | None = None


@dataclass(frozen=True, kw_only=True)
class DataYaml:
    file: Path
    root: Path
    places: tuple[Path, ...]
    """Folders of pictures, and files that list some."""
    labelling: Labelling
    note: str

    @classmethod
    def read(cls, file: Path) -> "DataYaml":
        keys = _keys(file)
        if not (val := keys.val or keys.validation):
            raise ModelError(f"{file.name} has no `val`. Name the folder of its pictures, as in `val: images/val`")
        entries = [each.replace("\\", "/") for each in ([val] if isinstance(val, str) else val)]
        stated = _roots(file, str(keys.path).replace("\\", "/")) if keys.path else [file.parent]
        for root in (*stated, file.parent):  # A set that has moved often still names the place that it came from.
            places = tuple(_place(root, entry) for entry in entries)
            if all(map(os.path.exists, places)):
                note = f"The `path` of {file.name} has no such pictures, so those beside the file were taken."
                labelling = _labelling(file, keys)
                return cls(file=file, root=root, places=places, labelling=labelling, note=note * (root not in stated))
        missing = min((_place(stated[0], entry) for entry in entries), key=os.path.exists)
        raise ModelError(
            f"{file.name} has its `val` pictures in {missing}, which does not exist. "
            "Correct its `path` or its `val`. paritop downloads nothing"
        )

    def pictures(self) -> list[Path]:
        found = (each for place in self.places for each in (files_inside(place) if place.is_dir() else self._in(place)))
        return [each for each in dict.fromkeys(found) if kind_of_file(each.name) is DataKind.PICTURES]

    def data_set(self) -> DataSet:
        if not (pictures := self.pictures()):
            raise ModelError(f"{self.file.name} has no pictures in its `val`, {self.places[0]}. Correct it")
        items = [
            DataItem((each.relative_to(self.root) if each.is_relative_to(self.root) else each).as_posix(), each)
            for each in pictures
        ]
        notes = [self.note] if self.note else []
        return DataSet(name=self.file.name, kind=DataKind.PICTURES, items=items, notes=notes, labelling=self.labelling)

    def _in(self, listing: Path) -> Iterator[Path]:
        for line in filter(None, (each.strip().replace("\\", "/") for each in _text(listing).splitlines())):
            options = (_normal(folder / line) for folder in (listing.parent, self.root, Path.cwd()))
            yield next(filter(os.path.exists, options), _normal(listing.parent / line))


def _text(file: Path) -> str:
    try:
        require_regular(file)
        if file.stat().st_size > _MAX_BYTES:
            raise ModelError(f"{file.name} is past the limit of {_MAX_BYTES >> 20} MB. Give a smaller one")
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError):
        raise ModelError(f"{file.name} cannot be read as UTF-8 text. Save it again as that") from None


def _keys(file: Path) -> _Keys:
    import yaml

    try:
        content = yaml.safe_load(_text(file))
        keys = {key: each for key, each in content.items() if isinstance(key, str)} if isinstance(content, dict) else {}
        return msgspec.convert(keys, _Keys, strict=False)
    except msgspec.ValidationError as problem:
        raise ModelError(f"{file.name}: {str(problem).replace('$.', '')}. Correct it") from None
    except (ValueError, RecursionError, yaml.YAMLError) as problem:
        mark = getattr(problem, "problem_mark", None)
        why = getattr(problem, "problem", None) or " ".join(str(problem).split())[:100]
        raise ModelError(f"{file.name}{f':{mark.line + 1}' if mark else ''} is not YAML: {why}. Correct it") from None


def _labelling(file: Path, keys: _Keys) -> Labelling:
    names: Mapping[int, Any] = dict(enumerate(keys.names)) if isinstance(keys.names, list) else keys.names or {}
    shape, sigmas = keys.kpt_shape or [0, 0], keys.kpt_oks_sigmas or []
    if names.keys() != set(range(len(names))):
        raise ModelError(f"{file.name}: its {len(names)} `names` are not numbered 0 to {len(names) - 1}. Correct them")
    if any(each is None or isinstance(each, list | dict) for each in names.values()):
        raise ModelError(f"{file.name}: its `names` are not one name for each class. Correct them")
    if names and keys.nc not in (None, len(names)):
        raise ModelError(f"{file.name} has {len(names)} `names`, and `nc` is {keys.nc}. Correct one of them")
    if keys.kpt_shape and shape[1:] not in ([2], [3]):
        raise ModelError(f"{file.name}: `kpt_shape` is not [keypoints, 2] or [keypoints, 3]. Correct it")
    if sigmas and len(sigmas) != shape[0]:
        raise ModelError(f"{file.name} has {len(sigmas)} `kpt_oks_sigmas` for {shape[0]} keypoints. Correct them")
    return Labelling(tuple(str(names[at]) for at in range(len(names))), (shape[0], shape[1]), tuple(sigmas))


def _roots(file: Path, path: str) -> list[Path]:
    """The folders that a data.yaml's `path` may mean, in the order to try.

    Ultralytics looks in the working folder and then in its `datasets_dir`. People also mean the file's folder.
    """
    folders = [file.parent, Path.cwd(), file.parent.parent, file.parent / "datasets", Path.cwd() / "datasets"]
    settings = os.environ.get("YOLO_CONFIG_DIR") or platformdirs.user_config_dir(roaming=True)
    with suppress(ModelError, ValueError, KeyError, TypeError):
        folders.insert(2, Path(json.loads(_text(Path(settings, "Ultralytics", "settings.json")))["datasets_dir"]))
    return [_normal(folder / os.path.expanduser(path)) for folder in folders]  # noqa: PTH111


def _place(root: Path, entry: str) -> Path:
    """Resolve an entry of a data.yaml against its root.

    Roboflow writes ../valid/images for a folder that lies beside the file. Ultralytics follows links.
    """
    options = [_normal(root / entry), _normal(root / entry.removeprefix("../"))]
    if not (place := next(filter(os.path.isdir, options), None)):
        return next(filter(os.path.exists, options), options[0])
    return place if any(each.is_dir() for each in label_folders(place)[1:]) else place.resolve()


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))
