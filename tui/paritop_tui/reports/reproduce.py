"""The shell command that checks one cell again."""

import glob
import os

from paritop import Engine, Result
from paritop.frontend import quote_word
from paritop.results import HOST
from paritop.settings import ACCELERATORS


def command(engine: Engine, result: Result) -> str:
    """For the user's shell, from any folder. It never consents to a folder's commands on its reader's behalf."""
    target = result.cell.target
    options = [("--only", glob.escape(result.converted).replace("\\", "?")), ("--target", target)]
    if target != HOST and result.first_divergence:  # the fault may have been found in the host's layers
        options.append(("--target", HOST))
    if result.device != HOST:
        options.append(("--device", result.device))
        if (column := target.removeprefix(f"{result.device}/")) in ACCELERATORS:
            options.append(("--accelerator", column))
    options.append(("--seed", str(result.seed)))
    if result.samples and (engine.settings.samples or not result.data):
        options.append(("--samples", str(engine.settings.samples if result.data else result.samples)))
    if engine.data is not None:
        options.append(("--data", os.path.abspath(engine.data)))  # noqa: PTH100
    options += [("--preprocessing", preset) for preset in filter(None, [engine.settings.preprocessing])]
    options += [("--layer", layer.source) for layer in result.layers if layer.pinned]
    # Apart from its flag, a value that starts with a dash would be taken for another flag.
    flags = (f"{flag}{'=' if value.startswith('-') else ' '}{quote_word(value)}" for flag, value in options)
    return " ".join(
        ["paritop check", quote_word(str(engine.folder)), *flags, *(["--no-devices"] if result.device == HOST else [])]
    )
