"""The configuration for two models that are named by their paths: that of the paritop.toml beside them, if any."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from paritop.config import load
from paritop.config.schema import Config, PairRule, SharedOptions, TargetRule
from paritop.core.paths import expand_glob, tidy_name
from paritop.core.programs import is_path, program_folders
from paritop.results import HOST

Level = TypeVar("Level", bound=SharedOptions)


def config_for_pair(here: Path, source: str, converted: str, origins: Sequence[str] = ()) -> tuple[Config, str]:
    """The configuration for one pair, with its paths from `here`, and the path of the file that it comes from, or "".

    Only how the pair is fed, run on the host and judged applies. Converters, other targets and other pairs do not. The
    rules of `origins`, the conversions that a mended file was made from, are also its own.
    """
    pair = PairRule(source=source, converted=converted)
    own, *others = (Path(os.path.normpath(here / name)) for name in (source, converted, *origins))
    # Above its own folder, only those on the way from the current one are the user's to answer for.
    places = [*[own] * own.is_dir(), own.parent, *(each for each in own.parent.parents if each.is_relative_to(here))]
    places += [each.parent for each in others]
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
        if names(rule.source, own) and (not rule.converted or any(names(rule.converted, each) for each in others))
    ]
    shared = {key: getattr(config, key) for key in (*SharedOptions.__struct_fields__, "seed")}
    host = tuple(_placed(rule, folder) for rule in config.target if rule.name == HOST)
    return replace(_rebased(Config(**shared), prefix), pair=(pair, *rules), target=host), _from(prefix, load.FILE_NAME)


def _placed(rule: TargetRule, folder: Path) -> TargetRule:
    return replace(rule, delegate=rule.delegate_from(folder))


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
