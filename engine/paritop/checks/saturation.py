"""Telling a poor int8 conversion from a poor processor.

Without VNNI, ONNX Runtime's int8 kernels on x86 add pairs of products in 16 bits, which saturates.
"""

from dataclasses import replace

from paritop.checks.spec import CheckSpec
from paritop.formats.registry import runtimes
from paritop.results import Result, Verdict
from paritop.targets.host import HostTarget

_CAUSE = "ONNX Runtime's usual int8 kernels saturate on this processor, which lacks VNNI"
_STEP = "On such processors set session.x64quantprecision to 1, or quantize with reduce_range"


def without_saturation(check_spec: CheckSpec, result: Result) -> CheckSpec | None:
    """The same check on the slower kernels that add exactly, if the usual ones may have spoilt this result."""
    target = check_spec.target
    runtime = runtimes().get(result.runtime or "")
    suspect = result.outputs and runtime and runtime.has_exact_int8_kernels
    if suspect and check_spec.converted.info.may_saturate and isinstance(target, HostTarget):
        return replace(check_spec, target=replace(target, options=replace(target.options, exact_sums=True)))
    return None


def weigh(usual: Result, exact: Result) -> Result:
    """The exact kernels settle a doubt. A failure stands, since that is what this computer makes of the model."""
    if not exact.passed:
        return usual
    if usual.verdict is Verdict.FAIL:
        return replace(usual, message=f"{usual.message}. {_CAUSE}: exact ones give {exact.headline}. {_STEP}")
    return replace(
        usual,
        verdict=Verdict.PASS,
        reason=None,
        outputs_only=exact.outputs_only,
        outputs=tuple(
            replace(each, verdict=Verdict.PASS, message=own.message, reason=None)
            for each, own in zip(usual.outputs, exact.outputs, strict=True)
        ),
        message=f"{usual.headline} here, and {exact.headline} on exact kernels: {_CAUSE}. {_STEP}",
    )
