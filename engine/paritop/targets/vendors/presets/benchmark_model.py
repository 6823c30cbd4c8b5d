"""TensorFlow Lite's benchmark_model."""

import re
from collections.abc import Sequence

from paritop.config.runners import TensorRule
from paritop.core.model import Model, Precision
from paritop.errors import UnavailableError
from paritop.targets.vendors.placeholders import PlaceholderValues
from paritop.targets.vendors.program import LogSummary, VendorProgram, VendorProgramError
from paritop.targets.vendors.tensor_file import TensorFile

_SWITCHES = ("use_gpu", "use_nnapi", "use_hexagon", "use_xnnpack", "use_coreml")
_PATHS = ("external_delegate_path", "stable_delegate_settings_file")
_HALF = ("allow_fp16", "nnapi_allow_fp16", "xnnpack_force_fp16")
_APPLIED = re.compile(r"Explicitly applied (.+?) delegate, and the model graph will be (completely|partially)")
_UNKNOWN = re.compile(r"Unconsumed cmdline flags: (.*)")
_TIME = re.compile(r"Inference \(avg\): (\d+(?:\.\d+)?(?:e[+-]\d+)?)")


class BenchmarkModel(VendorProgram):
    program = "benchmark_model"
    arguments = (
        *("--graph={model}", "{signature_flag}", "--input_layer={layers}", "--input_layer_shape={input_shapes::}"),
        *("--input_layer_value_files={layer_files}", "--output_filepath={outputs}"),
        *("--num_runs=1", "--min_secs=0", "--warmup_runs=0", "--warmup_min_secs=0"),
    )
    formats = ("tflite",)
    output = TensorRule(file="outputs.bin")

    @property
    def precision(self) -> Precision:
        halved_gpu = self._is_on("use_gpu") and self._is_on("gpu_precision_loss_allowed", "true")
        return Precision.FP16 if halved_gpu or any(map(self._is_on, _HALF)) else Precision.FP32

    def values(
        self, model: Model, signature: str, inputs: Sequence[TensorFile], outputs: Sequence[TensorFile]
    ) -> PlaceholderValues:
        # It binds inputs by position, so they get names that need none of its escapes.
        layers = [f"input_{index}" for index in range(len(inputs))]
        return {
            "layers": layers,
            "layer_files": [f"{layer}:{port.file}" for layer, port in zip(layers, inputs, strict=True)],
            "signature_flag": [f"--signature_to_run_for={signature}"] if len(model.info.signatures) > 1 else [],
        }

    def read_log(self, log: str) -> LogSummary:
        # It carries on, on the CPU, after a flag that it does not know or a delegate that it does not have.
        if unknown := _UNKNOWN.search(log):
            raise VendorProgramError(f"ignored {unknown[1].strip()}. Correct `command`, or use a newer build")
        asked = [*filter(self._is_on, _SWITCHES), *filter(self._flag, _PATHS)]
        applied = _APPLIED.findall(log)
        if len(applied) < len(asked):
            flags = " and ".join(f"--{name}" for name in asked)
            raise UnavailableError(
                f"{self.title} was given {flags}, but a delegate is missing or took no operator", log
            )
        notes = tuple(f"The {name} delegate ran {'all' if how == 'completely' else 'only part'} of the model."
                      for name, how in applied)  # fmt: skip
        time = _TIME.search(log)
        return LogSummary(latency_ms=float(time[1]) / 1000 if time else None, notes=notes)

    def _flag(self, name: str, default: str = "") -> str:
        return next((word.partition("=")[2] for word in self.command if word.startswith(f"--{name}=")), default)

    def _is_on(self, name: str, default: str = "") -> bool:
        return self._flag(name, default) in ("true", "1")
