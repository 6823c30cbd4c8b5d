"""What a check found. Field names are those of the JSON report.

Of a check on the user's inputs, the history keeps only single numbers and what is marked `Public`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from paritop.core.privacy import Private, Public

HOST = "host"


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    ERROR = "error"
    SKIPPED = "skipped"


class Reason(StrEnum):
    """Why a verdict is what it is, for the cases that programs treat specially. Later releases may add more."""

    NO_SIGNAL = "no_signal"
    """`inconclusive`: the output hardly responds to the inputs, so agreement proves nothing."""
    NOT_FINITE = "not_finite"
    """`fail`: one side has NaN or infinity where the other has a number."""
    COSTLY = "costly"
    """`inconclusive` or `fail`: no operator is wrong, but its rounding costs much."""
    EXCLUDED = "excluded"
    """`skipped`: paritop.toml excludes the cell."""
    REFERENCE_TARGET = "reference_target"
    """`skipped`: the pair's other targets are compared with this one."""
    OTHER_FORMAT = "other_format"
    """`skipped`: the target's runtime does not take the format."""
    SWITCHED_OFF = "switched_off"
    """`skipped`: the user switched the target off."""
    UNAPPROVED = "unapproved"
    """`error`: the cell needs a command that the user has not approved."""
    CANCELLED = "cancelled"
    """`error`: the user stopped the check."""
    DOUBTFUL_DATA = "doubtful_data"
    """`inconclusive`: the data lies far from a calibrated range, or the source itself does no better than chance."""
    CALIBRATION = "calibration"
    """`fail`: it was calibrated on other inputs than the source takes. `inconclusive`: that may be so."""
    UNTESTED = "untested"
    """`inconclusive`: all that was tested agrees, and a fault may well lie in what was not."""
    WITHIN_CHANCE = "within_chance"
    """`inconclusive`: the task misses a limit by no more than chance explains. See `TaskResult.samples_needed`."""


class TaskKind(StrEnum):
    """Later releases may add more."""

    CLASSIFICATION = "classification"
    EMBEDDING = "embedding"
    DETECTION = "detection"
    SEGMENTATION = "segmentation"
    PICTURES = "pictures"
    GENERATION = "generation"


class Pair(NamedTuple):
    """A source and one model converted from it, as paths relative to the folder."""

    source: str
    converted: str


class Cell(NamedTuple):
    """One pair on one target."""

    pair: Pair
    target: str


@dataclass(frozen=True, kw_only=True)
class Unpaired:
    """A model with no partner. It is no result."""

    path: str
    reason: str
    is_conversion: bool = False
    """It is a conversion or may stand for one, and so leaves its folder unproven."""


class Gap(NamedTuple):
    """A model, a device or an accelerator that went unchecked, although nobody excluded it."""

    subject: str
    message: str


@dataclass(frozen=True, kw_only=True)
class WorstElement:
    """The element with the largest error. `index` is in the source's layout, and `sample` counts from 0."""

    sample: int
    index: tuple[int, ...]
    source: float
    converted: float


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """The error of one output over the samples so far. None means undefined; docs/outputs.md has the formulas."""

    max_abs: float | None
    mean_abs: float | None
    std_abs: float | None
    max_rel: float | None
    rmse: float | None
    byte_rmse: float | None
    cosine: float | None
    snr_db: float | None
    nan_source: int
    nan_converted: int
    inf_source: int
    inf_converted: int
    top1: float | None
    top5: float | None
    worst: Private[WorstElement | None]


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """The limit that was applied, and the tightest one that would still pass (None if no limit would)."""

    rule: Public[str]
    limit: float
    tightest: float | None
    description: Public[str]
    """Both figures in words, such as "needs 90 dB (fp32), reaches 121.4 dB"."""


@dataclass(frozen=True, kw_only=True)
class InputMatch:
    """An input of the source, and the input of the conversion that got the same values."""

    source: Public[str]
    converted: Public[str | None]
    shape: Public[tuple[int, ...]]
    match: Public[str]
    """How they were matched, such as "by name, NCHW to NHWC"."""
    values: Public[str]
    """What was fed, such as "ids from 0 to 119"."""


