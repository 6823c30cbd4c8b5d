"""Whether a check's outputs are enough, or its operators are to be tested."""

from paritop.checks.check import Check
from paritop.core.model import Model
from paritop.results import Verdict
from paritop.verdict.decision import samples_are_settled


def needs_inspection(check: Check) -> bool:
    """Whether the operators are to be tested: for the verdict, to explain a failure, or because layers are pinned."""
    if not check.outputs.samples or not isinstance(check.check_spec.source, Model) or check.outputs.evidence.swapped:
        return False
    if check.outputs.evidence.unrepeatable:
        return False
    return wants_samples(check) or bool(check.outputs.evidence.probes.differences)


def wants_samples(check: Check) -> bool:
    """Whether to test the operators on the samples: for the verdict, to explain a failure, or for pinned layers."""
    failed = check.outputs.verdict is Verdict.FAIL
    return failed or not samples_are_settled(check.outputs.evidence) or check.check_spec.options.pins is not None
