"""What to say where this processor's int8 kernels saturate. That is its cost, and no fault of the file."""

from dataclasses import replace

from paritop.formats.registry import runtimes
from paritop.results import Result


def with_saturation(usual: Result, exact: Result | None) -> Result:
    """The verdict is on what this computer makes of the model. `exact` is that on kernels which do not saturate."""
    runtime = runtimes()[usual.runtime or ""]
    saturates = f"{runtime.title}'s usual int8 kernels saturate on this processor, which lacks VNNI"
    step = f"On such processors {runtime.avoiding_saturation}"
    if usual.passed:
        return replace(usual, notes=(*usual.notes, f"{saturates}, so other processors may differ. {step}."))
    if not exact:
        return usual
    message = f"The file is right, but it reaches {usual.headline} here, and {exact.headline} on exact kernels"
    return replace(usual, message=f"{message}: {saturates}. {step}") if exact.passed else usual
