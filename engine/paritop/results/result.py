"""What one check found."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from paritop.core.acceleration import Acceleration
from paritop.core.privacy import Private, Public
from paritop.results.findings import Finding
from paritop.results.strict_json import strict_json
from paritop.results.task import DataUsed, TaskResult
from paritop.results.verdicts import HOST, Cell, Pair, Reason, Verdict

FLOAT16_MAX = 65504.0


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
    """How they were aligned, such as "by value" or "by structure"."""
    snr_db: float | None = None
    """The signal-to-noise ratio, including all the error that has built up before this layer."""
    own_snr_db: float | None = None
    """The ratio for the error that this layer's operators add, when both sides start from the conversion's values."""
    max_abs: float | None = None
    at_fault: bool = False
    pinned: bool = False
    source_ops: tuple[Operator, ...] = ()
    converted_ops: tuple[Operator, ...] = ()
    """The operators between the preceding aligned tensors and this one, in each model."""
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
class FailingInput:
    """The input that shows a failure."""

    description: Public[str]
    """Such as "all zeros" or "a batch of 2"."""
    sample: int
    """Its index for `Engine.values`. A probe comes after the ordinary samples."""


@dataclass(frozen=True, kw_only=True)
class LargeTensor:
    """A tensor of a float32 conversion that comes near float16's limit on the user's data, or passes it."""

    name: Public[str]
    op: Public[str]
    """The type of the operator that computes it. Empty for an input."""
    largest: float
    """Its largest magnitude on the samples that were read."""
    sample: int
    others: int = 0
    """How many more tensors pass the limit, or come near it if this one only does that."""

    @property
    def overflows(self) -> bool:
        return self.largest > FLOAT16_MAX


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
    """The median time of one inference of the conversion after a warm-up, by the clock of the process that ran it."""
    latency_quartiles_ms: Public[tuple[float, float] | None] = None
    """The middle half of the timed runs lies between these two."""
    timed_runs: int = 0
    acceleration: Acceleration | None = None
    """Which accelerator ran the conversion and how much of it, where its runtime tells."""
    fp16_range: LargeTensor | None = None
    """Where it would overflow in float16, or nearly. It is no part of the verdict."""
    source_hash: Public[str] = ""
    converted_hash: Public[str] = ""
    """A hash of the content of all of a model's files. Empty if it is not a model, or could not be read."""
    converted_bytes: int | None = None
    reason: Reason | None = None
    probes: int = 0
    """How many probes were compared, besides the samples."""
    failing_input: FailingInput | None = None
    untested: Public[tuple[str, ...]] = ()
    """The branches and signatures that never ran, and the outputs that never changed."""
    assumptions: Public[tuple[str, ...]] = ()
    """The differences in layout, order and quantization that paritop adapted to, and that the verdict so assumes."""
    chain: Public[str] = ""
    """If the pair is one hop of a chain in which some hop fails: which hop introduces the fault."""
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
        """Whether it passed with something untested, which is shown as `pass*`."""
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
        return strict_json(self)


@dataclass(frozen=True, kw_only=True)
class Run:
    """A result in the history."""

    id: int
    time: float
    """When it was first found, in seconds since 1970."""
    result: Result
    """Without its layers."""
    note: str = ""
