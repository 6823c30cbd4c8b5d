"""Programs whose command lines, files and pitfalls paritop knows."""

from paritop.config.runners import RunnerRule
from paritop.targets.vendors.presets.armnn import ExecuteNetwork
from paritop.targets.vendors.presets.benchmark_model import BenchmarkModel
from paritop.targets.vendors.presets.dnnlibrary import DnnLibrary, EarlyDnnLibrary
from paritop.targets.vendors.tool import Tool

_PRESETS: dict[str | None, type[Tool]] = {
    None: Tool,
    "armnn": ExecuteNetwork,
    "benchmark_model": BenchmarkModel,
    "dnnlibrary": DnnLibrary,
    "dnnlibrary-0.6": EarlyDnnLibrary,
}


def tool_for(rule: RunnerRule) -> Tool:
    return _PRESETS[rule.preset](rule)