@dataclass(frozen=True, kw_only=True)
class OutputResult:
    """An output of the source against its counterpart. A missing one has no `converted`, metrics or tolerance."""

    source: Public[str]
    converted: Public[str | None]
    shape: Public[tuple[int, ...]]
    match: Public[str]
    verdict: Verdict
    message: Public[str]
    headline: Public[str]
    """The figure that decided, in a few characters: "121 dB", "exact", "NaN", "missing"."""
    metrics: Metrics | None = None
    tolerance: Tolerance | None = None
    snr_by_sample: Public[tuple[float, ...]] = ()
    """In dB. Over a sequence it shows drift."""
    reason: Reason | None = None
    sample_numbers: Public[tuple[int, ...]] = ()
    """The sample that each of `snr_by_sample` is for, unless those are simply the first ones."""

    @property
    def snr_of_samples(self) -> dict[int, float]:
        return dict(zip(self.sample_numbers or range(len(self.snr_by_sample)), self.snr_by_sample, strict=True))


@dataclass(frozen=True, kw_only=True)
class Operator:
    """An operator in its model's own words."""

    name: Public[str]
    type: Public[str]
    attributes: Public[Mapping[str, str]]


@dataclass(frozen=True, kw_only=True)
class Layer:
    """An inner tensor of the source against its counterpart, on one sample. Infinite dB means exactly equal."""

    source: Public[str]
    converted: Public[str | None]
    """None for a pinned tensor that has no counterpart, which then has no figures either."""
    op: Public[str]
    shape: Public[tuple[int, ...]]
    match: Public[str]
    """How they were aligned, such as "by value" or "by structure, axes 0,2,3,1"."""
    snr_db: float | None = None
    """With all the error that has built up until here."""
    own_snr_db: float | None = None
    """With only what its own operators add, when both sides start from the conversion's values."""
    max_abs: float | None = None
    at_fault: bool = False
    pinned: bool = False
    source_ops: tuple[Operator, ...] = ()
    converted_ops: tuple[Operator, ...] = ()
    """What leads to it from the aligned tensors before it, on each side."""
    module: Public[str | None] = None
    """The dotted path of the PyTorch module that computes it."""


@dataclass(frozen=True, kw_only=True)
class Divergence:
    """The first tensor at which the difference can be seen, in each model's own names."""

    source: Public[str]
    converted: Public[str]
    op: Public[str]
    node: Public[str]
    """The type and the name of the source's operator that is at fault. It may be fused with those after it."""
    confirmed: bool
    """It was still wrong when both sides gave it the same inputs."""
    module: Public[str | None] = None
    """The dotted path of the PyTorch module that it belongs to. This and the rest are None where they are not known."""
    module_type: Public[str | None] = None
    location: Public[str | None] = None
    """The innermost line that is not torch's own, as "networks.py:41"."""
    code: Public[str | None] = None
    """The text of that line."""
    delegate: Public[str | None] = None
    """The delegate that runs the stretch around it as one operator, so that nothing inside could be seen."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A hypothesis that was tested and holds."""

    kind: Public[str]
    """One of the words in docs/layers.md, such as "padding"."""
    message: Public[str]
    evidence: str
    fix: Public[str] = ""


@dataclass(frozen=True, kw_only=True)
class FailingInput:
    """The input that shows a failure."""

    description: Public[str]
    """Such as "all zeros" or "a batch of 2"."""
    sample: int
    """What `Engine.values` knows it by. A probe comes after the ordinary samples."""


@dataclass(frozen=True, kw_only=True)
class Mask:
    """A region on a coarse grid that covers the whole picture."""

    width: int
    height: int
    runs: tuple[int, ...]
    """Row by row, how many cells lie outside it, then inside it, then outside it, and so on."""


@dataclass(frozen=True, kw_only=True)
class PictureObject:
    """What a model finds in a picture, or a label marks. Points are shares of the picture's own width and height."""

    name: str
    """Of its class."""
    confidence: float | None = None
    corners: tuple[tuple[float, float], ...] = ()
    """The four of its box, in order around it. An oriented box may be turned, and a semantic mask has none."""
    keypoints: tuple[tuple[float, float], ...] = ()
    """Those that are visible."""
    mask: Mask | None = None
    differs: bool = False
    """The other model has nothing like it."""


