"""DNNLibrary: onnx2daq on the host, then dnn_retrieve_result, which runs the model through NNAPI."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from paritop.config.runners import RunnerRule, TensorRule
from paritop.core.model import Model, Precision
from paritop.core.paths import stamp, tidy_name
from paritop.core.tensors import TensorSpec
from paritop.errors import ModelError, UnavailableError
from paritop.targets.vendors.placeholders import PlaceholderValues
from paritop.targets.vendors.program import LogSummary, VendorProgram
from paritop.targets.vendors.tensor_file import TensorFile

MAX_TABLE_BYTES = 1 << 24
_DEQUANTIZE = "dequantize after:"


class DnnLibrary(VendorProgram):
    program = "dnn_retrieve_result"
    arguments: tuple[str, ...] = ("{model}", "{quant_flags}", "{inputs}")
    formats = ("onnx",)
    input = TensorRule(encoding="text", layout=("NCHW", "NHWC"))
    output = TensorRule(encoding="text", layout=("NCHW", "NHWC"), file="/data/local/tmp/result")

    def __init__(self, rule: RunnerRule) -> None:
        super().__init__(rule)
        table = ["{table}"] if rule.table else []
        self.prepare, self.prepared = [*(self.prepare or ["onnx2daq"]), "{model}", "{prepared}", *table], "model.daq"
        self._entries: dict[str, tuple[int, list[str]]] = {}
        self._dequantized: set[str] = set()

    @property
    def precision(self) -> Precision:
        return Precision.INT8 if self.rule.table else Precision.FP32

    def admit(self, model: Model) -> None:
        super().admit(model)
        (signature,) = model.info.signatures
        if len(signature.outputs) != 1:
            raise UnavailableError(f"{self.title} returns one output, and this model has {len(signature.outputs)}")
        if model.info.companions:
            raise UnavailableError("onnx2daq reads no external data. Save the model as one file")
        for spec in signature.inputs:
            if spec.shape is None or not all(isinstance(dim, int) for dim in spec.shape):
                raise UnavailableError(f"onnx2daq takes only fixed sizes. Export the model with them for {spec.name}")

    def gather(self, folder: Path, scratch: Path) -> PlaceholderValues:
        """Write a clean copy of the table for onnx2daq, which misreads a byte order mark, CRLF and blank lines."""
        if not self.rule.table:
            return {}
        path = folder / tidy_name(folder, self.rule.table)
        if not (seen := stamp(path)):
            raise ModelError(f"there is no file at {self.rule.table}. Make it, or correct `table` in paritop.toml")
        if seen.size > MAX_TABLE_BYTES:
            raise ModelError(f"{self.rule.table} is past the limit of 16 MB for a table. Correct `table`")
        try:
            lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").split("\n")]
        except UnicodeDecodeError:
            raise ModelError(f"{self.rule.table} is not UTF-8 text. Save it as UTF-8") from None
        for number, line in enumerate(lines, 1):
            if line.startswith(_DEQUANTIZE):
                self._dequantized.add(name := line.removeprefix(_DEQUANTIZE).strip())
                lines[number - 1] = f"{_DEQUANTIZE} {name}"
            elif line:
                name, *fields = line.split()
                self._entries[name] = number, fields
        if not self._entries:  # A float model would be judged as leniently as a quantized one.
            raise ModelError(f"{self.rule.table} lists no tensor. Make it again, or remove `table` from paritop.toml")
        (scratch / "table.txt").write_bytes("".join(f"{line}\n" for line in lines if line).encode())
        return {"table": [str(scratch / "table.txt")]}

    def storage(self, spec: TensorSpec, is_input: bool) -> TensorRule:
        """A tensor's type and quantization, from the table. The program only casts, so paritop applies the scale."""
        if spec.name not in self._entries or (spec.name in self._dequantized and not is_input):
            return TensorRule(dtype="float32")
        number, fields = self._entries[spec.name]
        try:
            match fields:
                case ["1", scale, "1", zero_point, "quant8_asymm"]:
                    stated = {"dtype": "uint8", "scale": float(scale), "zero_point": int(zero_point)}
                    return msgspec.convert(stated, TensorRule)
                case ["1", scale, "0", "quant8_asymm"]:
                    return msgspec.convert({"dtype": "uint8", "scale": float(scale)}, TensorRule)
        except (ValueError, msgspec.ValidationError):
            pass
        raise ModelError(
            f"{self.rule.table}, line {number}, gives no scale and zero point. "
            f"Write it like `{spec.name} 1 0.0078 1 128 quant8_asymm`"
        )

    def values(
        self, model: Model, signature: str, inputs: Sequence[TensorFile], outputs: Sequence[TensorFile]
    ) -> PlaceholderValues:
        if len({port.stored.quantized for port in inputs}) > 1:
            raise UnavailableError(f"{self.title} takes inputs that are all quantized, or none of them")
        sides = {"--quant_input": inputs, "--quant_output": outputs}
        return {"quant_flags": [flag for flag, ports in sides.items() if any(p.stored.quantized for p in ports)]}

    def read_log(self, log: str) -> LogSummary:
        return LogSummary(
            notes=("NNAPI chose the processor, which may be the CPU. Floats were printed with six digits.",)
        )


class EarlyDnnLibrary(DnnLibrary):
    """The command line of February 2019."""

    arguments = ("{model}", "{blob}", "{quant_input}", "{quant_output}", "{inputs}")

    def admit(self, model: Model) -> None:
        super().admit(model)
        if [len(spec.shape or ()) for spec in model.info.signatures[0].inputs] != [4]:
            raise UnavailableError(f"this release of {self.title} takes one input, of four axes")

    def values(
        self, model: Model, signature: str, inputs: Sequence[TensorFile], outputs: Sequence[TensorFile]
    ) -> PlaceholderValues:
        (given,), (result,) = inputs, outputs
        is_dequantized = result.spec.name in self._dequantized and not result.stored.quantized
        return {
            "blob": [result.spec.name + ("_dequant" if is_dequantized else "")],
            "quant_input": [f"{given.stored.quantized:d}"],
            "quant_output": [f"{result.stored.quantized:d}"],
        }
