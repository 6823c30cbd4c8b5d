"""Why a cell can get no advice."""

from dataclasses import replace

from paritop.checks.check import Check
from paritop.core.model import Model
from paritop.errors import ParitopError
from paritop.layers.inspection import LayerInspection
from paritop.results import Reason, Result, Verdict
from paritop.targets.host import HostTarget
from paritop.verdict.decision import decide, decide_on_samples
from paritop.verdict.evidence import FAITHFUL, FaultPlace, OperatorEvidence, ProbeEvidence, Standing

_NO_MEND = "more precision will not help"


def nothing_compared(result: Result) -> ParitopError:
    return ParitopError(f"There is no advice, since nothing was compared: {result.message}", result.detail)


def nothing_rounds(model: Model) -> ParitopError:
    return ParitopError(f"No operator of {model.name} can be seen to round, so none is worth keeping")


def require_mendable(check: Check, found: LayerInspection, result: Result) -> OperatorEvidence:
    """Raise unless the cell can get advice. Returns the evidence on its operators, which holds for mixed files too."""
    spec, outputs, operators = check.check_spec, check.outputs.evidence, found.evidence
    if not check.outputs.samples or result.verdict is Verdict.ERROR:
        raise nothing_compared(result)
    if not isinstance(spec.source, Model) or not isinstance(spec.target, HostTarget):
        raise ParitopError("Advice needs the operators of a source model, on the host. Choose such a pair and target")
    if spec.converted.shares_noise or spec.layouts:
        what = "generates token by token" if spec.layouts else "draws noise"
        raise ParitopError(f"There is no advice for a model that {what}. Compare its quantizations in Variants")
    is_range = operators.fault is not None and operators.fault.place is FaultPlace.RANGE
    if found.has_fault and not is_range:
        what = found.divergence.node if found.divergence else "An operator"
        raise ParitopError(f"{what} is wrong, and {_NO_MEND}. Correct it first: {result.message}")
    if outputs.swapped or outputs.reordering or outputs.tokenizer.fault or outputs.missing_signature is not None:
        raise ParitopError(f"{spec.converted.name} is wrong, and {_NO_MEND}: {result.message}")
    if not spec.converted.info.precision.coarseness and not outputs.on_usual_kernels:
        raise nothing_rounds(spec.converted)
    inputs = (each for signature in spec.converted.info.signatures for each in signature.inputs)
    if result.reason is Reason.CALIBRATION and any(each.quantized for each in inputs):
        raise ParitopError(f"It takes integers of the wrong range, which no mixed file can change: {result.message}")
    if outputs.data_doubt:
        raise ParitopError(f"There is no advice on this data. {outputs.data_doubt}")
    if (
        outputs.on_usual_kernels
        and decide_on_samples(outputs, FAITHFUL).passed
        and not decide(outputs, FAITHFUL).passed
    ):
        raise ParitopError(f"There is no advice, since the runtime's kernels are at fault: {result.message}")
    on_samples = decide(replace(outputs, probes=ProbeEvidence(), gaps=()), replace(operators, probe=None))
    is_unexplained = operators.standing in (Standing.UNEXPLAINED, Standing.NOISY)
    if not result.passed and (is_unexplained or on_samples.passed):
        raise ParitopError(f"Its verdict is {result.verdict}, and {_NO_MEND}: {result.message}", result.detail)
    return FAITHFUL if is_range else OperatorEvidence(standing=operators.standing, detail=operators.detail)