@dataclass(frozen=True, kw_only=True)
class PictureObjects:
    source: tuple[PictureObject, ...]
    converted: tuple[PictureObject, ...]
    labels: tuple[PictureObject, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ChangedSample:
    """A sample to which the two models give different answers."""

    sample: Public[str]
    """A file's path, or FILE:LINE."""
    source: str
    converted: str
    position: int | None = None
    """The first token or step that differs, counted from 0."""
    index: int = 0
    """What `Engine.values` knows the sample by."""
    severity: float = 0.0
    """Larger is worse, among the samples of one result."""
    text: str = ""
    file: Public[str] = ""
    """The sample itself: its text, or where its file is."""
    objects: Private[PictureObjects | None] = None
    """What there is to draw on a picture. Only the worst hundred samples have it."""


class ClassChange(StrEnum):
    LOST = "lost"
    """The source gives the class, and the conversion does not."""
    NEW = "new"
    """The conversion gives it, and the source does not."""


@dataclass(frozen=True, kw_only=True)
class HarmedClass:
    """A class that misses the task rule's limit for a class."""

    index: int
    name: str
    change: ClassChange
    small_regions: bool = False
    """This is about its small regions in a mask, and not the rest of it."""
    samples: int
    """In how many the source gives it, or the conversion if it is `NEW`."""
    agreement: float
    """The share of those answers that the other side gives too. Each sample weighs the same."""
    verdict: Verdict
    examples: tuple[int, ...] = ()
    """The indices of a few samples in which half of it or more changes."""


@dataclass(frozen=True, kw_only=True)
class Score:
    """One measure of both models on the labels, as a share."""

    name: Public[str]
    """Such as "accuracy", "mAP50-95", "mAP50" or "pose mAP50-95"."""
    source: float
    converted: float


@dataclass(frozen=True, kw_only=True)
class ClassFigures:
    """How one class fares."""

    index: int
    name: str
    answers: int
    """How many of it the source gives."""
    agreement: float | None
    """The share of its answers, on either side, that the other side gives too."""
    source_score: float | None = None
    converted_score: float | None = None
    """The task's main score for this class alone. None if no label has it."""


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    """What the task makes of both models' outputs. docs/data.md defines each kind's figures."""

    kind: TaskKind
    samples: int
    agreement: float | None
    """The share of equal answers. None if there were none to compare."""
    source_score: float | None = None
    converted_score: float | None = None
    """None without labels."""
    changed: tuple[ChangedSample, ...] = ()
    """In the data's order."""
    summary: Public[str] = ""
    score_name: Public[str] = ""
    """Such as "accuracy" or "mAP"."""
    figures: Public[Mapping[str, float]] = field(default_factory=dict)
    """Those that only this kind has, such as "cosine" or "psnr_db"."""
    certainty: Public[str] = ""
    """How sure the figures are, in a sentence."""
    outputs: Public[tuple[str, ...]] = ()
    """The source's names for those that hold the answer."""
    harmed_classes: tuple[HarmedClass, ...] = ()
    """The worst first."""
    samples_needed: int | None = None
    """About how many samples would settle a miss that chance could explain."""
    scores: tuple[Score, ...] = ()
    """Every score that the labels allow. The first is the main one, which `source_score` and `converted_score` give."""
    classes: tuple[ClassFigures, ...] = ()
    """Each class that a side gives or a label has, in the model's order."""


@dataclass(frozen=True, kw_only=True)
class DataUsed:
    """The data that a check was given."""

    name: Public[str]
    kind: Public[str]
    """One of "pictures", "texts", "sounds" and "arrays"."""
    available: int
    """How many samples it has, used or not."""
    preprocessing: Public[str]
    unreadable: tuple[str, ...] = ()
    """The first hundred that were left out, each with the reason."""
    unreadable_count: int = 0


@dataclass(frozen=True, kw_only=True)
class Result:
    """The verdict on one pair on one target."""

    source: Public[str]
    converted: Public[str]
    device: Public[str] = HOST
    target: Public[str] = ""
    """Its column: the same as `device`, the name of a [[target]], or SERIAL/NAME for an accelerator or a runner."""
    runtime: Public[str | None] = None
    runtime_version: Public[str | None] = None
    precision: Public[str | None] = None
    samples: int = 0
    """How many samples were compared."""
    seed: int = 0
    verdict: Verdict
    message: str
    headline: Public[str] = ""
    """The headline of the worst output."""
    detail: str = ""
    """The full text of an error."""
    outputs_only: bool = False
    """It passed, but rounding or saturation may hide a fault in an operator that could not be tested."""
    notes: tuple[str, ...] = ()
    inputs: tuple[InputMatch, ...] = ()
    outputs: tuple[OutputResult, ...] = ()
    first_divergence: Divergence | None = None
    findings: tuple[Finding, ...] = ()
    layers: tuple[Layer, ...] = ()
    """In the source's order of execution. Empty unless the layers were inspected."""
    seconds: float = 0.0
    latency_ms: float | None = None
    """The median time of one inference of the conversion, by the clock of the process that ran it."""
    source_hash: Public[str] = ""
    converted_hash: Public[str] = ""
    """Of the content of all a model's files. Empty for what is no model, or could not be read."""
    converted_bytes: int | None = None
    reason: Reason | None = None
    probes: int = 0
    """How many probes were compared, besides the samples."""
    failing_input: FailingInput | None = None
    untested: Public[tuple[str, ...]] = ()
    """The branches, signatures and outputs that never ran or never moved."""
    assumptions: Public[tuple[str, ...]] = ()
    """The layouts and the orders of tensors that were bridged, and that the verdict therefore rests on."""
    chain: Public[str] = ""
    """If the pair is one hop of a chain in which some hop fails: which of them brings the fault in."""
    task: TaskResult | None = None
    data: DataUsed | None = None
    sample_names: Public[tuple[str, ...]] = ()
    """The file or the line that each sample comes from, where it comes from one."""
    generated_inputs: bool = False
    """All its inputs were made by paritop, so nothing in it can quote the user's data."""

    def sample_name(self, sample: int) -> str:
        return self.sample_names[sample] if sample < len(self.sample_names) else f"sample {sample}"

    @property
    def starred(self) -> bool:
        """It passed, but something was not tested."""
        return self.passed and (self.outputs_only or bool(self.untested))

    @property
    def cell(self) -> Cell:
        return Cell(Pair(self.source, self.converted), self.target or self.device)

    @property
    def passed(self) -> bool:
        return self.verdict is Verdict.PASS

    def __bool__(self) -> bool:
        """True only for a pass, so that `assert compare(a, b)` is never falsely green."""
        return self.passed

    def to_json(self) -> dict[str, Any]:
        """The result as strict JSON data: whatever is undefined or infinite is None."""
        return {name: _strict(value) for name, value in asdict(self).items()}


@dataclass(frozen=True, kw_only=True)
class Run:
    """A result in the history."""

    id: int
    time: float
    """When it was first found, in seconds since 1970."""
    result: Result
    """Without its layers."""
    note: str = ""


@dataclass(frozen=True, kw_only=True)
class Report:
    """Every result of one pass over a folder."""

    results: tuple[Result, ...]
    unpaired: tuple[Unpaired, ...] = ()
    required_devices: Sequence[str] = ()
    required_targets: Sequence[str] = ()
    """Serials and targets that were asked for by name. Every pair must run on each, unless it is excluded there."""
    required_accelerators: Sequence[str] = ()
    """Each must have run something."""
    unlisted_devices: str = ""
    """Why it is not known which devices are attached, if adb's server was too slow to say."""

    @property
    def gaps(self) -> tuple[Gap, ...]:
        """Any of them leaves the folder unproven."""
        ran = [result for result in self.results if result.verdict is not Verdict.SKIPPED]
        used = {each.device for each in ran} | {each.target.partition("/")[2] for each in ran}
        asked = (*self.required_devices, *self.required_accelerators)
        gaps = [
            Gap(name, f"Nothing ran on {name}, which was asked for. See `paritop devices`")
            for name in asked
            if name not in used
        ]
        gaps += [Gap("adb", f"{self.unlisted_devices}. Or pass --no-devices")] if self.unlisted_devices else []
        by_pair: dict[Pair, list[Result]] = {}
        for result in self.results:
            by_pair.setdefault(result.cell.pair, []).append(result)
        for pair, cells in by_pair.items():
            places = {name: [each for each in cells if each.device == name] for name in self.required_devices}
            places = {name: there for name, there in places.items() if name in used}
            places |= {name: [each for each in cells if each.cell.target == name] for name in self.required_targets}
            missed = [name for name, there in places.items() if not _is_covered(there, name)]
            # A [[target]] is asked for too, and lacks its runtime or its provider.
            unable = (each for each in cells if each.verdict is Verdict.SKIPPED and each.reason is None)
            declared = [each.target for each in unable if each.device == HOST != each.cell.target]
            missed += [name for name in declared if name not in missed] if _is_covered(cells, "") else []
            if not _is_covered(cells, "") or missed:
                where = f"was not checked on {' or '.join(missed)}" if missed else "was checked on no target"
                gaps.append(
                    Gap(pair.converted, f"{pair.converted} {where}. Mend that, or `exclude` it in paritop.toml")
                )
        step = "has no partner, and was not checked. Mend that, or add it to `ignore` in paritop.toml"
        lost = [each.path for each in self.unpaired if each.is_conversion]
        return (*gaps, *(Gap(name, f"{name} {step}") for name in lost))

    @property
    def exit_status(self) -> int:
        """1 for any failure; 3 when something is unproven; else 0."""
        verdicts = {result.verdict for result in self.results}
        if Verdict.FAIL in verdicts:
            return 1
        return 0 if verdicts - {Verdict.SKIPPED} == {Verdict.PASS} and not self.gaps else 3

    def __bool__(self) -> bool:
        return self.exit_status == 0

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "exit_status": self.exit_status,
            "results": [result.to_json() for result in self.results],
            "unpaired": [asdict(model) for model in self.unpaired],
            "gaps": [gap._asdict() for gap in self.gaps],
        }


