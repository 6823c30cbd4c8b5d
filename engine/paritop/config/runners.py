"""The [[runner]] tables of paritop.toml, which docs/runners.md explains."""

import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import Literal, get_args

import numpy as np

from paritop.config.devices import AcceleratorName
from paritop.config.table import Count, DType, Positive, PrecisionKey, Table, Text
from paritop.core.programs import is_path, split_words

PLACEHOLDER = re.compile(r"(?<!\$)\{(?P<name>[A-Za-z_]\w*)(?::(?P<separator>[^{}]+))?\}")
_ON_DEVICE = ("model", "files", "inputs", "outputs", "input_names", "output_names", "input_shapes", "signature")
_OPERATORS = {"&&", "||", "|", ";", ">", ">>", "<", "2>&1", "&"}
_ARMNN_DETOURS = re.compile(r"-[cT].*|--(compute|tflite-executor|armnn-tflite-delegate)(=.*)?")


class TensorRule(Table, frozen=True):
    """How a tensor is stored in a program's file. What is None is left to a more general rule."""

    file: Text | None = None
    encoding: Literal["raw", "text"] | None = None
    layout: tuple[Text, Text] | None = None
    dtype: DType | None = None
    scale: Positive | None = None
    zero_point: int | None = None
    shape: tuple[Count, ...] | None = None

    def __post_init__(self) -> None:
        if self.file:
            path = PurePosixPath(self.file)
            if ".." in path.parts or not path.name or self.file.endswith("/") or not self.file.isprintable():
                raise ValueError("`file` must be the path of a file, with no .. in it")
            _check_placeholders("file", [self.file], ["index"])
        if self.layout:
            before, after = self.layout
            if sorted(before) != sorted(after) or len(set(before)) != len(before):
                raise ValueError('`layout` must be two orders of the same letters, like ["NCHW", "NHWC"]')
        if self.scale is None and self.zero_point is not None:
            raise ValueError("`zero_point` does nothing without `scale`. Add it")
        if self.scale is not None:
            if self.dtype not in ("int8", "uint8", "int16", "uint16"):
                raise ValueError('`scale` needs an integer `dtype` of 8 or 16 bits, like "uint8"')
            if not np.iinfo(self.dtype).min <= (self.zero_point or 0) <= np.iinfo(self.dtype).max:
                raise ValueError(f"`zero_point` is outside the range of {self.dtype}")


class RunnerRule(Table, frozen=True, kw_only=True):
    name: Text
    preset: Literal["armnn", "benchmark_model", "dnnlibrary", "dnnlibrary-0.6", "executorch", "llama.cpp"] | None = None
    models: tuple[Text, ...] = ()
    push: tuple[Text, ...] = ()
    command: str = ""
    env: dict[str, str] = {}
    timeout: Positive | None = None
    precision: PrecisionKey | None = None
    input: TensorRule = TensorRule()
    output: TensorRule = TensorRule()
    tensors: dict[str, TensorRule] = {}
    prepare: str = ""
    prepared: Text = "model.bin"
    prepare_timeout: Positive = 1800.0
    depends: tuple[Text, ...] = ()
    backend: str = ""
    table: str = ""

    def __post_init__(self) -> None:
        if re.search(r"[/\x00-\x1f]", self.name):
            raise ValueError("`name` is shown as SERIAL/NAME. Write it on one line, with no slash")
        if self.name in get_args(AcceleratorName):
            raise ValueError(f"`name` {self.name} is taken by a column of paritop's own runner. Choose another")
        if any("\0" in text for text in (self.command, self.prepare, self.prepared, *self.env.values(), *self.files)):
            raise ValueError("A command or a path holds \\u0000. Remove it")
        if odd := [name for name in self.env if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)]:
            raise ValueError(f"`env` has {odd[0]!r}, which cannot be the name of a variable")
        if self.input.shape is not None:
            raise ValueError("`input` takes no shape. Choose the sizes of inputs in [inputs.NAME]")
        if not re.fullmatch(r"\w[\w.-]*", self.prepared):
            raise ValueError('`prepared` is a file name with no folder, like "model.rknn"')
        _check_placeholders("command", self.command_words, _ON_DEVICE)
        _check_placeholders("env", self.env.values(), ["model", "files"])
        _check_placeholders("prepare", self.prepare_words, ["model", "prepared"])
        self._check_preset()
        if not self.preset:
            self._check_own_command()

    def _check_preset(self) -> None:
        is_dnnlibrary = (self.preset or "").startswith("dnnlibrary")
        if self.table and not is_dnnlibrary:
            raise ValueError('`table` belongs to preset = "dnnlibrary". Name other files in `depends`')
        if self.preset and self.prepare and not is_dnnlibrary:
            raise ValueError(f"`prepare` is not for {self.preset}, which reads the model itself. Remove it")
        if self.preset != "armnn":
            if self.backend:
                raise ValueError('`backend` belongs to preset = "armnn". Put other flags in `command`')
        elif not re.fullmatch(r"\w+", self.backend):
            raise ValueError('`backend` must be one backend, like "CpuAcc" or "GpuAcc": a list would hide a fallback')
        elif detour := next(filter(_ARMNN_DETOURS.fullmatch, self.command_words), None):
            raise ValueError(f"`command` has {detour}, which lets something other than `backend` compute. Remove it")

    def _check_own_command(self) -> None:
        if not self.command_words:
            raise ValueError("Add a `command`, or a `preset`")
        if not self.models:
            raise ValueError('Add `models` to say which files the program takes, like ["*.tflite"]')
        if not any("{model}" in text for text in (self.command, *self.env.values())):
            raise ValueError("`command` needs {model}, or it would not run the file that is being checked")
        if self.prepare and not ("{model}" in self.prepare and "{prepared}" in self.prepare):
            raise ValueError("`prepare` needs {model} and {prepared}: the file that it reads, and the one it writes")

    @property
    def command_words(self) -> list[str]:
        return _split("command", self.command, shlex.split)

    @property
    def prepare_words(self) -> list[str]:
        return _split("prepare", self.prepare, split_words)

    @property
    def files(self) -> tuple[str, ...]:
        """The paths that it names, which are watched."""
        program = [word for word in self.prepare_words[:1] if is_path(word)]
        return (*self.push, *self.depends, *program, *filter(None, [self.table]))


def _split(key: str, command: str, split: Callable[[str], list[str]]) -> list[str]:
    try:
        words = split(command)
    except ValueError:
        raise ValueError(f"`{key}` has a quote that is never closed") from None
    if operators := _OPERATORS.intersection(words):
        raise ValueError(f"`{key}` runs with no shell, so {min(operators)} does nothing. Call a script")
    return words


def _check_placeholders(key: str, texts: Iterable[str], known: Iterable[str]) -> None:
    choices = list(known)
    for found in (found for text in texts for found in PLACEHOLDER.finditer(text)):
        if found["name"] not in choices:
            listed = ", ".join(f"{{{name}}}" for name in choices)
            raise ValueError(f"`{key}` has {found[0]}, which is not known. Choose from: {listed}")
