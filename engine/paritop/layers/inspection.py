"""The outcome of inspecting a pair's layers: evidence for the verdict, and findings for the user."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from paritop.errors import RunnerLostError
from paritop.layers.align.alignment import TensorMatch
from paritop.layers.calibration import InputStyle
from paritop.layers.graph_check import GraphCheck
from paritop.layers.listing import Costs, list_layers
from paritop.results import Divergence, Finding, Layer, Reason, Result
from paritop.verdict.decision import decide, decide_on_samples
from paritop.verdict.evidence import OperatorEvidence, OutputEvidence

_IN_FP32 = "Run this target in fp32. fp16 has three digits: it holds no odd number over 2,048, and nothing under 6e-8"


@dataclass(frozen=True, kw_only=True)
class LayerInspection:
    """What the second run of a check found in its layers."""

    evidence: OperatorEvidence = field(default_factory=OperatorEvidence)
    layers: tuple[Layer, ...] = ()
    divergence: Divergence | None = None
    findings: tuple[Finding, ...] = ()
    cost: Finding | None = None
    """The finding that says which layers lose most to rounding."""
    notes: tuple[str, ...] = ()
    in_file: bool = False
    """A fault was found that does not depend on how the model is run."""
    lost: RunnerLostError | None = None
    matches: Mapping[str, TensorMatch] = field(default_factory=dict)
    """The match of each of `layers`, by the source's tensor."""
    fitting_inputs: InputStyle | None = None
    """Generated inputs that fit the calibrated ranges better than the samples, on which the cost may be lower."""
    rewrites_were_folds: bool = False
    """Constants that looked tuned by a quantizer turned out to come from the converter's own folding."""

    @classmethod
    def listing(
        cls, checked: GraphCheck, costs: Costs, culprit: str | None, pins: Collection[str]
    ) -> "LayerInspection":
        layers, notes = list_layers(checked, costs, culprit, pins)
        return cls(layers=layers, notes=notes, matches={name: test.match for name, test in checked.tests.items()})

    @property
    def has_fault(self) -> bool:
        return bool(self.evidence.fault or self.divergence)

    def result(self, outputs: OutputEvidence) -> Result:
        result = decide(outputs, self.evidence)
        findings, notes = self.findings or result.findings, (*result.notes, *self.notes)
        # The tokenizer's fault comes first, unless an operator is wrong too.
        if (own := outputs.tokenizer.fault) and self.findings:
            findings = (own, *findings) if result.reason is Reason.TOKENIZER else (*findings, own)
        on_samples = decide_on_samples(outputs, self.evidence)
        if (
            self.cost
            and not outputs.tokenizer.fault
            and not on_samples.passed
            and not any(each.broken or each.by_outputs.metrics is None for each in outputs.outputs)
            and result.reason not in (Reason.NO_SIGNAL, Reason.NOT_FINITE, Reason.DOUBTFUL_DATA, Reason.CALIBRATION)
        ):
            findings += (replace(self.cost, fix=_IN_FP32) if outputs.only_target_rounds else self.cost,)
        return replace(result, layers=self.layers, first_divergence=self.divergence, findings=findings, notes=notes)
