"""What a written file leaves behind through its name or its folder, though the advice rested on it."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from paritop.config.schema import Config
from paritop.data.model_card import files_beside
from paritop.formats.registry import format_of
from paritop.workspace.kinship import mended_path


def differences(judged_by: Config, now: Config, source: Path, conversion: Path, written: Path) -> Iterator[str]:
    """Warnings about the settings and the nearby files that a check of the written file would not share.

    `judged_by` is the configuration of a check of the conversion, and `now` that of the written file.
    """
    kind = format_of(conversion.name)
    assert kind
    if _for_any_name(judged_by) != _for_any_name(now):
        usual = mended_path(conversion, kind, 1).relative_to(conversion.parent.parent)
        yield (
            f"A check of {written} has other settings of paritop.toml than the conversion, and so perhaps another "
            f"verdict. As {usual} it would have the same."
        )
    before, after = (
        {path.name: path for path, _ in files_beside([source.absolute().parent, each.absolute().parent])}
        for each in (conversion, written)
    )
    if lost := [name for name in before if name not in after]:
        yield f"Copy {' and '.join(lost)} from beside the conversion to {written.parent}: a check of it needs that too."
    if kind.model_of_folder(conversion.parent) and not kind.is_folder_name(written.absolute().parent.name):
        yield f"Ultralytics loads it only from a folder of its own, whose name ends in {kind.folder_ending}."


def _for_any_name(config: Config) -> Config:
    return replace(config, pair=tuple(replace(each, converted="any") for each in config.pair))
