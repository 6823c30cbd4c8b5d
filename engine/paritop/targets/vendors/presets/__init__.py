"""Programs whose command lines, files and pitfalls paritop knows."""

from paritop.config.runners import RunnerRule
from paritop.targets.vendors.presets.armnn import ExecuteNetwork
from paritop.targets.vendors.presets.benchmark_model import BenchmarkModel
from paritop.targets.vendors.presets.dnnlibrary import DnnLibrary, EarlyDnnLibrary
from paritop.targets.vendors.presets.executorch import ExecutorRunner
from paritop.targets.vendors.presets.llama_cpp import LlamaResults
from paritop.targets.vendors.program import VendorProgram

_PRESETS: dict[str | None, type[VendorProgram]] = {
    None: VendorProgram,
    "armnn": ExecuteNetwork,
    "benchmark_model": BenchmarkModel,
    "dnnlibrary": DnnLibrary,
    "dnnlibrary-0.6": EarlyDnnLibrary,
    "executorch": ExecutorRunner,
    "llama.cpp": LlamaResults,
}


def program_for(rule: RunnerRule) -> VendorProgram:
    return _PRESETS[rule.preset](rule)
