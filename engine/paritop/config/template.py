"""A first paritop.toml, written from what is in the folder. As written it changes no verdict."""

import json
from collections.abc import Mapping, Sequence

from paritop.core.layouts import letters, show_shape
from paritop.core.model import Model
from paritop.core.tensors import TensorSpec
from paritop.formats.registry import FORMATS, suggested_converter
from paritop.results import Pair, Unpaired

_HEAD = """\
# paritop.toml: every key is optional, and the file is read again whenever it is saved.
# Remove the # from a line to use it. docs/configuration.md describes every key.

# samples = 8          # inputs to try on each pair
# data = "photos"      # real samples, to be judged by the task
# timeout = 60         # seconds for one inference; unless set, more for a large model
# probes = false       # try only the samples
# ignore = ["old/"]    # as in .gitignore

# A tolerance for the whole folder. By default each operator is held to its own rounding.
# tolerance = { rule = "allclose", rtol = 1e-3, atol = 1e-5 }

# Another column: the same models on other kernels.
# [[target]]
# name = "no-xnnpack"
# xnnpack = false
"""


def render(pairs: Sequence[Pair], unpaired: Sequence[Unpaired], models: Mapping[str, Model]) -> str:
    sections = [_HEAD, *(_pair(pair, models) for pair in pairs if pair.source != pair.converted)]
    for model in unpaired:
        lines = [f"{model.path} is unpaired: {model.reason}", "[[pair]]", 'source = "its source"']
        sections.append("".join(_comment(line) for line in [*lines, f"converted = {_quote(model.path)}"]))
    return "\n".join(sections)


def _pair(pair: Pair, models: Mapping[str, Model]) -> str:
    lines = []
    source, converted = models.get(pair.source), models.get(pair.converted)
    if source and converted and source.info.decoder_signatures:  # Inputs of its own would keep it from being stepped.
        lines += ['data = "texts.txt"', "new_tokens = 16"]
    elif source and converted:
        signature = source.info.signatures[0]
        lines += [f"It takes {_list(signature.inputs)}, and gives {_list(signature.outputs)}."]
        command = suggested_converter(source.format, converted.format) or "python convert.py {source} {converted}"
        lines += [f"convert = {_quote(command)}", 'tolerance = { rule = "snr", db = 30 }']
        for spec in signature.inputs:
            rank, key = len(spec.shape or ()), _quote(spec.alias or spec.name)
            layout, new_layout = (letters(rank, FORMATS[model.format].channels_last) for model in (source, converted))
            if rank == 4:
                lines.append(f'inputs.{key} = {{ images = "photos", std = 255 }}')
            elif spec.dtype.startswith("float"):
                lines.append(f'inputs.{key} = {{ distribution = "uniform", low = -1, high = 1 }}')
            else:
                lines.append(f'inputs.{key} = {{ files = "inputs/*.npy" }}')
            if layout != new_layout:
                lines.append(f'layouts.{key} = ["{layout}", "{new_layout}"]')
    head = f"[[pair]]\nsource = {_quote(pair.source)}\nconverted = {_quote(pair.converted)}\n"
    return head + "".join(map(_comment, lines))


def _list(specs: Sequence[TensorSpec]) -> str:
    return (
        ", ".join(f"{spec.alias or spec.name} ({spec.dtype} {show_shape(spec.shape)})" for spec in specs) or "nothing"
    )


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else "?" for character in text) + "\n"
