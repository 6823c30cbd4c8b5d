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

    alone: OutputResult
    """Under the user's tolerance, or else under the limit for a pair whose operators cannot be seen."""
    as_cost: OutputResult
    """Under the user's tolerance, or else under the limit on what faithful rounding may cost."""
    label: str
    """Its name in a message."""
    declared: bool = False
    """It has a tolerance of the user's own, or that of a recording."""
    exact: bool = False
    """It agrees to fp32's own rounding, and no part of it is saturated."""
    broken: bool = False
    """It is missing, or not finite on one side only. No rounding explains that."""
    signal: float = 0.0
    noise: float = 0.0
    """The sums of the squares of its real values and of their errors, over the ordinary samples."""


class ProbeSign(Enum):
    """How a conversion differs from its source on a probe."""

    VALUES = auto()
    SHAPE = auto()
    NOT_FINITE = auto()
    REFUSED = auto()
    IGNORED = auto()
    """It never reads an input that moves the source."""


@dataclass(frozen=True, kw_only=True)
class ProbeDifference:
    """A probe on which the conversion does worse than on the ordinary samples."""

    probe: Probe
    sign: ProbeSign
    problem: str
    output: str = ""
    """The source's name for the one that does worst."""
    agreement_db: float = -math.inf
    is_gross: bool = True
    """It is a fault unless the operators are shown to be faithful on it."""
    needs_explaining: bool = False
    """It misses the limit on outputs, so it is no pass unless they are."""
    detail: str = ""

    @property
    def rank(self) -> tuple[bool, float]:
        """The worst is the least. Those that are gross are equal, so the plainest, which ran first, stays first."""
        return not self.is_certain, -math.inf if self.is_gross else self.agreement_db

    @property
    def is_inspectable(self) -> bool:
        """Both models have run on it, so their operators can be compared."""
        return self.sign in (ProbeSign.VALUES, ProbeSign.SHAPE, ProbeSign.NOT_FINITE)

    @property
    def is_certain(self) -> bool:
        """No test of the operators could excuse it."""
        may_be_rounding = self.sign in (ProbeSign.VALUES, ProbeSign.SHAPE) and self.probe.kind is not ProbeKind.STEPS
        return self.is_gross and not may_be_rounding


@dataclass(frozen=True)
class Untested:
    """Something that was not tested."""

    what: str
    next_step: str = ""
    """Set if a fault is likely to lie there, or more could have been done. It then rules out a pass."""


@dataclass(frozen=True, kw_only=True)
class Miscalibration:
    """An input's calibrated range is not the one that the source takes, or nothing says which that is."""

    message: str
    next_step: str
    is_fault: bool = False
    """The source's range is certain, so nothing but the calibration can be wrong."""
    only_if_costly: bool = False
    """Real inputs were fed as the source takes them, so it matters only if they lose too much."""


@dataclass(frozen=True, kw_only=True)
class ProbeEvidence:
    """What running the probes has shown."""

    compared: frozenset[Probe] = frozenset()
    """Those that the source gave a sound answer to."""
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
    """What the task makes of the outputs."""

    result: TaskResult
    tallies: TaskTallies = field(compare=False)
    is_certain: bool
    """The kind is more than a guess from an output's shape."""
    on_real_data: bool = True
    """A decoder also continues prompts of random tokens."""
    doubt: str = ""
    """Why the source's own score says that the data is not what it expects."""
    source_is_competent: bool = False
    """That score says that it is."""
    too_few_samples: str = ""
    """Why equal answers prove nothing here, so that the task can fail the conversion but not pass it."""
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
    """Which tensors hold each other's values under their names, in words."""
    unrepeatable: RunsApart | None = None
    """The target's first run and a later one differ on the same inputs. Its operators are then not tested."""
    on_usual_kernels: "UsualRun | None" = None
    """All else is from exact kernels. This is set where the runtime, left alone, gives other values."""
    task: TaskEvidence | None = None
    task_tolerance: TaskTolerance | None = None
    """The user's own, if there is one."""
    blind_guess: str = ""
    """How paritop preprocessed the data with nothing to go by, and the next step."""
    doubts_a_guess: bool = False
    """paritop, and not the user, chose the preprocessing or the task that `data_doubt` is about."""
    range_doubt: str = ""
    """How far the user's inputs lie from the conversion's calibrated range, if that is far."""
    miscalibration: Miscalibration | None = None
    gaps: tuple[Untested, ...] = ()
    """Besides those of the probes."""
    tokenizer: TokenizerEvidence = TokenizerEvidence()
    needs_operator_tests: bool = False
    """Its outputs are exact, and its constants or its operators leave a doubt all the same."""

    @property
    def is_exact(self) -> bool:
        return bool(self.outputs) and all(each.exact for each in self.outputs)

    @property
    def data_doubt(self) -> str:
        """Why the data may not be what the models expect. If the source does well on it, the calibration is wrong."""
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
        """The outputs that miss the default limit. A last sigmoid or argmax may have magnified a small cost."""
        results = (each.as_cost for each in self.evidence.outputs if not each.declared)
        return {each.source: each for each in results if each.verdict is not Verdict.PASS}


@dataclass(frozen=True, kw_only=True)
class BeforeHead:
    """How an output agrees before its last operators, which magnify or hide rounding."""

    operator: str
    snr_db: float


class Standing(Enum):
    """What the tests of a conversion's constants, graph and kernels have come to."""

    UNSEEN = auto()
    """They could not be made, or not of all operators. The outputs decide."""
    FAITHFUL = auto()
    """All three are right, so whatever the outputs lose is the cost of rounding."""
    FAITHFUL_ON_HOST = auto()
    """The file is right. Nothing is known of this target's kernels but that its outputs are no worse."""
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
    """The same, but only while its runtime rewrites the graph."""
    FUSION = auto()
    """The same, but only while no inner tensor is exposed."""


@dataclass(frozen=True, kw_only=True)
class OperatorFault:
    """The first thing that is wrong."""

    place: FaultPlace
    culprit: str = ""
    """What to call the operator, or the stretch of them."""
    error: TensorError | None = None
    """Of its result, when both sides give it the same inputs."""
    excess: Excess | None = None
    how: str = ""
    """In words, in place of those two, for a module that could not be run alone."""


@dataclass(frozen=True, kw_only=True)
class OperatorEvidence:
    """What looking inside the two models has shown."""

    standing: Standing = Standing.UNSEEN
    fault: OperatorFault | None = None
    """Set exactly if the standing is `FAULTY`."""
    detail: str = ""
    """What is `UNEXPLAINED`, or why the tests were `ABORTED`."""
    sample: FailingInput | None = None
    """The ordinary sample that shows the fault."""
    probe: ProbeDifference | None = None
    """The probe that shows it, if no sample does."""
    cleared_probes: frozenset[Probe] = frozenset()
    """Those on which every operator is faithful, whatever their outputs are."""
    before_head: Mapping[str, BeforeHead] = field(default_factory=dict)
    """By the source's output."""
    before_head_as_usual: Mapping[str, BeforeHead] = field(default_factory=dict)
    """The same on the runtime's usual kernels."""

    @property
    def file_is_faithful(self) -> bool:
        return self.standing in (Standing.FAITHFUL, Standing.FAITHFUL_ON_HOST)

    @property
    def doubt(self) -> str:
        """Why it can neither pass nor be blamed, in words. Empty if there is no such reason."""
        return self.detail if self.standing is Standing.UNEXPLAINED else ""


FAITHFUL = OperatorEvidence(standing=Standing.FAITHFUL)
