"""TFLite on LiteRT, by default with its normal kernels (XNNPACK where it applies)."""

from importlib.metadata import version
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

from paritop.backends.tflite_file import TfliteFile
from paritop.backends.tflite_info import describe
from paritop.backends.tflite_inspect import TfliteInspector
from paritop.backends.tflite_run import Api, Running
from paritop.core.runtime_options import RuntimeOptions

__all__ = ["VERSION", "Loaded", "describe", "inspect"]

VERSION = version("ai-edge-litert")
_API = Api(f"LiteRT {VERSION}", Interpreter, OpResolverType, load_delegate)


class Loaded(Running):
    def __init__(self, path: Path, chosen: RuntimeOptions) -> None:
        super().__init__(_API, TfliteFile(path), chosen)


def inspect(path: Path, signature: str, chosen: RuntimeOptions) -> TfliteInspector:
    file = TfliteFile(path)
    return TfliteInspector(file, signature, lambda content: Running(_API, file, chosen, content))
