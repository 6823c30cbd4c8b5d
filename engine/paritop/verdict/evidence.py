"""What is known about a pair before its verdict: from its outputs, and from its operators."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from paritop.config.schema import TaskTolerance
from paritop.core.model import Precision
from paritop.core.runtime_options import Shortcut
from paritop.inputs.probe import Probe, ProbeKind
from paritop.metrics.tensor_error import TensorError
from paritop.results import FailingInput, Finding, OutputResult, Result, TaskResult, Verdict
from paritop.verdict.allowance import Excess
from paritop.verdict.repeat_rule import RunsApart
from paritop.verdict.task_rule import TaskTallies


@dataclass(frozen=True, kw_only=True)
class JudgedOutput:
    """One output over all the samples."""

    by_outputs: OutputResult
    """The result by the outputs only: under the user's tolerance, or else the limit for untested operators."""
    as_cost: OutputResult
    """The result if the operators are faithful: under the user's tolerance, or else `COST_LIMIT_DB`."""
    label: str
    """Its name in a message."""
    declared: bool = False
    """It has a tolerance of the user's own, or that of a recording."""
    exact: bool = False
    """It agrees to fp32's own rounding, and no part of it is saturated."""
    broken: bool = False
    """It is missing, or has NaN or infinity on one side only. Rounding cannot explain that."""
    signal: float = 0.0
    noise: float = 0.0
    """`signal` and `noise` are the sums of squares of its real values and errors, over the ordinary samples."""


class ProbeSign(Enum):
    """How a conversion differs from its source on a probe."""

    VALUES = auto()
    SHAPE = auto()
    NOT_FINITE = auto()
    REFUSED = auto()
    IGNORED = auto()
    """The conversion never reads an input that changes the source's outputs."""


@dataclass(frozen=True, kw_only=True)
class ProbeDifference:
    """A probe on which the conversion does worse than on the ordinary samples."""

    probe: Probe
    sign: ProbeSign
    problem: str
    output: str = ""
    """The source's name for the output that does worst."""
    agreement_db: float = -math.inf
    is_gross: bool = True
    """It is a fault unless the operators are shown to be faithful on it."""
    needs_explaining: bool = False
    """It misses the limit on outputs, so the pair passes only if the operators are shown to be faithful on it."""
    detail: str = ""

    @property
    def rank(self) -> tuple[bool, float]:
        """A sort key, worst first. Gross differences tie, so the simplest probe, which ran first, stays first."""
        return not self.is_certain, -math.inf if self.is_gross else self.agreement_db

    @property
    def is_inspectable(self) -> bool:
        """Both models have run on it, so their operators can be compared."""
        return self.sign in (ProbeSign.VALUES, ProbeSign.SHAPE, ProbeSign.NOT_FINITE)

    @property
    def is_certain(self) -> bool:
        """Whether it is a fault that no test of the operators could excuse."""
        may_be_rounding = self.sign in (ProbeSign.VALUES, ProbeSign.SHAPE) and self.probe.kind is not ProbeKind.STEPS
        return self.is_gross and not may_be_rounding


@dataclass(frozen=True)
class Untested:
    """Something that was not tested."""

    what: str
    next_step: str = ""
    """What the user should do. It is set if a fault is likely there or more could be tested, and rules out a pass."""


@dataclass(frozen=True, kw_only=True)
class Miscalibration:
    """An input's calibrated range is not the one that the source takes, or nothing says which that is."""

    message: str
    next_step: str
    is_fault: bool = False
    """The source's range is certain, so nothing but the calibration can be wrong."""
    only_if_costly: bool = False
    """It counts only if the pair does not pass, since real inputs were fed with the source's preprocessing."""


