"""The keys of paritop.toml, which docs/configuration.md explains. They are a contract: add, and never change."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, structs

from paritop.config.devices import DevicesRule
from paritop.config.runners import RunnerRule
from paritop.config.table import Count, DType, Positive, PrecisionKey, Table, Text
from paritop.core.programs import is_path, split_words
from paritop.formats.registry import runtimes
from paritop.settings import MAX_SAMPLES

Size = Annotated[float, Meta(ge=0, le=1e30)]
Share = Annotated[float, Meta(ge=0, le=1)]
Decibels = Annotated[float, Meta(gt=0, le=400)]
Samples = Annotated[int, Meta(ge=1, le=MAX_SAMPLES)]


class DefaultTolerance(Table, frozen=True, tag_field="rule", tag="default"):
    db: Decibels | None = None


class AllCloseTolerance(Table, frozen=True, tag_field="rule", tag="allclose"):
    rtol: Size = 1e-5
    atol: Size = 1e-8


class OpenVinoTolerance(Table, frozen=True, tag_field="rule", tag="openvino"):
    eps: Positive | None = None


class DecimalTolerance(Table, frozen=True, tag_field="rule", tag="decimal"):
    decimal: Annotated[int, Meta(ge=-9, le=30)]


class SnrTolerance(Table, frozen=True, tag_field="rule", tag="snr"):
    db: Decibels


class CosineTolerance(Table, frozen=True, tag_field="rule", tag="cosine"):
    min: Share


class ExactTolerance(Table, frozen=True, tag_field="rule", tag="exact"):
    pass


class DetectionsTolerance(Table, frozen=True, tag_field="rule", tag="detections"):
    iou: Share = 0.9
    score: Share = 0.05
    threshold: Share = 0.25
    box_format: Literal["xyxy", "cxcywh", "xywh"] = "xyxy"
    columns: Literal["score,class", "class_scores", "objectness,class_scores"] = "score,class"
    box_scale: Positive | tuple[Positive, ...] = 1.0  # With a tuple of fixed length here, msgspec 0.23 crashes.
    boxes: str = ""
    scores: str = ""
    classes: str = ""

    def __post_init__(self) -> None:
        if bool(self.boxes) != bool(self.scores) or (self.classes and not self.boxes):
            raise ValueError("Name both the `boxes` and the `scores` output, or neither")
        if isinstance(self.box_scale, tuple) and len(self.box_scale) != 2:
            raise ValueError("`box_scale` is one number, or [width, height]")


class TaskTolerance(Table, frozen=True, tag_field="rule", tag="task"):
    agreement: Share | None = None
    score: Share = 0.99
    class_agreement: Share | None = None
    kl: Positive | None = None

    @property
    def least_agreement(self) -> float:
        return 0.95 if self.agreement is None else self.agreement


ToleranceRule = (
    DefaultTolerance
    | AllCloseTolerance
    | OpenVinoTolerance
    | DecimalTolerance
    | SnrTolerance
    | CosineTolerance
    | ExactTolerance
    | DetectionsTolerance
    | TaskTolerance
)


class Preprocessing(Table, frozen=True):
    """value = (raw - mean) * scale / std, with one number or one for each channel."""

    mean: float | tuple[float, ...] = 0.0
    scale: float | tuple[float, ...] = 1.0
    std: Positive | tuple[Positive, ...] = 1.0
    channels: Literal["RGB", "BGR"] = "RGB"


class InputRule(Preprocessing, frozen=True):
    shape: tuple[Count, ...] | None = None
    distribution: Literal["normal", "uniform", "integers"] | None = None
    low: float | None = None
    high: float | None = None
    files: str = ""
    dtype: DType | None = None
    images: str = ""
    resize: tuple[Count, Count] | None = None
    converted: Preprocessing | None = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.distribution, self.files, self.images))) > 1:
            raise ValueError("Choose one of `distribution`, `files` and `images`")
        if self.distribution in ("uniform", "integers"):
            if self.low is None or self.high is None or not -1e18 < self.low <= self.high < 1e18:
                raise ValueError(f"A {self.distribution} distribution needs `low` and `high`, in that order")
        elif self.low is not None or self.high is not None:
            raise ValueError('`low` and `high` need distribution = "uniform" or "integers"')
        if self.resize and (self.files or self.distribution):
            raise ValueError("`resize` needs `images`, or pictures as `data`. For other inputs, use `shape`")

    @property
    def preprocesses(self) -> bool:
        return self.converted is not None or (self.mean, self.scale, self.std, self.channels) != (0, 1, 1, "RGB")


class Columns(Table, frozen=True):
    text: str | tuple[Text, ...] = ""
    label: str = ""

    def __post_init__(self) -> None:
        if len(self.texts) > 2:
            raise ValueError("`text` is one column, or two for pairs of texts")

    @property
    def texts(self) -> tuple[str, ...]:
        return self.text if isinstance(self.text, tuple) else ((self.text,) if self.text else ())


class TensorDump(Table, frozen=True):
    files: Text
    dtype: DType | None = None
    shape: tuple[Count, ...] | None = None


class RecordedFiles(Table, frozen=True):
    inputs: dict[str, TensorDump]
    outputs: Annotated[dict[str, TensorDump], Meta(min_length=1)]


class Exclusion(Table, frozen=True):
    target: str = "*"
    precision: str = "*"
    converted: str = "*"
    reason: str = ""


class TargetRule(Table, frozen=True):
    name: Text
    runtime: str | None = None
    python: str = ""
    threads: Annotated[int, Meta(ge=1, le=1024)] | None = None
    providers: tuple[Text, ...] = ()
    plugin: str = ""
    plugin_options: dict[str, str | int | float | bool] = {}
    xnnpack: bool = True
    reference_kernels: bool = False
    delegate: str = ""
    delegate_options: dict[str, str | int | float | bool] = {}
    device: Text = "CPU"
    precision: Literal["f32", "f16", "bf16"] | None = None
    dynamic_quantization: bool = True
    kv_cache_quantization: bool = True
    fp16_storage: bool | None = None
    fp16_arithmetic: bool | None = None

    def __post_init__(self) -> None:
        if self.runtime is not None and self.runtime not in runtimes():
            raise ValueError(f"There is no runtime {self.runtime!r}. Choose one of {', '.join(runtimes())}")
        if self.python and self.name == "host":
            raise ValueError("`python` cannot apply to host, which is paritop's own environment. Choose another `name`")
        if len(self.implied_runtimes() | ({self.runtime} - {None})) > 1 and self.name != "host":
            raise ValueError("These options belong to different runtimes. Give each its own [[target]]")
        if self.plugin_options and not self.plugin:
            raise ValueError("`plugin_options` do nothing without `plugin`. Add it")
        if self.plugin and self.providers:
            raise ValueError("`plugin` brings a provider of its own. Remove `providers`")
        if self.plugin and self.name == "host":
            raise ValueError("`plugin` cannot apply to host, which other targets are held to. Choose another `name`")

    def delegate_from(self, folder: Path) -> str:
        return _library_from(folder, self.delegate)

    def plugin_from(self, folder: Path) -> str:
        return _library_from(folder, self.plugin)

    def implied_runtimes(self) -> set[str]:
        changed = {field.name for field in structs.fields(self) if getattr(self, field.name) != field.default}
        return {name for name, runtime in runtimes().items() if changed.intersection(runtime.own_options)}


def _library_from(folder: Path, name: str) -> str:
    """Resolve a library's path from the folder of paritop.toml.

    A bare name is left for the system or Python to find.
    """
    return str(folder / name) if is_path(name) or (name and (folder / name).is_file()) else name


class SharedOptions(Table, frozen=True):
    """Keys that apply to the whole folder, and that a pair may override."""

    samples: Samples | None = None
    timeout: Positive | None = None
    probes: bool | None = None
    tolerance: ToleranceRule | None = None
    precision_tolerance: dict[PrecisionKey, ToleranceRule] = {}
    output_tolerance: dict[str, ToleranceRule] = {}
    inputs: dict[str, InputRule] = {}
    precisions: tuple[Text, ...] = ()
    exclude: tuple[Exclusion, ...] = ()
    python: str = ""
    data: str = ""
    preprocessing: Literal["imagenet", "inception", "caffe", "letterbox", "unit", "pixels"] | None = None
    columns: Columns = Columns()
    labels: tuple[Text, ...] = ()
    sample_rate: Annotated[int, Meta(ge=1000, le=384_000)] | None = None
    task: (
        Literal[
            "classification",
            "embedding",
            "detection",
            "segmentation",
            "pictures",
            "generation",
            "transcription",
            "voice",
            "none",
        ]
        | None
    ) = None
    task_output: str = ""
    new_tokens: Annotated[int, Meta(ge=1, le=4096)] | None = None


FUNCTION = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")


class PairRule(SharedOptions, frozen=True, kw_only=True):
    source: Text
    converted: str = ""
    reference: str = ""
    names: dict[str, str] = {}
    mapping: str = ""
    outputs: tuple[Text, ...] = ()
    layouts: dict[str, tuple[Text, Text]] = {}
    generator: str = ""
    recorded: RecordedFiles | None = None
    sequence: bool = False
    layers: tuple[Text, ...] = ()
    depends: tuple[Text, ...] = ()
    convert: str = ""
    convert_args: dict[str, str] = {}
    convert_env: dict[str, str] = {}
    convert_venv: str = ""
    convert_timeout: Positive = 1800.0

    def __post_init__(self) -> None:
        for name, (before, after) in self.layouts.items():
            if sorted(before) != sorted(after) or len(set(before)) != len(before):
                raise ValueError(f'`layouts` of {name} must be two orders of the same letters, like ["NCHW", "NHWC"]')
        if self.generator and not FUNCTION.fullmatch(self.generator):
            raise ValueError('`generator` must name a file and a function, like "inputs.py:samples"')
        if not self.converted and (self.convert or self.recorded or FUNCTION.fullmatch(self.source)):
            raise ValueError("Add `converted`: this source's conversions cannot be found by name")
        if self.convert and not split_command(self.convert):
            raise ValueError("`convert` is blank. Write the command, or remove the key")
        for key in ("convert_args", "convert_env", "convert_venv"):
            if getattr(self, key) and not self.convert:
                raise ValueError(f"`{key}` does nothing without `convert`. Add it to this [[pair]]")
        if self.convert_args and not self.uses_precision:
            raise ValueError("`convert_args` go by precision. Put {precision} in `converted`")
        for command in (self.convert, *self.convert_args.values()):
            if operators := {"&&", "||", "|", ";", ">", ">>", "<", "2>&1"}.intersection(split_command(command)):
                raise ValueError(f"`convert` runs with no shell, so {min(operators)} does nothing. Call a script")

    @property
    def uses_precision(self) -> bool:
        return any("{precision}" in text for text in (self.converted, self.convert, *self.convert_env.values()))


class Config(SharedOptions, frozen=True):
    seed: Annotated[int, Meta(ge=0)] | None = None
    ignore: tuple[Text, ...] = ()
    target: tuple[TargetRule, ...] = ()
    devices: DevicesRule = DevicesRule()
    runner: tuple[RunnerRule, ...] = ()
    pair: tuple[PairRule, ...] = ()


def split_command(command: str) -> list[str]:
    try:
        return split_words(command)
    except ValueError:
        raise ValueError("`convert` has a quote that is never closed") from None
