"""Turning a runtime's complaint into a message that names the file, the cause and the next step."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from paritop.core.model import Model
from paritop.errors import ModelError, RefusedError, RunnerLostError

_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:\s*"
    r"|\S+\.(?:cc|cpp|h):\d+ (?:(?:virtual |static |const )*(?:[\w:<>*&]+ )?[\w:<>~]+\(.*?\)(?: const)? )?"
)
_UNSUPPORTED = re.compile(
    r"not a registered function/op|No Op registered|Could not find an implementation|unresolved custom op"
    r"|Select TensorFlow op|Didn't find op for builtin|Unsupported model IR version|opset \d+ is under development",
    re.IGNORECASE,
)
_NO_HALF_KERNEL = re.compile(
    r"Type '?FLOAT16'? (is )?not (currently )?supported|type is 10, requires float", re.IGNORECASE
)
_MAX_CAUSE = 300


def after_the_source(sample: str) -> str:
    """The next step for a conversion that refuses one of the user's samples, which its source takes."""
    return sample and f"The source takes {sample}, and so must its conversion. Convert it again"


@contextmanager
def naming_model(
    model: Model, refusal: type[RefusedError] = RefusedError, advice: Callable[[], str] = str
) -> Iterator[None]:
    """Reword a runtime's error to name the model, the cause and the next step.

    `advice` may give a better step than converting again.
    """
    try:
        yield
    except RunnerLostError as problem:
        raise type(problem)(f"{model.name}: {problem.message}", problem.detail) from None
    except ModelError as problem:
        said = re.sub(
            r"\S*" + re.escape(model.path.name), lambda _: "it", problem.message.replace(str(model.path), "it")
        )
        cause = " ".join(_NOISE.sub("", said).split()).rstrip(".")
        cause = cause if len(cause) <= _MAX_CAUSE else f"{cause[:_MAX_CAUSE]}…"
        detail = f"{problem.message.replace(str(model.path), model.name)}\n{problem.detail}".strip()
        step = advice() or "Convert it again"
        if _NO_HALF_KERNEL.search(detail):
            step = "That operator has no float16 kernel: store only the weights as float16 (onnx2tf -tb tf_converter)"
        elif _UNSUPPORTED.search(detail):
            step = "Convert it with operators that this runtime has, or upgrade the runtime"
        has_step = re.search(r"\. (Convert|Export|Save|Install|Upgrade|Use|Did you mean|Choose)\b", cause)
        raise refusal(f"{model.name} cannot run: {cause}" + ("" if has_step else f". {step}"), detail) from None
