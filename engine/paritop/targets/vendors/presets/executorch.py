"""ExecuTorch's own executor_runner."""

import re
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import ascii_letters

from paritop.config.runners import TensorRule
from paritop.core.model import Model
from paritop.core.signature import Signature
from paritop.core.tensors import TensorSpec
from paritop.errors import UnavailableError
from paritop.targets.adb.storage.device_storage import FileBundle
from paritop.targets.vendors.placeholders import PlaceholderValues
from paritop.targets.vendors.program import LogSummary, VendorProgram
from paritop.targets.vendors.tensor_file import TensorFile

_TIME = re.compile(r"Model executed successfully 1 time\(s\) in (\d+\.\d+) ms")
_PACKED_AS = {bool: "?", int: "<q", float: "<d", type(None): ""}
_ARGUMENT_FILE = "argument_{}.bin"


def _weights(model: Model) -> dict[str, Path]:
    """Its .ptd file, if it has one, by the name that it has on the device."""
    return {"weights.ptd": path} if (path := model.path.with_suffix(".ptd")).is_file() else {}


class ExecutorRunner(VendorProgram):
    program = "executor_runner"
    arguments = (
        "--model_path={model}",
        "--inputs={arguments}",
        "--output_file=output",
        "--num_executions=1",
        "{flags}",
    )
    formats = ("pte",)
    output = TensorRule(file="output-{index}.bin")

    async def bundle(self, model: Model, scratch: Path) -> FileBundle:
        return FileBundle(model.digest, {**FileBundle.of_model(model).files, **_weights(model)})

    def storage(self, spec: TensorSpec, is_input: bool) -> TensorRule:
        """The program copies a tensor's memory as it is, and numbers its files by all outputs, tensors or not."""
        axes = ascii_letters[: len(spec.memory_order)]
        return TensorRule(
            layout=(axes, "".join(axes[axis] for axis in spec.memory_order)) if axes else None,
            file=None if is_input or spec.place is None else f"output-{spec.place}.bin",
        )

    def other_inputs(self, signature: Signature) -> Mapping[str, bytes]:
        """A file for each input that is no tensor, since the program wants one even for None."""
        files = {}
        for place, value in signature.fixed_arguments:
            if (packing := _PACKED_AS.get(type(value))) is None:
                raise UnavailableError(
                    f"{self.title} takes only tensors, numbers and flags, and input {place} is none. "
                    "Export the model without it to check it there"
                )
            files[_ARGUMENT_FILE.format(place)] = struct.pack(packing, value) if packing else b""
        return files

    def values(
        self, model: Model, signature: str, inputs: Sequence[TensorFile], outputs: Sequence[TensorFile]
    ) -> PlaceholderValues:
        if any(None in (port.spec.shape or ()) for port in inputs):
            raise UnavailableError(
                f"{self.title} takes only a dynamic input's largest size. Export it with fixed sizes to check it there"
            )
        (called,) = (each for each in model.info.signatures if each.name == signature)
        files = [port.file for port in inputs]
        for place, _ in called.fixed_arguments:
            files.insert(place, _ARGUMENT_FILE.format(place))
        flags = [f"--data_path={FileBundle.of_model(model).remote(name)}" for name in _weights(model)]
        return {"arguments": files, "flags": flags + [f"--method_name={called.method}"] * bool(called.method)}

    def read_log(self, log: str) -> LogSummary:
        time = _TIME.search(log)
        return LogSummary(latency_ms=float(time[1]) if time else None)