def _is_covered(cells: Sequence[Result], named: str) -> bool:
    """Whether one of a pair's cells ran, or the user wants none to. `named` is the target that speaks for them all."""
    reasons = {each.reason for each in cells}
    return (
        any(each.verdict is not Verdict.SKIPPED for each in cells)
        or reasons - {Reason.REFERENCE_TARGET} == {Reason.EXCLUDED}
        or any(
            each.cell.target == named and each.reason in (Reason.EXCLUDED, Reason.REFERENCE_TARGET) for each in cells
        )
    )


@dataclass(frozen=True, kw_only=True)
class OperatorCost:
    """An operator of the source, and the signal-to-noise ratio that its rounding alone leaves at the outputs."""

    name: str
    type: str
    snr_db: float
    added_bytes: int
    """By how much the file grows if it is kept in float."""


@dataclass(frozen=True, kw_only=True)
class AdvicePoint:
    """The conversion, run with its costliest operators in float."""

    kept: int
    size_bytes: int
    snr_db: float
    """Over all outputs and samples together."""
    agreement: float | None = None
    score: float | None = None
    passes: bool | None = None
    """By the task's rule. All three are None without data and a known task."""
    verdict: Verdict | None = None
    """The same, and whether a point that does not pass fails or has too little data to tell."""


@dataclass(frozen=True, kw_only=True)
class Advice:
    """What to keep in float."""

    source: str
    converted: str
    samples: int
    on_real_data: bool
    keep_float: tuple[str, ...]
    """The source's names for them."""
    operators: tuple[OperatorCost, ...]
    """All that round, in the order in which to keep them."""
    curve: tuple[AdvicePoint, ...]
    settings: Mapping[str, str]
    """For each quantizer that writes the conversion's format, the argument that asks for it."""

    def to_json(self) -> dict[str, Any]:
        return {name: _strict(value) for name, value in asdict(self).items()}


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.value if isinstance(value, StrEnum) else value
