"""ExecuTorch's own executor_runner."""

import re
from collections.abc import Sequence

from paritop.config.runners import TensorRule
from paritop.core.model import Model
from paritop.errors import UnavailableError
from paritop.targets.vendors.placeholders import PlaceholderValues
from paritop.targets.vendors.program import LogSummary, VendorProgram
from paritop.targets.vendors.tensor_file import TensorFile

_TIME = re.compile(r"Model executed successfully 1 time\(s\) in (\d+\.\d+) ms")


class ExecutorRunner(VendorProgram):
    program = "executor_runner"
    arguments = ("--model_path={model}", "--inputs={inputs}", "--output_file=output", "--num_executions=1")
    formats = ("pte",)
    output = TensorRule(file="output-{index}.bin")

    def values(
        self, model: Model, signature: str, inputs: Sequence[TensorFile], outputs: Sequence[TensorFile]
    ) -> PlaceholderValues:
        if any(None in (port.spec.shape or ()) for port in inputs):
            raise UnavailableError(
                f"{self.title} takes only a dynamic input's largest size. Export it with fixed sizes to check it there"
            )
        return {}

    def read_log(self, log: str) -> LogSummary:
        time = _TIME.search(log)
        return LogSummary(latency_ms=float(time[1]) if time else None)