@dataclass(frozen=True, kw_only=True)
class ProbeEvidence:
    """What running the probes has shown."""

    compared: frozenset[Probe] = frozenset()
    """The probes on which the source gave usable outputs."""
    differences: tuple[ProbeDifference, ...] = ()
    """The worst comes first."""
    notes: tuple[str, ...] = ()
    gaps: tuple[Untested, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TokenizerEvidence:
    """What comparing the conversion's own tokenizer with the source's has shown."""

    fault: Finding | None = None
    quotes_data: bool = False
    """The fault's evidence holds one of the user's texts."""
    notes: tuple[str, ...] = ()
    gaps: tuple[Untested, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TaskEvidence:
    """The task's metrics, such as the agreement and the accuracy, and how far they can be trusted."""

    result: TaskResult
    tallies: TaskTallies = field(compare=False)
    is_certain: bool
    """The kind of task is known, and not just guessed from an output's shape."""
    on_real_data: bool = True
    """False for a decoder that was fed generated prompts."""
    doubt: str = ""
    """Why the source's own score suggests that the data is not what it expects. Empty if it does not."""
    source_is_competent: bool = False
    """The source scores well enough to show that the data is what it expects."""
    too_few_samples: str = ""
    """Why the samples are too few for agreement to prove anything. The task can then fail a pair but not pass it."""
    lowest_step_db: float = math.inf
    """For a decoder, how well the logits agree at the worst of all its steps, each side on its own cache."""


@dataclass(frozen=True, kw_only=True)
class OutputEvidence:
    """What running the samples has shown."""

    base: Result
    """The fields that no verdict depends on. If there are no `outputs` it is the whole result, such as an error."""
    outputs: tuple[JudgedOutput, ...] = ()
    precision: Precision = Precision.FP32
    only_target_rounds: bool = False
    """Both files are float32, and `precision` is what the target computes in."""
    real_inputs: bool = False
    recorded: bool = False
    responds: bool = True
    """Some output depends on an input's values."""
    missing_signature: str | None = None
    worst_sample: FailingInput | None = None
    probes: ProbeEvidence = ProbeEvidence()
    reordering: str = ""
    """The line of paritop.toml under which the outputs would agree, if they hold the same values in another order."""
    swapped: str = ""
    """A sentence on which tensors have each other's names. Empty if none do."""
    unrepeatable: RunsApart | None = None
    """The target's first run and a later one differ on the same inputs. Its operators are then not tested."""
    on_usual_kernels: "UsualRun | None" = None
    """The run with the runtime's defaults, if that gives other values. All other fields are from exact kernels."""
    task: TaskEvidence | None = None
    task_tolerance: TaskTolerance | None = None
    """The user's task tolerance, if there is one."""
    blind_guess: str = ""
    """A sentence on preprocessing that paritop guessed without any evidence, with the next step."""
    doubts_a_guess: bool = False
    """paritop, and not the user, chose the preprocessing or the task that `data_doubt` is about."""
    range_doubt: str = ""
    """A sentence on how far the user's inputs lie from the calibrated range. Empty if they fit it."""
    miscalibration: Miscalibration | None = None
    gaps: tuple[Untested, ...] = ()
    """What was not tested, besides the gaps in `probes`."""
    tokenizer: TokenizerEvidence = TokenizerEvidence()
    needs_operator_tests: bool = False
    """The operators must be tested even if the outputs are exact, as when a constant differs."""

    @property
    def is_exact(self) -> bool:
        return bool(self.outputs) and all(each.exact for each in self.outputs)

    @property
    def data_doubt(self) -> str:
        """Why the data may not be what the models expect.

        Empty if the source scores well on it. A range that does not fit is then the calibration's fault.
        """
        if self.task and self.task.source_is_competent:
            return ""
        return self.range_doubt or (self.task.doubt if self.task else "")


@dataclass(frozen=True)
class UsualRun:
    """The same samples, with the shortcuts that the runtime takes by default."""

    evidence: OutputEvidence
    shortcuts: tuple[Shortcut, ...] = ()
    breaks_on_stress_alone: bool = False

    @property
    def costly(self) -> dict[str, OutputResult]:
        """The outputs that miss the default cost limit, by name. A last sigmoid or argmax may be the only reason."""
        results = (each.as_cost for each in self.evidence.outputs if not each.declared)
        return {each.source: each for each in results if each.verdict is not Verdict.PASS}


@dataclass(frozen=True, kw_only=True)
class BeforeHead:
    """How an output agrees before its last operators, which magnify or hide rounding."""

    operator: str
    snr_db: float


class Standing(Enum):
    """The outcome of testing a conversion's constants, graph and kernels."""

    UNSEEN = auto()
    """Some or all of the operators could not be tested, so the outputs decide."""
    FAITHFUL = auto()
    """Constants, graph and kernels are right, so whatever the outputs lose is the cost of rounding."""
    FAITHFUL_ON_HOST = auto()
    """The file is faithful on the host. This target's kernels are untested, but its outputs are no worse."""
    UNEXPLAINED = auto()
    """A difference is neither shown to be rounding nor to be a fault."""
    NOISY = auto()
    """The source draws noise, so the outputs cannot be compared."""
    ABORTED = auto()
    """A worker crashed or hung."""
    FAULTY = auto()


class FaultPlace(Enum):
    CONSTANT = auto()
    GRAPH = auto()
    RANGE = auto()
    """A calibrated range, or that of float16, cannot hold its tensor."""
    KERNEL = auto()
    """The file is right, and the target computes something else."""
    OPTIMISER = auto()
    """The target computes something else, but only with its runtime's graph optimiser on."""
    FUSION = auto()
    """The target computes something else, but only while no inner tensor is exposed as an output."""


@dataclass(frozen=True, kw_only=True)
class OperatorFault:
    """The first fault that was found in the constants, the graph or the kernels."""

    place: FaultPlace
    culprit: str = ""
    """The name of the operator, or of the run of operators, for messages."""
    error: TensorError | None = None
    """The error of the operator's result, when both models give it the same inputs."""
    excess: Excess | None = None
    how: str = ""
    """The error in words, in place of `error` and `excess`, as for a module that could not be run alone."""


@dataclass(frozen=True, kw_only=True)
class OperatorEvidence:
    """What looking inside the two models has shown."""

    standing: Standing = Standing.UNSEEN
    fault: OperatorFault | None = None
    """Set if and only if the standing is `FAULTY`."""
    detail: str = ""
    """What is `UNEXPLAINED`, or why the tests were `ABORTED`."""
    sample: FailingInput | None = None
    """The ordinary sample that shows the fault."""
    probe: ProbeDifference | None = None
    """The probe that shows the fault, if no sample does."""
    cleared_probes: frozenset[Probe] = frozenset()
    """The probes on which every operator is faithful, however much their outputs differ."""
    before_head: Mapping[str, BeforeHead] = field(default_factory=dict)
    """The agreement before the head, by the name of the source's output."""
    before_head_as_usual: Mapping[str, BeforeHead] = field(default_factory=dict)
    """As `before_head`, on the runtime's usual kernels."""

    @property
    def file_is_faithful(self) -> bool:
        return self.standing in (Standing.FAITHFUL, Standing.FAITHFUL_ON_HOST)

    @property
    def doubt(self) -> str:
        """Why the conversion can neither pass nor fail, in words. Empty unless the standing is `UNEXPLAINED`."""
        return self.detail if self.standing is Standing.UNEXPLAINED else ""


FAITHFUL = OperatorEvidence(standing=Standing.FAITHFUL)
