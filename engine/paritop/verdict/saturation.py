"""The verdict where this processor's int8 kernels saturate."""

from dataclasses import replace

from paritop.results import Result, Verdict

_SATURATES = "ONNX Runtime's usual int8 kernels saturate on this processor, which lacks VNNI"
_SATURATES_STEP = "On such processors set session.x64quantprecision to 1, or quantize with reduce_range"
SATURATION_NOTE = f"{_SATURATES}, so other processors may differ. {_SATURATES_STEP}."


def beside_exact_kernels(usual: Result, by_outputs: Result, exact: Result) -> Result:
    """The exact kernels settle a doubt. A failure stands, since that is what this computer makes of the model."""
    if not exact.passed:
        return usual
    if by_outputs.verdict is Verdict.FAIL:
        message = f"{by_outputs.message}. {_SATURATES}: exact ones give {exact.headline}. {_SATURATES_STEP}"
        return replace(by_outputs, message=message)
    outputs = [
        replace(each, verdict=Verdict.PASS, message=own.message, reason=None)
        for each, own in zip(usual.outputs, exact.outputs, strict=True)
    ]
    message = f"{usual.headline} here, and {exact.headline} on exact kernels: {_SATURATES}. {_SATURATES_STEP}"
    return replace(
        usual,
        verdict=Verdict.PASS,
        reason=None,
        outputs_only=exact.outputs_only,
        outputs=tuple(outputs),
        message=message,
    )
