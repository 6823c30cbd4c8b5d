"""Telling a poor int8 conversion from a poor processor.

Without VNNI, the int8 kernels of ONNX Runtime and OpenVINO on x86 add pairs of products in 16 bits, which saturates.
"""

from dataclasses import replace

from paritop.checks.spec import CheckSpec
from paritop.formats.registry import runtimes
from paritop.targets.host import HostTarget


def without_saturation(check_spec: CheckSpec, runtime: str | None) -> CheckSpec | None:
    """The same check on the slower kernels that add exactly, if this runtime's usual ones may not."""
    target, known = check_spec.target, runtimes().get(runtime or "")
    suspect = known and known.avoiding_saturation and check_spec.converted.info.may_saturate
    if suspect and isinstance(target, HostTarget) and not target.options.exact_sums:
        return replace(check_spec, target=replace(target, options=replace(target.options, exact_sums=True)))
    return None
