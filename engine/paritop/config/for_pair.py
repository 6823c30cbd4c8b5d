"""The configuration for two models that are named by their paths: that of the paritop.toml beside them, if any."""

import glob
import os
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from paritop.config import load
from paritop.config.schema import Config, PairRule, SharedOptions
from paritop.core.paths import expand_glob, tidy_name
from paritop.core.programs import is_path, program_folders

Level = TypeVar("Level", bound=SharedOptions)


def config_for_pair(here: Path, source: str, converted: str) -> tuple[Config, str]:
    """Also returns the path of the file that it comes from, or nothing. All paths are then from `here`.

    Only how the pair is fed and judged applies. The file's converters, targets and other pairs do not.
    """
    pair = PairRule(source=source, converted=converted)
    own, other = (Path(os.path.normpath(here / name)) for name in (source, converted))
    # Above its own folder, only those on the way from the current one are the user's to answer for.
    places = [own.parent, *(each for each in own.parent.parents if each.is_relative_to(here)), other.parent]
    if (folder := next((each for each in places if (each / load.FILE_NAME).is_file()), None)) is None:
        return Config(pair=(pair,)), ""
    config, prefix = load.load(folder), tidy_name(here, str(folder))

    def names(pattern: str, path: Path) -> bool:
        wild = pattern.replace("{stem}", glob.escape(own.stem)).replace("{precision}", "*")
        return any(Path(os.path.normpath(folder / name)) == path for name in expand_glob(folder, wild))

    rules = [
        replace(
            _rebased(rule, prefix),
            source=source,
            converted=converted,
            mapping=_from(prefix, rule.mapping),
            generator=_from(prefix, rule.generator),
            depends=tuple(_from(prefix, each) for each in rule.depends),
            **{
                "convert": "",
                "convert_args": {},
                "convert_env": {},
                "convert_venv": "",
                "reference": "",
                "recorded": None,
            },
        )
        for rule in config.pair
        if names(rule.source, own) and (not rule.converted or names(rule.converted, other))
    ]
    shared = {key: getattr(config, key) for key in (*SharedOptions.__struct_fields__, "seed")}
    return replace(_rebased(Config(**shared), prefix), pair=(pair, *rules)), _from(prefix, load.FILE_NAME)


def _from(prefix: str, path: str) -> str:
    return path and (Path(prefix) / path).as_posix()


def _rebased(level: Level, prefix: str) -> Level:
    inputs = {
        name: replace(rule, files=_from(prefix, rule.files), images=_from(prefix, rule.images))
        for name, rule in level.inputs.items()
    }
    is_placed = is_path(level.python) or program_folders(Path(prefix, level.python))
    python = _from(prefix, level.python) if is_placed and not level.python.startswith("~") else level.python
    return replace(level, inputs=inputs, data=_from(prefix, level.data), python=python, exclude=())
